import random

from fairfill.kube.constraints.census import Census
from fairfill.kube.constraints.fields import NodeSelector, NodeSelectorTerm
from fairfill.kube.constraints.nodes import NodeRules
from fairfill.kube.constraints.rules import Partition
from fairfill.model.selectors import Requirement, Selector
from fairfill.model.specs import NodeSpec, Taint

KEYS, VALUES = "abc", ["", "1", "2"]


def test_a_new_topology_agrees_with_testing_each_node():
    chance, census = random.Random(1), Census()

    def some(make, most):
        return tuple(make() for _ in range(chance.randint(0, most)))

    def requirement():
        operator = chance.choice(["In", "NotIn"] * 5 + ["Exists", "Gt"])
        return Requirement(chance.choice(KEYS), operator, tuple(chance.sample(VALUES, chance.randint(1, 2))))

    for _ in range(1000):
        name = f"n{chance.randrange(30)}"
        labels = {key: chance.choice(VALUES) for key in KEYS if chance.random() < 0.8}
        census.set_node(name, NodeSpec(name, {}, labels, some(lambda: Taint("t", "", "NoSchedule"), 1)))
        affinity = NodeSelector(some(lambda: NodeSelectorTerm(some(requirement, 2)), 2))
        partition = Partition(
            chance.choice(KEYS),
            frozenset(some(lambda: chance.choice(KEYS), 1)),
            NodeRules(Selector(some(requirement, 1)), chance.choice([None, affinity, affinity])),
            chance.choice([None, NodeRules()]),
        )
        each = {name: partition.domain(node) for name, node in census.nodes.items()}
        assert census.topology(partition).domain_of == {n: d for n, d in each.items() if d is not None}
