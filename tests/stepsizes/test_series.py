import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

from jaxdpr import stepsizes as ss
from tests.stepsizes import reference as ref

NILE_RULE = ss.Kalman(sigma=15099**0.5, process_sigma=1469.1**0.5)


def test_the_nile(float64):
    estimate, gain = ss.smooth(NILE_RULE, nile.load_pandas().data["volume"])
    assert estimate[-1] == pytest.approx(798.37029, abs=1e-5)
    assert gain[-1] == pytest.approx(0.26704801, abs=1e-8)


def test_kalman_grows_less_certain_across_gaps_as_statsmodels_does(float64):
    flows = nile.load_pandas().data["volume"].to_numpy(copy=True)
    flows[20:40] = flows[60:80:3] = np.nan
    model = UnobservedComponents(flows, "local level", use_exact_diffuse=True)
    expected = model.filter([15099, 1469.1]).filtered_state[0]
    np.testing.assert_allclose(ss.smooth(NILE_RULE, flows).estimate, expected, rtol=1e-9)


@pytest.mark.parametrize("initial", [None, 2.0, [1.0, 2.0, 3.0]])
def test_each_series_of_a_batch_skips_its_own_gaps(initial, float64):
    rng = np.random.default_rng(0)
    series = np.where(rng.uniform(size=(2, 3, 40)) < 0.4, np.nan, rng.normal(size=(2, 3, 40)))
    estimates, stepsizes = map(np.asarray, ss.smooth(ss.BAKF(), series, initial))
    for index in np.ndindex(2, 3):
        seen, start = ~np.isnan(series[index]), np.broadcast_to(initial, (2, 3))[index]
        rule = ref.bakf(ref.schedule(lambda n: 1 / n))
        estimate, stepsize = ref.smooth(rule, series[index][seen], start)
        held = np.r_[np.nan if start is None else start, estimate][seen.cumsum()]
        np.testing.assert_allclose(estimates[index], held)
        np.testing.assert_allclose(stepsizes[index][seen], stepsize)
        assert (stepsizes[index][~seen] == 0).all()


def test_a_batch_that_is_shared_among_threads_keeps_each_series_in_its_place():
    rng = np.random.default_rng(0)
    series, initial = rng.normal(size=(7, 1001, 40)), rng.normal(size=1001)
    series[..., 5] = np.nan
    expected = np.broadcast_to(initial, (7, 1001))
    estimates = ss.smooth(ss.Constant(0.25), series, initial).estimate
    for k in range(40):
        expected = expected + np.nan_to_num(0.25 * (series[..., k] - expected))
        np.testing.assert_allclose(estimates[..., k], expected, atol=1e-12)


def test_plain_data_may_meet_a_traced_rule_or_sit_inside_jit():
    def last(stepsize, series=(1.0, 3.0)):
        return ss.smooth(ss.Constant(stepsize), series).estimate[-1]

    assert jax.grad(last)(0.5) == 2
    assert jax.jit(lambda: last(0.5))() == 2
    with pytest.raises(
        ValueError, match=r"observations\[1\] is infinite, or too large for float32"
    ):
        jax.grad(last)(0.5, [1, 1e39])
    second = jax.grad(lambda height: ss.oracle_stepsizes(lambda k: height * k, 1.0, 2)[1])
    assert second(1.0) == pytest.approx(2 / 9)  # a₂ = (1 + h²)/(2 + h²)


def test_the_oracle_reads_its_signal_by_time_not_by_count():
    stepsize = ss.smooth(ss.OracleBAKF([0, 100, 1], 1.0), [0, np.nan, 1]).stepsize
    np.testing.assert_allclose(stepsize, [1, 0, 2 / 3], rtol=1e-6)


@pytest.mark.parametrize(
    "series",
    [
        [1, None, 4],
        [1, pd.NA, 4],
        pd.Series([1, pd.NA, 4], dtype="Int64"),
        np.ma.array([1, 999, 4], mask=[0, 1, 0]),
        np.float16([1, np.nan, 4]),
        jnp.array([1, np.nan, 4], jnp.bfloat16),
    ],
)
def test_series_as_users_hold_them(series):
    estimate = ss.smooth(ss.SampleMean(), series).estimate
    assert estimate.dtype == (np.float32 if isinstance(series, jax.Array) else np.float64)
    np.testing.assert_array_equal(estimate, [1, 1, 2.5])


@pytest.mark.parametrize("shape", [(0,), (1,), (0, 4), (2, 1)])
def test_tiny_shapes(shape):
    np.testing.assert_array_equal(ss.smooth(ss.BAKF(), np.ones(shape)), np.ones((2, *shape)))


def test_precision_follows_the_data(float64):
    assert ss.smooth(ss.Harmonic(), jnp.float32([1, 2])).estimate.dtype == np.float32
    assert ss.smooth(ss.Harmonic(), [1, 2]).estimate.dtype == np.float64


def test_gradients_pass_over_gaps():
    slope = jax.grad(lambda series: ss.smooth(ss.SampleMean(), series).estimate[-1])
    np.testing.assert_allclose(slope(jnp.array([np.nan, 1, np.nan, 4])), [0, 0.5, 0, 0.5])


def test_new_hyperparameters_do_not_recompile(compilations):
    ss.smooth(ss.Constant(0.1), [1.0, 2.0])
    compilations.clear()
    estimate = ss.smooth(ss.Constant(0.5), [1.0, 3.0]).estimate
    assert not compilations
    assert estimate[-1] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3.0,), "must be a series"),
        (([1, np.inf],), r"observations\[1\] is infinite"),
        ((["a"],), "must hold real numbers"),
        ((pd.DataFrame({"y": [1, 2]}),), "pass one column"),
        (([1j],), "must hold real numbers"),
        (([1, 2], np.nan), "initial must be finite"),
        (([[1, 2]], [1, 2]), r"one a series with shape \(1,\)"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ss.smooth(ss.BAKF(), *arguments)
