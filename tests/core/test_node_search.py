from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairfill.core.nodes import Nodes
from fairfill.core.stock import Stock
from fairfill.core.vectors import MAX_RESOURCE_NAMES, Lanes
from fairfill.model.queues import PartitionConfig, QueueConfig
from fairfill.model.resources import LARGEST_AMOUNT
from fairfill.model.specs import NodeSpec

AMOUNTS = st.dictionaries(st.sampled_from("abcde"), st.integers(1, 3) | st.integers(1, LARGEST_AMOUNT))


@given(request=AMOUNTS, capacity=AMOUNTS, used=AMOUNTS)
def test_packed_arithmetic_agrees_with_plain_arithmetic(request, capacity, used):
    lanes = Lanes()
    shape = lanes.shape(lanes.pack(request))
    vector = lanes.pack(capacity) - lanes.pack(used)
    free = {name: capacity.get(name, 0) - used.get(name, 0) for name in "abcde"}
    short = {name for name, amount in request.items() if amount > free[name]}

    assert lanes.unpack(vector) == {name: amount for name, amount in free.items() if amount}
    assert set(lanes.names(lanes.negative(vector))) == {name for name, amount in free.items() if amount < 0}
    assert (shape.fits(vector), set(lanes.names(shape.lacks(vector)))) == (not short, short)


@pytest.mark.parametrize("bin_packing", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_the_remembered_search_finds_what_a_fresh_scan_would(seed, bin_packing, monkeypatch):
    monkeypatch.setattr("fairfill.core.nodes._WORTH_SCOUTING", 0)
    random, lanes = Random(seed), Lanes()
    nodes = Nodes(lanes)
    nodes.configure(PartitionConfig(QueueConfig("root"), bin_packing=bin_packing))

    def sizes(most):
        return {name: random.randint(1, most) for name in ("vcore", "memory", "gpu")}

    fits = [nodes.fit(lanes.pack(sizes(6)), None) for _ in range(6)]
    placed = []
    for _ in range(2000):
        fit, chance = random.choice(fits), random.random()
        if chance < 0.05:
            nodes.update(NodeSpec(f"n{random.randrange(20)}", sizes(20), schedulable=random.random() < 0.9))
        elif chance < 0.1:
            fits[random.randrange(6)] = nodes.fit(lanes.pack(sizes(6)), None)
        elif chance < 0.4 and placed:
            nodes.give(*placed.pop(random.randrange(len(placed))))
        else:
            expected = [
                node for node in nodes.present() if node.spec.schedulable and fit.shape.fits(node.free)
            ]
            if chance < 0.5:
                assert list(nodes.candidates(fit)) == expected
            assert nodes.first(fit) is next(iter(expected), None)
            if expected:
                nodes.take(expected[0], fit.shape.vector)
                placed.append((expected[0], fit.shape.vector))


def test_a_node_that_returns_under_its_name_is_found():
    lanes = Lanes()
    nodes = Nodes(lanes)
    nodes.configure(PartitionConfig(QueueConfig("root")))
    fit = nodes.fit(lanes.pack({"vcore": 2}), None)
    nodes.update(NodeSpec("a", {"vcore": 1}))
    assert nodes.first(fit) is None

    for _ in range(2):
        node = nodes.update(NodeSpec("b", {"vcore": 2}))
        assert nodes.first(fit) is node
        nodes.update(NodeSpec("b", {}), present=False)


def test_a_task_cannot_invent_resource_names_without_end(cluster):
    cluster.given()
    cluster.submit("a", resources={f"example.com/r{index}": 1 for index in range(MAX_RESOURCE_NAMES)})

    assert f"the limit of {MAX_RESOURCE_NAMES} names" in cluster.refusals[0].message
    assert cluster.submit("a").running == 1


@given(
    rooms=st.lists(st.fixed_dictionaries(dict.fromkeys("ab", st.integers(-2, 9))), max_size=8), data=st.data()
)
def test_stock_agrees_with_looking_at_each_room(rooms, data):
    lanes, need = Lanes(), data.draw(st.fixed_dictionaries(dict.fromkeys("ab", st.integers(1, 5))))
    stock, shape = Stock(lanes, map(lanes.pack, rooms)), lanes.shape(lanes.pack(need))
    seats = sum(max(0, min(room[name] // need[name] for name in "ab")) for room in rooms)
    by_one_resource = min(sum(max(0, room[name] // need[name]) for room in rooms) for name in "ab")
    short = [room["a"] for room in rooms if room["a"] < need["a"]]

    assert stock.has_room_for(shape) == (seats > 0)
    assert stock.may_seat(shape, by_one_resource) and not stock.may_seat(shape, by_one_resource + 1)
    assert stock.short_of("a", need["a"]) == (len(short), max([0, *short]))
