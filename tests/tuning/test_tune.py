import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdpr as jd
from jaxdpr._xla.batching import when
from jaxdpr.study._plan.computation import computation
from jaxdpr.study._plan.structure import split
from jaxdpr.study._simulate import Cell, seed_words
from jaxdpr.tuning._objective import Scoring, score_and_gradient
from tests.study.toy import Constant, Mean, Shrunken, run

RESPONSE = jd.design.LinearResponse(slope=12.3, root=20.21, sigma=1000.0)


def tune(*arguments, **options):
    return jd.tune(*arguments, **{"steps": 10, "progress": False} | options)


def squared_error(snapshot):
    return (snapshot.estimate - snapshot.problem.value) ** 2


@pytest.mark.parametrize("guess", [2.0, 200.0, 1e3, 1e5])
def test_the_best_guess_is_the_true_slope(guess):
    method = jd.design.LaiRobbins(guess)
    tuned = tune(RESPONSE, method, "method.slope", "squared_error", steps=64, paths=1024)
    assert tuned.method.slope == tuned.values["method.slope"] == pytest.approx(12.3, rel=0.03)
    # Each path's squared error is σ²/(β²n) times a χ² of one degree.
    assert tuned.after == pytest.approx((1000 / 12.3) ** 2 / 64, rel=4 * (2 / 1024) ** 0.5)
    assert tuned.after < tuned.before
    assert tuned.history["method.slope"][0] == guess


def test_a_constant_in_the_objective_hides_no_better_start():
    def objective(now):
        return 1e4 + now.problem.metrics(now.world, now.estimate)["squared_error"]

    tuned = tune(RESPONSE, jd.design.LaiRobbins(1e5), "method.slope", objective, steps=64)
    assert tuned.method.slope == pytest.approx(12.3, rel=0.1)


def test_the_best_greedy_stepsizes_are_the_oracles():
    signal, steps = jd.stepsizes.Decaying(), 12
    problem = jd.stepsizes.NoisySignal(signal, sigma=2.0)
    method = jd.stepsizes.GivenSequence(np.full(steps, 0.1))
    options = {"steps": steps, "paths": 2048, "score": "greedy"}
    tuned = tune(problem, method, "method.stepsizes", "squared_error", **options)
    oracle = jd.stepsizes.oracle_stepsizes(signal, 2.0, steps)
    # The estimate starts at the first observation, so the first stepsize has no effect.
    np.testing.assert_allclose(tuned.method.stepsizes[1:], oracle[1:], rtol=0.03)


def test_a_value_stops_at_its_bound_and_the_others_go_on():
    problem = jd.stepsizes.NoisySignal([10.0, 20.0, 15.0, 0.0], sigma=0.0, initial=0.0)
    method = jd.stepsizes.GivenSequence(np.full(4, 0.5))
    targets = jnp.array([3.0, 0.25, 0.75, -1.0])

    def miss(snapshot):
        return (snapshot.state.stepsize - targets[snapshot.n - 1]) ** 2

    tuned = tune(problem, method, "method.stepsizes", miss, steps=4, paths=2, score="mean")
    np.testing.assert_allclose(tuned.method.stepsizes, [1, 0.25, 0.75, 0], atol=2e-3)
    assert tuned.history["method.stepsizes"].max() <= 1


def test_a_users_float_crosses_zero_to_the_closed_form():
    # E(total/(n + s) − μ)² is least at s = σ²/μ².
    tuned = tune(Constant(1.0, 2.0), Shrunken(-0.5), "method.strength", squared_error, paths=1024)
    assert tuned.method.strength == pytest.approx(4, rel=0.05)


def test_any_optax_optimizer_drives_it_and_a_second_call_does_not_recompile(compilations):
    arguments = Constant(1.0, 2.0), Shrunken(1.0), "method.strength", squared_error
    tune(*arguments, paths=1024, iterations=1)
    compilations.clear()
    still = tune(*arguments, paths=1024, iterations=3, optimizer=optax.sgd(0.0))
    assert still.values == {"method.strength": 1.0}
    assert still.before == still.after
    assert not any("score_and_gradient" in name for name in compilations)


def test_a_descent_that_ends_worse_returns_the_first_values():
    arguments = Constant(1.0, 2.0), Shrunken(4.0), "method.strength", squared_error
    tuned = tune(*arguments, paths=1024, iterations=20, optimizer=optax.adam(-0.3))
    assert tuned.history["objective"][-1] > 1.2 * tuned.before
    assert (tuned.method.strength, tuned.after) == (4.0, tuned.before)


def test_tuning_sees_an_edit_to_what_the_objective_reads():
    scale = {"by": 1.0}
    arguments = Constant(), Shrunken(), "method.strength", lambda now: scale["by"] * now.estimate
    first = tune(*arguments, iterations=1).before
    scale["by"] = 2.0
    assert tune(*arguments, iterations=1).before == pytest.approx(2 * first)


