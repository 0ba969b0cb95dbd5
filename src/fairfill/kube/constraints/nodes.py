"""Rules that depend on the node alone: selectors, node affinity, taints and cordons."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct

from fairfill.kube.constraints.fields import NodeSelector, NodeSelectorTerm, Toleration
from fairfill.kube.constraints.index import SelectorIndex
from fairfill.model.selectors import Selector
from fairfill.model.specs import NodeSpec, Taint

CORDON = Taint("node.kubernetes.io/unschedulable")
NAME = "metadata.name"
_FEW_TERMS = 8


def term_matches(term: NodeSelectorTerm, node: NodeSpec) -> bool:
    """An empty term matches no node, unlike an empty label selector."""
    return (
        bool(term.match_expressions or term.match_fields)
        and all(test.matches(node.labels) for test in term.match_expressions)
        and all(test.matches({NAME: node.name}) for test in term.match_fields)
    )


def matching_terms(selector: NodeSelector, node: NodeSpec) -> Iterator[int]:
    terms = selector.terms
    likely: Iterable[int] = range(len(terms))
    if len(terms) > _FEW_TERMS:
        likely = _indexed(selector).candidates(node.labels, (NAME, node.name))
    return (position for position in likely if term_matches(terms[position], node))


def selects(selector: NodeSelector | None, node: NodeSpec) -> bool:
    return selector is None or next(matching_terms(selector, node), None) is not None


@lru_cache(maxsize=32)
def _indexed(selector: NodeSelector) -> SelectorIndex[int]:
    index: SelectorIndex[int] = SelectorIndex()
    for position, term in enumerate(selector.terms):
        index.add(position, [term.match_expressions + term.match_fields])
    return index


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


class NodeRules(Struct, frozen=True, gc=False, cache_hash=True):
    selector: Selector = Selector()
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()

    def rejects(self, node: NodeSpec) -> str | None:
        if not node.schedulable and not tolerated(CORDON, self.tolerations):
            return "are cordoned"
        if taint := self.barring_taint(node):
            return f"have the untolerated taint {taint.key}"
        return self.mismatch(node)

    def barring_taint(self, node: NodeSpec) -> Taint | None:
        for taint in node.taints:
            if taint.effect != "PreferNoSchedule" and not tolerated(taint, self.tolerations):
                return taint
        return None

    def mismatch(self, node: NodeSpec) -> str | None:
        if not self.selector.matches(node.labels):
            return "do not match the node selector"
        return None if selects(self.affinity, node) else "do not match the node affinity"
