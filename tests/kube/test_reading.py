"""Annotations as people write them, and the moments at which pods start and end."""

import json

import msgspec
import pytest

from fairfill.kube import timing
from fairfill.kube.asking import read_user
from fairfill.kube.namespaces import read_terms
from fairfill.kube.spelling import OF_PODS, stray_keys, stray_values
from fairfill.kube.task_groups import read_parameters, written_groups
from fairfill.kubeclient.objects import Meta, Pod
from fairfill.model.durations import HOUR, MILLISECOND, MINUTE, SECOND
from tests.support.kube_server import stamp

Y = "yunikorn.apache.org/"
TEN = 1_800_000_000 * SECOND
GROUP = {"name": "a", "minMember": 2, "minResource": {"cpu": "1"}}


def test_task_group_keys_match_in_any_case_and_numbers_may_be_quoted_or_not():
    text = (
        '[{"Name": "a", "MINMEMBER": "2", "minresource": {"CPU": 0.5}, "NodeSelector": {"k": "v"}, "x": 1}]'
    )
    (group,) = written_groups(text)
    assert (group.min_member, group.requests) == (2, {"cpu": "0.5"})
    assert (group.placement, group.ignored) == ({"nodeSelector": {"k": "v"}}, ["x"])


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (GROUP, "Expected `array`"),
        ([GROUP, GROUP], "same name"),
        ([{**GROUP, "minMember": -1}], "minMember"),
        ([{**GROUP, "minMember": 10**9}], "more than 20000 members"),
        ([{**GROUP, "minResource": {"cpu": -1}}], "not a quantity"),
        ([{**GROUP, "minResource": {"pods": 1}}], "may not name pods"),
        ([{"name": "a", "minMember": 1}], "minResource"),
    ],
)
def test_bad_task_groups_name_the_cause(groups, cause):
    with pytest.raises(ValueError, match=cause):
        written_groups(json.dumps(groups))


@pytest.mark.parametrize("between", [" ", ",", ", ", ";", "\n"])
@pytest.mark.parametrize("equals", ["=", " = "])
def test_gang_parameters_may_be_separated_as_people_do(between, equals):
    text = f"placeholderTimeoutInSeconds{equals}60{between}gangSchedulingStyle{equals}hard"
    assert read_parameters(text) == (MINUTE, True, "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"user": "ann", "groups": ["dev"]}', ("ann", ("dev",))),
        ('{"User": "ann", "groups": null}', ("ann", ("ann",))),
        *((bad, ("nobody", ("nobody",))) for bad in ("", "ann", '{"user": 7}', '{"groups": ["admin"]}')),
    ],
)
def test_the_user(text, expected):
    assert read_user(text) == expected


def test_a_namespace_quota_replaces_the_old_annotations_and_a_bad_one_is_named(caplog):
    def terms(**annotations):
        return read_terms(Meta("team", annotations={f"{Y}namespace.{k}": v for k, v in annotations.items()}))

    assert terms(**{"max.cpu": "500m", "maxApps": "3"}).max == {"vcore": 500}
    assert terms(**{"max.cpu": "1", "quota": '{"memory": "1Gi", "cpu": 2}'}).max == {
        "memory": 1 << 30,
        "vcore": 2000,
    }
    assert terms(guaranteed='{"cpu": "two"}').guaranteed is None
    assert "namespace team: ignoring yunikorn.apache.org/namespace.guaranteed" in caplog.text


def seen(phase="Running", bound_at=None, finished=None, conditions=()):
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": at(TEN + MINUTE)}
    statuses = [{"state": {"terminated": {"finishedAt": at(finished)}}}] if finished else []
    annotations = {"fairfill.io/bound-at": str(bound_at)} if bound_at else {}
    pod = {
        "metadata": {"uid": "u", "creationTimestamp": at(TEN), "annotations": annotations},
        "status": {"phase": phase, "conditions": [scheduled, *conditions], "containerStatuses": statuses},
    }
    return msgspec.json.decode(json.dumps(pod), type=Pod)


