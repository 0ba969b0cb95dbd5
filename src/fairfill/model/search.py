"""Which applications a caller asks for, and in what order. Live and finished ones follow the same rules."""

from enum import StrEnum

from msgspec import Struct

from fairfill.model.records import AppRecord, AppState
from fairfill.model.specs import AppSpec

# Where an application stands in a sorted list: the sorted value, then its run.
Position = tuple[int, int]


class AppFilter(Struct, frozen=True):
    """Every condition that is set must hold."""

    states: frozenset[AppState] = frozenset()  # Any of them.
    user: str | None = None
    group: str | None = None
    namespace: str | None = None
    queue: str | None = None  # A full path, in any case.
    subtree: bool = True  # Whether the queues below `queue` count.
    # It existed at some moment of [since, until), between its submission and its finish.
    since: int | None = None
    until: int | None = None
    search: str | None = None  # Part of its id or of its `name` label, in any case.

    def matches(self, record: AppRecord) -> bool:
        spec = record.spec
        return (
            (not self.states or record.state in self.states)
            and self.user in (None, spec.user)
            and self.group in (None, *spec.groups)
            and self.namespace in (None, spec.namespace)
            and (self.queue is None or self._holds_queue(self.queue.lower(), record.queue.lower()))
            and (self.since is None or record.finished is None or record.finished >= self.since)
            and (self.until is None or record.submitted < self.until)
            and (not self.search or self.search.lower() in searched_text(spec))
        )

    def _holds_queue(self, asked: str, path: str) -> bool:
        return path == asked or (self.subtree and path.startswith(f"{asked}."))


EVERYTHING = AppFilter()


class Sort(StrEnum):
    SUBMITTED = "submissionTime"
    FINISHED = "finishedTime"
    WAIT = "waitTime"
    ELAPSED = "elapsedTime"

    def position(self, record: AppRecord, now: int) -> Position:
        match self:
            case Sort.SUBMITTED:
                value = record.submitted
            case Sort.FINISHED:
                value = now if record.finished is None else record.finished
            case Sort.WAIT:
                value = record.wait_time(now)
            case Sort.ELAPSED:
                value = record.elapsed_time(now)
        return value, record.run


def searched_text(spec: AppSpec) -> str:
    """Cut short and cleaned, so that the ledger can index it."""
    return f"{spec.id[:300]} {spec.labels.get('name', '')[:100]}".lower().replace("\0", " ")


def lineage(queue: str) -> list[str]:
    """`root`, `root.a` and `root.a.b`, for the last of these."""
    names = queue.split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]
