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

from jaxdpr._xla.cache import Entry
from jaxdpr._xla.compiler import in_full_precision
from jaxdpr._xla.machine.target import tracing_for
from jaxdpr._xla.tracing.fresh import forgetting, is_built_in, remembered
from jaxdpr._xla.tracing.jaxprs import (
    PRINTING,
    Traced,
    digest,
    largest_value,
    operations,
    primitives,
)
from jaxdpr._xla.tracing.randomness import follow, watching_generators
from jaxdpr.study._plan.structure import Structure, count_bytes
from jaxdpr.study._simulate import (
    NOISE_BLOCK,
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

MOST_WIDENINGS = 4

_reproducible: set[str] = set()  # the digests of stages that were traced twice, and came out alike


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


class Footprint(NamedTuple):
    """What one path records and costs, which is all that a study needs to plan its chunks."""

    variables: dict[str, jax.ShapeDtypeStruct]
    state_bytes: int
    scratch_bytes: int
    """The largest array that it computes, although XLA may never store it."""
    step_operations: int
    record_operations: int


class Computation:
    """The work of one path, for any numbers. Equal computations share their compiled programs."""

    def __init__(self, structure: Structure, steps: int, metrics: Metrics, x64: bool) -> None:
        self.structure, self.steps, self.metrics = structure, steps, metrics
        self.x64, self.has_own_parts = x64, not is_built_in(structure.hollow)
        self.has_own_code = self.has_own_parts or not is_built_in(metrics)
        self.long_clock = x64 and self.has_own_code
        self._forgetting = forgetting() if self.has_own_code else contextlib.nullcontext
        # The stages before the metrics, of built-in parts, need tracing only once.
        bare = metrics and not self.has_own_parts and not self.long_clock
        self._bare = computation(structure, steps, (), x64) if bare else None

    @functools.cached_property
    def key(self) -> Hashable:
        if self.prints:
            return object()  # a digest cannot tell one Python function from another
        if self.has_own_parts:
            return self.x64, self.digest
        return self.steps, self.key_for_any_steps

    @functools.cached_property
    def key_for_any_steps(self) -> Hashable:
        """The key of a study's program. A built-in cell's structure holds all that `steps` fix."""
        if self.prints or self.has_own_parts:
            return self.key
        own = (*self.variables, self.measure.digest) if self.metrics else ()
        return self.structure, self.x64, self.long_clock, own

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Computation) and self.key == other.key

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """The context to trace in, where JAX remembers only traces of the code as it is now."""
        precisely = in_full_precision if self.has_own_code else contextlib.nullcontext
        with jax.enable_x64(self.x64), self._forgetting(), precisely():
            yield

    def batch(self, shared: list[Any], swept: Any, seed: Any, paths: Any) -> Batch:
        """Rows whose cells have the `shared` numbers, and each its part of any `swept` ones."""
        swept = [None] * len(shared) if swept is None else swept
        build = functools.partial(self.structure.build, shared)
        return Batch.of(build, swept, seed, paths, self.long_clock)

    def first_rows(self, batch: Batch) -> Path:
        """The rows before any step, in the dtypes that the steps will give them."""
        rows = batch.start(self.steps)
        return jax.tree.map(
            lambda x, form: x if x.dtype == form.dtype else x.astype(form.dtype), rows, self.path
        )

    def simulate(self, batch: Batch, record: Array, more: Metrics = ()) -> dict[str, Array]:
        """Each variable, and `more` metrics, with shape (row, step of `record`, ...)."""
        rows, metrics = self.first_rows(batch), (*self.metrics, *more)
        recorded = simulate(batch, rows, jnp.int32(0), record[-1], record, metrics)[1]
        return {name: jnp.swapaxes(values, 0, 1) for name, values in recorded.items()}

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
        """A step from the dtypes that steps give a path, if it starts with narrower ones."""
        if self._bare:
            return self._bare.step
        stage = self._trace_step(step, self.start.results)
        for _ in range(MOST_WIDENINGS):
            if (wider := self._widened(stage)) is None:
                break
            stage = self._trace_step(step, wider)
        return stage

    def _widened(self, step: Stage) -> Any:
        """A loop promotes a Python number. In 64 bits, so do we an array written for 32."""
        before, tree = jax.tree.flatten(step.inputs[2])
        if len(after := jax.tree.leaves(step.results)) != len(before):
            return None  # which the loop will refuse
        widens = [
            a.shape == b.shape
            and a.dtype != b.dtype
            and (a.weak_type or (self.x64 and a.dtype.itemsize < b.dtype.itemsize))
            for a, b in zip(before, after, strict=True)
        ]
        leaves = [b if wider else a for a, b, wider in zip(before, after, widens, strict=True)]
        return jax.tree.unflatten(tree, leaves) if any(widens) else None

    @functools.cached_property
    def observation(self) -> Stage:
        """The first half of a step, which gives the floats of y."""

        def observed(*arguments: Any) -> list[Any]:
            return list(filter(eqx.is_inexact_array, jax.tree.leaves(observe(*arguments)[2])))

        return self._trace_step(observed, self.path)

    @functools.cached_property
    def measure(self) -> Stage:
        function = self._timed(functools.partial(measure, metrics=self.metrics))
        return self._trace("metrics", function, self.path, N)

    @functools.cached_property
    def path(self) -> Any:
        """The shapes of what changes along a path."""
        first = self.start.results
        weak = [x.dtype for x in jax.tree.leaves(first) if x.weak_type]
        if not self.has_own_parts and all(dtype.kind == "f" for dtype in weak):
            return first
        return self.step.inputs[2]

    @property
    def variables(self) -> dict[str, jax.ShapeDtypeStruct]:
        return self.measure.results

    @functools.cached_property
    def footprint(self) -> Footprint:
        """For a study. That of built-in parts is kept on the disk, so that it needs no tracing."""
        if self.has_own_parts:
            return self._traced_footprint()
        bare = computation(self.structure, self.steps, (), self.x64)
        found = _footprints(bare.key_for_any_steps)
        if not found:
            entry = Entry(bare.key_for_any_steps)
            if (footprint := entry.load()) is None:
                entry.save(footprint := bare._traced_footprint())
            found.append(footprint)
        if not self.metrics:
            return found[0]
        return found[0]._replace(
            variables=self.variables,
            scratch_bytes=max(found[0].scratch_bytes, largest_value(self.measure.traced.jaxpr)),
            record_operations=operations(self.measure.traced.jaxpr),
        )

    def _traced_footprint(self) -> Footprint:
        return Footprint(
            self.variables,
            count_bytes((self.path, self.noise.results)),
            max(largest_value(stage.traced.jaxpr) for stage in self._seen),
            operations(self.step.traced.jaxpr) + operations(self.noise.traced.jaxpr) // NOISE_BLOCK,
            operations(self.measure.traced.jaxpr),
        )

    @functools.cached_property
    def prints(self) -> bool:
        """Whether it calls `jax.debug`, which must not be done for rows that are only padding."""
        return self.has_own_code and any(PRINTING & primitives(x.traced.jaxpr) for x in self._seen)

    @functools.cached_property
    def digest(self) -> str:
        """A checksum of the stages, which is the same in every process with the same software."""
        return digest([sorted(self.variables), *(stage.digest for stage in self.stages)])

    def follow_randomness(self) -> bool:
        """Whether any variable depends on a path's keys. Raises on a draw from a fixed key."""
        start, noise, step, measure = self.stages
        varies, _ = follow(start.traced.jaxpr, start.spread(False, True))
        noisy, _ = follow(noise.traced.jaxpr, noise.spread(False, True, False))
        while True:
            inputs = step.spread(False, True, varies, noisy, False)
            later = [
                a or b for a, b in zip(varies, follow(step.traced.jaxpr, inputs)[0], strict=False)
            ]
            if later == varies or len(later) != len(varies):
                break
            varies = later
        refuse_impure(_place(self.structure.hollow, "step"), "step", step.traced, inputs)
        return any(follow(measure.traced.jaxpr, measure.spread(False, varies, False))[0])

    @property
    def _seen(self) -> list[Stage]:
        """The stages, less a built-in step, which holds no surprise."""
        return self.stages if self.has_own_parts else [self.start, self.noise, self.measure]

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given: function(*given[:-1], widened(given[-1], self.long_clock))

    def _trace_step(self, function: Callable[..., Any], path: Any) -> Stage:
        noise = jax.tree.map(lambda x: x.update(shape=x.shape[1:]), self.noise.results)
        return self._trace("step", self._timed(function), _keys(), path, noise, N)

    def _trace(self, name: str, function: Callable[..., Any], *given: Any) -> Stage:
        """Trace a stage. Users' code that is new is traced twice, to see that it is pure."""
        inputs = list(self.structure.shapes), *given

        def trace() -> Stage:
            def on_numbers(numbers: Any, *given: Any) -> Any:
                return function(self.structure.build(numbers), *given)

            with self.tracing(), tracing_for("cpu"):  # so that a digest is the same on any device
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


@remembered
def _footprints(key: Hashable) -> list[Footprint]:
    """A place for the footprint with this key."""
    return []


def computation(structure: Structure, steps: int, metrics: Metrics, x64: bool) -> Computation:
    make = _of_built_in_parts if is_built_in((structure.hollow, metrics)) else Computation
    return make(structure, steps, metrics, x64)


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
