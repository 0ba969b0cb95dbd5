"""`fairfill logs`."""

import re
import sys
import time
from typing import Annotated

import typer

from fairfill.cli.submit import JobArgument, StateOption

FOLLOW_SECONDS = 0.1
LONGEST_HELD_LINE = 1024 * 1024
# Colours and progress bars may pass. Other control codes could retitle the reader's terminal, or worse.
_CONTROL = re.compile(r"(\x1b\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def logs(
    job: JobArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")] = False,
    task: Annotated[
        int | None, typer.Option(metavar="INDEX", min=0, max=10**9, help="Only this task, byte for byte.")
    ] = None,
    state: StateOption = None,
) -> None:
    """Print a job's output and errors. With several tasks, each line starts with its task's index.

    \b
    Examples:
      fairfill logs job-17 --follow
      fairfill logs job-17 --task 3 > part3.txt
    """
    from fairfill.client.jobs import Logs, ReadLogs, ask, ask_patiently, job_id
    from fairfill.client.state import ServerSocket

    server = ServerSocket(state)
    request = ReadLogs(job_id(job), task, offsets={})
    answer = ask(server, request, Logs)
    printer = Printer(labelled=task is None and answer.tasks > 1)
    while True:
        for index, piece in answer.pieces.items():
            request.offsets[index] = request.offsets.get(index, 0) + len(piece)
            printer.add(index, piece)
        if not answer.more:
            if answer.finished or not follow:
                return printer.finish()
            time.sleep(FOLLOW_SECONDS)
        answer = (ask_patiently if follow else ask)(server, request, Logs)


class Printer:
    def __init__(self, labelled: bool) -> None:
        self._labelled = labelled
        self._held: dict[int, bytes] = {}  # Unfinished lines, which must not mix with another task's.
        self._terminal = sys.stdout.isatty()

    def add(self, index: int, piece: bytes) -> None:
        if self._labelled:
            *lines, rest = (self._held.pop(index, b"") + piece).split(b"\n")
            if len(rest) > LONGEST_HELD_LINE:
                lines.append(rest)
            elif rest:
                self._held[index] = rest
            piece = b"".join(b"[%d] %s\n" % (index, line) for line in lines)
        if self._terminal:
            text = piece.decode(errors="replace")
            piece = _CONTROL.sub(lambda code: code[1] or f"\\x{ord(code[0]):02x}", text).encode()
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()

    def finish(self) -> None:
        for index in sorted(self._held):
            self.add(index, b"\n")
        if self._terminal:
            sys.stdout.buffer.write(b"\x1b[0m")
