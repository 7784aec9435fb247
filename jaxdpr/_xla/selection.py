"""Picking from short vectors without a sort, an argmax or a scatter, which are slow in a step.

Every function works along the first axis, whose entries are called slots, and broadcasts over the
other axes. A choice of slots is a boolean mask.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxdpr._xla.batching import batch_max, paths_last
from jaxdpr._xla.fusion import once
from jaxdpr._xla.machine.target import is_for_cpu
from jaxdpr._xla.random_bits import Words, gumbel_at
from jaxdpr._xla.reductions import (
    LONGEST_UNROLLED,
    Mask,
    Terms,
    count,
    greatest,
    least,
    reduce_rows,
    running_totals,
)


def slots(like: Array) -> Int[Array, "slot ..."]:
    """Each entry's own index along the first axis."""
    return lax.broadcasted_iota(jnp.int32, like.shape, 0)


def with_entry(vectors: Any, slot: Int[Array, ""], entries: Any) -> Any:
    """Vectors with one slot set, or as they were if it is out of range."""

    def put(vector: Array, entry: Array) -> Array:
        if is_for_cpu():
            return vector.at[slot].set(entry, mode="drop", wrap_negative_indices=False)
        return jnp.where(slots(vector) == slot, entry, vector)  # a scatter would be one more kernel

    return jax.tree.map(put, vectors, once(entries))


def next_slots(rows: Array) -> Array:
    """The entry after each along the last axis. What the last of a row gets is unspecified."""
    if not is_for_cpu():
        return jnp.roll(rows, -1, -1)
    return jnp.pad(rows.ravel()[1:], (0, 1)).reshape(rows.shape)  # one long copy is quicker


def first(mask: Mask) -> Mask:
    """Only the first of the marked slots."""
    return slots(mask) == _first_slot(mask, len(mask))[None]


def last(mask: Mask) -> Mask:
    """Only the last of the marked slots."""
    return slots(mask) == reduce_rows(lax.max, jnp.where(mask, slots(mask), -1))[None]


def _first_slot(mask: Mask, otherwise: int) -> Int[Array, "..."]:
    return reduce_rows(lax.min, jnp.where(mask, slots(mask), otherwise))


def minima(values: Terms, among: Mask) -> Mask:
    """The slots that share the least value `among`."""
    return among & (values <= least(values, among)[None])


@paths_last
def last_argmax(values: Terms, among: Mask) -> Int[Array, "..."]:
    """The last slot of the greatest value `among`, or the slot past the end if none is."""
    return _first_slot(last(among & (values >= greatest(values, among)[None])), len(among))


@paths_last
def top_slots(values: Terms, *, many: int) -> Int[Array, "many ..."]:
    """The slots of the largest values, in order. `lax.top_k` takes several times as long."""
    if not is_for_cpu():
        return _order(_ordered_integers(-values))[:many]

    def take(left: Array, _: None) -> tuple[Array, Array]:
        slot = _first_slot(minima(-values, left), len(left) - 1)
        return left & (slots(left) != slot[None]), slot

    return lax.scan(take, jnp.ones_like(values, bool), length=many)[1]


def marked_slots(mask: Mask, many: int) -> Int[Array, " many"]:
    """The first `many` marked slots of a vector. `flatnonzero` would scatter."""
    if not is_for_cpu():
        return _order((~mask).astype(jnp.int32))[:many]
    if len(mask) > LONGEST_UNROLLED:
        return lax.top_k(mask.astype(jnp.float32), many)[1]  # which is quick only in float32
    return _marked_by_counting(mask, many=many)


@paths_last
def _marked_by_counting(mask: Mask, *, many: int) -> Int[Array, "many ..."]:
    seen = running_totals(mask.astype(jnp.int32))
    return count(seen[:, None] <= lax.broadcasted_iota(jnp.int32, (1, many, *mask.shape[1:]), 1))


def marked_columns(matrix: Float[Array, "row slot"], mask: Mask, many: int) -> Array:
    """The first `many` marked columns, as rows."""
    return once(matrix[:, marked_slots(mask, many)].T)


def sample_slots(key: Sequence[Words], labels: Array, logits: Terms, k: Array, among: Mask) -> Mask:
    """Draw k slots `among` without replacement, with weights exp(logits).

    They are those of the largest logit + G, for Gumbel draws G. A slot's draw depends on its
    integer label and not on its position, so moving the slots about changes nothing.
    """
    return k_smallest(-once(logits + gumbel_at(key, labels)), k, among)


