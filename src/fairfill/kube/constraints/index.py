"""Finds the selectors that may match some labels, without trying them all."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from fairfill.model.selectors import Selector

T = TypeVar("T", bound=Hashable)
Label = tuple[str, str] | None  # None files the selectors that demand no particular label.


class SelectorIndex(Generic[T]):
    """Each item is filed under one label that its selector demands. Callers still test the candidates."""

    def __init__(self) -> None:
        self._by_label: dict[Label, dict[T, None]] = {}
        self._filed_under: dict[T, list[Label]] = {}

    def add(self, item: T, *alternatives: Selector) -> None:
        labels = list({label: None for selector in alternatives for label in self._rarest_demand(selector)})
        self._filed_under[item] = labels
        for label in labels:
            self._by_label.setdefault(label, {})[item] = None

    def discard(self, item: T) -> None:
        for label in self._filed_under.pop(item, ()):
            del self._by_label[label][item]
            if not self._by_label[label]:
                del self._by_label[label]

    def candidates(self, labels: Mapping[str, str]) -> Iterator[T]:
        """An item comes once, unless it was added with several alternatives."""
        yield from self._by_label.get(None, ())
        for label in labels.items():
            if label in self._by_label:
                yield from self._by_label[label]

    def _rarest_demand(self, selector: Selector) -> list[Label]:
        demands: list[list[Label]] = [
            [(test.key, value) for value in test.values]
            for test in selector.requirements
            if test.operator == "In"
        ]
        return min(demands, key=self._crowd, default=[None])

    def _crowd(self, labels: list[Label]) -> int:
        return sum(len(self._by_label.get(label, ())) for label in labels)
