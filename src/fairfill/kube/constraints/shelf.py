from collections.abc import Callable

from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import Meta
from fairfill.kubeclient.watch import HasMeta, Watch


class Shelf[T: HasMeta](Watch[T]):
    """Keeps objects, and reports each version as it goes (False) and comes (True), so indexes can follow."""

    def __init__(self, api: Api, path: str, kind: type[T], on_move: Callable[[T, bool], None]) -> None:
        super().__init__(api, path, kind, self.put, self._take_away)
        self.kind = kind
        self.objects: dict[str, T] = {}
        self._on_move = on_move

    def put(self, item: T) -> None:
        old, self.objects[item.metadata.key] = self.objects.get(item.metadata.key), item
        if old is not None:
            self._on_move(old, False)
        self._on_move(item, True)

    def _take_away(self, meta: Meta, _: T | None) -> None:
        # A new list may show a namesake before it shows that the old object has gone.
        if (old := self.objects.get(meta.key)) is not None and old.metadata.uid == meta.uid:
            self._on_move(self.objects.pop(meta.key), False)
