"""What a supervisor is told."""

from typing import TypedDict


class Plan(TypedDict):
    """For one run. It holds nothing that the submitter wrote."""

    task: str
    job_file: str  # Two marshalled values: the server's record, then the `Command`.
    record: str
    log: str
    meter: str
    variables: dict[bytes, bytes]
    writes: list[tuple[str, str]]  # The task's first process writes each value to its file.
    nice: int
    sched_idle: bool
    time_limit: float  # In seconds, as is the grace.
    grace: float


class Command(TypedDict):
    """For a whole job: its `Program` and its `Owner`."""

    command: list[bytes]
    folder: bytes
    environment: dict[bytes, bytes]
    umask: int
    limits: dict[int, tuple[int, int]]
    uid: int
    gid: int
    groups: tuple[int, ...]
