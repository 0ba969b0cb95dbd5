"""Where to look for a node, when walking them all in policy order would be slow or would miss the best."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import chain, islice

from fairfill.kube.constraints.census import Census, Tally
from fairfill.kube.constraints.fields import NodeSelector, NodeSelectorTerm
from fairfill.kube.constraints.rules import Partition

LONGEST_SHORTLIST = 500
SUGGESTIONS_EACH = 32

Groups = list[Sequence[str]]  # Of node names.


def occupied(tally: Tally) -> Groups | None:
    """The nodes of the domains that have any of its pods, unless there are too many to list."""
    if len(tally.by_domain) > LONGEST_SHORTLIST:
        return None
    return [tally.topology.members[domain] for domain in tally.by_domain]


def fullest(tally: Tally) -> Groups:
    domains = nlargest(SUGGESTIONS_EACH, tally.by_domain, key=tally.by_domain.__getitem__)
    return [tally.topology.members[domain] for domain in domains]


def named_by(census: Census, term: NodeSelectorTerm) -> Groups | None:
    """Nodes that include all those that the term matches, if it demands some label's value or a name."""
    choices: list[Groups] = [
        [census.topology(Partition(test.key)).members.get(value, ()) for value in test.values]
        for test in term.match_expressions
        if test.operator == "In"
    ]
    choices += [[test.values] for test in term.match_fields if test.operator == "In"]
    return min(choices, key=_size, default=None)


def selected_by(census: Census, selector: NodeSelector | None) -> Groups | None:
    if selector is None:
        return None
    groups: Groups = []
    for term in selector.node_selector_terms or ():
        if (named := named_by(census, term)) is None:
            return None
        groups += named
    return groups


def shortest(choices: Iterable[Groups | None]) -> Collection[str] | None:
    groups = min((each for each in choices if each is not None), key=_size, default=None)
    return None if groups is None or _size(groups) > LONGEST_SHORTLIST else set(chain(*groups))


def sample(groups: Groups, turn: int) -> Iterator[str]:
    """A few names, from the first groups. Each turn starts elsewhere, so full nodes hide none for long."""
    return islice(chain.from_iterable(_rotated(names, turn) for names in groups), SUGGESTIONS_EACH)


def _rotated(names: Sequence[str], turn: int) -> Iterator[str]:
    start = turn * 7919  # A prime stride, because neighbours in the list are often alike.
    return (names[(start + offset * 104_729) % len(names)] for offset in range(len(names)))


def _size(groups: Groups) -> int:
    return sum(map(len, groups))
