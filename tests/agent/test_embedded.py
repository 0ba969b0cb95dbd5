"""The agent of one machine."""

import asyncio
import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest

from fairfill.agent import doctor, embedded
from fairfill.agent.embedded import EmbeddedAgent
from fairfill.linux.cgroups import Tree
from fairfill.model.resources import BATCH_CPU, BATCH_MEMORY, MEMORY, VCORE
from fairfill.model.specs import TaskSpec
from tests.support.cgroups import SPIN
from tests.support.kube_objects import eventually
from tests.support.needs import needs_root

pytestmark = needs_root

CAPACITY = {VCORE: 4000, MEMORY: 2**30}
NOBODY = 65534
DOCTOR = [Path(sys.executable).with_name("fairfill"), "doctor", "--json"]


def run_in(scratch, group, body):
    """In a process of its own that starts in the group, as a server would."""
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
        return
    try:
        for root in scratch.roots:
            (root / group[1:] / "cgroup.procs").write_text("0")
        body()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    os._exit(1)


def start(agent, name, resources, script):
    confinement = agent.admit(TaskSpec(name, resources, 0), time.time_ns())
    process = subprocess.Popen(["sh", "-ec", "".join(f"echo 0 > {f}\n" for f in confinement.join) + script])
    agent.watch(name, process.pid)
    return process, confinement


@pytest.mark.both_kernels
def test_jobs_get_limits_beneath_the_servers_cgroup_and_survive_its_restart_elsewhere(scratch, tmp_path):
    first, second = scratch.make("/first"), scratch.make("/second")

    def before():
        agent = EmbeddedAgent(tmp_path, "here", CAPACITY)
        assert {control.state for control in agent.controls()} == {"enforced"}
        greedy, _ = start(
            agent,
            "a/0",
            {VCORE: 1000, MEMORY: 10 * 2**20},
            "exec dd if=/dev/zero of=/dev/null bs=20M count=1",
        )
        assert greedy.wait() == -9
        remains = asyncio.run(agent.release("a/0"))
        assert remains.out_of_memory
        assert remains.measurement.peak_memory > 8 * 2**20
        start(agent, "b/0", {BATCH_CPU: 100}, f"setsid sh -c '{SPIN}' &")[0].wait()
        agent.close()

    def after():
        agent = EmbeddedAgent(tmp_path, "here", CAPACITY)
        assert asyncio.run(agent.release("b/0")).measurement.cpu_time > 0
        agent.close()

    run_in(scratch, first, before)
    [offline] = [group for group in scratch.tree.children(first) if group.endswith("-offline")]
    [job] = scratch.tree.children(offline)
    assert (scratch.read(offline, "cpu.idle"), scratch.quota(job)) == ("1", 100)
    eventually(lambda: scratch.stat(job)["nr_throttled"] > 0)

    run_in(scratch, second, after)
    assert scratch.tree.children(first) == [f"{first}/fairfill-server"] * scratch.v2


@pytest.mark.guest
def test_on_v2_it_moves_no_process_but_itself_and_says_what_is_lost(scratch, tmp_path):
    shell = scratch.start(scratch.make("/terminal"), "exec sleep 1000")

    def server():
        [limits] = [
            each for each in EmbeddedAgent(tmp_path, "here", CAPACITY).controls() if each.name == "limits"
        ]
        assert limits.state == "unsupported"
        assert "holds other processes" in limits.fix
        assert Tree.own().cpu.endswith("/terminal")

    run_in(scratch, "/terminal", server)
    assert (scratch.tree.pids("/terminal"), scratch.tree.children("/terminal")) == ([shell.pid], [])


