"""The agent's /healthz and /metrics."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fairfill.agent.capabilities import describe
from fairfill.agent.node_agent import NodeAgent
from fairfill.colocation.governor import NAMES
from fairfill.model.colocation import ControlState
from fairfill.model.errors import UserError
from fairfill.model.resources import LENT, MEMORY, VCORE

MOST_CONNECTIONS = 64


class _Server(web.Server):
    """Any pod can reach the port. The oldest connection makes way, so the kubelet's probe always gets in."""

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        for oldest in self.connections[:-MOST_CONNECTIONS]:
            if oldest.transport:
                oldest.transport.abort()


class _Metrics(Collector):
    def __init__(self, agent: NodeAgent) -> None:
        self._agent = agent

    def collect(self) -> Iterator[Metric]:
        status = self._agent.status()
        lent = {resource: status.lent[name] for resource, name in LENT.items()}
        volcano = GaugeMetricFamily(
            "volcano_agent_oversubscription_resource_quantity",
            "Millicores and bytes that the node lends.",
            labels=["node", "resource"],
        )
        evictions = CounterMetricFamily(
            "fairfill_agent_evictions", "Pods evicted, by the resource under pressure.", labels=["resource"]
        )
        for resource, name in NAMES.items():
            volcano.add_metric([status.node, name], lent[resource])
            evictions.add_metric([name], self._agent.evictions(name))
        yield from (volcano, evictions)

        kinds = {
            "capacity": status.capacity,
            "online": status.online,
            "offline": status.offline,
            "lent": lent,
        }
        for resource, unit, scale in ((VCORE, "cpu_cores", 1000), (MEMORY, "memory_bytes", 1)):
            about = f"The node's {NAMES[resource]}: allocatable, in use, and lent."
            amounts = GaugeMetricFamily(f"fairfill_agent_{unit}", about, labels=["kind"])
            for kind in (kind for kind in kinds if resource in kinds[kind]):
                amounts.add_metric([kind], kinds[kind][resource] / scale)
            yield amounts

        controls = GaugeMetricFamily(
            "fairfill_agent_control", "1 for the state that each control is in.", labels=["control", "state"]
        )
        fixes = GaugeMetricFamily(
            "fairfill_agent_control_fix", "What would mend a control.", labels=["control", "fix"]
        )
        for control in status.controls:
            for state in ControlState:
                controls.add_metric([control.name, state], control.state is state)
            if control.fix:
                fixes.add_metric([control.name, control.fix], 1)
        yield from (controls, fixes)

        states = {control.name: control.state for control in status.controls}
        paused = bool(status.paused) and states.get("oversubscription") is not ControlState.OFF
        valid = states.get("config") is not ControlState.FAILED
        yield GaugeMetricFamily("fairfill_agent_lending_paused", "1 while lending is on but paused.", paused)
        yield GaugeMetricFamily("fairfill_agent_config_valid", "0 if the last config was refused.", valid)
        about = "The part of the time for which the worst-off online pod waits for a CPU."
        yield GaugeMetricFamily("fairfill_agent_online_cpu_stall_ratio", about, self._agent.stall())


@asynccontextmanager
async def serve_endpoints(agent: NodeAgent, address: str, port: int) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(_Metrics(agent))
    ProcessCollector(registry=registry)

    async def answer(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})
        if request.path != "/healthz":
            return web.Response(status=404, text="the agent serves /healthz and /metrics\n")
        # A restart would not mend a control, so only a stuck loop fails the probe.
        status, code = agent.status(), 200 if agent.is_alive() else 503
        if "application/json" in request.headers.get("Accept", ""):
            return web.Response(
                status=code, body=msgspec.json.encode(status), content_type="application/json"
            )
        lines = ["ok" if code == 200 else "stuck", *describe(status.controls)]
        return web.Response(status=code, text="\n".join(lines) + "\n")

    runner = web.ServerRunner(_Server(answer, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address, port).start()
        except OSError as error:
            fix = "choose another with --healthz-address or --healthz-port"
            raise UserError(f"cannot listen on {address}:{port}: {error.strerror}; {fix}") from None
        yield
    finally:
        await runner.cleanup()
