import math

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr import stepsizes as ss
from jaxdpr.stepsizes._signals import value_at
from tests.study.toy import Constant

K = np.arange(1, 21)


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (4, 4 + 0 * K),
        (list(K**2), K**2),
        (lambda k: jnp.sqrt(k), K**0.5),
        (lambda k: 3, 3 + 0 * K),
        (ss.ConstantSignal(2), 2 + 0 * K),
        (ss.Decaying(1, 10), 1 + 10 / (K + 1) ** 1.5),
        (ss.Concave(10, 50), 10 * (1 - np.exp(-K / 50))),
        (ss.DelayedRise(6, 10, 2), 6 / (1 + np.exp(-(K - 10) / 2))),
        (ss.Jump(5, at=7), 5 * (K >= 7)),
    ],
)
def test_signals(signal, expected):
    values = value_at(ss.NoisySignal(signal).signal, jnp.asarray(K))
    np.testing.assert_allclose(values, expected, rtol=1e-5)


def test_kalman_on_a_random_walk_has_the_error_it_believes():
    problem = ss.NoisySignal(ss.RandomWalk(0.5, start=20), sigma=2.0)
    options = {"steps": 150, "paths": 4000, "metrics": {"theta": "world"}, "progress": False}
    summary = jd.summarize(jd.run(problem, ss.Kalman(process_sigma=0.5), **options))
    mean, se, sd = (summary.sel(statistic=name) for name in ("mean", "se", "sd"))
    assert (abs(mean["squared_error"] - 4 * mean["stepsize"]) < 4 * se["squared_error"]).all()
    assert (abs(mean["theta"] - 20) < 4 * se["theta"]).all()
    np.testing.assert_allclose(sd["theta"], 0.5 * np.sqrt(sd["step"]), rtol=4 / np.sqrt(8000))


def test_chunks_change_no_bit_and_a_grid_reaches_the_inner_rule():
    def run(chunk_size):
        problem, rule = ss.NoisySignal(ss.Concave(), initial=1.0), ss.BAKF(ss.McClain())
        options = {"grid": {"method.inner.target": [0.0, 0.2]}, "progress": False}
        return jd.run(problem, rule, steps=200, paths=150, chunk_size=chunk_size, **options)

    result = run(300)
    xr.testing.assert_equal(result, run(7))
    settling, tracking = result["stepsize"].sel(step=200).mean("path")
    assert settling < tracking


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (lambda: ss.NoisySignal([1, 2, 3]), "signal has 3 values, too few for 5 steps"),
        (lambda: ss.NoisySignal([1, np.nan]), "signal must be finite"),
        (lambda: ss.NoisySignal(np.ones((5, 2))), "one-dimensional"),
        (lambda: ss.NoisySignal(lambda k: math.exp(k)), "written with jax.numpy"),
        (lambda: ss.NoisySignal(lambda k: np.exp(k)), "written with jax.numpy"),
        (lambda: ss.NoisySignal(lambda k: 1 if k < 3 else 2), "written with jax.numpy"),
        (lambda: ss.NoisySignal(lambda k: jnp.ones(2)), "must be a single number"),
        (lambda: ss.NoisySignal(1, sigma=-1), "sigma must be non-negative"),
        (Constant, "needs a problem whose known"),
    ],
)
def test_bad_problems_are_named(problem, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jd.run(problem(), ss.BAKF(), steps=5, paths=1, progress=False)
