from hypothesis import given
from hypothesis import strategies as st

from fairfill.colocation.policy import Control, Policy, ThrottlePolicy
from fairfill.colocation.squeeze import LEAST_CAP, Demand, divide, is_strained, next_budget

EVICTING = Policy(frozenset({Control.EVICTION}))


def step(budget, online, stall=0.0, policy=EVICTING):
    return next_budget(budget, 10_000, online, stall, policy)


def test_the_budget_is_what_online_work_leaves_under_the_watermark_or_the_threshold():
    assert step(None, online=3000) == 4800
    assert step(None, online=3000, policy=Policy(EVICTING.controls, throttle=ThrottlePolicy(50))) == 2000
    assert step(None, online=3000, policy=Policy()) == 7000
    assert step(None, online=9000) == 0


def test_it_falls_at_once_and_recovers_in_steps():
    assert step(7800, online=7000) == 800
    assert step(800, online=0) == 1300
    assert step(7000, online=0) == 7700


def test_a_stalling_service_halves_it_but_cannot_starve_offline_work():
    assert step(4800, online=3000, stall=0.1) == 4800
    assert step(4800, online=3000, stall=0.5) == 2400
    assert step(1300, online=3000, stall=0.5) == 1200


def test_strain_lasts_from_a_stall_or_a_full_node_until_the_budget_has_recovered():
    def strained(before, budget, online=3000, stall=0.0):
        return is_strained(before, budget, 10_000, online, stall, EVICTING)

    assert [strained(False, 2400), strained(False, 4800, stall=0.1)] == [False, False]
    assert [strained(False, 2400, stall=0.5), strained(False, 0, online=8000)] == [True, True]
    assert [strained(True, 2400), strained(True, 4800, stall=0.1), strained(True, 4800)] == [
        True,
        True,
        False,
    ]


def test_unknown_use_is_taken_for_pressure():
    assert step(4800, online=None) == 2400


def test_nobody_is_capped_while_all_fit_and_caps_go_when_demand_does():
    assert divide(1000, {"a": Demand(900, 1)}, {}, jitter=1) == {}
    assert divide(1000, {"a": Demand(300, 1)}, {"a": 1000}, jitter=1) == {}


def test_the_hungry_share_by_request_what_the_modest_leave():
    demands = {"modest": Demand(100, 1000), "small": Demand(2000, 1000), "large": Demand(2000, 2000)}
    assert divide(1000, demands, {}, jitter=1) == {"modest": 300, "small": 300, "large": 600}


def test_a_pod_that_uses_its_cap_gets_more_when_the_budget_grows_but_not_for_a_trifle():
    assert divide(2000, {"a": Demand(495, 1)}, {"a": 500}, jitter=1) == {"a": 2000}
    assert divide(503, {"a": Demand(495, 1)}, {"a": 500}, jitter=1) == {"a": 500}


@given(st.integers(0, 64_000), st.lists(st.tuples(st.integers(0, 9000), st.integers(1, 8000)), max_size=12))
def test_steady_appetites_settle_within_the_budget_and_waste_little_of_it(budget, pods):
    caps, uses = {}, {}
    for _ in range(3 * len(pods) + 1):
        uses = {str(n): min(wants, caps.get(str(n), wants)) for n, (wants, _) in enumerate(pods)}
        caps = divide(budget, {key: Demand(uses[key], pods[int(key)][1]) for key in uses}, caps, jitter=1)
    assert sum(uses.values()) <= budget * 1.02 + LEAST_CAP * (len(pods) + 1)
    assert sum(uses.values()) >= min(budget, sum(wants for wants, _ in pods)) * 0.75 - len(pods)
