"""Decides one request about a pod or a workload: what to change in it, or why to refuse it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fairfill.kube import names
from fairfill.kube.webhook.policy import Policy, User
from fairfill.kubeclient.objects import Part

Json = dict[str, Any]

# Of each part that is decoded: annotations, owners and the caller. Kubernetes allows annotations 256 KiB.
LARGEST_PART = 2**20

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
    """Its parts stay as JSON until they are needed, since decoding can take fifty times their size."""

    uid: str
    kind: Kind
    namespace: str = ""
    name: str = ""
    user_info: Raw = Raw()
    object: Raw = Raw()
    old_object: Raw = Raw()

    @property
    def user(self) -> User:
        return _read_part("userInfo", self.user_info, User)


class _Level(Part):
    metadata: Raw = Raw()
    spec: Raw = Raw()
    template: Raw = Raw()
    jobTemplate: Raw = Raw()  # As in POD_PATHS.


class _Meta(Part):
    labels: Raw = Raw()
    annotations: Raw = Raw()
    owner_references: Raw = Raw()


class _Spec(Part):
    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    resource_claims: Raw = Raw()


class _Stamp(Struct):
    user: str = ""
    groups: tuple[str, ...] | None = None


class _Pod:
    """A pod or a template of one, with the JSON patch that is being built for it."""

    def __init__(self, whole: Raw, path: tuple[str, ...]) -> None:
        level = _read(whole, _Level)
        for key in path:
            level = _read(getattr(level, key), _Level)
        self.patch: list[Json] = []
        self.spec, meta = _read(level.spec, _Spec), _read(level.metadata, _Meta)
        self._has_metadata = _is_given(level.metadata)
        self._work = level.spec, meta.labels  # The API server writes equal objects as equal text.
        self.annotations = _read_part("annotations", meta.annotations, dict[str, str])
        self.owners = _read_part("ownerReferences", meta.owner_references, list[Kind])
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

    def does_the_same_as(self, other: _Pod) -> bool:
        keys = (self.annotations.keys() | other.annotations.keys()) - {names.USER_INFO, _RESTARTED_AT}
        return self._work == other._work and all(
            self.annotations.get(key) == other.annotations.get(key) for key in keys
        )


def admit(request: Request, policy: Policy, namespace_annotations: Mapping[str, str]) -> list[Json]:
    kind, user = request.kind.kind, request.user
    if kind not in POD_PATHS or not _is_given(request.object):
        return []
    pod = _Pod(request.object, POD_PATHS[kind])
    old = _Pod(request.old_object, POD_PATHS[kind]) if _is_given(request.old_object) else None
    named = pod.spec.scheduler_name in policy.options.scheduler_names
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
        pod.spec.scheduler_name == "default-scheduler"
        and not _is_given(pod.spec.resource_claims)
        and not pod.spec.node_name
        and "DaemonSet" not in (kind, *(owner.kind for owner in pod.owners))
    )


def _stamp(pod: _Pod, user: User, policy: Policy) -> str:
    if pod.stamp is None:
        return _stamp_of(user)
    try:
        claimed = msgspec.json.decode(pod.stamp, type=_Stamp)
    except (msgspec.DecodeError, RecursionError) as error:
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


def _is_given(raw: Raw) -> bool:
    return len(raw) > 4 or bytes(raw) not in (b"", b"null", b"[]")


def _read[T](raw: Raw, kind: type[T]) -> T:
    return msgspec.json.decode(raw, type=kind) if _is_given(raw) else kind()


def _read_part[T](name: str, raw: Raw, kind: type[T]) -> T:
    if len(raw) > LARGEST_PART:
        raise Refusal(f"{name}: is larger than {LARGEST_PART // 2**20} MiB")
    return _read(raw, kind)
