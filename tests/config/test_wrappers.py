"""Queue files inside ConfigMaps and Helm values."""

import base64
import gzip
import json
from textwrap import indent

import pytest
import yaml

from fairfill.config.loading import BUILT_IN, config_from_configmaps, parse_config
from fairfill.config.problems import ConfigError
from tests.support.queue_files import only_error, only_warning, queue_file

OURS, OTHER = queue_file("- name: ours"), queue_file("- name: other")
DEPLOYMENT = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\n"


def manifest(text=OURS, name="yunikorn-configs", key="queues.yaml"):
    head = f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"
    return f"{head}data:\n  {key}: |\n{indent(text, '    ')}"


def values(text=OURS):
    return f"replicaCount: 1\nyunikornDefaults:\n  log.level: INFO\n  queues.yaml: |\n{indent(text, '    ')}"


def configmap(name="yunikorn-configs", data=None, binary=None):
    return {"kind": "ConfigMap", "metadata": {"name": name}, "data": data, "binaryData": binary}


def zipped(data):
    return base64.b64encode(gzip.compress(data, mtime=0)).decode()


@pytest.mark.parametrize(
    "text",
    [
        manifest(),
        manifest().replace("\n", "\r\n"),
        manifest(name="my-queues"),
        f"{DEPLOYMENT}---\n{manifest()}---\n{manifest('x', 'coredns', 'Corefile')}",
        f"{manifest()}---\n{manifest(OTHER, 'yunikorn-defaults')}",
        json.dumps(configmap(data={"queues.yaml": OURS}), indent="\t"),
        yaml.safe_dump(
            {"kind": "List", "items": [configmap(binary={"queues.yaml.gz": zipped(OURS.encode())})]}
        ),
        values(),
        f"global: {{}}\nyunikorn:\n{indent(values(), '  ')}",
        f"kind: HelmRelease\nspec:\n  values:\n{indent(values(), '    ')}",
    ],
    ids=range(10),
)
def test_a_wrapped_file_is_the_same_file(text):
    loaded, bare = parse_config(text), parse_config(OURS)
    assert (loaded.partition, loaded.checksum, loaded.warnings) == (bare.partition, bare.checksum, ())


def test_queues_may_be_a_block_of_values():
    assert parse_config(f"image: x\nqueues:\n{indent(OURS, '  ')}").partition == parse_config(OURS).partition


@pytest.mark.parametrize("wrap", [manifest, values])
def test_errors_point_at_the_line_of_the_outer_file(wrap):
    text = f"# A comment.\n{wrap(queue_file('- name: a.b'))}"
    line = next(number for number, line in enumerate(text.splitlines(), 1) if "a.b" in line)
    assert only_error(text).startswith(f"queues.yaml:{line}: ")


def test_an_empty_file_opens_the_built_in_queues_with_a_warning():
    assert "the built-in configuration applies" in only_warning(parse_config("# To be written.\n"))


def test_a_key_that_is_never_read_is_named():
    loaded = parse_config(manifest(key="queue.yaml"))
    assert loaded.source == BUILT_IN
    assert [str(warning) for warning in loaded.warnings] == [
        "queues.yaml:6: queue.yaml: is never read; did you mean queues.yaml?",
        "queues.yaml: holds no queues, so the built-in configuration applies",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEPLOYMENT, "holds Kubernetes objects, but no queues"),
        (f"{manifest(name='a')}---\n{manifest(name='b')}", "has rival ConfigMaps on lines 1, 15"),
        (f"a:\n{indent(values(), '  ')}b:\n{indent(values(), '  ')}", "has rival queue settings"),
        (values().replace(": |", ":"), "write `queues.yaml: |`"),
    ],
)
def test_unclear_wrappers_are_refused(text, message):
    assert message in only_error(text)


def test_the_operators_configmap_wins_key_by_key():
    loaded = config_from_configmaps(
        [
            configmap(data={"queues.yaml": OURS, "log.level": "DEBUG"}),
            configmap(
                "yunikorn-defaults", {"queues.yaml": OTHER, "log.level": "INFO", "kubernetes.qps": "5"}
            ),
            configmap("kube-root-ca.crt", {"ca.crt": "x"}),
        ]
    )
    assert loaded.partition.root.children[0].name == "ours"
    assert loaded.extra == {"log.level": "DEBUG", "kubernetes.qps": "5"}


def test_a_switch_that_is_not_honoured_draws_a_warning():
    switches = {"service.disableGangScheduling": "true", "service.enableConfigHotRefresh": "true"}
    assert "disableGangScheduling: has no effect" in only_warning(
        config_from_configmaps([configmap(data=switches)])
    )


def test_without_configmaps_the_built_in_queues_apply_quietly():
    loaded = config_from_configmaps([])
    assert ([rule.value for rule in loaded.partition.rules], loaded.warnings) == (["namespace"], ())


def test_gzip_files_that_were_joined_are_read_to_the_end():
    parts = b"".join(gzip.compress(line.encode()) for line in OURS.splitlines(keepends=True))
    loaded = config_from_configmaps([configmap(binary={"queues.yaml.gz": base64.b64encode(parts).decode()})])
    assert loaded.checksum == parse_config(OURS).checksum


def test_the_policy_group_names_the_key_and_gzip_overrides_text():
    data = {"service.policyGroup": "prod", "prod.yaml": OTHER, "queues.yaml": OTHER}
    loaded = config_from_configmaps([configmap(data=data, binary={"prod.yaml.gz": zipped(OURS.encode())})])
    assert loaded.partition.root.children[0].name == "ours"
    assert only_warning(loaded) == "yunikorn-configs: queues.yaml: is never read; queues go under prod.yaml"


@pytest.mark.parametrize(
    ("data", "binary", "message"),
    [
        ({"kubernetes.qps": "fast"}, None, "kubernetes.qps: 'fast' cannot be read"),
        ({"queues.yaml": queue_file("- name: a.b")}, None, r"yunikorn-configs\[queues.yaml\]:7: "),
        (None, {"queues.yaml.gz": "bm90IGd6aXA="}, "is not gzipped"),
        (None, {"queues.yaml.gz": zipped(OURS.encode())[:40]}, "is cut short"),
        (None, {"queues.yaml.gz": zipped(bytes(17 * 2**20))}, "limit of 16 MiB"),
    ],
    ids=["setting", "queues", "not gzip", "cut short", "bomb"],
)
def test_a_bad_entry_refuses_the_whole_update(data, binary, message):
    with pytest.raises(ConfigError, match=message):
        config_from_configmaps([configmap(data=data, binary=binary)])
