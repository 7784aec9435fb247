import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdpr import design
from tests.design.common import EXAMPLE, assert_mean, study


def test_least_squares_converges_only_while_the_eigenvalue_ratio_does():
    def design_of(feedback, key, state, n):
        """With feedback, x_{n+1} = x̄_n + ε̄_n; without, fresh noise."""
        chased = state.mean_response - 1 - state.mean_regressors[1]
        return jnp.array([1.0, jnp.where(feedback > 0, chased, jax.random.normal(key))])

    def run(feedback):
        method = design.AdaptiveRegression(jax.tree_util.Partial(design_of, feedback))
        return study(design.LinearModel([1.0, 2.0]), method, 3000, 256)

    random, feedback = run(0.0), run(1.0)
    assert_mean(3000 * random["squared_error"], 2)
    assert random["eigenvalue_ratio"].max() < 0.01
    assert feedback["error"].sel(coefficient=1).median() == pytest.approx(-1, abs=0.25)
    assert feedback["eigenvalue_ratio"].median() > 0.5


def test_gradient_descent_reaches_the_efficient_excess_loss():
    problem = design.NoisyGradient(lambda x: 1000 + jnp.cosh(x - 1), bracket=(-3, 4), sigma=0.1)
    method = design.GradientDescent(slope_bounds=(0.2, 5.0), start=(0.5, 1.5))
    result = study(problem, method, 2000, 1024, record=[1])
    errors = result["error"].astype(np.float64)
    np.testing.assert_allclose(result["excess_loss"], np.cosh(errors) - 1, rtol=0.02, atol=1e-12)
    assert_mean(2000 * result["excess_loss"].sel(step=2000), 0.1**2 / 2)
    assert 2000 * result["learning_rate"].sel(step=2000).median() == pytest.approx(1, abs=0.1)


def test_linucb_matches_a_plain_loop_and_keeps_the_potential_bound(float64):
    rng = np.random.default_rng(0)
    arms, truth = rng.normal(size=(6, 3)), np.array([0.5, -0.3, 0.2])
    problem, method = design.LinearBandit(arms, truth), design.LinUCB(ridge=2.0)
    result = study(problem, method, 2000, 32, [20, 200], grid={"problem.sigma": [0.0, 0.3]})
    assert (result["potential"] <= result["potential_bound"]).all()
    regret = result["regret"][1].mean("path")
    assert regret.sel(step=2000) / 2000 < 0.6 * regret.sel(step=200) / 200

    gram, moment, regret, potential = 2 * np.eye(3), np.zeros(3), 0, 0
    for _ in range(20):
        leverage = np.einsum("ij,ji->i", arms, np.linalg.solve(gram, arms.T))
        pulled = np.argmax(arms @ np.linalg.solve(gram, moment) + np.sqrt(2 * leverage))
        z = arms[pulled]
        gram, moment = gram + np.outer(z, z), moment + z * (z @ truth)
        regret += (arms @ truth).max() - z @ truth
        potential += min(1, leverage[pulled])
    noiseless = [result[name][0, 0, 0] for name in ("regret", "potential", "potential_bound")]
    np.testing.assert_allclose(noiseless, [regret, potential, 2 * np.log(np.linalg.det(gram) / 8)])


def test_pricing_needs_perturbation_to_learn_and_forgetting_to_follow_a_drift():
    grid = {
        "problem.drift": [0.0, 0.001],
        "method.perturbation": [0.0, 2.0],
        "method.forgetting": [1.0, 0.99],
    }
    problem = design.LinearDemand(intercept=10.0, sensitivity=1.0, sigma=1.0)
    method = design.LeastSquaresPricing(start=(3.0, 4.0), bounds=(1.0, 12.0))
    errors = study(problem, method, 4000, 256, [400], grid=grid)["squared_error"].mean("path")
    greedy, perturbed = errors[0, :, 0].values
    assert greedy[1] > 0.7 * greedy[0]
    assert perturbed[1] < 0.45 * perturbed[0]  # the rate n^(−1/2) gives 0.32
    assert perturbed[1] < greedy[1] / 4
    remembering, forgetting = errors[1, 1, :, -1].values
    assert forgetting < remembering / 4


def test_noiseless_pricing_loses_revenue_only_at_its_starts():
    problem = design.LinearDemand(intercept=20.0, sensitivity=2.0, sigma=0.0)
    result = study(problem, design.LeastSquaresPricing((3.0, 4.0), (1.0, 12.0)), 50, 1)
    assert result["regret"].item() == pytest.approx((50 - 3 * 14) + (50 - 4 * 12))


def test_a_method_of_another_kind_is_refused():
    with pytest.raises(TypeError, match="LinUCB needs a problem such as LinearBandit"):
        study(EXAMPLE, design.LinUCB(), 5, 1)
