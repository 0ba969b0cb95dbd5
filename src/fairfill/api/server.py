"""Serves the API on the engine's own event loop."""

import asyncio
import errno
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import uvicorn
from litestar.types import ControllerRouterHandler
lazy from cryptography import x509  # It is large, and most servers have no certificate.

from fairfill.api.access import Gate, TokenFile
from fairfill.api.app import build_app
from fairfill.api.backend import Backend
from fairfill.api.connections import MAX_CONNECTIONS, LimitedConnection, accept_tls
from fairfill.client.addresses import is_loopback
from fairfill.client.jobs import ApiAddress
from fairfill.model.access import Access
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

CERTIFICATE_CHECK_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Listener:
    access: Access
    address: str = "127.0.0.1:9080"
    anonymous: bool = False  # Anyone who can connect may read, as on loopback.
    tls_cert: Path | None = None
    tls_key: Path | None = None  # None when it is in the certificate's file.
    allowed_hosts: Sequence[str] = ()


class _Embedded(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # The command that embeds the server owns the signals.


@asynccontextmanager
async def serve_api(
    backend: Backend, listener: Listener, routes: Sequence[ControllerRouterHandler] = ()
) -> AsyncIterator[str]:
    """Serve until the block ends. Yields a URL that works from this machine."""
    if listener.tls_key and not listener.tls_cert:
        raise UserError("--tls-key needs --tls-cert")
    tls = _Certificate(listener.tls_cert, listener.tls_key) if listener.tls_cert else None
    host, port = _split(listener.address)
    with _listen(host, port) as listening:
        bound, port = listening.getsockname()[:2]
        open_reading = listener.anonymous or is_loopback(bound)
        if not open_reading and tls is None:
            log.warning("other machines cannot sign in at %s until you give --tls-cert", listener.address)
        gate = Gate(
            listener.access, open_reading, [host, *listener.allowed_hosts, *(tls.names() if tls else ())]
        )
        config = uvicorn.Config(
            build_app(backend, gate, routes),
            interface="asgi3",
            http=LimitedConnection,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        server = _Embedded(config)
        await anyio.sleep(0)  # Litestar would load its backend during the first request.
        serving = asyncio.create_task(server.serve([] if tls else [listening]))
        chores = [asyncio.create_task(backend.keep_up())]
        if tls:
            protocol = partial(LimitedConnection, config, server.server_state, {})
            chores += map(
                asyncio.create_task, (tls.follow(gate), accept_tls(listening, tls.context, protocol))
            )
        try:
            reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, host)
            yield f"http{'s' if tls else ''}://{f'[{reachable}]' if ':' in reachable else reachable}:{port}"
        finally:
            for chore in chores:
                chore.cancel()
            backend.close()
            server.should_exit = True
            await serving


def locate(listener: Listener, url: str, user: str, privileged: bool) -> ApiAddress:
    """How a user of this machine reaches the API. Only root and the server's own user are `privileged`."""
    token = None
    if isinstance(listener.access, TokenFile):
        token = listener.access.token if privileged else listener.access.token_for(user)
    return ApiAddress(url, token, _first_certificate(listener.tls_cert) if listener.tls_cert else None)


def _first_certificate(path: Path) -> str:
    """The file may hold the private key as well, so it is never passed on whole."""
    body = path.read_text().partition(ssl.PEM_HEADER)[2].partition(ssl.PEM_FOOTER)[0]
    return ssl.PEM_HEADER + body + ssl.PEM_FOOTER + "\n"


def _split(address: str) -> tuple[str, int]:
    """`:9080` is every interface, as in Go programs, and a bare port is loopback."""
    text = address.strip()
    try:
        parts = urlsplit("//127.0.0.1:" + text if text.isdigit() else "//" + text.removeprefix("http://"))
        if parts.port is not None and parts.path in ("", "/"):
            return parts.hostname or "0.0.0.0", parts.port
    except ValueError:
        pass
    raise UserError(f"--listen {address!r}: write HOST:PORT, such as 127.0.0.1:9080 or [::1]:9080")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server(
            (host, port), family=family, backlog=MAX_CONNECTIONS, dualstack_ipv6=host == "::"
        )
    except (OSError, TypeError, ValueError) as error:
        taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "another program is using that port" if taken else str(error)
        raise UserError(f"cannot listen on {host}:{port}: {cause}; choose another with --listen") from None


class _Certificate:
    """A certificate that can be renewed on disk without a restart."""

    def __init__(self, cert: Path, key: Path | None) -> None:
        self._cert, self._key = cert, key
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._load()

    def names(self) -> list[str]:
        extensions = x509.load_pem_x509_certificate(_first_certificate(self._cert).encode()).extensions
        listed = (each.value for each in extensions if isinstance(each.value, x509.SubjectAlternativeName))
        return [name for names in listed for name in names.get_values_for_type(x509.DNSName)]

    async def follow(self, gate: Gate) -> None:
        while True:
            await asyncio.sleep(CERTIFICATE_CHECK_SECONDS)
            try:
                self._load()
                gate.allow_hosts(self.names())
            except (UserError, OSError, ValueError) as error:
                log.warning("%s; the previous certificate stays in use", error)

    def _load(self) -> None:
        try:
            # A pair that does not match would spoil the live context, so it is tried on a spare one first.
            for context in ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context:
                context.load_cert_chain(self._cert, self._key, password="")
        except OSError as error:
            mismatch = isinstance(error, ssl.SSLError)
            cause = "not a PEM certificate with its own unencrypted key" if mismatch else error.strerror
            raise UserError(f"{self._cert} and {self._key or 'its key'}: {cause}") from None
