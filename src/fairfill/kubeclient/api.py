"""Requests to the API server, with retries and credentials that follow their rotation."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal

import aiohttp
import msgspec

from fairfill.kubeclient.credentials import Credentials, load_credentials
from fairfill.kubeclient.decoding import decode
from fairfill.model.errors import UserError
from fairfill.model.text import printable

log = logging.getLogger(__name__)

JSON = "application/json"
PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
TRIES = 4
TIMEOUT_SECONDS = 30.0


class ApiError(Exception):
    """A refusal by the API server, or status 0 when no answer came."""

    def __init__(self, status: int, reason: str, message: str, retry_after: float = 0) -> None:
        super().__init__(printable(f"{message} ({status or reason})"))
        self.status, self.reason, self.message, self.retry_after = status, reason, message, retry_after

    @property
    def transient(self) -> bool:
        return self.status in (0, 401, 408, 429) or self.status >= 500

    async def wait(self, failures: int, longest: float = 10) -> None:
        """Pause before the next try, for at least as long as the server asked."""
        await asyncio.sleep(max(self.retry_after, backoff(failures, longest)))


class Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


def backoff(failures: int, longest: float = 10) -> float:
    """Seconds to wait after so many failures in a row. The jitter keeps clients from returning together."""
    return min(longest, 0.1 * 2.0 ** min(failures - 1, 20)) * random.uniform(0.75, 1)


class Api:
    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials, kubeconfig: str | None):
        self.read_only = False
        self._session = session
        self._credentials = credentials
        self._kubeconfig = kubeconfig
        self._reloading = asyncio.Lock()
        self._is_away = False

    @property
    def namespace(self) -> str:
        return self._credentials.namespace

    @property
    def server(self) -> str:
        return self._credentials.server

    async def get[T](self, path: str, into: type[T], **options: Any) -> T:
        return decode(await self.request("GET", path, **options), into)

    async def post(self, path: str, body: object, into: type | None = None, **options: Any) -> Any:
        return _decode(await self.request("POST", path, body, **options), into)

    async def put(self, path: str, body: object, into: type | None = None, **options: Any) -> Any:
        return _decode(await self.request("PUT", path, body, **options), into)

    async def patch(
        self,
        path: str,
        body: object,
        kind: Literal["merge", "strategic", "json"] = "merge",
        into: type | None = None,
        **options: Any,
    ) -> Any:
        answer = await self.request("PATCH", path, body, content_type=PATCH_TYPES[kind], **options)
        return _decode(answer, into)

    async def delete(self, path: str, body: object = None, **options: Any) -> None:
        await self.request("DELETE", path, body, **options)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
        tries: int = TRIES,
        timeout: float = TIMEOUT_SECONDS,
    ) -> bytes:
        """A write that got no answer may have happened, so a retry can meet its own work as a 409."""
        if self.read_only and method != "GET" and not path.endswith("reviews"):
            raise ApiError(403, "ReadOnly", f"this server writes nothing to the cluster: {method} {path}")
        data = None if body is None else msgspec.json.encode(body)
        limit = aiohttp.ClientTimeout(total=timeout)
        failures = 0
        while True:
            try:
                async with self.open(method, path, limit, params, data, content_type) as response:
                    return await response.read()
            except ApiError as error:
                failures += 1
                if failures >= tries or not error.transient:
                    raise
                await error.wait(failures)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        params: Mapping[str, str] | None = None,
        data: bytes | None = None,
        content_type: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One try. Every failure, also while the body is read, is an ApiError."""
        credentials = await self.credentials()
        headers = {"Content-Type": content_type}
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        try:
            async with self._session.request(
                method,
                credentials.server + path,
                params=params,
                data=data,
                headers=headers,
                timeout=timeout,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    if response.status == 401:
                        await self.reload(credentials)
                    retry_after = response.headers.get("Retry-After", "")
                    raise refusal(response.status, await response.read(), retry_after)
                if self._is_away:
                    self._is_away = False
                    log.info("The API server answers again")
                yield response
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientSSLError):
                await self.reload(credentials)
            raise silence(self.server, error) from error

    def note_outage(self, error: ApiError) -> None:
        """Every watch meets it, and one line is enough."""
        if not self._is_away:
            self._is_away = True
            log.warning("cannot watch the cluster, and will keep trying: %s", error)

    async def credentials(self) -> Credentials:
        if time.monotonic() > self._credentials.stale_at:
            await self.reload(self._credentials)
        return self._credentials

    async def reload(self, stale: Credentials) -> None:
        async with self._reloading:
            if self._credentials is stale:  # Otherwise another request has just done it.
                try:
                    self._credentials = await load_credentials(self._kubeconfig, stale)
                except UserError as error:
                    log.warning("keeping the old credentials: %s", error)


@asynccontextmanager
async def connect(kubeconfig: str | None = None) -> AsyncIterator[Api]:
    """The cluster of `kubeconfig`, of KUBECONFIG, that this pod runs in, or of ~/.kube/config."""
    credentials = await load_credentials(kubeconfig)
    async with aiohttp.ClientSession(
        # Callers bound their own concurrency; a shared limit would make the lease wait behind bindings.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        headers={"Accept": JSON, "Accept-Encoding": "identity", "User-Agent": "fairfill"},
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield Api(session, credentials, kubeconfig)


def silence(server: str, error: Exception) -> ApiError:
    if isinstance(error, aiohttp.ClientConnectorError):  # Its own text is full of Python's.
        error = error.os_error
    cause = str(error) or ("it timed out" if isinstance(error, TimeoutError) else "the connection was cut")
    return ApiError(0, type(error).__name__, f"no answer from {server}: {cause}")


def refusal(code: int, body: bytes, retry_after: str = "") -> ApiError:
    try:
        status = decode(body, Status)
    except ValueError:  # A proxy in between may answer in any format.
        status = Status(message=body[:200].decode(errors="replace").strip())
    return ApiError(
        code, status.reason, status.message, min(int(retry_after), 30) if retry_after.isdecimal() else 0
    )


def _decode(answer: bytes, into: type | None) -> Any:
    return None if into is None else decode(answer, into)
