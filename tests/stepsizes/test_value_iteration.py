import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr import stepsizes as ss
from tests.stepsizes import reference as ref


def test_osavi_identities():
    methods = {"estimated": ss.OSAVI(), "known": ss.OSAVI(reward_mean=1.0, reward_sigma=1.0)}
    grid = {"problem.discount": [0.0, 0.5, 0.99], "problem.sigma": [0.0, 1.0]}
    result = jd.run(ss.OneState(), methods, steps=300, paths=20, grid=grid, progress=False)
    stepsize, n = result["stepsize"], result["step"]
    assert (stepsize * n >= (1 - result["problem.discount"]) * (1 - 1e-5)).all()
    np.testing.assert_allclose(stepsize.sel({"problem.discount": 0.0}) * n, 1, rtol=1e-5)
    noiseless = {"algorithm": "estimated", "problem.sigma": 0.0, "problem.discount": 0.99}
    np.testing.assert_allclose(stepsize.sel(noiseless), 1, rtol=1e-5)
    exact_iteration = -100 * 0.99**n
    np.testing.assert_allclose(result["error"].sel(noiseless)[0], exact_iteration, rtol=1e-4)
    assert (ss.smooth(ss.OSAVI(0.5, 1.0, 0.0), np.arange(300.0)).stepsize == 1).all()


def test_on_one_state_osavi_finds_the_answer_long_before_the_sample_mean():
    methods = {"OSAVI": ss.OSAVI(), "1/n": ss.SampleMean()}
    result = jd.run(ss.OneState(2, 0.9), methods, steps=2000, paths=400, progress=False)
    error = jd.summarize(result["error"].sel(step=2000))
    lag = -20 * np.prod(1 - 0.1 / np.arange(1, 2001))
    mean, se = error.sel(statistic="mean"), error.sel(statistic="se")
    assert abs(mean[1] - lag) < 4 * se[1]
    assert result["squared_error"].sel(algorithm="OSAVI", step=2000).mean() < lag**2 / 100


def test_each_entry_of_a_table_is_smoothed_as_if_alone(float64):
    rng, rule = np.random.default_rng(0), ss.BAKF(ss.Kesten(2))
    initial, y = rng.normal(size=(3, 2)), rng.normal(size=80)
    rows, columns = rng.integers(2, size=(2, 80))
    table, _ = jax.lax.scan(
        lambda table, seen: (rule.visit(table, *seen), None),
        rule.table(initial),
        ((rows, columns), y),
    )
    for entry in np.ndindex(2, 2):
        own = y[(rows == entry[0]) & (columns == entry[1])]
        estimate, stepsize = ref.smooth(ref.bakf(ref.kesten(2)), own, initial[entry])
        assert table.visits[entry] == len(own)
        assert table.estimate[entry] == pytest.approx(estimate[-1])
        assert table.entries.stepsize[entry] == pytest.approx(stepsize[-1])
    np.testing.assert_array_equal(table.estimate[2], initial[2])
    assert table.stepsize == table.entries.stepsize[rows[-1], columns[-1]]


@pytest.mark.parametrize("entry", [(3, 0), 1, (0, np.array([0, 0]))])
def test_an_entry_that_is_not_one_place_is_refused(entry):
    with pytest.raises(IndexError, match=r"table of shape \(3, 2\)"):
        ss.BAKF().visit(ss.BAKF().table(np.zeros((3, 2))), entry, 1.0)


def value_iteration(mdp, choose=lambda q: q.max(axis=1)):
    q = np.zeros_like(mdp.rewards)
    for _ in range(4000):
        q = mdp.rewards + mdp.discount * mdp.transitions @ choose(q)
    return q


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.99])
def test_optimal_values_equal_exact_value_iteration(discount, float64):
    mdp = ss.FiniteMDP.random(6, 3, seed=1, discount=discount)
    np.testing.assert_allclose(jax.jit(ss.FiniteMDP.optimal_values)(mdp), value_iteration(mdp))


def test_policy_loss_is_the_value_that_the_greedy_policy_lacks(float64):
    mdp = ss.FiniteMDP.random(6, 3, seed=1)
    best, first_action = value_iteration(mdp), value_iteration(mdp, lambda q: q[:, 0])
    scores = jax.jit(ss.FiniteMDP.metrics)(mdp, best, jnp.zeros((6, 3)))
    assert scores["policy_loss"] == pytest.approx(np.mean(best.max(axis=1) - first_action[:, 0]))
    assert scores["squared_error"] == pytest.approx(np.mean(best**2))


def test_a_table_learns_the_optimal_values_whatever_the_chunks():
    mdp = ss.FiniteMDP.random(4, 2, seed=1, discount=0.7)
    options = {"steps": 40_000, "paths": 8, "metrics": {"q": "estimate"}, "progress": False}
    result = jd.run(mdp, ss.OSAVI(), chunk_size=8, **options)
    np.testing.assert_allclose(result["q"][:, -1].mean("path"), value_iteration(mdp), atol=0.05)
    assert result["squared_error"][:, -1].mean() < 0.003
    xr.testing.assert_equal(result, jd.run(mdp, ss.OSAVI(), chunk_size=3, **options))


@pytest.mark.parametrize(
    ("transitions", "message"),
    [
        (np.ones((2, 1, 3)) / 3, r"\(2, 1, 2\)"),
        ([[[1, 0]], [[0.5, 0.4]]], r"\[1, 0\] must sum to 1"),
    ],
)
def test_bad_processes_are_named(transitions, message):
    with pytest.raises(ValueError, match=message):
        ss.FiniteMDP(transitions, [[1], [2]])


def test_a_visit_cannot_spoil_the_table():
    rule = ss.Harmonic()
    table = rule.table(np.zeros(2))
    with pytest.raises(ValueError, match="y must be finite"):
        rule.visit(table, 0, np.nan)
    with pytest.raises(IndexError, match="must name one place"):
        rule.visit(table, True, 1.0)
