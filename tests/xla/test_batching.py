"""Each device keeps its result, and does the thing that it is there for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdpr import rarely
from jaxdpr._xla.batching import batch_max, paths_first, paths_last, when


@pytest.mark.parametrize(("layout", "shape"), [(paths_last, (5, 3, 2)), (paths_first, (2, 3, 5))])
def test_the_function_is_given_the_whole_batch_under_two_vmaps(layout, shape):
    seen = []

    @layout
    def shifted(x, shift):
        seen.append(x.shape)
        return x + shift

    x, shift = np.random.default_rng(0).random((2, 2, 3, 5), np.float32)
    result = jax.vmap(jax.vmap(shifted, (0, None)))(x, shift[:, 0])
    np.testing.assert_array_equal(result, x + shift[:, :1])
    assert seen[-1] == shape


def test_paths_last_reduces_within_each_path_and_can_be_differentiated():
    centre = paths_last(lambda x: x - x.mean(0, keepdims=True))
    x = np.random.default_rng(0).random((3, 5), np.float32)
    centred = x - x.mean(1, keepdims=True)
    np.testing.assert_allclose(jax.vmap(centre)(x), centred, atol=1e-6)
    slope = jax.grad(lambda x: (jax.vmap(centre)(x) ** 2).sum())(x)
    np.testing.assert_allclose(slope, 2 * centred, atol=1e-6)


def test_batch_max_spans_every_vmap():
    assert (jax.vmap(jax.vmap(batch_max))(jnp.arange(24).reshape(2, 3, 4)) == 23).all()


@pytest.mark.parametrize("due", [False, True])
def test_when_updates_once_or_not_at_all(due):
    assert when(jnp.bool(due), lambda x: x + 1, jnp.int32(5)) == 5 + due


@pytest.mark.parametrize("shape", [(), (5,), (600,), (3, 4)])
def test_rarely_updates_exactly_the_paths_that_are_due(shape):
    rng = np.random.default_rng(0)
    due, state = rng.random(shape) < 0.7, rng.random((*shape, 2), np.float32)

    def step(due, state):
        return rarely(due, jnp.add, state, jnp.float32(1))

    for _ in shape:
        step = jax.vmap(step)
    np.testing.assert_array_equal(jax.jit(step)(due, state), state + np.expand_dims(due, -1))


def test_with_rarely_the_other_paths_pay_nothing():
    updated = []

    def update(path):
        jax.debug.callback(lambda path: updated.append(int(path)), path)
        return -path

    paths = jnp.arange(200)
    jax.jit(jax.vmap(lambda path: rarely(path % 90 == 7, update, path)))(paths).block_until_ready()
    jax.effects_barrier()
    assert {7, 97, 187} <= set(updated)
    assert len(updated) <= len(paths) // 8
