"""Queues and placement rules as the wire shows them."""

from collections.abc import Container, Iterator
from urllib.parse import unquote

from fairfill.client.wire import NO_PRIORITY, PARTITION
from fairfill.client.wire.cluster import Queue, QueueTemplate, Rule, RuleFilter
from fairfill.model.access import Caller
from fairfill.model.durations import HOUR, MILLISECOND, MINUTE, SECOND
from fairfill.model.errors import UserError
from fairfill.model.queues import QUEUE_NAME, ROOT, PartitionConfig, PlacementRule
from fairfill.model.records import AppState
from fairfill.model.resources import Resources
from fairfill.model.search import lineage
from fairfill.model.views import QueueView
from fairfill.runtime.engine import Engine


def root_queue(engine: Engine) -> QueueView:
    root = engine.scheduler.views.queue(ROOT)
    assert root is not None
    return root


def walk(engine: Engine) -> Iterator[QueueView]:
    """Each queue, before those below it."""
    pending = [root_queue(engine)]
    for view in pending:
        pending += view.children
        yield view


def queue_path(text: str) -> str:
    """YuniKorn's clients escape a name twice, and others once. No valid name holds a percent sign."""
    path = unquote(unquote(text))
    if not all(map(QUEUE_NAME.fullmatch, path.split("."))):
        raise UserError(
            "invalid queue name, max 64 characters consisting of alphanumeric characters"
            " and '-', '_', '#', '@', '/', ':' allowed"
        )
    return path.lower()


def percent(used: Resources, limit: Resources) -> dict[str, int]:
    return {
        name: 100 * amount // limit[name] if limit[name] else 100 * bool(amount)
        for name, amount in used.items()
        if name in limit
    }


class QueueWriter:
    """A dynamic queue is often one person's, so only its users and those who see everything are shown it."""

    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._sees_all = caller.sees_all
        own = [view for view in engine.scheduler.views.apps() if caller.sees(view.record.spec.user)]
        self._used: Container[str] = {
            path for queue in {view.record.queue for view in own} for path in lineage(queue)
        }
        self._allocating: dict[str, list[str]] = {}
        for view in own:
            if view.running and view.record.state is AppState.ACCEPTED:
                for path in lineage(view.record.queue):
                    self._allocating.setdefault(path, []).append(view.record.spec.id)

    def shows(self, view: QueueView) -> bool:
        return self._sees_all or view.is_configured or view.path in self._used

    def queue(self, view: QueueView, subtree: bool) -> Queue:
        settings, policy, template = view.settings, view.settings.policy, view.template
        children = list(filter(self.shows, view.children))
        return Queue(
            path=view.path,
            status="Draining" if view.is_draining else "Active",
            partition=PARTITION,
            is_leaf=view.is_leaf,
            is_managed=view.is_configured,
            parent=view.path.rpartition(".")[0],
            max_resource=settings.max,
            guaranteed_resource=settings.guaranteed,
            allocated_resource=view.allocated,
            pending_resource=view.pending,
            preempting_resource=view.preempting,
            headroom=view.headroom,
            abs_used_capacity=percent(view.allocated, settings.max),
            properties=settings.properties,
            template=QueueTemplate(template.max_apps, template.max, template.guaranteed, template.properties)
            if template
            else None,
            max_running_apps=settings.max_apps,
            running_apps=view.running_apps,
            waiting_tasks=view.waiting_tasks,
            allocating_accepted_apps=self._allocating.get(view.path, []),
            current_priority=NO_PRIORITY if view.priority is None else view.priority,
            priority_offset=policy.priority_offset,
            is_priority_fence=policy.priority_fence,
            sorting_policy=policy.sort if view.is_leaf else "fair",
            priority_sorting=policy.sort_by_priority,
            preemption_enabled=policy.preemption != "disabled",
            is_preemption_fence=policy.preemption == "fence",
            preemption_delay=go_duration(policy.preemption_delay),
            quota_preemption_delay=go_duration(policy.quota_preemption_delay),
            child_names=[child.path for child in children],
            children=[self.queue(child, subtree) for child in children] if subtree else [],
        )


def go_duration(duration: int) -> str:
    """Exact, as Go prints one: `1h0m0s`, `1.5s`, `250ms`."""
    for unit, size in ("ns", 1), ("µs", 1000), ("ms", MILLISECOND):
        if 0 < duration < 1000 * size:
            return _decimal(duration, size) + unit
    hours = f"{duration // HOUR}h" if duration >= HOUR else ""
    minutes = f"{duration % HOUR // MINUTE}m" if duration >= MINUTE else ""
    return f"{hours}{minutes}{_decimal(duration % MINUTE, SECOND)}s"


def _decimal(amount: int, unit: int) -> str:
    return f"{amount / unit:.9f}".rstrip("0").rstrip(".")


def placement_rules(config: PartitionConfig) -> list[Rule]:
    configured = config.rules or (PlacementRule("provided"),)
    return [*map(_rule, configured), Rule("recovery", {"queue": "root.@recovery@"})]


def _rule(rule: PlacementRule) -> Rule:
    parameters = {"create": str(rule.create).lower()}
    if rule.name == "tag":
        parameters["tagName"] = rule.value
    elif rule.name == "fixed":
        parameters |= {"queue": rule.value, "qualified": str(rule.value.partition(".")[0] == ROOT).lower()}
    shown = Rule(rule.name, parameters, parent_rule=_rule(rule.parent) if rule.parent else None)
    if rule.filter:
        users, groups = rule.filter.users, rule.filter.groups
        kind = "deny" if rule.filter.deny else "allow"
        shown.filter = RuleFilter(
            kind, sorted(users.names), sorted(groups.names), users.pattern, groups.pattern
        )
    return shown
