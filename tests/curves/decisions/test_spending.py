import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import jaxdpr as jd
from jaxdpr import curves


@pytest.mark.parametrize("decimals", [0, 2, 12])
@pytest.mark.parametrize("seed", range(3))
def test_the_choice_and_the_totals_are_those_of_brute_force(float64, seed, decimals):
    rng = np.random.default_rng(seed)
    costs, outlays = rng.normal(size=(3, 5)), np.sort(rng.uniform(1, 900, (3, 5))).round(decimals)
    outlays[0, 2], budget = np.inf, outlays[:, 0].sum() + 700.5
    plans = [
        x for x in itertools.product(range(5), repeat=3) if outlays[range(3), x].sum() <= budget
    ]
    totals = np.full((3, 5), np.inf)
    for plan in plans:
        totals[range(3), plan] = np.minimum(totals[range(3), plan], costs[range(3), plan].sum())
    decision = curves.Spending(budget, outlays)
    assert costs[range(3), np.asarray(decision.best(costs, False))].sum() == pytest.approx(
        totals.min()
    )
    found = np.asarray(decision.totals(costs, False))
    np.testing.assert_allclose(found - found.min(), totals - totals.min(), atol=1e-12)


def test_a_tie_spends_the_budget():
    outlays = [[1.0, 2.0, 4.0], [1.0, 3.0, 9.0]]
    assert curves.Spending(7.5, outlays).best(jnp.ones((2, 3)), True).tolist() == [2, 1]
    with pytest.raises(ValueError, match="below the least outlays, 2 in all"):
        curves.Spending(1.5, outlays)


def test_a_study_can_measure_for_a_ceiling_or_for_revenue():
    truth, prices = np.array([[9.0, 5, 4], [8, 7, 1]]), np.array([1.0, 2, 3])
    ceiling = curves.Spending(4, [[1, 2, 3]] * 2)
    policies = {
        "ceiling": curves.KnowledgeGradient(objective=ceiling),
        "exact": curves.KnowledgeGradient(),
    }
    methods = {name: curves.Isotonic(policy=policy) for name, policy in policies.items()}
    options = {"steps": 30, "paths": 8, "progress": False}
    result = jd.run(curves.Fleet(truth, 0.3, 4), methods, **options)
    assert (result["opportunity_cost"].isel(step=-1) == 0).all()
    demand = curves.NoisyCurve([9.0, 7, 2], 0.3, objective=curves.Revenue(prices, 0.5))
    assert demand.objective.costs(demand.truth, False).tolist() == [-4.5, -10.5, -5]
    assert (
        jd.run(demand, methods["exact"], **options)["opportunity_cost"].isel(step=-1) == 0
    ).all()
