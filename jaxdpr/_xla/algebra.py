"""Linear algebra on small matrices, in full precision, and rounded alike in every size of batch.

On a GPU, `@` may round its inputs to TF32. On a CPU, a batch of LAPACK calls can hang (`lapack`).
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.fusion import once, unfused
from jaxdpr._xla.reductions import total, weighted_mean

Vector = Float[Array, "n ..."]
Matrix = Float[Array, "n n ..."]


def times(matrix: Float[Array, "..."], vector: Float[Array, "..."]) -> Float[Array, "..."]:
    """A matrix times a vector, or a number times a number."""
    return matrix * vector if vector.ndim == 0 else total(matrix.T * vector[:, None])


def outer_square(vector: Float[Array, "..."]) -> Float[Array, "..."]:
    """v vᵀ, or the square of a number."""
    return vector**2 if vector.ndim == 0 else jnp.outer(vector, vector)


@paths_last
def cholesky_times(matrix: Matrix, vector: Vector, *, least_pivot: float) -> Vector:
    """L·vector, for the Cholesky factor L of the matrix. L is found one column at a time."""

    def add_column(index: Array, carry: tuple[Vector, Matrix]) -> tuple[Vector, Matrix]:
        product, left = carry
        column = once(left[index] * lax.rsqrt(jnp.maximum(left[index, index], least_pivot))[None])
        return product + unfused(column * vector[index][None]), left - column[:, None] * column[
            None
        ]

    return lax.fori_loop(0, len(vector), add_column, (jnp.zeros_like(vector), matrix))[0]


def condition(
    mean: Vector, covariance: Matrix, index: Int[Array, ""], seen: Array, precision: Array
) -> tuple[Vector, Matrix]:
    """The Kalman update of a normal distribution, after one coordinate is seen with noise."""
    row = covariance[index]
    kept = 1 / (1 + precision * jnp.maximum(row[index], 0))
    row, gain = once((row, row * (precision * kept)[None]))
    # The coordinate's own row is scaled: a difference would lose it when the precision is high.
    own = (jnp.arange(len(row)) == index).reshape(-1, *(1,) * (row.ndim - 1))
    scaled, reduced = covariance * kept[None, None], covariance - gain[:, None] * row[None]
    mean = mean + once(gain * (seen - mean[index])[None])
    return mean, jnp.where(own[:, None] | own[None], scaled, reduced)


def mixture_moments(p: Array, means: Array, covariances: Array) -> tuple[Vector, Matrix]:
    """The mean and covariance of a mixture, whose components lie along the first axis.

    m = Σ p_k m_k,   C = Σ p_k [C_k + (m_k − m)(m_k − m)ᵀ]
    """
    p = once(p)
    mean = weighted_mean(p[:, None], means, near=means[0])
    apart = once(means - mean[None])
    return mean, total(p[:, None, None] * (covariances + apart[:, None] * apart[:, :, None]))
