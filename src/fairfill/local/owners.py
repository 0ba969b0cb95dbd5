"""Who is at the other end of the socket."""

import ctypes
import grp
import pwd
import socket

from msgspec import Struct

from fairfill.client.state import peer_ids

SO_PEERGROUPS = 59
NGROUPS_MAX = 65536

_libc = ctypes.CDLL(None, use_errno=True)


class Owner(Struct, frozen=True):
    uid: int
    gid: int
    groups: tuple[int, ...]

    def names(self) -> tuple[str, tuple[str, ...]]:
        """The user's name and the groups', primary first. May wait for a directory server."""
        try:
            user = pwd.getpwuid(self.uid).pw_name
        except KeyError:
            user = str(self.uid)
        return user, tuple(map(_group_name, dict.fromkeys((self.gid, *self.groups))))


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def peer_of(connection: socket.socket) -> Owner:
    # Python's own getsockopt stops at 256 groups, and accounts from a directory often have more.
    groups = (ctypes.c_uint32 * NGROUPS_MAX)()
    size = ctypes.c_uint32(ctypes.sizeof(groups))
    if _libc.getsockopt(connection.fileno(), socket.SOL_SOCKET, SO_PEERGROUPS, groups, ctypes.byref(size)):
        raise OSError(ctypes.get_errno(), "cannot read the peer's groups")
    return Owner(*peer_ids(connection), tuple(groups[: size.value // ctypes.sizeof(ctypes.c_uint32)]))