def at(moment):
    return stamp(moment // SECOND)


def test_a_pod_met_hours_later_keeps_its_own_times():
    pod, now = seen("Succeeded", finished=TEN + 2 * HOUR + MINUTE), TEN + 5 * HOUR
    assert timing.created_at(pod, now) == TEN
    assert timing.ending(pod, now, False, watched=False).at - timing.bound_at(pod, now) == 2 * HOUR


def test_an_owner_cannot_shorten_the_bill_by_rewriting_the_binding_time():
    exact, now = TEN + MINUTE + 250 * MILLISECOND, TEN + 5 * HOUR
    assert timing.bound_at(seen(bound_at=exact), now) == exact
    assert timing.bound_at(seen(bound_at=TEN + 4 * HOUR), now) == TEN + MINUTE


def test_a_kubelet_whose_clock_is_ahead_does_not_bill_the_future():
    assert (
        timing.ending(seen("Failed", finished=TEN + 9 * HOUR), TEN + HOUR, False, watched=True).at
        == TEN + HOUR
    )


@pytest.mark.parametrize(
    ("phase", "was_terminating", "condition", "outcome"),
    [
        ("Failed", False, None, "failed"),
        ("Failed", True, None, "deleted"),
        ("Running", False, ("DisruptionTarget", "DeletionByPodGC"), "lost"),
        ("Failed", True, ("FairfillEvicted", ""), "evicted"),
        ("Succeeded", True, ("DisruptionTarget", "PreemptionByScheduler"), "preempted"),
        ("Succeeded", False, ("DisruptionTarget", "PreemptionByScheduler"), "succeeded"),
    ],
)
def test_the_outcome(phase, was_terminating, condition, outcome):
    conditions = [{"type": condition[0], "status": "True", "reason": condition[1]}] if condition else []
    assert (
        timing.ending(seen(phase, conditions=conditions), TEN + HOUR, was_terminating, True).outcome
        == outcome
    )


@pytest.mark.parametrize(
    ("kind", "key", "advice"),
    [
        ("annotations", Y + "taskGroupName", f"mean the annotation {Y}task-group-name?"),
        ("annotations", Y + "schedulingpolicyparameters", f"{Y}schedulingPolicyParameters?"),
        ("labels", Y + "task-group-name", f"mean the annotation {Y}task-group-name?"),
        ("labels", Y + "queue-name", f"mean the label {Y}queue?"),
        ("labels", "yunicorn.apache.org/queue", f"mean the label {Y}queue?"),
        ("labels", "fairfill.io/app-id", f"mean the label {Y}app-id?"),
        ("annotations", "scheduling.x-k8s.io/pod-group", "mean the label scheduling.x-k8s.io/pod-group?"),
        ("labels", "scheduling.x-k8s.io/podGroup", "mean the label scheduling.x-k8s.io/pod-group?"),
        ("annotations", "scheduling.k8s.io/group-name", "mean the label scheduling.x-k8s.io/pod-group?"),
        ("labels", "volcano.sh/qos-level", "mean the annotation volcano.sh/qos-level?"),
        ("labels", "applicationID", "mean the label applicationId?"),
        ("annotations", Y + "namespace.quota", "belongs on the namespace"),
        ("annotations", Y + "colour", "which Fairfill does not know"),
    ],
)
def test_a_key_that_is_never_read_is_named_with_the_nearest_that_is(kind, key, advice):
    said = stray_keys(Meta(**{kind: {key: "x"}}), OF_PODS)
    assert key in said and advice in said


@pytest.mark.parametrize(
    ("key", "value", "is_ignored"),
    [
        (Y + "user.info", "ann", True),
        (Y + "user.info", '{"username": "ann"}', True),
        (Y + "user.info", '{"user": "nobody"}', False),
        ("volcano.sh/qos-level", "be", True),
        ("volcano.sh/qos-level", "LS", False),
        (Y + "allow-preemption", "no", True),
        (Y + "allow-preemption", "false", False),
    ],
)
def test_a_value_that_cannot_be_read_is_named(key, value, is_ignored):
    assert (key in "".join(stray_values(Meta(annotations={key: value})))) == is_ignored


def test_right_keys_and_other_peoples_draw_no_comment():
    labels = [Y + "queue", Y + "username", "queue", "kueue.x-k8s.io/queue-name", "yunikorn.example.com/team"]
    annotations = [Y + "task-groups", "spark.apache.org/app-id", "fairfill.io/bound-at"]
    meta = Meta(labels=dict.fromkeys(labels, ""), annotations=dict.fromkeys(annotations, ""))
    assert not stray_keys(meta, OF_PODS)


def test_a_misspelt_quota_on_a_namespace_is_logged(caplog):
    read_terms(Meta(name="team", annotations={Y + "namespace.quotas": "{}"}))
    assert "namespace team: " in caplog.text and f"{Y}namespace.quota?" in caplog.text
