"""Jobs on disk, readable by the server alone.

jobs/open/ID           a job that is not finished, with its command and environment
jobs/ID/TASK.log       a task's output
jobs/ID/TASK.N.run     its Nth run (see `runs.py`)
jobs/ID/result         the owner and exit status of a finished job
"""

import os
import re
import tempfile
from pathlib import Path

from msgspec import Struct, msgpack

from fairfill.client.jobs import Finished, Submit
from fairfill.local.owners import Owner

_JOB_ID = re.compile(r"job-([0-9]{1,18})")


class JobRecord(Struct, frozen=True):
    id: str
    submitted: int
    owner: Owner
    user: str
    groups: tuple[str, ...]
    request: Submit
    aborted: Finished | None = None  # Set once it is cancelled or refused.


class Result(Struct, frozen=True):
    uid: int
    tasks: int
    finished: Finished


class JobStore:
    """`save` and `close` wait for the disk, so they belong in a thread."""

    def __init__(self, state: Path) -> None:
        self._root = state / "jobs"
        self._open = self._root / "open"
        for folder in (self._root, self._open):
            folder.mkdir(mode=0o700, exist_ok=True)
            _sync(folder.parent)
        self._last = max(map(_number, os.listdir(self._root)))

    def new_id(self) -> str:
        self._last += 1
        self.folder(f"job-{self._last}").mkdir(mode=0o700)
        return f"job-{self._last}"

    def folder(self, job_id: str) -> Path:
        return self._root / job_id

    def save(self, job: JobRecord) -> None:
        _sync(self._root)
        _write(self._open / job.id, job)

    def close(self, job_id: str, result: Result) -> None:
        """Keep the result, and forget the command and environment."""
        _write(self.folder(job_id) / "result", result)
        (self._open / job_id).unlink(missing_ok=True)

    def open_jobs(self) -> list[JobRecord]:
        jobs = []
        for name in sorted(os.listdir(self._open), key=_number):
            if _number(name):
                jobs.append(msgpack.decode((self._open / name).read_bytes(), type=JobRecord))
                self._last = max(self._last, _number(name))
                self.folder(name).mkdir(mode=0o700, exist_ok=True)
            else:
                (self._open / name).unlink()  # Half written when a server was killed.
        return jobs

    def result(self, job_id: str) -> Result | None:
        path = self.folder(job_id) / "result"
        return msgpack.decode(path.read_bytes(), type=Result) if _number(job_id) and path.exists() else None


def _number(name: str) -> int:
    match = _JOB_ID.fullmatch(name)
    return int(match[1]) if match else 0


def _write(path: Path, content: Struct) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(msgpack.encode(content))
            file.flush()
            os.fsync(file)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
    _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
