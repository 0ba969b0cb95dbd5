"""Decides one request about a pod or a workload: what to change in it, or why to refuse it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from fairfill.kube import names
from fairfill.kube.webhook.policy import Policy, User
from fairfill.kubeclient.objects import Part

Json = dict[str, Any]

# Where each kind keeps its pod. These are all the kinds whose pods the trusted, built-in controllers make.
POD_PATHS = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys(
        ("DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet"),
        ("spec", "template"),
    ),
}
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


class Refusal(Exception):
    pass


class Kind(Part):
    kind: str = ""


class Request(Part):
    uid: str
    kind: Kind
    namespace: str = ""
    user_info: User = msgspec.field(default_factory=User)
    object: Json | None = None
    old_object: Json | None = None


class _Meta(Part):
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[Kind, ...] = ()


class _Stamp(Struct):
    user: str = ""
    groups: tuple[str, ...] | None = None


class _Pod:
    """A pod or a template of one, with the JSON patch that is being built for it."""

    def __init__(self, whole: Json, path: tuple[str, ...]) -> None:
        for key in path:
            whole = msgspec.convert(whole.get(key) or {}, Json)
        self.patch: list[Json] = []
        self.spec = msgspec.convert(whole.get("spec") or {}, Json)
        self._has_metadata = bool(whole.get("metadata"))
        meta = msgspec.convert(whole.get("metadata") or {}, _Meta)
        self.labels, self.annotations, self.owners = meta.labels, meta.annotations, meta.owner_references
        self.stamp = self.annotations.get(names.USER_INFO)
        self._prefix = "".join(f"/{key}" for key in path)

    def set(self, path: str, value: object) -> None:
        self.patch.append({"op": "add", "path": self._prefix + path, "value": value})

    def set_stamp(self, stamp: str | None) -> None:
        if stamp != self.stamp:
            others = {key: value for key, value in self.annotations.items() if key != names.USER_INFO}
            if not self._has_metadata:
                self.set("/metadata", {})
            self.set("/metadata/annotations", others if stamp is None else {**others, names.USER_INFO: stamp})

    def does_the_same_as(self, other: "_Pod") -> bool:
        keys = (self.annotations.keys() | other.annotations.keys()) - {names.USER_INFO, _RESTARTED_AT}
        return (self.spec, self.labels) == (other.spec, other.labels) and all(
            self.annotations.get(key) == other.annotations.get(key) for key in keys
        )


def admit(request: Request, policy: Policy, namespace_annotations: Mapping[str, str]) -> list[Json]:
    kind, user = request.kind.kind, request.user_info
    if kind not in POD_PATHS or request.object is None:
        return []
    pod = _Pod(request.object, POD_PATHS[kind])
    old = _Pod(request.old_object, POD_PATHS[kind]) if request.old_object else None
    named = pod.spec.get("schedulerName") in policy.options.scheduler_names
    routed = (
        not named and _may_be_routed(kind, pod) and policy.routes(request.namespace, namespace_annotations)
    )

    if kind != "Pod":
        # A Deployment whose ReplicaSet differs from its template would make new ones without end.
        from_deployment = kind == "ReplicaSet" and policy.system_users.match(user.username)
        # A stamp is checked whoever schedules, because the pods may be routed here when they are made.
        if (named or routed or pod.stamp is not None) and policy.checks_identity and not from_deployment:
            pod.set_stamp(
                _stamp_after_edit(kind, pod, old, user, policy) if old else _stamp(pod, user, policy)
            )
    elif old:
        if named and policy.checks_identity and pod.stamp != old.stamp:
            if pod.stamp is not None:
                raise Refusal(f"the annotation {names.USER_INFO} of a pod cannot be changed")
            pod.set_stamp(old.stamp)  # `kubectl replace` sends the file as its author wrote it.
    elif named or routed:
        if policy.checks_identity:
            pod.set_stamp(_stamp(pod, user, policy))
        if routed:
            pod.set("/spec/schedulerName", policy.options.scheduler_names[0])
    return pod.patch


def _may_be_routed(kind: str, pod: _Pod) -> bool:
    """Keep in step with the chart's match conditions. Our own network may need a DaemonSet's pod."""
    return (
        pod.spec.get("schedulerName", "default-scheduler") == "default-scheduler"
        and not pod.spec.get("resourceClaims")
        and not pod.spec.get("nodeName")
        and "DaemonSet" not in (kind, *(owner.kind for owner in pod.owners))
    )


def _stamp(pod: _Pod, user: User, policy: Policy) -> str:
    if pod.stamp is None:
        return _stamp_of(user)
    try:
        claimed = msgspec.json.decode(pod.stamp, type=_Stamp)
    except msgspec.DecodeError as error:
        shape = '{"user": "ann", "groups": ["research"]}'
        raise Refusal(f"the annotation {names.USER_INFO} must look like {shape}: {error}") from None
    if policy.trusts(user):
        return pod.stamp
    if claimed.user != user.username:
        raise Refusal(
            f"user {user.username} may not act as {claimed.user[:200]!r};"
            f" remove the annotation {names.USER_INFO}"
        )
    return _stamp_of(user)  # A copy of the user's own object is welcome, but its groups are not believed.


def _stamp_after_edit(kind: str, pod: _Pod, old: _Pod, user: User, policy: Policy) -> str | None:
    """Whoever changes what a workload runs answers for its pods from then on."""
    if pod.stamp is not None and policy.trusts(user):
        return _stamp(pod, user, policy)
    # What a Job runs cannot change; only where it runs can, and queueing controllers do that.
    return old.stamp if kind == "Job" or pod.does_the_same_as(old) else _stamp_of(user)


def _stamp_of(user: User) -> str:
    return msgspec.json.encode(_Stamp(user.username, user.groups)).decode()
