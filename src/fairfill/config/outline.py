"""A queue tree as lines of text, for people."""

from collections.abc import Iterator, Mapping

from fairfill.config.properties import as_in_force, inherited
from fairfill.model.queues import (
    Acl,
    Limit,
    NameMatch,
    PartitionConfig,
    PlacementRule,
    QueueConfig,
    QueueSettings,
)
from fairfill.model.resources import format_amount


def outline(config: PartitionConfig) -> Iterator[str]:
    yield from _queue(config.root, {}, None, "", "")
    yield ""
    yield "Placement rules:"
    for number, rule in enumerate(config.rules or (PlacementRule("provided"),), 1):
        yield f"  {number}. {_rule(rule)}"
    preemption = ("on" if config.preemption else "off") + (
        ", also after a quota change" * config.quota_preemption
    )
    yield f"Nodes: {'most' if config.bin_packing else 'least'} used first. Preemption: {preemption}."


def _queue(
    queue: QueueConfig, received: Mapping[str, str], template: QueueSettings | None, first: str, rest: str
) -> Iterator[str]:
    yield f"{first}{queue.name}{' (parent)' * (queue.is_parent and not queue.children and bool(first))}"
    details = list(_settings(queue.settings, received))
    details += [f"{kind}: {who}" for kind, acl in _acls(queue) if (who := _acl(acl))]
    details += map(_limit, queue.limits)
    if queue.template is not None and queue.template is not template:
        details += [f"new leaves get {line}" for line in _settings(queue.template, {})]
    for detail in details:
        yield f"{rest}{'│' if queue.children else ' '}   {detail}"
    passed = inherited(queue.settings.properties) if queue.children else {}
    for child in queue.children:
        branch, stem = ("└── ", "    ") if child is queue.children[-1] else ("├── ", "│   ")
        yield from _queue(child, passed, queue.template, rest + branch, rest + stem)


def _settings(settings: QueueSettings, received: Mapping[str, str]) -> Iterator[str]:
    for kind, amounts in (("guaranteed", settings.guaranteed), ("max", settings.max)):
        if amounts:
            yield f"{kind}: {_amounts(amounts)}"
    if settings.max_apps:
        yield f"applications: {settings.max_apps}"
    if settings.properties != received:
        yield from (
            f"{key}: {as_in_force(key, value)}"
            for key, value in settings.properties.items()
            if received.get(key) != value
        )


def _amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{format_amount(name, amount)} {name}" for name, amount in amounts.items())


def _acls(queue: QueueConfig) -> list[tuple[str, Acl]]:
    return [("submit", queue.submit_acl), ("admin", queue.admin_acl)]


def _acl(acl: Acl) -> str:
    return "everyone" if acl.everyone else _who(", ".join(sorted(acl.users)), ", ".join(sorted(acl.groups)))


def _who(users: str, groups: str) -> str:
    return " and ".join(f"{kind} {names}" for kind, names in (("users", users), ("groups", groups)) if names)


def _limit(limit: Limit) -> str:
    allowed = filter(None, (_amounts(limit.max), f"{limit.max_apps} applications" if limit.max_apps else ""))
    return f"limit for {_who(', '.join(limit.users), ', '.join(limit.groups))}: {', '.join(allowed)}"


def _rule(rule: PlacementRule) -> str:
    if rule.name == "tag" and not rule.value:
        return "skipped"
    notes = ["may create"] * rule.create
    if rule.filter is not None:
        who = _who(_names(rule.filter.users), _names(rule.filter.groups)) or "nobody"
        notes.append(f"{'not' if rule.filter.deny else 'only'} for {who}")
    text = f"{rule.name} {rule.value}".strip() + (f" ({'; '.join(notes)})" if notes else "")
    return f"{text} under {_rule(rule.parent)}" if rule.parent else text


def _names(match: NameMatch) -> str:
    return f"matching {match.pattern}" if match.pattern else ", ".join(sorted(match.names))
