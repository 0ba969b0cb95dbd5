from hypothesis import given
from hypothesis import strategies as st

from fairfill.agent.network import MEGABIT, Rates
from fairfill.colocation.policy import NetworkPolicy

percents = st.integers(1, 1000)


def test_offline_work_gives_way_in_steps_so_that_online_work_can_reach_the_watermark():
    rates = Rates.of(NetworkPolicy(), 1000)
    offline = {online: rates.offline(online * MEGABIT) / MEGABIT for online in (0, 500, 600, 750, 800)}
    assert offline == {0: 400, 500: 400, 600: 287.5, 750: 137.5, 800: 100}


@given(percents, percents, percents, st.integers(1, 400_000), st.floats(0, 12), st.floats(0, 12))
def test_more_online_traffic_never_means_more_offline_traffic(watermark, one, other, megabits, a, b):
    rates = Rates.of(NetworkPolicy(watermark, min(one, other), max(one, other)), megabits)
    less, more = sorted((int(a * rates.link), int(b * rates.link)))
    assert rates.low <= rates.offline(more) <= rates.offline(less) <= rates.high
    assert (rates.offline(0), rates.offline(rates.watermark)) == (rates.high, rates.low)
