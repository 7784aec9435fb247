import jax
import numpy as np
import pytest
from scipy.stats import sem

import jaxdpr as jd
from experiments.simulators import BUDGET, SIMULATORS
from jaxdpr.curves import (
    Fleet,
    Isotonic,
    NoisyCurve,
    Smooth,
    SortedUniform,
    monotone_estimate,
    monotone_interval,
    recommended,
    smooth_posterior,
)
from jaxdpr.curves._bayes.mixture import _weigh

PRIOR = SortedUniform(0.0, 200.0)
W3 = 20 + 170 * np.exp(-np.arange(12) / np.array([1.5, 2.5, 4, 6, 9])[:, None])
STAIRS = np.array([150.0, 150, 150, 90, 90, 90, 90, 85, 20, 20, 20, 20])
PATHS = 96
MOST_LOST = {"waiting": 2.0, "lost calls": 0.45, "gaussian": 4.0, "proportional": 5.2}
MOST_LOST |= {"heavy tails": 4.0, "yes or no": 0.15}


def covered(path):
    low, high = path.method.interval(path.state)
    return (low <= path.world) & (path.world <= high)


def total_covered(path):
    levels = path.problem.objective.best(path.estimate, False)
    miss = path.problem.objective.cost(path.estimate - path.world, levels, False)
    return abs(miss) <= 1.96 * path.method.total_error(path.state, levels)


def lowest(path):
    return path.method.interval(path.state)[0].min()


def only_ours(metric):
    return lambda path: metric(path) if isinstance(path.method, Smooth) else None


METRICS = {metric.__name__: only_ours(metric) for metric in (covered, total_covered, lowest)}


def error_of_share(share):
    return np.sqrt(share * (1 - share) / PATHS)


