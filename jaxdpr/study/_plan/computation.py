"""What a study computes for one path: the traced programs of its stages, and their constants.

jaxdpr's own parts cannot change within a process, so their structure identifies them. Users' code
can read anything, so it is traced anew for every study, and is identified by that trace.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdpr._xla.tracing.fresh import forgetting, is_built_in, remembered
from jaxdpr._xla.tracing.jaxprs import PRINTING, Traced, digest, largest_value, primitives
from jaxdpr._xla.tracing.randomness import watching_generators
from jaxdpr.study._plan.structure import Structure, count_bytes
from jaxdpr.study._simulate import (
    Batch,
    Cell,
    Metrics,
    N,
    Path,
    draw_noise,
    measure,
    observe,
    path_keys,
    seed_words,
    simulate,
    start,
    step,
    widened,
)
from jaxdpr.study._tracing import HIDDEN_STATE, ContractError, refuse_impure

_reproducible: set[str] = set()  # the digests of stages that were traced twice, and came out alike


class Precision(NamedTuple):
    """Whether JAX has 64-bit types on, and whether the step number n is one of them."""

    x64: bool
    long_clock: bool = False


@dataclasses.dataclass(frozen=True)
class Stage:
    """A traced function, with the shapes of its `inputs` (the numbers first) and `results`."""

    traced: Traced
    inputs: tuple[Any, ...]
    results: Any

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.traced)

    def spread(self, *values: Any) -> list[Any]:
        """A value for each leaf of the inputs, from a list or a single value for each input."""
        spread = []
        for value, tree in zip(values, self.inputs, strict=True):
            spread += value if isinstance(value, list) else [value] * len(jax.tree.leaves(tree))
        return spread


class Computation:
    """The work of one path, for any numbers. Equal computations share their compiled programs."""

    def __init__(
        self, structure: Structure, steps: int, metrics: Metrics, precision: Precision
    ) -> None:
        self.structure, self.steps, self.metrics = structure, steps, metrics
        self.precision, self.has_own_parts = precision, not is_built_in(structure.hollow)
        self.has_own_code = self.has_own_parts or not is_built_in(metrics)
        self._forgetting = forgetting() if self.has_own_code else contextlib.nullcontext
        # The stages before the metrics, of built-in parts, need tracing only once.
        bare = metrics and not self.has_own_parts
        self._bare = computation(structure, steps, (), precision) if bare else None

    @functools.cached_property
    def key(self) -> Hashable:
        if self.prints:
            return object()  # a digest cannot tell one Python function from another
        if self.has_own_parts:
            return self.precision, self.digest
        own = (*self.variables, self.measure.digest) if self.has_own_code else self.metrics
        return self.structure, self.steps, self.precision, own

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Computation) and self.key == other.key

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """The context to trace in, where JAX remembers only traces of the code as it is now."""
        with jax.enable_x64(self.precision.x64), self._forgetting():
            yield

    def batch(self, shared: list[Any], swept: Any, seed: Any, paths: Any) -> Batch:
        """Rows whose cells have the `shared` numbers, and each its part of any `swept` ones."""
        swept = [None] * len(shared) if swept is None else swept
        build = functools.partial(self.structure.build, shared)
        return Batch.of(build, swept, seed, paths, self.precision.long_clock)

    def first_rows(self, batch: Batch) -> Path:
        """The rows before any step, in the dtypes that the steps will give them."""
        rows = batch.start(self.steps)
        return jax.tree.map(
            lambda x, form: x if x.dtype == form.dtype else x.astype(form.dtype), rows, self.path
        )

    def simulate(self, batch: Batch, record: Array, more: Metrics = ()) -> dict[str, Array]:
        """Each variable, and `more` metrics, at the steps in `record`."""
        rows, metrics = self.first_rows(batch), (*self.metrics, *more)
        return simulate(batch, rows, jnp.int32(0), record[-1], record, metrics)[1]

    @property
    def stages(self) -> list[Stage]:
        return [self.start, self.noise, self.step, self.measure]

    @functools.cached_property
    def start(self) -> Stage:
        if self._bare:
            return self._bare.start
        return self._trace("init", functools.partial(start, steps=self.steps), _keys())

    @functools.cached_property
    def noise(self) -> Stage:
        return self._bare.noise if self._bare else self._trace("noise", draw_noise, _keys(), N)

    @functools.cached_property
    def step(self) -> Stage:
        return self._bare.step if self._bare else self._trace_step(step)

    @functools.cached_property
    def observation(self) -> Stage:
        """The first half of a step, which gives the floats of y."""

        def observed(*arguments: Any) -> list[Any]:
            return list(filter(eqx.is_inexact_array, jax.tree.leaves(observe(*arguments)[2])))

        return self._trace_step(observed)

    @functools.cached_property
    def measure(self) -> Stage:
        function = self._timed(functools.partial(measure, metrics=self.metrics))
        return self._trace("metrics", function, self.path, N)

    @functools.cached_property
    def path(self) -> Any:
        """The shapes of what changes along a path. A loop promotes a Python number in it."""
        first = self.start.results
        weak = [x.dtype for x in jax.tree.leaves(first) if x.weak_type]
        if not self.has_own_parts and all(dtype.kind == "f" for dtype in weak):
            return first
        leaves, tree = jax.tree.flatten(first)
        later = jax.tree.leaves(self.step.results)
        if len(later) != len(leaves):
            return first  # which the loop will refuse
        pairs = zip(leaves, later, strict=True)
        return jax.tree.unflatten(tree, [b if a.weak_type else a for a, b in pairs])

    @property
    def variables(self) -> dict[str, jax.ShapeDtypeStruct]:
        return self.measure.results

    @property
    def state_bytes(self) -> int:
        return count_bytes((self.path, self.noise.results))

    @functools.cached_property
    def scratch_bytes(self) -> int:
        """The largest array that a path computes, although XLA may never store it."""
        return max(largest_value(stage.traced.jaxpr) for stage in self._seen)

    @functools.cached_property
    def prints(self) -> bool:
        """Whether it calls `jax.debug`, which must not be done for rows that are only padding."""
        return self.has_own_code and any(PRINTING & primitives(x.traced.jaxpr) for x in self._seen)

    @functools.cached_property
    def digest(self) -> str:
        """A checksum of the stages, which is the same in every process with the same software."""
        return digest([sorted(self.variables), *(stage.digest for stage in self.stages)])

    @property
    def _seen(self) -> list[Stage]:
        """The stages, less a built-in step, which is slow to trace and holds no surprise."""
        return self.stages if self.has_own_parts else [self.start, self.noise, self.measure]

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given: function(*given[:-1], widened(given[-1], self.precision.long_clock))

    def _trace_step(self, function: Callable[..., Any]) -> Stage:
        noise = jax.tree.map(lambda x: x.update(shape=x.shape[1:]), self.noise.results)
        return self._trace("step", self._timed(function), _keys(), self.start.results, noise, N)

    def _trace(self, name: str, function: Callable[..., Any], *given: Any) -> Stage:
        """Trace a stage. Users' code that is new is traced twice, to see that it is pure."""
        inputs = list(self.structure.shapes), *given

        def trace() -> Stage:
            def on_numbers(numbers: Any, *given: Any) -> Any:
                return function(self.structure.build(numbers), *given)

            with self.tracing():
                traced, results = jax.make_jaxpr(on_numbers, return_shape=True)(*inputs)
            return Stage(traced, inputs, results)

        stage, drew = watching_generators(trace)
        if self.has_own_code and (drew or stage.digest not in _reproducible):
            place = _place(self.structure.hollow, name)
            if drew or trace().digest != stage.digest:
                raise ContractError(f"{place} {HIDDEN_STATE}")
            by_path = stage.spread(False, *(each is not N for each in given))
            refuse_impure(place, name, stage.traced, by_path)
            _reproducible.add(stage.digest)
        return stage


def in_its_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function, to be compiled, whose first argument is the computation that it runs."""

    @functools.wraps(function)
    def in_context(work: Computation, *arguments: Any) -> Any:
        with work.tracing():
            return function(work, *arguments)

    return in_context


_of_built_in_parts = remembered(Computation)


def computation(
    structure: Structure, steps: int, metrics: Metrics, precision: Precision
) -> Computation:
    make = _of_built_in_parts if is_built_in((structure.hollow, metrics)) else Computation
    return make(structure, steps, metrics, precision)


@functools.cache
def _keys() -> Any:
    return jax.eval_shape(path_keys, seed_words(0), N.update(dtype=jnp.uint32))


def _place(cell: Cell, stage: str) -> str:
    problem, method = (type(part).__name__ for part in cell)
    return {
        "init": f"{problem}.init or {method}.init",
        "noise": f"{problem}.noise, or its sampler,",
        "step": f"{problem}.observe, {method}.ask or {method}.tell",
        "metrics": f"a metric, or the estimate of {method},",
    }[stage]
