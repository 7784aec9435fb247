"""The tails of the normal distribution and of Student's, in forms that are quick and stable."""

import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike

# A rational function, fitted for a relative error below 1e-7 on the whole half-line.
NUMERATOR = 1.0, 9.913869705, 48.22784787, 130.296147, 173.758583
DENOMINATOR = 1.0, 9.913900063, 50.22476664, 150.2281966, 262.4836744, 217.7740696
FARTHEST = 1e6  # keeps the fifth power within float32


def mean_excess(z: Array) -> Array:
    """E(Z − z | Z > z) for z ≥ 0. The hazard φ(z)/Φ(−z) is z plus this."""
    z = jnp.minimum(z, FARTHEST)
    return _polynomial(NUMERATOR, z) / _polynomial(DENOMINATOR, z)


def student_margin(tail: ArrayLike, freedom: Array) -> Array:
    """Student's t that is exceeded with chance `tail`.

    This is Wallace's (1959) formula, which for a 95% interval is 4% high at 2 degrees of freedom,
    and 1% at 3.
    """
    z, freedom = ndtri(jnp.asarray(tail, freedom.dtype)), jnp.minimum(freedom, 1e9)
    z *= (8 * freedom + 3) / (8 * freedom + 1)
    return jnp.sqrt(freedom * jnp.expm1(z**2 / freedom))


def _polynomial(coefficients: tuple[float, ...], z: Array) -> Array:
    value = jnp.full_like(z, coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * z + coefficient
    return value
