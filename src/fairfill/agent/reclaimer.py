"""Takes file cache from offline work before the node comes under memory pressure."""

import threading
from collections.abc import Sequence

from fairfill.agent.tenants import Tenant
from fairfill.colocation.eviction import cache_to_reclaim
from fairfill.colocation.governor import Sample
from fairfill.linux.cgroups import Tree
from fairfill.model.durations import SECOND

BETWEEN_RECLAIMS = 5 * SECOND


class Reclaimer:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._rests_until = 0
        self._thread = threading.Thread()

    def consider(self, now: int, sample: Sample, high: int, offline: Sequence[Tenant]) -> None:
        if now < self._rests_until or self._thread.is_alive():
            return
        inactive = sum(tenant.memory.inactive_file for tenant in offline)
        need = cache_to_reclaim(sample.memory, high, sample.cached, sample.offline_active, inactive)
        if need > 0:
            caches = {tenant.group: tenant.memory.cache for tenant in offline}
            # The kernel makes the writer do the work, which can take seconds.
            self._thread = threading.Thread(target=self._reclaim, args=(caches, need), daemon=True)
            self._rests_until = now + BETWEEN_RECLAIMS
            self._thread.start()

    def _reclaim(self, caches: dict[str, int], need: int) -> None:
        for group in sorted(caches, key=caches.__getitem__, reverse=True):
            if need > 0 and caches[group]:
                self._tree.reclaim(group, min(need, caches[group]))
                need -= caches[group]
