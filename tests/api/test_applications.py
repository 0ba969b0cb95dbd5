"""Every figure of an application, in every state."""

import random
from collections import Counter

import pytest

from fairfill.model.colocation import AgentReport, NodeStatus
from fairfill.model.durations import DAY, SECOND
from fairfill.model.events import Started, Submitted
from fairfill.model.records import Measurement, Outcome
from fairfill.model.specs import AppSpec, GangSpec, TaskGroup, TaskSpec
from tests.support.api_site import GIB, NOON, P, Site, running_site, size


def figures(site, app_id):
    """The same from the list and from the application's own route."""
    (listed,) = [app for app in site.get("/ws/v1/apps") if app["applicationID"] == app_id]
    whole = site.app(app_id)
    assert listed == {name: whole[name] for name in whole.keys() - {"tasks", "waiting", "measured"}}
    used = listed["resourceHistory"].get("resourceUsage", {}).get("large", {}).get("vcore", 0)
    return (
        listed["applicationState"],
        listed["waitTime"] / SECOND,
        listed["elapsedTime"] / SECOND,
        used / 1000,
    )


def test_wait_elapsed_time_and_usage_are_right_from_submission_to_long_after_the_end(site):
    site.submit("blocker", cores=8)
    site.submit("job", tasks=2, cores=2, sealed=False)
    site.advance(10)
    assert figures(site, "job") == ("Accepted", 10, 0, 0)
    assert "startTime" not in site.app("job")

    site.end("blocker-0")
    site.advance(5)
    assert figures(site, "job") == ("Running", 10, 5, 20)
    site.advance(1)
    assert figures(site, "job") == ("Running", 10, 6, 24)

    site.end("job-0")
    site.advance(4)
    assert figures(site, "job") == ("Running", 10, 10, 32)
    assert (site.app("job")["usedResource"], site.app("job")["maxUsedResource"]) == (
        size(2),
        {"vcore": 4000, "pods": 2},
    )

    site.end("job-1")
    site.advance(7)
    assert figures(site, "job") == ("Completing", 10, 10, 32)
    assert site.app("job")["finishedTime"] is None

    site.advance(60)
    assert figures(site, "job") == ("Completed", 10, 10, 32)
    site.save()
    site.advance(DAY / SECOND)
    assert figures(site, "job") == ("Completed", 10, 10, 32)
    assert (site.app("job")["usedResource"], site.app("job")["startTime"]) == (
        {},
        (NOON + 10 * SECOND) // 10**6,
    )


def test_short_tasks_add_up_instead_of_each_rounding_to_nothing(site):
    site.submit("sparks", tasks=8)
    site.advance(0.5)
    site.end(*(f"sparks-{index}" for index in range(8)))
    assert site.app("sparks")["resourceHistory"] == {"resourceUsage": {"large": {"vcore": 4000, "pods": 4}}}


def test_byte_seconds_beyond_64_bits_keep_every_digit(site):
    site.add_node("vast", gibs=4096, kind='100% "odd"')
    site.submit("long", gibs=2048)
    site.advance(400 * 86400 + 1)
    for app in site.get("/ws/v1/apps")[0], site.app("long"):
        assert app["resourceHistory"]["resourceUsage"]['100% "odd"']["memory"] == 2048 * GIB * (
            400 * 86400 + 1
        )


def test_a_start_that_is_ahead_of_our_clock_gives_no_negative_figure(site):
    task = TaskSpec("early-0", size(1), NOON)
    app = AppSpec("early", "alice", NOON, queue="root.ops")
    site.send(Submitted(app, [task], already_running=True), Started("early-0", "node-1", NOON + 5 * SECOND))
    assert min(figures(site, "early")[1:]) == 0


def test_a_rejected_application_says_why_and_stops_waiting(site):
    site.submit("lost", queue="root.eng")
    site.advance(100)
    assert figures(site, "lost") == ("Rejected", 0, 0, 0)
    assert "root.eng" in site.app("lost")["rejectedMessage"]


def test_an_eviction_is_billed_apart_and_its_cause_is_kept(site):
    site.submit("squeezed", cores=2)
    site.advance(100)
    site.end("squeezed-0", outcome=Outcome.EVICTED, detail="memory was over its watermark", requeue=True)
    site.advance(30)
    site.end("squeezed-0")

    app = site.app("squeezed")
    assert app["resourceHistory"] == {
        "resourceUsage": {"large": {"vcore": 60_000, "pods": 30}},
        "preemptedResource": {"large": {"vcore": 200_000, "pods": 100}},
    }
    assert [(task["outcome"], task.get("detail")) for task in app["tasks"]] == [
        ("evicted", "memory was over its watermark"),
        ("succeeded", None),
    ]


def test_room_held_for_a_gang_counts_as_placeholder_usage_while_it_is_held(site):
    gang = GangSpec((TaskGroup("workers", 3, size(1)),))
    site.submit("gang", gang=gang, task={"group": "workers"}, sealed=False)
    site.advance(10)
    site.submit("gang", first=1, task={"group": "workers"})
    site.advance(10)

    (app,) = site.get("/ws/v1/apps")
    assert app["resourceHistory"] == {
        "resourceUsage": {"large": {"vcore": 30_000, "pods": 30}},
        "placeholderResource": {"large": {"vcore": 30_000, "pods": 30}},
    }
    assert app["usedResource"] == {"vcore": 2000, "pods": 2}
    assert sum(each.get("placeholder", False) for each in app["allocations"]) == 1


