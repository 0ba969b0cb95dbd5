"""Reads a Fairfill server. It uses only the standard library's HTTP, so that commands start quickly."""

import re
import ssl
from collections.abc import Iterable, Iterator
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from pathlib import Path
from typing import cast
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec

from fairfill.client.addresses import NOT_IN_THE_CLEAR, stays_on_machine
from fairfill.client.wire import INCOMPLETE_HEADER, PARTITION, Error
from fairfill.client.wire.apps import Application, ApplicationDetail
from fairfill.client.wire.cluster import Node, Queue
from fairfill.client.wire.monitoring import Health, Overview
from fairfill.model.errors import UserError
from fairfill.model.text import printable

Parameter = str | int | bool | Iterable[str] | None

DEFAULT_URL = "http://127.0.0.1:9080"
APPS = "/ws/v1/apps"
IN_PARTITION = f"/ws/v1/partition/{PARTITION}"
_NEXT = re.compile(r'<[^>?]*\?([^>]*)>; rel="next"')


class ApiError(UserError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # Zero when there was no answer.


class Page(msgspec.Struct, frozen=True):
    body: bytes
    next: str | None  # The query string of the next page.
    incomplete: str  # Why finished applications are missing.


class Client:
    """`ca` names certificates to trust in place of the system's; `pinned` is the server's own, as PEM."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        token: str | None = None,
        ca: Path | None = None,
        pinned: str | None = None,
        timeout: float = 60,
        if_absent: str = "",
        settings: tuple[str, str] = ("Client(token=...)", "Client(ca=...)"),
    ) -> None:
        self.url = url.strip() if "://" in url else f"http://{url.strip()}"
        try:
            parts = urlsplit(self.url)
            self._host, self._port = parts.hostname or "", parts.port
            if parts.scheme not in ("http", "https") or not self._host:
                raise ValueError
        except ValueError:
            raise UserError(f"{url!r} is not a server's URL; write one such as {DEFAULT_URL}") from None
        if token and not re.fullmatch(r"[!-~]+", token):
            raise UserError("the token must be one word of printable ASCII")
        self._prefix = parts.path.rstrip("/").removesuffix("/ws/v1")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = _trust(ca, pinned) if parts.scheme == "https" else None
        self._timeout = timeout
        self._if_absent = if_absent  # What to say when nothing answers.
        self._token_setting, self._ca_setting = settings  # As the caller would write them.

    def apps(self, **filters: Parameter) -> list[Application]:
        """Every match, over as many pages as it takes. The filters are those of `/ws/v1/apps`."""
        found = []
        for page in self.pages(APPS, **filters):
            if page.incomplete:
                raise ApiError(f"finished applications cannot be listed: {page.incomplete}", 503)
            found += self.decode(page.body, list[Application])
        return found

    def app(self, app_id: str, run: str | int | None = None, brief: bool = False) -> ApplicationDetail:
        """With all its tasks. `measured` covers the first 10,000 of them."""
        pages = self.pages(f"{IN_PARTITION}/application/{_segment(app_id)}", run=run, brief=brief)
        whole = self.decode(next(pages).body, ApplicationDetail)
        for page in pages:
            whole.tasks += self.decode(page.body, ApplicationDetail).tasks
        return whole

    def queues(self) -> Queue:
        return self.get(f"{IN_PARTITION}/queues", Queue)

    def nodes(self, brief: bool = False) -> list[Node]:
        return self.get(f"{IN_PARTITION}/nodes", list[Node], brief=brief)

    def node(self, name: str) -> Node:
        return self.get(f"{IN_PARTITION}/node/{_segment(name)}", Node)

    def health(self) -> Health:
        return self.get("/ws/v1/scheduler/healthcheck", Health)

    def overview(self) -> Overview:
        return self.get("/ws/v1/overview", Overview)

    def get[T](self, path: str, answer: type[T], **parameters: Parameter) -> T:
        """With `bytes` as the answer's type, the body comes back as it is."""
        body = next(self.pages(path, **parameters)).body
        return cast(T, body) if answer is bytes else self.decode(body, answer)

    def pages(self, path: str, **parameters: Parameter) -> Iterator[Page]:
        given = {name: value for name, value in parameters.items() if value is not None}
        query: str | None = urlencode(
            {name: str(value).lower() if isinstance(value, bool) else value for name, value in given.items()},
            doseq=True,
            errors="replace",
        )
        path, _, written = path.partition("?")
        query = "&".join(filter(None, (written, query)))
        while query is not None:
            body, headers = self._fetch(f"{self._prefix}/{path.lstrip('/')}?{query}")
            # Only the query is taken from the link, so that the token never follows one elsewhere.
            link = _NEXT.search(headers.get("Link", ""))
            query = link[1] if link else None
            yield Page(body, query, unquote(headers.get(INCOMPLETE_HEADER, "")))

    def decode[T](self, body: bytes, answer: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=answer)
        except msgspec.DecodeError as error:
            raise ApiError(f"{self.url} does not answer as a Fairfill server does: {error}") from None

    def _fetch(self, target: str) -> tuple[bytes, HTTPMessage]:
        try:
            if self._tls:
                connection: HTTPConnection = HTTPSConnection(
                    self._host, self._port, timeout=self._timeout, context=self._tls
                )
            else:
                connection = HTTPConnection(self._host, self._port, timeout=self._timeout)
            with closing(connection):
                connection.connect()
                ends = connection.sock.getsockname()[0], connection.sock.getpeername()[0]
                if self._headers and not self._tls and not stays_on_machine(*ends):
                    raise ApiError(f"{self.url}: {NOT_IN_THE_CLEAR}")
                connection.request("GET", target, headers=self._headers)
                response = connection.getresponse()
                body = response.read()
        except ssl.SSLCertVerificationError as error:
            fix = f"name its authority with {self._ca_setting}"
            if "mismatch" in error.verify_message:
                fix = "use a name that is in the certificate, such as localhost through a tunnel"
            raise ApiError(f"{self.url}: {error.verify_message.rstrip('.')}; {fix}") from None
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, ConnectionResetError) and not self._tls:
                cause = f"{cause}; if it serves TLS, write https://"
            raise ApiError(self._if_absent or f"no answer from {self.url}: {cause}") from None
        if response.status == 200:
            return body, response.headers
        try:
            message = msgspec.json.decode(body, type=Error).message
        except msgspec.DecodeError:
            message = f"{self.url} answered {response.status} {response.reason}"
        if response.status == 401 and "token" in message:
            message = message.partition(": send the header")[0] + f"; give one with {self._token_setting}"
        raise ApiError(printable(message), response.status)


def _segment(name: str) -> str:
    return quote(name, safe="", errors="replace")


def _trust(ca: Path | None, pinned: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca, cadata=pinned)
    except OSError as error:
        cause = "holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(f"{ca}: {cause}") from None
    if pinned:
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
