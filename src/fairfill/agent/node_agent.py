"""The agent of one Kubernetes node: turns what the API server says into work for the keeper, and back."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from fairfill.agent.evictor import Evictor
from fairfill.agent.keeper import FIRST_TICK_SECONDS, STALE_AFTER, TICK_SECONDS, clock
from fairfill.agent.network import BANDWIDTH_ANNOTATION, NetworkQos
from fairfill.agent.node_status import Publisher, is_lender
from fairfill.agent.options import Options
from fairfill.agent.pod_keeper import PodKeeper
from fairfill.agent.pods import MEMORY_RATIOS, memory_ratios, read_pod
from fairfill.agent.reporter import Reporter
from fairfill.colocation.governor import Eviction
from fairfill.colocation.policy import Control, Policy
from fairfill.colocation.workloads import Workload
from fairfill.config.agent import CONFIGMAP_KEY
from fairfill.config.agent_live import NOTHING_SET, LiveAgentConfig
from fairfill.config.agent_policy import policy_for, watermark_fault
from fairfill.kubeclient.api import Api, ApiError
from fairfill.kubeclient.objects import ConfigMap, Meta, Node, Pod
from fairfill.kubeclient.sizing import read_resources
from fairfill.kubeclient.watch import Mirror, Watch
from fairfill.linux.cgroup_events import CgroupEvents
from fairfill.linux.kubepods import Kubepods
from fairfill.model.colocation import AgentReport, ControlState, ControlStatus, NodeStatus
from fairfill.model.durations import MINUTE
from fairfill.model.resources import MEMORY, VCORE

log = logging.getLogger(__name__)

# Changes come in bursts, and the runtime needs a moment to fill a cgroup that it has just made.
SETTLE_SECONDS = 0.02
_NEEDS_RBAC = "give the agent's service account the rights in the chart's role"


class NodeAgent:
    def __init__(self, api: Api, options: Options) -> None:
        self._options = options
        self._keeper = self._new_keeper()
        self._config = LiveAgentConfig(options.state)
        self._network = NetworkQos()
        self._cgroup_events = CgroupEvents()
        self._publisher = Publisher(api, options)
        self._evictor = Evictor(api, options.node)
        self._reporter: Reporter | None = None
        if options.scheduler:
            self._reporter = Reporter(options.scheduler, options.token_file, options.scheduler_ca)
        self._nodes = Mirror(
            api, "/api/v1/nodes", Node, self._reconfigure, fields=f"metadata.name={options.node}"
        )
        on_node = f"spec.nodeName={options.node}"
        pods = Watch(api, "/api/v1/pods", Pod, self._pod_changed, self._pod_deleted, fields=on_node)
        self._watches: list[Watch[Any]] = [self._nodes, pods]
        self._config_maps: Mirror[ConfigMap] | None = None
        if options.config_file:
            self._config.open(options.config_file)
        else:
            namespace, _, name = options.config_map.rpartition("/")
            namespace = namespace or api.namespace
            self._config_map_key, path = f"{namespace}/{name}", f"/api/v1/namespaces/{namespace}/configmaps"
            self._config_maps = Mirror(api, path, ConfigMap, self._reload, fields=f"metadata.name={name}")
            self._watches.append(self._config_maps)
        self._node: Node | None = None
        self._workloads: dict[str, Workload] = {}
        self._warned: set[str] = set()  # The pods that were told of a bad annotation.
        self._changed, self._ticked = asyncio.Event(), asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._started = self._has_lent = False
        self._publish_error = self._evict_error = self._watermark_error = ""
        self._evict_error_until = 0

    async def run(self) -> None:
        try:
            async with self._tasks:
                for watch in self._watches:
                    self._spawn(watch.run())
                # With part of the picture, settings of pods not yet listed would be undone.
                for watch in self._watches:
                    await watch.synced.wait()
                self._started = True
                self._reload()
                self._spawn(self._cgroup_events.run(self._cgroup_changed))
                self._spawn(self._network.run())
                self._spawn(self._follow_changes())
                self._spawn(self._publish())
                await self._keep()
        finally:
            await self._stop()

    def status(self, held_back: str = "") -> NodeStatus:
        keeper = self._keeper
        lending, eviction = keeper.own_control(Control.LENDING), keeper.own_control(Control.EVICTION)
        if self._publish_error:
            lending = ControlStatus(Control.LENDING, ControlState.FAILED, self._publish_error, _NEEDS_RBAC)
        if clock() < self._evict_error_until:
            eviction = ControlStatus(Control.EVICTION, ControlState.FAILED, self._evict_error, _NEEDS_RBAC)
            held_back = held_back or "pods cannot be evicted, so what was lent could not be taken back"
        if keeper.kubepods and not keeper.writable:
            held_back = held_back or "cgroups cannot be written, so borrowers could not be held to limits"
        config = self._config.status
        if self._watermark_error and config.state is not ControlState.FAILED:
            config = ControlStatus(
                config.name, ControlState.FAILED, self._watermark_error, "correct the annotation"
            )
        controls = [*keeper.cgroup_controls(), self._network.status, lending, eviction, config]
        controls += [self._connection(), *([self._reporter.status] if self._reporter else [])]
        return keeper.status(self._options.node, controls, held_back)

    def is_alive(self) -> bool:
        waiting = not self._started or self._node is None
        return waiting or clock() - self._keeper.ticked_at < 3 * STALE_AFTER

    def stall(self) -> float:
        return self._keeper.sample.stall if self._keeper.sample else 0

    def evictions(self, resource: str) -> int:
        return self._evictor.counts[resource]

    def _new_keeper(self) -> PodKeeper:
        options = self._options
        return PodKeeper(options.state, options.pace, options.cgroup_root, options.system_usage)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.create_task(work)

    def _connection(self) -> ControlStatus:
        errors = [f"{watch.path}: {watch.error}" for watch in self._watches if watch.error]
        if errors:
            return ControlStatus("api-server", ControlState.FAILED, errors[0], f"reach it, and {_NEEDS_RBAC}")
        if self._started and self._node is None:
            why = f"there is no node {self._options.node}"
            return ControlStatus("api-server", ControlState.FAILED, why, "check --node or KUBE_NODE_NAME")
        return ControlStatus("api-server", ControlState.ENFORCED if self._started else ControlState.OFF)

    def _reload(self) -> None:
        if self._config_maps and self._started:
            found = next(iter(self._config_maps.objects.values()), None)
            text = found.data.get(CONFIGMAP_KEY, "").encode() if found else NOTHING_SET
            absent = f"the defaults, as there is no ConfigMap {self._config_map_key}"
            name = f"{found.metadata.key}[{CONFIGMAP_KEY}]" if found else absent
            if self._config.offer(text, name):
                self._announce_config()
        self._reconfigure()

    def _announce_config(self) -> None:
        name, namespace = os.environ.get("KUBE_POD_NAME"), os.environ.get("KUBE_POD_NAMESPACE")
        if name and namespace:
            error = self._config.status.detail
            kind, reason = ("Warning", "ConfigApplyFailed") if error else ("Normal", "ConfigApplySuccess")
            self._spawn(
                self._evictor.tell(Meta(name, namespace), kind, reason, error or "the config is in force")
            )

    def _reconfigure(self) -> None:
        self._node = node = self._nodes.objects.get(self._options.node, self._node)
        if node is None:
            return
        policy, options, meta = Policy(), self._options, node.metadata
        if config := self._config.current:
            policy = policy_for(config, meta.labels, meta.annotations, options.features, options.lent_percent)
        said, self._watermark_error = self._watermark_error, watermark_fault(meta.annotations)
        if self._watermark_error not in (said, ""):
            log.error("%s", self._watermark_error)
        allocatable = read_resources(node.status.allocatable)
        self._keeper.configure(policy, {name: allocatable.get(name, 0) for name in (VCORE, MEMORY)})
        self._changed.set()

    def _pod_changed(self, pod: Pod) -> None:
        if pod.finished:
            self._pod_deleted(pod.metadata, pod)
            return
        workload = read_pod(pod, self._options.lent_names)
        if workload != self._workloads.get(workload.id):
            self._workloads[workload.id] = workload
            self._keeper.house(workload)
            self._changed.set()
        try:
            memory_ratios(pod)
        except ValueError as error:
            meta, message = pod.metadata, f"{MEMORY_RATIOS}: {error}"
            if Control.MEMORY_RATIOS in self._keeper.policy.controls and meta.uid not in self._warned:
                self._warned.add(meta.uid)
                self._spawn(self._evictor.tell(meta, "Warning", "ColocationConfigParseFailed", message))

    def _pod_deleted(self, meta: Meta, _: Pod | None) -> None:
        self._workloads.pop(meta.uid, None)
        self._warned.discard(meta.uid)
        self._keeper.depart(meta.uid)
        self._changed.set()

    def _cgroup_changed(self, parent: str, child: str) -> None:
        self._keeper.touch_groups({parent, child})
        self._changed.set()

    async def _follow_changes(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(SETTLE_SECONDS)
            self._changed.clear()
            if self._node is None:
                continue
            keeper = self._keeper
            keeper.settle()
            # A container may have come between the look at its pod and the start of the watch.
            if watched := self._cgroup_events.follow(keeper.tree, keeper.groups_to_watch()):
                keeper.touch_groups(watched)
            if not keeper.is_settled:
                self._changed.set()
            network = keeper.policy.network if Control.NETWORK_QOS in keeper.policy.controls else None
            bandwidth = self._node.metadata.annotations.get(BANDWIDTH_ANNOTATION)
            self._network.want(network, bandwidth, list(self._workloads.values()))

    async def _keep(self) -> None:
        if self._node is None:
            log.warning("there is no node %s yet; check --node or KUBE_NODE_NAME", self._options.node)
        while self._node is None:
            await asyncio.sleep(TICK_SECONDS)
        self._keeper.tick()
        await asyncio.sleep(FIRST_TICK_SECONDS)
        self._tick(self._node)
        if self._reporter:
            self._spawn(self._reporter.run(lambda: AgentReport(self.status(), self._keeper.measurements())))
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._tick(self._node)

    def _tick(self, node: Node) -> None:
        if self._options.config_file and self._config.poll(self._options.config_file):
            self._announce_config()
            self._reconfigure()
        keeper = self._keeper
        if keeper.sample is None and keeper.kubepods != Kubepods.find(keeper.tree, self._options.cgroup_root):
            keeper = self._keeper = self._new_keeper()
            for workload in self._workloads.values():
                keeper.house(workload)
            self._reconfigure()
        self._has_lent |= is_lender(node)  # A borrower may still be bound just after the loan is withdrawn.
        paused, evictions = keeper.governor.paused, keeper.tick()
        if Control.LENDING not in keeper.policy.controls and self._config.current and self._has_lent:
            evictions += keeper.governor.recall(clock(), self._borrowers())
        self._ticked.set()
        if not keeper.is_settled:
            self._changed.set()
        for eviction in evictions:
            self._spawn(self._evict(eviction))
        if self._reporter and (evictions or paused != keeper.governor.paused):
            self._reporter.hurry.set()

    def _borrowers(self) -> list[Workload]:
        return [
            each
            for each in self._workloads.values()
            if each.evictable and each.enforce.requests and not each.leaving
        ]

    async def _evict(self, eviction: Eviction) -> None:
        try:
            await self._evictor.evict(eviction)
            self._evict_error_until = 0
        except ApiError as error:
            log.warning("cannot evict %s: %s", eviction.workload.name, error)
            self._keeper.governor.refused(clock(), eviction)
            if error.status == 403:
                self._evict_error, self._evict_error_until = str(error), clock() + 5 * MINUTE

    async def _publish(self) -> None:
        while True:
            await self._ticked.wait()
            self._ticked.clear()
            assert self._node is not None
            try:
                if Control.LENDING in self._keeper.policy.controls:
                    await self._publisher.publish(self._node, self.status())
                elif is_lender(self._node):
                    # The condition stays until the borrowers have gone, so that a restart still evicts them.
                    await (
                        self._publisher.publish(self._node, self.status())
                        if self._borrowers()
                        else self._publisher.withdraw()
                    )
                self._publish_error = ""
            except ApiError as error:
                if str(error) != self._publish_error:
                    log.warning("cannot publish what the node lends: %s", error)
                self._publish_error = str(error)

    async def _stop(self) -> None:
        """Other schedulers do not read the heartbeat, so the loan is withdrawn for them."""
        if self._started and self._node is not None:
            self._keeper.stop()
            if Control.LENDING in self._keeper.policy.controls or is_lender(self._node):
                with suppress(ApiError):
                    await self._publisher.publish(
                        self._node, self.status("the agent has stopped"), force=True
                    )
