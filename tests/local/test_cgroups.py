"""Real supervisors in real cgroups, laid out as under `deploy/systemd`. A whole server is slow to emulate."""

import asyncio
import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from fairfill.agent.embedded import EmbeddedAgent
from fairfill.client.jobs import JobOptions, Program
from fairfill.linux.cgroups import Tree
from fairfill.linux.job_groups import SUPERVISORS_LEAF, JobGroups
from fairfill.local.gpus import GpuPool
from fairfill.local.jobs import Job
from fairfill.local.launcher import Launcher, await_last_spawner
from fairfill.local.owners import Owner
from fairfill.local.runner import Runner
from fairfill.local.store import JobRecord, JobStore
from fairfill.model.durations import SECOND
from fairfill.model.errors import UserError
from fairfill.model.resources import MEMORY, VCORE
from tests.support.cgroups import Scratch
from tests.support.needs import needs_root

pytestmark = needs_root

NOBODY = Owner(65534, 65534, ())


class Books:
    """Stands in for the engine."""

    now = staticmethod(time.time_ns)
    last_seen = 0

    def send(self, *events):
        pass

    async def flush(self):
        pass


@pytest.fixture
def scratch(tmp_path):
    with Scratch(tmp_path) as scratch:
        yield scratch


async def run_job(state, script, **options):
    """One server's life. Returns how the job ended, and its log."""
    lock, store = await_last_spawner(state), JobStore(state)
    agent = EmbeddedAgent(state, "here", {VCORE: 2000, MEMORY: 2**30})
    with closing(Launcher(lock, agent.groups)) as launcher:
        runner = Runner(Books(), store, agent, launcher, GpuPool([]), SECOND, lambda _: None)
        record = JobRecord(store.new_id(), 0, NOBODY.uid, "nobody", (), JobOptions(**options), 0)
        store.save(record, Program([b"/bin/sh", b"-c", script.encode()], b"/"), NOBODY)
        runner.add(job := Job(record, store.folder(record.id)))
        async with runner.work:
            runner.start(job.task_id(0), "here")
    return job.finished.result(), (job.folder / "0.log").read_text()


@pytest.mark.guest
def test_on_v2_a_task_is_limited_in_the_jobs_unit_and_leaves_the_servers_alone(
    scratch, tmp_path, monkeypatch
):
    holder = scratch.start(scratch.make("/jobs.service"), "exec sleep 1000")
    unit = os.path.realpath(scratch.tree.cpu).removeprefix(Tree.mounted().cpu) + "/jobs.service"
    monkeypatch.setenv("FAIRFILL_CGROUP", unit)
    before = Tree.own()
    script = """
        cat /proc/$PPID/cgroup; cd /sys/fs/cgroup/$(cut -c4- /proc/$$/cgroup); cat cpu.max memory.swap.max
        exec dd if=/dev/zero of=/dev/null bs=30M count=1
    """

    finished, log = asyncio.run(run_job(tmp_path, script, millicores=1500, memory=16 * 2**20))

    assert log.splitlines() == [f"0::{unit}/supervisors", "150000 100000", "0"]
    assert (finished.exit_status, finished.message) == (137, "ran out of memory (--memory 16Mi)")
    assert Tree.own() == before
    # The agent was never closed, as after kill -9, so the spawner has done the tidying.
    assert scratch.tree.children("/jobs.service") == ["/jobs.service/supervisors"]
    assert scratch.tree.pids("/jobs.service/supervisors") == [holder.pid]


def test_a_cgroup_that_is_not_there_stops_the_server_rather_than_the_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRFILL_CGROUP", "/system.slice/mistyped.service")

    with pytest.raises(UserError, match=r"no cgroup /system\.slice/mistyped\.service"):
        JobGroups(tmp_path)


def test_the_units_agree_on_where_the_jobs_are():
    units = Path(__file__).parents[2] / "deploy" / "systemd"

    assert "FAIRFILL_CGROUP=/system.slice/fairfill-jobs.service" in (units / "fairfill.service").read_text()
    assert (
        f"/system.slice/%n/{SUPERVISORS_LEAF}/cgroup.procs" in (units / "fairfill-jobs.service").read_text()
    )
