import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg

import jaxdpr as jd
from jaxdpr import design
from tests.design.common import BETA, EXAMPLE, ILS, KNOWN, SIGMA, THETA, assert_mean, study


def exact_cost(first_miss, scale, steps):
    return first_miss**2 + scale**2 * np.sum(1 / np.arange(1, steps))


def exact_mse(ratio, steps):
    """E(x_{n+1} − θ)² in the example, when the guess is `ratio` times the slope."""
    mse = THETA**2
    for n in range(1, steps + 1):
        mse = (1 - 1 / (n * ratio)) ** 2 * mse + (SIGMA / (n * ratio * BETA)) ** 2
    return mse


def follow(method, respond, steps, target=0.0):
    """The levels that a method asks for, when `respond(level, n)` answers."""
    key, levels = jax.random.key(0), []
    state, tell = method.init(key, design.Goal(target)), jax.jit(type(method).tell)
    for n in range(1, steps + 1):
        level = method.ask(key, state, n)
        levels.append(float(level))
        state = tell(method, key, state, level, respond(levels[-1], n), n)
    return np.array(levels)


def test_known_slope_has_the_exact_cost_and_covers():
    assert exact_cost(THETA, SIGMA / BETA, 1000) == pytest.approx(49879.4657, abs=1e-4)
    result = study(EXAMPLE, KNOWN, steps=1000, paths=8192)
    assert_mean(result["cost"], 49879.4657)
    assert_mean(result["covered"], 0.952)


def test_fixed_guess_has_the_exact_variance():
    ratios, exact = [0.5, 1, 1.5, 3], [1.33340, 1, 1.29382, 9.77996]
    scale = 10**4 * BETA**2 / SIGMA**2
    np.testing.assert_allclose([scale * exact_mse(t, 10**4) for t in ratios], exact, atol=1e-5)
    grid = {"method.slope": [t * BETA for t in ratios]}
    result = study(EXAMPLE, KNOWN, steps=10**4, paths=4096, grid=grid)
    for errors, expected in zip(result["squared_error"], exact, strict=True):
        assert_mean(scale * errors, expected)


def test_iterated_least_squares_follows_the_reference(float64):
    noise = [500, -200, 300, -1800, -400, 100, 0]
    levels = follow(ILS, lambda x, n: BETA * (x - THETA) + noise[n - 1], 7)
    expected = [0, 100, -33.97024390, -6.37341728, 44.79402632, 46.84134946, 39.92879270]
    np.testing.assert_allclose(levels, expected, atol=1e-8)


@pytest.mark.parametrize("name", ["guess", "approximation", "iterated"])
def test_rules_match_a_plain_loop_with_a_target_bounds_and_a_falling_curve(name, float64):
    noise = np.random.default_rng(0).normal(0, 2, 40)
    shared = {"slope_bounds": (-4.0, -0.5), "start": (0.0, 1.0), "bounds": (-0.1, 1.05)}
    method = {
        "guess": design.LaiRobbins(-2.0, 0.0, shared["bounds"]),
        "approximation": design.StochasticApproximation(**shared),
        "iterated": design.IteratedLeastSquares(**shared),
    }[name]

    def respond(x, n):
        return 9 - x - np.tanh(x) + noise[n - 1]

    x, y = [0.0], []
    for n in range(1, 40):
        y.append(respond(x[-1], n) - 7)
        if name != "guess" and n == 1:
            x.append(1.0)
            continue
        slope = -2 if name == "guess" else np.clip(np.polyfit(x, y, 1)[0], -4, -0.5)
        root = (
            x[-1] - y[-1] / n / slope
            if name == "approximation"
            else np.mean(x - np.array(y) / slope)
        )
        x.append(np.clip(root, -0.1, 1.05))
    assert 1.05 in x
    np.testing.assert_allclose(follow(method, respond, 40, target=7.0), x, atol=1e-10)


def test_fixed_design_costs_order_n_and_its_interval_is_exact():
    method = design.FixedDesign((0.01, 1e4), levels=[-100.0, 0.0, 400.0])
    result = study(EXAMPLE, method, steps=30, paths=8192)
    expected = 10 * np.sum((method.levels - THETA) ** 2)
    np.testing.assert_allclose(result["cost"], expected, rtol=1e-6)
    assert_mean(result["covered"], 0.95)


