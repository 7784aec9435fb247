import ast
import sys
import types

import pytest

from jaxdpr.study._plan.fingerprint import facts

SOURCE = """
import functools, threading
import equinox as eqx, jax, jax.numpy as jnp, numpy as np, optax, pandas as pd
from scipy.stats import norm
import settings_of_mine

SCALE, TABLE, LOG, LOCK, CALLS = 2.0, np.arange(500.0), [], threading.Lock(), 0
FRAME, RATE = pd.DataFrame({"a": [0.25, 3.0]}), optax.linear_schedule(1.0, 0.125, 10)
UNUSED = 5

@jax.jit
def helper(x, power=3, *, shift=4):
    return jnp.sin(x) ** power + shift + helper(x - 1)

def make(offset):
    return lambda x: x + offset

class Base(eqx.Module):
    @property
    def half(self):
        return 0.5

class Model(Base):
    gain: float = 1.5
    LIMIT = 70

    def __call__(self, x):
        return self.gain * self.half * x - 11

shifted, bound = make(6), functools.partial(helper, power=8)

def target(x):
    '''Words.'''
    global CALLS
    CALLS += 1
    LOG.append(x)  # a comment
    with LOCK:
        x += x * SCALE
    if x in {"p", "q", "r"}:
        return [jnp.cos(item) * TABLE[9] for item in x], norm.ppf(0.975), FRAME, RATE(x)
    return helper(x) + shifted(x) + bound(x) + Model()(x) + settings_of_mine.WIDTH
"""


@pytest.fixture(autouse=True)
def own_module(monkeypatch):
    module = types.ModuleType("settings_of_mine")
    module.WIDTH, module.OTHER = 1, 1
    monkeypatch.setitem(sys.modules, module.__name__, module)


def facts_of(source, as_notebook=False):
    """A notebook compiles each statement alone, which gives other bytecode."""
    scope, tree = {"__name__": "__main__" if as_notebook else "script"}, ast.parse(source)
    for body in [[statement] for statement in tree.body] if as_notebook else [tree.body]:
        exec(compile(ast.Module(body, []), "<cell>" if as_notebook else "script.py", "exec"), scope)
    return facts(target=scope["target"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x * SCALE", "x / SCALE"),
        ("jnp.cos", "jnp.tan"),
        ("TABLE[9]", "TABLE[8]"),
        ('"q"', '"s"'),
        ("= 2.0,", "= 2.5,"),
        ("arange(500.0)", "arange(500.0) ** 2"),
        ("0.25", "0.26"),
        ("0.125", "0.126"),
        ("jnp.sin", "jnp.exp"),
        ("power=3", "power=2"),
        ("shift=4", "shift=5"),
        ("make(6)", "make(7)"),
        ("power=8", "power=9"),
        ("return 0.5", "return 0.6"),
        ("= 1.5", "= 1.6"),
        ("LIMIT = 70", "LIMIT = 71"),
        ("- 11", "- 12"),
        ("UNUSED = 5", "settings_of_mine.WIDTH = 2"),
    ],
)
def test_a_change_to_anything_that_a_function_uses_is_seen(old, new):
    assert facts_of(SOURCE) != facts_of(SOURCE.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Words.", "Other words."),
        ("# a comment", "\n\n"),
        ("UNUSED = 5", "UNUSED = 6; settings_of_mine.OTHER = 2; np.random.seed(1)"),
        ("UNUSED = 5", "LOG.append(1); CALLS = 3"),
    ],
)
def test_what_cannot_change_a_result_is_not(old, new):
    assert facts_of(SOURCE) == facts_of(SOURCE.replace(old, new))


def test_a_notebook_and_a_fresh_process_agree_with_a_script(python):
    assert facts_of(SOURCE, as_notebook=True) == facts_of(SOURCE)
    script = """if True:
        import sys, types
        sys.modules["settings_of_mine"] = module = types.ModuleType("settings_of_mine")
        module.WIDTH = 1
        exec(sys.argv[1])
        from jaxdpr.study._plan.fingerprint import facts
        print(ascii(facts(target=target)))
    """
    assert ast.literal_eval(python("-c", script, SOURCE).communicate()[0]) == facts_of(SOURCE)
