"""Health, metrics, agents, the overview and the queue file."""

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fairfill.api.queues import go_duration
from fairfill.model.colocation import AgentReport, ControlState, ControlStatus, NodeStatus
from fairfill.model.durations import SECOND, parse_duration
from fairfill.model.events import Ended, NodeRemoved
from fairfill.model.records import Outcome
from fairfill.model.resources import BATCH_CPU
from tests.support.api_site import NOON, ON_DEMAND, P, Site, running_site
from tests.support.server import eventually


def metric(site, name, **labels):
    families = text_string_to_metric_families(site.ask("/ws/v1/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    (value,) = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return value


def test_the_health_check_finds_books_that_do_not_add_up(site):
    site.submit("job", tasks=3, cores=4)
    site.add_node("lost")
    site.send(NodeRemoved("lost"))
    assert site.failing_checks() == {}

    node = site.scheduler._books.nodes.by_name["node-1"]
    site.call(node.tasks.popitem)
    failing = site.failing_checks()
    assert failing.keys() == {"Scheduling errors", "Consistency of data", "Orphan allocation on app check"}
    assert failing["Orphan allocation on app check"] == "application job: task job-1 is not on its node"
    assert metric(site, "fairfill_health_check", check="Scheduling errors") == 0


def test_a_fault_in_the_metrics_is_reported_and_stops_no_job(site, monkeypatch):
    monkeypatch.setattr("fairfill.api.tally.QueueTally.opened", None)
    site.finish("job")
    assert site.app("job")["applicationState"] == "Completed"
    assert site.failing_checks().keys() == {"Events and metrics"}


def test_a_refused_queue_file_shows_in_health_and_config_until_it_is_mended(site):
    before = site.ask("/ws/v1/config").text
    site.offer_queues(ON_DEMAND.replace("vcore: 4", "vcore: four"))
    assert "four" in site.failing_checks()["Queue file"]
    config = yaml.safe_load(site.ask("/ws/v1/config").text)
    assert "four" in config.pop("error")
    assert config == yaml.safe_load(before)

    site.offer_queues(ON_DEMAND.replace("vcore: 4", "vcore: 5"))
    assert site.failing_checks() == {}
    assert site.get(f"{P}/queue/root.eng.batch")["maxResource"] == {"vcore": 5000}


@pytest.mark.parametrize(
    ("body", "allowed", "words"),
    [
        (b"", True, ""),
        (ON_DEMAND.encode("utf-8-sig").replace(b"\n", b"\r\n"), True, ""),
        (ON_DEMAND.replace("name: ops", "{name: ops, properties: {sort: x}}").encode(), True, "sort"),
        (ON_DEMAND.replace("submitacl", "submitac").encode(), False, "submitac"),
        (b"\xff\x00\xfe", False, "queues.yaml"),
        (b"#" * 17_000_000, False, "MiB"),
    ],
    ids=["empty", "from Windows", "ignored property", "misspelt key", "binary", "too large"],
)
def test_a_queue_file_is_judged_whatever_it_is_labelled(site, body, allowed, words):
    response = site.http.post(
        "/ws/v1/validate-conf", content=body, headers={"Content-Type": "application/json"}
    )
    assert (response.status_code, response.json()["allowed"], words in response.text) == (200, allowed, True)


def test_an_agents_word_shows_on_its_node_and_in_the_overview_until_it_goes_quiet(site):
    controls = [
        ControlStatus("cpu-qos", ControlState.ENFORCED),
        ControlStatus("network-qos", ControlState.UNSUPPORTED, "no htb", "load sch_htb"),
    ]
    amounts = {"vcore": 8000}, {"vcore": 1500}, {"vcore": 500}, {BATCH_CPU: 4000}
    site.report(AgentReport(NodeStatus("node-1", site.now, *amounts, {}, controls)))
    site.submit("job", tasks=3, cores=3)

    overview = site.get("/ws/v1/overview")
    cores = {name: overview["now"][name]["vcore"] for name in ("capacity", "requested", "used", "lendable")}
    assert cores == {"capacity": 8000, "requested": 6000, "used": 2000, "lendable": 4000}
    assert [(each["cause"], each["tasks"]) for each in overview["waiting"]] == [("no node", 1)]
    assert [each["DiagnosisMessage"] for each in overview["problems"]] == [
        "node-1: network-qos unsupported: no htb. Load sch_htb"
    ]
    assert site.failing_checks() == {}
    assert site.get(f"{P}/node/node-1")["agent"]["status"]["online"] == {"vcore": 1500}
    assert len(site.get(f"{P}/nodes", brief=True)[0]["agent"]["status"]["controls"]) == 1

    site.advance(121)
    assert site.failing_checks() == {"Failed nodes": "node-1: its agent has gone quiet"}
    assert site.get("/ws/v1/overview")["now"]["used"] == {}
    assert metric(site, "fairfill_agents", state="quiet") == 1

    site.send(NodeRemoved("node-1"))
    assert site.failing_checks() == {}


def test_the_overviews_history_survives_a_restart(tmp_path):
    with running_site(tmp_path) as site:
        eventually(lambda: site.ledger.samples(0))
        before = site.get("/ws/v1/history/capacity")[0]
    with Site(tmp_path, now=site.now + 600 * SECOND) as site:
        eventually(lambda: site.backend.history.restored)
        assert site.get("/ws/v1/history/capacity")[0] == before
        assert [each["timestamp"] for each in site.get("/ws/v1/history/apps")] == [NOON, site.now]


def test_usage_counters_include_running_tasks_and_never_fall(site):
    def core_seconds():
        return (
            metric(site, "fairfill_queue_resource_seconds_total", queue="root.ops", resource="vcore") / 1000
        )

    site.submit("job", tasks=2, cores=2)
    site.advance(100)
    assert core_seconds() == 400

    site.send(Ended("job-0", site.now - 10 * SECOND, Outcome.EVICTED))
    assert core_seconds() == 400
    site.advance(50)
    assert core_seconds() == 2 * 90 + 2 * 150
    assert metric(site, "fairfill_queue_preempted_resource_seconds_total", resource="vcore") == 180_000
    assert metric(site, "fairfill_task_runs_total", outcome="evicted") == 1


def test_a_queue_that_has_gone_keeps_its_metrics_for_ten_minutes(site):
    site.finish("brief", queue="root.pop-up")
    shown = []
    for seconds in 590, 20:
        site.advance(seconds)
        site.wait(site.backend.survey())
        shown.append("root.pop-up" in site.ask("/ws/v1/metrics").text)

    assert shown == [True, False]


def test_waits_are_counted_when_they_end_and_shown_while_they_last(site):
    site.submit("first", cores=8)
    site.submit("second", cores=8)
    site.advance(40)
    assert metric(site, "fairfill_queue_longest_wait_seconds", queue="root.ops") == 40
    assert metric(site, "fairfill_waiting_tasks", cause="no node") == 1
    site.end("first-0")
    assert metric(site, "fairfill_application_wait_seconds_sum") == 40
    assert metric(site, "fairfill_application_wait_seconds_bucket", le="15") == 1


def test_a_standby_is_alive_but_never_shows_an_empty_cluster(site, monkeypatch):
    monkeypatch.setattr("fairfill.api.backend.READY_PATIENCE_SECONDS", 0)
    site.backend.ready = lambda: False
    paths = "/healthz", "/ws/v1/scheduler/healthcheck", "/readyz", "/ws/v1/apps", f"{P}/nodes"
    assert [site.ask(path).status_code for path in paths] == [200, 200, 503, 503, 503]
    assert "yunikorn_queue" not in site.ask("/ws/v1/metrics").text


def test_only_large_answers_are_compressed_and_only_for_those_who_accept_it(site):
    def encoding(path, accepted):
        return site.http.get(path, headers={"Accept-Encoding": accepted}).headers.get("Content-Encoding")

    assert encoding("/ws/v1/metrics", "br, gzip;q=0.5") == "gzip"
    assert encoding("/ws/v1/metrics", "gzip;q=0, br") is None
    assert encoding("/ws/v1/clusters", "gzip") is None


@pytest.mark.parametrize("text", ["0s", "999ns", "1.5ms", "30s", "1m30s", "1h0m0s", "26h0m0.000000001s"])
def test_durations_are_written_as_go_writes_them(text):
    assert go_duration(parse_duration(text)) == text
