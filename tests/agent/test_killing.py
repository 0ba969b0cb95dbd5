"""The real command gets SIGKILL while pods, labels and its config change. Nothing is left wrong.

FAIRFILL_TEST_KILLS=200 makes it a long run, and FAIRFILL_TEST_SEED another one.
"""

import copy
import itertools
import json
import os
import random
import shlex
import sys
import time
from collections import Counter

import pytest

from tests.agent.conftest import KeptNode
from tests.support.agent_process import AgentNode
from tests.support.cgroups import BATCH_CPU, BATCH_MEMORY, Scratch, sized_pod
from tests.support.kube_objects import NODES, eventually
from tests.support.needs import needs_programs, needs_root

KILLS = int(os.environ.get("FAIRFILL_TEST_KILLS", 2))
SEED = int(os.environ.get("FAIRFILL_TEST_SEED", 0))
pytestmark = [needs_root, needs_programs("ip", "tc"), pytest.mark.timeout(180 + 30 * KILLS)]

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
LENDING, COLOCATION = "volcano.sh/oversubscription", "volcano.sh/colocation"
SWITCHES = ("cpuQosConfig", "cpuBurstConfig", "memoryQosConfig", "networkQosConfig", "overSubscriptionConfig")
BUCKETS = ["fairfill-out", "fairfill-in"]
BATCH = {BATCH_CPU: "900", BATCH_MEMORY: "64Mi"}
BANDWIDTH = ("cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.max")
BURST = {"volcano.sh/enable-quota-burst": "true"}
# Little for this machine, but more than the tiny node has.
HOG = f"exec {shlex.quote(sys.executable)} -Sc 'import time\nwhile 1: time.sleep(0.02); sum(range(99999))'"
KINDS = [
    {"qos_class": "Guaranteed", "annotations": BURST},
    {"qos_class": "Burstable"},
    {"qos_class": "BestEffort"},
    {"qos_class": "Guaranteed", "offline": True},
    {"qos_class": "Burstable", "offline": True},
    {"qos_class": "BestEffort", "offline": True, "annotations": BURST, "requests": BATCH, "limits": BATCH},
]


