"""Recursive least squares by Givens rotations, in Gentleman's form without square roots."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxdpr._numbers import Compensated, checks
from jaxdpr._xla.fusion import flushed
from jaxdpr._xla.kernels import read
from jaxdpr._xla.reductions import all_true, sum_all
from jaxdpr.design import _validation as validation

ROUNDING_MARGIN = 4  # a new direction smaller than this many rounding errors is ignored


class _Row(NamedTuple):
    """What remains of an observation (z, y) after the pivots so far have been eliminated."""

    values: Float[Array, " d+1"]
    weight: Float[Array, ""]
    share: Float[Array, ""]  # the fraction of that weight that remains
    roundoff: Float[Array, " d+1"] | None  # the squared size of the numbers that cancelled in it


class LeastSquares(NamedTuple):
    """Recursive least squares: the fit that minimises Σ λ^(n−i) w_i (y_i − z_iᵀθ)².

    Start from `LeastSquares.empty(d)`, `update` it with each observation in O(d²), and read its
    `coefficients`. The weights are w, and λ is the forgetting factor.

    It stores the factors of Σ w zzᵀ = Uᵀ D U, with U unit upper triangular, and Uθ̂. That sum is
    never formed, so the fit is as accurate as a batch QR, and needs no prior to start from.
    """

    pivots: Compensated  # D
    factor: Compensated  # U − I, with Uθ̂ as a last column
    scale: Float[Array, " d+1"] | None  # each column's squared size, to judge rounding; or None

    @staticmethod
    def empty(dimension: int, ridge: ArrayLike = 0.0) -> "LeastSquares":
        """The fit to no data. A positive `ridge` adds ridge · ‖θ‖² to the sum of squares."""
        checks.integer("dimension", dimension)
        checks.non_negative("ridge", ridge)
        pivots = Compensated.of(jnp.full(dimension, ridge, float))
        factor = Compensated.zeros((dimension, dimension + 1))
        return LeastSquares(pivots, factor, jnp.zeros(dimension + 1))

    def update(
        self,
        regressors: Float[ArrayLike, " d"],
        response: ArrayLike,
        weight: ArrayLike = 1.0,
        forgetting: ArrayLike = 1.0,
    ) -> "LeastSquares":
        """Discount the past by `forgetting`, and add an observation, unless its weight is zero."""
        checks.non_negative("weight", weight)
        validation.forgetting(forgetting)
        if checks.is_traced(weight) or weight != 0:
            checks.finite("regressors", regressors, ndim=None)
            checks.finite("response", response)
        values = jnp.append(self._point(regressors), jnp.asarray(response, float))
        return self.discount(jnp.asarray(forgetting, float)).take(
            values, jnp.asarray(weight, float)
        )

    def discount(self, forgetting: Array) -> "LeastSquares":
        """Multiply all past weights by `forgetting`.

        A positive pivot is kept from underflowing to zero, so an identified fit stays identified.
        """
        pivots = self.pivots * forgetting
        floor = jnp.minimum(self.pivots.value, jnp.finfo(forgetting.dtype).tiny)
        scale = None if self.scale is None else forgetting * self.scale
        return LeastSquares(pivots.replace_where(pivots.value < floor, floor), self.factor, scale)

    def take(
        self, values: Float[Array, " d+1"], weight: Array, coarseness: ArrayLike = 1.0
    ) -> "LeastSquares":
        """Add the observation `values` = (z, y), without checks or discounting.

        Trailing axes of all arrays are separate fits. `coarseness` is how many times larger the
        rounding error of the data is than that of the fit.
        """
        values, scale = jnp.where(weight[None] == 0, 0, values), self.scale
        if scale is not None:
            if self.factor.owed is None:  # the factor's own rounding builds up over the updates
                scale += values**2
            scale = jnp.maximum(scale, (coarseness * values) ** 2)
        row = _Row(values, weight, jnp.ones_like(weight), scale)
        _, (pivots, factor) = self._sweep(_rotate, row, self.pivots, self.factor)
        return LeastSquares(pivots, factor, scale)

    @property
    def identified(self) -> Bool[Array, ""]:
        """Whether the observations so far determine every coefficient."""
        return all_true(self.pivots.value > 0)

    @property
    def coefficients(self) -> Float[Array, " d"]:
        """θ̂, or NaN until it is identified."""
        factor = self.factor.value

        def substitute(solution: Array, index: Array) -> tuple[Array, None]:
            column = read(factor, index, axis=1)
            return solution - column * read(solution, index)[None], None

        solution, _ = self._sweep(substitute, factor[:, -1], reverse=True)
        return jnp.where(self.identified[None], solution, jnp.nan)

    def leverage(self, regressors: Float[ArrayLike, " d"]) -> Float[Array, ""]:
        """zᵀPz with P = (Σ w zzᵀ)⁻¹: the variance of the fit at z, in units of σ²."""

        def eliminate(rest: Array, index: Array, entries: Array) -> tuple[Array, None]:
            return rest - entries * read(rest, index), None

        rest, _ = self._sweep(eliminate, self._point(regressors), self.factor.value[:, :-1])
        return jnp.where(self.identified, sum_all(rest**2 / self.pivots.value), jnp.inf)

    @property
    def eigenvalue_ratio(self) -> Float[Array, ""]:
        """log λ_max / λ_min of Σ w zzᵀ, with the logarithm at least 1; infinite until identified.

        Lai and Wei (1982) bound the squared error of θ̂ by a multiple of it, however the regressors
        were chosen.
        """
        lengths = jnp.sqrt(jnp.where(self.identified, self.pivots.value, 1))
        identity = jnp.eye(len(lengths))
        root = lengths[:, None] * (identity + self.factor.value[:, :-1])
        # Only the largest singular value is accurate, so λ_min comes from the inverse.
        largest, inverse = (jnp.linalg.norm(x, 2) for x in (root, solve_triangular(root, identity)))
        ratio = jnp.maximum(2 * jnp.log(largest), 1) * inverse**2
        return jnp.where(self.identified, ratio, jnp.inf)

    def _point(self, regressors: Any) -> Float[Array, " d"]:
        point, dimension = jnp.atleast_1d(jnp.asarray(regressors, float)), len(self.pivots.value)
        if point.shape != (dimension,):
            raise ValueError(
                f"regressors must be one row of {dimension} numbers, got shape {point.shape}"
            )
        return point

    def _sweep(
        self, step: Callable[..., Any], carry: Any, *rows: Any, reverse: bool = False
    ) -> Any:
        """Scan over the pivots; `step` gets each one's index beside its part of `rows`."""
        indices = np.arange(len(self.pivots.value), dtype=np.int32)
        return lax.scan(
            lambda carry, row: step(carry, *row), carry, (indices, *rows), reverse=reverse
        )


