"""Sends the node's status and its pods' measured use to the scheduler, in one request."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from aiohttp.connector import Connection

from fairfill.client.addresses import NOT_IN_THE_CLEAR, stays_on_machine
from fairfill.model.colocation import AgentReport, ControlState, ControlStatus
from fairfill.model.errors import UserError
from fairfill.model.records import Measurement

log = logging.getLogger(__name__)

ROUTE = "/ws/v1/agent/reports"
EVERY_SECONDS = 15
SOONEST_SECONDS = 1
MOST_MEASUREMENTS = 2000


class _Discreet(aiohttp.TCPConnector):
    """Only the connection itself tells where a name leads, so it is judged before anything is sent."""

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> Connection:
        connection = await super().connect(req, *args, **options)
        if connection.transport and not req.is_ssl():
            own, peer = map(connection.transport.get_extra_info, ("sockname", "peername"))
            if not (own and peer and stays_on_machine(own[0], peer[0])):
                connection.close()
                raise aiohttp.ClientConnectionError(NOT_IN_THE_CLEAR)
        return connection


class Reporter:
    def __init__(self, scheduler: str, token_file: Path, authority: Path | None) -> None:
        if not scheduler.startswith(("http://", "https://")):
            raise UserError(f"--scheduler: {scheduler!r} must start with https:// or http://")
        self.status = ControlStatus("reports", ControlState.OFF, "none has been sent yet")
        self.hurry = asyncio.Event()
        self._url = scheduler.rstrip("/") + ROUTE
        self._token_file, self._authority = token_file, authority
        self._tls: tuple[bytes, ssl.SSLContext] | None = None

    async def run(self, report: Callable[[], AgentReport]) -> None:
        unsent: dict[str, Measurement] = {}
        async with aiohttp.ClientSession(
            connector=_Discreet(), timeout=aiohttp.ClientTimeout(total=10)
        ) as session:
            while True:
                self.hurry.clear()
                fresh = report()
                unsent.update((each.task_id, each) for each in fresh.measurements)
                batch = list(unsent.values())[-MOST_MEASUREMENTS:]
                trouble = await self._send(session, AgentReport(fresh.status, batch))
                # An ended pod is measured no more, so its last figures wait for the scheduler to return.
                unsent = {each.task_id: each for each in batch} if trouble else {}
                self._note(trouble)
                await asyncio.sleep(SOONEST_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(EVERY_SECONDS - SOONEST_SECONDS):
                        await self.hurry.wait()

    def _note(self, trouble: str) -> None:
        before, self.status = self.status, ControlStatus("reports", ControlState.ENFORCED)
        if trouble:
            fix = "check --scheduler, --scheduler-ca and --token-file; colocation goes on meanwhile"
            self.status = ControlStatus("reports", ControlState.FAILED, f"{self._url}: {trouble}", fix)
            if self.status != before:
                log.warning("cannot report to %s", self.status.detail)

    async def _send(self, session: aiohttp.ClientSession, report: AgentReport) -> str:
        try:
            token = self._token_file.read_text().strip()  # Read each time, since the kubelet rotates it.
            async with session.post(
                self._url,
                data=msgspec.json.encode(report),
                headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
                ssl=self._trust(),
                allow_redirects=False,
            ) as response:
                return "" if response.status < 300 else f"answered {response.status} {response.reason}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return str(error) or "it timed out"

    def _trust(self) -> ssl.SSLContext | bool:
        if self._authority is None:
            return True
        pem = self._authority.read_bytes()
        if self._tls is None or self._tls[0] != pem:
            self._tls = pem, ssl.create_default_context(cadata=pem.decode())
        return self._tls[1]
