"""Long answers are made as they are sent, and the engine steps meanwhile."""

import asyncio

import pytest
from msgspec import json

from fairfill.api.listing import Search, find
from fairfill.api.pacing import paced
from fairfill.api.responses import encode
from fairfill.model.records import AppState
from fairfill.model.search import AppFilter
from tests.support.api_site import P


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_an_answer_is_the_same_however_finely_it_is_cut(site, monkeypatch, encoding):
    site.submit("wide", tasks=13)
    site.submit("queued", "root.eng.batch", tasks=5, cores=2)
    site.finish("done")
    paths = ["/ws/v1/apps", f"{P}/application/wide", f"{P}/queues", f"{P}/nodes", f"{P}/usage/users"]
    paths.append("/ws/v1/events/batch")
    whole = list(map(site.get, paths))
    assert [len(whole[1][part]) for part in ("allocations", "requests", "tasks")] == [8, 5, 8]

    assert "Content-Length" in site.http.get(paths[0], headers={"Accept-Encoding": "identity"}).headers

    for module in "streaming", "applications":
        monkeypatch.setattr(f"fairfill.api.{module}.SLICE_ITEMS", 2)
    monkeypatch.setattr("fairfill.api.streaming.CHUNK_BYTES", 50)
    monkeypatch.setattr("fairfill.api.transport._PART_BYTES", 99)
    monkeypatch.setattr("fairfill.api.transport.SMALLEST_GZIPPED", 1)
    monkeypatch.setattr("fairfill.api.pacing.SLICE_SECONDS", 0)
    answers = [site.http.get(path, headers={"Accept-Encoding": encoding}) for path in paths]
    assert [answer.json() for answer in answers] == whole
    assert {answer.headers.get("Content-Encoding", "identity") for answer in answers} == {encoding}


def test_a_brief_application_lacks_only_its_allocations_and_requests(site):
    site.submit("wide", tasks=9)
    whole, brief = site.app("wide"), site.app("wide", brief=True)
    assert whole == brief | {name: whole[name] for name in ("allocations", "requests")} != brief


@pytest.mark.parametrize(("states", "expected"), [((), ["Completed"]), ([AppState.RUNNING], [])])
def test_one_that_finishes_before_its_turn_to_be_sent_is_shown_as_it_ended(site, states, expected):
    async def rest_of(page):
        return [json.decode(encode(each))["applicationState"] async for each in page.applications]

    site.submit("racer")
    page = site.wait(find(site.backend, Search(AppFilter(frozenset(states)))))
    site.end("racer-0")
    site.submit("racer", first=1)
    assert site.wait(rest_of(page)) == expected


def test_the_engine_steps_between_any_two_slices_however_many_read(monkeypatch):
    monkeypatch.setattr("fairfill.api.pacing.SLICE_SECONDS", -1)
    turns = []

    async def read():
        async for item in paced(range(4)):
            turns.append("read" if item else "")

    async def race():
        readers = asyncio.gather(*(read() for _ in range(20)))
        while not readers.done():
            turns.append("step")
            await asyncio.sleep(0)

    asyncio.run(race())
    assert (turns.count("read"), "readread" in "".join(turns)) == (60, False)
