"""Reading node lists."""

import json

import pytest
import yaml

from fairfill.model.errors import UserError
from fairfill.model.resources import total
from fairfill.replay.nodes import read_nodes
from tests.support.needs import SHARED, needs_shared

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
        (tmp_path / "nodes").write_text(text)
        return read_nodes(tmp_path / "nodes")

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
    ],
    ids=["CSV", "Windows", "spreadsheet", "tabs", "Alibaba", "JSON", "YAML", "documents"],
)
def test_every_form_gives_the_same_nodes(read, text):
    names = ("vcore", "memory", "nvidia.com/gpu")
    assert {each.name: tuple(each.capacity.get(name, 0) for name in names) for each in read(text)} == SIZES


def test_a_count_stands_for_many_alike(read):
    assert [each.name for each in read("name,cpu,count\nsmall,4,2\nnone,4,0\n")] == ["small-0", "small-1"]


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
        ("cpu,cores\n1,2\n", "two columns for one resource"),
        ("cpu,count\n1,999999999\n", "limit of 100,000 nodes"),
        ('{"items": [{"kind": "Pod"}]}', r"items\[0\]: is not a node"),
        ("[" * 100_000, "limit of 100 levels"),
    ],
    ids=range(12),
)
def test_a_bad_list_is_explained(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@needs_shared
def test_alibabas_gpu_cluster():
    nodes = read_nodes(SHARED / "traces/openb_node_list_gpu_node.csv")
    assert (len(nodes), total(each.capacity for each in nodes)["nvidia.com/gpu"]) == (1213, 6212)
