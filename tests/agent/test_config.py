import json
import subprocess
import sys
from pathlib import Path

import pytest

from fairfill.colocation.policy import Control, NetworkPolicy
from fairfill.config.agent import parse_agent_config
from fairfill.config.agent_live import LiveAgentConfig
from fairfill.config.agent_policy import policy_for, supported_features
from fairfill.config.problems import ConfigError
from fairfill.model.colocation import Watermarks
from fairfill.model.errors import UserError
from tests.support.needs import SHARED, needs_shared

FAIRFILL = Path(sys.executable).with_name("fairfill")
LENDING = {"volcano.sh/oversubscription": "true"}
COLOCATION = {"cpu-qos", "cpu-throttle", "cpu-burst", "memory-qos", "network-qos", "limits"}


def parse(document):
    text = document if isinstance(document, str) else json.dumps(document)
    return parse_agent_config(text.encode(), "agent.json")


def policy(document=None, labels=LENDING, annotations=None, **options):
    return policy_for(parse(document or {"globalConfig": {}}), labels, annotations or {}, **options)


def causes(document):
    with pytest.raises(ConfigError) as refusal:
        parse(document)
    return [problem.cause for problem in refusal.value.problems]


def cpu_high(value):
    return {"evictingConfig": {"evictingCPUHighWatermark": value}}


def test_the_defaults_are_those_of_volcano_1_13():
    found = policy()
    assert found.controls == COLOCATION | {"oversubscription", "eviction"}
    assert found.watermarks == {"vcore": Watermarks(30, 80), "memory": Watermarks(30, 60)}
    assert found.network == NetworkPolicy(80, 10, 40, 10_000_000)
    assert found.throttle.threshold is None
    assert policy({"globalConfig": {"cpuThrottlingConfig": {"enable": True}}}).throttle.threshold == 80


def test_labels_alone_decide_whether_a_node_takes_part():
    inert = {"globalConfig": {"nodeLabelConfig": {"nodeColocationEnable": True}}}
    assert policy(inert, {}).controls == set()
    assert policy(inert, {"volcano.sh/colocation": "yes"}).controls == set()
    assert policy(inert, {"volcano.sh/colocation": "T"}).controls == COLOCATION


def test_only_the_last_matching_entry_lies_over_the_global_block():
    gpus = {"matchExpressions": [{"key": "gpus", "operator": "NotIn", "values": ["0"]}]}
    document = {
        "globalConfig": {**cpu_high(70), "cpuBurstConfig": {"enable": True}},
        "nodesConfig": [
            {"selector": {}, **cpu_high(75)},
            {"selector": {"matchLabels": {"zone": "a"}, **gpus}, "cpuBurstConfig": {"enable": False}},
            cpu_high(98),
            {"selector": {"matchExpressions": [{"key": "zone", "operator": "Like"}]}, **cpu_high(99)},
        ],
    }
    matched = policy(document, {**LENDING, "zone": "a"})
    assert (matched.watermarks["vcore"].high, Control.CPU_BURST in matched.controls) == (70, False)
    assert policy(document, {**LENDING, "zone": "a", "gpus": "0"}).watermarks["vcore"].high == 75
    assert [each.key for each in parse(document).warnings] == ["nodesConfig[2]", "nodesConfig[3].selector"]


def test_every_mistake_is_told_together_in_volcanos_words_and_order():
    network = {
        "qosCheckInterval": 0,
        "onlineBandwidthWatermarkPercent": 1001,
        "offlineHighBandwidthPercent": -1,
        "offlineLowBandwidthPercent": 0,
    }
    evicting = {
        f"evicting{r}{w}Watermark": -(w == "High") for r in ("CPU", "Memory") for w in ("High", "Low")
    }
    throttling = {"cpuThrottlingThreshold": 101, "cpuJitterLimitPercent": -1, "cpuRecoverLimitPercent": 0}
    blocks = {
        "cpuThrottlingConfig": throttling,
        "evictingConfig": evicting,
        "overSubscriptionConfig": {"overSubscriptionTypes": "cpu, memory,"},
        "networkQosConfig": network,
    }
    assert causes({"globalConfig": blocks}) == [
        "qosCheckInterval must be a positive number",
        "onlineBandwidthWatermarkPercent must be a positive number between 1 and 1000",
        "offlineHighBandwidthPercent must be a positive number between 1 and 1000",
        "offlineLowBandwidthPercent must be a positive number between 1 and 1000",
        "offlineHighBandwidthPercent cannot be less than offlineLowBandwidthPercent",
        "overSubscriptionType( memory) is not supported, only supports cpu/memory",
        "overSubscriptionType() is not supported, only supports cpu/memory",
        "evictingCPUHighWatermark must be a positive number",
        "evictingMemoryHighWatermark must be a positive number",
        "evictingCPULowWatermark must be a positive number",
        "evictingMemoryLowWatermark must be a positive number",
        "cpu evicting low watermark is higher than high watermark",
        "memory evicting low watermark is higher than high watermark",
        "cpuThrottlingThreshold must be a positive number between 1 and 100",
        "cpuJitterLimitPercent must be a non-negative number between 1 and 100",
        "cpuRecoverLimitPercent must be a positive number",
    ]