def _rotate(
    row: _Row, index: Array, pivot: Compensated, entries: Compensated
) -> tuple[_Row, tuple[Compensated, Compensated]]:
    """One Givens rotation, which moves the observation's part along a pivot into the factor."""
    lead, weight, roundoff = read(row.values, index), row.weight * row.share, row.roundoff
    lead = flushed(lead)  # beside a pivot at its floor, the last bits of a number would count
    if roundoff is not None:
        noise = (ROUNDING_MARGIN * jnp.finfo(lead.dtype).eps) ** 2 * read(roundoff, index)
        lead = jnp.where((pivot.value == 0) & (row.share * lead**2 <= noise), 0, lead)
    grown = pivot + weight * lead**2
    divisor = jnp.where(grown.value == 0, 1, grown.value)
    kept = jnp.where(grown.value == 0, 1, pivot.value / divisor)[None]
    gain = (weight * lead / divisor)[None]

    columns = np.arange(len(row.values), dtype=np.int32).reshape(-1, *[1] * lead.ndim)
    values = jnp.where(index < columns, row.values, 0)
    rest = values - entries * lead[None]
    # Adding a correction is accurate unless the new observation outweighs the past. Then it would
    # cancel, so take the weighted mean directly.
    moved = (entries + gain * rest).replace_where(kept < 0.5, kept * entries.value + gain * values)
    if roundoff is not None:
        roundoff += read(roundoff, index) * moved.value**2
    return _Row(rest, row.weight, row.share * kept[0], roundoff), (grown, moved)
