"""Opens whatever holds past work: an SWF log, a state folder, or a ledger."""

from pathlib import Path

from fairfill.config.problems import ConfigError, Problem
from fairfill.model.errors import UserError
from fairfill.replay.history import read_history
from fairfill.replay.swf import read_swf
from fairfill.replay.workload import Workload
lazy from fairfill.ledger.store import Ledger  # SQLAlchemy is slow to import, and a log does not need it.

_SQLITE = b"SQLite format 3\0"


def read_trace(trace: str) -> Workload:
    path, url = Path(trace), trace if "://" in trace else None
    if url is None and not path.is_dir():
        try:
            with path.open("rb") as file:
                if not file.peek(len(_SQLITE)).startswith(_SQLITE):
                    return read_swf(file, trace)
        except OSError as error:
            raise ConfigError(Problem(trace, cause=f"cannot be read: {error.strerror}")) from None

    with Ledger.open(path, url, create=False) as ledger:
        workload = read_history(ledger.history())
    if not workload.jobs:
        raise UserError(f"{'the database' if url else trace}: no application has run and finished yet")
    return workload
