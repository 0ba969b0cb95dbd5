"""How much CPU offline work may use now, and how that is divided."""

from collections.abc import Mapping

from msgspec import Struct

from fairfill.colocation.policy import Control, Policy
from fairfill.model.resources import VCORE

LEAST_CAP = 10  # Millicores: the kernel's least quota.
MARGIN_PERCENT = 2
# Fractions of the time for which the worst-off online workload waits for a CPU.
STALL_HOLD = 0.08
STALL_BACK_OFF = 0.15
HUNGRY = 0.8  # Of its cap.


class Demand(Struct, frozen=True):
    use: int
    weight: int


def ceiling(capacity: int, policy: Policy) -> int:
    """The millicores that online and offline work may use together."""
    percent = policy.throttle.threshold or 100
    if Control.EVICTION in policy.controls and (high := policy.watermarks[VCORE].high) < 100:
        percent = min(percent, high - MARGIN_PERCENT)
    return capacity * percent // 100


def next_budget(budget: int | None, capacity: int, online: int | None, stall: float, policy: Policy) -> int:
    """Falls at once, and rises in steps. Unknown online use is taken for pressure."""
    if online is None:
        return (budget or 0) // 2
    spare = max(0, ceiling(capacity, policy) - online)
    if budget is None:
        return spare
    if stall > STALL_BACK_OFF:
        # A service can also stall on its own threads, which starving offline work would not mend.
        return min(spare, max(budget // 2, spare // 4))
    if stall > STALL_HOLD:
        return min(spare, budget)
    return min(spare, budget + max(budget, capacity // 2) * policy.throttle.recover // 100)


def is_strained(before: bool, budget: int, capacity: int, online: int, stall: float, policy: Policy) -> bool:
    """From when online work stalls or needs the whole node, until the budget has recovered."""
    spare = ceiling(capacity, policy) - online
    return spare <= 0 or stall > STALL_BACK_OFF or (before and (stall > STALL_HOLD or budget < spare))


def divide(
    budget: int, demands: Mapping[str, Demand], caps: Mapping[str, int], jitter: int
) -> dict[str, int]:
    """Shares by weight, with what some leave going to the others. No caps while everyone has enough."""
    if not caps and sum(demand.use for demand in demands.values()) <= budget * 1.02 + LEAST_CAP:
        return {}

    def appetite(key: str) -> float:
        use, weight = demands[key].use, demands[key].weight
        return float("inf") if key in caps and use >= caps[key] * HUNGRY else use / weight

    left, weights = budget, sum(demand.weight for demand in demands.values())
    for key in sorted(demands, key=appetite):
        if appetite(key) * weights > left:
            break
        left -= demands[key].use
        weights -= demands[key].weight
    else:
        return {}
    shares = {key: max(LEAST_CAP, left * demand.weight // weights) for key, demand in demands.items()}
    # Each write gives the cgroup a fresh quota, so a change too small to matter is not made.
    return {
        key: caps[key] if abs(share - caps.get(key, 0)) * 100 < caps.get(key, 0) * jitter else share
        for key, share in shares.items()
    }
