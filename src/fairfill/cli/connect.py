"""The options that say which server to read, and how each command finds it."""

import os
from collections.abc import Callable
from functools import partial, wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Concatenate, NamedTuple

import typer

from fairfill.cli.submit import StateOption
from fairfill.model.errors import UserError
lazy from fairfill.client.api import DEFAULT_URL, Client
lazy from fairfill.client.jobs import find_api
lazy from fairfill.client.state import NoServer

Json = Annotated[bool, typer.Option("--json", help="Print the API's JSON, for programs.")]


class Server(NamedTuple):
    server: Annotated[
        str | None,
        typer.Option("--server", metavar="URL", help="A remote scheduler. Also read from FAIRFILL_SERVER."),
    ] = None
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Holds a bearer token. Or set FAIRFILL_TOKEN to one."),
    ] = None
    ca: Annotated[
        Path | None,
        typer.Option("--ca", metavar="FILE", envvar="FAIRFILL_CA", help="The authority of its certificate."),
    ] = None
    state: StateOption = None

    def connect(self) -> Client:
        """The named server; else this machine's; else whatever listens at the default address."""
        server, token_file, ca, state = self
        token = _read_token(token_file) if token_file else os.environ.get("FAIRFILL_TOKEN", "").strip()
        client = partial(Client, settings=("--token-file or FAIRFILL_TOKEN", "--ca"))
        if url := server or (None if state else os.environ.get("FAIRFILL_SERVER")):
            return client(url, token, ca)
        try:
            address = find_api(state)
        except NoServer as error:
            if state or os.environ.get("FAIRFILL_STATE"):
                raise
            return client(DEFAULT_URL, token, ca, if_absent=f"{error}, or name one with --server")
        token = token if token_file else address.token or token
        return client(address.url, token, pinned=address.certificate)


def reads_server(command: Callable[Concatenate[Server, ...], None]) -> Callable[..., None]:
    """Gives a command the fields of `Server` as its last options, and passes them as its first argument."""

    @wraps(command)
    def run(**options: Any) -> None:
        command(Server(*map(options.pop, Server._fields)), **options)

    _, *own = signature(command).parameters.values()
    parameters = [*own, *signature(Server).parameters.values()]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return run


def token(state: StateOption = None) -> None:
    """Print your token for the server on this machine, to sign in to its pages or read it from elsewhere.

    It is needed only if the server listens on more than loopback. Root's and the server's own user's token
    sees everything, and anyone else's sees their own applications.

    Example: fairfill token > ~/.fairfill-token
    """
    if not (found := find_api(state).token):
        raise UserError("a cluster's scheduler takes Kubernetes tokens; get one with `kubectl create token`")
    print(found)


def _read_token(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(20_000).strip()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    text = text.removeprefix("Bearer ")
    if not (text.isascii() and text.isprintable() and len(text.split()) == 1):
        raise UserError(f"{path}: must hold only the token, as one word of plain text")
    return text
