"""Initial pools: an array of curves, sorted uniforms, or a user's own sampler."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._numbers.described import Described
from jaxdpr._xla.reductions import running_totals
from jaxdpr.curves._known import Known


class SortedUniform(Described):
    """A prior of random monotone curves, drawn afresh for each path.

    Each curve is one uniform draw for each level, sorted in the direction of the problem.

    Attributes:
        low, high: The range of the uniform draws.
        size: The number of curves.
    """

    low: float = checks.field(checks.finite)
    high: float = checks.field(checks.finite)
    size: int = checks.field(checks.integer, default=32, static=True)

    def __check_init__(self) -> None:
        checks.positive("high − low", self.high - self.low)

    def sample(
        self, key: PRNGKeyArray, levels: int, increasing: bool
    ) -> Float[Array, "size level"]:
        # Running sums of exponentials, over their total, are sorted uniforms without a sort.
        sums = running_totals(jax.random.exponential(key, (levels + 1, self.size)))
        curves = self.low + (self.high - self.low) * (sums[:-1] / sums[-1:]).T
        return curves if increasing else curves[:, ::-1]


Prior = (
    SortedUniform
    | Float[ArrayLike, "size level"]
    | Callable[[PRNGKeyArray], Float[Array, "size level"]]
)


def draw(prior: Prior, key: PRNGKeyArray, known: Known) -> Float[Array, "size level"]:
    if isinstance(prior, SortedUniform):
        return prior.sample(key, known.levels, known.increasing)
    return jnp.asarray(prior(key) if callable(prior) else prior, float)


def size_of(prior: Prior) -> int:
    """The number of curves in a prior. Also makes the checks that need no problem."""
    if isinstance(prior, SortedUniform):
        return prior.size
    if not callable(prior):
        checks.finite("prior", prior, ndim=2)
        return np.shape(prior)[0]
    shape = jax.eval_shape(lambda: jnp.asarray(prior(jax.random.key(0)))).shape
    if len(shape) != 2:
        raise ValueError(f"prior must return an array of curves × levels, got shape {shape}")
    return shape[0]


def check_against(prior: Prior, known: Known) -> None:
    """Refuse curves of the wrong length or direction. A sampler is judged by one trial draw."""
    if isinstance(prior, SortedUniform):
        if known.outcome is not None:
            known.outcome.check(
                lambda end: f"prior.{('low', 'high')[end[0]]}", [prior.low, prior.high]
            )
        return
    curves = np.asarray(prior(jax.random.key(0)) if callable(prior) else prior, float)
    checks.finite("prior", curves, ndim=2)
    if known.outcome is not None:
        known.outcome.check("prior", curves)
    if curves.shape[1] != known.levels:
        raise ValueError(f"prior has {curves.shape[1]} levels, and the problem {known.levels}")
    rises = np.diff(curves) if known.increasing else -np.diff(curves)
    # A sampler's own float32 arithmetic may leave a flat stretch a rounding error off.
    wrong = rises < -np.spacing(np.abs(curves[:, 1:]).astype(np.float32))
    if wrong.any():
        curve, level = np.argwhere(wrong)[0]
        raise ValueError(
            f"prior runs the wrong way: the problem has increasing={known.increasing}, but curve "
            f"{curve} goes from {curves[curve, level]:g} to {curves[curve, level + 1]:g} at level "
            f"{level + 1}"
        )
