"""`fairfill cancel`."""

from typing import Annotated

import typer

from fairfill.cli.submit import StateOption, tell
from fairfill.model.errors import UserError


def cancel(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="As `submit` printed them.")],
    state: StateOption = None,
) -> None:
    """End jobs on this machine, with all their processes, and wait until they are gone.

    They get SIGTERM, and SIGKILL after the server's grace period.

    \b
    Example:
      fairfill cancel job-17 job-18
    """
    from concurrent.futures import ThreadPoolExecutor

    from fairfill.client.jobs import Cancel, Finished, ask, job_id
    from fairfill.client.state import ServerSocket

    server = ServerSocket(state)
    names = list(dict.fromkeys(map(job_id, ids)))
    problems: dict[str, None] = {}
    # At once, and the newest first, so that a waiting job does not start in the room that another leaves.
    with ThreadPoolExecutor(256) as pool:
        answers = {name: pool.submit(ask, server, Cancel(name), Finished) for name in reversed(names)}
        for name in names:
            try:
                print(
                    f"{name} {'is cancelled' if answers[name].result().cancelled else 'had already finished'}"
                )
            except UserError as error:
                problems[str(error)] = None
    for problem in problems:
        tell(problem)
    raise typer.Exit(1 if problems else 0)
