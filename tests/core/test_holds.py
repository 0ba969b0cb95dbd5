from fairfill.model.durations import HOUR, MINUTE
from fairfill.model.views import Cause
from tests.support.simulated import EPOCH


def keep_submitting(cluster, queue, every, times, **task):
    jobs = []
    for _ in range(times):
        jobs.append(cluster.submit(queue, sealed=True, **task))
        cluster.advance(every)
    return jobs


def test_known_fault_7_a_small_job_passes_one_that_has_no_room(cluster):
    cluster.given(memory="4Gi")
    cluster.submit("a", memory="3Gi")
    large, small = cluster.submit("a", memory="2Gi"), cluster.submit("a", memory="512Mi")

    assert (large.running, small.running) == (0, 1)
    assert (
        large.why_waiting
        == "no node can take 2Gi memory: 1 of 1 node has too little free memory (at most 512Mi memory)"
    )


def test_a_job_that_can_never_fit_holds_nothing_however_long_it_waits(cluster):
    cluster.given(memory="4Gi")
    large = cluster.submit("a", memory="8Gi")
    cluster.advance("2m")

    assert cluster.submit("a", memory="512Mi").running == 1
    assert large.waits[0].never_fits


def test_others_backfill_only_if_they_end_in_time_or_use_what_the_head_will_not(cluster):
    cluster.given(cpu=8)
    cluster.submit("a", cpu=5, limit="1h")
    head = cluster.submit("a", cpu=7, limit="1h")
    beside, too_long, short = (cluster.submit("a", limit=limit) for limit in ("9h", "2h", "1h"))

    assert (beside.running, too_long.running, short.running) == (1, 0, 1)
    assert too_long.waits[0].cause is Cause.RESERVED
    assert [job.waits[0].expected_start for job in (head, too_long)] == [EPOCH + HOUR, EPOCH + 2 * HOUR]
    assert [job.waits[0].position for job in (head, too_long)] == [1, 2]
    cluster.advance("1h")
    assert head.running == 1


def test_a_large_job_is_not_starved_by_a_stream_of_small_ones_with_no_limits(cluster):
    cluster.given()
    keep_submitting(cluster, "a", "10s", 4, runs="35s")
    large = cluster.submit("a", cpu=4, runs="1s")
    keep_submitting(cluster, "a", "10s", 30, runs="35s")

    assert large.record.wait_time(cluster.now) < 2 * MINUTE


def test_nor_by_small_ones_that_outlast_its_first_holds(cluster):
    cluster.given()
    keep_submitting(cluster, "a", "30m", 4, runs="119m")
    large = cluster.submit("a", cpu=4, runs="1s")
    keep_submitting(cluster, "a", "30m", 48, runs="119m")

    assert large.record.wait_time(cluster.now) < 8 * HOUR


def test_nor_by_small_ones_that_keep_its_quota_full(cluster):
    cluster.given({"a": {"max": {"vcore": 4}}}, cpu=64)
    keep_submitting(cluster, "a", "10s", 4, runs="35s")
    large = cluster.submit("a", cpu=4, runs="1s")
    keep_submitting(cluster, "a", "10s", 30, runs="35s")

    assert large.record.wait_time(cluster.now) < 2 * MINUTE


def test_nor_is_a_gang_by_another_queue(cluster):
    cluster.given(nodes=2, cpu=2)
    keep_submitting(cluster, "b", "10s", 4, runs="35s")
    gang = cluster.submit("a", tasks=4, gang=4, runs="1s")
    keep_submitting(cluster, "b", "10s", 30, runs="35s")

    assert gang.record.wait_time(cluster.now) < 2 * MINUTE


def test_a_hold_behind_a_task_that_never_ends_lapses_and_leaves_nothing_idle(cluster):
    cluster.given()
    service, large = cluster.submit("a"), cluster.submit("a", cpu=4)
    cluster.advance("2m")
    small = cluster.submit("a", runs="1m")
    assert small.running == 0

    cluster.advance("5m")
    assert small.running == 1
    assert all(
        job.record.wait_time(cluster.now) == 0 for job in keep_submitting(cluster, "a", "1m", 60, runs="90s")
    )

    service.end()
    keep_submitting(cluster, "a", "1m", 2, runs="90s")
    assert large.running == 1


def test_a_hold_takes_one_node_and_only_the_resources_that_it_needs(cluster):
    cluster.given(nodes=2, cpu=8, gpus=2)
    cluster.submit("a", tasks=2, gpus=1, cpu=1)
    cluster.submit("a", gpus=2, cpu=2)
    cluster.advance("2m")

    assert cluster.submit("a", tasks=2, gpus=1).running == 1
    assert cluster.submit("a", tasks=16).running == 12


def test_a_hold_does_not_bind_a_queue_that_is_further_under_its_share(cluster):
    cluster.given()
    cluster.submit("a", cpu=3, limit="1h")
    cluster.submit("a", cpu=4, limit="1h")

    assert (cluster.submit("a").running, cluster.submit("b").running) == (0, 1)


def test_the_next_head_gets_its_hold_in_the_same_pass_that_starts_the_last(cluster):
    cluster.given(cpu=8)
    cluster.submit("a", cpu=4, limit="2h")
    cluster.submit("a", cpu=4, limit="1h")
    jobs = [cluster.submit("a", cpu=cores, limit=limit) for cores, limit in ((2, "1m"), (8, "1h"), (1, "9h"))]
    cluster.advance("1h")

    assert [job.running for job in jobs] == [1, 0, 0]


def test_a_gang_counts_on_busy_nodes_that_will_be_free_and_leaves_idle_ones_to_others(cluster):
    cluster.given(nodes=4, cpu=1)
    cluster.submit("a", tasks=2, limit="100s")
    gang = cluster.submit("a", tasks=3, gang=3, limit="100s")

    assert cluster.submit("a", tasks=2, limit="1h").running == 1
    cluster.advance("100s")
    assert gang.running == 3
