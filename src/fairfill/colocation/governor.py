"""Joins the laws: from each sample of a node, what to lend, how hard to squeeze and whom to evict."""

from collections.abc import Sequence

from msgspec import Struct

from fairfill.colocation.eviction import Alarm, Candidate, Use, choose_victims, memory_shortfall
from fairfill.colocation.lending import Average, Predictor
from fairfill.colocation.policy import Control, Pace, Policy
from fairfill.colocation.squeeze import is_strained, next_budget
from fairfill.colocation.workloads import Workload
from fairfill.model.durations import SECOND
from fairfill.model.resources import LENT, MEMORY, VCORE, Resources, format_amount

NAMES = {VCORE: "cpu", MEMORY: "memory"}
TURNED_OFF = "node overSubscription is turned off"
REFUSAL_PAUSE = 30 * SECOND
TIME_TO_DIE = 10 * SECOND
NOTHING: Resources = dict.fromkeys(LENT.values(), 0)

History = dict[str, dict[int, int]]


class Borrower(Struct, frozen=True, gc=False):
    workload: Workload
    cpu: int
    memory: int
    work: int


class Sample(Struct, frozen=True):
    elapsed: int
    cpu: Use
    memory: Use
    available: int  # Memory that can be had before the kernel kills something.
    borrowers: Sequence[Borrower] = ()
    stall: float = 0
    promised: Resources = {}
    pinned_idle: int = 0  # Millicores that online work does not use, on cores that nobody else may.
    cached: int = 0  # File cache that does not count as used.
    offline_active: int = 0  # Offline work's file cache that does.


class Eviction(Struct, frozen=True):
    workload: Workload
    resource: str  # `cpu`, `memory`, or empty when lending was switched off.
    cause: str
    urgent: bool = False


