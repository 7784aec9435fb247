"""A study that 32 bits cannot resolve is right anyway."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr import curves, design, stepsizes as ss
from jaxdpr.study._plan.arguments import plan
from tests.study.toy import Constant, Mean, run

ILS = design.IteratedLeastSquares((0.5, 2.0), (-1.0, 1.0))
TRUTH = np.array([45.0, 30, 10, 1])


class Offset(Constant):
    """Its offset is no field, and its noise is scaled as it is drawn."""

    def noise(self, key, steps):
        return self.sigma * jax.random.normal(key, (steps,))

    def observe(self, world, action, noise, n):
        return world, 100 + noise


@pytest.mark.parametrize(
    ("problem", "method", "steps", "promoted"),
    [
        (ss.OneState(1e6, 0.9, 1.0), ss.OSAVI(), 10_000, True),
        (ss.OneState(1.0, 0.99, 1e-4), ss.OSAVI(), 100_000, True),
        (ss.OneState(1.0, 0.99, 1.0), ss.OSAVI(), 100_000, False),
        (ss.NoisySignal(ss.RandomWalk(1e-4, 1e4)), ss.SampleMean(), 1000, True),
        (ss.NoisySignal(lambda k: k**3), ss.SampleMean(), 1000, True),
        (ss.NoisySignal(1.0, initial=1e9), ss.SampleMean(), 100, True),
        (ss.NoisySignal(0.0, 1e-25), ss.SampleMean(), 100, True),
        (ss.NoisySignal(10.0, 0.0), ss.SampleMean(), 100, False),
        (ss.NoisySignal(10.0), ss.BAKF(), 10**7, False),
        (curves.NoisyCurve(1e6 * TRUTH, 1.0), curves.Isotonic(), 200, True),
        (curves.NoisyCurve(1e9 + TRUTH, 40.0), curves.Isotonic(), 200, True),
        (curves.NoisyCurve(1e14 + TRUTH, outcome=curves.Poisson()), curves.Isotonic(), 9, True),
        (curves.NoisyCurve(TRUTH, 1.0), curves.Isotonic(), 10**6, False),
        (design.LinearResponse(1.3, 0.0, 1e-9), ILS, 1000, True),
        (design.LinearResponse(1.3, 0.7, 1.0), ILS, 10**6, False),
        (Constant(1e8), Mean(), 10, True),
        (Constant(10.0), Mean(), 10**7, True),  # a plain sum rounds at every step
        (Constant(10.0), Mean(), 10**4, False),
        (Offset(sigma=1e-5), Mean(), 10, True),
        (Offset(sigma=1.0), Mean(), 10, False),
    ],
)
def test_float64_is_taken_just_where_it_is_needed(problem, method, steps, promoted):
    assert plan(problem, method, steps=steps, paths=1).promoted == promoted


@pytest.mark.parametrize("mean", [jnp.sum, jnp.cos, jnp.log, jax.nn.sigmoid, jnp.cbrt])
def test_a_large_mean_is_seen_through_other_functions(mean):
    class Through(Constant):
        def observe(self, world, action, noise, n):
            return world, 1e7 * mean(self.value + jnp.zeros(1)).sum() + jnp.log1p(
                self.sigma
            ) * noise

    assert plan(Through(), Mean(), steps=100, paths=1).promoted


def test_code_that_was_written_for_32_bits_runs_in_64():
    class Window(jd.Method):
        def init(self, key, known):
            return jnp.zeros((4, 1)), jnp.zeros((), jnp.float32), jnp.int32(0)

        def tell(self, key, state, action, y, n):
            last = jax.lax.dynamic_update_slice(state[0], y.reshape(1, 1), (n % 4, 0))
            return last, state[1] + (y - state[1]) / n, state[2] + last.argmax()

        def estimate(self, state):
            return state[1]

    with jax.numpy_dtype_promotion("standard"):
        found = run(Constant(1e8), Window())
    xr.testing.assert_allclose(found, run(Constant(0.0)), atol=1e-5)


@pytest.mark.parametrize(
    "counted",
    [
        lambda count, y, n: count + (y > -99).astype(int),
        lambda count, y, n: count + jax.nn.one_hot(n % 2, 2, dtype=int),
        lambda count, y, n: 0 * count + n,
    ],
)
def test_counts_of_any_making_are_watched(counted):
    class Counting(Mean):
        def init(self, key, known):
            return jnp.zeros(2, int)

        def tell(self, key, state, action, y, n):
            return counted(state, y, n)

        def estimate(self, state):
            return jnp.prod(jnp.stack([state.sum(), state.sum() + 1])).astype(float)

    assert [plan(Constant(0.0), Counting(), steps=n, paths=1).promoted for n in (999, 10**5)] == [
        False,
        True,
    ]


def test_a_branch_that_ends_early_is_no_overflow():
    early = {
        "early": lambda now: jax.lax.cond(
            now.n < 9, lambda: 1.0 / (now.n**6).astype(float), lambda: 0.0
        )
    }
    assert run(steps=10_000, paths=2, record=[2], metrics=early)["early"][0].values.tolist() == [
        1 / 64,
        0,
    ]


def test_a_promoted_study_has_the_errors_of_one_near_zero():
    far, near = (curves.NoisyCurve(x + TRUTH, 4.0) for x in (1e9, 0))
    result = run(far, curves.Isotonic())
    xr.testing.assert_allclose(result, run(near, curves.Isotonic()), rtol=1e-3)
    assert result.attrs["precision"] == "float64"
    assert not jax.enable_x64.value
    path = jd.replay(far, curves.Isotonic(), steps=100, path=3)
    assert path["mse"][-1] == result["mse"][3, -1]


def test_one_cell_promotes_the_study_its_replays_and_its_store(store):
    options = {"grid": {"problem.value": [0.0, 1e9]}, "steps": 10}
    result = run(store=store, **options)
    np.testing.assert_allclose(*result["error"], atol=1e-6)
    path = jd.replay(Constant(), Mean(), cell={"problem.value": 0.0}, **options)
    assert path["error"][-1] == result["error"][0, 0, -1]
    xr.testing.assert_equal(run(store=store, paths=20, **options).isel(path=slice(16)), result)


def test_noise_that_float64_cannot_hold_is_reported():
    with pytest.warns(UserWarning, match="below the spacing of float64"):
        plan(ss.NoisySignal(1e20), ss.SampleMean(), steps=10, paths=1)


class Weighted(jd.Method):
    """Weighs observation n by n, so its stepsize is 2n / (n(n + 1))."""

    power: int = 1
    counter: type | None = None

    def init(self, key, known):
        return jnp.zeros(()), jnp.zeros((), self.counter or int)

    def tell(self, key, state, action, y, n):
        count = state[1] + 1
        n = count if self.counter else n
        stepsize = (2 * n**self.power).astype(float) / (n**self.power * (n + 1)).astype(float)
        return state[0] + stepsize * (y - state[0]), count

    def estimate(self, state):
        return state[0]


@pytest.mark.parametrize("counter", [None, int])
def test_a_product_of_step_numbers_does_not_overflow(counter):
    assert not plan(Constant(0.0), Weighted(1, counter), steps=46_000, paths=1).promoted
    errors = run(Constant(0.0, 1.0), Weighted(1, counter), steps=60_000, paths=256)["error"][:, -1]
    assert (errors**2).mean() == pytest.approx(4 / 3 / 60_000, rel=4 * (2 / 256) ** 0.5)


def test_what_64_bits_cannot_mend_is_reported():
    with pytest.raises(OverflowError, match="computed from n overflows within 60,000 steps"):
        plan(Constant(0.0), Weighted(4), steps=60_000, paths=1)
    with pytest.warns(UserWarning, match="a count in the state can overflow"):
        plan(Constant(0.0), Weighted(1, np.int32), steps=60_000, paths=1)


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (curves.NoisyCurve(TRUTH, 4.0), curves.DPRR(curves.SortedUniform(0.0, 50.0, size=16))),
        (ss.NoisySignal(ss.Decaying()), ss.BAKF()),
        (design.LinearResponse(1.3, 0.7), ILS),
    ],
)
def test_built_in_parts_take_the_long_clock(problem, method):
    with jax.numpy_dtype_promotion("standard"):
        result = run(problem, method, paths=2, metrics={"power": lambda now: now.n**6})
    assert result["power"][0, -1] == 100**6
