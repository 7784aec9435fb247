import itertools
import math
import random

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdpr as jd
from jaxdpr._xla.batching import batch_max
from tests.study.toy import Constant, Mean, Shrunken, Totals

CURVE = jd.curves.NoisyCurve([3.0, 2.0, 1.0], sigma=1.0)


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (Constant(), Shrunken(every=2)),
        (jd.stepsizes.NoisySignal(jd.stepsizes.Concave()), jd.stepsizes.BAKF()),
        (jd.design.LinearResponse(12.3, 20.21, 1000.0), jd.design.LaiRobbins(12.3)),
        (CURVE, jd.curves.DPR(jd.curves.SortedUniform(0.0, 4.0, size=4), 2, shortlist=3)),
    ],
)
def test_each_family_passes(problem, method):
    assert jd.check_contract(problem, method) is None


def variant(base, **members):
    return type("Faulty", (base,), members)()


def tells(change):
    """`Mean`, told `change(y)` in place of y."""
    return variant(Mean, tell=lambda self, k, s, a, y, n: Mean.tell(self, k, s, a, change(y), n))


def policy(choose):
    return jd.curves.RawMeans(policy=variant(jd.curves.Policy, choose=choose))


class Branching(Shrunken):
    def estimate(self, state):
        return state.total if self.strength > 0 else state.last


class Mutating(Mean):
    def init(self, key, known):
        return {"total": jnp.zeros(())}

    def ask(self, key, state, n):
        state["total"] += 1


class OwnConstructor(Mean):
    variance: float

    def __init__(self, sigma):
        self.variance = sigma**2


class Converting(Mean):
    rate: float = eqx.field(converter=lambda percent: percent / 100)


class Holding(Mean):
    anything: object


class StaticList(Mean):
    lags: list = eqx.field(static=True)


COUNTER = itertools.count()
FAULTY_METHODS = [
    (
        variant(Mean, tell=lambda self, k, s, a, y, n: Totals(s.total, s.count, y[None])),
        r"Faulty.tell changes the shape of state.last from \(\) to \(1,\)",
    ),
    (
        variant(Mean, tell=lambda self, k, s, a, y, n: Totals(s.total, n, y)),
        "changes the dtype of state.count from float32 to int32",
    ),
    (variant(Mean, tell=lambda *_: None), "changes the structure of the state"),
    (variant(Mean, init=lambda *_: {"phase": "early"}), r"Faulty.init returns 'early'"),
    (tells(lambda y: y if y > 0 else -y), r"Faulty.tell uses Python control flow(?s:.*)y if y > 0"),
    (Branching(), "Branching.estimate uses Python control flow"),
    (tells(np.tanh), "gives a traced value to NumPy"),
    (tells(lambda y: math.exp(y)), "into a Python number"),
    (tells(lambda y: y[None][y[None] > 0].sum()), "indexes with a mask"),
    (tells(lambda y: y.missing), "Faulty.tell raises AttributeError"),
    (tells(lambda y: y + np.random.default_rng().normal()), "hidden randomness"),
    (tells(lambda y: y + jnp.asarray(np.random.default_rng().random(3))[0]), "hidden randomness"),
    (tells(lambda y: y * (random.random() < 2)), "hidden randomness"),
    (tells(lambda y: y + next(COUNTER)), "hidden randomness or state"),
    (tells(lambda y: y + jax.random.normal(jax.random.key(0))), "a key or a seed of its own"),
    (Holding(jax.random.key(0)), "method.anything is hidden randomness"),
    (tells(lambda y: jax.pure_callback(np.sin, y, y)), "calls back to Python"),
    (Mutating(), "Mutating.ask changes its arguments in place"),
    (variant(Mean, rate=0.1), "method.rate cannot be swept: without an annotation"),
    (OwnConstructor(2.0), "method cannot be swept.*raises TypeError"),
    (Holding(Converting(5.0)), "method.anything cannot be swept.*changes rate"),
    (StaticList([1, 2]), "method.lags.*must be hashable"),
    (variant(Mean, diagnostics=lambda self, s: {"error": s.last}), "also a metric of the problem"),
    (tells(lambda y: jnp.log(-jnp.abs(y))), "'error' is NaN.*state.total is NaN from step 1"),
    (tells(batch_max), "results depend on batching: 'error' at step"),
]


@pytest.mark.parametrize(("method", "message"), FAULTY_METHODS)
def test_a_methods_fault_is_named(method, message):
    with pytest.raises(jd.ContractError, match=message):
        jd.check_contract(Constant(), method)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"noise": lambda self, key, steps: jnp.zeros((2, steps))}, "along the first axis"),
        ({"observe": lambda self, world, action, noise, n: noise}, r"a pair \(world, y\)"),
        ({"observe": lambda self, world, action, noise, n: (n, noise)}, "structure of the world"),
        ({"metrics": lambda self, world, estimate: estimate}, "must return a dict"),
        ({"metrics": lambda self, world, estimate: {"step": estimate}}, "a name that results keep"),
        ({"metrics": lambda self, world, estimate: {"both": (1, 2)}}, "one array for 'both'"),
        ({"dims": {"error": ("level",)}}, "its dims are"),
        ({"known": lambda self, steps: float(self.sigma)}, "(?s)Python number.*self.sigma"),
    ],
)
def test_a_problems_fault_is_named(members, message):
    with pytest.raises(jd.ContractError, match=message):
        jd.check_contract(variant(Constant, **members), Mean())


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda self, key, knowledge, n: 0 if n < 3 else 1, "(?s)control flow.*0 if n < 3"),
        (lambda self, key, knowledge, n: n, "observation 3 is not finite. Is the action 3 valid"),
    ],
)
def test_a_policys_fault_is_named(choose, message):
    with pytest.raises(jd.ContractError, match=message):
        jd.check_contract(CURVE, policy(choose))
