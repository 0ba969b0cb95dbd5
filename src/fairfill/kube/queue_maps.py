"""Follows YuniKorn's two ConfigMaps, for a server that has no queue file."""

import asyncio
from functools import partial
from typing import Any

import msgspec

from fairfill.config.live import LiveConfig
from fairfill.config.loading import CONFIGMAP_NAMES, LoadedConfig, config_from_configmaps
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import ConfigMap
from fairfill.kubeclient.watch import Mirror

# One `helm upgrade` changes both maps, and the state in between is nobody's intention.
SETTLE_SECONDS = 0.2


class QueueMaps:
    def __init__(self, api: Api, namespace: str) -> None:
        self._changed = asyncio.Event()
        path = f"/api/v1/namespaces/{namespace}/configmaps"
        self.watches = [
            Mirror(api, path, ConfigMap, self._changed.set, fields=f"metadata.name={name}")
            for name in CONFIGMAP_NAMES
        ]

    def load(self) -> LoadedConfig:
        """Raises ConfigError."""
        return config_from_configmaps(self._take())

    async def reload_into(self, live: LiveConfig) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(SETTLE_SECONDS)
            await live.reload(partial(config_from_configmaps, self._take()))

    def _take(self) -> list[dict[str, Any]]:
        self._changed.clear()
        return [msgspec.to_builtins(each) for watch in self.watches for each in watch.objects.values()]
