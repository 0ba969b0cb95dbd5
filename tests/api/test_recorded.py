"""The scenario whose answers were recorded from YuniKorn, run again here."""

import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fairfill.model.durations import SECOND
from fairfill.model.events import ForeignChanged, Submitted
from fairfill.model.specs import AppSpec, GangSpec, TaskGroup, TaskSpec
from tests.support.api_site import NOON, Site, size
from tests.support.needs import SHARED, needs_shared

pytestmark = needs_shared

RECORDED = SHARED / "yunikorn-responses"
CASES = json.loads((RECORDED / "index.json").read_text()) if RECORDED.is_dir() else []
BODIES = {"validate-conf-good.json": "queues.yaml", "validate-conf-bad.json": "queues-invalid.yaml"}
NEVER_RAN = -62135596800000

# These open here, because finished applications are kept.
NOW_FOUND = {"errors/completed-application.json", "errors/rejected-application.json"}
# Our own words, or facts about the run and not the scenario. Only their types must match.
FREE_VALUES = re.compile(
    r"(message|reason|Description|DiagnosisMessage|rejectedMessage|allocationDelay|InstanceUUID|HighestID"
    r"|buildVersion|logLevel|totalApplications|totalContainers|allocationLog.*count)$"
)
# What the scenario's author supplied and a cluster does not.
INPUTS = re.compile(r"(si/node-partition|log\.level|rmDiagnostics\.empty)$")
DELIBERATE = re.compile(
    # Usage counts running tasks, and held room that is still held.
    r"\[app-(running|gang)\]\.resourceHistory\.\w+\.\w+\.\w+: \d+ became \d+"
    # An application arrives with its first task, so none stays New.
    r"|\[app-new\]\.(applicationState|maxRequestPriority)|\.applications\.(New|Accepted):"
    # Held room has an id of our own making, and no pod.
    r"|\[held\]\.(allocationKey|allocationTags)"
)
NAMES = (
    *("applicationID", "allocationKey", "queuename", "nodeID", "queuePath", "userName", "groupName"),
    *("bucketName", "Name", "Limit", "limit", "name", "type", "applicationState"),
)


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("recorded"), queues=(RECORDED / "queues.yaml").read_text()) as site:
        alice = {"user": "alice", "groups": ("dev",), "sealed": False}
        bob = {"user": "bob", "groups": ("ops",), "sealed": False}

        def ask(app, index, node, cores, gibs, queue="", who=bob, **task):
            """Each task is kept to the node that YuniKorn chose from among equals."""
            task = {"node_filter": OnlyOn(node), "leads": index == 0, **task}
            site.submit(app, queue, cores=cores, gibs=gibs, first=index, task=task, **who)

        for name, kind in ("node-1", "large"), ("node-2", "large"), ("node-3", "spot"):
            site.add_node(name, kind=kind)
        ask("app-completed", 0, "node-1", 1, 2, "root.ops")
        for index, node in enumerate(["node-2", "node-3", "node-1"]):
            ask("app-running", index, node, 2, 4, "root.eng.batch", alice)
        ask("app-completing", 0, "node-2", 1, 1, "root.ops")
        gated = TaskSpec("app-new-0", {}, NOON, held_back="it has a scheduling gate")
        site.send(Submitted(AppSpec("app-new", submitted=NOON, tags={"namespace": "web"}, **alice), [gated]))
        ask("app-accepted", 0, "node-1", 6, 4, "root.ops")
        ask("app-rejected", 0, "node-1", 1, 1, "root.eng.batch")
        gang = {"gang": GangSpec((TaskGroup("workers", 3, size(1, 2)),)), **alice}
        ask("app-gang", 9, "node-1", 0, 0, "root.eng.train", gang)  # It only announces the gang.
        site.lag = SECOND // 10
        for index, node in enumerate(["node-2", "node-3"]):
            ask("app-gang", index, node, 1, 2, who=gang, group="workers")
        site.lag = 0
        site.end("app-gang-9")
        site.send(ForeignChanged(TaskSpec("foreign-0", size(1, 1), site.now), "node-3"))
        site.advance((NOON + 5 * SECOND - site.now) / SECOND)
        site.end("app-completed-0")
        site.advance(4)
        site.early = {"resource-history/1-three-running.json": site.app("app-running")}
        site.end("app-running-2")
        site.early["resource-history/2-one-released.json"] = site.app("app-running")
        ask("app-running", 3, "node-1", 6, 4, who=alice)
        site.advance(45)
        site.end("app-completing-0")
        site.advance(8)
        site.wait(site.backend.survey())
        yield site


class OnlyOn(str):
    def rejects(self, node):
        return None if node.name == self else "are not the recorded one"