def test_requested_use_covers_the_same_time_as_measured_use(site):
    site.submit("idler", tasks=2, cores=2, gibs=4)
    site.advance(100)
    status = NodeStatus("node-1", site.now, {}, {}, {}, {}, {}, [])
    site.report(AgentReport(status, [Measurement("idler-0", site.now, 50 * SECOND, GIB)]))
    site.advance(100)
    assert site.app("idler")["measured"] == {
        "tasks": 1,
        "requestedCpuTime": 200 * SECOND,
        "cpuTime": 50 * SECOND,
        "requestedMemory": 4 * GIB,
        "peakMemory": GIB,
    }


def test_a_waiting_application_says_why_and_the_list_follows_a_change_of_cause(site):
    site.submit("first", "root.eng.batch", cores=4)
    site.submit("second", "root.eng.batch", tasks=2, cores=3)
    (wait,) = site.app("second")["waiting"]
    assert (wait["cause"], wait["tasks"], wait["position"]) == ("queue maximum", 2, 1)
    assert "root.eng.batch has a maximum of 4" in wait["message"]

    def logged():
        return site.get("/ws/v1/apps", search="second")[0]["requests"][0]["allocationLog"][-1]["message"]

    assert logged() == wait["message"]
    site.submit("filler", cores=4)
    site.submit("ahead", cores=4, task={"priority": 9})
    site.end("first-0")
    assert "no node can take 3 vcore" in logged()


def test_a_reused_id_is_a_new_run_and_the_earlier_one_still_opens(site):
    site.finish("nightly", seconds=5, outcome=Outcome.FAILED)
    site.save()
    site.submit("nightly")
    site.advance(2)

    again, earlier = site.get("/ws/v1/apps")
    assert (again["applicationState"], earlier["applicationState"]) == ("Running", "Failed")
    assert site.app("nightly")["elapsedTime"] == 2 * SECOND
    assert site.app("nightly", run=earlier["run"])["elapsedTime"] == 5 * SECOND


def test_names_with_slashes_and_percent_signs_can_be_opened(site):
    site.submit("a/b %2F", queue="root.team/x", user="corp/ann")
    assert site.app("a%2Fb%20%252F")["applicationID"] == "a/b %2F"
    for escaped in "root.team%2Fx", "root.team%252Fx":
        assert site.ids(f"{P}/queue/{escaped}/applications") == ["a/b %2F"]
    assert site.get(f"{P}/usage/user/corp%252Fann")["userName"] == "corp/ann"


def test_many_tasks_come_in_pages(site, monkeypatch):
    for module in "detail", "routes.applications":
        monkeypatch.setattr(f"fairfill.api.{module}.TASKS_PER_PAGE", 3)
    site.submit("wide", tasks=7)
    site.end("wide-1", "wide-5")
    pages = site.pages(f"{P}/application/wide")
    assert [len(page["tasks"]) for page in pages] == [3, 3, 1]
    assert len({task["taskId"] for page in pages for task in page["tasks"]}) == 7


def test_a_restart_changes_no_figure(tmp_path):
    with running_site(tmp_path) as site:
        site.finish("done", seconds=3)
        site.submit("going", cores=2)
        site.advance(10)
        before = site.get("/ws/v1/apps")
    with Site(tmp_path, now=site.now + 20 * SECOND) as site:
        site.add_node()
        assert site.get("/ws/v1/apps")[1] == before[1]
        assert figures(site, "going") == ("Running", 0, 30, 60)
        assert site.get("/ws/v1/partitions")[0]["applications"] == {"Completed": 1, "Running": 1, "total": 2}


@pytest.mark.parametrize("seed", range(2))
def test_usage_equals_an_independent_sum_at_every_step(site, seed):
    chance = random.Random(seed)
    site.add_node("roomy", cores=1000)
    running, expected = {}, Counter()
    for step in range(60):
        if running and chance.random() < 0.55:
            task = chance.choice(sorted(running))
            del running[task]
            site.end(task, outcome=chance.choice([Outcome.SUCCEEDED, Outcome.FAILED, Outcome.DELETED]))
        else:
            tasks, cores = chance.randint(1, 2), chance.randint(1, 4)
            site.submit(f"app{step}", tasks=tasks, cores=cores, sealed=chance.random() < 0.5)
            running |= {f"app{step}-{index}": cores for index in range(tasks)}
        milliseconds = chance.randint(1, 20_000)
        site.advance(milliseconds / 1000)
        for task, cores in running.items():
            expected[task.partition("-")[0]] += cores * milliseconds
        if chance.random() < 0.3:
            site.save()
        reported = [
            (app["applicationID"], app["resourceHistory"]["resourceUsage"]["large"]["vcore"])
            for app in site.get("/ws/v1/apps")
        ]
        assert sorted(reported) == sorted(expected.items())
