"""What every server is made of: queue file, ledger, engine and API."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import uvloop
from litestar.types import ControllerRouterHandler

from fairfill.api.backend import Backend
from fairfill.api.server import Listener, serve_api
from fairfill.cli.server_options import ServerOptions
from fairfill.config.live import LiveConfig
from fairfill.config.loading import BUILT_IN, LoadedConfig, load_config, parse_config
from fairfill.config.prices import load_prices
from fairfill.core.scheduler import Scheduler
from fairfill.ledger.database import LedgerError
from fairfill.ledger.store import ONE_MACHINE_SITE, Ledger, Site
from fairfill.model.access import Access
from fairfill.model.errors import UserError
from fairfill.model.events import Recalled, Reconfigured
from fairfill.runtime.collector import tune_collector
from fairfill.runtime.engine import Engine
from fairfill.runtime.recorder import LedgerRecorder
from fairfill.web.pages import page_routes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Server:
    engine: Engine
    ledger: Ledger
    recorder: LedgerRecorder
    queue_file: LiveConfig
    backend: Backend
    listener: Listener
    url: str
    options: ServerOptions
    leading: asyncio.Event = field(default_factory=asyncio.Event)

    async def take_over(self, site: Site = ONE_MACHINE_SITE) -> None:
        """Become the ledger's one writer, and fill the books from it."""
        recovery = await asyncio.to_thread(self.ledger.take_over, site, self.options.adopt_ledger)
        self.engine.continue_from(recovery.last_seen)
        self.engine.apply(Reconfigured(self.queue_file.current.partition), *recovery.restored)
        self.leading.set()
        await self.recall()

    async def recall(self) -> None:
        if span := self.engine.scheduler.memory_span:
            await self.engine.flush()
            runs = await asyncio.to_thread(self.ledger.past_runs, self.engine.now() - span)
            self.engine.apply(Recalled(runs))


@asynccontextmanager
async def open_server(
    options: ServerOptions,
    builtin: str,
    access: Access,
    kubernetes: bool,
    routes: Sequence[ControllerRouterHandler] = (),
) -> AsyncIterator[Server]:
    """The API answers inside the block, but nothing is scheduled until an engine runs."""
    queues = options.queues
    queue_file = LiveConfig(load_config(queues, builtin) if queues else parse_config(builtin, BUILT_IN))
    if queues and queue_file.current.source == BUILT_IN and not queue_file.current.extra:
        raise UserError(
            f"{queues}: holds no queues; write them back, or leave out --queues for the built-in ones"
        )
    if queues:
        log.info("Loaded queues from %s", queue_file.current.source)
    prices = load_prices(options.prices) if options.prices else None
    listener = Listener(
        access=access,
        address=options.listen,
        anonymous=options.anonymous_read,
        tls_cert=options.tls_cert,
        tls_key=options.tls_key,
        allowed_hosts=options.allowed_hosts,
    )
    with (
        Ledger.open(options.state, options.database) as ledger,
        LedgerRecorder(ledger, options.keep_tasks, must_write=not kubernetes) as recorder,
    ):
        engine = Engine(Scheduler(queue_file.current.partition), recorder)
        backend = Backend(engine, ledger, recorder, queue_file, kubernetes, prices)
        async with serve_api(backend, listener, [*page_routes(), *routes]) as url:
            log.info("Serving the API and the pages at %s", url)
            server = Server(engine, ledger, recorder, queue_file, backend, listener, url, options)
            async with asyncio.TaskGroup() as group:
                chores = [group.create_task(_follow_reloads(server))]
                if queues:
                    chores.append(group.create_task(queue_file.watch(queues, builtin)))
                yield server
                for chore in chores:
                    chore.cancel()


async def _follow_reloads(server: Server) -> None:
    reloaded = asyncio.Event()

    def reconfigure(config: LoadedConfig) -> None:
        server.engine.apply(Reconfigured(config.partition))
        reloaded.set()

    await server.leading.wait()  # A step of a standby's engine would try to write to the leader's ledger.
    server.queue_file.listeners.append(reconfigure)
    if server.queue_file.current.partition is not server.engine.scheduler.config:
        reconfigure(server.queue_file.current)
    while True:
        await reloaded.wait()
        reloaded.clear()
        try:
            await server.recall()
        except LedgerError as error:
            log.warning("Policies that remember past use start afresh: %s", error)


def run_until_signalled(main: Coroutine[None, None, None]) -> None:
    async def run() -> None:
        task = asyncio.create_task(main)
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task
        log.info("Stopped")

    tune_collector()
    try:
        uvloop.run(run())
    except ExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, UserError):
            raise error from None
        raise