def k_smallest(values: Terms, k: int | Int[Array, "..."], among: Mask) -> Mask:
    """Mark the k smallest values `among`, or all if there are fewer. Ties go to the first."""
    if isinstance(k, int) and k >= len(values):
        return among
    if not is_for_cpu():
        keys = _ordered_integers(values)
        ranks = _ranks(jnp.where(among, keys, jnp.iinfo(keys.dtype).max))
        return among & (ranks < (k if isinstance(k, int) else k[None]))
    if len(values) > LONGEST_UNROLLED:
        find_kth = _kth_by_bisection
    elif isinstance(k, int):
        find_kth = _kth_by_network
    else:
        return among & ~_drop_smallest(values, k, among, tie=first)
    keys = once(_ordered_integers(jnp.where(among, values, jnp.inf)))
    chosen = among & (keys <= once(find_kth(keys, k))[None])
    return _drop_smallest(-values, count(chosen) - k, chosen, tie=last)


def _order(keys: Int[Array, "slot ..."]) -> Int[Array, "slot ..."]:
    return lax.sort_key_val(keys, slots(keys), 0)[1]


def _ranks(keys: Int[Array, "slot ..."]) -> Int[Array, "slot ..."]:
    """Each slot's place in a stable sort. For a few, a GPU compares all pairs in one kernel.

    It goes round the ring of slots, since a GPU is slow at so many short reductions. In the
    second lap the slots are earlier ones, so they win ties.
    """
    if (size := len(keys)) > LONGEST_UNROLLED:
        return _order(_order(keys))
    ring = lax.optimization_barrier(jnp.concatenate([keys, keys - 1]))
    ahead = ((ring[i : i + size] < ring[:size]).astype(jnp.int32) for i in range(1, size))
    return sum(ahead, jnp.zeros(keys.shape, jnp.int32))


def _drop_smallest(
    values: Array, number: Array, among: Array, tie: Callable[[Array], Array]
) -> Array:
    """Unmark the smallest values one by one, which is quick as there are usually few."""

    def drop_one(i: Array, among: Array) -> Array:
        smallest = tie(minima(values, among))
        return among & ~(smallest & (i < number[None]))

    return lax.fori_loop(jnp.int32(0), batch_max(number), drop_one, among)


def _ordered_integers(values: Array) -> Array:
    """Integers that compare as the floats do."""
    bits = lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")
    return jnp.where(bits < 0, jnp.iinfo(bits.dtype).min - bits, bits)


@functools.partial(jax.jit, static_argnums=1)
def _kth_by_network(keys: Array, k: Any) -> Array:
    """A sorting network is branch-free, and XLA prunes what the kth output does not need."""
    wires = list(jnp.unstack(keys))
    for i, j in _merge_exchange(len(wires)):
        wires[i], wires[j] = lax.min(wires[i], wires[j]), lax.max(wires[i], wires[j])
    return wires[k - 1]


def sorted_by_network(values: Array, axis: int) -> Array:
    """`jnp.sort`, which on many short rows takes twenty times as long."""
    wires = list(jnp.unstack(once(jnp.moveaxis(values, axis, 0))))
    for i, j in _merge_exchange(len(wires)):
        low, high = wires[i], wires[j]
        swap = (high < low) | (low != low)  # NaN goes last
        wires[i], wires[j] = lax.select(swap, high, low), lax.select(swap, low, high)
    return jnp.stack(once(wires), axis)


def _merge_exchange(size: int) -> Iterator[tuple[int, int]]:
    """The comparators of Batcher's odd-even merge sort."""
    for run in (2**power for power in range((size - 1).bit_length())):
        for gap in (run >> shift for shift in range(run.bit_length())):
            for i in range(gap % run, size - gap):
                if (i - gap % run) // gap % 2 == 0 and i // (2 * run) == (i + gap) // (2 * run):
                    yield i, i + gap


def _kth_by_bisection(keys: Array, k: Any) -> Array:
    """The largest integer with fewer than k keys below it, found bit by bit from the top."""
    width = jnp.iinfo(keys.dtype).bits

    def try_bit(bit: Array, cutoff: Array) -> Array:
        higher = cutoff + (jnp.ones_like(cutoff) << (width - 1 - bit).astype(keys.dtype))
        limit = jnp.broadcast_to(higher[None], keys.shape)
        return jnp.where(reduce_rows(lax.add, keys, limit, term=_is_below) < k, higher, cutoff)

    return lax.fori_loop(0, width, try_bit, jnp.full_like(keys[0], jnp.iinfo(keys.dtype).min))


def _is_below(keys: Array, limit: Array) -> Array:
    return (keys < limit).astype(jnp.int32)
