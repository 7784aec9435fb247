"""The parts of the mixture, against dense linear algebra and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from jaxdpr._numbers.normal import mean_excess
from jaxdpr._xla.algebra import complete_band
from jaxdpr.curves._axes import evened, shared_bins
from jaxdpr.curves._bayes.staircase import fit_rises
from jaxdpr.curves._bayes.walk import Message, Moments, Point, Stride, filter_up, smooth_down


@jax.jit
def fit_walk(start, steps, data):
    def step(level):
        return Stride(*steps[:, level])

    filtered, evidence = filter_up(start, step, data)
    return smooth_down(filtered, step, lambda here: here), evidence


@pytest.mark.parametrize("precision", [0.3, 1e8])
def test_a_walk_is_a_gaussian_process_even_on_precise_data_in_float32(precision):
    rng, levels = np.random.default_rng(0), 6
    steps = rng.uniform(0.1, 1, (4, levels)) * (np.arange(levels) > 0)
    y, precisions = rng.normal(size=levels), precision * np.array([1, 0, 2, 1, 0, 3])
    # Heights as linear functions of independent normals: middle, slope, then two a step.
    sources = np.eye(2 + 2 * levels)
    slope, height = 0.7 * sources[1], 0.4 * sources[0] - 0.35 * sources[1]
    rows = []
    for level, (_, run, rough, bend) in enumerate(steps.T):
        slope = slope + bend**0.5 * sources[2 + 2 * level]
        height = height + run * slope + rough**0.5 * sources[3 + 2 * level]
        rows.append(height)
    mean, prior, seen = np.cumsum(steps[0] + 2 * steps[1]), np.inner(rows, rows), precisions > 0
    marginal = prior[seen][:, seen] + np.diag(1 / precisions[seen])
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag(precisions))
    evidence = stats.multivariate_normal(mean[seen], marginal).logpdf(y[seen])
    evidence -= stats.norm.logpdf(0, 0, precisions[seen] ** -0.5).sum()

    start = Point.on_line(*jnp.array([1, 2, 0.4, 0.7]))
    walk, own = fit_walk(
        start, jnp.asarray(steps), Message(jnp.asarray(y), jnp.asarray(precisions))
    )
    np.testing.assert_allclose(
        walk.height, mean + covariance @ (precisions * (y - mean)), atol=1e-5
    )
    for lag, band in enumerate((walk.variance, walk.with_next, walk.with_second)):
        np.testing.assert_allclose(band[: levels - lag], np.diag(covariance, lag), 1e-3, 1e-12)
    assert own == pytest.approx(evidence, rel=1e-5)


def test_a_band_is_completed_to_the_matrix_whose_inverse_is_banded():
    root = sum(
        np.diag(np.random.default_rng(lag).uniform(0.5, 1, 7 - lag), lag) for lag in range(3)
    )
    covariance = np.linalg.inv(root.T @ root + np.eye(7))
    band = (jnp.asarray(np.pad(np.diag(covariance, lag), (0, lag))) for lag in range(3))
    np.testing.assert_allclose(jax.jit(complete_band)(*band), covariance, atol=1e-4)


@pytest.mark.parametrize("rise", [-0.5, -0.1, 0.0, 0.15, 0.8])
def test_expectation_propagation_is_exact_for_one_rise(rise):
    chance, size, variance = 0.3, 0.4, 0.02
    data = Message(jnp.array([0.0, rise]), jnp.array([0.0, 100.0]))
    start = Moments(jnp.array(0.0), jnp.array(0.01))
    site, correction = jax.jit(fit_rises)(
        start, data, *(jnp.array([x]) for x in (chance, size, False))
    )
    (mean,), (spread,), likelihood = *np.asarray(site), stats.norm(rise, variance**0.5).pdf

    def jump_moment(power):
        return integrate.quad(
            lambda d: chance * d**power * stats.halfnorm.pdf(d, 0, size) * likelihood(d), 0, 3
        )[0]

    evidence = (1 - chance) * likelihood(0) + jump_moment(0)
    fitted = mean + spread / (spread + variance) * (rise - mean)
    assert fitted == pytest.approx(jump_moment(1) / evidence, rel=1e-3)
    of_walk = stats.norm.logpdf(rise, mean, (spread + variance) ** 0.5)
    assert of_walk + correction == pytest.approx(np.log(evidence), abs=1e-3)


def test_the_mean_excess_of_a_normal(float64):
    z = np.linspace(0, 30, 301)
    expected = np.exp(stats.norm.logpdf(z) - stats.norm.logsf(z)) - z
    np.testing.assert_allclose(mean_excess(jnp.asarray(z)), expected, rtol=1e-7)


def test_even_levels_stay_even_and_a_dilution_series_becomes_so():
    rows = [
        [2, 4, 6, 8, 10, 12, 14],
        [0, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4],
        [1, 2, 3, 3, 3, 3, 3],
    ]
    even, diluted, padded = np.diff(evened(jnp.array(rows)))
    np.testing.assert_allclose(even, 1 / 6, rtol=1e-2)
    assert diluted.max() < 2 * diluted[1:].min()
    assert diluted[0] > 0.01
    np.testing.assert_allclose(padded, [0.5, 0.5, 0, 0, 0, 0], atol=1e-3)


def test_regions_with_different_levels_are_matched_by_position():
    bins = shared_bins(jnp.array([[1.0, 2, 5], [2, 5, 9]])).argmax(-1)
    assert bins.tolist() == [[0, 1, 2], [1, 2, 3]]
