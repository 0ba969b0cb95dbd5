"""User and group limits, checked against their queue and against the limits above it."""

from collections import ChainMap

from msgspec import Struct

from fairfill.config import document
from fairfill.config.access import NAME_RULES, NAMES
from fairfill.config.problems import Place, quoted
from fairfill.config.quantities import Amounts, read_amounts, require_fit, tightest
from fairfill.model.queues import WILDCARD, Limit


class Allowance(Struct, frozen=True):
    max: Amounts
    max_apps: int
    line: int


# By kind (user or group) and name. The first map is the nearest queue's.
Allowances = ChainMap[tuple[str, str], Allowance]


def read_limits(
    queue: document.Queue, queue_max: Amounts, above: Allowances, at: Place
) -> tuple[tuple[Limit, ...], Allowances]:
    """The queue's limits, and the allowances that bind its children."""
    own: dict[tuple[str, str], Allowance] = {}
    limits = []
    named_group = False
    for index, block in enumerate(queue.limits):
        place = at / index
        allowance = _allowance(block, place)
        require_fit(allowance.max, queue_max, "the queue's maximum", "lower the limit or raise the maximum")
        if 0 < queue.maxapplications < block.maxapplications:
            cause = f"is {block.maxapplications}, above the queue's own {queue.maxapplications}"
            (place / "maxapplications").error(cause, "lower the limit or raise the queue's")
        for kind, names in (("user", block.users), ("group", block.groups)):
            for position, name in enumerate(names):
                _check_name(kind, name, own, place / f"{kind}s" / position)
                own[kind, name] = _within_ancestors(kind, name, allowance, above, place)
                place.count_settings(1 + len(own[kind, name].max))
        named_group = named_group or any(name != WILDCARD for name in block.groups)
        if WILDCARD in block.groups and not named_group:
            fix = "put a limit for a named group above it, or use the queue's maximum"
            (place / "groups").error("'*' is one pool for all other groups, but none is named before it", fix)
        limits.append(Limit(tuple(block.users), tuple(block.groups), dict(allowance.max), allowance.max_apps))
    return tuple(limits), above.new_child(own) if own else above


def _allowance(block: document.Limit, at: Place) -> Allowance:
    def unset(*keys: str) -> bool:
        return not any(getattr(block, key) or (at / key).failed for key in keys)

    amounts = read_amounts(block.maxresources, at / "maxresources")
    if unset("users", "groups"):
        at.error("names no users or groups", "add `users: ['*']` to limit each user")
    if unset("maxresources", "maxapplications"):
        at.error("limits nothing", "add maxresources or maxapplications")
    elif amounts and len(amounts) == len(block.maxresources) and not any(amounts.values()):
        (at / "maxresources").error("is all zeros", "raise one amount, or keep them out with an ACL")
    return Allowance(amounts, block.maxapplications, at.line)


def _check_name(kind: str, name: str, own: dict[tuple[str, str], Allowance], at: Place) -> None:
    if name != WILDCARD and not NAMES[kind].fullmatch(name):
        at.error(f"{quoted(name)} is not a {kind} name", NAME_RULES[kind])
    elif (kind, name) in own:
        at.error(f"{quoted(name)} already has a limit on line {own[kind, name].line}", "merge the two")
    elif (kind, WILDCARD) in own:
        at.error(f"{quoted(name)} comes after the limit for '*'", "move '*' to the end")


def _within_ancestors(kind: str, name: str, allowance: Allowance, above: Allowances, at: Place) -> Allowance:
    named = above.get((kind, name))
    if (outer := named or above.get((kind, WILDCARD))) is None:
        return allowance
    what = f"the limit for {kind} {quoted(name if named else WILDCARD)} on a queue above"
    require_fit(allowance.max, outer.max, what, "lower this limit or raise that one")
    if outer.max_apps and not 0 < allowance.max_apps <= outer.max_apps:
        cause = (
            f"is {allowance.max_apps or 'not set'}, but {what} allows {outer.max_apps} (line {outer.line})"
        )
        (at / "maxapplications").error(cause, f"set it to {outer.max_apps} or less")
    return Allowance(tightest(outer.max, allowance.max), allowance.max_apps, at.line) if named else allowance
