"""Finds the selectors that may match some labels, without trying them all."""

from collections.abc import Hashable, Iterable, Mapping

from fairfill.model.selectors import Requirement

Demand = tuple[str, str] | str | None  # A label, a key with any value, or nothing in particular.


class SelectorIndex[T: Hashable]:
    """Each item is filed under one label that its selector demands. Callers still test the candidates."""

    def __init__(self) -> None:
        self._by_demand: dict[Demand, dict[T, None]] = {}
        self._filed_under: dict[T, set[Demand]] = {}

    def add(self, item: T, alternatives: Iterable[Iterable[Requirement]]) -> None:
        self._filed_under[item] = {demand for tests in alternatives for demand in self._rarest(tests)}
        for demand in self._filed_under[item]:
            self._by_demand.setdefault(demand, {})[item] = None

    def discard(self, item: T) -> None:
        for demand in self._filed_under.pop(item, ()):
            del self._by_demand[demand][item]
            if not self._by_demand[demand]:
                del self._by_demand[demand]

    def candidates(self, labels: Mapping[str, str], *more: tuple[str, str]) -> Iterable[T]:
        found: dict[T, None] = {}
        for demand in (None, *labels, *labels.items(), *more):
            if demand in self._by_demand:
                found |= self._by_demand[demand]
        return found

    def _rarest(self, tests: Iterable[Requirement]) -> list[Demand]:
        choices: list[list[Demand]] = [
            [(test.key, value) for value in test.values] if test.operator == "In" else [test.key]
            for test in tests
            if test.operator not in ("NotIn", "DoesNotExist")
        ]
        return min(choices, key=self._crowd, default=[None])

    def _crowd(self, demands: list[Demand]) -> int:
        return sum(len(self._by_demand.get(demand, ())) for demand in demands)
