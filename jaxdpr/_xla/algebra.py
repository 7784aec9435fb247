"""Linear algebra on small matrices, in full precision, and rounded alike in every size of batch.

On a GPU, `@` may round its inputs to TF32. On a CPU, a batch of LAPACK calls can hang (`lapack`).
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxdpr._xla.batching import paths_last
from jaxdpr._xla.fusion import once, unfused
from jaxdpr._xla.kernels import read
from jaxdpr._xla.reductions import total
from jaxdpr._xla.selection import slots

BAND_JITTER = 1e-4  # keeps a regression on two nearly equal coordinates from amplifying rounding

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
    own = (jnp.arange(len(row), dtype=jnp.result_type(index)) == index).reshape(
        -1, *(1,) * (row.ndim - 1)
    )
    scaled, reduced = covariance * kept[None, None], covariance - gain[:, None] * row[None]
    mean = mean + once(gain * (seen - mean[index])[None])
    return mean, jnp.where(own[:, None] | own[None], scaled, reduced)


def complete_band(variance: Vector, with_next: Vector, with_second: Vector) -> Matrix:
    """The covariance matrix of most entropy that has these three diagonals (Dempster 1972).

    Under it, each coordinate depends on the later ones only through the next two.
    """
    size, columns = len(variance), slots(variance)

    def add_row(below: tuple[Vector, Vector], index: Array) -> tuple[tuple[Vector, Vector], Vector]:
        own, one, two = (read(x, index) for x in (variance, with_next, with_second))
        first, second = (read(variance, index + lag) * (1 + BAND_JITTER) for lag in (1, 2))
        between = read(with_next, index + 1)
        on_second = (two - one * (between / first)) / jnp.maximum(
            second - between * (between / first), BAND_JITTER * second
        )
        on_first, on_second = once(((one - on_second * between) / first, on_second))
        row = on_first[None] * below[0] + on_second[None] * below[1]
        for lag, given in enumerate((own, one, two)):
            row = jnp.where(columns == index + lag, given[None], row)
        return (row, below[0]), row

    zeros, rows = jnp.zeros_like(variance), jnp.arange(size, dtype=jnp.int32)
    _, upper = lax.scan(add_row, (zeros, zeros), rows, reverse=True)
    return jnp.where(slots(upper) <= columns[None], upper, upper.swapaxes(0, 1))
