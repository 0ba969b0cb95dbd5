"""The shape of a control that keeps a loop and a state of its own."""

from collections.abc import Sequence
from typing import Protocol

from fairfill.colocation.policy import NetworkPolicy
from fairfill.colocation.workloads import Workload
from fairfill.model.colocation import ControlStatus

BANDWIDTH_ANNOTATION = "volcano.sh/network-bandwidth-rate"


class NetworkControl(Protocol):
    status: ControlStatus  # As last read back.

    def want(
        self, policy: NetworkPolicy | None, bandwidth: str | None, workloads: Sequence[Workload]
    ) -> None:
        """Note the wish without blocking. No policy means off; `bandwidth` is the node's annotation."""

    async def run(self) -> None:
        """Reconcile until cancelled. Trouble goes into `status`, and is never raised."""

    async def reset(self) -> None:
        """Undo everything, including what an earlier process left behind."""
