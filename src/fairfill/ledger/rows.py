"""How the model's records become rows, and come back."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace
from sqlalchemy import ColumnElement, select

from fairfill.ledger.schema import account_terms
from fairfill.model.durations import NEVER
from fairfill.model.records import AppRecord, Interval, UsageKind
from fairfill.model.search import AppFilter, lineage, searched_text
from fairfill.model.specs import TaskGroup, TaskSpec
from fairfill.model.usage import AccountFilter

_OWN_QUEUE = "own queue"
_QUEUE_TERMS = {"queue": "subtree", _OWN_QUEUE: "queue"}


class Account(Struct, frozen=True, gc=False):
    user: str
    groups: tuple[str, ...]
    queue: str
    namespace: str

    def pooled(self) -> Account:
        """Stands for everybody in its queue and namespace."""
        return Account("", (), self.queue, self.namespace)


class Shape(Struct, frozen=True, array_like=True, gc=False):
    kind: UsageKind
    instance_type: str
    resources: dict[str, int]


class Measured(Struct, frozen=True, gc=False):
    at: int  # When it was last measured.
    cpu_time: int
    peak_memory: int


class TaskRecord(Struct, frozen=True):
    interval: Interval
    measured: Measured | None


_encode = json.Encoder(enc_hook=dict).encode
decode_record = json.Decoder(AppRecord).decode
decode_interval = json.Decoder(Interval).decode
decode_account = json.Decoder(Account).decode
decode_shape = lru_cache(maxsize=4096)(json.Decoder(Shape).decode)


def encode(value: object) -> str:
    return _encode(value).decode()


def digest(text: str) -> int:
    """A key for text that may be too long to index, or hold characters that PostgreSQL refuses."""
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest(), signed=True)


def account_of(record: AppRecord) -> Account:
    spec = record.spec
    return Account(spec.user, spec.groups, record.queue, spec.namespace)


@lru_cache(maxsize=16384)
def account_rows(account: Account) -> tuple[tuple[int, str], list[tuple[int, int]]]:
    """Its row of `accounts`, and its rows of `account_terms`."""
    text = encode(account)
    key = digest(text)
    terms = {
        f"user:{account.user}",
        f"namespace:{account.namespace}",
        f"queue:{account.queue.lower()}",
        *(f"group:{group}" for group in account.groups),
        *(f"subtree:{queue}" for queue in lineage(account.queue.lower())),
    }
    return (key, text), [(digest(term), key) for term in terms]


def accounts_of(where: AppFilter) -> AccountFilter:
    queue = "queue" if where.subtree else _OWN_QUEUE
    asked = {"user": where.user, "group": where.group, "namespace": where.namespace, queue: where.queue}
    return {name: [value] for name, value in asked.items() if value is not None}


def account_conditions(column: ColumnElement[int], where: AccountFilter) -> list[ColumnElement[bool]]:
    """What makes an account column pass the filter."""
    matches = []
    for name, values in where.items():
        kind = _QUEUE_TERMS.get(name, name)
        terms = [digest(f"{kind}:{value.lower() if name in _QUEUE_TERMS else value}") for value in values]
        matches.append(select(account_terms.c.account).where(account_terms.c.term.in_(terms)))
    if not matches:
        return []
    return [column.in_(matches[0].intersect(*matches[1:]) if matches[1:] else matches[0])]


def application_row(record: AppRecord, account: int) -> tuple[Any, ...]:
    if gang := record.spec.gang:
        gang = replace(gang, groups=tuple(map(_without_rules, gang.groups)))
        record = replace(record, spec=replace(record.spec, gang=gang))
    finished = record.finished
    return (
        record.run,
        account,
        record.state.value,
        record.submitted,
        record.first_start,
        finished,
        None if finished is None else record.wait_time(finished),
        None if finished is None else record.elapsed_time(finished),
        False,
        digest(record.spec.id),
        searched_text(record.spec),
        _encode(record).decode(),
        None,
    )


def interval_rows(interval: Interval, account: int) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Its rows of `intervals` and of `details`."""
    task, run, number = interval.task, interval.run, interval.number
    if task.node_filter is not None or task.neighbour_rules is not None:
        interval = replace(interval, task=_without_rules(task))
    end = None if interval.end is None else max(interval.start, interval.end)
    shape = _encode((interval.kind, interval.instance_type, task.resources)).decode()
    span = (interval.start, end, interval.estimated, task.time_limit and min(task.time_limit, NEVER))
    return (
        (run, number, account, digest(task.id), *span, False, shape, None, None, None),
        (run, number, end, _encode(interval).decode()),
    )


def task_record(detail: str, measured_at: int | None, cpu_time: int, peak_memory: int) -> TaskRecord:
    measured = None if measured_at is None else Measured(measured_at, cpu_time, peak_memory)
    return TaskRecord(decode_interval(detail), measured)


def in_chunks[T](values: Iterable[T]) -> Iterator[Sequence[T]]:
    """Few enough at a time for the parameters of one statement."""
    listed = list(values)
    return (listed[start : start + 2000] for start in range(0, len(listed), 2000))


def _without_rules[Ruled: (TaskSpec, TaskGroup)](spec: Ruled) -> Ruled:
    # These are the driver's own objects, and it reads them afresh after a restart.
    return replace(spec, node_filter=None, neighbour_rules=None)
