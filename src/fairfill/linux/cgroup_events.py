"""Tells at once when a cgroup is made or removed, which polling a hundred pods could not afford."""

import logging
from collections.abc import Callable, Set
from contextlib import suppress

from asyncinotify import Inotify, Mask, Watch

from fairfill.linux.cgroups import Tree

log = logging.getLogger(__name__)


class CgroupEvents:
    def __init__(self) -> None:
        self._watches: dict[str, Watch] = {}
        self._groups: dict[Watch, str] = {}
        self._inotify: Inotify | None = None
        try:
            self._inotify = Inotify()
        except OSError as error:
            log.warning("new cgroups will be seen late; raise fs.inotify.max_user_instances: %s", error)

    def follow(self, tree: Tree, groups: Set[str]) -> set[str]:
        """Watch these and no others. Returns those that are newly watched."""
        if self._inotify is None:
            return set()
        for group in self._watches.keys() - groups:
            watch = self._watches.pop(group)
            del self._groups[watch]
            with suppress(OSError):
                self._inotify.rm_watch(watch)
        added = set()
        for group in groups - self._watches.keys():
            with suppress(OSError):
                watch = self._inotify.add_watch(tree.cpu + group, Mask.CREATE | Mask.DELETE | Mask.ONLYDIR)
                self._watches[group], self._groups[watch] = watch, group
                added.add(group)
        return added

    async def run(self, on_change: Callable[[str, str], object]) -> None:
        """Calls back with the watched group and its child that came or went."""
        if self._inotify is None:
            return
        with self._inotify:
            async for event in self._inotify:
                if event.watch and (group := self._groups.get(event.watch)) is not None:
                    on_change(group, f"{group}/{event.name}")
