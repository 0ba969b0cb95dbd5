"""The configuration in force, which changes whole or not at all."""

import asyncio
import errno
import fcntl
import logging
import signal
import stat
from collections.abc import Callable
from pathlib import Path

from fairfill.config.builtin import KUBERNETES
from fairfill.config.loading import BUILT_IN, LoadedConfig, load_config
from fairfill.config.partitions import DEFAULT
from fairfill.config.problems import ConfigError, Problem

log = logging.getLogger(__name__)

# NFS reports every file as open for writing, so that sign is believed only for so many looks.
_LOOKS_AT_AN_OPEN_FILE = 120


class LiveConfig:
    def __init__(self, initial: LoadedConfig) -> None:
        self.current = initial
        self.error = ""  # Why the latest change was refused.
        self.listeners: list[Callable[[LoadedConfig], None]] = []
        _log_warnings(initial)

    def offer(self, load: Callable[[], LoadedConfig]) -> None:
        """Put what `load` gives in force. If it is bad, keep the old and remember why."""
        self._take(_outcome_of(load))

    async def reload(self, load: Callable[[], LoadedConfig]) -> None:
        """Like `offer`, but `load` runs in a thread, because a large file takes seconds."""
        self._take(await asyncio.to_thread(_outcome_of, load))

    def _take(self, loaded: LoadedConfig | str) -> None:
        if isinstance(loaded, str):
            if loaded != self.error:
                log.error("The queues stay as they were, because the change was refused:\n%s", loaded)
            self.error = loaded
            return
        previous, self.current, self.error = self.current, loaded, ""
        if loaded.warnings != previous.warnings:
            _log_warnings(loaded)
        if (loaded.checksum, loaded.document) != (previous.checksum, previous.document):
            log.info("Loaded queues from %s, checksum %s", loaded.source, loaded.checksum[:12])
            for listener in self.listeners:
                listener(loaded)

    async def watch(self, path: Path, builtin: str = KUBERNETES, interval: float = 0.5) -> None:
        """Follow the file until cancelled. Polling also sees a swapped link, as in a mounted ConfigMap."""
        if path.is_fifo() or path.is_char_device():
            return  # It can be read only once.
        seen: object = None
        offered: object = None
        looks = 0
        while True:
            await asyncio.sleep(interval)
            previous, seen = seen, _version(path)
            looks = looks + 1 if seen == previous else 0
            # The first half of a file can be valid, so wait until it is at rest and its writer has let go.
            if (
                seen == offered
                or not looks
                or (seen and looks < _LOOKS_AT_AN_OPEN_FILE and _has_writer(path))
            ):
                continue
            outcome = await asyncio.to_thread(_outcome_of, lambda: self._reread(path, builtin))
            if _version(path) == seen:
                self._take(outcome)
                offered = seen

    def _reread(self, path: Path, builtin: str) -> LoadedConfig:
        if path.is_fifo():
            raise ConfigError(Problem(str(path), cause="has become a pipe", fix="put a file there"))
        loaded = load_config(path, builtin)
        if loaded.source == BUILT_IN != self.current.source:
            fix = "write them back, or restart without the file to use the built-in ones"
            raise ConfigError(Problem(str(path), cause="no longer holds any queues", fix=fix))
        return loaded


def _outcome_of(load: Callable[[], LoadedConfig]) -> LoadedConfig | str:
    """What `load` gives, or why it is refused. An exception would keep all that was parsed alive."""
    try:
        loaded = load()
    except ConfigError as error:
        return str(error)
    except Exception as error:  # Not even a lack of memory may stop the scheduling.
        return f"could not be loaded: {error!r}"
    if not any(each["name"] == DEFAULT for each in loaded.document["partitions"]):
        return str(Problem(loaded.source, cause=f"has no partition named {DEFAULT}"))
    return loaded


def _log_warnings(loaded: LoadedConfig) -> None:
    for warning in loaded.warnings:
        log.warning("%s", warning)


def _version(path: Path) -> tuple[int, ...]:
    """Empty for anything but a file: merely opening a pipe can block."""
    try:
        status = path.stat()
    except OSError:
        return ()
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return version if stat.S_ISREG(status.st_mode) else ()


def _has_writer(path: Path) -> bool:
    """The kernel grants a read lease only if nobody has the file open for writing."""
    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # A broken lease's usual signal would end us.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False