def test_a_step_into_non_finite_ground_is_taken_back():
    def cliff(snapshot):
        return jnp.where(snapshot.method.strength < 2, -snapshot.method.strength, jnp.nan)

    tuned = tune(Constant(), Shrunken(1.0), "method.strength", cliff, paths=2, iterations=40)
    assert 1.8 < tuned.method.strength < 2
    assert np.isnan(tuned.history["objective"]).any()


class Weighted(Mean):
    """Smooths by a cycle of stepsizes, through a loop that JAX may be unable to reverse."""

    stepsizes: np.ndarray
    loops: bool = eqx.field(default=False, static=True)

    def init(self, key, known):
        return jnp.zeros(())

    def tell(self, key, state, action, y, n):
        def smooth(level):
            return level + self.stepsizes[n % len(self.stepsizes)] * (y - level)

        return when(n > 0, smooth, state) if self.loops else smooth(state)

    def estimate(self, state):
        return state


def lower(method, steps, score="last"):
    structure, numbers = split(Cell(Constant(), method))
    fixed, free = [*numbers[:-1], None], [None] * (len(numbers) - 1) + numbers[-1:]
    objective = Scoring(computation(structure, steps, (), jax.enable_x64.value), "error", score)
    arguments = fixed, free, seed_words(0), np.arange(16, dtype=np.uint32)
    return score_and_gradient.lower(objective, *arguments), arguments


@pytest.mark.parametrize(("steps", "loops"), [(64 * 65 + 3, False), (70, True)])
def test_the_gradient_is_the_slope_of_the_studys_mean(float64, steps, loops):
    stepsizes, direction = np.array([1, 2, 3, 4]) * 1e-3, np.array([1, -2, 3, 5]) * 1e-8
    lowered, arguments = lower(Weighted(stepsizes, loops), steps)
    value, gradient = lowered.compile()(*arguments)
    grid = {"method.stepsizes": [stepsizes + side * direction for side in (-1, 0, 1)]}
    study = run(method=Weighted(stepsizes), steps=steps, grid=grid, record=[steps])
    below, middle, above = study["error"].mean("path").values.ravel()
    assert value == pytest.approx(middle, rel=1e-10)
    assert np.asarray(gradient[-1]) @ direction == pytest.approx((above - below) / 2, rel=1e-5)


@pytest.mark.parametrize("size", [1, 4])
def test_memory_is_bounded_however_many_steps(size):
    short, long = (
        lower(Weighted(np.full(size, 0.1)), steps, "mean")[0].compile().memory_analysis()
        for steps in (2**12, 2**30)
    )
    assert long.temp_size_in_bytes < 4 * short.temp_size_in_bytes


class Derived(Shrunken):
    double: float | None = None

    def __post_init__(self):
        self.double = 2 * self.strength


CURVE = jd.curves.NoisyCurve([3.0, 2.0, 1.0], sigma=1.0)
DPR = jd.curves.DPR(jd.curves.SortedUniform(0.0, 4.0, size=4), num_candidates=2, shortlist=3)


@pytest.mark.parametrize(
    ("problem", "method", "key", "objective", "reason"),
    [
        (CURVE, DPR, "method.shortlist", "mse", "an integer"),
        (CURVE, DPR, "method.weighted_distance", "mse", "a flag"),
        (CURVE, DPR, "method.policy", "mse", "a RoundRobin"),
        (CURVE, DPR, "method.resample_floor", "mse", "only through comparisons"),
        (RESPONSE, jd.design.LaiRobbins(1.0), "method.confidence", "cost", "static"),
        (Constant(), Shrunken(2), "method.strength", "error", r"write 2\.0"),
        (Constant(), Derived(), "method.strength", "error", "derives another field"),
    ],
)
def test_what_has_no_gradient_is_sent_to_a_grid(problem, method, key, objective, reason):
    with pytest.raises(ValueError, match=f"{reason}.*grid={{'{key}'"):
        tune(problem, method, key, objective, steps=3, paths=8)


@pytest.mark.parametrize(
    ("key", "objective", "message"),
    [
        ("method.strenght", "error", "names no field.*method.strength"),
        ("method.strength", "eror", "not one of the variables.*error"),
        ("method.strength", lambda snapshot: jnp.ones(2), r"one number a path.*\(2,\)"),
        ("method.strength", lambda snapshot: jnp.nan, "objective is not finite"),
        ([], "error", "parameters is empty"),
    ],
)
def test_bad_requests_name_their_cause(key, objective, message):
    with pytest.raises(ValueError, match=message):
        tune(Constant(), Shrunken(), key, objective, paths=2)
