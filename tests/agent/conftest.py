import json
import time

import msgspec
import pytest

from fairfill.agent.pod_keeper import PodKeeper
from fairfill.agent.pods import read_pod
from fairfill.colocation.policy import Pace
from fairfill.config.agent import parse_agent_config
from fairfill.config.agent_policy import policy_for
from fairfill.kubeclient.objects import Pod
from fairfill.model.durations import MILLISECOND
from fairfill.model.resources import MEMORY, VCORE
from tests.support.cgroups import Kubelet, Scratch

QUICK = Pace(warm_up=0, youth=0, evict_after=200 * MILLISECOND)


class KeptNode:
    """The agent's keeper on real cgroups, told of pods directly, and ticking only when asked."""

    def __init__(self, scratch, state, **layout):
        self.scratch, self.state = scratch, state
        self.kubelet = Kubelet(scratch, **layout)
        self.capacity = {VCORE: 64_000, MEMORY: 4 * 2**30}
        self.pods, self.evictions = [], []
        self.restart()

    def restart(self, system_usage=False):
        self.keeper = PodKeeper(self.state, QUICK, None, system_usage)
        for groups in self.pods:
            self.tell(groups.pod)

    def switch_on(self, **blocks):
        self.configure({"volcano.sh/oversubscription": "true"}, blocks)

    def switch_off(self):
        self.configure({}, {})

    def add(self, pod):
        self.pods.append(self.kubelet.admit(pod))
        self.tell(pod)
        return self.pods[-1]

    def tell(self, pod):
        self.keeper.house(read_pod(msgspec.json.decode(json.dumps(pod), type=Pod)))

    def tick(self, times=1):
        for _ in range(times):
            time.sleep(0.1)
            self.evictions += self.keeper.tick()

    def until(self, check, seconds=60):
        deadline = time.monotonic() + seconds
        while not (self.keeper.sample and check()):
            assert time.monotonic() < deadline, self.status()
            self.tick()

    def status(self):
        return self.keeper.status("n1", self.keeper.cgroup_controls())

    def states(self):
        return {control.name: control.state for control in self.keeper.cgroup_controls()}

    def configure(self, labels, blocks):
        config = parse_agent_config(json.dumps({"globalConfig": blocks}).encode(), "test")
        self.keeper.configure(policy_for(config, labels, {}), self.capacity)
        self.keeper.settle()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    with Scratch(tmp_path) as scratch:
        scratch.set_weight("", 8000)
        monkeypatch.setenv("SYS_FS_PATH", str(scratch.sys_fs))
        yield scratch


@pytest.fixture
def make_node(scratch, tmp_path):
    return lambda **layout: KeptNode(scratch, tmp_path, **layout)


@pytest.fixture
def node(make_node):
    return make_node()
