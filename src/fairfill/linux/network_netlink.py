"""Requests to the kernel's routing and traffic-control interface.

pyroute2 would cost the agent 13 MiB, and 0.3 ms for each of the counters that it reads forty times a second.
"""

import os
import socket
import struct
from collections.abc import Mapping
from enum import IntEnum

Attributes = Mapping[int, "bytes | str | int | Attributes"]

DUMP = 0x300
CREATE = 0x400  # If it is missing.
EXCLUSIVE = 0x200  # Fail if it is there already.

_REQUEST, _ACK = 0x1, 0x4
_ERROR, _DONE = 2, 3
_MESSAGE = struct.Struct("IHHII")
_ATTRIBUTE = struct.Struct("HH")


class Request(IntEnum):
    NEW_LINK = 16
    DELETE_LINK = 17
    GET_LINK = 18
    GET_ROUTE = 26
    NEW_NEIGHBOUR = 28
    GET_NEIGHBOUR = 30
    NEW_QDISC = 36
    DELETE_QDISC = 37
    GET_QDISC = 38
    NEW_FILTER = 44
    DELETE_FILTER = 45
    GET_FILTER = 46
    GET_STATS = 94


Change = tuple[Request, bytes, Attributes, int]  # As the arguments of `ask`.


class Netlink:
    """It stays with the network namespace in which it was made."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)

    def close(self) -> None:
        self._socket.close()

    def ask(
        self, request: Request, header: bytes, attributes: Attributes | None = None, flags: int = 0
    ) -> list[bytes]:
        """The body of each message in the answer. A refusal is an OSError."""
        self._socket.send(_message(request, header, attributes or {}, flags))
        return self._answer(request)

    def ask_together(self, *changes: Change) -> None:
        """In one system call, so that no signal comes between them. Each is tried, whatever the rest met."""
        self._socket.send(b"".join(_message(*change) for change in changes))
        refusals = []
        for request, *_ in changes:
            try:
                self._answer(request)
            except OSError as error:
                refusals.append(error)
        if refusals:
            raise refusals[0]

    def _answer(self, request: Request) -> list[bytes]:
        bodies: list[bytes] = []
        while True:
            data, offset = self._socket.recv(65536), 0
            while offset < len(data):
                length, kind, *_ = _MESSAGE.unpack_from(data, offset)
                body = data[offset + _MESSAGE.size : offset + length]
                if kind in (_ERROR, _DONE):
                    if code := -struct.unpack_from("i", body)[0]:
                        raise OSError(code, f"{request.name.lower().replace('_', ' ')}: {os.strerror(code)}")
                    return bodies
                bodies.append(body)
                offset += _aligned(length)


def pack(attributes: Attributes) -> bytes:
    packed = b""
    for key, value in attributes.items():
        match value:
            case bytes():
                data = value
            case str():
                data = value.encode() + b"\0"
            case int():
                data = struct.pack("I", value)
            case _:
                data = pack(value)
        packed += _ATTRIBUTE.pack(_ATTRIBUTE.size + len(data), key) + data.ljust(_aligned(len(data)), b"\0")
    return packed


def unpack(data: bytes, offset: int = 0) -> dict[int, bytes]:
    """Without calls in its loop, as each interface has fifty attributes and a node may have a thousand."""
    attributes, end, read_head = {}, len(data), _ATTRIBUTE.unpack_from
    while offset < end:
        length, key = read_head(data, offset)
        attributes[key & 0x3FFF] = data[offset + 4 : offset + length]  # The other bits are flags.
        offset += (length + 3) & ~3
    return attributes


def nested(data: bytes, *keys: int) -> bytes:
    """The attribute at the end of this path, or nothing."""
    for key in keys:
        data = unpack(data).get(key, b"")
    return data


def text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def number(data: bytes) -> int:
    return int(struct.unpack_from("I", data)[0]) if data else 0


def _message(request: Request, header: bytes, attributes: Attributes, flags: int) -> bytes:
    body = header + pack(attributes)
    flags |= _REQUEST if flags == DUMP else _REQUEST | _ACK
    return _MESSAGE.pack(_MESSAGE.size + len(body), request, flags, 0, 0) + body


def _aligned(length: int) -> int:
    return (length + 3) & ~3