def test_what_volcano_lets_pass_passes():
    blocks = {
        "evictingConfig": {"evictingCPUHighWatermark": 300, "evictingCPULowWatermark": 300},
        "overSubscriptionConfig": {"overSubscriptionTypes": ""},
        "cpuThrottlingConfig": {"cpuJitterLimitPercent": 0, "cpuRecoverLimitPercent": 500},
    }
    found = policy({"globalConfig": blocks})
    assert (found.lent_resources, found.throttle.jitter) == (set(), 1)


def test_an_entry_is_checked_as_merged_and_blamed_at_its_line_in_the_configmap():
    text = """\
kind: ConfigMap
data:
  colocation-config: |
    {"globalConfig": {"evictingConfig": {"evictingCPUHighWatermark": 50}},
     "nodesConfig": [{"selector": {}},
       {"selector": {}, "evictingConfig": {"evictingCPULowWatermark": 60}}]}
"""
    with pytest.raises(ConfigError) as refusal:
        parse(text)
    assert str(refusal.value) == (
        "agent.json:6: nodesConfig[1].evictingConfig.evictingCPULowWatermark: "
        "cpu evicting low watermark is higher than high watermark"
    )


def test_keys_are_read_as_go_reads_them_and_an_unknown_one_earns_a_hint():
    blocks = {
        "EVICTINGconfig": {"evictingcpuhighwatermark": 90, "evictingCPULowWatermark": None},
        "cpuQos": {},
    }
    assert policy({"GlobalConfig": blocks}).watermarks["vcore"] == Watermarks(30, 90)
    [warning] = parse({"globalConfig": {"cpuQoSConfg": {}}}).warnings
    assert warning.fix == "did you mean cpuQosConfig?"


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"globalConfig": cpu_high("80")}, "must be a whole number, but is the text '80'"),
        ({"globalConfig": cpu_high(80.0)}, "must be a whole number, but is '80.0'"),
        ({"globalConfig": {"cpuQosConfig": True}}, "must be a block of keys, but is 'true'"),
        ({"nodesConfig": {"selector": {}}}, "must be a list, but is a block of keys"),
        ({"globalConfig": cpu_high("8" * 101)}, "is longer than the limit of 100 characters"),
        ("", "has no globalConfig or nodesConfig"),
    ],
)
def test_a_value_of_the_wrong_kind_is_named(document, cause):
    assert causes(document) == [cause]


def test_helm_values_in_yaml_may_leave_a_label_value_unquoted():
    values = "agent:\n config:\n  nodesConfig:\n  - selector: {matchLabels: {spot: true}}\n"
    values += "    evictingConfig: {evictingCPUHighWatermark: 95}\n"
    assert policy(values, {**LENDING, "spot": "true"}).watermarks["vcore"].high == 95


def test_node_annotations_override_the_config_unless_one_is_bad():
    def high(**marks):
        notes = {f"volcano.sh/{name.replace('_', '-')}-watermark": text for name, text in marks.items()}
        found = policy({"globalConfig": cpu_high(70)}, annotations=notes).watermarks
        return found["vcore"].high, found["memory"].high

    assert high(evicting_memory_high="75") == high(oversubscription_evicting_memory_high="75") == (80, 75)
    assert high(evicting_memory_high="75", evicting_cpu_low="x") == high(evicting_cpu_high="30") == (70, 60)
    assert policy(annotations={"volcano.sh/oversubscription-types": "cpu"}).lent_resources == {"vcore"}


def test_only_a_ceiling_that_somebody_set_is_held_while_online_work_is_well():
    def held(blocks=None, labels=LENDING, **marks):
        notes = {f"volcano.sh/evicting-{name}-high-watermark": text for name, text in marks.items()}
        return policy({"globalConfig": blocks or {}}, labels, notes).throttle.always

    assert held(cpu_high(80))
    assert held(cpu="80")
    assert held({"cpuThrottlingConfig": {"enable": True}})
    assert not held()
    assert not held(cpu_high(100))
    assert not held(cpu_high(70), memory="75"), "annotations replace every watermark"
    assert not held(cpu_high(70), {"volcano.sh/colocation": "true"}), "such a node has no watermarks"


