"""Reading node lists."""

import json
import random

import pytest
import yaml

from fairfill.model.errors import UserError
from fairfill.model.resources import total
from fairfill.replay.nodes import read_nodes
from tests.support.needs import SHARED, needs_shared
from tests.support.queue_files import FUZZ

NOISE = [*(bytes([each]) for each in b'\0\xff\n\r",;-.[{}:#*9'), b"", b"e99", b"null", b"\\ud800"]
TABLE = "name,cpu,memory,gpu\na,32,128Gi,8\nb,0.5,1Gi,0\n"
SIZES = {"a": (32_000, 128 * 2**30, 8), "b": (500, 2**30, 0)}


def node(name, spec=None, **allocatable):
    return {"kind": "Node", "metadata": {"name": name}, "spec": spec, "status": {"allocatable": allocatable}}


LISTING = {
    "apiVersion": "v1",
    "items": [
        node("a", cpu=32, memory="134217728Ki", **{"nvidia.com/gpu": "8"}),
        node("b", cpu="500m", memory="1Gi"),
        node("cordoned", {"unschedulable": True}, cpu="4"),
        node("master", {"taints": [{"key": "node-role.kubernetes.io/control-plane"}]}, cpu="4"),
    ],
    "kind": "List",
}


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "nodes").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_nodes(tmp_path / "nodes")[0]

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Our nodes\n\n" + TABLE.replace(",", ";") + ";;;\nTotal;32.5;129Gi;8\n",
        'Name\t"CPUs"\tMemory (GiB)\tnvidia.com/gpu\track\na\t32\t128\t8\tr1\n\nb\t500m\t1\t\tr2\n',
        "sn,cpu_milli,memory_mib,gpu,model\na,32000,131072,8,V100\nb,500,1024.0,0,\n",
        json.dumps(LISTING),
        yaml.safe_dump(LISTING),
        yaml.safe_dump_all(LISTING["items"]),
        json.dumps(LISTING["items"]),
        json.dumps(LISTING).encode("utf-16"),
        yaml.safe_dump(LISTING).encode("utf-16"),
        TABLE.replace(",", "\t").encode("utf-16"),
        "name,cpu,memory,gpu\na,32,128 GiB,8\nb,0.5,1024MiB,0\n",
        "[nodes]\n" + TABLE + "# retired,8,1Gi,0\n",
        "Node name,Cores per node,RAM [GiB],GPU count\na,32,128,8\nb,0.5,1,0\n",
        "| name | cpu | memory | # GPUs |\n|-|--:|-|-|\n| a | 32 | 128Gi | 8 |\n| b | 0.5 | 1Gi | 0 |\n",
    ],
    ids=range(16),
)
def test_every_form_gives_the_same_nodes(read, text):
    names = ("vcore", "memory", "nvidia.com/gpu")
    assert {each.name: tuple(each.capacity.get(name, 0) for name in names) for each in read(text)} == SIZES


@pytest.mark.parametrize("heading", ["count", "Nodes", "Qty"])
def test_a_count_stands_for_many_alike(read, heading):
    nodes = read(f"name,cpu,{heading}\nsmall,4,2.0\nnone,4,0\n")
    assert [each.name for each in nodes] == ["small-0", "small-1"]


def test_one_node_by_itself(read):
    assert read(json.dumps(LISTING["items"][0])) == read(json.dumps(LISTING))[:1]


def test_a_column_that_is_not_understood_is_named(tmp_path):
    (tmp_path / "nodes").write_text("name,cpu,accelerators,$/hour\na,4,8,1.20\n")
    (warning,) = read_nodes(tmp_path / "nodes")[1]
    assert "nodes:1: ignoring the columns 'accelerators, hour'" in str(warning)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,size\na,4\n", "has no header with a cpu column"),
        ("name,cpu\n", "lists no nodes"),
        (TABLE + "a,1,1Gi,0\n", "nodes:4: the node 'a' is listed twice"),
        (TABLE + "c,1,256,0\n", "nodes:4: memory: '256' is only 256 bytes; add a unit"),
        (TABLE + "c,lots,1Gi,0\n", "nodes:4: cpu: 'lots' is not a quantity"),
        (TABLE + "c,,1Gi,0\n", "nodes:4: cpu: is empty"),
        ("name,cpu_milli\na,32,000\n", "has more cells than the header"),
        ("name;cpu_milli\na;32.000\n", "may be a fraction or thousands"),
        ("name;cpu\na;1.024\n", "may be a fraction or thousands"),
        ("cpu,cores\n1,2\n", "two columns for one resource"),
        ("cpu,count\n1,999999999\n", "limit of 100,000 nodes"),
        ('name,cpu,note\na,1,"old\nb,1,new\n', "nodes:3: is not CSV"),
        ("cpu\n" + "\n" * 200_000, "limit of 200,000 lines"),
        ('{"items": [{"kind": "Pod"}]}', r"is not a list of nodes: .*items\[0\]"),
        (json.dumps(LISTING)[:-9], "truncated"),
        (json.dumps(node("a", cpu="lots")), "nodes: a: 'lots' is not a quantity"),
        ('{"a":' + "[" * 100_000, "is not a list of nodes"),
        ('{"a":' * 2_000_001, "limit of 2,000,000 JSON objects"),
    ],
    ids=range(18),
)
def test_a_bad_list_is_explained(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_damage_never_gives_a_traceback(read):
    chance, verdicts = random.Random(4), set()
    for _ in range(300 * FUZZ):
        data = bytearray(chance.choice([TABLE, json.dumps(LISTING), yaml.safe_dump(LISTING)]).encode())
        start = chance.randrange(len(data))
        data[start : start + chance.choice([0, 1, 4])] = chance.choice(NOISE)
        try:
            assert all(amount >= 0 for each in read(bytes(data)) for amount in each.capacity.values())
            verdicts.add(True)
        except UserError:
            verdicts.add(False)
    assert verdicts == {True, False}


@needs_shared
def test_alibabas_gpu_cluster():
    nodes = read_nodes(SHARED / "traces/openb_node_list_gpu_node.csv")[0]
    assert (len(nodes), total(each.capacity for each in nodes)["nvidia.com/gpu"]) == (1213, 6212)