class Story:
    """Each pod has a twin in cgroups that the command never sees, which show what is right."""

    def __init__(self, n1, twin):
        self.n1, self.twin, self.chance = n1, twin, random.Random(SEED)
        self.pods, self.hog = [], None
        self._names = (f"pod{number}" for number in itertools.count())
        n1.cluster.create(CONFIG_MAPS, {"metadata": {"name": "volcano-agent-configuration"}})
        self.configure(LENDING, dict.fromkeys(SWITCHES, True))
        self.add(KINDS[1])  # It stays.
        for kind in KINDS[3:]:
            self.add(kind)

    def configure(self, label, switches):
        self.labels = {name: str(name == label) for name in (LENDING, COLOCATION)}
        self.blocks = {name: {"enable": on} for name, on in switches.items()}
        self.blocks["evictingConfig"] = {"evictingCPUHighWatermark": 80}
        self.lends = label == LENDING and switches["overSubscriptionConfig"]
        self.shapes = label and switches["networkQosConfig"]
        data = {"colocation-config": json.dumps({"globalConfig": self.blocks})}
        self.n1.cluster.patch(f"{CONFIG_MAPS}/volcano-agent-configuration", {"data": data})
        self.n1.cluster.patch(f"{NODES}/n1", {"metadata": {"labels": self.labels}})

    def add(self, kind):
        real = self.n1.add(sized_pod(next(self._names), **kind))
        pair = real, self.twin.kubelet.admit(copy.deepcopy(real.pod))
        for node in (self.n1, self.twin):
            node.scratch.start(real.main, "exec sleep 1000", oom_score=800)
        # A runtime names a container only once it runs; this has the agent look again, as that does.
        self.n1.scratch.remove(self.n1.scratch.make(f"{real.group}/init"))
        self.pods.append(pair)

    def change_something(self):
        chance, roll = self.chance, self.chance.random()
        if roll < 0.3:
            label = chance.choice([LENDING, LENDING, LENDING, COLOCATION, None])
            self.configure(label, {name: chance.random() < 0.8 for name in SWITCHES})
        elif len(self.pods) < chance.randrange(3, 9):
            self.add(chance.choice(KINDS))
        else:
            real, twin = self.pods.pop(chance.randrange(1, len(self.pods)))
            self.n1.remove(real)
            self.twin.kubelet.remove(twin)

    def offline(self):
        return [
            pod
            for pod, _ in self.pods
            if "volcano.sh/qos-level" in pod.pod["metadata"].get("annotations", {})
        ]

    def stop_hog(self):
        if self.hog:
            self.hog.kill(), self.hog.wait()

    def run_until_killed(self):
        """At any time from its launch, or within moments of its recording a change."""
        n1, chance, journal = self.n1, self.chance, self.n1.folder / "state/settings.json"

        def stamp():
            return journal.exists() and journal.stat().st_mtime_ns

        self.stop_hog()
        if offline := self.offline():
            self.hog = n1.scratch.start(chance.choice(offline).main, HOG, oom_score=800)
        n1.start(wait=chance.random() < 0.9)
        end = time.monotonic() + chance.uniform(0, 1.5)
        while time.monotonic() < end:
            self.change_something()
            time.sleep(chance.uniform(0, 0.3))
        if chance.random() < 0.6:
            self.configure(None if self.lends else LENDING, dict.fromkeys(SWITCHES, True))
            before, end = stamp(), time.monotonic() + 0.3
            while stamp() == before and time.monotonic() < end:
                time.sleep(0.0001)
            time.sleep(chance.uniform(0, 0.001))
        assert n1.process.poll() is None, n1.log()
        n1.process.kill(), n1.process.wait()
        held = itertools.chain(*json.loads(journal.read_text()).values()) if journal.exists() else ()
        found = {"in a write" if len(each[4]) > 1 else each[2] for each in held}
        self.change_something()
        return found

    def enforced(self):
        """As an agent that had never been killed would have it."""
        self.twin.pods = [twin for _, twin in self.pods]
        self.twin.restart()
        self.twin.configure(self.labels, self.blocks)
        wanted = self.settings(self.twin)
        self.twin.switch_off()
        taps = {pod.pod["metadata"]["name"]: BUCKETS for pod in self.offline()}
        return wanted, (set(BUCKETS), taps) if self.shapes else (set(), {})

    def settings(self, node):
        """By cgroup and file. The hog has no twin, so it is left out, with the long period that it earns."""
        found = node.scratch.snapshot()
        for group in {group for group, _ in found}:
            if group and node.scratch.quota(group) == int(BATCH[BATCH_CPU]):
                found |= {(group, name): "its limit" for name in BANDWIDTH if (group, name) in found}
        return {
            (group, name if isinstance(name, str) else "oom_score_adj"): value
            for (group, name), value in found.items()
            if not (self.hog and name == self.hog.pid)
        }

    def loan(self):
        """The lending condition, and whether each lent resource has anything on offer."""
        node = self.n1.node()
        status = node["status"]
        assert not node["spec"].get("taints")
        assert status["capacity"] == status["allocatable"]
        assert int(status["capacity"].get(BATCH_CPU, 0)) <= 18
        lending = [each["status"] for each in status["conditions"] if each["type"] == "FairfillLending"]
        return lending, {name: amount != "0" for name, amount in status["capacity"].items() if "/" in name}


def restart_then_stop(story):
    n1, (wanted, shaping) = story.n1, story.enforced()
    if is_calm := story.chance.random() < 0.5:
        story.stop_hog()
    n1.start()

    def has_converged():
        wrong = story.settings(n1).items() ^ wanted.items()
        assert [key for key, _ in wrong if is_calm or not key[1].startswith(("cpu.cfs", "cpu.max"))] == []
        assert n1.network.shaping() == shaping
        condition, offers = story.loan()
        assert (condition, offers.get(BATCH_MEMORY)) == ((["True"], True) if story.lends else ([], None))
        return n1.status()["online"]

    eventually(has_converged)
    n1.process.terminate()
    assert n1.process.wait() == 0, n1.log()
    assert (story.settings(n1), n1.network.shaping()) == (wanted, shaping)
    assert story.loan() == ((["False"], dict.fromkeys(BATCH, False)) if story.lends else ([], {}))


def reset(story):
    done = story.n1.reset()
    assert done.returncode == 0, done.stderr
    assert story.settings(story.n1) == story.settings(story.twin)
    assert (story.n1.network.shaping(), story.loan()) == ((set(), {}), ([], {}))


def test_kill_9_leaves_nothing_wrong_after_a_restart_a_clean_stop_or_a_reset(cluster, tmp_path, monkeypatch):
    (twin := tmp_path / "twin").mkdir()
    with AgentNode(cluster, tmp_path, cpu="20m", memory="64Gi") as n1, Scratch(twin) as scratch:
        monkeypatch.setenv("SYS_FS_PATH", str(scratch.sys_fs))
        n1.isolate()
        story, caught = Story(n1, KeptNode(scratch, twin)), Counter()
        for kill in range(KILLS):
            caught.update(story.run_until_killed())
            # Some kills come on top of the mess that the last one left.
            if check := [restart_then_stop, None, reset, restart_then_stop, None][kill % 5]:
                check(story)
        reset(story)
        assert "Traceback" not in n1.log()
    print(f"{KILLS} kills; what was on record at them: {dict(caught)}")
