"""Finds the labels and annotations that were meant for us, but that we would never read."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice

from fairfill.kube import names
from fairfill.kubeclient.objects import Meta

MOST_KEYS = 100  # Of each kind. Matching is slow, and an object may have thousands.
MOST_REPORTED = 3
_PREFIXES = (names.YUNIKORN, names.FAIRFILL)
_PRODUCTS = [prefix.partition(".")[0] for prefix in _PREFIXES]

Keys = tuple[str, ...]
Vocabulary = tuple[Keys, Keys]  # Labels, and annotations.

OF_PODS: Vocabulary = (
    (names.APP_ID, names.QUEUE, names.STAND_IN),
    (
        *(names.APP_ID, names.QUEUE, names.USER_INFO, names.ALLOW_PREEMPTION),
        *(names.TASK_GROUPS, names.TASK_GROUP_NAME, names.GANG_PARAMETERS, names.BOUND_BY, names.BOUND_AT),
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


@lru_cache(maxsize=256)
def _report(labels: Keys, annotations: Keys, known: Vocabulary) -> str:
    return " ".join(islice(_complaints(labels, annotations, known), MOST_REPORTED))


def _complaints(labels: Keys, annotations: Keys, known: Vocabulary) -> Iterator[str]:
    for kind, other_kind, given, right in (
        ("label", "annotation", labels, known[0]),
        ("annotation", "label", annotations, known[1]),
    ):
        for key in given:
            if key in right or key in _RETIRED or not _is_meant_for_us(key):
                continue
            if meant := _nearest(key, known):
                advice = f"did you mean the {kind if meant in right else other_kind} {meant}?"
                yield f"Ignoring the {kind} {key}; {advice}"
            elif key.startswith(_PREFIXES):
                yield f"Ignoring the {kind} {key}, which Fairfill does not know."


@lru_cache(maxsize=1024)
def _is_meant_for_us(key: str) -> bool:
    domain, slash, _ = key.partition("/")
    return bool(slash and get_close_matches(domain.partition(".")[0].lower(), _PRODUCTS, cutoff=0.85))


@lru_cache(maxsize=1024)
def _nearest(key: str, known: Vocabulary) -> str | None:
    by_name = {_name(each): each for keys in known for each in keys}
    return next(map(by_name.get, get_close_matches(_name(key), by_name, n=1)), None)


def _name(key: str) -> str:
    return key.partition("/")[2].lower()
