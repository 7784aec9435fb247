import jax
import numpy as np
import pytest

import jaxdpr as jd
from jaxdpr import curves
from jaxdpr.curves import Diminishing, Monotone, NoisyCurve, Ordered, SortedUniform, Surface

PRIOR = SortedUniform(0.0, 100.0)
COSTS = 20 + np.add.outer([60.0, 30, 20], [0, 4, 6, 15])
POSITIONS = np.array([0.0, 1, 3, 4, 9])
EDGES = [(0, 2), (1, 2), (2, 4), (3, 4)]


@pytest.mark.parametrize("increasing", [True, False])
@pytest.mark.parametrize("shaped", [Diminishing(), Surface((2, 3), (1,)), Ordered(EDGES)])
def test_a_priors_curves_have_the_shape_and_vary(shaped, increasing):
    x = np.r_[POSITIONS, 10]
    drawn = np.asarray(PRIOR.sample(jax.random.key(0), 6, increasing, shaped, x))
    np.testing.assert_allclose(shaped.fit(drawn, 0 * drawn + 1, increasing, x), drawn, atol=1e-3)
    assert 0 <= drawn.min() < 10 < 90 < drawn.max() <= 100
    assert drawn.std(0).min() > 5


@pytest.mark.parametrize(
    ("problem", "fit"),
    [
        (
            NoisyCurve.surface(COSTS, 10.0, objective=curves.Price(8.0)),
            lambda y, w: jd.isotonic_regression(
                y.reshape(3, 4), w.reshape(3, 4), (False, True), axes=(0, 1)
            ).ravel(),
        ),
        (
            NoisyCurve(30 * np.sqrt(POSITIONS), 10.0, positions=POSITIONS, shaped=Diminishing()),
            lambda y, w: jd.concave_regression(y, w, POSITIONS),
        ),
    ],
    ids=["surface", "diminishing"],
)
def test_dprr_regenerates_with_the_fit_of_the_shape_and_so_converges(problem, fit):
    path = jd.replay(problem, curves.DPRR(PRIOR, regenerate_threshold=0.0), steps=2000, record=[10])
    for state in (path.at(10).state, path.at(2000).state):
        newest, belief = state.pool.curves[:, state.pool.size - 1], state.belief
        np.testing.assert_allclose(newest, fit(belief.mean, belief.weight), atol=1e-3)
    assert path["mse"][-1] < 4 * 10.0**2 * len(problem.truth) / 2000


def test_on_a_surface_a_price_counts_both_inputs_and_intervals_cover_with_estimated_noise():
    def covered(now):
        low, high = now.method.interval(now.state)
        return (low <= now.world) & (now.world <= high)

    problem = NoisyCurve.surface(COSTS, 10.0, objective=curves.Price(12.0))
    assert divmod(int(problem.objective.best(problem.truth, False)), 4) == (1, 0)
    method = curves.Isotonic(sigma="estimate", policy=curves.EpsilonGreedy(0.8))
    result = jd.run(problem, method, steps=60, paths=400, metrics={"covered": covered})
    assert result["covered"][:, -1].mean("path").min() > 0.95 - 3 * (0.95 * 0.05 / 400) ** 0.5
    assert result["opportunity_cost"][:, -1].mean() < result["opportunity_cost"][:, 0].mean() / 3


def test_knowing_of_diminishing_returns_improves_an_allocation_and_intervals_still_cover():
    def covered(now):
        low, high = now.method.interval(now.state)
        return (low <= now.world) & (now.world <= high)

    truth = 20 + 170 * np.exp(-np.arange(12) / np.array([1.5, 2.5, 4, 6, 9])[:, None])
    methods = {"plain": curves.recommended(), "shaped": curves.recommended(diminishing=True)}
    study = {"steps": 200, "paths": 128, "metrics": {"covered": covered}, "progress": False}
    result = jd.run(curves.Fleet(truth, 20.0, 30), methods, **study).isel(step=-1)
    gain = jd.compare(result, "opportunity_cost", "plain").sel(algorithm="shaped")
    assert gain.sel(statistic="mean") < -2 * gain.sel(statistic="se")
    assert result["covered"][1].mean("path").min() > 0.95 - 3 * (0.95 * 0.05 / 128) ** 0.5


SURFACE = NoisyCurve.surface(COSTS, 1.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NoisyCurve.surface(COSTS, 1.0, objective=curves.Target(30)), "frontier"),
        (lambda: NoisyCurve.surface([[1, 2], [2, 1]], 1.0), "give increasing"),
        (lambda: NoisyCurve([1, 2, 3], 1.0, True, shaped=Surface((2, 2))), "not have 3 levels"),
        (lambda: NoisyCurve([1, 2], 1.0, True, shaped=Ordered([(0, 1), (1, 0)])), "a cycle"),
        (lambda: curves.Fleet(-COSTS, 1.0, 5, shaped=Surface((2, 2))), "one line of levels"),
        (lambda: curves.recommended().check(SURFACE.known(1)), "Use Isotonic or DPRR"),
        (lambda: curves.Isotonic(shaped=Monotone()).check(SURFACE.known(1)), "not in one line"),
        (
            lambda: curves.Isotonic(policy=curves.Greedy(objective=curves.Price(1))).check(
                SURFACE.known(1)
            ),
            "Price needs the units",
        ),
        (
            lambda: curves.DP([[0, 1, 5]], 1, shaped=Diminishing()).check(
                NoisyCurve([1, 2, 3], 1.0).known(1)
            ),
            "curve 0 of prior lacks the shape Diminishing",
        ),
    ],
)
def test_what_makes_no_sense_is_explained(make, message):
    with pytest.raises(ValueError, match=message):
        make()
