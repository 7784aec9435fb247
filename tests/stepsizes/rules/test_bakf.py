import jax
import numpy as np
import pytest
from scipy import stats

import jaxdpr as jd
from jaxdpr import stepsizes as ss
from tests.stepsizes import reference as ref

EIGHT = [3, 1, 4, 1, 5, 9, 2, 6]
traced = jax.jit(ss.smooth)  # in the default precision; an untraced call would work in float64


def test_reference_values_from_a_given_start(float64):
    estimate, stepsize = ss.smooth(ss.BAKF(), EIGHT, initial=0)
    expected = [1, 0.519230769, 0.453193277, 0.273894119, 0.289869245, 0.383505060, 0.248668134]
    np.testing.assert_allclose(stepsize, [*expected, 0.243429995], atol=1e-9)
    assert estimate[-1] == pytest.approx(4.89626733, abs=1e-8)
    tracking = ss.smooth(ss.BAKF(ss.McClain(0.1)), EIGHT, initial=0)
    assert tracking.estimate[-1] == pytest.approx(5.017625859, abs=1e-9)


def test_reference_values_from_the_first_observation(float64):
    estimate, stepsize = ss.smooth(ss.BAKF(), EIGHT)
    np.testing.assert_allclose(stepsize[:3], [1, 0.75, 0.389618512], atol=1e-9)
    assert estimate[-1] == pytest.approx(4.61723425, abs=1e-8)


@pytest.mark.parametrize(("x64", "extreme"), [(False, 1e30), (True, 1e300)])
def test_shifting_or_rescaling_the_data_changes_no_stepsize(x64, extreme):
    # Multiples of 1/16 stay exact in float32 when a million is added.
    series = np.round(16 * np.random.default_rng(0).standard_normal(2000).cumsum()) / 16
    versions = [series, series + 1e6, -3 * series, series * extreme, series / extreme**0.9]
    with jax.enable_x64(x64):
        stepsize = np.asarray(traced(ss.BAKF(), np.array(versions)).stepsize)
    np.testing.assert_allclose(stepsize[1:], stepsize[[0, 0, 0, 0]], rtol=1e-8 if x64 else 1e-4)


def test_plain_data_keep_their_digits_by_default():
    series = np.random.default_rng(0).standard_normal(500)
    expected = ref.smooth(ref.bakf(ref.schedule(lambda n: 1 / n)), series)
    for scale, shift in (1, 1e9), (1e-25, 0), (1e-200, 0), (1e25, 0), (1e200, 0):
        estimate, stepsize = ss.smooth(ss.BAKF(), scale * series + shift)
        np.testing.assert_allclose([(estimate - shift) / scale, stepsize], expected, atol=1e-5)
    signal = 1e9 + np.arange(3)
    np.testing.assert_allclose(ss.oracle_stepsizes(signal, 1, 3), [1, 2 / 3, 0.7])
    np.testing.assert_allclose(ss.exact_error([1, 1 / 2, 1 / 3], signal).bias, [0, -0.5, -1])


def test_float32_follows_data_whose_scale_collapses():
    series = np.random.default_rng(0).standard_normal((5, 2000))
    series[:, :5] *= 1e25
    single = traced(ss.BAKF(ss.McClain(0.3)), series).stepsize
    with jax.enable_x64():
        double = ss.smooth(ss.BAKF(ss.McClain(0.3)), series).stepsize
    np.testing.assert_allclose(single[:, 1000:], np.asarray(double)[:, 1000:], rtol=1e-3)


def test_the_noise_estimate_follows_its_equation_and_finds_sigma():
    options = {"record": [2], "progress": False}
    exact = jd.run(ss.NoisySignal(EIGHT, 0.0), ss.BAKF(), steps=2, paths=1, **options)
    b, d, variance = -1, 2, 1
    assert exact["sigma_estimate"].item() ** 2 == pytest.approx((d - b * b) / (1 + variance))
    noisy = jd.run(ss.NoisySignal(5.0, 3.0), ss.BAKF(), steps=5000, paths=64, **options)
    summary = jd.summarize(noisy["sigma_estimate"].sel(step=5000))
    assert abs(summary.sel(statistic="mean") - 3) < 4 * summary.sel(statistic="se")


def test_ten_million_steps_in_float32_keep_the_accuracy_of_float64():
    steps, level = 10**7, 1000.0  # steps of 1e-7 are far below the spacing of floats, 6e-5
    series = np.float32(level + np.random.default_rng(0).standard_normal(steps, np.float32))
    mean = series.mean(dtype=np.float64)
    assert abs(mean - level) < 4 / np.sqrt(steps)
    for rule in ss.SampleMean(), ss.Kalman(1.0, 0.0), ss.OracleBAKF(level, 1.0):
        estimate, stepsize = traced(rule, series)
        assert estimate[-1] == np.float32(mean)
        assert stepsize[-1] == pytest.approx(1 / steps, rel=1e-4)

    single = [np.asarray(x)[:: steps // 100] for x in traced(ss.BAKF(), series)]
    with jax.enable_x64():
        double = [np.asarray(x)[:: steps // 100] for x in ss.smooth(ss.BAKF(), np.float64(series))]
    np.testing.assert_allclose(single[0], double[0], atol=np.spacing(np.float32(level)), rtol=0)
    np.testing.assert_allclose(single[1], double[1], rtol=1e-3)


def test_a_study_of_ten_million_steps_has_the_error_that_its_weights_predict():
    steps, paths = 10**7, 8
    options = {"metrics": {"λ": "state.memory.variance.value"}, "progress": False}
    result = jd.run(ss.NoisySignal(1000.0), ss.BAKF(), steps=steps, paths=paths, **options)
    last = result.sel(step=steps)
    assert 1 <= (steps * last["λ"]).mean() < 3  # 1 is the sample mean's, and the least possible
    low, high = stats.chi2(paths).interval(0.999)
    assert low < (last["squared_error"] / last["λ"]).sum() < high
