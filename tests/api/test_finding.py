"""Filters, sorting and pages, and the moment when an application moves to the ledger."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairfill.ledger.database import LedgerError
from fairfill.model.durations import SECOND
from fairfill.model.records import Outcome
from tests.support.api_site import P, running_site
from tests.support.server import eventually


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """One application is submitted each hour from noon. Of the finished ones, only `failed` is not stored."""
    with running_site(tmp_path_factory.mktemp("busy")) as site:
        site.finish("done", 3600, queue="root.eng.batch", groups=("dev",), namespace="etl")
        site.finish("gone", 3600, queue="root.Pop-Up", user="bob", labels={"name": "Weekly Report"})
        site.save()
        site.finish("failed", 3600, Outcome.FAILED, user="bob")
        site.submit("running", "root.eng.batch", cores=4, groups=("dev",))
        site.advance(3600)
        site.submit("waiting", "root.eng.batch", user="bob", namespace="etl")
        site.advance(60)
        yield site


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "waiting running failed gone done"),
        ("applicationState=&user=&queue=", "waiting running failed gone done"),
        ("applicationState=rUnNiNg", "running"),
        ("applicationState=completed,%20accepted", "waiting gone done"),
        ("applicationState=failed&applicationState=running", "running failed"),
        ("applicationState=Expired", ""),
        ("user=bob", "waiting failed gone"),
        ("user=Bob", ""),
        ("user=bob&applicationState=Completed", "gone"),
        ("queue=ROOT.Eng", "waiting running done"),
        ("queue=eng.batch", "waiting running done"),
        ("queue=root.en", ""),
        ("queue=root.pop-up", "gone"),
        ("group=dev", "running done"),
        ("namespace=etl", "waiting done"),
        ("search=weekly", "gone"),
        ("since=2027-01-15T14:30Z", "waiting running failed"),
        ("until=2027-01-15T14:00Z", "gone done"),
        ("since=2027-01-15T14:30&until=2027-01-15T14:45&timeZone=Europe/Paris", "gone"),
        ("sort=submissionTime", "done gone failed running waiting"),
        ("sort=-waitTime&limit=1", "waiting"),
        ("sort=-elapsedTime&limit=1", "running"),
        ("sort=finishedTime&limit=2", "done gone"),
    ],
)
def test_the_list_filters_and_sorts_live_and_finished_ones_alike(busy, query, expected):
    assert busy.ids(f"/ws/v1/apps?{query}") == expected.split()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("queue/root.eng.batch/applications", "waiting running"),
        ("queue/ROOT.ENG.BATCH/applications?user=alice", "running"),
        ("queue/root.eng.batch/applications?applicationState=completed", "done"),
        ("queue/root.eng.batch/applications?until=2027-01-15T13:00Z", "done"),
        ("queue/root.eng/applications?applicationState=completed,running", ""),
        ("queue/root.pop-up/applications?applicationState=completed", "gone"),
        ("queue/root.eng.batch/applications/Active?status=Accepted", "waiting"),
        ("applications/active?applicationState=completed", ""),
        ("applications/completed", "failed gone done"),
    ],
)
def test_a_queue_lists_its_live_applications_and_a_state_reaches_finished_ones(busy, path, expected):
    assert busy.ids(f"{P}/{path}") == expected.split()


def test_a_queue_filter_is_refused_where_it_would_be_ignored(busy):
    assert "on /ws/v1/apps" in busy.ask(f"{P}/applications/active?queue=root.ops").json()["message"]


def test_a_dynamic_queue_that_is_gone_still_opens_its_applications(busy):
    assert busy.ask(f"{P}/queue/root.pop-up/applications").status_code == 404
    assert busy.get(f"{P}/queue/root.pop-up/application/gone")["applicationState"] == "Completed"
    assert busy.ask(f"{P}/queue/root.never/applications?applicationState=completed").status_code == 404


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("applicationState=done", "New, Accepted, Running, Completing, Completed, Failing, Failed, Rejected"),
        ("state=running", "did you mean applicationState"),
        ("status=running", "did you mean applicationState"),
        ("since=2027-01-15&timezone=Asia/Tokyo", "did you mean timeZone"),
        ("user=ann&user=bob", "only once"),
        ("username=bob", "did you mean user"),
        ("queue=root..x", "invalid queue name"),
        ("since=01/02/2027", "ambiguous"),
        ("sort=name", "submissionTime, finishedTime"),
        ("limit=10001", "limit"),
        ("cursor=9999999999999999999_1_1", "cursor"),
    ],
)
def test_a_bad_parameter_is_explained(busy, query, words):
    response = busy.ask(f"/ws/v1/apps?{query}")
    assert (response.status_code, words in response.json()["message"]) == (400, True), response.text


@pytest.mark.parametrize("sort", ["submissionTime", "-finishedTime", "waitTime", "-elapsedTime"])
@pytest.mark.parametrize("limit", [1, 2, 5])
def test_the_pages_together_are_the_whole_list(busy, sort, limit):
    pages = busy.pages(f"/ws/v1/apps?sort={sort}&limit={limit}")
    assert [app for page in pages for app in page] == busy.get("/ws/v1/apps", sort=sort)
    assert len(pages) == -(-5 // limit)


def test_live_ones_are_never_cut_off_and_none_comes_twice_by_finishing_between_pages(site, monkeypatch):
    monkeypatch.setattr("fairfill.api.listing.FINISHED_PER_PAGE", 2)
    for index in range(4):
        site.submit(f"live{index}")
    for index in range(5):
        site.finish(f"old{index}")
    first = site.ask("/ws/v1/apps")
    assert [app["applicationID"] for app in first.json()] == [
        "old4",
        "old3",
        "live3",
        "live2",
        "live1",
        "live0",
    ]

    site.advance(1)
    site.end("live0-0", "live1-0")
    rest = site.pages(first.links["next"]["url"])
    assert [app["applicationID"] for page in rest for app in page] == ["old2", "old1", "old0"]


@pytest.mark.parametrize("ledger_is_read", ["before the end", "after the end"])
def test_one_that_finishes_during_a_request_is_listed_once(site, monkeypatch, ledger_is_read):
    site.submit("racer")
    asked, ended, find = threading.Event(), threading.Event(), site.ledger.find

    def slow_find(*arguments):
        early = find(*arguments)
        asked.set()
        ended.wait(60)
        return early if ledger_is_read == "before the end" else find(*arguments)

    monkeypatch.setattr(site.ledger, "find", slow_find)
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(site.ids)
        assert asked.wait(60)
        site.end("racer-0")
        site.save()
        ended.set()
        assert listing.result() == ["racer"]


def test_only_operators_are_told_where_the_ledger_is(tmp_path, monkeypatch):
    def fail(*_):
        raise LedgerError("db.secret.example is away")

    with running_site(tmp_path, address="0.0.0.0:0") as site:
        monkeypatch.setattr(site.ledger, "find", fail)
        tokens = site.tokens.token, site.tokens.token_for("ann")
        answers = [site.ask("/ws/v1/apps?applicationState=failed", token) for token in tokens]
        assert [(each.status_code, "secret" in each.text) for each in answers] == [(503, True), (503, False)]


def test_live_reads_go_on_while_the_database_is_away(tmp_path, postgres):
    with running_site(tmp_path, database=postgres.new_database()) as site:
        site.finish("stored")
        site.save()
        postgres.stop()
        try:
            site.finish("unstored", seconds=2)
            site.submit("live")
            site.advance(3)

            listed = site.ask("/ws/v1/apps")
            assert [app["applicationID"] for app in listed.json()] == ["live", "unstored"]
            assert listed.headers["Fairfill-Incomplete"]
            assert "Fairfill-Incomplete" not in site.ask(f"{P}/queue/root.ops/applications").headers
            assert site.ask("/ws/v1/apps?applicationState=completed").status_code == 503
            assert site.ask(f"{P}/application/stored").status_code == 503
            live, unstored = site.app("live"), site.app("unstored")
            assert (live["elapsedTime"], len(live["tasks"])) == (3 * SECOND, 1)
            assert (unstored["elapsedTime"], bool(unstored["incomplete"])) == (2 * SECOND, True)
            assert site.get("/ws/v1/partitions")[0]["applications"]["Running"] == 1
            assert site.failing_checks().keys() == {"Ledger"}
        finally:
            postgres.start()
        eventually(lambda: not site.backend.archive.unsaved and not site.failing_checks())
        eventually(lambda: site.ids() == ["live", "unstored", "stored"])
