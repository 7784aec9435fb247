"""What every curve method and every policy must do."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdpr as jd
from jaxdpr import curves
from jaxdpr.curves import Fleet, Knowledge, NoisyCurve, SortedUniform

PRIOR = SortedUniform(0.0, 1.0, size=12)
TRUTH = np.array([[0.9, 0.5, 0.3, 0.25], [0.6, 0.55, 0.2, 0.02]])
KG = curves.KnowledgeGradient()
METHODS = {
    "RawMeans": curves.RawMeans(policy=KG),
    "Isotonic": curves.Isotonic(sigma="estimate"),
    "DP": curves.DP(PRIOR, policy=KG),
    "DPR": curves.DPR(PRIOR, sigma=[1.0, 2, 3, 4]),
    "DPRR": curves.DPRR(PRIOR, policy=curves.ThompsonSampling()),
    "Normal": curves.Normal(0.5, np.eye(4) + 1, policy=KG),
    "InBatches": curves.InBatches(curves.DP(PRIOR, policy=KG), 3),
}
PROBLEMS = {
    "sigmas": Fleet(TRUTH, np.linspace(0.1, 0.8, 8).reshape(2, 4), 5),
    "binomial": Fleet(TRUTH, outcome=curves.Binomial(5), budget=5),
    "runs": NoisyCurve.from_samples(TRUTH.T, objective=curves.Price(0.1)),
}


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_every_kind_of_noise(method, problem):
    """A step keeps the form of the state, and the interval has that of the curves."""
    method, problem, key = METHODS[method], PROBLEMS[problem], jax.random.key(0)
    known, n = problem.known(10), jnp.int32(1)
    method.check(known)

    def step():
        before = method.init(key, known)
        after = method.tell(key, before, method.ask(key, before, n), jnp.float32(1), n)
        return before, after, method.interval(after)

    before, after, interval = jax.eval_shape(step)
    assert jax.tree.map(lambda x: (x.shape, x.dtype), before) == jax.tree.map(
        lambda x: (x.shape, x.dtype), after
    )
    assert [end.shape for end in interval] == [problem.shape] * 2


def covered(path):
    low, high = path.method.interval(path.state)
    return (low <= path.world) & (path.world <= high)


def test_intervals_cover_long_after_the_candidates_have_collapsed():
    truth, paths = np.array([45.0, 40, 35, 30, 25, 20, 15, 10, 5, 1]), 256
    method = curves.DPRR(SortedUniform(0.0, 60.0), pool_capacity=48)
    result = jd.run(
        NoisyCurve(truth, 40.0),
        method,
        steps=2000,
        paths=paths,
        record=[30],
        metrics={"in": covered},
    )
    assert result["in"].mean("path").min() > 0.95 - 3 * np.sqrt(0.05 * 0.95 / paths)


def test_raw_means_have_the_textbook_interval_on_any_truth():
    method = curves.RawMeans()
    state = method.init(jax.random.key(0), NoisyCurve([5.0, 0, 9], 2.0, True).known(3))
    for level, y in (0, 6.0), (0, 4.0), (1, 1.0):
        state = method.tell(None, state, level, y, 1)
    means, margin = np.array([5, 1]), 1.644854 * 2 / np.sqrt([2, 1])
    low, high = method.interval(state, level=0.9)
    np.testing.assert_allclose(low, [*(means - margin), -np.inf], rtol=1e-5)
    np.testing.assert_allclose(high, [*(means + margin), np.inf], rtol=1e-5)


POLICIES = [
    curves.RoundRobin(),
    curves.Random(),
    curves.Greedy(),
    curves.EpsilonGreedy(0.5),
    curves.KnowledgeGradient(first_levels=2),
    curves.KnowledgeGradient(published=True),
]


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)
def test_a_policy_keeps_to_the_measurable_places(policy):
    measurable = np.array([[False, True, False, True], [False, False, False, True]])
    known = Fleet(TRUTH, 0.1, 5, measurable=measurable).known(10)
    belief = curves.Belief(jnp.zeros((2, 4), jnp.int32), *jnp.zeros((2, 2, 4)))
    posterior = curves.Gaussian(jnp.asarray(TRUTH, float), jnp.stack([jnp.eye(4)] * 2))
    knowledge = Knowledge(known, belief, posterior.mean, lambda: posterior)
    choose = jax.jit(jax.vmap(lambda key, n: policy.choose(key, knowledge, n)))
    places = set(choose(jax.random.split(jax.random.key(0), 60), jnp.arange(1, 61)).tolist())
    assert places <= {1, 3, 7}
    assert len(places) == 3 or isinstance(policy, curves.Greedy | curves.KnowledgeGradient)


def test_a_batch_is_chosen_before_its_results():
    """Ten alike levels: a rule that sees results returns to a leader, and a batch cannot."""
    problem = NoisyCurve(np.zeros(10), 1.0, objective=curves.Price(1e-9))
    method = curves.InBatches(curves.RawMeans(policy=curves.KnowledgeGradient(exploration=0.0)), 10)
    first, second = (jd.replay(problem, method, steps=21, path=path).action for path in (0, 1))
    assert sorted(first[:10]) == list(range(10))
    assert first[:10].tolist() == second[:10].tolist()
    assert first[10:20].tolist() != second[10:20].tolist()
    assert len(set(first[10:20])) > 1


def test_a_repr_is_the_call_that_makes_it_with_every_setting():
    method = curves.DPRR(curves.SortedUniform(0, 60), policy=curves.Schedule([0, 2]))
    problem = NoisyCurve([3, 2.5, 1], 2.0, objective=curves.Price(0.1))
    assert "regenerate_every=10" in repr(method)
    for each in (method, problem):
        assert eqx.tree_equal(
            eval(repr(each), {x: getattr(curves, x) for x in curves.__all__}), each
        )
