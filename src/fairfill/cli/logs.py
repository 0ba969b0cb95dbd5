"""`fairfill logs`."""

import codecs
import re
import sys
from typing import Annotated

import typer

from fairfill.cli.submit import JobArgument, StateOption, tell
lazy from fairfill.client.jobs import (
    AwaitOutput,
    Done,
    Logs,
    ReadLogs,
    ask,
    ask_patiently,
    dropped_output,
    job_id,
)
lazy from fairfill.client.state import ServerSocket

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
    server = ServerSocket(state)
    name = job_id(job)
    offsets: dict[int, int] = {}
    answer = start = ask(server, ReadLogs(name, task), Logs)  # `start` began this pass over the tasks.
    printer = Printer(labelled=task is None and answer.tasks > 1)
    ask_again = ask_patiently if follow else ask
    while True:
        for index, piece in answer.pieces.items():
            offsets[index] = offsets.get(index, 0) + len(piece)
            printer.add(index, piece)
        if answer.more_from is not None:
            answer = ask_again(server, ReadLogs(name, task, offsets, answer.more_from), Logs)
        elif follow and start.mark:
            ask_again(server, AwaitOutput(name, start.mark), Done)
            answer = start = ask_again(server, ReadLogs(name, task, offsets), Logs)
        else:
            break
    printer.finish()
    if answer.dropped_bytes:
        tell(f"{name}: {dropped_output(answer.dropped_bytes)}")


class Printer:
    def __init__(self, labelled: bool) -> None:
        self._labelled = labelled
        self._held: dict[int, bytes] = {}  # Unfinished lines, which must not mix with another task's.
        self._terminal = sys.stdout.isatty()
        self._decoder = codecs.getincrementaldecoder("utf-8")(
            "replace"
        )  # A piece may end inside a character.

    def add(self, index: int, piece: bytes) -> None:
        if self._labelled:
            piece = self._held.pop(index, b"") + piece
            lines, newline, rest = piece.rpartition(b"\n")
            if len(rest) > LONGEST_HELD_LINE:
                lines, newline = piece, b"\n"
            elif rest:
                self._held[index] = rest
            label = b"[%d] " % index
            piece = b"".join((label, lines.replace(b"\n", b"\n" + label), newline)) if newline else b""
        if self._terminal:
            text = self._decoder.decode(piece)
            piece = _CONTROL.sub(lambda code: code[1] or f"\\x{ord(code[0]):02x}", text).encode()
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()

    def finish(self) -> None:
        for index in sorted(self._held):
            self.add(index, b"\n")
        if self._terminal:
            sys.stdout.buffer.write(self._decoder.decode(b"", final=True).encode() + b"\x1b[0m")
