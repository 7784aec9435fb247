import itertools

import jax
import numpy as np
import pytest

from jaxdpr._xla.selection import _merge_exchange, k_smallest, last_argmax, marked_slots, top_slots
from jaxdpr._xla.tracing.jaxprs import primitives
from jaxdpr._xla.tracing.rows import map_rows


@pytest.mark.parametrize("size", range(1, 14))
def test_the_network_sorts_every_pattern_of_zeros_and_ones(size):
    wires = np.array(list(itertools.product([0, 1], repeat=size))).T
    for i, j in _merge_exchange(size):
        wires[[i, j]] = np.sort(wires[[i, j]], axis=0)
    assert (np.diff(wires, axis=0) >= 0).all()


@pytest.mark.parametrize(("size", "k"), [(5, 1), (5, 9), (40, 20), (53, 52), (130, 70)])
def test_k_smallest_matches_a_stable_sort(size, k, each_form):
    rng = np.random.default_rng(size)
    values = rng.standard_normal((size, 300)).astype(np.float32)
    values[:, :200] = np.round(values[:, :200])  # ties, and zeros of both signs
    among = rng.random(values.shape) < rng.random(300)
    rank = np.where(among, values, np.inf).argsort(axis=0, kind="stable").argsort(axis=0)
    chosen = jax.jit(k_smallest, static_argnums=1)(values, k, among)
    np.testing.assert_array_equal(chosen, among & (rank < k))
    own_k = rng.integers(k + 1, size=300, dtype=np.int32)
    np.testing.assert_array_equal(jax.jit(k_smallest)(values, own_k, among), among & (rank < own_k))


@pytest.mark.parametrize("size", [9, 130])
def test_slots_are_picked_as_numpy_would(size, each_form):
    rng = np.random.default_rng(size)
    values = rng.integers(4, size=(50, size)).astype(np.float32)
    among = rng.permuted(np.tile(np.arange(size) < 5, (50, 1)), axis=1)

    def pick(values, among):
        return top_slots(values, many=3), marked_slots(among, 4), last_argmax(values, among)

    top, marked, last = jax.jit(jax.vmap(pick))(values, among)
    np.testing.assert_array_equal(top, np.argsort(-values, kind="stable")[:, :3])
    np.testing.assert_array_equal(marked, np.argsort(~among, kind="stable")[:, :4])
    np.testing.assert_array_equal(last, size - 1 - np.where(among, values, -1)[:, ::-1].argmax(1))


@pytest.mark.parametrize("shape", [(5, 10), (3, 7, 2)])
def test_a_short_sort_in_a_step_becomes_a_network_that_sorts_alike(shape):
    values = np.random.default_rng(0).choice([np.nan, -np.inf, np.inf, *range(-3, 4)], shape)

    def sort(rows):
        return map_rows(lambda row: jax.numpy.sort(row, 0), rows)

    np.testing.assert_array_equal(jax.jit(sort)(values), np.sort(values, 1))
    assert "sort" not in primitives(jax.make_jaxpr(sort)(values).jaxpr)
