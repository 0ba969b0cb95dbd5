"""Fills a ledger with finished applications, through the code that a server writes with."""

import gc
import hashlib
import random
import shutil
import sys
from pathlib import Path

from fairfill.ledger import schema
from fairfill.ledger.database import FILE_NAME
from fairfill.ledger.store import Ledger
from fairfill.model.durations import DAY, SECOND
from fairfill.model.records import AppRecord, AppState, Interval, Journal, Measurement, Outcome
from fairfill.model.resources import GPU
from fairfill.model.specs import AppSpec, TaskSpec

USERS = 1000
# The million are all submitted in October 2026, and a day either side of it.
MILLION_MONTH = "2026-10"
_MILLION_END = 1793577600 * SECOND

_SIZES = [
    {"vcore": 250 << cores, "memory": 2**30 << memory, "pods": 1, **({GPU: 1} if cores == 4 else {})}
    for cores in range(5)
    for memory in range(4)
]


def seed(
    state: Path, count: int, end: int, days: int = 30, users: int = USERS, url: str | None = None
) -> None:
    """`count` applications, spread over the days before `end`, of `user-0` on, in `root.org0.team0` on."""
    rng = random.Random(count)
    with Ledger.open(state, url) as ledger:
        ledger.take_over()
        if url is None:  # A server writes less at a time, and has no need of so large a cache.
            ledger.database.outside_transaction("PRAGMA cache_size = -1000000")
        for first in range(0, count, 50_000):
            numbers = range(first, min(count, first + 50_000))
            journals = [
                _application(rng, number, end - days * DAY * (count - number) // count, end, users)
                for number in numbers
            ]
            ledger.write(journals, [_measure(rng, each.intervals[0]) for each in journals[::10]])
            ledger.roll_up(most=len(journals))


def seed_million(state: Path) -> None:
    """Copies in a million applications, which are made once and kept in `.tools`."""
    recipe = b"".join(Path(file).read_bytes() for file in (__file__, schema.__file__))
    home = Path(__file__).parents[1] / ".tools" / "million"
    kept = home / hashlib.sha256(recipe).hexdigest()[:12]
    if not kept.exists():
        print("Seeding a million applications, for this run and later ones...", file=sys.stderr, flush=True)
        shutil.rmtree(home, ignore_errors=True)
        gc.disable()  # It finds nothing here, and takes a third of the time.
        seed(home / "unfinished", 1_000_000, _MILLION_END, days=33)
        gc.enable()
        (home / "unfinished").rename(kept)
    state.mkdir(0o700, exist_ok=True)
    shutil.copy(kept / FILE_NAME, state)


def _application(rng: random.Random, number: int, submitted: int, latest: int, users: int) -> Journal:
    user = int(users * rng.random() ** 2)  # A few people submit much of the work.
    team = user % 50
    start = min(latest, submitted + int(rng.expovariate(1 / 60) * SECOND))
    end = min(latest, start + int(rng.lognormvariate(6, 2) * SECOND))
    luck = rng.random()
    outcome = Outcome.FAILED if luck < 0.05 else Outcome.PREEMPTED if luck < 0.07 else Outcome.SUCCEEDED
    state = AppState.COMPLETED if outcome is Outcome.SUCCEEDED else AppState.FAILED

    name, labels = f"batch-{number}", {"project": f"project-{rng.randrange(20)}", "team": f"team{team}"}
    spec = AppSpec(name, f"user-{user}", submitted, (f"team{team}",), namespace=f"ns{team}", labels=labels)
    task = TaskSpec(f"{name}.0", rng.choice(_SIZES), submitted, f"{name}-0", labels)
    node = rng.randrange(500)
    interval = Interval(submitted, 0, task, f"node-{node}", f"type-{node % 3}", start, end, outcome)
    log = ((submitted, AppState.ACCEPTED), (start, AppState.RUNNING), (end, state))
    record = AppRecord(submitted, spec, f"root.org{team % 5}.team{team}", submitted, state, log, intervals=1)
    record.first_start, record.last_end, record.finished, record.peak = start, end, end, task.resources
    interval.add_to(record.closed_usage, end)
    return Journal(end, [record], [interval])


def _measure(rng: random.Random, interval: Interval) -> Measurement:
    asked = interval.task.resources
    cpu_time = int((interval.end - interval.start) * asked["vcore"] / 1000 * rng.random())
    return Measurement(interval.task.id, interval.end, cpu_time, int(asked["memory"] * rng.random()))
