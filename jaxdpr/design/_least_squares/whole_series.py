"""The least-squares fit after each observation of a whole series.

One fit is a chain of short dependent operations, which leaves a CPU mostly idle. So a long series
is cut into pieces that go through the same update side by side: each is fitted alone, those fits
are merged in order, and each piece is then run again from the fit of all that came before it.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdpr._numbers import checks, float_array, in_own_precision
from jaxdpr._xla.compiler import jit_for_one_core
from jaxdpr._xla.kernels import fused_scan
from jaxdpr._xla.machine.cores import share_out, share_size
from jaxdpr.design import _validation as validation
from jaxdpr.design._least_squares.recursive import LeastSquares

LANES = 72  # pieces side by side: LLVM vectorises 32 badly, and 64 collide in the cache
HEAD = 256  # observations taken in order before first testing whether the fit is identified
SHORTEST_PIECE = 128  # observations; a shorter piece saves less time than its merge takes
LONGEST_PIECE = 600  # observations; a longer piece would not fit in the cache
MOST_REGRESSORS = 32  # with more, one observation already fills the vector registers
LEAST_MEMORY = 1e-100  # the least that forgetting may leave over one piece, or the merge underflows


class Observations(NamedTuple):
    regressors: Any
    responses: Any
    weights: Any

    def between(self, start: int, stop: int) -> "Observations":
        """The observations from `start` to `stop`, padded at weight zero past the series' end."""
        missing = stop - len(self.weights)
        if missing <= 0:
            return Observations(*(x[start:stop] for x in self))
        return Observations(
            *(np.concatenate([x[start:], np.zeros((missing, *x.shape[1:]))]) for x in self)
        )


def recursive_least_squares(
    regressors: Any, responses: Any, weights: Any = None, forgetting: float = 1.0
) -> Any:
    """The least-squares coefficients after each observation, NaN until they are identified.

    Args:
        regressors: Shape (n, d). No intercept is added; give a column of ones for one.
        responses: Shape (n,).
        weights: Shape (n,). An observation of weight zero is ignored, even if it holds NaN.
        forgetting: λ in (0, 1]. At step n, the weight of observation i is multiplied by λ^(n−i).

    Returns:
        Shape (n, d): a JAX array for JAX input, and otherwise NumPy float64.
    """
    rows = _parse(regressors, responses, weights, forgetting)
    if checks.is_traced((rows, forgetting)):
        return _after_each_row("coefficients", rows, forgetting)[1]
    fit_all = functools.partial(_coefficients, coarseness=_coarseness(regressors))
    return in_own_precision(fit_all, rows, float(forgetting))


def eigenvalue_ratio(regressors: Any, weights: Any = None, forgetting: float = 1.0) -> Any:
    """The ratio log λ_max / λ_min of the eigenvalues of Σ w zzᵀ, after each observation.

    Least squares is consistent if it tends to zero, even for adaptively chosen regressors z (Lai
    and Wei 1982). The logarithm is taken as at least 1, and the ratio is infinite until the fit is
    identified. The arguments are those of `recursive_least_squares`.
    """
    count = float_array("regressors", regressors).shape[:1]
    rows = _parse(regressors, np.zeros(count), weights, forgetting)
    coarseness = 1.0 if checks.is_traced((rows, forgetting)) else _coarseness(regressors)
    return in_own_precision(
        lambda *given: _after_each_row("eigenvalue_ratio", *given)[1], rows, forgetting, coarseness
    )


def _coarseness(regressors: Any) -> float:
    """How many times coarser the regressors' precision is than float64.

    Without it, float32 rounding would make collinear columns look independent to a float64 fit.
    """
    return 2.0**29 if np.asarray(regressors).dtype == np.float32 else 1.0


def _parse(regressors: Any, responses: Any, weights: Any, forgetting: Any) -> Observations:
    regressors = float_array("regressors", regressors)
    if regressors.ndim != 2:
        raise ValueError(
            f"regressors must have shape (n, d), got {regressors.shape}; "
            "for a single regressor x, give x[:, None]"
        )
    count = len(regressors)
    responses = float_array("responses", responses)
    validation.one_a_row("responses", responses, count, "rows of regressors")
    if weights is None:
        weights = np.broadcast_to(1.0, count)
    else:
        weights = float_array("weights", weights)
        validation.one_a_row("weights", weights, count, "rows of regressors")
        checks.non_negative("weights", weights, ndim=1)
    for name, values in ("regressors", regressors), ("responses", responses):
        if not checks.is_traced((values, weights)) and not (
            values.size and np.isfinite(values).all()
        ):
            counted = np.where(np.equal(weights, 0), 0, np.transpose(values)).T
            checks.finite(name, counted, ndim=None)
    validation.forgetting(forgetting)
    return Observations(regressors, responses, weights)


