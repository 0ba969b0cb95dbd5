"""Whatever the API server accepts must not stop the scheduler, or keep other pods from their nodes."""

import json
import os
import random
import resource

import msgspec
import pytest

from fairfill.config.builtin import KUBERNETES
from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.kube.asking import read_user
from fairfill.kube.namespaces import read_terms
from fairfill.kube.task_groups import read_gang, read_parameters
from fairfill.kubeclient.decoding import DEEPEST, decode
from fairfill.kubeclient.objects import Meta
from fairfill.model.events import NodeChanged, Started, Submitted
from fairfill.model.specs import AppSpec
from tests.support.constrained import Scene
from tests.support.kube_objects import PODS, container, eventually, member, node, pod
from tests.support.kube_server import KubeServer, Workloads

Y = "yunikorn.apache.org/"
CASES = int(os.environ.get("CASES", 400))
HUGE = 250_000
NESTED = "[" * (HUGE // 2) + "]" * (HUGE // 2)
MANY_RESOURCES = {f"example.com/r{i}": "1" for i in range(5000)}
ODD_VALUES = [None, True, -1, 0, 2, 1.5, 1e300, 10**9, 10**30, "", "x", "9" * 5000, "1e99", "\0", "In", "Gt"]
ODD_VALUES += [[], {}, [[]], [{}], [""], ["1", "2"], {"": ""}, {"a": {}}]
SELECTOR = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}
TERM = {"labelSelector": SELECTOR, "topologyKey": "zone", "namespaceSelector": SELECTOR}
NODE_TERM = {
    "matchExpressions": [{"key": "size", "operator": "Gt", "values": ["1"]}],
    "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["x"]}],
}
REQUIRED, PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))
SPREAD = {
    **TERM,
    "maxSkew": 1,
    "minDomains": 1,
    "whenUnsatisfiable": "DoNotSchedule",
    "matchLabelKeys": ["a"],
}
GROUP = {
    "name": "all",
    "minMember": 2,
    "minResource": {"cpu": "1"},
    "labels": {"a": "b"},
    "nodeSelector": {"zone": "z"},
    "tolerations": [{"key": "k", "operator": "Equal", "value": "v", "effect": "NoSchedule"}],
    "topologySpreadConstraints": [SPREAD],
    "affinity": {
        "nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": [NODE_TERM]},
            PREFERRED: [{"weight": 1, "preference": NODE_TERM}],
        },
        "podAffinity": {REQUIRED: [TERM], PREFERRED: [{"weight": 1, "podAffinityTerm": TERM}]},
    },
}


