import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxdpr import stepsizes as ss

SERIES = np.float32(np.random.default_rng(0).normal(3, 1, (4, 50)))


def descend(optimizer, params):
    """Minimise ½(p − y)² in every leaf, for each column y of SERIES in turn."""

    def step(carry, y):
        params, state = carry
        gradients = jax.tree.map(lambda p: p - y[: p.size].reshape(p.shape).astype(p.dtype), params)
        updates, state = optimizer.update(gradients, state)
        assert jax.tree.map(jnp.result_type, updates) == jax.tree.map(jnp.result_type, params)
        return (optax.apply_updates(params, updates), state), None

    # `scan` itself insists that the state keeps its structure, shapes and dtypes.
    return jax.lax.scan(step, (params, optimizer.init(params)), SERIES.T)[0]


@pytest.mark.parametrize("x64", [False, True])
def test_any_pytree_in_any_precision_equals_the_smoother(x64):
    expected = np.asarray(ss.smooth(ss.BAKF(), SERIES, initial=0).estimate)[:, -1]
    with jax.enable_x64(x64):
        params = {
            "matrix": jnp.zeros((2, 2)),
            "others": (jnp.zeros((), jnp.float32), None, jnp.zeros(3, jnp.bfloat16)),
        }
        params, _ = descend(optax.chain(ss.scale_by_bakf(), optax.scale(-1.0)), params)
    np.testing.assert_allclose(np.ravel(params["matrix"]), expected, rtol=1e-5)
    np.testing.assert_allclose(params["others"][0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(np.float32(params["others"][2]), expected[:3], atol=0.1)


def test_inject_hyperparams_exposes_the_target():
    injected = optax.inject_hyperparams(ss.scale_by_bakf)(target=0.1)
    params, (state, _) = descend(optax.chain(injected, optax.scale(-1.0)), jnp.zeros(4))
    expected = ss.smooth(ss.BAKF(ss.McClain(0.1)), SERIES, initial=0).estimate[:, -1]
    np.testing.assert_allclose(params, expected, rtol=1e-5)

    update = jax.jit(injected.update)
    before, _ = update(jnp.full(4, 5.0), state)
    state.hyperparams["target"] = 0.9
    after, _ = update(jnp.full(4, 5.0), state)
    assert (after > before).all()


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="real floating-point parameters"):
        ss.scale_by_bakf().init(jnp.zeros(2, jnp.complex64))
    osavi = ss.scale_by_rule(ss.OSAVI(0.9))
    with pytest.raises(ValueError, match="pass params"):
        osavi.update(jnp.ones(2), osavi.init(jnp.ones(2)))


def test_importing_the_rules_does_not_import_optax():
    program = "import sys, jaxdpr.stepsizes; sys.exit('optax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("rule", [ss.BAKF(), ss.recommended(), ss.SampleMean()])
def test_a_state_holds_only_what_a_checkpoint_can_store(rule):
    """Flax and Orbax store dicts, tuples and arrays, and restore the arrays as NumPy's."""

    def stored(node):
        if isinstance(node, dict):
            return {name: stored(x) for name, x in node.items()}
        return tuple(map(stored, node)) if type(node) is tuple else np.asarray(node, node.dtype)

    optimizer, gradient = ss.scale_by_rule(rule), {"w": jnp.array([1.0, -2.0])}
    update = jax.jit(optimizer.update)
    _, state = update(gradient, optimizer.init(gradient))
    found, expected = (
        update({"w": jnp.ones(2)}, x)[0] for x in (state._make(map(stored, state)), state)
    )
    np.testing.assert_array_equal(found["w"], expected["w"])


def test_a_hyperparameter_may_be_injected_in_bfloat16():
    optimizer = optax.inject_hyperparams(ss.scale_by_bakf)(target=0.125)
    plain, params = ss.scale_by_bakf(0.125), jnp.ones(2, jnp.bfloat16)
    states = optimizer.init(params), plain.init(params)
    for size in 1, -2, 3:
        found, states = zip(
            *(x.update(size * params, s) for x, s in zip((optimizer, plain), states, strict=True)),
            strict=True,
        )
    np.testing.assert_array_equal(*found, strict=True)
