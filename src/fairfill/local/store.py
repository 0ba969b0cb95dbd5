"""Jobs on disk, readable by the server alone.

jobs/open/ID           a job that is not finished, with its command and environment
jobs/aborted           why some of those are to end early
jobs/ID/TASK.log       a task's output
jobs/ID/logged         how much output there has been in all (see `supervision/output.py`)
jobs/ID/TASK.N.run     a task's Nth run (see `runs.py`)
jobs/ID/result         the owner and exit status of a finished job
last-job               the last id, which must not be given again when its folder has gone
"""

import logging
import marshal
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import asdict

from fairfill.client.jobs import Finished, JobOptions, Program
from fairfill.local.owners import Owner

log = logging.getLogger(__name__)

_JOB_ID = re.compile(r"job-([0-9]{1,18})")


class JobRecord(Struct, frozen=True):
    """The program stays on disk, where only the job's own processes read it."""

    id: str
    submitted: int
    uid: int
    user: str
    groups: tuple[str, ...]
    request: JobOptions
    size: int  # Of the whole request, in bytes.


class Result(Struct, frozen=True):
    uid: int
    tasks: int
    finished: Finished
    dropped_bytes: int


class JobStore:
    """`save`, `abort`, `close` and `expire` wait for the disk, so they belong in a thread."""

    def __init__(self, state: Path) -> None:
        self._root = state / "jobs"
        self._open = self._root / "open"
        self._last_file = state / "last-job"
        for folder in (self._root, self._open):
            folder.mkdir(mode=0o700, exist_ok=True)
            _sync(folder.parent)
        self._last = max(map(_number, os.listdir(self._root) + os.listdir(self._open)))
        with suppress(FileNotFoundError, ValueError):
            self._last = max(self._last, _number(self._last_file.read_text()))
        aborted = _read(self._root / "aborted", dict[str, Finished]) or {}
        self._aborted = {job_id: why for job_id, why in aborted.items() if self.job_file(job_id).exists()}
        self._turn = threading.Lock()

    def new_id(self) -> str:
        self._last += 1
        job_id = f"job-{self._last}"
        self.folder(job_id).mkdir(mode=0o700)
        with open(os.open(self._last_file, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(job_id)  # Never shorter than the one that it overwrites.
        return job_id

    def was_given(self, job_id: str) -> bool:
        return 0 < _number(job_id) <= self._last

    def folder(self, job_id: str) -> Path:
        return self._root / job_id

    def job_file(self, job_id: str) -> Path:
        return self._open / job_id

    def save(self, job: JobRecord, program: Program, owner: Owner) -> None:
        _sync(self._root)
        command = asdict(program) | asdict(owner)
        _write(self.job_file(job.id), marshal.dumps(msgpack.encode(job)) + marshal.dumps(command))

    def abort(self, job_ids: Iterable[str], why: Finished) -> None:
        """In one write, so a crash leaves all of them aborted or none."""
        with self._turn:
            self._aborted = dict.fromkeys(job_ids, why) | self._aborted
            _write(self._root / "aborted", msgpack.encode(self._aborted))

    def close(self, results: Mapping[str, Result]) -> None:
        """Keep the results, and forget the commands and environments.

        Each new file is a wait for the disk, so equal results are links to one.
        """
        written: dict[Result, Path] = {}
        for job_id, result in results.items():
            path = self.folder(job_id) / "result"
            path.parent.mkdir(mode=0o700, exist_ok=True)  # Somebody may have cleared the logs away.
            if result in written:
                with suppress(OSError):  # The file system has no links, or a crash has left the result.
                    os.link(written[result], path)
                    continue
            _write(path, msgpack.encode(result))
            written[result] = path
        for job_id in results:
            _sync(self.folder(job_id))
        with self._turn:
            for job_id in results:
                self.job_file(job_id).unlink(missing_ok=True)
                self._aborted.pop(job_id, None)

    def expire(self, before: int) -> None:
        """Delete all that is kept of the jobs that finished before then."""
        for name in filter(_number, os.listdir(self._root)):
            with suppress(OSError):
                if self.folder(name).stat().st_mtime_ns < before:
                    try:
                        self.job_file(name).stat()  # `exists` would take a disk's error for a finished job.
                    except FileNotFoundError:
                        shutil.rmtree(self.folder(name))

    def open_jobs(self) -> list[JobRecord]:
        jobs = []
        for name in sorted(os.listdir(self._open), key=_number):
            path = self.job_file(name)
            if not _number(name):
                path.unlink()  # Half written when a server was killed.
                continue
            self.folder(name).mkdir(mode=0o700, exist_ok=True)
            try:
                with path.open("rb") as file:
                    jobs.append(msgpack.decode(marshal.load(file), type=JobRecord))
            except DecodeError, EOFError, TypeError, ValueError:
                log.error("%s is damaged, so that job is given up", path)
                path.unlink()
        return jobs

    def why_aborted(self, job_id: str) -> Finished | None:
        return self._aborted.get(job_id)

    def result(self, job_id: str) -> Result | None:
        return _read(self.folder(job_id) / "result", Result) if _number(job_id) else None


def _number(name: str) -> int:
    match = _JOB_ID.fullmatch(name)
    return int(match[1]) if match else 0


def _read[Stored](path: Path, kind: type[Stored]) -> Stored | None:
    try:
        return msgpack.decode(path.read_bytes(), type=kind)
    except FileNotFoundError, DecodeError:
        return None


def _write(path: Path, content: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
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
