from collections.abc import Callable

from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import Meta
from fairfill.kubeclient.watch import Mirror, T


class Shelf(Mirror[T]):
    """A mirror that reports each version as it goes (False) and comes (True), so that indexes can follow."""

    def __init__(self, api: Api, path: str, kind: type[T], on_move: Callable[[T, bool], None]) -> None:
        super().__init__(api, path, kind)
        self._on_move = on_move

    def _keep(self, item: T) -> None:
        old = self.objects.get(item.metadata.key)
        super()._keep(item)
        if old is not None:
            self._on_move(old, False)
        self._on_move(item, True)

    def _drop(self, meta: Meta, _: T | None) -> None:
        old = self.objects.get(meta.key)
        super()._drop(meta, _)
        if old is not None and meta.key not in self.objects:
            self._on_move(old, False)
