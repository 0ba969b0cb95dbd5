"""YuniKorn's own verdicts."""

import json
from pathlib import Path

import pytest
import yaml

from fairfill.config.loading import load_config, parse_config
from fairfill.model.durations import SECOND
from tests.support.needs import SHARED, needs_shared
from tests.support.queue_files import errors_of, queue_at

CASES = json.loads(Path(__file__).with_name("configs.json").read_text())
ACCEPTED_ON_PURPOSE = {"structure/camel-case-key", "resources/vcore-fraction", "acl/two-spaces"}
# What the one error must blame, so that no file is refused for the wrong reason.
BLAMED = {
    "structure/no-queues": "queues",
    "structure/unknown-queue-key": "a.weight",
    "structure/duplicate-partition": "name",
    "structure/parent-not-boolean": "a.parent",
    "names": "name",
    "resources/root-guarantee": "root.resources",
    "resources/guarantee-above-max": "guaranteed.vcore",
    "resources/binary-above-decimal": "guaranteed.memory",
    "resources/child-guarantees-above-parent-max": "p.resources.max.vcore",
    "resources": "a.resources.max.",
    "maxapps": "a.maxapplications",
    "limits/partition-differs-from-root": "limits",
    "limits": "a.limits[0]",
    "placement": "placementrules[0].",
    "policy/template-bad-quantity": "childtemplate.resources.max.vcore",
    "policy": "nodesortpolicy.",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_file_gets_yunikorns_verdict(case):
    name = case["name"]
    if case.get("loads") or name in ACCEPTED_ON_PURPOSE:
        assert parse_config(case["config"]).partition.root.name == "root"
        return
    (problem,) = errors_of(case["config"])
    assert (BLAMED.get(name) or BLAMED[name.split("/")[0]]) in problem.key
    assert 0 < problem.line <= case["config"].count("\n")
    assert problem.cause and problem.fix


@needs_shared
def test_the_document_and_checksum_are_those_that_yunikorn_reports():
    loaded = load_config(SHARED / "yunikorn-responses/queues.yaml")
    reported = yaml.safe_load((SHARED / "yunikorn-responses/config.yaml").read_text())
    assert (loaded.document["partitions"], loaded.checksum) == (reported["partitions"], reported["checksum"])
    assert not loaded.warnings


@needs_shared
def test_nvidias_gpu_queues_load_as_their_authors_meant():
    loaded = load_config(SHARED / "samples/gpu-queues.yaml")
    high = queue_at(loaded, "root.sandbox.tenants.high").settings
    assert high.guaranteed == {"memory": 500 * 2**20, "vcore": 1000, "nvidia.com/gpu": 16}
    assert (high.policy.priority_offset, high.policy.preemption_delay) == (1000, 5 * SECOND)
    assert queue_at(loaded, "root.sandbox.tenants").settings.policy.preemption == "fence"
    assert high.policy.preemption == "default"
    assert not loaded.warnings
