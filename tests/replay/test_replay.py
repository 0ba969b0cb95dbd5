"""Replays of SWF logs through the real core."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from fairfill.config.loading import parse_config
from fairfill.ledger.store import Ledger
from fairfill.model.durations import SECOND
from fairfill.model.specs import NodeSpec
from fairfill.model.usage import UsageQuery
from fairfill.replay.results import replay
from fairfill.replay.scenario import Scenario
from fairfill.replay.simulation import Simulation
from fairfill.replay.traces import read_trace
from tests.support.needs import SHARED, needs_shared
from tests.support.queue_files import queue_file


def job(at, cores, seconds, limit=-1, user=1, queue=-1):
    return f"{at} -1 {seconds} {cores} -1 -1 -1 {limit} -1 1 {user} 1 -1 {queue} -1 -1 -1"


@pytest.fixture
def log(tmp_path):
    def write(*jobs, cores=4):
        lines = [f"; MaxProcs: {cores}", *(f"{number} {each}" for number, each in enumerate(jobs, 1))]
        (tmp_path / "log.swf").write_text("\n".join(lines))
        return str(tmp_path / "log.swf")

    return write


def run(path, queues=None, **more):
    return replay(read_trace(path), Scenario(queues=queues and parse_config(queues).partition, **more))


def starts(result):
    return [None if each.start is None else each.start // SECOND for each in result.jobs]


def command(*arguments):
    program = Path(sys.executable).with_name("fairfill")
    return subprocess.run([program, "replay", *map(str, arguments)], capture_output=True, text=True)


def test_figures_worked_out_by_hand(log):
    result = run(log(job(0, 4, 100), job(10, 2, 5), job(20, 0, 5), job(200, 1, 200)))
    figures = result.figures
    assert (figures.jobs, result.skipped, figures.core_seconds) == (3, 1, 610)
    assert (figures.mean_wait_seconds, figures.p95_wait_seconds, figures.max_wait_seconds) == (30, 90, 90)
    assert figures.mean_bounded_slowdown == pytest.approx((1 + 95 / 10 + 1) / 3)
    assert figures.utilization == pytest.approx(610 / (4 * 400))


def test_a_job_backfills_only_if_its_time_limit_ends_before_the_room_is_needed(log):
    running, large = job(0, 3, 1000, limit=1000), job(1, 4, 100, limit=100)
    assert starts(run(log(running, large, job(200, 1, 10, limit=500)))) == [0, 1000, 200]
    assert starts(run(log(running, large, job(200, 1, 10, limit=5000)))) == [0, 1000, 1100]


def test_jobs_that_can_never_run_are_reported_and_hold_nobody_up(log):
    queues = queue_file("[{name: queue1, resources: {max: {vcore: 2}}}, {name: queue2}]")
    jobs = job(0, 9, 10, queue=2), job(1, 3, 10, queue=1), job(2, 1, 10, queue=3), job(500, 4, 10, queue=2)
    result = run(log(*jobs), queues)
    assert starts(result) == [None, None, None, 500]
    assert (result.figures.jobs, result.figures.unfinished, result.figures.core_seconds) == (1, 3, 40)
    reasons = {each.example: each.reason for each in result.unfinished}
    assert "vcore" in reasons["job-1"]
    assert "root.queue1" in reasons["job-2"]
    assert "root.queue3 does not exist" in reasons["job-3"]


def test_hopeless_jobs_in_a_long_log_are_all_accounted_for(log):
    result = run(log(*(job(at, 5 if at % 100 == 0 else 1, 2) for at in range(1500))))
    assert (result.figures.jobs, result.figures.max_wait_seconds) == (1485, 0)
    assert [(each.jobs, each.example) for each in result.unfinished] == [(15, "job-1")]


def test_a_preempted_job_starts_again_and_its_lost_work_is_counted_apart(log):
    queues = queue_file("[{name: queue1}, {name: queue2, resources: {guaranteed: {vcore: 4}}}]")
    result = run(log(job(0, 4, 1000, queue=1), job(100, 4, 50, queue=2)), queues)
    assert [(each.start // SECOND, each.end // SECOND) for each in result.jobs] == [(0, 1180), (130, 180)]
    victims = result.queues["root.queue1"]
    assert (victims.preemptions, victims.preempted_core_seconds, victims.core_seconds) == (1, 520, 4000)
    assert victims.mean_bounded_slowdown == pytest.approx(1.18)


def test_a_files_only_queue_takes_every_job(log):
    assert list(run(log(job(0, 1, 10)), queue_file("- name: batch")).queues) == ["root.batch"]


def test_on_several_nodes_a_large_job_starts_whole(log):
    nodes = [NodeSpec("small", {"vcore": 4000}), NodeSpec("large", {"vcore": 6000})]
    result = run(log(job(0, 2, 100), job(1, 9, 10), job(2, 11, 10)), nodes=nodes)
    assert (starts(result), result.figures.core_seconds) == ([0, 100, None], 290)


def test_nodes_with_no_common_size_take_a_job_of_any_width(log):
    nodes = [NodeSpec("small", {"vcore": 1000}), NodeSpec("vast", {"vcore": 10**12})]
    assert run(log(job(0, 10**9, 10)), nodes=nodes).figures.core_seconds == 10**10


def test_a_job_of_more_pieces_than_a_gang_may_have_is_rejected_alone(log):
    nodes = [NodeSpec("small", {"vcore": 2000}), NodeSpec("vast", {"vcore": 10**12})]
    result = run(log(job(0, 10**9, 10), job(0, 4, 10)), nodes=nodes)
    assert starts(result) == [None, 0]
    assert "500000000 members" in result.unfinished[0].reason.replace(",", "")


def test_a_ledger_bills_what_the_replay_reports(log, tmp_path):
    queues = queue_file("[{name: queue1}, {name: queue2, resources: {guaranteed: {vcore: 4}}}]")
    path = log(*(job(at * 50, at % 4 + 1, 200, queue=at % 2 + 1) for at in range(50)))
    workload, figures = read_trace(path), run(path, queues).figures
    with Ledger.open(tmp_path) as ledger:
        ledger.take_over()
        ledger.write(Simulation(parse_config(queues).partition, workload.nodes).run(workload.jobs, int))
        billed = ledger.report(UsageQuery([0, 10**15]), 10**15).total.amounts
    core_seconds = {kind: amounts["vcore"] // (1000 * SECOND) for kind, amounts in billed.items()}
    assert (core_seconds["requested"], core_seconds["preempted"]) == (
        figures.core_seconds,
        figures.preempted_core_seconds,
    )


@pytest.mark.parametrize("policy", ["fifo", "fair", "shortest"])
def test_random_logs_are_billed_exactly_and_never_overfill_the_machine(log, policy):
    chance = random.Random(policy)
    jobs = [
        (chance.randrange(20_000), chance.randint(1, 16), chance.randint(1, 300), chance.choice([-1, 200]))
        for _ in range(300)
    ]
    per_user = queue_file(partition="placementrules: [{name: user, create: true}]")
    result = run(log(*(job(*each, user=each[0] % 5) for each in jobs), cores=16), per_user, policy=policy)
    assert (result.figures.jobs, result.figures.core_seconds) == (
        300,
        sum(each[1] * each[2] for each in jobs),
    )
    assert sum(each.core_seconds for each in result.queues.values()) == result.figures.core_seconds
    for each in result.jobs:
        assert each.submitted <= each.start == each.end - each.run_time
        beside = [other for other in result.jobs if other.start <= each.start < other.end]
        assert sum(other.resources["vcore"] for other in beside) <= 16_000


def test_runs_are_compared_side_by_side_per_queue(log, tmp_path):
    path = log(job(0, 2, 100, queue=1), job(0, 2, 100, queue=1), job(300, 1, 10, queue=2))
    for name, cores in (("now", 2), ("[new]", 4)):
        queues = f"[{{name: queue1, resources: {{max: {{vcore: {cores}}}}}}}, {{name: queue2}}]"
        (tmp_path / name).write_text(queue_file(queues))
    options = ("--queues", tmp_path / "now", "--queues", tmp_path / "[new]")

    rows = [line.split() for line in command(path, *options).stdout.splitlines()]
    assert rows[0] == ["RUN", "now", "[new]"]
    assert ["longest", "wait", "1m40s", "0s"] in rows
    assert ["root.queue1", "now", "2", "400", "50s", "1m40s", "1.5"] in rows
    assert ["root.queue1", "[new]", "2", "400", "0s", "0s", "1.0"] in rows
    runs = json.loads(command(path, *options, "--json", "--html", tmp_path / "page.html").stdout)["runs"]
    assert '"name":"[new]"' in (tmp_path / "page.html").read_text()
    assert [each["queues"]["root.queue1"]["meanWaitSeconds"] for each in runs] == [50, 0]


def test_the_page_replaces_only_a_page_and_its_path_is_checked_before_the_run(tmp_path):
    log, page = tmp_path / "log.swf", tmp_path / "page.html"
    log.write_text(text := "; MaxProcs: 1\n1 0 0 10 1\n")
    page.write_text("an earlier report")

    for path, cause in ((log, "exists already"), (tmp_path / "gone/page.html", "there is no folder")):
        done = command(log, "--html", path)
        assert (done.returncode, done.stdout, cause in done.stderr) == (1, "", True)
    assert log.read_text() == text
    assert command(log, "--html", page).returncode == 0
    assert page.read_text().startswith("<!doctype html>")


def test_a_missing_log_is_one_line(tmp_path):
    done = command(tmp_path / "gone.swf")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"fairfill: {tmp_path}/gone.swf: cannot be read: No such file or directory\n"


@needs_shared
@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("KTH-SP2-1996.swf", (28_481, 8, 2_024_618_666)),
        ("NASA-iPSC-1993-3.1-cln.swf.gz", (18_066, 173, 474_238_015)),
    ],
)
def test_public_logs_add_up_exactly(name, totals):
    figures = json.loads(command(SHARED / "traces" / name, "--json").stdout)
    assert (figures["jobs"], figures["skipped"], figures["coreSeconds"]) == totals
    assert 0 < figures["utilization"] < 1 <= figures["meanBoundedSlowdown"]
    assert figures["meanWaitSeconds"] < figures["maxWaitSeconds"]
