"""Follows YuniKorn's two ConfigMaps, for a server that has no queue file."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

import msgspec

from fairfill.config.live import LiveConfig
from fairfill.config.loading import BUILT_IN, CONFIGMAP_NAMES, LoadedConfig, config_from_configmaps
from fairfill.config.problems import ConfigError, Problem
from fairfill.kube.namespaces import namespace_uid
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import ConfigMap
from fairfill.kubeclient.watch import Mirror
from fairfill.ledger.database import LedgerError
from fairfill.ledger.store import Ledger
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

# One `helm upgrade` changes both maps, and the state in between is nobody's intention.
SETTLE_SECONDS = 0.2
RETRY_SECONDS = 1
_NOTE = "queue maps"  # Whatever their namespace, so that a forgotten `--namespace` drops no quota either.


class QueueMaps:
    """The last good maps are kept in the ledger, because a replica's state folder may go with its pod."""

    def __init__(self, api: Api, namespace: str, live: LiveConfig, ledger: Ledger) -> None:
        self._api, self._namespace, self._live, self._ledger = api, namespace, live, ledger
        self._good: asyncio.Queue[bytes] = asyncio.Queue()  # Still to be kept.
        self._changed = asyncio.Event()
        path = f"/api/v1/namespaces/{namespace}/configmaps"
        self.watches = [
            Mirror(api, path, ConfigMap, self._changed.set, fields=f"metadata.name={name}")
            for name in CONFIGMAP_NAMES
        ]

    async def load(self) -> None:
        """With no good maps to fall back on a mistake is fatal, as the built-in queues have no quotas."""
        builtin = self._live.current
        if kept := await asyncio.to_thread(self._ledger.note, _NOTE):
            self._live.offer(partial(_config_of, kept))
        await self._reload()
        if self._live.current is builtin and self._live.error:
            raise UserError(self._live.error)
        if self._live.current.source == BUILT_IN:
            if not await namespace_uid(self._api, self._namespace):
                raise UserError(f"--namespace {self._namespace}: the cluster has no such namespace")
            log.warning(
                "There are no queues in the ConfigMap %s/%s, so each namespace gets a queue of its name",
                self._namespace,
                CONFIGMAP_NAMES[-1],
            )

    async def run(self) -> None:
        await asyncio.gather(self._follow(), self._keep())

    async def _follow(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(SETTLE_SECONDS)
            await self._reload()

    async def _keep(self) -> None:
        while True:
            maps = await self._good.get()
            while self._good.empty():
                with suppress(LedgerError):  # The recorder reports an outage.
                    await asyncio.to_thread(self._ledger.keep_note, _NOTE, maps)
                    break
                await asyncio.sleep(RETRY_SECONDS)

    async def _reload(self) -> None:
        self._changed.clear()
        maps = msgspec.json.encode([each for watch in self.watches for each in watch.objects.values()])
        await self._live.reload(partial(self._successor, maps))
        if not self._live.error:
            self._good.put_nowait(maps)

    def _successor(self, maps: bytes) -> LoadedConfig:
        loaded = _config_of(maps)
        if loaded.source == BUILT_IN != self._live.current.source:
            raise ConfigError(
                Problem(
                    f"{self._namespace}/{CONFIGMAP_NAMES[-1]}",
                    cause="is gone or holds no queues, and the built-in ones have no quotas or ACLs",
                    fix="check --namespace, put the queues back under the key queues.yaml, "
                    "or write the built-in ones there from docs/kubernetes.md",
                )
            )
        return loaded


def _config_of(maps: bytes) -> LoadedConfig:
    return config_from_configmaps(msgspec.json.decode(maps))
