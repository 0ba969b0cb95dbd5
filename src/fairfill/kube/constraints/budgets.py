"""Pod disruption budgets, which preemption tries not to break."""

from collections.abc import Callable, Iterator

from fairfill.kube.constraints.fields import Fields
from fairfill.kube.constraints.shelf import Shelf
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import Meta
from fairfill.model.selectors import LabelSelector, Selector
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
        self._by_namespace: dict[str, dict[str, tuple[Selector, BudgetStatus]]] = {}

    def covering(self, namespace: str, task: TaskSpec) -> Iterator[tuple[str, int]]:
        for key, (selector, status) in self._by_namespace.get(namespace, {}).items():
            # The allowance already counts the pods whose eviction has been granted.
            if selector.matches(task.labels) and task.name.rpartition("/")[2] not in (
                status.disrupted_pods or ()
            ):
                yield key, status.disruptions_allowed

    def _moved(self, budget: Budget, present: bool) -> None:
        meta = budget.metadata
        budgets = self._by_namespace.setdefault(meta.namespace, {})
        if present and budget.spec.selector:
            budgets[meta.key] = budget.spec.selector.compiled(), budget.status
        else:
            budgets.pop(meta.key, None)
        if not budgets:
            del self._by_namespace[meta.namespace]
        self._changed()
