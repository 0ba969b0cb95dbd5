"""What `fairfill serve` may be told about this machine."""

from pathlib import Path

from msgspec import Struct

from fairfill.client.sizes import parse_cpu, parse_memory
from fairfill.model.durations import DAY, SECOND
from fairfill.model.resources import MEMORY, VCORE, Resources


class LocalSettings(Struct, frozen=True):
    capacity: Resources = {}  # Offered in place of what the machine has.
    grace: int = 10 * SECOND  # From SIGTERM to SIGKILL.
    agent_config: Path | None = None
    keep_logs: int = 30 * DAY  # From the end of a job.


def parse_capacity(cpu: str | None, memory: str | None) -> Resources:
    return {
        **({} if cpu is None else {VCORE: parse_cpu(cpu)}),
        **({} if memory is None else {MEMORY: parse_memory(memory)}),
    }
