"""Runs the agent in a fresh interpreter, since Typer and its Pydantic would cost every node 10 MiB."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
lazy import uvloop

from fairfill.agent.options import Options
from fairfill.cli.failures import exit_on_failure
from fairfill.cli.output import start_logging
lazy from fairfill.agent.main import run_agent


def become_agent(options: Options) -> NoReturn:
    """The process keeps its id, its environment and its output."""
    text = json.dumps(msgspec.to_builtins(options, enc_hook=os.fspath))
    os.execv(sys.executable, [sys.executable, "-P", "-m", __name__, text])


if __name__ == "__main__":
    with exit_on_failure():
        with suppress(OSError):  # The name is only for `top` and `pgrep`.
            Path("/proc/self/comm").write_text("fairfill")
        start_logging()
        options = msgspec.convert(json.loads(sys.argv[1]), Options, dec_hook=lambda _, path: Path(path))
        uvloop.run(run_agent(options))
