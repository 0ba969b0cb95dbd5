"""What the migration page says of queue files and of scheduling, where no other test shows it."""

import pytest

from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.model.events import Reconfigured
from fairfill.model.specs import AppSpec
from tests.support.queue_files import queue_file
from tests.support.simulated import Cluster


@pytest.fixture
def cluster():
    return Cluster()


def lands_in(rules, queues="- name: a"):
    config = parse_config(queue_file(queues, f"placementrules: [{rules}]")).partition
    return Scheduler(config).route(AppSpec("app", "ann", 0)).queue


def test_a_fixed_parent_of_root_is_root():
    assert lands_in("{name: user, create: true, parent: {name: fixed, value: root}}") == "root.ann"


def test_rootless_is_a_queue_under_root():
    assert lands_in("{name: fixed, value: rootless}", "- name: rootless") == "root.rootless"


def test_the_rule_after_one_that_cannot_be_built_decides():
    assert lands_in("{name: tag}, {name: fixed, value: a}") == "root.a"


def test_root_may_have_an_empty_maximum():
    assert not parse_config(queue_file(root="resources: {max: {}}")).warnings


def test_a_maximum_of_zeros_runs_nothing(cluster):
    cluster.given({"a": {"max": {"vcore": 0, "memory": 0}}})
    assert cluster.submit("a").running == 0


def test_roots_application_limit_is_reloaded(cluster):
    def limited(most):
        return queue_file(
            "- {name: a, maxapplications: 1}\n- {name: b, maxapplications: 1}",
            root=f"maxapplications: {most}",
        )

    cluster.given(limited(1))
    first, second = cluster.submit("a"), cluster.submit("b")
    assert (first.running, second.running) == (1, 0)
    cluster.send(Reconfigured(parse_config(limited(2)).partition))
    assert second.running == 1


def test_a_gang_runs_in_a_fair_queue(cluster):
    cluster.given(properties={"application.sort.policy": "fair"})
    assert cluster.submit("a", tasks=2, gang=2).running == 2


def test_siblings_are_each_ranked_by_their_own_maximum(cluster):
    cluster.given({"a": {"max": {"vcore": 30}}, "b": {"max": {"vcore": 10}}}, nodes=0)
    wide, narrow = cluster.submit("a", tasks=20), cluster.submit("b", tasks=20)
    cluster.add_node("n", cpu=12)
    assert (wide.running, narrow.running) == (9, 3)


def test_after_a_quota_change_those_that_opted_out_or_lead_go_last(cluster):
    def limited(cores):
        return {"a": {"max": {"vcore": cores}, "properties": {"quota.preemption.delay": "1s"}}}

    preemption = {"quotapreemptionenabled": True}
    cluster.given(limited(3), preemption=preemption)
    jobs = [cluster.submit("a"), cluster.submit("a", preemptible=False), cluster.submit("a", leads=True)]
    cluster.reload(limited(2), preemption=preemption)
    cluster.advance("5s")
    assert [job.evicted for job in jobs] == [1, 0, 0]
