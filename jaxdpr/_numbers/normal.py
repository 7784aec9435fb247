"""The tail of the standard normal distribution, in a form that neither underflows nor cancels."""

import jax.numpy as jnp
from jaxtyping import Array

# A rational function, fitted for a relative error below 1e-7 on the whole half-line.
NUMERATOR = 1.0, 9.913869705, 48.22784787, 130.296147, 173.758583
DENOMINATOR = 1.0, 9.913900063, 50.22476664, 150.2281966, 262.4836744, 217.7740696
FARTHEST = 1e6  # keeps the fifth power within float32


def mean_excess(z: Array) -> Array:
    """E(Z − z | Z > z) for z ≥ 0. The hazard φ(z)/Φ(−z) is z plus this."""
    z = jnp.minimum(z, FARTHEST)
    return _polynomial(NUMERATOR, z) / _polynomial(DENOMINATOR, z)


def _polynomial(coefficients: tuple[float, ...], z: Array) -> Array:
    value = jnp.full_like(z, coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * z + coefficient
    return value
