"""Where a server on this machine keeps its state, and how a command finds its socket."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairfill.model.errors import UserError

SOCKET_NAME = "fairfill.sock"
# A root server listens here too. Only root can write in /run, so nobody else can pose as that server.
SYSTEM_SOCKET = Path("/run") / SOCKET_NAME


class NoServer(UserError):
    """No server answered."""


def state_folder(chosen: Path | None = None) -> Path:
    """`--state`, else FAIRFILL_STATE, else `fairfill` in the XDG state folder."""
    if named := _named_folder(chosen):
        return named
    base = os.environ.get("XDG_STATE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.local/state"), "fairfill").absolute()


def _named_folder(chosen: Path | None) -> Path | None:
    name = chosen or os.environ.get("FAIRFILL_STATE")
    return Path(os.path.expanduser(name)).absolute() if name else None


class ServerSocket:
    """The server of the named folder and no other; with none named, the user's own, or else root's."""

    def __init__(self, state: Path | None = None) -> None:
        self._named = _named_folder(state)
        self._paths = [state_folder(state) / SOCKET_NAME, *([] if self._named else [SYSTEM_SOCKET])]

    def connect(self) -> socket.socket:
        for path in self._paths:
            try:
                connection = connect(path)
            except PermissionError:
                if self._named:
                    raise UserError(f"{self._named}: permission denied; it is another user's") from None
            except FileNotFoundError, NotADirectoryError, ConnectionError:
                pass
            else:
                self._paths = [path]  # Another server would mean other jobs by the same ids.
                return connection
        where = f"with its state in {self._named}" if self._named else "on this machine"
        raise NoServer(f"no server is running {where}; start one with `fairfill serve`")


def connect(path: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as connection, short_address(path) as address:
        connection.connect(address)
        return connection.dup()


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """A socket's address holds 107 bytes, so name its folder by a descriptor."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def peer_ids(connection: socket.socket) -> tuple[int, int]:
    """The user and group at the other end, by the kernel's word."""
    _, uid, gid = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return uid, gid
