"""kill -9 at random points. `FAIRFILL_TEST_KILLS=200` and `--timeout 0` make it a long run."""

import json
import os
import random
import threading
import time
from collections import Counter
from contextlib import suppress

from fairfill.client.jobs import Accepted, Await, Cancel, Done, Finished, Program, Submit, ask
from fairfill.client.state import NoServer, ServerSocket
from tests.support.server import eventually, running_server

KILLS = int(os.environ.get("FAIRFILL_TEST_KILLS", 5))
CORES = 8
BACKLOG = 12
# Each task is its own witness of when it ran, and that it ran once.
SCRIPT = b"""
task=$FAIRFILL_JOB_ID.$FAIRFILL_TASK_INDEX
echo $task $(date +%s%N) >> starts; sleep $0; echo $task $(date +%s%N) >> ends; exit $1
"""


class User(threading.Thread):
    """Submits without pause, cancels now and then, and remembers what was acknowledged."""

    def __init__(self, server, seed):
        super().__init__()
        self.server, self.chance = server, random.Random(seed)
        self.statuses, self.cancelled = {}, set()
        self.leave = threading.Event()

    def run(self):
        while not self.leave.wait(0.005):
            if len(os.listdir(self.server.state / "jobs" / "open")) < BACKLOG:
                with suppress(NoServer):
                    self.submit_one()

    def submit_one(self):
        status, tasks = self.chance.choice([0, 0, 3, 42]), self.chance.choice([1, 1, 2, 3])
        command = [
            b"/bin/sh",
            b"-c",
            SCRIPT,
            self.chance.choice([b"0", b"0", b"0.05", b"0.4"]),
            b"%d" % status,
        ]
        program = Program(command, bytes(self.server.folder), {b"PATH": os.environb[b"PATH"]})
        socket = ServerSocket(self.server.state)
        job = ask(socket, Submit(program, tasks=tasks, gang=self.chance.random() < 0.3), Accepted).id
        assert job not in self.statuses
        self.statuses[job] = (status, tasks)
        if self.chance.random() < 0.1:
            self.cancelled.add(job)
            ask(socket, Cancel([job]), Done)


def witnessed(path):
    lines = [line.split() for line in path.read_text().splitlines()]
    assert max(Counter(task for task, *_ in lines).values()) == 1, "a task ran twice"
    return {task: int(at[0]) for task, *at in lines if at}


def test_no_job_exit_status_or_usage_is_lost_or_doubled():
    chance = random.Random(KILLS)
    with running_server("--cpu", CORES) as server:
        users = [User(server, seed) for seed in range(2)]
        for user in users:
            user.start()
        try:
            kills, start_up = 0, None
            while kills < KILLS:
                time.sleep(chance.choice([0.02, 0.1, 0.5]) * chance.random())
                if start_up and chance.random() < 0.25:  # Again, about when the next one is recovering.
                    server.kill()
                    server.launch()
                    time.sleep(start_up * chance.uniform(0.85, 1.05))
                    kills += 1
                kills += 1
                server.kill()
                began = time.monotonic()
                server.start()
                start_up = time.monotonic() - began
            eventually(lambda: all(user.statuses.keys() - user.cancelled for user in users))
        finally:
            for user in users:
                user.leave.set()
                user.join()
        eventually(lambda: not os.listdir(server.state / "jobs" / "open"))

        starts, ends = witnessed(server.folder / "starts"), witnessed(server.folder / "ends")
        listed = Counter(app["applicationID"] for app in server.get("/ws/v1/apps?limit=10000"))
        assert set(listed.values()) == {1}
        apps = {job: server.app(job) for job in listed}
        assert {app["applicationState"] for app in apps.values()} <= {"Completed", "Failed"}
        runs = [run for app in apps.values() for run in app.get("tasks", ()) if run["end"] > run["start"]]
        billed = {run["taskId"]: run for run in runs}
        assert len(billed) == len(runs), "a task was billed twice"
        for task, started in starts.items():
            assert billed[task]["start"] <= started <= ends.get(task, started) <= billed[task]["end"]
            assert not billed[task].get("estimated")
        for run in runs:
            assert sum(other["start"] <= run["start"] < other["end"] for other in runs) <= CORES
        for app in apps.values():
            usage = sum(
                used.get("vcore", 0) for used in app["resourceHistory"].get("resourceUsage", {}).values()
            )
            exact = 1000 * sum(run["end"] - run["start"] for run in app.get("tasks", ()))
            assert abs(usage * 10**9 - exact) < 10**9

        for user in users:
            for job, (status, tasks) in user.statuses.items():
                finished = ask(ServerSocket(server.state), Await(job), Finished)
                assert job in user.cancelled or not finished.cancelled
                if not finished.cancelled:
                    assert finished.exit_status == status
                    assert apps[job]["applicationState"] == ("Failed" if status else "Completed"), json.dumps(
                        apps[job]
                    )
                    for task in (f"{job}.{index}" for index in range(tasks)):
                        assert task in ends
                        assert billed[task]["exitCode"] == status
        acknowledged = sum(len(user.statuses) for user in users)
        print(f"{kills} kills: {acknowledged} of {len(apps)} jobs acknowledged, {len(runs)} runs")
