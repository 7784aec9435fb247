"""Shao's self-normalised intervals, which need neither the noise level nor its correlation."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdpr._numbers import Compensated, checks, float_array, in_own_precision
from jaxdpr._xla.algebra import outer_square
from jaxdpr._xla.kernels import fused_scan
from jaxdpr.design._intervals.confidence_sets import Ellipsoid, Interval
from jaxdpr.design._intervals.critical_values import critical_value


def _share(n: Float[Array, ""]) -> Float[Array, ""]:
    """n² / Σ t²: the newest estimate's share of the weight."""
    return 6 * n / ((n + 1) * (2 * n + 1))


class SelfNormalizer(NamedTuple):
    """The running self-normaliser W_n of a stream of estimates θ̂_1, θ̂_2, … (Shao 2010).

        W_n = n⁻² Σ t² (θ̂_t − θ̂_n)(θ̂_t − θ̂_n)ᵀ

    Start from `SelfNormalizer.empty()`, and `update` it with each estimate, in constant time.
    `value` is W_n, and `region` is the confidence set. The fields below give W_n without
    subtracting large sums.

    Attributes:
        n: The number of estimates so far.
        estimate: The newest one, θ̂_n.
        gap: The t²-weighted mean of the estimates, minus the newest.
        scatter: Their t²-weighted sum of squares about that mean.
    """

    n: Float[Array, ""]
    estimate: Compensated
    gap: Float[Array, "..."]
    scatter: Compensated

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "SelfNormalizer":
        """The state before any estimate. `shape` is () for numbers, and (d,) for vectors."""
        zero = Compensated.zeros(shape)
        return SelfNormalizer(jnp.zeros(()), zero, zero.value, Compensated.zeros(shape * 2))

    def update(self, estimate: Compensated | ArrayLike, n: Int[ArrayLike, ""]) -> "SelfNormalizer":
        """Take in θ̂_n, for n = 1, 2, …"""
        estimate, count = Compensated.of(estimate), jnp.asarray(n, float)
        if estimate.base.shape != self.gap.shape:
            raise ValueError(
                f"estimate must have the shape given to `empty`, {self.gap.shape}; "
                f"got {estimate.base.shape}"
            )
        if not checks.is_traced((count, self.n)) and count != self.n + 1:
            raise ValueError(f"n must count the estimates: expected {self.n + 1:.0f}, got {n}")
        move, share = jnp.where(count > 1, estimate - self.estimate, 0), _share(count)
        gap = self.gap - move
        scatter = self.scatter + count**2 * (1 - share) * outer_square(gap)
        return SelfNormalizer(count, estimate, self.gap - (move + share * gap), scatter)

    @property
    def value(self) -> Float[Array, "..."]:
        """W_n."""
        return self.scatter.value / self.n**2 + outer_square(self.gap) / _share(self.n)

    def region(self, level: float = 0.95) -> Interval | Ellipsoid:
        """The θ with n (θ̂_n − θ)ᵀ W_n⁻¹ (θ̂_n − θ) ≤ q: an interval, or for vectors an ellipsoid."""
        spread = critical_value(level, self.gap.size) * self.value / self.n
        if self.gap.ndim:
            return Ellipsoid(self.estimate, spread)
        return Interval(self.estimate, jnp.sqrt(spread), jnp.sqrt(spread))


def self_normalized_interval(
    estimates: Any, level: float = 0.95, *, simultaneous: bool = False
) -> tuple[Any, Any]:
    """The self-normalised confidence interval θ̂_n ± √(q W_n / n) (Shao 2010).

    It needs only the running estimates θ̂_1, …, θ̂_n, and not the variance or correlation of the
    noise. W_n is defined in `SelfNormalizer`, and q is `critical_value`.

    Args:
        estimates: Shape (n,) or (n, d). Leading NaN, from before the estimator was defined, count
            as its first value.
        level: The confidence level.
        simultaneous: Whether the d intervals hold together, rather than one at a time.

    Returns:
        (low, high): JAX arrays for JAX input, and otherwise NumPy float64.
    """
    estimates = float_array("estimates", estimates)
    if estimates.ndim not in (1, 2) or len(estimates) < 2:
        raise ValueError(
            f"estimates must have shape (n,) or (n, d) with n ≥ 2, got {estimates.shape}"
        )
    if not checks.is_traced(estimates):
        leading = np.logical_and.accumulate(np.isnan(estimates))
        if leading[-2].any():
            raise ValueError("estimates must hold at least two values that are not NaN")
        checks.finite("estimates", np.where(leading, 0, estimates), ndim=None)
    checks.boolean("simultaneous", simultaneous)
    q = critical_value(level, estimates[0].size if simultaneous else 1)
    return in_own_precision(_interval, estimates, q)


@functools.partial(jnp.vectorize, signature="(n)->()")
def _normalizer_of(estimates: Float[Array, " n"]) -> Float[Array, ""]:
    first = estimates[jnp.argmin(jnp.isnan(estimates))]
    stream = (
        jnp.where(jnp.isnan(estimates), first, estimates),
        jnp.arange(1, len(estimates) + 1, dtype=jnp.int32),
    )
    final, _ = fused_scan(
        lambda state, row: (state.update(*row), None), SelfNormalizer.empty(), stream
    )
    return final.value


@jax.jit
def _interval(estimates: Float[Array, "n ..."], q: float) -> tuple[Array, Array]:
    half_width = jnp.sqrt(q * _normalizer_of(estimates.T) / len(estimates))
    return estimates[-1] - half_width, estimates[-1] + half_width
