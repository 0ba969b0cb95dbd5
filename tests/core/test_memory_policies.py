from fairfill.core.ordering import AGEING
from fairfill.model.durations import HOUR
from fairfill.model.events import PastRun, Recalled
from tests.support.simulated import amounts

REMEMBERING = {"fairshare.halflife": "1h"}
SHORTEST = {"application.sort.policy": "shortest"}


def contest(cluster, *contenders):
    """How many of eight cores each gets, when all ask at once."""
    jobs = [cluster.job(queue, user, sealed=True) for queue, user in contenders]
    cluster.send(*(job.new_tasks(8) for job in jobs))
    shares = [job.running for job in jobs]
    for job in jobs:
        job.end()
    return shares


def test_by_default_past_use_does_not_count(cluster):
    cluster.given(cpu=8)
    cluster.submit("a", tasks=8, runs="1h")
    cluster.advance("1h")

    assert contest(cluster, ("a", "ann"), ("b", "bob")) == [4, 4]


def test_a_queue_that_used_the_cluster_yields_until_that_fades(cluster):
    cluster.given(cpu=8, properties=REMEMBERING)
    cluster.submit("a", tasks=8, runs="1h")
    cluster.advance("1h")
    assert contest(cluster, ("a", "ann"), ("b", "bob")) == [2, 6]

    cluster.advance("1h")
    assert contest(cluster, ("a", "ann"), ("b", "bob")) == [3, 5]


def test_so_does_a_user_within_a_queue_after_a_restart(cluster):
    cluster.given(cpu=8, properties=REMEMBERING)
    cluster.send(Recalled([PastRun("root.a", "ann", amounts(cpu=8), cluster.now - HOUR, cluster.now, None)]))

    assert contest(cluster, ("a", "ann"), ("a", "bob")) == [2, 6]


def test_shortest_goes_by_each_users_past_runs_and_not_by_what_is_to_come(cluster):
    cluster.given(cpu=1, properties=SHORTEST)
    for user, runs in ("slow", "2h"), ("quick", "1m"):
        cluster.submit("a", user=user, runs=runs)
        cluster.advance(runs)
    blocker = cluster.submit("a")
    slow, quick = cluster.submit("a", user="slow", runs="1s"), cluster.submit("a", user="quick", runs="9h")
    blocker.end()

    assert (slow.running, quick.running) == (0, 1)


def test_under_shortest_a_long_job_goes_first_once_it_has_aged(cluster):
    cluster.given(cpu=1, properties=SHORTEST)
    cluster.submit("a", user="quick", limit="1h")
    long = cluster.submit("a", user="slow", limit="100h")
    for _ in range(AGEING // HOUR + 2):
        cluster.submit("a", user="quick", limit="1h")
        cluster.advance("1h")

    assert AGEING <= long.record.wait_time(cluster.now) <= AGEING + HOUR


def test_users_who_have_long_gone_are_forgotten(cluster):
    cluster.given({"a": {"properties": {"fairshare.halflife": "1s"}}}, cpu=100)
    for wave in range(12):
        cluster.send(
            *(cluster.job("a", f"user-{wave}-{n}", sealed=True).new_tasks(runs="1s") for n in range(100))
        )
        cluster.advance("1m")

    assert len(cluster.core._history._uses) < 600
