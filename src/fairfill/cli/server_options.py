"""The flags of `fairfill serve` that apply both to one machine and to a cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fairfill.model.durations import parse_duration
from fairfill.model.errors import UserError


class ServerOptions(NamedTuple):
    queues: Path | None
    state: Path
    listen: str
    tls_cert: Path | None
    tls_key: Path | None
    allowed_hosts: Sequence[str]
    anonymous_read: bool
    database: str | None
    prices: Path | None
    keep_tasks: int | None
    adopt_ledger: bool = False


def duration_option(flag: str, text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from None
