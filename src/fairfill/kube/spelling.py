"""Finds the labels and annotations that were meant for us, but that we would never read."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice

from fairfill.kube import names
from fairfill.kube.asking import NOBODY, read_user
from fairfill.kubeclient.objects import Meta
from fairfill.model.colocation import OFFLINE, QOS_LEVEL

MOST_KEYS = 100  # Of each kind. Matching is slow, and an object may have thousands.
MOST_REPORTED = 3
_PREFIXES = (names.YUNIKORN, names.FAIRFILL)
_PRODUCTS = [prefix.partition(".")[0] for prefix in _PREFIXES]

Keys = tuple[str, ...]
Vocabulary = tuple[Keys, Keys]  # Labels, and annotations.

# Only a slip of case or punctuation counts for these, since other programs have keys much like them.
_PLAIN_LABELS = (names.POD_GROUP, names.LEGACY_APP_ID, names.LEGACY_QUEUE, names.SPARK_APP_ID)
# How Volcano and the older scheduler-plugins name a gang.
_OTHER_GANG_KEYS = ("scheduling.k8s.io/group-name", "pod-group.scheduling.sigs.k8s.io")

OF_PODS: Vocabulary = (
    (names.APP_ID, names.QUEUE, names.STAND_IN, *_PLAIN_LABELS),
    (
        *(names.APP_ID, names.QUEUE, names.USER_INFO, names.ALLOW_PREEMPTION),
        *(names.TASK_GROUPS, names.TASK_GROUP_NAME, names.GANG_PARAMETERS, names.BOUND_BY, names.BOUND_AT),
        QOS_LEVEL,
    ),
)
OF_NAMESPACES: Vocabulary = (
    (),
    (
        *(names.NAMESPACE_QUOTA, names.NAMESPACE_GUARANTEED, names.NAMESPACE_MAX_APPS, names.PARENT_QUEUE),
        *(names.NAMESPACE_MAX_CPU, names.NAMESPACE_MAX_MEMORY, names.NAMESPACE_ENABLE),
    ),
)
# Spelt as YuniKorn spells them, and of no use here.
_RETIRED = {names.YUNIKORN + name for name in ("username", "placeholder", "namespace.generateAppId")}


def stray_keys(meta: Meta, known: Vocabulary) -> str:
    """What to tell the object's author, if anything."""
    return _report(tuple(islice(meta.labels, MOST_KEYS)), tuple(islice(meta.annotations, MOST_KEYS)), known)


def stray_values(pod: Meta) -> Iterator[str]:
    annotations = pod.annotations
    if (user := annotations.get(names.USER_INFO)) and read_user(user) is NOBODY:
        yield f'Ignoring the annotation {names.USER_INFO}; write {{"user": "NAME", "groups": ["NAME"]}}.'
    if annotations.get(names.ALLOW_PREEMPTION, "true") not in ("true", "false"):
        yield f'Ignoring the annotation {names.ALLOW_PREEMPTION}; write "true" or "false".'
    if (level := annotations.get(QOS_LEVEL, "")) != OFFLINE == level.strip().upper():
        yield f'Ignoring the annotation {QOS_LEVEL}; write "{OFFLINE}".'


@lru_cache(maxsize=256)
def _report(labels: Keys, annotations: Keys, known: Vocabulary) -> str:
    return " ".join(islice(_complaints(labels, annotations, known), MOST_REPORTED))


def _complaints(labels: Keys, annotations: Keys, known: Vocabulary) -> Iterator[str]:
    for kind, other_kind, given, right in (
        ("label", "annotation", labels, known[0]),
        ("annotation", "label", annotations, known[1]),
    ):
        for key in given:
            if key in right or key in _RETIRED:
                continue
            if meant := _nearest(key, known):
                advice = f"did you mean the {kind if meant in right else other_kind} {meant}?"
                yield f"Ignoring the {kind} {key}; {advice}"
            elif key in OF_NAMESPACES[1]:
                yield f"Ignoring the {kind} {key}, which belongs on the namespace."
            elif key.startswith(_PREFIXES):
                yield f"Ignoring the {kind} {key}, which Fairfill does not know."


def _is_meant_for_us(key: str) -> bool:
    domain, slash, _ = key.partition("/")
    return bool(slash and get_close_matches(domain.partition(".")[0].lower(), _PRODUCTS, cutoff=0.85))


@lru_cache(maxsize=1024)
def _nearest(key: str, known: Vocabulary) -> str | None:
    keys = [*known[0], *known[1]]
    if _is_meant_for_us(key):
        by_name = {_name(each): each for each in keys if each.startswith(_PREFIXES)}
        return next(map(by_name.get, get_close_matches(_name(key), by_name, n=1)), None)
    letters = _letters(names.POD_GROUP if key in _OTHER_GANG_KEYS else key)
    return next((each for each in keys if _letters(each) == letters), None)


@lru_cache(maxsize=1024)
def _letters(key: str) -> str:
    return re.sub(r"[-_.]", "", key.lower())


def _name(key: str) -> str:
    return key.partition("/")[2].lower()
