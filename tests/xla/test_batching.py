import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdpr._xla.batching import batch_max, paths_last, rarely
from jaxdpr._xla.fusion import once
from jaxdpr._xla.reductions import fold


@pytest.mark.parametrize("length", [1, 7, 101])
def test_fold_keeps_the_order(length):
    digits = np.random.default_rng(0).integers(2, size=length).astype(np.int32)
    expected = int("".join(map(str, digits)), 2) % 1009
    assert fold(lambda total, digit: (2 * total + digit) % 1009, jnp.asarray(digits)) == expected


def test_once_changes_no_value():
    arrays = [np.float32([0, np.nan, -np.inf, 1.5]), np.array([True, False] * 2), np.int32(-3)]
    for same, array in zip(jax.jit(once)(arrays), arrays, strict=True):
        np.testing.assert_array_equal(same, array, strict=True)


def test_paths_last_under_two_vmaps():
    centre = paths_last(lambda x, shift: x - x.mean(0, keepdims=True) + shift[None])
    x = np.random.default_rng(0).random((2, 3, 5), np.float32)
    centred = jax.vmap(jax.vmap(centre, (0, None)))(x, np.float32([1, 2]))
    np.testing.assert_allclose(centred, x - x.mean(2, keepdims=True) + [[[1]], [[2]]], atol=1e-6)


def test_batch_max_spans_every_vmap():
    assert (jax.vmap(jax.vmap(batch_max))(jnp.arange(24).reshape(2, 3, 4)) == 23).all()


@pytest.mark.parametrize("shape", [(), (5,), (600,), (3, 4)])
def test_rarely_updates_exactly_the_paths_that_are_due(shape):
    rng = np.random.default_rng(0)
    due, state = rng.random(shape) < 0.7, rng.random((*shape, 2), np.float32)

    def step(due, state):
        return rarely(due, jnp.add, state, jnp.float32(1))

    for _ in shape:
        step = jax.vmap(step)
    np.testing.assert_array_equal(jax.jit(step)(due, state), state + np.expand_dims(due, -1))
