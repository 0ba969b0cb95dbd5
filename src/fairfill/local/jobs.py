"""A job in the server's memory: what the core is told about it, and what its runs' endings mean."""

import asyncio
import os
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fairfill.client.jobs import Finished, dropped_output
from fairfill.config.builtin import account_tags
from fairfill.local.runs import RUN_VARIABLE, Ending, Run, Stop, log_path
from fairfill.local.store import JobRecord
from fairfill.model.durations import format_duration
from fairfill.model.events import Ended
from fairfill.model.queues import ROOT
from fairfill.model.records import Outcome
from fairfill.model.resources import GPU, LENT, MEMORY, PODS, VCORE, format_amount
from fairfill.model.specs import AppSpec, GangSpec, TaskGroup, TaskSpec

GANG_GROUP = "tasks"
# As a shell and timeout(1) report them.
TIMED_OUT, NOT_STARTED, SIGNALLED = 124, 126, 128
TERMINATED = SIGNALLED + signal.SIGTERM

DISPLACED = (Stop.PREEMPTED, Stop.EVICTED)
_OUTCOMES = {
    Stop.CANCELLED: Outcome.DELETED,
    Stop.PREEMPTED: Outcome.PREEMPTED,
    Stop.EVICTED: Outcome.EVICTED,
    Stop.SHUTDOWN: Outcome.LOST,
    Stop.LOST: Outcome.LOST,
}


class Job:
    def __init__(self, record: JobRecord, folder: Path, aborted: Finished | None = None) -> None:
        self.record = record
        self.id = record.id
        self.request = request = record.request
        self.folder = folder
        self.aborted = aborted  # Set once it is cancelled or refused.
        self.runs: dict[int, Run] = {}  # By task index, like those below.
        self.past_runs: Counter[int] = Counter()
        self.done: dict[int, Finished] = {}
        self.log_sizes: dict[int, int] = {}  # At the end of the last run.
        self.displaced: list[Ended] = []  # A gang's members go back to the queue together.
        self.dropped_bytes = 0
        self.saving = asyncio.Lock()
        self.closing = False
        self.finished: asyncio.Future[Finished] = asyncio.get_running_loop().create_future()

        sizes = {VCORE: request.millicores, MEMORY: request.memory, GPU: request.gpus, PODS: 1}
        self.resources = {
            LENT.get(name, name) if request.offline else name: size for name, size in sizes.items() if size
        }
        self.app = AppSpec(
            self.id,
            record.user,
            record.submitted,
            groups=record.groups,
            queue=_full_name(request.queue),
            tags=account_tags(record.user),
            labels=request.labels,
            gang=GangSpec((TaskGroup(GANG_GROUP, request.tasks),), timeout=None) if request.gang else None,
            sealed=True,
        )

    def task_id(self, index: int) -> str:
        return f"{self.id}.{index}"

    def task(self, index: int) -> TaskSpec:
        return TaskSpec(
            self.task_id(index),
            self.resources,
            self.record.submitted,
            name=self.task_id(index),
            labels=self.request.labels,
            priority=self.request.priority,
            time_limit=self.request.time_limit,
            group=GANG_GROUP if self.request.gang else "",
        )

    def variables(self, index: int, run: Run) -> dict[bytes, bytes]:
        told = {
            "FAIRFILL_JOB_ID": self.id,
            "FAIRFILL_TASK_INDEX": index,
            "FAIRFILL_TASK_COUNT": self.request.tasks,
            "FAIRFILL_RERUN": run.number,
            RUN_VARIABLE: run.id,
            "CUDA_VISIBLE_DEVICES": ",".join(run.booking.gpus),
        }
        return {name.encode(): os.fsencode(str(value)) for name, value in told.items()}

    def note_ending(self, index: int, run: Run, ending: Ending, out_of_memory: bool = False) -> Ended:
        """Count the run, and the task as done unless it is to run again."""
        began = ending.exit_code is not None or ending.stop is Stop.LOST
        self.past_runs[index] = run.number + began
        self.dropped_bytes += ending.dropped_bytes
        with suppress(OSError):
            self.log_sizes[index] = os.stat(log_path(self.folder, index)).st_size
        status, detail = self._explain(ending, out_of_memory)
        if ending.stop is Stop.CANCELLED and not self.aborted:  # A full disk had no room for the note of it.
            self.aborted = Finished(TERMINATED, ending.detail, cancelled=True)
        again = ending.stop in DISPLACED and self.past_runs[index] <= self.request.reruns
        if ending.stop in DISPLACED and not again:
            detail += f"; not run again, as --reruns is {self.request.reruns}"
        again = again and not self.aborted
        if not again:
            self.done[index] = Finished(status, detail)
        if ending.dropped_bytes:
            detail = "; ".join(filter(None, [detail, dropped_output(ending.dropped_bytes)]))
        outcome = _OUTCOMES.get(ending.stop, Outcome.FAILED if status else Outcome.SUCCEEDED)
        code = None if ending.exit_code is None else _exit_status(ending.exit_code)
        at = max(ending.at, run.booking.start)
        return Ended(self.task_id(index), at, outcome, detail, code, ending.stop is Stop.LOST, again)

    def _explain(self, ending: Ending, out_of_memory: bool) -> tuple[int, str]:
        code = ending.exit_code or 0
        status = _exit_status(code)
        match ending.stop:
            case Stop.NONE if not status:
                return 0, ""
            case Stop.NONE if out_of_memory:
                asked = format_amount(MEMORY, self.request.memory)
                return status, "ran out of memory" + (f" (--memory {asked})" if self.request.memory else "")
            case Stop.NONE if code < 0:
                return status, f"killed by signal {-code} ({signal.strsignal(-code)})"
            case Stop.NONE:
                return status, f"exited with status {status}"
            case Stop.TIMEOUT:
                return TIMED_OUT, f"reached its time limit of {format_duration(self.request.time_limit or 0)}"
            case Stop.SHUTDOWN:
                return status or TERMINATED, "its supervisor was told to stop, as when the machine shuts down"
            case Stop.LOST:
                return SIGNALLED + signal.SIGKILL, "the machine went down, or its supervisor was killed"
            case Stop.UNSTARTED:
                return NOT_STARTED, f"could not be started: {ending.detail}"
            case _:
                return status or TERMINATED, ending.detail

    def result(self) -> Finished | None:
        """Once nothing runs or waits: the status of the first task that failed."""
        if self.runs or not (self.aborted or len(self.done) == self.request.tasks):
            return None
        if self.aborted:
            return self.aborted
        failed = sorted(index for index, end in self.done.items() if end.exit_status)
        first = self.done[failed[0] if failed else 0]
        notes = [first.message] if failed else []
        if failed and self.request.tasks > 1:
            notes = [
                f"{len(failed)} of {self.request.tasks} tasks failed",
                f"task {failed[0]}: {first.message}",
            ]
        if self.dropped_bytes:
            notes.append(dropped_output(self.dropped_bytes))
        return Finished(first.exit_status, "; ".join(notes))


def _exit_status(exit_code: int) -> int:
    return exit_code if exit_code >= 0 else SIGNALLED - exit_code


def _full_name(queue: str) -> str:
    """`a.b` means `root.a.b`. A single name is left to the placement rules, which may give it a parent."""
    return f"{ROOT}.{queue}" if "." in queue and not queue.lower().startswith(f"{ROOT}.") else queue
