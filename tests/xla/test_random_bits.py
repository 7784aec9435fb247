import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxdpr._xla import random_bits
from jaxdpr.study._simulate import GENERATOR

PATHS, STEPS = 2**16, 64


@functools.partial(jax.jit, static_argnums=1)
def draw_each(keys, shape):
    return jax.vmap(lambda key: random_bits.standard_normal(key, shape))(keys)


def path_keys(count):
    return jax.random.split(jax.random.key(0, impl=GENERATOR), count)


@functools.cache
def sample(x64):
    with jax.enable_x64(x64):
        draws = draw_each(path_keys(PATHS), (STEPS,))
    assert draws.dtype == (np.float64 if x64 else np.float32)
    return np.asarray(draws, np.float64)


def test_philox_agrees_with_jax():
    # JAX gives the exclusive or of the two words, and counts in the right one.
    key = jax.random.wrap_key_data(jnp.array([0xC0FFEE], jnp.uint32), impl="philox2x32")
    counter = jnp.arange(100, dtype=jnp.uint32)
    left, right = random_bits.philox(jnp.uint32(0xC0FFEE), 0 * counter, counter)
    np.testing.assert_array_equal(left ^ right, jax.random.bits(key, (100,), jnp.uint32))


def test_the_transform_is_exact_to_rounding(float64):
    key = jax.random.key(7)
    counter = jnp.arange(50_000, dtype=jnp.uint32)
    first, second = (jnp.full_like(counter, word) for word in jax.random.key_data(key))
    coarse, fine = (
        np.array(random_bits.philox(first, second, c), float) for c in (counter, ~counter)
    )
    u, v = (coarse + (fine + 0.5) / 2**32) / 2**32
    expected = np.sqrt(-2 * np.log(u)) * [np.cos(2 * np.pi * v), np.sin(2 * np.pi * v)]
    np.testing.assert_allclose(
        random_bits.standard_normal(key, expected.shape), expected, atol=1e-13
    )


@pytest.mark.parametrize(("x64", "reach"), [(False, 6.7), (True, 9.4)])
def test_extreme_words_give_the_far_tail_and_zero(monkeypatch, x64, reach):
    def words(key, left, right):
        return jnp.array([[0], [2**32 - 1]], jnp.uint32), jnp.zeros_like(right)

    monkeypatch.setattr(random_bits, "philox", words)
    with jax.enable_x64(x64):
        draws = random_bits.standard_normal(jax.random.key(0), (4,))
    np.testing.assert_allclose(draws, [reach + 0.05, 0, 0, 0], atol=0.05)


@pytest.mark.parametrize("x64", [False, True])
def test_draws_are_normal_in_the_body_and_the_tails(x64):
    draws = sample(x64).ravel()
    tail = np.geomspace(1e-5, 0.005, 12)
    edges = np.r_[0, tail, np.linspace(0.01, 0.99, 500), 1 - tail[::-1], 1]
    counts, _ = np.histogram(draws, stats.norm.ppf(edges))
    assert stats.chisquare(counts, draws.size * np.diff(edges)).pvalue > 1e-3
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(draws**power) - moment) < 4 * np.sqrt(variance / draws.size)


@pytest.mark.parametrize("power", [1, 2])
def test_steps_and_neighbouring_paths_are_uncorrelated(power):
    two_paths = sample(False).reshape(-1, 2 * STEPS) ** power
    correlations = np.corrcoef(two_paths.T)[np.triu_indices(2 * STEPS, 1)]
    scores = correlations * np.sqrt(len(two_paths))
    assert np.abs(scores).max() < 4.8
    assert stats.kstest(scores, "norm").pvalue > 1e-3


def test_both_precisions_meet_the_same_noise():
    difference = np.abs(sample(False) - sample(True))
    assert np.median(difference) < 2e-7
    assert difference.max() < 1e-3


def test_batching_changes_no_draw():
    keys = path_keys(PATHS)[:15]
    nested = jax.vmap(lambda row: draw_each(row, (STEPS,)))(keys.reshape(3, 5))
    np.testing.assert_array_equal(nested.reshape(15, STEPS), sample(False)[:15])
    alone = jax.jit(random_bits.standard_normal, static_argnums=1)(keys[4], (STEPS,))
    np.testing.assert_array_equal(alone, sample(False)[4])


@pytest.mark.parametrize("impl", ["threefry2x32", "threefry4x32", "philox2x32", "rbg", "raw"])
def test_any_kind_of_key_serves(impl):
    make = jax.random.PRNGKey if impl == "raw" else functools.partial(jax.random.key, impl=impl)
    draw = jax.jit(lambda key: random_bits.standard_normal(key, (33, 101)))
    first, second = draw(make(1)), draw(make(2))
    assert first.shape == (33, 101)
    assert stats.kstest(first.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 4 / np.sqrt(first.size)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_degenerate_shapes(shape):
    assert draw_each(path_keys(2), shape).shape == (2, *shape)
