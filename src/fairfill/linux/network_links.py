"""The node's network interfaces: which lead out of it, which leads to a pod, and what they have carried."""

import errno
import socket
import struct
from collections.abc import Mapping
from ipaddress import ip_address

from msgspec import Struct

from fairfill.linux.network_netlink import (
    CREATE,
    DUMP,
    Attributes,
    Netlink,
    Request,
    nested,
    number,
    text,
    unpack,
)

_LINK = struct.Struct("BxHiII")  # family, hardware type, index, flags, changed flags
_ROUTE = struct.Struct("BBBBBBBBI")  # family, prefix length, three unused, protocol, scope, type, flags
_NEIGHBOUR = struct.Struct("BxxxiHBB")  # family, index, state, flags, type
_STATS = struct.Struct("BxxxII")  # family, index, wanted attributes
_BYTES = struct.Struct("16xQQ")  # received, sent

_IFLA_IFNAME, _IFLA_LINKINFO, _IFLA_INFO_KIND, _IFLA_STATS64 = 3, 18, 1, 23
_RTA_DST, _RTA_OIF, _RTA_GATEWAY, _RTA_VIA = 1, 4, 5, 18
_NDA_DST, _NDA_LLADDR, _NDA_MASTER = 1, 2, 9
_IFF_UP, _IFF_LOOPBACK, _NTF_USE, _RTN_UNICAST = 1, 8, 1, 1
_NO_SUCH_PATH = (
    errno.ENOENT,
    errno.ENETUNREACH,
    errno.EHOSTUNREACH,
    errno.EINVAL,
    errno.EACCES,
    errno.ENODEV,
)


class Link(Struct, frozen=True, gc=False):
    index: int
    name: str
    kind: str  # Empty for hardware.
    is_up: bool
    received: int
    sent: int


def read_links(netlink: Netlink) -> dict[int, Link]:
    """Every interface but loopback, by index."""
    links = {}
    for body in netlink.ask(Request.GET_LINK, _LINK.pack(0, 0, 0, 0, 0), flags=DUMP):
        _, _, index, flags, _ = _LINK.unpack_from(body)
        if not flags & _IFF_LOOPBACK:
            found = unpack(body, _LINK.size)
            kind = text(nested(found.get(_IFLA_LINKINFO, b""), _IFLA_INFO_KIND))
            carried = _BYTES.unpack_from(found[_IFLA_STATS64])
            links[index] = Link(index, text(found[_IFLA_IFNAME]), kind, bool(flags & _IFF_UP), *carried)
    return links


def read_bytes(netlink: Netlink, index: int) -> tuple[int, int]:
    """How many the interface has received and sent."""
    (body,) = netlink.ask(Request.GET_STATS, _STATS.pack(0, index, 1))
    return _BYTES.unpack_from(unpack(body, _STATS.size)[1])


def ensure_link(netlink: Netlink, name: str, kind: str) -> None:
    attributes: Attributes = {_IFLA_IFNAME: name, _IFLA_LINKINFO: {_IFLA_INFO_KIND: kind}}
    netlink.ask(Request.NEW_LINK, _LINK.pack(0, 0, 0, _IFF_UP, _IFF_UP), attributes, CREATE)


def delete_link(netlink: Netlink, index: int) -> None:
    netlink.ask(Request.DELETE_LINK, _LINK.pack(0, 0, index, 0, 0))


def find_uplinks(netlink: Netlink, links: Mapping[int, Link]) -> list[Link]:
    """The network cards. A node that is itself a container has none, and leaves by its default routes."""
    if cards := [link for link in links.values() if link.is_up and not link.kind]:
        return cards
    routes = netlink.ask(Request.GET_ROUTE, bytes(_ROUTE.size), flags=DUMP)
    defaults = {number(unpack(body, _ROUTE.size).get(_RTA_OIF, b"")) for body in routes if body[1] == 0}
    return [link for link in links.values() if link.index in defaults]


def find_veth(netlink: Netlink, links: Mapping[int, Link], address: str) -> Link | None:
    """The node's end of the veth that leads to a pod, whether it is routed or on a bridge."""
    packed = ip_address(address).packed
    family = socket.AF_INET if len(packed) == 4 else socket.AF_INET6
    try:
        header = _ROUTE.pack(family, 8 * len(packed), 0, 0, 0, 0, 0, 0, 0)
        (body,) = netlink.ask(Request.GET_ROUTE, header, {_RTA_DST: packed})
        route = unpack(body, _ROUTE.size)
        if _ROUTE.unpack_from(body)[7] != _RTN_UNICAST or _RTA_GATEWAY in route or _RTA_VIA in route:
            return None
        link = links.get(number(route[_RTA_OIF]))
        if link and link.kind == "bridge":
            link = links.get(_bridge_port(netlink, link.index, family, packed))
    except OSError as error:
        if error.errno not in _NO_SUCH_PATH:
            raise
        return None
    return link if link and link.kind == "veth" else None


def _bridge_port(netlink: Netlink, bridge: int, family: int, address: bytes) -> int:
    # A quiet pod is not in the bridge's tables, so have the kernel ask for it, as it would before sending.
    header = _NEIGHBOUR.pack(family, bridge, 0, _NTF_USE, 0)
    netlink.ask(Request.NEW_NEIGHBOUR, header, {_NDA_DST: address}, CREATE)
    (body,) = netlink.ask(
        Request.GET_NEIGHBOUR, _NEIGHBOUR.pack(family, bridge, 0, 0, 0), {_NDA_DST: address}
    )
    if not (hardware_address := unpack(body, _NEIGHBOUR.size).get(_NDA_LLADDR)):
        return 0
    header = _NEIGHBOUR.pack(socket.AF_BRIDGE, 0, 0, 0, 0)
    (body,) = netlink.ask(Request.GET_NEIGHBOUR, header, {_NDA_LLADDR: hardware_address, _NDA_MASTER: bridge})
    return int(_NEIGHBOUR.unpack_from(body)[1])