def damaged(value, chance):
    """With one part, at any depth, replaced or left out."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    copy = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = damaged(value[key], chance)
    if chance.random() < 0.05:
        del copy[key]
    return copy


def test_damaged_task_groups_are_refused_or_scheduled():
    chance, config, read = random.Random(CASES), parse_config(KUBERNETES).partition, 0
    for _ in range(CASES):
        scene = Scene(*(node(name, labels={"zone": "z", "size": "2"}) for name in "ab"))
        text = json.dumps(damaged([GROUP], chance))
        try:
            gang = read_gang(scene.constraints, "default", text, "")
        except ValueError:
            continue
        read += 1
        core, app = (
            Scheduler(config, scene.constraints),
            AppSpec("a", "ann", 0, tags={"namespace": "a"}, gang=gang),
        )
        task = scene.task(pod("p", annotations={Y + "task-group-name": "all"}))
        core.apply([*map(NodeChanged, scene.nodes.values()), Submitted(app, [task])], 1)
        core.apply([Started(task.id, each.node, 1) for each in core.schedule(1) if hasattr(each, "node")], 1)
        assert all(wait.message for wait in core.waits(1)) and not any(core.audit()), text
    assert CASES / 10 < read < CASES


def test_damaged_users_quotas_and_parameters_give_something_usable():
    chance = random.Random(CASES)
    for _ in range(CASES):
        user, groups = read_user(json.dumps(damaged({"user": "ann", "groups": ["a", "b"]}, chance)))
        assert 0 < len(user) <= 4096 and groups and all(isinstance(each, str) for each in groups)
        quota = json.dumps(damaged({"cpu": "1", "memory": "1Gi"}, chance))
        terms = read_terms(
            Meta("n", annotations={Y + "namespace.quota": quota, Y + "namespace.maxApps": quota})
        )
        assert all(0 <= amount < 2**63 for amount in [*(terms.max or {}).values(), terms.max_apps or 0])
        assert 0 < read_parameters(f"placeholderTimeoutInSeconds={chance.choice(ODD_VALUES)}").timeout < 2**62


def test_what_lies_too_deep_is_left_out_and_the_rest_is_read():
    deep = '{"a": [' * 50_000 + r'"]\"}"' + "]}" * 50_000
    text = f'{{"deep": {deep}, "name": "[{{", "again": {deep}}}'.encode()
    found = decode(text, dict)
    assert found["name"] == "[{"
    assert json.dumps(found["again"]).count('"a"') == DEEPEST // 2
    with pytest.raises(msgspec.DecodeError):
        decode(text[:-5], dict)


def odd_pods():
    def gang(**changes):
        groups = [{"name": "all", "minMember": 2, "minResource": {"memory": 1}, **changes}]
        return {Y + "task-groups": json.dumps(groups), Y + "task-group-name": "all"}

    keys = ("app-id", "queue", "user.info", "task-groups", "task-group-name", "allow-preemption")
    annotations = [
        *({Y + key: text} for key in keys for text in (NESTED, "\0\x1b[2J/../%")),
        {**gang(), Y + "schedulingPolicyParameters": "a=b " * (HUGE // 4)},
        {Y + "user.info": json.dumps({"user": "\0" * 9000, "groups": [f"g{i}" for i in range(18_000)]})},
        gang(minMember=10**9),
        gang(minResource={"cpu": 10**18, "memory": "9Ei"}),
        gang(minResource=MANY_RESOURCES),
        {Y + "task-groups": gang(affinity="?")[Y + "task-groups"].replace('"?"', NESTED)},
    ]
    for number, each in enumerate(annotations):
        yield member(f"odd-{number}", f"odd-{number}", cpu=None, annotations=each)
    yield member("labels", "labels", cpu=None, labels={f"l{i}": "" for i in range(10_000)})
    yield member("far", "far", cpu=None, nodeName="nowhere", activeDeadlineSeconds=2**31 - 1)
    yield member("vast", "vast", cpu="1e18", memory="1e18")
    yield member("vaster", "vaster", cpu="1e200")
    yield member("various", "various", extra=MANY_RESOURCES)
    yield pod("hidden", cpu=3, extra=MANY_RESOURCES, nodeName="n", schedulerName="other")
    sidecars = [container(f"c{i}", cpu="1m", restartPolicy="Always") for i in range(2000)]
    yield member("sidecars", "sidecars", cpu=9, initContainers=sidecars)


def create_deep_pod(cluster):
    """Its managed fields are nested deeper than Python's stack."""
    deep = member("deep", "deep", cpu=None)
    fields = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    deep["metadata"]["managedFields"] = [{**fields, "fieldsV1": "?"}]
    text = json.dumps(deep).replace('"?"', '{"f:a":' * 3000 + "{}" + "}" * 3000)
    cluster.kubectl("create", "--raw", PODS, "-f", "-", stdin=text)


def test_a_server_under_a_memory_cap_outlives_odd_pods_nodes_and_namespaces(work, tmp_path):
    vast = node("vast", cpu="1e18", memory="1e200", extra=MANY_RESOURCES, unschedulable=True)
    work.add_nodes(node("n", cpu=4), vast)
    terms = {"namespace.quota": json.dumps(MANY_RESOURCES), "namespace.guaranteed": "[" * 50_000}
    terms["namespace.maxApps"] = "9" * 50_000
    elsewhere = Workloads(work.cluster, "odd", {Y + key: text for key, text in terms.items()})
    create_deep_pod(work.cluster)
    try:
        with KubeServer(tmp_path, work.cluster.kubeconfig) as server:
            with open(f"/proc/{server.process.pid}/statm") as sizes:
                cap = int(sizes.read().split()[0]) * resource.getpagesize() + (1 << 30)
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))
            eventually(lambda: server.app("deep")["usedResource"])
            work.cluster.kubectl("delete", "--raw", f"{PODS}/deep")
            work.create(*odd_pods())
            elsewhere.create(pod("plain"), pod("one-too-many"))

            elsewhere.until_reasons_are({"one-too-many": "Unschedulable"})
            elsewhere.until_bound("plain")
            assert "32 kinds of resource" in work.until_told("various", "HeldBack")
            assert "cannot read it" in work.until_told("vaster", "HeldBack")
            assert server.node("vast")["capacity"]["vcore"] == 2**63 - 1
            assert max(len(app["applicationID"]) for app in server.get("/ws/v1/apps")) == 253
            assert server.health()["Ledger"]["Succeeded"]
            assert server.stop() == 0
            assert "not written" not in server.log
    finally:
        work.cluster.kubectl("delete", "--raw", PODS)
        Workloads(work.cluster, "odd")  # A namespace outlives its test.
