"""The real API, engine, core and ledger in a thread, on a clock that moves only when a test says so."""

import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager

import httpx
import pytest
import uvloop
from msgspec import json

from fairfill.api.access import TokenFile
from fairfill.api.backend import Backend
from fairfill.api.server import Listener, serve_api
from fairfill.config.live import LiveConfig
from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.ledger.store import Ledger
from fairfill.model.decisions import Evict, Place
from fairfill.model.durations import SECOND
from fairfill.model.events import Ended, NodeChanged, Reconfigured, Started, Submitted
from fairfill.model.records import Outcome
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec
from fairfill.runtime.engine import Engine
from fairfill.runtime.recorder import LedgerRecorder

GIB = 2**30
NOON = 1_800_014_400 * SECOND  # 2027-01-15T12:00:00Z
P = "/ws/v1/partition/default"
ON_DEMAND = """
partitions:
  - name: default
    placementrules:
      - {name: provided, create: true}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: eng
            queues:
              - {name: batch, resources: {max: {vcore: 4}}}
          - name: ops
"""


def size(cores, gibs=0):
    return {"vcore": cores * 1000, "pods": 1} | ({"memory": gibs * GIB} if gibs else {})


class Site:
    """Placed tasks start at once, and evicted ones exit at once."""

    def __init__(self, folder, queues=ON_DEMAND, database=None, now=NOON, **listening):
        self.folder, self.now = folder, now
        self.lag = 0  # How long a start takes.
        self._database = database
        self.tokens = TokenFile(folder / "api-token")
        self.listener = Listener(**{"access": self.tokens, "address": "127.0.0.1:0", **listening})
        self.queue_file = LiveConfig(parse_config(queues))
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._stack = AsyncExitStack()

    def __enter__(self):
        self._thread.start()
        try:
            self.wait(self._start())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.wait(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        self.ledger = self._stack.enter_context(Ledger.open(self.folder, self._database))
        recovery = self.ledger.take_over()
        self.recorder = self._stack.enter_context(LedgerRecorder(self.ledger))
        self.scheduler = Scheduler(self.queue_file.current.partition)
        self.engine = Engine(self.scheduler, self.recorder, recovery.last_seen)
        self.engine.now = lambda: self.now
        self.queue_file.listeners.append(lambda loaded: self.engine.send(Reconfigured(loaded.partition)))
        self.backend = Backend(self.engine, self.ledger, self.recorder, self.queue_file, kubernetes=True)
        self.engine.apply(*recovery.restored)
        self.engine.resume()
        self.url = await self._stack.enter_async_context(serve_api(self.backend, self.listener))
        limits = httpx.Limits(keepalive_expiry=1)  # By default it gives up just when the server does.
        self.http = httpx.Client(base_url=self.url, verify=False, trust_env=False, timeout=60, limits=limits)
        self._stack.callback(self.http.close)
        self._stack.callback(asyncio.create_task(self.engine.run(self)).cancel)

    async def run(self):
        await asyncio.Event().wait()

    def act(self, decisions):
        for decision in decisions:
            if isinstance(decision, Place):
                self.now += self.lag
                self.engine.send(Started(decision.task.id, decision.node, self.now))
            elif isinstance(decision, Evict):
                self.engine.send(Ended(decision.task.id, self.now, Outcome.DELETED))
        self.engine.send()

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def send(self, *events):
        """Return once the engine has nothing more to do."""

        async def until_settled():
            steps = []
            self.engine.observers.append(observer := lambda *step: steps.append(step))
            self.engine.send(*events)
            while not steps or steps[-1][1] or self.scheduler.wake_at <= self.now:
                await asyncio.sleep(0)
            self.engine.observers.remove(observer)

        self.wait(until_settled())

    def call(self, function, *arguments):
        async def on_the_loop():
            return function(*arguments)

        return self.wait(on_the_loop())

    def offer_queues(self, text):
        self.call(self.queue_file.offer, lambda: parse_config(text))
        self.send()

    def advance(self, seconds):
        self.now += round(seconds * SECOND)
        self.send()

    def add_node(self, name="node-1", cores=8, gibs=32, kind="large"):
        self.send(NodeChanged(NodeSpec(name, size(cores, gibs) | {"pods": 110}, instance_type=kind)))

    def submit(
        self, app_id, queue="root.ops", user="alice", tasks=1, cores=1, gibs=0, first=0, task=None, **app
    ):
        """Its tasks are `APP-0`, `APP-1` and so on. It finishes with them, unless `sealed` is false."""
        spec = AppSpec(app_id, user, self.now, queue=queue, **{"sealed": True, **app})
        ids = [f"{app_id}-{index}" for index in range(first, first + tasks)]
        named = [TaskSpec(each, size(cores, gibs), self.now, f"demo/{each}", **task or {}) for each in ids]
        self.send(Submitted(spec, named))

    def end(self, *task_ids, outcome=Outcome.SUCCEEDED, **details):
        self.send(*(Ended(task_id, self.now, outcome, **details) for task_id in task_ids))

    def finish(self, app_id, seconds=1, outcome=Outcome.SUCCEEDED, **app):
        """A one-task application, from its submission to its end."""
        self.submit(app_id, **app)
        self.advance(seconds)
        self.end(f"{app_id}-0", outcome=outcome)

    def save(self):
        self.wait(self.backend.archive.save())

    def ask(self, path, token=None, **query):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self.http.get(path, params=query or None, headers=headers)

    def get(self, path, token=None, **query):
        response = self.ask(path, token, **query)
        assert response.status_code == 200, response.text
        return response.json()

    def pages(self, path):
        found = []
        while path:
            response = self.ask(path)
            found.append(response.json())
            path = response.links.get("next", {}).get("url")
        return found

    def report(self, report, token=None):
        headers = {"Authorization": f"Bearer {token or self.tokens.token}"}
        return self.http.post(
            "/ws/v1/agent/reports", content=json.encode(report), headers=headers
        ).status_code

    def failing_checks(self):
        health = self.get("/ws/v1/scheduler/healthcheck")
        failing = {
            each["Name"]: each["DiagnosisMessage"] for each in health["HealthChecks"] if not each["Succeeded"]
        }
        assert health["Healthy"] == (not failing)
        return failing

    def app(self, app_id, **query):
        return self.get(f"{P}/application/{app_id}", **query)

    def ids(self, path="/ws/v1/apps", **query):
        return [app["applicationID"] for app in self.get(path, **query)]


@contextmanager
def running_site(folder, **settings):
    with Site(folder, **settings) as running:
        running.add_node()
        running.wait(running.backend.survey())  # So that a later one finds nothing new to tell.
        yield running


@pytest.fixture
def site(tmp_path):
    with running_site(tmp_path) as running:
        yield running