def _take_rows(
    read: str | None,
    fit: LeastSquares,
    rows: Observations,
    forgetting: Array,
    coarseness: Any = 1.0,
) -> Any:
    """Take in the observations. Returns the last fit, and the attribute `read` of every fit."""

    def take(fit: LeastSquares, row: tuple[Array, Array]) -> tuple[LeastSquares, Any]:
        fit = fit.discount(jnp.asarray(forgetting, float)).take(*row, coarseness)
        return fit, read and getattr(fit, read)

    values = jnp.concatenate([rows.regressors, rows.responses[:, None]], axis=1)
    return fused_scan(take, fit, (values, rows.weights))


@functools.partial(jax.jit, static_argnames="read")
def _after_each_row(
    read: str, rows: Observations, forgetting: Array, coarseness: Any = 1.0, fit: Any = None
) -> Any:
    fit = LeastSquares.empty(rows.regressors.shape[1]) if fit is None else fit
    return _take_rows(read, fit, rows, forgetting, coarseness)


def _coefficients(
    rows: Observations, forgetting: float, coarseness: float
) -> Float[np.ndarray, "n d"]:
    count, dimension = rows.regressors.shape
    fits, fit, done = np.empty((count, dimension)), LeastSquares.empty(dimension), 0
    while done < count:
        length = _piece_length(count - done, dimension, forgetting)
        # Pieces cannot tell a new direction from rounding, so the fit must be identified first.
        if length and done and np.all(np.asarray(fit.pivots.base) > 0):
            rest = rows.between(done, count)
            _fill_by_pieces(fits[done:], fit._replace(scale=None), rest, forgetting, length)
            break
        size = (16 * HEAD if done else HEAD) if length else max(HEAD, count - done)
        own = rows.between(done, done + size)
        fit, each = _after_each_row("coefficients", own, forgetting, coarseness, fit)
        fits[done : done + size] = np.asarray(each)[: count - done]
        done += size
    return fits


def _piece_length(count: int, dimension: int, forgetting: float) -> int:
    """The length of a piece that gives the cores equal work, or zero if pieces would not help."""
    size = share_size(count, LANES * LONGEST_PIECE, LANES * SHORTEST_PIECE)
    length = math.ceil(size / LANES) if count >= LANES * SHORTEST_PIECE else 0
    return length if dimension <= MOST_REGRESSORS and forgetting**length > LEAST_MEMORY else 0


def _fill_by_pieces(
    fits: np.ndarray, fit: LeastSquares, rows: Observations, forgetting: float, length: int
) -> None:
    befores: dict[int, LeastSquares] = {}
    size = LANES * length
    padded = size * math.ceil(len(fits) / size)  # so that no two shares overlap

    def run(read: str | None, before: LeastSquares | None, own: slice) -> Any:
        share = rows.between(own.start, own.stop)
        return jax.block_until_ready(_side_by_side(read, before, share, forgetting))

    def fill(own: slice) -> None:
        fits[own] = np.asarray(run("coefficients", befores[own.start], own))[: len(fits[own])]

    for index, pieces in enumerate(share_out(functools.partial(run, None, None), padded, size)):
        fit, befores[index * size] = _merge(fit, pieces, forgetting**length)
    share_out(fill, padded, size)


@functools.partial(jit_for_one_core, static_argnames="read")
def _side_by_side(read: str | None, before: Any, rows: Observations, forgetting: Array) -> Any:
    """Fit `LANES` pieces at once.

    Returns the attribute `read` after each observation or, if that is None, each piece's last fit.
    """
    if before is None:
        empty = LeastSquares.empty(rows.regressors.shape[1])._replace(scale=None)
        before = jax.tree.map(lambda x: jnp.repeat(x[..., None], LANES, -1), empty)
    rows = Observations(*(jnp.moveaxis(x.reshape(LANES, -1, *x.shape[1:]), 0, -1) for x in rows))
    last, each = _take_rows(read, before, rows, forgetting)
    return jnp.moveaxis(each, -1, 0).reshape(-1, each.shape[1]) if read else last


@jax.jit
def _merge(fit: LeastSquares, pieces: LeastSquares, decay: Array) -> tuple[Any, Any]:
    """Merge the pieces in order. Returns the fit after all of them, and the fit before each.

    A piece enters as d observations: the rows of its factor U, with its pivots D as weights.
    """

    def absorb(fit: LeastSquares, piece: LeastSquares) -> tuple[LeastSquares, LeastSquares]:
        factor = piece.factor.value
        rows = factor + np.eye(len(factor), len(factor) + 1), piece.pivots.value
        after, _ = jax.lax.scan(lambda fit, row: (fit.take(*row), None), fit.discount(decay), rows)
        return after, fit

    by_piece = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), pieces)
    fit, before = fused_scan(absorb, fit, by_piece)
    return fit, jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), before)
