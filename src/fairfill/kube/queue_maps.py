"""Follows YuniKorn's two ConfigMaps, for a server that has no queue file."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from fairfill.config.live import LiveConfig
from fairfill.config.loading import BUILT_IN, CONFIGMAP_NAMES, LoadedConfig, config_from_configmaps
from fairfill.config.problems import ConfigError, Problem
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import ConfigMap
from fairfill.kubeclient.watch import Mirror
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

# One `helm upgrade` changes both maps, and the state in between is nobody's intention.
SETTLE_SECONDS = 0.2


class QueueMaps:
    def __init__(self, api: Api, namespace: str, live: LiveConfig, state: Path) -> None:
        self._live, self._namespace = live, namespace
        self._last_good = state / f"queue-maps-{namespace}.json"
        self._changed = asyncio.Event()
        path = f"/api/v1/namespaces/{namespace}/configmaps"
        self.watches = [
            Mirror(api, path, ConfigMap, self._changed.set, fields=f"metadata.name={name}")
            for name in CONFIGMAP_NAMES
        ]

    async def load(self) -> None:
        """With no good maps to fall back on a mistake is fatal, as the built-in queues have no quotas."""
        builtin = self._live.current
        with suppress(OSError):
            self._live.offer(partial(_config_of, self._last_good.read_bytes()))
        await self._reload()
        if self._live.current is builtin and self._live.error:
            raise UserError(self._live.error)

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(SETTLE_SECONDS)
            await self._reload()

    async def _reload(self) -> None:
        self._changed.clear()
        maps = msgspec.json.encode([each for watch in self.watches for each in watch.objects.values()])
        await self._live.reload(partial(self._successor, maps))
        if not self._live.error:
            try:
                self._last_good.write_bytes(maps)
            except OSError as error:
                log.warning("cannot keep a copy of the queues in %s: %s", self._last_good, error.strerror)

    def _successor(self, maps: bytes) -> LoadedConfig:
        loaded = _config_of(maps)
        if loaded.source == BUILT_IN != self._live.current.source:
            raise ConfigError(
                Problem(
                    f"{self._namespace}/{CONFIGMAP_NAMES[-1]}",
                    cause="is gone or holds no queues, and the built-in ones have no quotas or ACLs",
                    fix="put the queues back; to drop them on purpose, write a queues.yaml with only a root",
                )
            )
        return loaded


def _config_of(maps: bytes) -> LoadedConfig:
    return config_from_configmaps(msgspec.json.decode(maps))
