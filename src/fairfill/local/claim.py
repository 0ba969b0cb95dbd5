"""One server to a state folder, and its sockets."""

import fcntl
import logging
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from fairfill.client.state import SOCKET_NAME, SYSTEM_SOCKET, short_address
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)


class Claim(NamedTuple):
    folder: Path
    sockets: list[socket.socket]  # Listening already, so a client waits while the server starts.


@contextmanager
def claim_state(folder: Path, private: bool = False) -> Iterator[Claim]:
    """Make the folder if need be, and keep other servers out of it. The kernel lets go if we are killed."""
    with ExitStack() as held:
        try:
            _prepare(folder)
            sockets = [held.enter_context(_exclusive_socket(folder / SOCKET_NAME))]
        except BlockingIOError:
            raise UserError(
                f"{folder}: another server is already running with this state; "
                "stop it, or choose another --state"
            ) from None
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise UserError(f"{folder}: cannot keep state here: {cause}; choose another --state") from None
        if os.geteuid() == 0 and not private:
            try:
                sockets.append(held.enter_context(_exclusive_socket(SYSTEM_SOCKET)))
            except OSError as error:
                cause = "another server has it" if isinstance(error, BlockingIOError) else error.strerror
                log.warning(
                    "Not listening on %s (%s), so users need --state %s", SYSTEM_SOCKET, cause, folder
                )
        yield Claim(folder, sockets)


def _prepare(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True)
        if os.geteuid() == 0:
            folder.chmod(0o711)  # Other users may reach the socket, and nothing else.
    # Whoever can write there could plant a job for the server to run as anybody.
    status = folder.stat()
    if status.st_uid != os.geteuid():
        raise UserError(
            f"{folder}: belongs to user {status.st_uid}; serve as that user, or choose another --state"
        )
    own_group = status.st_gid == os.getegid()
    if status.st_mode & (stat.S_IWOTH if own_group else stat.S_IWOTH | stat.S_IWGRP):
        raise UserError(
            f"{folder}: other users can write here, so they could plant jobs; "
            "run `chmod go-w` on it, or choose another --state"
        )


@contextmanager
def _exclusive_socket(path: Path) -> Iterator[socket.socket]:
    with open(os.open(path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with listen(path) as listener:
            path.chmod(0o666)  # Each peer is judged by its credentials.
            try:
                yield listener
            finally:
                path.unlink(missing_ok=True)


def listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    with short_address(path) as address:
        return socket.create_server(address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
