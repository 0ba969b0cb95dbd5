"""Reads the Standard Workload Format of the Parallel Workloads Archive, plain or gzipped."""

import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterator
from functools import lru_cache, partial

from fairfill.config.problems import ConfigError, Problem, quoted
from fairfill.model.durations import DAY, SECOND
from fairfill.model.resources import VCORE, Resources
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec
from fairfill.replay.workload import Job, Work, Workload

MAX_BYTES = 512 * 2**20
MAX_LINES = 5_000_000
MAX_LINE_LENGTH = 4096
MAX_SECONDS = 100 * 365 * DAY // SECOND
MAX_PROCESSORS = 10**9
_FIELDS = 18
_HEADER = re.compile(r";\s*(MaxProcs|MaxNodes|UnixStartTime)\s*:\s*([0-9][0-9,]{0,12})(?!\S)", re.IGNORECASE)
_JOB_LINE = "a job is 18 numbers separated by blanks, and a comment starts with ;"


def read_swf(file: io.BufferedReader, name: str) -> Workload:
    header: dict[str, int] = {}
    jobs: dict[str, Job] = {}
    skipped = submitted = width = 0
    for number, line in _lines(file, name):
        text = line.strip().removeprefix("\ufeff")  # Logs that were joined have a byte order mark each.
        if not text or text[0] in ";#":
            if entry := _HEADER.match(text):
                header.setdefault(entry[1].lower(), int(entry[2].replace(",", "")))
            continue
        try:
            texts = text.partition(";")[0].split()
            width = width or len(texts)
            if len(texts) > max(width, _FIELDS):
                raise ValueError(f"has {len(texts)} fields, but the first job has {width}; {_JOB_LINE}")
            if len(texts) < width and not line.endswith("\n"):
                raise ValueError(f"is cut short after {len(texts)} of {width} fields; remove the line")
            fields = _numbers(texts)
            epoch = header.setdefault("unixstarttime", 0)  # A later line must not shift only some jobs.
            # The format keeps jobs in order of submission, so an unknown time is that of the job before.
            if fields[1] >= 0:
                submitted = _time(epoch + fields[1], "field 2, the submit time")
            if fields[3] <= 0 or fields[4] <= 0:
                skipped += 1
                continue
            job_id = f"job-{fields[0]:.0f}"
            job_id = f"{job_id}-line-{number}" if job_id in jobs else job_id
            jobs[job_id] = _job(job_id, submitted, fields)
        except ValueError as error:
            raise ConfigError(Problem(name, number, cause=str(error))) from None
    if not jobs and not skipped:
        raise ConfigError(Problem(name, cause="holds no jobs", fix=_JOB_LINE))

    cores, note = 1000 * (header.get("maxprocs") or header.get("maxnodes", 0)), ""
    if not cores:
        cores = max((job.work[0].task.resources[VCORE] for job in jobs.values()), default=1000)
        note = f"The log has no MaxProcs line, so the pool is as large as its largest job ({cores // 1000})."
    in_order = sorted(jobs.values(), key=lambda job: job.app.submitted)
    return Workload(in_order, skipped, [NodeSpec("pool", {VCORE: cores})], note, from_log=True)


def _lines(file: io.BufferedReader, name: str) -> Iterator[tuple[int, str]]:
    data = _unpacked(file, name)
    text = io.TextIOWrapper(io.BytesIO(data), encoding=json.detect_encoding(data), errors="replace")
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH + 1), ""), 1):
        if "\0" in line:
            fix = "give an SWF log, plain or gzipped, or a state folder"
            raise ConfigError(Problem(name, number, cause="is not text", fix=fix))
        if len(line) > MAX_LINE_LENGTH:
            raise ConfigError(
                Problem(name, number, cause=f"passes the limit of {MAX_LINE_LENGTH:,} characters")
            )
        yield number, line


def _unpacked(file: io.BufferedReader, name: str) -> bytes:
    """The whole text comes first, because it is a tenth the size of its jobs, and far quicker to measure."""
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    whole, lines = io.BytesIO(), 0
    try:
        while chunk := stream.read(2**20):
            lines += chunk.count(b"\n") or chunk.count(b"\r")
            if lines > MAX_LINES or whole.tell() + len(chunk) > MAX_BYTES:
                cause = f"passes the limit of {MAX_LINES:,} lines or {MAX_BYTES // 2**20} MiB"
                raise ConfigError(Problem(name, cause=cause, fix="replay a part of it"))
            whole.write(chunk)
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(Problem(name, cause=f"is damaged or cut short: {error}")) from None
    return whole.getvalue()


def _numbers(texts: list[str]) -> list[float]:
    """Fields that are missing from the end count as unknown."""
    fields = []
    for text in texts:
        try:
            fields.append(float(text))
        except ValueError:
            raise ValueError(f"{quoted(text)} is not a number; {_JOB_LINE}") from None
    if not math.isfinite(sum(fields)):
        raise ValueError(f"holds a number that is not finite; {_JOB_LINE}")
    if len(fields) < 5:
        raise ValueError(f"has only {len(fields)} fields; {_JOB_LINE}")
    return fields + [-1] * (_FIELDS - len(fields))


def _time(seconds: float, what: str) -> int:
    if seconds > MAX_SECONDS:
        raise ValueError(f"{what}, is past the limit of 100 years; times are in seconds")
    return int(seconds) * SECOND + round(seconds % 1 * 10**6) * 1000


def _job(job_id: str, submitted: int, fields: list[float]) -> Job:
    run_time = _time(fields[3], "field 4, the run time")
    # Some logs write "no limit" as the largest number that fits.
    limit = max(run_time, _time(fields[8], "")) if 0 < fields[8] <= MAX_SECONDS else None
    user, groups, tags, queue = _owner(fields[11], fields[12], fields[14])
    app = AppSpec(job_id, user, submitted, groups, queue, tags["namespace"], tags, sealed=True)
    task = TaskSpec(job_id, _size(fields[4]), submitted, time_limit=limit)
    return Job(app, (Work(task, run_time),))


@lru_cache(maxsize=4096)
def _owner(user: float, group: float, queue: float) -> tuple[str, tuple[str, ...], dict[str, str], str]:
    team = f"group{group:.0f}" if group >= 0 else "nogroup"
    name = f"user{user:.0f}" if user >= 0 else "nobody"
    return name, (team,), {"namespace": team}, f"queue{queue:.0f}" if queue >= 0 else ""


@lru_cache(maxsize=4096)
def _size(processors: float) -> Resources:
    if processors > MAX_PROCESSORS or processors % 1:
        raise ValueError(f"field 5, the processors, must be a whole number up to {MAX_PROCESSORS:,}")
    return {VCORE: int(processors) * 1000}
