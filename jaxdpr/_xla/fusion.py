"""Telling XLA where not to fuse one operation into the next."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxdpr._xla.machine.target import is_for_cpu

BARRIER = "_kept_apart"  # the name under which a traced program shows it

Arrays = TypeVar("Arrays")
Parameters = ParamSpec("Parameters")


def once(arrays: Arrays) -> Arrays:
    """The same arrays, computed once, and by one kernel where they have one shape.

    On a CPU, XLA would otherwise repeat their work in every use, even in each element of a
    broadcast. On other devices this does nothing, so no result may depend on it.
    """
    if not is_for_cpu():
        return arrays
    leaves, treedef = jax.tree.flatten(arrays)
    for shape in dict.fromkeys(map(jnp.shape, leaves)):
        alike = [i for i, leaf in enumerate(leaves) if jnp.shape(leaf) == shape]
        for i, copy in zip(alike, _barrier([leaves[i] for i in alike]), strict=True):
            leaves[i] = copy
    return jax.tree.unflatten(treedef, leaves)


def computed_once(function: Callable[Parameters, Arrays]) -> Callable[Parameters, Arrays]:
    """Mark a function whose results are used many times, so that they are kept. See `once`."""
    return functools.wraps(function)(lambda *args, **kwargs: once(function(*args, **kwargs)))


@jax.custom_jvp
def _barrier(arrays: list[Array]) -> list[Array]:
    return _kept_apart(arrays)


@_barrier.defjvp
def _barrier_jvp(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    return _barrier(*primals), *tangents


@jax.jit
def _kept_apart(arrays: list[Array]) -> list[Array]:
    """The CPU backend fuses across `optimization_barrier`, but not across a reduction."""

    def first_nonzero(left: list[Array], right: list[Array]) -> list[Array]:
        return [lax.select(a.astype(bool), a, b) for a, b in zip(left, right, strict=True)]

    twice = [lax.broadcast(x, (2,)) for x in arrays]
    return lax.reduce(twice, [np.zeros((), x.dtype) for x in arrays], first_nonzero, (0,))


def flushed(x: Array) -> Array:
    """Zero in place of a subnormal number. A CPU does this by itself, and a GPU does not."""
    return x if is_for_cpu() else jnp.where(jnp.abs(x) < jnp.finfo(x.dtype).tiny, 0, x)


def opaque(array: Array) -> Array:
    """The same array. If it is a constant, XLA will not take seconds to compute with it early."""
    return lax.optimization_barrier(array)


def unfolded(constant: Array) -> Array:
    """The same constant. Compiling for a GPU, XLA would compute with a copy of it for each path."""
    return constant if is_for_cpu() else opaque(constant)


@jax.custom_jvp
def unfused(product: Array) -> Array:
    """The same product, rounded before anything is added to it, on every device.

    A compiler may fuse a product and a sum into one instruction, which rounds only once. Whether
    it does, and to which of two products, can change with the size of the batch.
    """
    return jnp.where(product == 0, 0, product)


unfused.defjvps(lambda tangent, *_: tangent)