def test_vector_root_finding_reaches_the_limit_covariance():
    slope, guess = np.array([[2.0, 0.5], [-0.3, 1.0]]), np.array([[1.6, 0.0], [0.2, 0.9]])
    sigma, correlation = np.array([1.0, 2.0]), np.array([[1.0, 0.6], [0.6, 1.0]])
    problem = design.MultivariateResponse(slope, [1.0, -2.0], sigma, correlation, target=[5.0, 6.0])
    grid = {"method.slope": [guess, slope]}
    result = study(problem, design.LaiRobbins(guess, [0.0, 0.0]), steps=1000, paths=4096, grid=grid)

    inverse = np.linalg.inv(guess)
    noise = inverse @ (np.outer(sigma, sigma) * correlation) @ inverse.T
    limit = linalg.solve_continuous_lyapunov(inverse @ slope - np.eye(2) / 2, noise)
    errors = result["error"][0].transpose("coordinate", "path").values
    for i, j in (0, 0), (0, 1), (1, 1):
        assert_mean(1000 * errors[i] * errors[j], limit[i, j])
    assert_mean(result["covered"][1], 0.95)


def test_nonlinear_response_is_solved_for_each_target():
    problem = design.NonlinearResponse(jnp.tanh, bracket=(3.0, -2.0), sigma=0.05)
    grid = {"problem.target": [0.0, 0.5]}
    metrics = {"root": "world.root.value"}
    result = study(problem, design.LaiRobbins(0.8, 0.3), 2000, 2048, grid=grid, metrics=metrics)
    for index, target in enumerate(grid["problem.target"]):
        np.testing.assert_allclose(result["root"][index], np.arctanh(target), atol=1e-6)
        slope = 1 - target**2
        t = 0.8 / slope
        assert_mean(2000 * result["squared_error"][index], (0.05 / slope) ** 2 / (t * (2 - t)))


@pytest.mark.parametrize(
    "problem",
    [
        design.LinearResponse(2.0, 0.25, 1.0),
        design.NonlinearResponse(lambda x: 2 * (x - 0.25), (-9.0, 9.0), 1.0),
    ],
    ids=["linear", "nonlinear"],
)
@pytest.mark.usefixtures("never_promoted")
def test_a_large_offset_changes_nothing_in_float32(problem):
    def shifted_by(offset):
        if isinstance(problem, design.LinearResponse):
            moved = dataclasses.replace(problem, root=problem.root + offset)
        else:
            response = jax.tree_util.Partial(shifted, problem.response, offset)
            moved = dataclasses.replace(
                problem, response=response, bracket=problem.bracket + offset
            )
        method = design.IteratedLeastSquares((1.0, 4.0), (offset, offset + 1))
        return study(moved, method, steps=5000, paths=16)

    near, far = shifted_by(0.0), shifted_by(1e6)
    for name in near:
        np.testing.assert_allclose(far[name], near[name], rtol=1e-3, atol=1e-6, err_msg=name)


def shifted(function, offset, x):
    return function(x - offset)


@pytest.mark.parametrize(
    "method",
    [design.LaiRobbins(2.0, 1e6), design.IteratedLeastSquares((1.0, 4.0), (1e6, 1e6 + 1))],
    ids=["known", "iterated"],
)
@pytest.mark.usefixtures("never_promoted")
def test_a_million_steps_in_float32_match_float64(method):
    problem = design.LinearResponse(2.0, 1e6 + 0.25, 1.0, target=300.0)
    single = study(problem, method, steps=10**6, paths=1)
    with jax.enable_x64():
        double = study(problem, method, steps=10**6, paths=1)
    for name in single:
        np.testing.assert_allclose(single[name], double[name], rtol=5e-3, err_msg=name)


def test_chunk_size_changes_no_bit():
    few, many = (study(EXAMPLE, ILS, 100, 70, chunk_size=size) for size in (1, 70))
    for name in few:
        np.testing.assert_array_equal(few[name], many[name], err_msg=name)


@pytest.mark.parametrize("method", [KNOWN, ILS], ids=["known", "iterated"])
def test_every_variable_is_finite_from_the_first_step(method):
    grid = {"problem.sigma": [0.0, SIGMA]}
    result = jd.run(EXAMPLE, method, steps=5, paths=8, grid=grid, progress=False)
    assert all(np.isfinite(values).all() for values in result.values())


