from hypothesis import given
from hypothesis import strategies as st

from fairfill.colocation.eviction import Candidate, Use, choose_victims
from fairfill.colocation.governor import Borrower, Governor, Sample
from fairfill.colocation.policy import Control, Pace, Policy
from fairfill.colocation.workloads import Workload
from fairfill.model.durations import SECOND
from fairfill.model.resources import BATCH_CPU, BATCH_MEMORY

POLICY = Policy(frozenset(Control))


class Node:
    """Of 1000 millicores and 1000 bytes. An evicted pod lingers until it is told to exit."""

    def __init__(self):
        self.governor, self.now = Governor(Pace()), 0
        self.cpu = self.memory = 0
        self.pods, self.evictions = {}, []

    def runs(self, name, cpu=0, memory=0, work=0, **traits):
        workload = Workload(name, name, offline=True, **{"evictable": True, **traits})
        self.pods[name] = Borrower(workload, cpu, memory, work)

    def wait(self, seconds, squeeze_works=True):
        """Returns who was evicted meanwhile."""
        self.evictions = []
        for _ in range(seconds):
            self.now += SECOND
            pods = list(self.pods.values())
            cpu = Use(1000, self.cpu, sum(pod.cpu for pod in pods))
            memory = Use(1000, self.memory, sum(pod.memory for pod in pods))
            sample = Sample(SECOND, cpu, memory, -memory.over(100), pods)
            self.evictions += self.governor.observe(self.now, sample, POLICY, squeeze_works)
        return [eviction.workload.id for eviction in self.evictions]

    @property
    def lends(self):
        return self.governor.lent[BATCH_CPU] > 0


def test_offline_use_is_subtracted_neither_from_the_loan_nor_from_its_own_budget():
    empty, busy = Node(), Node()
    busy.runs("batch", cpu=700, memory=300)
    for node in (empty, busy):
        node.cpu = node.memory = 100
        node.wait(30)
    assert busy.governor.lent == empty.governor.lent
    assert busy.governor.lent[BATCH_MEMORY] > 0
    assert busy.governor.budget == empty.governor.budget == 680


def test_offline_work_never_evicts_itself_by_being_busy_unless_it_cannot_be_squeezed():
    node = Node()
    node.runs("batch", cpu=1000)
    assert node.wait(600) == []
    assert node.wait(70, squeeze_works=False) == ["batch"]


def test_use_must_stay_over_the_watermark_for_a_minute():
    node = Node()
    node.runs("batch", memory=200)
    node.memory = 500
    assert node.wait(55) == []
    node.memory = 300
    node.wait(1)
    node.memory = 500
    assert node.wait(60) == []
    assert node.lends

    assert node.wait(1) == ["batch"]
    assert node.evictions[0].cause == "memory resource pressure: use is 70%, and the high watermark is 60%"
    assert not node.lends


def test_a_victim_that_is_slow_to_exit_costs_nobody_else_their_place():
    node = Node()
    node.runs("young", memory=150, work=1)
    node.runs("old", memory=150, work=9)
    node.memory = 400
    assert node.wait(300) == ["young"]


def test_when_online_use_alone_is_too_high_pods_go_one_at_a_time_and_critical_ones_stay():
    node = Node()
    node.runs("important", cpu=10, priority=5)
    node.runs("trivial", cpu=10)
    node.runs("critical", cpu=10, evictable=False)
    node.cpu = 950
    assert node.wait(65) == ["trivial"]
    assert node.wait(600) == ["important"]


def test_after_a_refusal_the_next_pod_is_tried():
    node = Node()
    node.runs("guarded", memory=150)
    node.runs("other", memory=150, priority=1)
    node.memory = 400
    assert node.wait(61) == ["guarded"]
    node.governor.refused(node.now, node.evictions[0])
    assert node.wait(1) == ["other"]


def test_memory_that_is_running_out_does_not_wait_and_hurries_a_pod_that_is_leaving():
    node = Node()
    node.runs("leaving", memory=200, leaving=True, priority=9)
    node.runs("other", memory=200)
    node.memory = 100
    node.wait(5)
    node.memory = 450  # Two more such steps, and there would be none.
    assert node.wait(1) == ["leaving"]
    assert node.evictions[0].urgent
    assert node.wait(5) == []


def tripped_by_memory():
    node = Node()
    node.memory = 700
    node.wait(61)
    assert not node.lends
    return node


def test_lending_resumes_when_the_resource_that_tripped_is_low_whatever_the_other_is():
    node = tripped_by_memory()
    node.cpu, node.memory = 500, 290
    node.wait(1)
    assert node.lends


def test_services_that_hold_more_than_the_low_watermark_do_not_pause_lending_for_good():
    node = tripped_by_memory()
    node.memory = 550
    node.wait(600)
    assert not node.lends, "there is no clear room"

    node.memory = 450
    node.wait(290)
    assert not node.lends
    node.wait(20)
    assert node.lends


def test_a_failed_reading_lends_nothing_and_lifts_no_pause():
    node = tripped_by_memory()
    node.governor.go_blind(POLICY, "unreadable")
    assert (node.lends, node.governor.paused) == (False, "unreadable")
    node.memory = 550
    node.wait(1)
    assert not node.lends


def victims(need, **pods):
    return [each.id for each in choose_victims([Candidate(name, *pod) for name, pod in pods.items()], need)]


def test_victims_are_the_fewest_by_priority_then_real_use_then_least_work_lost():
    assert victims(50, a=(0, 20, 0), b=(0, 30, 0), c=(0, 60, 9)) == ["c"]
    assert victims(50, a=(0, 20, 0), b=(0, 30, 0), c=(1, 60, 0)) == ["b", "a"]
    assert victims(50, a=(0, 90, 7), b=(0, 55, 3)) == ["b"]
    assert victims(50, a=(0, 5, 0), b=(1, 60, 0)) == ["b"]


@given(st.lists(st.tuples(*[st.integers(0, 3), st.integers(0, 50), st.integers(0, 9)])), st.integers(1, 150))
def test_victims_free_enough_none_is_needless_and_no_priority_is_reached_without_need(pods, need):
    candidates = [Candidate(str(number), *pod) for number, pod in enumerate(pods)]
    chosen = choose_victims(candidates, need)
    freed = sum(each.use for each in chosen)
    if freed < need:
        assert len(chosen) == len(candidates)
        return
    assert all(freed - each.use < need for each in chosen)
    highest = max(each.priority for each in chosen)
    assert sum(each.use for each in candidates if each.priority < highest) < need
