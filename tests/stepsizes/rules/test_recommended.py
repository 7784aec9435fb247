"""The recommended rule is good on every kind of signal, and its intervals cover."""

import numpy as np
import pytest
from statsmodels.datasets import nile, sunspots

import jaxdpr as jd
from jaxdpr import stepsizes as ss

PATHS, STEPS = 256, 1000  # one shape, so that the tests share their programs
K = np.arange(1.0, STEPS + 1)
NOISE, MOVES = np.random.default_rng(0).standard_normal((2, PATHS, STEPS))


def squared_errors(signal, noise=NOISE):
    return (ss.track(signal + noise).estimate - signal) ** 2


def below(samples, bound):
    return samples.mean() + 2 * samples.std() / np.sqrt(len(samples)) < bound


@pytest.mark.parametrize("signal", [ss.ConstantSignal(), ss.Concave(), ss.DelayedRise()])
@pytest.mark.parametrize("variance", [1, 10, 100])
def test_it_is_within_twice_the_oracles_error(signal, variance):
    theta, sigma = np.asarray(signal(K), float), variance**0.5
    oracle = variance * ss.oracle_stepsizes(theta[:250], sigma, 250).mean()
    assert below(squared_errors(theta, sigma * NOISE)[:, :250].mean(1) / oracle, 2)


@pytest.mark.parametrize(("noise", "most"), [("normal", 2), ("heavy tails", 3), ("rare", 12)])
def test_on_a_constant_it_keeps_up_with_the_sample_mean(noise, most):
    rng = np.random.default_rng(1)
    errors = {
        "normal": NOISE,
        "heavy tails": rng.standard_t(3, NOISE.shape),
        "rare": (rng.random(NOISE.shape) < 0.1) - 0.1,
    }[noise]
    ratios = squared_errors(0.0, errors) / np.mean((errors.cumsum(1) / K) ** 2, 0)
    assert below(ratios[:, 100:300].mean(1), most)
    assert below(ratios[:, -100:].mean(1), most)


@pytest.mark.parametrize("height", [3, 100, 1e8])
def test_it_converges_again_after_a_jump_of_any_size(height):
    errors = squared_errors(height * (K > 300))
    assert below(errors[:, 320:340].mean(1), 0.3)
    assert below(errors[:, -1] * 700, 4)


def test_it_follows_a_line_better_than_any_constant_stepsize():
    a = np.linspace(0.01, 1, 100)
    best_constant = (a / (2 - a) + (0.1 * (1 - a) / a) ** 2).min()
    assert below(squared_errors(0.1 * K)[:, 200:].mean(1), best_constant / 2)


@pytest.mark.parametrize("ratio", [0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 1, 3, 100])
def test_intervals_cover_a_random_walk_and_are_not_much_wider_than_kalmans(ratio):
    signal = ratio * MOVES.cumsum(1)
    *_, low, high = ss.track(signal + NOISE)
    missed = (signal < low) | (high < signal)
    assert below(missed.mean(1), 0.1)
    assert missed[:, 1:50].mean() < 0.1
    variance = max((np.sqrt(ratio**4 + 4 * ratio**2) - ratio**2) / 2, 1 / STEPS, ratio**2 / 5)
    assert np.median(high[:, -1] - low[:, -1]) < 2.2 * 3.92 * np.sqrt(variance)


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-80), (-3e90, -1e90)])
def test_the_origin_and_the_scale_change_no_stepsize(shift, scale):
    series = 0.2 * MOVES.cumsum(1) + NOISE
    plain, moved = ss.track(series), ss.track(shift + scale * series)
    np.testing.assert_allclose((moved.estimate - shift) / scale, plain.estimate, atol=1e-6)
    np.testing.assert_allclose((moved.high - moved.low) / abs(scale), plain.high - plain.low, 1e-5)


@pytest.mark.parametrize("dataset", [nile, sunspots])
def test_it_predicts_real_series_as_well_as_the_best_constant_stepsize_in_hindsight(dataset):
    y = dataset.load_pandas().data.iloc[:, 1]

    def error(estimates):
        return np.mean((y.values[1:] - np.asarray(estimates)[:-1])[len(y) // 2 :] ** 2)

    best = min(error(y.ewm(alpha=a, adjust=False).mean()) for a in np.linspace(0.02, 1, 50))
    assert error(ss.smooth(ss.recommended(), y).estimate) < 1.15 * best


def test_a_gap_widens_the_interval_and_lets_the_level_move_further():
    series = 0.1 * MOVES.cumsum(1) + NOISE
    series[:, -1] += 2
    time = K + 500 * (K == STEPS)
    near, far = (ss.track(series, time=each).stepsize[:, -1] for each in (K, time))
    assert np.median(far) > 0.7 > 0.2 > np.median(near)
    series[:, 800:] = np.nan
    *_, low, high = ss.track(series, time=K)
    signal = 0.1 * MOVES.cumsum(1)
    assert np.mean((low <= signal) & (signal <= high), 0)[800:].min() > 0.85


@pytest.mark.parametrize(
    ("time", "message"),
    [([1, 3, 2], "never fall"), ([1, 1.5, 2], "whole steps"), ([1, 2], "must have shape")],
)
def test_a_wrong_time_is_named(time, message):
    with pytest.raises(ValueError, match=message):
        ss.track([1, 2, 3], time=time)


def test_it_solves_value_iteration_from_a_bad_start_with_an_interval_in_a_study():
    problem = ss.OneState(initial=1000.0)
    metrics = {"low": lambda path: path.method.interval(path.state)[0]}
    result = jd.run(problem, ss.recommended(), steps=3000, paths=64, metrics=metrics).isel(step=-1)
    assert below(result["squared_error"].values, 0.5)
    margin = result["error"] + 10 - result["low"]
    np.testing.assert_allclose(margin / result["standard_error"], 2.01, rtol=0.01)


def test_the_unit_of_time_changes_nothing_and_a_new_pace_is_learnt():
    signal = 0.1 * MOVES.cumsum(1)
    plain, in_seconds = (ss.track(signal + NOISE, time=x) for x in (K, 1.8e9 + 3600 * K))
    np.testing.assert_allclose(in_seconds, plain, atol=1e-9)
    for gaps in np.where(K < 300, 1440, 1), np.where(K < 300, 1, 1440):
        *_, low, high = ss.track(signal + NOISE, time=gaps.cumsum())
        assert below(((signal < low) | (high < signal)).mean(1), 0.1)


def test_a_wild_start_is_soon_forgotten_and_equal_values_prove_nothing():
    assert below(squared_errors(0.0, NOISE + 9999 * (K == 2))[:, 100:200].mean(1), 0.2)
    assert ss.track([5, 5, 5, 6]).high[:3].tolist() == [np.inf] * 3
