import csv
import gzip
from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from fairfill.colocation.lending import Predictor
from fairfill.colocation.policy import Pace, Policy
from fairfill.model.durations import DAY, HOUR, MINUTE, SECOND
from fairfill.model.resources import MEMORY, VCORE
from tests.support.needs import SHARED, needs_shared

STEP = 5 * MINUTE


class Watched:
    def __init__(self, resource=VCORE, peaks=None):
        self.predictor, self.now = Predictor(resource, Pace(), peaks), 0

    def uses(self, amount, lasting, every=STEP):
        for _ in range(lasting // every):
            self.now += every
            self.predictor.observe(self.now, every, amount)
        return self

    def lends(self, capacity=10_000, **policy):
        return self.predictor.lendable(capacity, Policy(**policy))


def test_nothing_is_lent_before_the_first_reading():
    assert Watched().lends() == 0


def test_a_new_node_lends_at_once_but_holds_part_back_until_it_has_a_history():
    node = Watched().uses(1000, SECOND, every=SECOND)
    assert node.lends() == 4800

    assert node.uses(1000, 6 * HOUR).lends() == 8000


def test_the_days_peak_is_kept_free_and_then_forgotten():
    node = Watched().uses(1000, DAY).uses(6000, HOUR).uses(1000, 23 * HOUR)
    assert node.lends() == 3000

    assert node.uses(1000, 2 * HOUR).lends() == 8000


def test_a_cpu_spike_cuts_the_loan_at_once_but_not_for_a_day():
    node = Watched().uses(1000, DAY).uses(9000, 5 * SECOND, every=SECOND)
    assert node.lends() < 2000

    assert node.uses(1000, MINUTE, every=SECOND).lends() > 7000


def test_memory_is_lent_up_to_the_high_watermark_and_its_briefest_peak_counts():
    node = Watched(MEMORY).uses(1000, DAY).uses(3000, SECOND, every=SECOND).uses(1000, HOUR)
    assert node.lends() == 6000 - 3300


def test_a_restart_keeps_the_peak():
    before = Watched().uses(6000, HOUR).uses(1000, 12 * HOUR)
    after = Watched(peaks=before.predictor.peaks)
    after.now = before.now
    assert after.uses(1000, SECOND, every=SECOND).lends() == 3000


def test_the_ratio_and_the_types_narrow_the_loan():
    node = Watched().uses(1000, DAY)
    assert node.lends(lent_percent=50) == 4000
    assert node.lends(lent_resources=frozenset({MEMORY})) == 0


@given(st.lists(st.integers(0, 12_000), min_size=1, max_size=50), st.sampled_from([VCORE, MEMORY]))
def test_present_use_and_the_loan_never_exceed_the_node(uses, resource):
    node = Watched(resource)
    for use in uses:
        assert 0 <= node.uses(use, STEP).lends() <= max(0, 10_000 - use)


def bitbrains_nodes():
    """Five nodes of five VMs in the order of their ids: the capacity, and the use in each five minutes."""
    capacities, uses = {}, defaultdict(dict)
    with gzip.open(SHARED / "traces/bitbrains_25_vms_cpu.csv.gz", "rt") as rows:
        for vm, end, duration, _, capacity, use in list(csv.reader(rows))[1:]:
            capacities[int(vm)] = max(capacities.get(int(vm), 0), float(capacity))
            for step in range((int(end) - int(duration)) // 300, int(end) // 300):
                uses[int(vm)][step] = float(use)
    steps = range(min(map(min, uses.values())), max(map(max, uses.values())) + 1)
    for first in range(0, 25, 5):
        vms = sorted(capacities)[first : first + 5]
        series = [int(sum(uses[vm].get(step, 0) for vm in vms)) for step in steps]
        yield int(sum(capacities[vm] for vm in vms)), series


def ours(capacity, series):
    node = Watched()
    return [node.uses(use, STEP).lends(capacity) for use in series]


def volcanos(capacity, series):
    idle = [max(0, capacity - use) * 0.6 for use in series]
    windows = (idle[max(0, end - 10) : end] for end in range(1, len(idle) + 1))
    return [sum(each * 2**age for age, each in enumerate(w)) / (2 ** len(w) - 1) for w in windows]


def score(formula, nodes):
    """The share of capacity lent, and of intervals in which the next use overran what was left."""
    steps = [
        (loan / capacity, loan > 0 and loan + use > capacity)
        for capacity, series in nodes
        for loan, use in zip(formula(capacity, series), series[1:], strict=False)
    ]
    return [sum(column) / len(steps) for column in zip(*steps, strict=True)]


@needs_shared
def test_on_bitbrains_it_lends_a_quarter_more_than_volcano_with_half_the_overruns():
    nodes = list(bitbrains_nodes())
    (lent, overruns), (their_lent, their_overruns) = score(ours, nodes), score(volcanos, nodes)
    print(
        f"ours {lent:.1%} with {overruns:.3%} overruns; Volcano's {their_lent:.1%} with {their_overruns:.3%}"
    )
    assert lent >= 1.25 * their_lent
    assert overruns <= their_overruns / 2
