"""One kept-open connection for many small POSTs. It takes a third of the CPU that aiohttp needs for each."""

import asyncio
from typing import cast
from urllib.parse import urlsplit

import httptools
import msgspec

from fairfill.kubeclient.api import Api, refusal, silence
from fairfill.kubeclient.credentials import Credentials

# Gateways drop idle connections without a word, and a request on one would wait for its whole timeout.
LONGEST_IDLE_SECONDS = 60


class _Connection(asyncio.Protocol):
    """The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.status = 0
        self.body = self.retry_after = b""
        self._parser = httptools.HttpResponseParser(self)
        self._answered: asyncio.Future[None] | None = None

    def exchange(self, request: bytes) -> asyncio.Future[None]:
        self.body = self.retry_after = b""
        self._answered = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answered

    def fail(self, cause: str) -> None:
        self.is_open = False
        self.transport.abort()
        if self._answered and not self._answered.done():
            self._answered.set_exception(ConnectionError(cause))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.is_open = True

    def connection_lost(self, error: Exception | None) -> None:
        self.fail(str(error or "the connection was closed"))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            self.fail(f"the answer is not HTTP: {error}")

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self.retry_after = value

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.status = self._parser.get_status_code()
        if self._answered and not self._answered.done():
            self._answered.set_result(None)
        if not self._parser.should_keep_alive():
            self.fail("the server has said goodbye")


class ExpressLane:
    """For one task, one request at a time. It makes one try, and fails as `Api` does."""

    def __init__(self, api: Api, timeout: float) -> None:
        self._api, self._timeout = api, timeout
        self._connection: _Connection | None = None
        self._credentials: Credentials | None = None
        self._prefix = self._headers = ""
        self._used = 0.0

    async def post(self, path: str, body: object) -> None:
        credentials = await self._api.credentials()
        if credentials.proxy or self._api.read_only:
            await self._api.post(path, body, tries=1, timeout=self._timeout)
            return
        loop, data = asyncio.get_running_loop(), msgspec.json.encode(body)
        try:
            connection = self._connection
            is_fresh = credentials is self._credentials and loop.time() - self._used < LONGEST_IDLE_SECONDS
            if not (connection and connection.is_open and is_fresh):
                async with asyncio.timeout(self._timeout):
                    connection = await self._connect(credentials)
            self._used = loop.time()
            head = f"POST {self._prefix}{path} HTTP/1.1\r\n{self._headers}Content-Length: {len(data)}\r\n\r\n"
            timer = loop.call_later(self._timeout, connection.fail, "it timed out")
            try:
                await connection.exchange(head.encode() + data)
            finally:
                timer.cancel()
        except OSError as error:
            raise silence(credentials.server, error) from error
        if connection.status >= 300:
            if connection.status == 401:
                await self._api.reload(credentials)
            raise refusal(connection.status, connection.body, connection.retry_after.decode("latin-1"))

    def close(self) -> None:
        if self._connection:
            self._connection.transport.abort()
            self._connection = None

    async def _connect(self, credentials: Credentials) -> _Connection:
        self.close()
        url = urlsplit(credentials.server)
        is_tls = url.scheme == "https"
        _, self._connection = await asyncio.get_running_loop().create_connection(
            _Connection,
            url.hostname or "",
            url.port or (443 if is_tls else 80),
            ssl=credentials.tls if is_tls else None,
            server_hostname=credentials.server_name if is_tls else None,
        )
        headers = {
            "Host": url.netloc,
            "User-Agent": "fairfill",
            "Content-Type": "application/json",
            "Authorization": credentials.authorization,
        }
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
        self._prefix, self._credentials = url.path, credentials
        return self._connection
