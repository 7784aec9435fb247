"""Compiling users' code by what it computes now.

JAX traces a function once and remembers the result, so it misses a later edit of anything that the
function reads. Here such code is traced on every call, and compiled only if the trace is new.
"""

import contextlib
import dataclasses
import functools
import itertools
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.extend.backend import register_backend_cache

from jaxdpr._xla.machine.process import refuse_after_fork
from jaxdpr._xla.tracing.jaxprs import PRINTING, digest, primitives

_PLAIN = (str, int, float, complex, range, np.ndarray, np.generic, jax.Array, types.NoneType)
_generation = jax.make_user_context()  # a part of the key of each of JAX's caches
_generations = itertools.count()
_one_at_a_time = threading.RLock()


def is_built_in(value: Any) -> bool:
    """Whether a value is made of data and jaxdpr's own classes, so that no edit can change it."""
    if isinstance(value, _PLAIN):
        return True
    if type(value).__module__.partition(".")[0] not in ("jaxdpr", "builtins"):
        return False
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return all(is_built_in(getattr(value, f.name, None)) for f in dataclasses.fields(value))
    parts = value.values() if isinstance(value, Mapping) else value
    return isinstance(value, list | tuple | Mapping) and all(map(is_built_in, parts))


def forgetting() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Make a context, which can be entered again, in which JAX remembers nothing from outside."""
    generation, copies = next(_generations), {}  # type: ignore[var-annotated]

    @contextlib.contextmanager
    def context() -> Iterator[None]:
        with _generation(generation), _reading_arrays_anew(copies):
            yield

    return context


@contextlib.contextmanager
def _reading_arrays_anew(copies: dict[int, tuple[np.ndarray, Any]]) -> Iterator[None]:
    """JAX converts a NumPy array once, and misses a later `table[5] = 2`. So give it copies."""
    dtypes: Any = sys.modules["jax._src.dtypes"]  # no public function empties that cache

    def convert_a_copy(value: Any) -> Any:
        if type(value) is not np.ndarray or threading.get_ident() != own_thread:
            return convert(value)
        if id(value) not in copies or not np.array_equal(value, copies[id(value)][1]):
            copies[id(value)] = value, value.copy()
        return convert(copies[id(value)][1])

    with _one_at_a_time:
        own_thread, convert = threading.get_ident(), dtypes.canonicalize_value
        dtypes.canonicalize_value = convert_a_copy
        try:
            yield
        finally:
            dtypes.canonicalize_value = convert


@dataclasses.dataclass(frozen=True)
class _Keyed:
    """A jaxpr as a static argument, which equals any other with the same key."""

    key: Hashable
    jaxpr: Any = dataclasses.field(compare=False)


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(keyed: _Keyed, consts: list[Any], numbers: list[Any]) -> list[Any]:
    return jax.core.eval_jaxpr(keyed.jaxpr, consts, *numbers)


def remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """`functools.lru_cache`, which `jax.clear_caches()` empties along with JAX's own."""
    cached = functools.lru_cache(256)(function)
    register_backend_cache(cached, function.__name__)
    return cached


_filter_jit = functools.cache(eqx.filter_jit)


def jit_as_it_is_now(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """`eqx.filter_jit(function)`, for arguments that are like `example` and may hold users' code.

    The function must be one of jaxdpr's, and must return arrays.
    """
    refuse_after_fork()
    if is_built_in(example):
        return _filter_jit(function)
    arrays, rest = eqx.partition(example, eqx.is_array)
    with forgetting()():
        trace = jax.make_jaxpr(lambda x: function(*eqx.combine(x, rest)), return_shape=True)
        traced, shapes = trace(arrays)
    # A digest leaves out Python functions: those that give derivatives, and those that print.
    is_traced = any(
        isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((arrays, traced.consts))
    )
    key = object() if is_traced or PRINTING & primitives(traced.jaxpr) else digest(traced.jaxpr)

    def call(*arguments: Any) -> Any:
        arrays = list(filter(eqx.is_array, jax.tree.leaves(arguments)))
        outputs = _evaluate(_Keyed(key, traced.jaxpr), list(traced.consts), arrays)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return call


def fresh_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit_as_it_is_now` on every call."""
    return lambda *arguments: jit_as_it_is_now(function, *arguments)(*arguments)