class Governor:
    def __init__(self, pace: Pace, history: History | None = None) -> None:
        self.budget: int | None = None
        self.strained = False  # Priorities alone are not enough for online work.
        self.lent = NOTHING
        self.paused = "the node has not been measured yet"
        self._pace = pace
        self._predictors = {name: Predictor(name, pace, (history or {}).get(name)) for name in NAMES}
        self._alarms = {name: Alarm(name, pace) for name in NAMES}
        self._online_cpu, self._offline_cpu = Average(pace.evict_after // 12), Average(pace.evict_after // 12)
        self._available: int | None = None
        self._next_round = 0
        self._evicted: dict[str, tuple[int, bool]] = {}  # When, and whether urgently.
        self._refused: dict[str, int] = {}

    @property
    def history(self) -> History:
        return {name: predictor.peaks for name, predictor in self._predictors.items()}

    def go_blind(self, policy: Policy, why: str) -> None:
        self.budget = next_budget(self.budget, 0, None, 0, policy)
        self.lent, self.paused, self.strained = NOTHING, why, True

    def observe(self, now: int, sample: Sample, policy: Policy, squeeze_works: bool = True) -> list[Eviction]:
        cpu, memory = sample.cpu, sample.memory
        budget = next_budget(self.budget, cpu.capacity, cpu.online, sample.stall, policy)
        self.budget = budget if Control.CPU_THROTTLE in policy.controls else None
        self.strained = is_strained(self.strained, budget, cpu.capacity, cpu.online, sample.stall, policy)
        self._online_cpu.add(cpu.online, sample.elapsed)
        # What offline work takes beyond its budget, it gives up as soon as online work wants it.
        offline = min(cpu.offline, budget) if squeeze_works else cpu.offline
        self._offline_cpu.add(offline, sample.elapsed)
        uses = {VCORE: Use(cpu.capacity, int(self._online_cpu.value), int(self._offline_cpu.value))}
        uses[MEMORY] = memory
        fall = 0 if self._available is None else self._available - sample.available
        self._available = sample.available
        shortfall = memory_shortfall(memory.capacity, sample.available, fall)
        for name, taken in ((VCORE, cpu.online + sample.pinned_idle), (MEMORY, memory.online)):
            self._predictors[name].observe(now, sample.elapsed, taken)
            urgent = name == MEMORY and shortfall > 0
            self._alarms[name].observe(now, uses[name], policy.watermarks[name], urgent)
        self._lend(sample, uses, policy)
        self._refused = {key: until for key, until in self._refused.items() if until > now}
        if Control.EVICTION not in policy.controls:
            return []
        if shortfall:
            return self._evict_at_once(now, sample, shortfall)
        for name in (MEMORY, VCORE):
            if self._alarms[name].sustained and now >= self._next_round:
                return self._relieve(now, sample, name, uses[name], policy.watermarks[name].high)
        return []

    def recall(self, now: int, workloads: Sequence[Workload]) -> list[Eviction]:
        """For when lending is switched off while these still hold lent capacity."""
        return [
            self._note(now, Eviction(workload, "", TURNED_OFF))
            for workload in workloads
            if workload.evictable
            and not self.is_leaving(workload)
            and self._refused.get(workload.id, 0) <= now
        ]

    def forget(self, key: str) -> None:
        """A job that runs again under the same id starts with a clean record."""
        self._evicted.pop(key, None)

    def refused(self, now: int, eviction: Eviction) -> None:
        """The next one is tried at once, and this one again later."""
        self._evicted.pop(eviction.workload.id, None)
        self._refused[eviction.workload.id] = now + (
            REFUSAL_PAUSE // 10 if eviction.urgent else REFUSAL_PAUSE
        )
        self._next_round = now

    def _lend(self, sample: Sample, uses: dict[str, Use], policy: Policy) -> None:
        tripped = [NAMES[name] for name, alarm in self._alarms.items() if alarm.tripped]
        self.lent, self.paused = NOTHING, ""
        if Control.EVICTION in policy.controls and tripped:
            self.paused = f"{' and '.join(tripped)} use went over the high watermark, and has not settled"
        elif Control.LENDING in policy.controls:
            self.lent = {
                LENT[name]: predictor.lendable(uses[name].capacity, policy, sample.promised.get(name, 0))
                for name, predictor in self._predictors.items()
            }

    def _evict_at_once(self, now: int, sample: Sample, need: int) -> list[Eviction]:
        candidates = []
        for each in sample.borrowers:
            at, urgently = self._evicted.get(each.workload.id, (0, False))
            if urgently:
                need -= each.memory if now - at < TIME_TO_DIE else 0
            elif each.workload.evictable and each.workload.id not in self._refused:
                # One that is leaving anyway is only hurried.
                priority = -(2**32) if self.is_leaving(each.workload) else each.workload.priority
                candidates.append(Candidate(each.workload.id, priority, each.memory, each.work))
        detail = f"only {format_amount(MEMORY, max(0, sample.available))} is left"
        return self._evictions(now, sample, choose_victims(candidates, need), MEMORY, detail, urgent=True)

    def _relieve(self, now: int, sample: Sample, name: str, use: Use, high: int) -> list[Eviction]:
        need, candidates = use.over(high), []
        for each in sample.borrowers:
            amount = each.cpu if name == VCORE else each.memory
            if self.is_leaving(each.workload):
                need -= amount
            elif each.workload.evictable and each.workload.id not in self._refused:
                candidates.append(Candidate(each.workload.id, each.workload.priority, amount, each.work))
        victims = choose_victims(candidates, need)
        if sum(victim.use for victim in victims) < need:
            # Online use alone is too high. It may yet fall, so the work is taken a little at a time.
            victims = [min(victims, key=lambda each: (each.priority, each.work))] if victims else []
        if victims:
            self._next_round = now + self._pace.between_evictions
        percent = (use.online + use.offline) * 100 // max(1, use.capacity)
        detail = f"use is {percent}%, and the high watermark is {high}%"
        return self._evictions(now, sample, victims, name, detail, urgent=False)

    def _evictions(
        self, now: int, sample: Sample, victims: list[Candidate], name: str, detail: str, urgent: bool
    ) -> list[Eviction]:
        workloads = {each.workload.id: each.workload for each in sample.borrowers}
        cause = f"{NAMES[name]} resource pressure: {detail}"
        return [self._note(now, Eviction(workloads[v.id], NAMES[name], cause, urgent)) for v in victims]

    def _note(self, now: int, eviction: Eviction) -> Eviction:
        self._evicted[eviction.workload.id] = now, eviction.urgent
        return eviction

    def is_leaving(self, workload: Workload) -> bool:
        return workload.leaving or workload.id in self._evicted
