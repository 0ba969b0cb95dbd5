"""A task's log. No job may fill the disk, which also holds the ledger and everybody's jobs."""

import fcntl
import os
from contextlib import suppress

# Or a tenth of the disk, if that is less. A job's logs may take half of what is free beyond this.
RESERVED_BYTES = 1024**3
TAIL_BYTES = 64 * 1024


class Log:
    """Past the job's share it holds the latest output back, since the end says why a task failed."""

    def __init__(self, path: str, meter: str) -> None:
        self.dropped_bytes = 0
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._meter = os.open(
            meter, os.O_RDWR | os.O_CREAT, 0o600
        )  # How much all the job's tasks have logged.
        self._tail = b""
        self._gap = 0  # Dropped just before the tail.

    def add(self, piece: bytes) -> None:
        free, reserved = self._disk()
        if self._logged() + len(self._tail) + len(piece) <= free - reserved:
            self.flush()
            self._write(piece)
            return
        held = self._tail + piece
        self._tail = held[-TAIL_BYTES:]
        if excess := len(held) - len(self._tail):
            if not self._gap:
                self._note("this job's logs have used their share of the disk, so output is being dropped")
            self._gap += excess
            self.dropped_bytes += excess

    def flush(self) -> None:
        if self._gap:
            self._note(f"{self._gap:,} bytes were dropped here")
        if self._tail:
            self._write(self._tail)
        self._tail, self._gap = b"", 0

    def _note(self, text: str) -> None:
        self._append(f"\n[fairfill: {text}]\n".encode())

    def _write(self, output: bytes) -> None:
        self.dropped_bytes += len(output) - self._append(output)

    def _append(self, content: bytes) -> int:
        """Returns how much was written. Tails and notes may use the reserve, but not the last of it."""
        written = 0
        with suppress(OSError):
            free, reserved = self._disk()
            if free > reserved // 4:
                written = os.write(self._file, content)
                fcntl.flock(self._meter, fcntl.LOCK_EX)
                try:
                    os.pwrite(self._meter, (self._logged() + written).to_bytes(8), 0)
                finally:
                    fcntl.flock(self._meter, fcntl.LOCK_UN)
        return written

    def _logged(self) -> int:
        return int.from_bytes(os.pread(self._meter, 8, 0))

    def _disk(self) -> tuple[float, int]:
        disk = os.fstatvfs(self._file)
        free = disk.f_bavail * disk.f_frsize if disk.f_blocks else float("inf")  # Some have no size.
        return free, min(RESERVED_BYTES, disk.f_blocks * disk.f_frsize // 10)
