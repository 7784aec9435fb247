import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxdpr._xla import reductions


@pytest.mark.parametrize("length", [1, 7, 101])
def test_fold_keeps_the_order(length):
    digits = np.random.default_rng(0).integers(2, size=length).astype(np.int32)
    expected = int("".join(map(str, digits)), 2) % 1009
    folded = reductions.fold(lambda total, digit: (2 * total + digit) % 1009, jnp.asarray(digits))
    assert folded == expected


@pytest.mark.parametrize("length", [1, 7, 101])
def test_reductions_match_numpy(length):
    rng = np.random.default_rng(length)
    values, among = rng.standard_normal((length, 9), np.float32), rng.random((length, 9)) < 0.5
    among[0] = True

    @jax.jit
    def reduce(values, among):
        masked = reductions.least, reductions.greatest, reductions.softmax
        sums = reductions.total(values), reductions.running_totals(values), reductions.count(among)
        return *sums, *(function(values, among) for function in masked)

    total, running, count, least, greatest, p = reduce(values, among)
    np.testing.assert_array_equal(running, values.cumsum(0))
    np.testing.assert_array_equal(total, values.cumsum(0)[-1])
    np.testing.assert_array_equal(count, among.sum(0))
    np.testing.assert_array_equal(least, values.min(0, where=among, initial=np.inf))
    np.testing.assert_array_equal(greatest, values.max(0, where=among, initial=-np.inf))
    np.testing.assert_allclose(p, special.softmax(np.where(among, values, -np.inf), 0), rtol=1e-5)


def test_a_weighted_mean_loses_no_digits_to_an_offset():
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(30), 200).T.astype(np.float32)
    values = 1e6 + rng.standard_normal(p.shape, np.float32)
    exact = np.average(values.astype(float), 0, p.astype(float))
    mean = jax.jit(reductions.weighted_mean)(p, values)
    np.testing.assert_allclose(mean, exact, rtol=0, atol=0.51 * np.spacing(np.float32(1e6)))
