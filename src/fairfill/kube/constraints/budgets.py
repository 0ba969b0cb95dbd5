"""Pod disruption budgets, which preemption tries not to break."""

from collections.abc import Callable, Iterator

from fairfill.kube.constraints.fields import Fields
from fairfill.kube.constraints.index import SelectorIndex
from fairfill.kube.constraints.rules import NAMESPACE
from fairfill.kube.constraints.shelf import Shelf
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import Meta
from fairfill.model.selectors import LabelSelector, Selector, having
from fairfill.model.specs import TaskSpec


class BudgetSpec(Fields, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Fields, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] | None = None


class Budget(Fields, frozen=True):
    metadata: Meta
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class Budgets:
    def __init__(self, api: Api, changed: Callable[[], None]) -> None:
        self.watch = Shelf(api, "/apis/policy/v1/poddisruptionbudgets", Budget, self._moved)
        self._changed = changed
        self._selectors: dict[str, Selector] = {}
        self._index: SelectorIndex[str] = SelectorIndex()

    def covering(self, namespace: str, task: TaskSpec) -> Iterator[tuple[str, int]]:
        for key in self._index.candidates(task.labels, (NAMESPACE, namespace)):
            budget = self.watch.objects[key]
            if (
                budget.metadata.namespace == namespace
                and self._selectors[key].matches(task.labels)
                # The allowance already counts the pods whose eviction has been granted.
                and task.name.rpartition("/")[2] not in (budget.status.disrupted_pods or ())
            ):
                yield key, budget.status.disruptions_allowed

    def _moved(self, budget: Budget, present: bool) -> None:
        meta = budget.metadata
        if present and budget.spec.selector:
            selector = self._selectors[meta.key] = budget.spec.selector.compiled()
            self._index.add(meta.key, [selector.requirements + having({NAMESPACE: meta.namespace})])
        else:
            self._selectors.pop(meta.key, None)
            self._index.discard(meta.key)
        self._changed()
