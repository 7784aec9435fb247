"""A study's mean score as a differentiable function of the hyperparameters.

It takes the same steps as a study, but in blocks of fixed length, since JAX can reverse only such
loops. Checkpoints keep the memory of the backward pass nearly constant in the number of steps.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, UInt32

from jaxdpr._xla.compiler import jit_for_one_core
from jaxdpr._xla.tracing.jaxprs import digest
from jaxdpr.study._plan.computation import Computation
from jaxdpr.study._simulate import NOISE_BLOCK, Carry, Path, take_steps

Score = Literal["last", "mean", "greedy"]

CHECKPOINTS = 64  # for each depth of nesting; a depth of five covers any number of steps
MOST_FORWARD = 3  # a backward pass costs about as much as this many forward ones


class Scoring(NamedTuple):
    """What is minimised. It is hashable, so compilations can be cached by it."""

    work: Computation
    variable: str
    score: Score
    edition: object = None


def mean_score(
    scoring: Scoring, numbers: list[Any], seed: UInt32[Array, "2"], paths: UInt32[Array, " path"]
) -> Float[Array, ""]:
    """The score, averaged over the paths that a study with this seed would run."""
    work, variable, score, _ = scoring
    steps, metrics, batch = work.steps, work.metrics, work.batch(numbers, None, seed, paths)

    def read(rows: Path, n: Array) -> Array:
        values = batch.measure(rows, n, metrics)
        if variable not in values:
            raise ValueError(f"objective {variable!r} is not one of the variables {list(values)}")
        if shape := values[variable].shape[1:]:
            raise ValueError(f"objective must be one number a path, and has shape {shape}")
        return values[variable].astype(float).mean()

    def step_and_score(carry: tuple[Path, Array], noise: Any, n: Array) -> tuple[Path, Array]:
        rows, total = carry
        rows = batch.step(lax.stop_gradient(rows) if score == "greedy" else rows, noise, n)
        return rows, total if score == "last" else total + read(rows, n)

    def run_block(block: Array, carry: tuple[Path, Array], length: int = NOISE_BLOCK) -> Any:
        return take_steps(step_and_score, carry, batch.draw_noise(block), block, 0, length)

    blocks, rest = divmod(steps, NOISE_BLOCK)
    carry = work.first_rows(batch), jnp.zeros(())
    carry = checkpointed_loop(blocks, run_block, carry) if blocks else carry
    rows, total = run_block(jnp.int32(blocks), carry, rest) if rest else carry
    return read(rows, jnp.int32(steps)) if score == "last" else total / steps


def checkpointed_loop(count: int, body: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """`fori_loop(0, count, …)` as nested scans, so that its backward pass stores few carries.

    Each depth of nesting stores at most `CHECKPOINTS` of them, and recomputes the rest.
    """

    def cover(width: int, first: Array, carry: Carry) -> Carry:
        if width == 1:
            return body(first, carry)
        stride = 1
        while stride * CHECKPOINTS < width:
            stride *= CHECKPOINTS

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def part(carry: Carry, start: Array) -> tuple[Carry, None]:
            inner = functools.partial(cover, stride, start)
            if count <= CHECKPOINTS:
                return inner(carry), None
            return lax.cond(start < count, inner, lambda carry: carry, carry), None

        return lax.scan(part, carry, first + jnp.arange(0, width, stride, dtype=jnp.int32))[0]

    return cover(count, jnp.int32(0), carry)


def lower(scoring: Scoring, *arguments: Any) -> jax.stages.Lowered:
    """Lower `score_and_gradient`. Users' rules for derivatives show only in its own trace."""
    if scoring.work.has_own_code:
        traced = score_and_gradient.trace(scoring._replace(edition=object()), *arguments)
        scoring = scoring._replace(edition=digest(traced.jaxpr))
    return score_and_gradient.lower(scoring, *arguments)


@functools.partial(jit_for_one_core, static_argnums=0)
def score_and_gradient(
    scoring: Scoring, fixed: list[Any], free: list[Any], seed: Array, paths: Array
) -> tuple[Float[Array, ""], list[Any]]:
    """The score and its gradient with respect to `free`.

    `fixed` and `free` list the cell's leaves, each with None where the other holds the leaf.
    """
    point, unravel = ravel_pytree(free)

    def score(point: Array) -> Array:
        numbers = [a if b is None else b for a, b in zip(fixed, unravel(point), strict=True)]
        with scoring.work.tracing():
            return mean_score(scoring, numbers, seed, paths)

    def along(axis: Array) -> tuple[Array, Array]:
        return jax.jvp(score, (point,), (jnp.zeros_like(point).at[axis].set(1),))

    if point.size > MOST_FORWARD:
        try:
            value, gradient = jax.value_and_grad(score)(point)
            return value, unravel(gradient)
        except (NotImplementedError, ValueError):
            pass  # JAX cannot reverse a `while_loop` or `custom_vmap`; a real error recurs below
    values, gradient = lax.map(along, jnp.arange(point.size))
    return values[0], unravel(gradient)