def test_the_first_mention_of_a_feature_decides():
    assert policy(features=supported_features("Resources,-Resources,-CPUQoS,CPUQoS")).controls == {"limits"}
    assert "cpu-burst" not in policy(features=supported_features("*,-CPUBurst")).controls
    with pytest.raises(UserError, match="'CpuQos' is not one of"):
        supported_features("CpuQos")


def test_a_bad_change_leaves_the_last_good_config_also_after_a_restart(tmp_path):
    file, live = tmp_path / "agent.json", LiveAgentConfig(tmp_path)
    file.write_text(json.dumps({"globalConfig": cpu_high(70)}))
    live.open(file)
    good = live.current

    file.write_text('{"globalConfig": {')
    assert [live.poll(file) for _ in range(3)] == [False, True, False]
    assert (live.current, live.status.state) == (good, "failed")
    restarted = LiveAgentConfig(tmp_path)
    restarted.offer(file.read_bytes(), "agent.json")
    assert restarted.current == good

    file.write_text(json.dumps({"globalConfig": cpu_high(75)}))
    live.poll(file), live.poll(file)
    assert (live.current != good, live.status.state) == (True, "enforced")


@needs_shared
def test_volcanos_own_default_files_load_without_a_warning():
    old, new = ((SHARED / f"samples/volcano-agent-{age}default.json").read_text() for age in ("2024-", ""))
    assert policy(old) == policy({"globalConfig": cpu_high(80)})
    assert policy(new).controls == {"limits", "cpu-throttle", "oversubscription", "eviction"}
    assert parse(old).warnings == parse(new).warnings == []


def test_helm_values_may_hold_the_config_as_text():
    values = 'agent:\n  config: |\n    {"globalConfig":\n'
    values += '      {"evictingConfig": {"evictingCPUHighWatermark": %d}}}\n'
    assert policy(values % 95).watermarks["vcore"].high == 95
    configmap = "kind: ConfigMap\ndata:\n  colocation-config: " + json.dumps('{"globalConfig": {}}')
    assert policy({"agent": {"config": configmap}}) == policy()  # As from --set-file.
    with pytest.raises(ConfigError, match=r"agent\.json:4: .*low watermark is higher"):
        parse(values % 5)


@pytest.mark.parametrize("document", [cpu_high(95), {"agent": {"config": cpu_high(95)}}])
def test_blocks_without_global_config_are_told_where_they_belong(document):
    with pytest.raises(ConfigError, match="evictingConfig: is in no block; put it under globalConfig"):
        parse(document)


def test_a_selector_of_bare_labels_is_said_to_match_every_node():
    document = {"nodesConfig": [{"selector": {"pool": "web"}, **cpu_high(95)}]}
    assert policy(document).watermarks["vcore"].high == 95
    assert "matches every node" in parse(document).warnings[-1].cause


def test_check_can_judge_a_file_by_the_watermarks_of_one_machine(tmp_path):
    def check(*flags):
        return subprocess.run([FAIRFILL, "check", file, *flags], capture_output=True, text=True)

    file = tmp_path / "agent.yaml"
    file.write_text("globalConfig: {evictingConfig: {evictingMemoryLowWatermark: 70}}")
    assert "check it with --one-machine" in check().stderr
    assert check("--one-machine").returncode == 0


def test_a_label_value_that_no_node_can_have_earns_a_warning():
    [warning] = parse({"nodesConfig": [{"selector": {"matchLabels": {"pool": "web "}}}]}).warnings
    assert warning.cause.endswith("no label can have the value 'web '")


def test_a_config_past_a_limit_is_refused_within_the_agents_memory(tmp_path):
    texts = {
        "limit of 1 MiB": '{"globalConfig": {}}' + " " * 2**20,
        "limit of 10,000 entries": '{"nodesConfig": [' + "{}," * 100_000 + "{}]}",
        "limit of 3 times": "".join(" " * depth + "colocation-config: |\n" for depth in range(1200)),
    }
    for limit, text in texts.items():
        (tmp_path / "agent.yaml").write_text(text)
        command = ["prlimit", f"--data={2**28}", FAIRFILL, "check", tmp_path / "agent.yaml"]
        assert limit in subprocess.run(command, capture_output=True, text=True).stderr
