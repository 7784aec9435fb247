"""Quantiles of the statistics behind the intervals, computed once on the host."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import integrate, optimize, special

from jaxdpr._numbers import checks
from jaxdpr.design import _validation as validation

MOST_DIMENSIONS = 100
BRIDGE_SAMPLES = 2**19  # divided by d², which keeps the relative error near 0.1%
TABULATED_FREEDOM = 256


def critical_value(level: float = 0.95, dimension: int = 1) -> float:
    """The critical value q of a self-normalised confidence set (Shao 2010).

    It is the quantile at the probability `level` of U = B(1)ᵀ V⁻¹ B(1), the limit of the
    self-normalised statistic for a parameter with `dimension` coordinates.

    B is Brownian motion, and V = ∫ b bᵀ for its bridge b. In one dimension q is exact; in more it
    comes from a seeded simulation, and is good to about 0.2%.
    """
    validation.confidence("level", level)
    checks.integer("dimension", dimension, most=MOST_DIMENSIONS)
    return _critical_value(float(level), int(dimension))


@functools.cache
def _critical_value(level: float, dimension: int) -> float:
    tail = _scalar_tail if dimension == 1 else _vector_tail(dimension)
    return float(np.exp(optimize.brentq(lambda log_q: tail(np.exp(log_q)) - (1 - level), -80, 20)))


def _scalar_tail(q: float) -> float:
    """P(U > q) = (2/π) ∫ √(a / sinh a) dφ over (0, π/2), with a = √q / sin φ."""

    def integrand(angle: float) -> float:
        a = np.sqrt(q) / np.sin(angle)
        return np.sqrt(2 * a / -np.expm1(-2 * a)) * np.exp(-a / 2)

    return 2 / np.pi * integrate.quad(integrand, 0, np.pi / 2, epsabs=0)[0]


def _vector_tail(dimension: int) -> Callable[[float], float]:
    """P(U > q) = E P(χ² > q / (V⁻¹)_ii), since V is isotropic and independent of B(1).

    V = Σ ξ_k ξ_kᵀ / (kπ)² for standard normal ξ_k; the late terms are replaced by their mean.
    """
    scales = 1 / (np.pi * np.arange(1, 8 * dimension + 9))
    shape = BRIDGE_SAMPLES // dimension**2, dimension, len(scales)
    terms = scales * np.random.default_rng(0).standard_normal(shape)
    bridges = terms @ terms.mT + (1 / 6 - scales @ scales) * np.eye(dimension)
    precisions = np.linalg.inv(bridges).diagonal(axis1=1, axis2=2).ravel()
    # Replace each run of the sorted sample by its mean, so that each evaluation is cheap.
    runs = np.array_split(np.sort(precisions), 2048)
    means, counts = np.array([run.mean() for run in runs]), [len(run) for run in runs]
    return lambda q: np.average(special.chdtrc(dimension, q / means), weights=counts)


def student_quantile(level: float, freedom: Float[Array, ""]) -> Float[Array, ""]:
    """The two-sided quantile of Student's t, from a table that is interpolated in 1/freedom."""
    tabulated = np.append(np.inf, np.arange(TABULATED_FREEDOM, 0, -1))
    quantiles = special.stdtrit(tabulated, (1 + level) / 2)
    return jnp.interp(1 / freedom, jnp.asarray(1 / tabulated), jnp.asarray(quantiles))