@pytest.mark.parametrize("field", ["slope", "slope_bounds"])
def test_the_cost_is_differentiable_through_a_simulation(field, float64):
    noise, key = np.random.default_rng(0).standard_normal(50), jax.random.key(0)
    base = KNOWN if field == "slope" else dataclasses.replace(ILS, slope_bounds=(9.0, 10.0))

    def cost(factor):
        method = dataclasses.replace(base, **{field: factor * getattr(base, field)})

        def step(path, row):
            (world, state), (z, n) = path, row
            action = method.ask(key, state, n)
            world, y = EXAMPLE.observe(world, action, z, n)
            return (world, method.tell(key, state, action, y, n)), None

        start = EXAMPLE.init(key), method.init(key, EXAMPLE.known(50))
        (world, state), _ = jax.lax.scan(step, start, (noise, jnp.arange(1, 51)))
        return EXAMPLE.metrics(world, method.estimate(state))["cost"]

    both = jax.jit(jax.value_and_grad(cost))
    difference = (both(1.2 + 1e-6)[0] - both(1.2 - 1e-6)[0]) / 2e-6
    assert abs(difference) > 1
    assert both(1.2)[1] == pytest.approx(float(difference), rel=1e-5)


def test_a_users_method_may_speak_in_plain_numbers():
    class Stay(jd.Method):
        def init(self, key, known):
            return jnp.float32(3)

        def ask(self, key, state, n):
            return state

        def tell(self, key, state, action, y, n):
            return state

        def estimate(self, state):
            return state

    result = study(design.LinearResponse(1.0, 1.0), Stay(), steps=10, paths=1)
    assert (result["cost"].item(), result["error"].item()) == (40, 2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: design.IteratedLeastSquares((1, 2), (5, 5)), "start must hold two distinct"),
        (lambda: design.IteratedLeastSquares((1, 2), 5), "start must be a pair"),
        (lambda: design.IteratedLeastSquares((-1, 2), (0, 1)), "must not include zero"),
        (lambda: design.StochasticApproximation((0, 2), (0, 1)), "must not include zero"),
        (lambda: design.IteratedLeastSquares((2, 1), (0, 1)), r"must be \(low, high\)"),
        (lambda: design.IteratedLeastSquares((1, math.inf), (0, 1)), "must be finite"),
        (lambda: design.IteratedLeastSquares((1, 2), (0, 9), (0, 5)), "within bounds"),
        (lambda: design.FixedDesign((1, 2), [3, 3, 3]), "levels must hold two distinct"),
        (lambda: design.LaiRobbins(0), "slope must not be zero"),
        (lambda: design.LaiRobbins(1, bounds=(0, None)), "math.inf"),
        (lambda: design.LaiRobbins(1, bounds=(1, -1)), "low < high"),
        (lambda: design.LaiRobbins(1, confidence=95), r"confidence must be in \(0, 1\)"),
        (lambda: design.LaiRobbins(np.ones((2, 2)), [0, 0]), "singular"),
        (lambda: design.LaiRobbins(np.arange(1, 10).reshape(3, 3) / 10, [0, 0, 0]), "singular"),
        (lambda: design.NoisyGradient(lambda x: -(x**2), (2, -1)), "a maximum of the loss"),
        (lambda: design.NonlinearResponse(np.tanh, (-1, 2)), "written with jax.numpy"),
        (lambda: design.SelfNormalizer.empty().update(1, 1).update(2, 5), "expected 2, got 5"),
        (lambda: design.SelfNormalizer.empty().update([1, 2], 1), "shape given to `empty`"),
        (lambda: design.LaiRobbins(np.eye(2), [0, 0, 0]), "3×3 matrix"),
        (lambda: design.LinearResponse(0, 1), "slope must not be zero"),
        (lambda: design.LinearResponse(1, 1, -1), "sigma must be non-negative"),
        (lambda: design.LinearResponse(1, 1, target=[1, 2]), "target must be a single number"),
        (lambda: design.NonlinearResponse(jnp.tanh, (1, 2)), "bracket must hold the root"),
        (lambda: design.MultivariateResponse(np.eye(2), [0, 0], 1, 2 - np.eye(2)), "definite"),
        (lambda: design.AR1(1.0), r"correlation must be in \(-1, 1\)"),
        (lambda: study(design.MultivariateResponse(np.eye(2), [0, 0]), ILS, 5, 1), "matrix slope"),
    ],
)
def test_mistakes_name_their_cause(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
