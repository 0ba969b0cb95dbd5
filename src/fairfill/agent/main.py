"""Runs the node agent until it is told to stop, or undoes what it did."""

import asyncio
import fcntl
import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fairfill.agent.endpoints import serve_endpoints
from fairfill.agent.enforcer import JOURNAL
from fairfill.agent.network import NetworkQos
from fairfill.agent.node_agent import NodeAgent
from fairfill.agent.node_status import Publisher, is_lender
from fairfill.agent.options import Options
from fairfill.agent.pod_keeper import host_tree
from fairfill.kubeclient.api import ApiError, connect
from fairfill.kubeclient.objects import Node
from fairfill.linux.kubepods import Kubepods
from fairfill.linux.settings import Settings
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

LOCK_WAIT_SECONDS = 30


async def run_agent(options: Options) -> None:
    with _sole_use(options.state):
        async with connect() as api:
            agent = NodeAgent(api, options)
            async with serve_endpoints(agent, options.address, options.port):
                log.info(
                    "Agent of node %s; /healthz is on %s:%d", options.node, options.address, options.port
                )
                running = asyncio.create_task(agent.run())
                for stop in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
                with suppress(asyncio.CancelledError):
                    await running


async def reset_node(options: Options) -> None:
    """The kernel comes first, since it needs no API server."""
    with _sole_use(options.state):
        tree = host_tree()
        settings = Settings(tree, options.state / JOURNAL)
        # Every cgroup would seem to have gone, and the record of how to restore it would be dropped.
        if settings.scopes and Kubepods.find(tree, options.cgroup_root) is None:
            raise UserError(
                f"there is no kubepods cgroup in {tree.cpu}; check SYS_FS_PATH and --kube-cgroup-root"
            )
        has_record = (options.state / JOURNAL).exists()
        settings.restore_all()
        troubles = [failure.message for failures in settings.failures.values() for failure in failures]
        try:
            NetworkQos().reset()
        except OSError as error:
            troubles.append(f"network QoS: {error.strerror}")
        try:
            async with connect() as api:
                if is_lender(await api.get(f"/api/v1/nodes/{options.node}", Node)):
                    await Publisher(api, options).withdraw()
        except (ApiError, UserError) as error:
            troubles.append(f"the status of node {options.node}: {error}")
        if troubles:
            raise UserError("\n".join(["all is restored except the following; run it again:", *troubles]))
    if has_record:
        log.info("Node %s is as it was before the agent", options.node)
    else:
        log.info("No cgroup was restored, as %s records no change; is it the agent's --state?", options.state)


@contextmanager
def _sole_use(state: Path) -> Iterator[None]:
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state / "lock").open("w")
    except OSError as error:
        raise UserError(f"{state}: {error.strerror}; name a folder for the agent with --state") from None
    with lock:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise UserError(f"{state}: another agent is using this folder; stop it first") from None
                time.sleep(0.1)
        yield
