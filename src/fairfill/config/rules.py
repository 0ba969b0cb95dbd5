"""Placement rules, and whether the queues that fixed rules name can take applications."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from fairfill.config.access import read_filter
from fairfill.config.decoding import MAX_ITEMS
from fairfill.config.document import Queue, Rule
from fairfill.config.problems import Place, quoted
from fairfill.config.tree import NAME_RULE
from fairfill.model.queues import QUEUE_NAME, ROOT, PlacementRule

_NAMES: dict[str, Literal["provided", "user", "tag", "fixed"]] = {
    "provided": "provided",
    "user": "user",
    "tag": "tag",
    "fixed": "fixed",
}
_TAGS = ("namespace", "namespace.parentqueue", "account")
_IDENTIFIER = re.compile(r"[_a-zA-Z][a-zA-Z0-9_]*")
# It keeps a broken rule's position, and keeps the implicit `provided` rule from taking over.
_NEVER_MATCHES = PlacementRule("tag")
_SKIPPED = "so this rule is skipped, whereas YuniKorn drops all rules and rejects every application"


def read_rules(blocks: Sequence[Rule], root: Queue, at: Place) -> tuple[PlacementRule, ...]:
    chains = [_chain(block, at / index) for index, block in enumerate(blocks)]
    at.count("rules", sum(len(chain) - 1 for chain in chains), MAX_ITEMS["rules"])  # Parents count too.
    rules = []
    queues = dict(_by_path(root, ROOT)) if chains else {}
    for chain in chains:
        _check_fixed_path(chain, queues)
        rule, sound = None, True
        for block, place in chain:
            sound &= _is_sound(block, place)
            name = _NAMES.get(block.name.lower(), "tag")
            value = block.value.lower() if name in ("tag", "fixed") else ""
            rule = PlacementRule(name, block.create, value, rule, read_filter(block.filter, place / "filter"))
        rules.append(rule if rule and sound else _NEVER_MATCHES)
    return tuple(rules)


def _chain(block: Rule, at: Place) -> list[tuple[Rule, Place]]:
    """The rule after its parents, the outermost first."""
    return [*(_chain(block.parent, at / "parent") if block.parent else ()), (block, at)]


def _by_path(queue: Queue, path: str) -> Iterator[tuple[str, Queue]]:
    yield path, queue
    for child in queue.queues:
        yield from _by_path(child, f"{path}.{child.name[:65].lower()}")


def _is_full(path: str) -> bool:
    return path.lower().split(".")[0] == ROOT


def _is_sound(block: Rule, at: Place) -> bool:
    """YuniKorn starts with a file whose rule it cannot build, so most faults here are only warnings."""
    name, value_at = block.name.lower(), at / "value"
    if name not in _NAMES:
        fix = at.suggest(name, _NAMES, f"the rules are {', '.join(_NAMES)}")
        if _IDENTIFIER.fullmatch(block.name):
            (at / "name").warn(f"{quoted(block.name)} is not a rule, {_SKIPPED}", fix)
        else:
            (at / "name").error(f"{quoted(block.name)} is not a rule" if name else "is missing", fix)
    elif name in ("provided", "user"):
        if block.value:
            value_at.warn(f"is ignored by a {name} rule", "remove it")
        return True
    elif not block.value:
        value_at.warn(f"is missing, {_SKIPPED}", "name the queue" if name == "fixed" else "write namespace")
    elif name == "tag":
        if block.value.lower() not in _TAGS:
            fix = at.suggest(block.value, _TAGS, f"the tags are {', '.join(_TAGS)}; labels are not tags")
            value_at.warn(
                f"no application has the tag {quoted(block.value)}, so this rule never matches", fix
            )
        return True
    elif not all(map(QUEUE_NAME.fullmatch, block.value.split("."))):
        value_at.warn(f"{quoted(block.value)} is not a queue path, {_SKIPPED}", f"between dots, {NAME_RULE}")
    elif _is_full(block.value) and block.parent:
        value_at.warn(f"is a full path but has a parent rule, {_SKIPPED}", "remove one of the two")
    else:
        if block.value.lower().startswith(ROOT) and not _is_full(block.value):
            value_at.warn("is a queue's name, whereas YuniKorn takes it for a full path")
        return True
    return False


def _check_fixed_path(chain: list[tuple[Rule, Place]], queues: Mapping[str, Queue]) -> None:
    """Follows the fixed rules at the head of a chain down the tree."""
    head = next((i for i, (block, _) in enumerate(chain) if block.name.lower() != "fixed"), len(chain))
    if not head:
        return
    fixed, create = chain[:head], chain[-1][0].create
    at = fixed[-1][1] / "value"
    # YuniKorn's check goes blind at a capital letter, and we load whatever it loads.
    blind = any(block.name != "fixed" or (create and block.value[:1].isupper()) for block, _ in fixed)
    names: list[str] = []
    for block, place in fixed:
        if _is_full(block.value) and block.parent:
            if not blind:
                fix = "remove the parent rule, or the leading root"
                (place / "value").unreadable(
                    f"{quoted(block.value)} is a full path but has a parent rule", fix
                )
            return
        names += block.value.lower().split(".")[_is_full(block.value) :]

    path, reached, queue = ".".join([ROOT, *names]), ROOT, queues[ROOT]
    for name in names:
        report = at.warn if blind else at.error
        reached += f".{name}"
        if (child := queues.get(reached)) is None:
            if not queue.parent and not queue.queues:
                report(f"{quoted(path)} is below the leaf {queue.name}", "give that queue `parent: true`")
            elif not create:
                siblings = (child.name for child in queue.queues[:100])
                fix = at.suggest(name, siblings, "add the queue, or `create: true` to the rule")
                report(f"the queue {quoted(path)} does not exist", fix)
            return
        queue, blind = child, blind or (create and child.name != name)
    report = at.warn if blind else at.error
    if head < len(chain) and not queue.parent:
        report(f"{quoted(path)} is used as a parent, but is not marked as one", "give it `parent: true`")
    elif head == len(chain) and (queue.parent or queue.queues):
        cause = f"{quoted(path)} is a parent, so no application can run in it"
        (report if queue.parent else at.warn)(cause, "name one of its leaves")