@pytest.mark.parametrize("name", SIMULATORS)
def test_it_decides_well_from_realistic_measurements_and_its_intervals_cover(name):
    made = 4000 if name == "yes or no" else 400  # fewer would leave its truth far from monotone
    runs = np.tile(SIMULATORS[name](np.random.default_rng(0), made), 4000 // made)
    methods = {"ours": recommended(), "round robin": Isotonic()}
    fleet = Fleet.from_samples(runs, BUDGET)
    result = jd.run(fleet, methods, steps=200, paths=PATHS, record=[200], metrics=METRICS)
    ours, rival = result["opportunity_cost"].values[..., 0]
    assert (rival - ours).mean() > 2 * sem(rival - ours)
    assert ours.mean() < MOST_LOST.get(name, np.inf)
    own = result.sel(algorithm="ours")
    assert own["covered"].mean() > 0.92
    assert own["covered"].mean("path").min() > 0.8 - 2 * error_of_share(0.8)
    assert own["total_covered"].mean() > 0.9 - 2 * error_of_share(0.9)
    assert own["lowest"].min() >= 0 or runs.min() != 0


def test_it_converges_and_a_wrong_range_costs_no_more_than_isotonic_regression():
    line = np.array([45, 40, 35, 30, 25, 20, 15, 10, 5, 1.0])
    jumps = np.array([500.0, 105, 105, 105, 95, 60, 60, 60, 60, -300])
    result = jd.run(
        NoisyCurve(line, 40.0),
        {"ours": recommended(y_range=(0, 60)), "isotonic": Isotonic()},
        steps=2000,
        paths=PATHS,
        grid={"problem.truth": [line, line + 1e4, 1000 * line, line / 1000, jumps]},
        record=[200],
        metrics={"covered": METRICS["covered"]},
    )
    ours, isotonic = result["mse"].transpose("algorithm", ..., "path").values
    assert ((ours - isotonic).mean(-1) < 2 * sem(ours - isotonic, -1)).all()
    assert (ours.mean(-1)[:, 1] < ours.mean(-1)[:, 0] / 4).all()
    covered = result["covered"][0].mean("covered_0").transpose(..., "path").values
    assert (covered.mean(-1) > 0.92 - 2 * sem(covered, -1)).all()


@pytest.mark.xfail(jax.__version_info__ >= (0, 12), reason="its rounding varies with the batch")
def test_results_do_not_depend_on_the_chunk_size():
    fleet = Fleet.from_samples(SIMULATORS["proportional"](np.random.default_rng(0), 4000), BUDGET)
    study = {"steps": 200, "record": [200], "metrics": METRICS}
    many = jd.run(fleet, recommended(), paths=PATHS, **study)
    assert jd.run(fleet, recommended(), paths=6, chunk_size=3, **study).equals(many.head(path=6))


@pytest.mark.parametrize("sigma", [1e-3, 0.03, 1.0])
def test_precise_data_override_the_prior(sigma):
    weight = np.full(12, 1000.0)
    posterior = smooth_posterior(weight, STAIRS, sigma, 0, 200, False)
    error = sigma / 1000**0.5
    np.testing.assert_allclose(posterior.mean, STAIRS, atol=error + 1e-4)
    assert (posterior.std < 1.2 * error + 1e-4).all()
    assert (posterior.std > 0.4 * error).all()


def test_unmeasured_levels_lie_between_their_measured_neighbours():
    weight, mean = np.zeros((2, 12))
    weight[[0, 4, 7, 11]], mean[[0, 4, 7, 11]] = 20, [200, 75, 70, 0]
    posterior = smooth_posterior(weight, mean, 2.0, 0, 200, False)
    assert np.diff(posterior.mean).max() < 2
    assert posterior.std[5:7].max() < posterior.std[1:4].min() / 2


@pytest.mark.parametrize("sigma", np.geomspace(1e-2, 1e3, 6))
def test_intervals_cover_at_any_noise_in_float32(sigma):
    rng = np.random.default_rng(0)
    weight, inside = np.full(12, 1.0), []
    interval = jax.jit(monotone_interval, static_argnums=1)
    for truth in [STAIRS, *W3[::2]] * 25:
        mean = rng.normal(truth, sigma)
        low, high = interval(smooth_posterior(weight, mean, sigma, 0, 200, False), False)
        inside.append((np.asarray(low) <= truth) & (truth <= np.asarray(high)))
    assert np.mean(inside) > 0.92


def test_units_and_gaps_and_real_weights():
    x, weight = np.array([0, 1, 1.0001, *range(4, 40, 4)]), np.resize([2.5, 0.5, 1, 0, 3, 0], 12)
    mean = np.where(weight > 0, 170 - 4 * x + np.resize([9, -20, 3], 12), np.nan)
    plain = smooth_posterior(weight, mean, 10, 0, 200, False, x)
    scaled = smooth_posterior(4 * weight, 1e-6 * mean, 20e-6, 0, 200e-6, False, 7 * x + 1e9)
    np.testing.assert_allclose(1e6 * scaled.mean, plain.mean, atol=0.3)
    estimate, (low, high) = monotone_estimate(plain, False), monotone_interval(plain, False)
    assert (np.diff([low, estimate, high]) <= 0).all()
    assert (np.diff([low, estimate, high], axis=0) > 0).all()
    assert plain.std[-1] > plain.std[-2]


def test_a_region_beyond_zero_leaves_the_scale_of_the_others_open():
    objection = np.float32([[[0, 0, 0], [80, 0, 0]]])  # scales × regions
    evidence, prior = np.repeat(-objection, 7, 0), np.full((7, 2, 3), 1 / 14, np.float32)
    of_scale, _ = jax.jit(_weigh)(evidence, prior, objection > 0)
    np.testing.assert_allclose(of_scale, [[1, 0.5, 0.5], [0, 0.5, 0.5]], atol=1e-5)


def test_too_many_levels_are_refused():
    with pytest.raises(ValueError, match="at most 500 levels"):
        jd.run(NoisyCurve(np.arange(501), 1.0), recommended(PRIOR), steps=5, paths=2)


def test_one_level():
    posterior = smooth_posterior([100], [50], 10, 0, 200, True)
    np.testing.assert_allclose([posterior.mean[0], posterior.std[0]], [50, 1], atol=0.15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight": [1, -1]}, "weight must be non-negative"),
        ({"mean": [1, np.nan]}, "mean must be finite"),
        ({"mean": [1]}, "mean has shape"),
        ({"positions": [2, 1]}, "rise in positions"),
        ({"high": 0}, "high − low"),
    ],
)
def test_bad_data_is_refused(changes, message):
    settings = {
        "weight": [1, 1],
        "mean": [1, 2],
        "sigma": 1,
        "low": 0,
        "high": 3,
        "increasing": True,
    }
    with pytest.raises(ValueError, match=message):
        smooth_posterior(**settings | changes)
