"""Running a study in 64 bits where 32 would round its errors away, or overflow its integers."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdpr._protocol import Method
from jaxdpr._xla.tracing.ranges import OVERFLOWED, Interpreter, Range, Ranges
from jaxdpr.study._plan.computation import Computation, Stage
from jaxdpr.study._plan.program import Program, group
from jaxdpr.study._simulate import Cell, Metrics

MARGIN = 8.0  # an error must span this many steps between neighbouring floats
SQUARABLE = 1e15  # sizes within this factor of one can be squared and summed in float32
WHY_64_BITS = (
    "This study runs in 64 bits, since 32 would round its errors away or overflow its integers. "
    "Write dtypes as `float` and `int`, or say how large the problem's values are in `magnitudes`."
)
UNIT, ZERO = Range(-1.0, 1.0), Range(0.0, 0.0)


def programs_in_enough_precision(
    by_method: Sequence[Iterable[tuple[Cell, list[int]]]],
    steps: int,
    metrics: Metrics,
    float64: bool = False,
) -> list[Program]:
    """The programs of each method's cells. They share one precision, so that they share noise."""
    by_method = list(map(list, by_method))

    def programs_in(x64: bool) -> list[Program]:
        each = (group(i, cells, steps, metrics, x64) for i, cells in enumerate(by_method))
        return [program for programs in each for program in programs]

    if not (jax.enable_x64.value or float64):
        programs = programs_in(x64=False)
        overflows = (_overflows(p, with_counters=True, surely=False) for p in programs)
        if not any(overflows) and all(_is_resolved(p, np.float32) for p in programs):
            return programs
    try:
        _report_overflows(programs := programs_in(x64=True))
    except TypeError as error:
        if not jax.enable_x64.value:
            error.add_note(WHY_64_BITS)
        raise
    _report_rounding(programs)
    return programs


def _report_overflows(programs: list[Program]) -> None:
    for program in (p for p in programs if _overflows(p, with_counters=True)):
        names = " or ".join(type(part).__name__ for part in program.cells[0])
        fault = f"within {program.computation.steps:,} steps, in {names} or a metric"
        advice = "Make it a float first, as in `n.astype(float)`."
        if _overflows(program, with_counters=False):
            raise OverflowError(f"an integer that is computed from n overflows {fault}. {advice}")
        warnings.warn(f"a count in the state can overflow {fault}. {advice}", stacklevel=5)


def _report_rounding(programs: list[Program]) -> None:
    if not all(_is_resolved(program, np.float64) for program in programs):
        warnings.warn(
            "the noise is below the spacing of float64 at the measured values or the prior, so the "
            "errors are those of rounding. Shift the values towards zero, or narrow the prior.",
            stacklevel=5,
        )


def _is_resolved(program: Program, dtype: type) -> bool:
    steps, is_single = program.computation.steps, dtype is np.float32
    # Our methods keep what rounding drops. A plain running mean adds up the rounding of each step.
    is_plain = is_single and not _is_ours(program.cells[0].method)
    spacing = np.finfo(dtype).eps * max(MARGIN, is_plain * 2 * steps**0.5)
    for cell, numbers in zip(program.cells, program.numbers, strict=True):
        stated = cell.problem.magnitudes(cell.method, steps)
        value, error = map(np.abs, stated or _magnitudes(program.computation, numbers))
        too_fine = (error > 0) & (error < np.maximum(spacing * value, is_single / SQUARABLE))
        if not cell.method._resolves(error, float(np.finfo(dtype).eps)):
            return False
        if np.any(too_fine | (is_single & (np.maximum(value, error) > SQUARABLE))):
            return False
    return True


def _is_ours(method: Method) -> bool:
    """Whether jaxdpr's own code takes in the observations."""
    return type(method).tell.__module__.startswith("jaxdpr.")


def _magnitudes(work: Computation, numbers: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The size of each array of y in the last step, and the spread that the noise gives its mean.

    The state is taken as it is at the start, and what the arithmetic does not show as zero.
    """
    own, n = _ranges(numbers), Range(work.steps, work.steps)
    path = _through(work.start, Interpreter(ZERO), own, None)
    drawn = _through(work.noise, Interpreter(), own, None, None)
    noisy = [each if each and each.low < each.high else UNIT for each in drawn]
    middles = [Range(*[(each.low + each.high) / 2] * 2) for each in noisy]

    def observed(noise: list[Range]) -> np.ndarray:
        y = _through(work.observation, Interpreter(ZERO), own, None, path, noise, n)
        return np.array([each or ZERO for each in y] or [ZERO], float)

    wide, narrow = observed(noisy), observed(middles)
    return np.abs(wide).max(1), (np.diff(wide) - np.diff(narrow))[:, 0] / (2 * work.steps**0.5)


def _overflows(program: Program, with_counters: bool, surely: bool = True) -> bool:
    """Whether users' code computes an integer that fits its type at first, and not at the end."""
    work = program.computation
    if not work.has_own_code:
        return False
    own = _ranges(program.numbers[0])

    def count(steps: int) -> int:
        interpreter, n, path = Interpreter(), Range(1, steps), None
        if work.has_own_parts:
            path = _counters(work, own, steps) if with_counters else None
            _through(work.step, interpreter, own, None, path, None, n)
        recorded = _through(work.measure, interpreter, own, path, n)
        return interpreter.used + recorded.count(OVERFLOWED) if surely else interpreter.overflows

    return (at_the_end := count(work.steps)) > 0 and at_the_end > count(1)


def _counters(work: Computation, own: Ranges, steps: int) -> Ranges:
    """The range in these steps of each integer of the state that a step adds to, or sets."""
    counts = [jnp.issubdtype(x.dtype, jnp.signedinteger) for x in jax.tree.leaves(work.path)]

    def after_one_step(top: int) -> Ranges:
        path = [Range(0, top) if is_count else None for is_count in counts]
        found = _through(work.step, Interpreter(), own, None, path, None, Range(1, steps))
        return (found + [None] * len(counts))[: len(counts)]

    if not any(counts):
        return [None] * len(counts)

    def bound(first: Range | None, later: Range | None) -> Range | None:
        if not first or not later or not first.high > 0:
            return None
        return Range(0, first.high * (steps - 1 if later.high >= first.high + 9 else 1))

    bounds = map(bound, after_one_step(0), after_one_step(9))
    return [own if is_count else None for own, is_count in zip(bounds, counts, strict=True)]


def _through(stage: Stage, interpreter: Interpreter, *inputs: Any) -> Ranges:
    return interpreter(stage.traced, stage.spread(*inputs))


def _ranges(numbers: list[Any]) -> Ranges:
    return [Range.of(number) for number in numbers if number is not None]
