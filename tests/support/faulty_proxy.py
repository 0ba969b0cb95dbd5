"""A loopback proxy in front of the test API server, which misbehaves on request."""

import asyncio
import json
import random
import ssl
import threading
from collections import Counter
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.support.ports import free_port

EXPIRED = {
    "type": "ERROR",
    "object": {"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired"},
}


class FaultyProxy:
    def __init__(self, plane):
        self.error_rate = 0.0  # The share of requests that get a 429 or a 500.
        self.lost_answer_rate = 0.0  # The share of bindings that take effect but get no answer.
        self.refuse = lambda method, path: None  # May give a status to answer with.
        self.rewrite = lambda line: line  # Applied to what watches bring.
        self.requests = []  # The method and path of each.
        self.faults = Counter()
        self._plane = plane
        self._random = random.Random(1)
        self._watches = set()
        self._port = free_port()
        self._token_file = plane.folder / f"proxy-{self._port}.token"
        self.rotate_token()
        user = {"tokenFile": str(self._token_file)}
        self.kubeconfig = plane.write_kubeconfig(
            f"proxy-{self._port}", user, f"http://127.0.0.1:{self._port}"
        )

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listening),), daemon=True)
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    @property
    def open_watches(self):
        return len(self._watches)

    def rotate_token(self):
        """From now on the old one is refused."""
        self._token = f"token-{self._random.random()}"
        self._token_file.write_text(self._token)

    def silence_watches(self):
        """The open ones stay open, and bring nothing more."""
        for watch in list(self._watches):
            watch.silent = True

    def expire_watches(self):
        """The open ones are told that their history is gone."""
        for watch in list(self._watches):
            self._loop.call_soon_threadsafe(watch.expired.set)

    async def _serve(self, listening):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)
        async with aiohttp.ClientSession(self._plane.url, connector=connector) as self._session:
            runner = web.ServerRunner(
                web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01
            )
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self._port).start()
            listening.set()
            await self._stop.wait()
            await runner.cleanup()

    async def _handle(self, request):
        self.requests.append((request.method, request.path))
        if status := self._refusal(request):
            self.faults[status] += 1
            return web.json_response({"kind": "Status", "code": status, "message": "injected"}, status=status)
        headers = {"Authorization": f"Bearer {self._plane.token}", "Content-Type": request.content_type}
        body = await request.read()
        with suppress(aiohttp.ClientError, OSError):
            async with self._session.request(
                request.method, request.rel_url, data=body, headers=headers
            ) as answer:
                if "watch" in request.query and answer.ok:
                    return await self._relay(request, answer)
                if not request.path.endswith("/binding") or self._random.random() >= self.lost_answer_rate:
                    return web.Response(
                        status=answer.status, body=await answer.read(), content_type="application/json"
                    )
                self.faults["lost answer"] += 1
        if request.transport:
            request.transport.abort()
        return web.Response()

    def _refusal(self, request):
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            return 401
        if self._random.random() < self.error_rate:
            return self._random.choice((429, 500))
        return self.refuse(request.method, request.path)

    async def _relay(self, request, answer):
        response, watch = web.StreamResponse(), _OpenWatch()
        await response.prepare(request)

        async def copy():
            with suppress(aiohttp.ClientError, OSError):
                async for line in answer.content:
                    if not watch.silent:
                        await response.write(self.rewrite(line))
            if watch.silent:
                await asyncio.Event().wait()

        self._watches.add(watch)
        tasks = [asyncio.create_task(copy()), asyncio.create_task(watch.expired.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._watches.remove(watch)
            for task in tasks:
                task.cancel()
        if watch.expired.is_set():
            self.faults["expired"] += 1
            await response.write(json.dumps(EXPIRED).encode() + b"\n")
        return response


class _OpenWatch:
    def __init__(self):
        self.silent = False
        self.expired = asyncio.Event()
