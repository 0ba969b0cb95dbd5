"""The cluster's nodes as the core sees them, with no lent capacity where no agent stands guard over it."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from fairfill.kube.names import INSTANCE_TYPE, LENDING
from fairfill.kubeclient.objects import LENDING_CONDITION, Meta, Node, find_condition
from fairfill.kubeclient.sizing import read_resources
from fairfill.model.resources import LARGEST_AMOUNT, LENT, Resources
from fairfill.model.specs import NodeFilter, NodeSpec, Taint

log = logging.getLogger(__name__)

AGENT_SILENCE_SECONDS = 180
MOST_NODE_RESOURCES = 128
# A kubelet judges a pod by its own copy of the node, and fails it for good if that shows too little.
KUBELET_LAG_SECONDS = 4


class OfflineFilter(Struct, frozen=True, cache_hash=True):
    """Keeps an offline pod off a node whose agent has paused lending, whatever resources it asks for."""

    others: NodeFilter | None

    def rejects(self, node: NodeSpec) -> str | None:
        if LENDING in node.labels:
            return "take no offline work for now"
        return self.others.rejects(node) if self.others else None


class _Rise(Struct):
    """More has been lent than is on offer yet."""

    due: float
    ripening: Resources  # The least that the node has shown since the rise.
    latest: NodeSpec


class Nodes:
    def __init__(self, changed: Callable[[str, NodeSpec | None], None]) -> None:
        self.specs: dict[str, NodeSpec] = {}
        self._changed = changed
        self._uids: dict[str, str] = {}
        # The agent's latest heartbeat, and when it came by our monotonic clock, as nodes' clocks drift.
        self._heartbeats: dict[str, tuple[datetime | None, float]] = {}
        self._rises: dict[str, _Rise] = {}

    def take(self, node: Node) -> None:
        meta = node.metadata
        spec = NodeSpec(
            meta.name,
            _capacity(node),
            meta.labels,
            tuple(Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints),
            schedulable=not node.spec.unschedulable,
            instance_type=meta.labels.get(INSTANCE_TYPE, ""),
        )
        self._uids[meta.name] = meta.uid
        known = self.specs.get(meta.name, spec)
        self._offer(spec if self._may_lend(node) else _without_lending(spec), known.capacity)

    def drop(self, meta: Meta, _: Node | None) -> None:
        if self._uids.get(meta.name) == meta.uid:  # Otherwise a namesake has already taken its place.
            del self._uids[meta.name], self.specs[meta.name]
            self._heartbeats.pop(meta.name, None)
            self._rises.pop(meta.name, None)
            self._changed(meta.name, None)

    async def mind_agents(self) -> None:
        while True:
            await asyncio.sleep(1)
            for name in filter(self._is_quiet, self._heartbeats):
                self._offer(_without_lending(self.specs[name]), {})
            for name in [name for name, rise in self._rises.items() if rise.due <= time.monotonic()]:
                rise = self._rises.pop(name)
                self._offer(rise.latest, rise.ripening)

    def _offer(self, spec: NodeSpec, settled: Resources) -> None:
        """A fall in what is lent counts at once, and a rise only when the kubelet must have heard of it."""
        capacity, rise = _lending_at_most(spec.capacity, settled), self._rises.pop(spec.name, None)
        if capacity != spec.capacity:
            rise = rise or _Rise(time.monotonic() + KUBELET_LAG_SECONDS, spec.capacity, spec)
            self._rises[spec.name] = _Rise(rise.due, _lending_at_most(spec.capacity, rise.ripening), spec)
            spec = replace(spec, capacity=capacity)
        if self.specs.get(spec.name) != spec:
            self.specs[spec.name] = spec
            self._changed(spec.name, spec)

    def _may_lend(self, node: Node) -> bool:
        name, lending = node.metadata.name, find_condition(node.status.conditions, LENDING_CONDITION)
        if lending is None:  # Another product's agent, or none.
            self._heartbeats.pop(name, None)
            return True
        beat, previous = lending.last_heartbeat_time, self._heartbeats.get(name)
        if previous is None or previous[0] != beat:
            age = time.time() - beat.timestamp() if beat and previous is None else 0
            self._heartbeats[name] = (beat, time.monotonic() - max(0, age))
        return lending.status == "True" and not self._is_quiet(name)

    def _is_quiet(self, name: str) -> bool:
        return time.monotonic() - self._heartbeats[name][1] > AGENT_SILENCE_SECONDS


def _capacity(node: Node) -> dict[str, int]:
    allocatable = node.status.allocatable
    capacity: dict[str, int] = {}
    for name in sorted(allocatable, key=lambda name: "/" in name)[:MOST_NODE_RESOURCES]:
        try:
            capacity.update(read_resources({name: allocatable[name]}))
        except ValueError as error:
            log.warning("node %s: ignoring its %s: %s", node.metadata.name, name, error)
    return {name: min(amount, LARGEST_AMOUNT) for name, amount in capacity.items()}


def _lending_at_most(capacity: Resources, most: Resources) -> Resources:
    return {
        name: min(amount, most[name]) if name in LENT.values() else amount
        for name, amount in capacity.items()
        if name in most or name not in LENT.values()
    }


def _without_lending(spec: NodeSpec) -> NodeSpec:
    return replace(
        spec, capacity=_lending_at_most(spec.capacity, {}), labels={**spec.labels, LENDING: "paused"}
    )
