"""`fairfill cancel`."""

from typing import Annotated

import typer

from fairfill.cli.submit import StateOption, tell
from fairfill.model.errors import UserError
lazy from fairfill.client.jobs import MAX_CANCELLED, Await, Cancel, Done, Finished, ask, job_id
lazy from fairfill.client.state import NoServer, ServerSocket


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
    server = ServerSocket(state)
    names = list(dict.fromkeys(map(job_id, ids)))
    if len(names) > MAX_CANCELLED:
        raise UserError(f"at most {MAX_CANCELLED:,} jobs can be cancelled at once")
    ask(server, Cancel(names), Done)
    status = 0
    for name in names:
        try:
            cancelled = ask(server, Await(name), Finished).cancelled
        except NoServer:
            raise UserError("the jobs are cancelled, but the server stopped before they were gone") from None
        except UserError as error:
            tell(str(error))
            status = 1
        else:
            print(f"{name} {'is cancelled' if cancelled else 'had already finished'}")
    raise typer.Exit(status)
