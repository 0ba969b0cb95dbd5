"""The event batch and stream."""

import json
import socket
from contextlib import ExitStack, contextmanager

from fairfill.api.events import Change, Entry, Subject
from fairfill.model.events import NodeRemoved
from fairfill.model.records import Outcome
from tests.support.api_site import ON_DEMAND, running_site
from tests.support.server import eventually

APP, NODE, QUEUE = 2, 3, 4
SET, ADD, REMOVE = 1, 2, 3


def told(site, subject, object_id):
    return [
        (event.get("eventChangeType", 0), event.get("eventChangeDetail", 0))
        for event in site.get("/ws/v1/events/batch")["EventRecords"]
        if (event["type"], event["objectID"]) == (subject, object_id)
    ]


def test_an_applications_whole_life_is_told_once_and_in_order(site):
    site.submit("job", tasks=2, cores=8)
    site.submit("job", tasks=2, cores=8)
    site.end("job-1", outcome=Outcome.DELETED)
    site.end("job-0", outcome=Outcome.EVICTED)
    new, asked, accepted, allocated, running = (ADD, 203), (ADD, 201), (SET, 204), (ADD, 200), (SET, 206)
    cancelled, preempted, failed, gone = (REMOVE, 100), (REMOVE, 501), (SET, 210), (REMOVE, 0)
    assert told(site, APP, "job") == [
        *(new, asked, asked, accepted, allocated, running),
        *(cancelled, preempted, failed, gone),
    ]


def test_changes_to_nodes_and_queues_are_told(site):
    site.add_node("node-1", cores=16)
    site.finish("job", queue="root.passing")
    site.offer_queues(ON_DEMAND.replace("vcore: 4", "vcore: 6").replace("- name: ops", ""))
    site.send(NodeRemoved("node-1"))
    assert told(site, NODE, "node-1") == [
        (ADD, 0),
        (SET, 302),
        (SET, 304),
        (ADD, 303),
        (REMOVE, 303),
        (REMOVE, 300),
    ]
    assert told(site, QUEUE, "root.passing") == [(ADD, 401), (ADD, 405), (REMOVE, 405), (REMOVE, 401)]
    assert told(site, QUEUE, "root.eng.batch") == [(ADD, 0), (SET, 403)]
    assert told(site, QUEUE, "root.ops") == [(ADD, 0), (REMOVE, 0)]


def test_batches_follow_on_and_start_at_the_oldest_event_once_the_ring_has_wrapped(tmp_path, monkeypatch):
    monkeypatch.setattr("fairfill.api.events.CAPACITY", 20)
    with running_site(tmp_path) as site:
        site.submit("job", tasks=8)
        whole = site.get("/ws/v1/events/batch")
        assert (len(whole["EventRecords"]), whole["HighestID"] - whole["LowestID"]) == (20, 19)
        first = site.get("/ws/v1/events/batch", count=7)
        second = site.get("/ws/v1/events/batch", start=first["NextID"], count=99)
        assert first["EventRecords"] + second["EventRecords"] == whole["EventRecords"]
        assert site.get("/ws/v1/events/batch", start=0)["EventRecords"] is None


def test_the_stream_sends_the_instance_then_earlier_events_then_live_ones(site):
    batch = site.get("/ws/v1/events/batch")
    with site.http.stream("GET", "/ws/v1/events/stream?count=2") as stream:
        lines = map(json.loads, stream.iter_lines())
        assert "content-encoding" not in stream.headers
        assert next(lines) == {"InstanceUUID": batch["InstanceUUID"]}
        assert [next(lines), next(lines)] == batch["EventRecords"][-2:]
        site.submit("news")
        assert any(event["objectID"] == "news" for event in lines)
    eventually(lambda: not site.backend.events.streams, "the stream to be given up")


def test_a_reader_that_falls_out_of_the_ring_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr("fairfill.api.events.CAPACITY", 10)
    with running_site(tmp_path) as site, site.http.stream("GET", "/ws/v1/events/stream") as stream:
        lines = stream.iter_lines()
        next(lines)
        site.submit("flood", tasks=20)
        assert json.loads(list(lines)[-1])["status_code"] == 200


def test_a_reader_that_stops_reading_holds_up_nothing_and_is_dropped(site, monkeypatch, caplog):
    log, flood = site.backend.events, [Entry((Subject.NODE, Change.ADD, 0), 0, None, "x" * 10_000)] * 4000

    @contextmanager
    def deaf_reader():
        with socket.create_connection(("127.0.0.1", site.http.base_url.port)) as deaf:
            deaf.sendall(b"GET /ws/v1/events/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
            eventually(lambda: log.streams)
            yield
        eventually(lambda: not log.streams)

    with deaf_reader():
        site.call(log.extend, flood)
        site.submit("job")
        assert (site.app("job")["applicationState"], bool(log.streams)) == ("Running", True)
    with deaf_reader():
        monkeypatch.setattr("fairfill.api.connections.SLOW_PEER_SECONDS", 0.2)
        site.call(log.extend, flood)
        eventually(lambda: not log.streams, "the deaf reader to be dropped")
    assert not [record for record in caplog.records if record.exc_info]


def test_streams_are_limited(site, monkeypatch):
    monkeypatch.setattr("fairfill.api.routes.events.MAX_STREAMS", 2)
    with ExitStack() as stack:
        streams = [stack.enter_context(site.http.stream("GET", "/ws/v1/events/stream")) for _ in range(3)]
        assert [stream.status_code for stream in streams] == [200, 200, 503]
