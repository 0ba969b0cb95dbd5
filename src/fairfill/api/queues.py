"""Queues and placement rules as the wire shows them."""

from collections.abc import Callable
from functools import lru_cache
from urllib.parse import unquote

from fairfill.api.pacing import paced
from fairfill.api.streaming import Extended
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


async def root_queue(engine: Engine) -> QueueView:
    views = engine.scheduler.views
    async for record in paced(views.records()):
        views.app(record.spec.id)  # The core keeps these, and would otherwise make them all in one go.
    return views.root()


def walk(root: QueueView) -> list[QueueView]:
    """Each queue, before those below it."""
    found = [root]
    for view in found:
        found += view.children
    return found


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


def shown_queues(engine: Engine, caller: Caller) -> Callable[[QueueView], bool]:
    """A dynamic queue is often one person's, so only its users and those who see everything are shown it."""
    if caller.sees_all:
        return lambda _: True
    own = {record.queue for record in engine.scheduler.views.records() if record.spec.user == caller.user}
    used = {path for queue in own for path in lineage(queue)}
    return lambda view: view.is_configured or view.path in used


class QueueWriter:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self.shows = shown_queues(engine, caller)
        self._allocating: dict[str, list[str]] = {}
        views = engine.scheduler.views
        for record in views.records():  # Only a gang can hold room before it runs.
            if record.spec.gang and record.state is AppState.ACCEPTED and caller.sees(record.spec.user):
                view = views.app(record.spec.id)
                for path in lineage(record.queue) if view and view.running else ():
                    self._allocating.setdefault(path, []).append(record.spec.id)

    def tree(self, view: QueueView) -> Queue | Extended:
        """With all below it, to be streamed."""
        shown, children = self.queue(view), list(filter(self.shows, view.children))
        return Extended(shown, {"children": (self.tree(child) for child in children)}) if children else shown

    def queue(self, view: QueueView) -> Queue:
        settings, policy, template = view.settings, view.settings.policy, view.template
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
            child_names=[child.path for child in view.children if self.shows(child)],
        )


@lru_cache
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
