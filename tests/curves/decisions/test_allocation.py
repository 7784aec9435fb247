import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from jaxdpr.curves import Fleet, FleetCost, Price, Target

EVEN = [range(1, 6)] * 3
UNEVEN = [(0, 10, 40, 50, 90), (20, 30), (10, 30, 60, 70)]


def allocations(units, budget, least=(0, 0, 0), most=(99, 99, 99)):
    for levels in itertools.product(*(range(len(row)) for row in units)):
        taken = np.array([row[level] for row, level in zip(units, levels, strict=True)])
        if taken.sum() == budget and (least <= taken).all() and (taken <= most).all():
            yield levels


@pytest.mark.parametrize(
    ("decision", "feasible"),
    [
        (FleetCost(9), list(allocations(EVEN, 9))),
        (FleetCost(9, [3, 1, None], 4), list(allocations(EVEN, 9, (3, 1, 0), (4, 4, 4)))),
        (FleetCost(100, units=UNEVEN), list(allocations(UNEVEN, 100))),
    ],
    ids=["plain", "limits", "uneven"],
)
def test_allocation_matches_enumeration(decision, feasible):
    rng = np.random.default_rng(0)
    for costs in rng.integers(0, 1000, (20, 3, 5)).astype(np.float32):
        total = {levels: costs[range(3), levels].sum() for levels in feasible}
        for increasing, pick in ((False, min), (True, max)):
            best = tuple(decision.best(jnp.array(costs), increasing).tolist())
            assert total[best] == pick(total.values())
        expected = np.full((3, 5), np.inf)
        for levels, cost in total.items():
            expected[range(3), levels] = np.minimum(expected[range(3), levels], cost)
        totals = np.asarray(decision.totals(jnp.array(costs), False))
        np.testing.assert_array_equal(totals - totals.min(), expected - expected.min())


def test_totals_of_a_long_table_match_enumeration():
    costs = np.random.default_rng(0).integers(0, 1000, (3, 30)).astype(np.float32)
    total = costs[0][:, None, None] + costs[1][:, None] + costs[2]
    total[np.indices(total.shape).sum(0) + 3 != 48] = np.inf
    expected = np.array([total.min(others) for others in ((1, 2), (0, 2), (0, 1))])
    totals = np.asarray(FleetCost(48).totals(jnp.array(costs), False))
    np.testing.assert_array_equal(totals - totals.min(), expected - expected.min())


def test_opportunity_cost_is_the_true_loss_of_what_looks_best():
    truth = jnp.array([[10.0, 9, 1], [8, 5, 4]])  # greedy steps would end at (1, 3), for 14
    estimate = jnp.array([[10.0, 2, 1], [8, 1, 1]])
    decision = FleetCost(4)
    assert decision.cost(truth, decision.best(truth, False), False) == 9
    assert decision.opportunity_cost(truth, estimate, False) == 5
    assert np.isnan(decision.opportunity_cost(truth, estimate.at[0, 0].set(np.nan), False))


def test_price_and_target_on_rising_and_falling_curves():
    rising = jnp.array([0.0, 5, 8, 8, 10])
    for curve, increasing, value in ((rising, True, 7), (10 - rising, False, 3)):
        assert Price(2.0).best(curve, increasing) == 2
        assert Price(2.0, units=[0, 1, 5, 6, 7]).best(curve, increasing) == 1
        assert Target(value).best(curve, increasing) == 2
    assert [Target(value).best(rising, True) for value in (-1, 8, 11)] == [0, 2, 4]
    assert Target(7).opportunity_cost(rising, rising + 7, True) == 7 + 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 2}, "feasible range is 3 to 15"),
        ({"budget": 16}, "feasible range is 3 to 15"),
        ({"budget": 5, "least": 2, "most": [5, 3, 2]}, "feasible range is 6 to 10"),
        ({"budget": 9, "least": [1, 4, 1], "most": 3}, "region 1 has no level"),
        ({"budget": 9, "least": [1, 1]}, "least has 2 entries"),
        ({"budget": 9.5}, "budget must be an integer"),
        ({"budget": 9, "increasing": True}, "runs against increasing=True"),
    ],
)
def test_fleet_refuses(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Fleet(-np.arange(15.0).reshape(3, 5), 1.0, **settings)


@pytest.mark.parametrize(("budget", "below"), [(105, 100), (180, 150)])
def test_a_budget_in_a_gap_names_a_total_that_can_be_met(budget, below):
    with pytest.raises(ValueError, match=f"30 to 190, with gaps.* {below}"):
        FleetCost(budget, units=[(0, 70, 120), (30, 70)]).check((2, 3))
