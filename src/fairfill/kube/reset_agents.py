"""Turns the agents' DaemonSet into one that undoes their work, and waits until it has run on every node."""

import asyncio
import time
from typing import Any

from fairfill.kubeclient.api import Api, ApiError
from fairfill.model.errors import UserError

_POLL_SECONDS = 0.5


async def reset_agents(api: Api, name: str, patience_seconds: float) -> int:
    """Returns the number of nodes that were reset."""
    path = f"/apis/apps/v1/namespaces/{api.namespace}/daemonsets/{name}"
    deadline = time.monotonic() + patience_seconds
    try:
        daemons = await api.get(path, dict[str, Any])
        if not daemons["spec"]["template"]["spec"].get("initContainers"):
            daemons = await api.patch(path, _resetting(daemons), into=dict)
        while nodes := _unfinished(daemons):
            if time.monotonic() > deadline:
                raise UserError(
                    f"{nodes} of the nodes may not be reset; see the pods of DaemonSet "
                    f"{api.namespace}/{name} that are not ready, then try again, "
                    "or uninstall with --no-hooks to leave those nodes as they are"
                )
            await asyncio.sleep(_POLL_SECONDS)
            daemons = await api.get(path, dict[str, Any])
    except ApiError as error:
        if error.status == 404:
            return 0
        raise UserError(f"cannot reset the agents: {error}") from None
    return int(daemons["status"]["desiredNumberScheduled"])


def _resetting(daemons: dict[str, Any]) -> dict[str, Any]:
    """The reset is an init container, so a ready pod shows that it succeeded."""
    agent = daemons["spec"]["template"]["spec"]["containers"][0]
    reset = {key: value for key, value in agent.items() if not key.endswith("Probe") and key != "ports"}
    reset |= {"name": "reset", "args": [*agent["args"], "--reset"]}
    idle = {key: agent[key] for key in ("name", "image", "imagePullPolicy", "resources")}
    idle["command"] = ["sleep", "infinity"]
    return {
        "spec": {
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
            "template": {"spec": {"initContainers": [reset], "containers": [idle]}},
        }
    }


def _unfinished(daemons: dict[str, Any]) -> int:
    status = daemons["status"]
    wanted: int = status["desiredNumberScheduled"]
    if status.get("observedGeneration", 0) < daemons["metadata"]["generation"]:
        return max(wanted, 1)
    return max(0, wanted - int(min(status.get("updatedNumberScheduled", 0), status["numberReady"])))