def differences(theirs, ours, path=""):
    """Each recorded field that is missing here, or has another type, unit or value."""
    numbers = {type(theirs), type(ours)} == {int, float} and "resourceWeights" in path
    if type(theirs) is not type(ours) and not numbers:
        yield f"{path}: {theirs!r} became {ours!r}"
    elif isinstance(theirs, dict):
        for name, value in theirs.items():
            if value != NEVER_RAN and not INPUTS.search(f"{path}.{name}"):
                yield from differences(value, ours.get(name), f"{path}.{name}")
    elif isinstance(theirs, list) and all(isinstance(each, str) for each in theirs):
        yield from differences(" ".join(sorted(theirs)), " ".join(sorted(ours)), path)
    elif isinstance(theirs, list):
        # YuniKorn's lists have no order, so items are matched by their names.
        by_name = {name_of(each): each for each in reversed(ours)}
        for each in theirs:
            yield from differences(each, by_name.get(name_of(each)), f"{path}[{name_of(each)}]")
    elif isinstance(theirs, int) and theirs > 10**12 and re.search("ime|Occurrence", path):
        if round(ours / theirs) != 1:
            yield f"{path}: {theirs} and {ours} are in different units"
    elif not (theirs == ours or is_free(path, theirs)):
        yield f"{path}: {theirs!r} became {ours!r}"


def is_free(path, theirs):
    empty_by_accident = path.endswith(".partition") and theirs == ""
    return empty_by_accident or FREE_VALUES.search(path)


def name_of(item):
    return "held" if item.get("placeholder") else next((item[key] for key in NAMES if key in item), None)


def answers(site, case):
    name = case["file"]
    body = (RECORDED / BODIES[name]).read_bytes() if name in BODIES else b"partitions: ["
    content = body if case["method"] == "POST" else None
    return site.http.request(
        case["method"], case["path"], content=content, headers=case.get("requestHeaders")
    )


@pytest.mark.parametrize(
    "case", [case for case in CASES if "stream" not in case["path"]], ids=lambda case: case["file"] or "moved"
)
def test_each_recorded_field_has_the_same_name_type_unit_and_value(scenario, case):
    name, response = case["file"], answers(scenario, case)
    assert response.status_code == (200 if name in NOW_FOUND else case["status"])
    if name is None:
        assert response.headers["Location"] == case["headers"]["Location"]
    elif name.startswith("errors/") and name not in NOW_FOUND:
        recorded = (RECORDED / name).read_text()
        assert yaml.safe_load(response.text) == yaml.safe_load(recorded)
    elif name.endswith((".json", ".yaml")) and name not in NOW_FOUND and not name.startswith("events-batch"):
        assert response.headers["Content-Type"] == case["headers"]["Content-Type"]
        load = json.loads if name.endswith(".json") else yaml.safe_load
        ours = scenario.early.get(name) or load(response.text)
        theirs = load((RECORDED / name).read_text())
        found = differences(theirs, ours, f"[{name_of(theirs)}]" if isinstance(theirs, dict) else "")
        assert not "\n".join(each for each in found if not DELIBERATE.search(each))


def test_each_recorded_kind_of_event_is_told_in_the_same_form(scenario):
    def kinds(batch):
        return {
            (event["type"], event.get("eventChangeType"), event.get("eventChangeDetail")): event
            for event in reversed(batch["EventRecords"])
        }

    recorded = kinds(json.loads((RECORDED / "events-batch.json").read_text()))
    ours = kinds(scenario.get("/ws/v1/events/batch"))
    # YuniKorn also cancels the request of each task that ran, which would read as if it never had.
    assert recorded.keys() - ours.keys() == {(2, 3, 100)}
    for kind in recorded.keys() & ours.keys():
        assert {(name, type(value)) for name, value in recorded[kind].items()} <= {
            (name, type(value)) for name, value in ours[kind].items()
        }
    assert ours[2, 2, 200] | {"timestampNano": 0} == recorded[2, 2, 200] | {"timestampNano": 0}
    assert scenario.get("/ws/v1/events/batch?start=99999")["EventRecords"] is None


def test_yunikorns_gauges_have_the_same_labels_and_values(scenario):
    def series(text):
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {(each.name, *sorted(each.labels.items())): each.value for each in samples}

    recorded, ours = (
        series((RECORDED / "metrics.txt").read_text()),
        series(scenario.ask("/ws/v1/metrics").text),
    )
    gauges = re.compile(r"yunikorn_(queue_|scheduler_(application|node$|\w+_node_usage))")
    expected = {key: value for key, value in recorded.items() if gauges.match(key[0])}
    assert len(expected) > 80
    differing = {
        key: (value, ours.get(key, 0)) for key, value in expected.items() if ours.get(key, 0) != value
    }
    assert differing == {
        ("yunikorn_queue_app", ("queue", ""), ("state", "new")): (-1, 0),
        # An application arrives with its first task, so none stays New.
        ("yunikorn_queue_app", ("queue", "root.tenants.web"), ("state", "new")): (1, 0),
        ("yunikorn_scheduler_application_submission_total", ("result", "accepted")): (5, 6),
    }
