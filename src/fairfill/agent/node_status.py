"""Publishes what the node lends, with the heartbeat that shows that the agent still guards it."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from fairfill.agent.options import Options
from fairfill.colocation.lending import worth_telling
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import LENDING_CONDITION, Condition, Node, find_condition
from fairfill.kubeclient.sizing import read_resources
from fairfill.linux.files import replace
from fairfill.model.colocation import NodeStatus
from fairfill.model.resources import LENT

HEARTBEAT_SECONDS = 50
BETWEEN_CHANGES_SECONDS = 5


def is_lender(node: Node) -> bool:
    """Whether the batch resources on the node are ours, rather than another agent's."""
    return find_condition(node.status.conditions, LENDING_CONDITION) is not None


class Publisher:
    """Compares with the node as watched, so that what the kubelet or anyone else undoes is done again."""

    def __init__(self, api: Api, options: Options) -> None:
        self._api = api
        self._path = f"/api/v1/nodes/{options.node}/status"
        self._names = {LENT[resource]: name for resource, name in options.lent_names.items()}
        # What an earlier agent lent under other names would stay on offer, with nobody to guard it.
        self._record = options.state / "lent-names"
        self._recorded = (
            set(self._record.read_text(errors="ignore").split()) if self._record.exists() else set()
        )
        self._written_at = -float(HEARTBEAT_SECONDS)

    async def publish(self, node: Node, status: NodeStatus, force: bool = False) -> None:
        amounts = {name: status.lent[usual] for usual, name in self._names.items()}
        told = read_resources(node.status.allocatable)
        before = find_condition(node.status.conditions, LENDING_CONDITION) or Condition()
        state = "False" if status.paused else "True"
        age = time.monotonic() - self._written_at
        moved = any(worth_telling(told.get(name, 0), amount) for name, amount in amounts.items())
        due = age >= (
            BETWEEN_CHANGES_SECONDS if moved or before.message != status.paused else HEARTBEAT_SECONDS
        )
        if not (force or due or before.status != state):
            return
        now = datetime.now(UTC).replace(microsecond=0)
        condition = {
            "type": LENDING_CONDITION,
            "status": state,
            "reason": "Paused" if status.paused else "Lending",
            "message": status.paused,
            "lastHeartbeatTime": now,
            "lastTransitionTime": before.last_transition_time if before.status == state else now,
        }
        await self._write({name: str(amount) for name, amount in amounts.items()}, condition)

    async def withdraw(self) -> None:
        await self._write(
            dict.fromkeys(self._names.values()), {"type": LENDING_CONDITION, "$patch": "delete"}
        )

    async def _write(self, amounts: Mapping[str, str | None], condition: Mapping[str, object]) -> None:
        self._remember({*self._recorded, *amounts})
        amounts = {**dict.fromkeys(self._recorded), **amounts}
        status = {"capacity": amounts, "allocatable": amounts, "conditions": [condition]}
        # A retry would send amounts that have gone stale; the next tick sends fresh ones.
        await self._api.patch(self._path, {"status": status}, "strategic", tries=1, timeout=5)
        self._written_at = time.monotonic()
        self._remember(set(self._names.values()))

    def _remember(self, names: set[str]) -> None:
        if names != self._recorded:
            self._recorded = names
            with suppress(OSError):  # A full disk must not keep a loan from being withdrawn.
                replace(self._record, "\n".join(names).encode())
