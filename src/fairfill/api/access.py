"""Who may ask what: the Host check, bearer tokens, and the token file of a server on one machine."""

import hmac
import os
import secrets
import socket
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from litestar.connection import ASGIConnection
from litestar.exceptions import HTTPException

from fairfill.client.addresses import is_loopback, parse_address, stays_on_machine
from fairfill.model.access import ANY_NODE, Access, AccessUnavailable, Caller
from fairfill.model.errors import UserError

MIN_TOKEN_LENGTH = 32
MAX_TOKEN_LENGTH = 16_384


class TokenFile:
    """One secret, which sees everything and signs a narrower token for each user. Delete it to revoke all."""

    def __init__(self, path: Path) -> None:
        try:
            with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                if file.tell() == 0:
                    file.write(secrets.token_urlsafe(32) + "\n")
            self.token = path.read_text(errors="replace").strip()
            exposed = path.stat().st_mode & 0o007
        except OSError as error:
            raise UserError(f"{path}: cannot keep the API token here: {error.strerror}") from None
        if exposed or len(self.token) < MIN_TOKEN_LENGTH or not self.token.isascii():
            flaw = "other users can read it" if exposed else f"it needs {MIN_TOKEN_LENGTH} ASCII characters"
            raise UserError(f"{path}: this API token is unsafe, because {flaw}; delete it to get a new one")

    def token_for(self, user: str) -> str:
        name = urlsafe_b64encode(user.encode()).decode().rstrip("=")
        return f"{name}.{self._signature(name)}"

    async def identify(self, token: str) -> Caller | None:
        if hmac.compare_digest(token.encode(), self.token.encode()):
            return Caller("", sees_all=True, reports_for=ANY_NODE)
        name, _, signature = token.partition(".")
        if hmac.compare_digest(signature.encode(), self._signature(name).encode()):
            return Caller(urlsafe_b64decode(name + "==").decode())
        return None

    def _signature(self, name: str) -> str:
        return hmac.digest(self.token.encode(), name.encode(), "sha256").hex()


class Gate:
    def __init__(self, access: Access, open_reading: bool, allowed_hosts: Iterable[str] = ()) -> None:
        self._access = access
        self._open_reading = open_reading
        self._hosts: set[str] = set()
        self.allow_hosts(("localhost", socket.gethostname(), *allowed_hosts))

    def allow_hosts(self, hosts: Iterable[str]) -> None:
        self._hosts.update(map(_host_name, hosts))

    def knows_host(self, header: str) -> bool:
        """A page on another site can point its own name at this server, but cannot send a bare address."""
        name = _host_name(header)
        return name in self._hosts or "*" in self._hosts or parse_address(name) is not None

    async def admit(self, authorization: str, confidential: bool, writes: bool, peer: str) -> Caller:
        if self._open_reading and not writes:
            return Caller("", sees_all=True, peer=peer)
        if not confidential:  # Before a token is asked for, so that nobody is led to send one.
            message = "Other machines may sign in only over TLS: start the server with --tls-cert"
            raise _unauthorized(message)
        scheme, _, token = authorization.strip().partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise _unauthorized("A token is needed: send the header `Authorization: Bearer TOKEN`")
        try:
            caller = await self._access.identify(token) if len(token) <= MAX_TOKEN_LENGTH else None
        except AccessUnavailable:
            raise HTTPException("The token cannot be checked just now; try again", status_code=503) from None
        if caller is None:
            raise _unauthorized("The token is not valid, or has expired")
        return caller


def is_confidential(connection: ASGIConnection[Any, Any, Any, Any]) -> bool:
    """Whether a token came without crossing a network in the clear.

    A caller who lies in a header exposes only their own token, so proxies and tunnels are believed.
    """
    scope, headers = connection.scope, connection.headers
    own, peer, host = scope["server"], scope["client"], _host_name(headers.get("host", ""))
    return (
        "https" in (scope["scheme"], headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower())
        or host == "localhost"
        or is_loopback(host)
        or bool(own and peer and stays_on_machine(own[0], peer[0]))
    )


def _host_name(header: str) -> str:
    name = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
    return name.lower().removesuffix(".")


def _unauthorized(message: str) -> HTTPException:
    return HTTPException(message, status_code=401, headers={"WWW-Authenticate": "Bearer"})