@pytest.mark.guest
def test_in_a_login_it_gets_a_scope_from_systemd_and_keeps_the_login_open(scratch, tmp_path, monkeypatch):
    login, manager = scratch.make("/user.slice/session-1.scope"), scratch.make("/user.slice/manager")
    scratch.write(manager, "cgroup.subtree_control", "+cpu +memory")
    shell = scratch.start(login, "exec sleep 1000")
    # Like systemd, it answers before it acts. Its 8th argument is the unit, and its 14th the process.
    scope = f"{scratch.tree.cpu}{manager}/$8"
    busctl = tmp_path / "busctl"
    busctl.write_text(f"#!/bin/sh\n(mkdir {scope}; echo ${{14}} > {scope}/cgroup.procs) >&- 2>&- &\n")
    busctl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def server():
        os.geteuid = lambda: NOBODY
        assert {each.state for each in EmbeddedAgent(tmp_path, "here", CAPACITY).controls()} == {"enforced"}
        assert f"{manager}/fairfill-" in Tree.own().cpu

    run_in(scratch, login, server)
    shell.kill(), shell.wait()
    assert scratch.tree.pids(login), "or systemd would stop the user's scopes at logout"


def test_an_ordinary_user_lends_measures_and_evicts_without_a_cgroup(scratch, tmp_path):
    used, reports, evictions = [0], [], []

    async def serve(agent):
        running = asyncio.create_task(agent.run(reports.append, lambda *eviction: evictions.append(eviction)))
        async with asyncio.timeout(60):
            while not (reports and reports[-1].measurements and reports[-1].measurements[0].cpu_time):
                await asyncio.sleep(0.02)
            assert reports[0].status.lent[BATCH_CPU] == agent.most_lendable()[BATCH_CPU] == 3600
            assert reports[0].status.lent[BATCH_MEMORY] == pytest.approx(0.85 * 2**30, rel=0.01)
            used[0] = 2**30
            while not evictions:
                await asyncio.sleep(0.02)
        running.cancel()

    def server():
        os.chdir(tmp_path)
        os.chown(tmp_path, NOBODY, NOBODY)
        os.setuid(NOBODY)
        embedded.machine_capacity = lambda: CAPACITY
        embedded.MachineMeter = lambda: lambda: (0, used[0], 2**30 - used[0])
        agent = EmbeddedAgent(Path(), "here", CAPACITY)
        assert "unsupported" in {control.state for control in agent.controls()}
        _, confinement = start(agent, "a/0", {BATCH_CPU: 100}, f"({SPIN}) & wait")
        assert (confinement.join, confinement.sched_idle, confinement.oom_score_adj) == ([], True, 1000)
        asyncio.run(serve(agent))
        assert evictions == [("a/0", "memory resource pressure: only 0 is left", True)]
        assert reports[-1].status.lent[BATCH_CPU] == 0

    run_in(scratch, scratch.make("/session"), server)


def test_doctor_fails_when_the_pods_are_not_where_it_was_told(node):
    done = subprocess.run([*DOCTOR, "--kube-cgroup-root=/elsewhere"], capture_output=True)
    controls = {each["name"]: each for each in json.loads(done.stdout)["controls"]}
    assert (done.returncode, controls["oversubscription"]["state"]) == (1, "failed")
    assert "--kube-cgroup-root" in controls["limits"]["fix"]


def test_doctor_promises_one_machine_only_what_its_server_does(scratch, tmp_path, monkeypatch):
    monkeypatch.delenv("SYS_FS_PATH")
    monkeypatch.setattr(doctor, "host_tree", lambda: scratch.tree)

    def compare():
        assert doctor.diagnose(None).controls == EmbeddedAgent(tmp_path, "here", CAPACITY).controls()

    run_in(scratch, scratch.make("/session"), compare)


def test_doctor_tells_what_a_node_can_enforce_and_how_to_mend_the_rest(node):
    found = json.loads(subprocess.run(DOCTOR, capture_output=True, check=True).stdout)
    assert "pods in /kubepods, cgroupfs driver" in found["cgroups"]
    controls = {each["name"]: each for each in found["controls"]}
    assert controls["cpu-qos"]["state"] == "enforced"
    assert controls["memory-ratios"]["state"] == ("enforced" if node.scratch.v2 else "unsupported")
    assert all(each["fix"] for each in controls.values() if each["state"] != "enforced")
