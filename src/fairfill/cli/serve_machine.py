"""Wires a server to this machine."""

from functools import partial

from fairfill.api.access import TokenFile
from fairfill.api.server import locate
from fairfill.cli.server import open_server, run_until_signalled
from fairfill.cli.server_options import ServerOptions
from fairfill.config.builtin import ONE_MACHINE
from fairfill.local.claim import Claim
from fairfill.local.driver import LocalDriver
from fairfill.local.settings import LocalSettings


def serve_machine(options: ServerOptions, claim: Claim, settings: LocalSettings) -> None:
    run_until_signalled(_serve(options, claim, settings))


async def _serve(options: ServerOptions, claim: Claim, settings: LocalSettings) -> None:
    access = TokenFile(claim.folder / "api-token")
    async with open_server(options, ONE_MACHINE, access, kubernetes=False) as server:
        await server.take_over()
        driver = LocalDriver(
            server.engine,
            claim,
            settings,
            locate=partial(locate, server.listener, server.url),
            report=server.backend.agents.report,
            measure=server.recorder.measure,
        )
        await server.engine.run(driver)
