"""Queue properties: what each accepts, and which pass to children."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from fairfill.config.problems import Place, quoted
from fairfill.model.durations import parse_duration
from fairfill.model.queues import QueuePolicy

SORT_POLICY = "application.sort.policy"
_GO_DURATION = re.compile(r"\+?([0-9.]+(ns|us|µs|ms|s|m|h))+|0")
_RETIRED = "stateaware"  # Old files still have it.
_SWITCH = {"enabled": True, "disabled": False}


class Property(Struct, frozen=True):
    field: str  # Of QueuePolicy; empty if the property has no effect.
    read: Callable[[str], object]
    default: str
    meaning: str
    choices: tuple[str, ...] = ()
    yunikorn_reads: Callable[[str], object] = lambda text: True


def _choice(field: str, values: Mapping[str, object], default: str, meaning: str, **more: Any) -> Property:
    choices = tuple(value for value in values if value != _RETIRED)

    def read(text: str) -> object:
        if text.lower() not in values:
            raise ValueError(f"{quoted(text)} is not a known value; write one of {', '.join(choices)}")
        return values[text.lower()]

    return Property(field, read, default, meaning, choices, **more)


def _int32(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", text) or not -(2**31) <= int(text) < 2**31:
        raise ValueError(f"{quoted(text)} is not a 32-bit whole number; write one such as 100 or -5")
    return int(text)


def _positive_duration(text: str) -> int:
    if not (duration := parse_duration(text)):
        raise ValueError(f"{quoted(text)} is not above zero; write 1ms for no real delay")
    return duration


_NO_BACKOFF = "Has no effect: a task that fits nowhere sleeps until room that it could use is freed."
PROPERTIES = {
    SORT_POLICY: _choice(
        "sort",
        {"fifo": "fifo", "fair": "fair", "shortest": "shortest", _RETIRED: "fifo"},
        "fifo",
        "The order of applications in a leaf.",
        yunikorn_reads=lambda text: text == "fair" or text.lower() != "fair",
    ),
    "application.sort.priority": _choice(
        "sort_by_priority", _SWITCH, "enabled", "Whether priority comes before the sort policy."
    ),
    "priority.policy": _choice(
        "priority_fence", {"default": False, "fence": True}, "default", "A fence shows only its offset."
    ),
    "priority.offset": Property("priority_offset", _int32, "0", "Added to the queue's priority."),
    "preemption.policy": _choice(
        "preemption",
        {name: name for name in ("default", "fence", "disabled")},
        "default",
        "A fence keeps its tasks from preempting outside it; disabled shields its tasks.",
    ),
    "preemption.delay": Property(
        "preemption_delay",
        _positive_duration,
        "30s",
        "How long a task waits before it may preempt.",
        yunikorn_reads=_GO_DURATION.fullmatch,
    ),
    "quota.preemption.delay": Property(
        "quota_preemption_delay",
        parse_duration,
        "0",
        "How long the queue may stay above a lowered maximum; 0 is for ever.",
        yunikorn_reads=_GO_DURATION.fullmatch,
    ),
    "preemption.priority": _choice(
        "preempt_by_priority", _SWITCH, "disabled", "Whether a higher priority preempts inside the leaf."
    ),
    "preemption.minruntime": Property(
        "min_run_time", parse_duration, "0", "How long a task runs before it can be a victim."
    ),
    "reservation.delay": Property(
        "reservation_delay", parse_duration, "1m", "The wait before room is held with no start in sight."
    ),
    "fairshare.halflife": Property(
        "half_life", parse_duration, "0", "The half-life of past use in fair sharing; 0 forgets it at once."
    ),
    "application.unschedasks.backoff": Property("", str, "0", _NO_BACKOFF),
    "application.unschedasks.backoff.delay": Property("", str, "30s", _NO_BACKOFF),
}


def read_properties(block: Mapping[str, str], at: Place) -> dict[str, str]:
    """A queue's own properties under their proper keys. As in YuniKorn, no mistake here refuses the file."""
    properties: dict[str, str] = {}
    for written, text in block.items():
        key, place = written.strip().lower(), at / written
        if (known := PROPERTIES.get(key)) is None:
            fix = at.suggest(key, PROPERTIES, "it is only kept, and shown in the API")
            place.warn("is not a known property, so it has no effect", fix)
            properties[written] = text
        elif key != written and (key in block or key in properties):
            place.warn(f"is ignored, because {key} is set too", "remove it")
        else:
            properties[key] = text.strip()
            _review(known, text, place, misspelt=key != written)
    return properties


def _review(known: Property, text: str, at: Place, misspelt: bool) -> None:
    try:
        known.read(text.strip())
    except ValueError as error:
        cause, fix = str(error).rsplit("; ", 1)
        at.warn(f"{cause}, so the default applies ({known.default})", fix)
        return
    if not known.field:
        at.warn("has no effect, because tasks that fit nowhere cost nothing here", "remove it")
    elif misspelt or text != text.strip() or not known.yunikorn_reads(text):
        at.warn(f"{quoted(text)} takes effect, whereas YuniKorn ignores it as written")
    elif text.lower() == _RETIRED:
        at.warn("stateaware no longer exists, and means fifo", "write fifo")


def as_in_force(key: str, text: str) -> str:
    """A property's value, with a remark if it does not do what it says."""
    known = PROPERTIES.get(key)
    if known is None or not known.field:
        return f"{text} (ignored)"
    try:
        meant = known.read(text)
    except ValueError:
        return f"{known.default} ({quoted(text)} is ignored)"
    return f"{meant} (written as {text})" if text.lower() == _RETIRED else text


def inherited(properties: Mapping[str, str]) -> Mapping[str, str]:
    """What a configured child receives. Fences and offsets apply once, where they are set."""
    resets = {"priority.policy": "default", "priority.offset": "0"}
    if properties.get("preemption.policy", "").lower() != "disabled":
        resets["preemption.policy"] = "default"
    return {**properties, **{key: value for key, value in resets.items() if key in properties}}


def policy_of(properties: Mapping[str, str]) -> QueuePolicy:
    fields: dict[str, Any] = {}
    for key, known in PROPERTIES.items():
        if known.field and key in properties:
            with suppress(ValueError):  # It drew a warning where it was written.
                fields[known.field] = known.read(properties[key])
    return QueuePolicy(**fields)
