"""What a pod says of its application. Annotations can be 256 KiB long, so each is cut to a useful size."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from fairfill.kube import names
from fairfill.kubeclient.objects import Pod

LONGEST_NAME = 253  # Of an application, a task group or a group of users.
LONGEST_TEXT = 4096  # Of a queue's path, a user's name or a gang's parameters.
MOST_GROUPS = 2000


class User(NamedTuple):
    name: str
    groups: tuple[str, ...]


NOBODY = User("nobody", ("nobody",))


class Request(Struct, frozen=True, gc=False):
    """The pods of one template share one."""

    app_id: str
    queue: str
    user: User | None  # None without the annotation, which the webhook puts on every pod.
    service_account: str
    task_groups: str
    gang_parameters: str
    pod_group: str
    priority_class: str
    preemptible: bool | None
    owner_pod: str  # This and the next are uids.
    owner_job: str


class _UserInfo(Struct):
    user: str = ""
    groups: tuple[str, ...] | None = None


def read_request(pod: Pod) -> Request:
    meta = pod.metadata
    labels, annotations = meta.labels, meta.annotations
    owners = {owner.kind: owner.uid for owner in meta.owner_references}
    return _request(
        names.given_app_id(labels, annotations),
        names.given_queue(labels, annotations),
        annotations.get(names.USER_INFO, ""),
        pod.spec.service_account_name,
        annotations.get(names.TASK_GROUPS, ""),
        annotations.get(names.GANG_PARAMETERS, ""),
        labels.get(names.POD_GROUP, ""),
        pod.spec.priority_class_name,
        annotations.get(names.ALLOW_PREEMPTION, ""),
        owners.get("Pod", ""),
        owners.get("Job", ""),
    )


@lru_cache(maxsize=256)
def read_user(user_info: str) -> User:
    """As in YuniKorn, someone with no groups is in one named after them."""
    try:
        fields = msgspec.json.decode(user_info, type=dict[str, msgspec.Raw])
        lowered = msgspec.json.encode({key.lower(): value for key, value in fields.items()})
        info = msgspec.json.decode(lowered, type=_UserInfo)
    except ValueError, RecursionError:
        return NOBODY
    name = shortened(info.user, LONGEST_TEXT)
    groups = tuple(shortened(group, LONGEST_NAME) for group in (info.groups or ())[:MOST_GROUPS])
    return User(name, groups or (name,)) if name else NOBODY


def shortened(text: str, length: int) -> str:
    """Different texts stay different."""
    return text if len(text) <= length else f"{text[: length - 13]}-{digest(text, 12)}"


def digest(value: object, length: int) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:length]


@lru_cache(maxsize=256)
def _request(
    app_id: str,
    queue: str,
    user_info: str,
    service_account: str,
    task_groups: str,
    gang_parameters: str,
    pod_group: str,
    priority_class: str,
    allow_preemption: str,
    owner_pod: str,
    owner_job: str,
) -> Request:
    return Request(
        shortened(app_id, LONGEST_NAME),
        shortened(queue, LONGEST_TEXT),
        read_user(user_info) if user_info else None,
        service_account,
        task_groups,
        gang_parameters[:LONGEST_TEXT],
        pod_group,
        priority_class,
        {"true": True, "false": False}.get(allow_preemption),
        owner_pod[:LONGEST_NAME],
        owner_job[:LONGEST_NAME],
    )
