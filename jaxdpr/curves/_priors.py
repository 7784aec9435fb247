"""Initial pools: an array of curves, sorted uniforms, or a user's own sampler."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._numbers.described import Described
from jaxdpr.curves._known import Known
from jaxdpr.curves._shapes import Monotone, Shape

ROUNDING = 1e-5  # of a curve's values


class SortedUniform(Described):
    """A prior of random monotone curves, drawn afresh for each path.

    Each curve is one uniform draw for each level, sorted in the direction of the problem. If the
    problem has another `Shape`, the curves have that.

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
        self,
        key: PRNGKeyArray,
        levels: int,
        increasing: bool,
        shaped: Shape | None = None,
        positions: Any = None,
    ) -> Float[Array, "size level"]:
        shaped, positions = (
            shaped or Monotone(),
            np.arange(levels) if positions is None else positions,
        )
        rises = (self.high - self.low) * shaped.sample(
            key, self.size, jnp.asarray(positions, float)
        )
        if increasing:
            return self.low + rises
        return (self.low + rises)[:, ::-1] if type(shaped) is Monotone else self.high - rises


Prior = (
    SortedUniform
    | Float[ArrayLike, "size level"]
    | Callable[[PRNGKeyArray], Float[Array, "size level"]]
)


def draw(prior: Prior, key: PRNGKeyArray, known: Known) -> Float[Array, "size level"]:
    if isinstance(prior, SortedUniform):
        positions = known.axis.reshape(-1, known.levels)[0]
        return prior.sample(key, known.levels, known.increasing, known.shaped, positions)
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
    if type(known.shaped) is not Monotone:
        _check_shape(curves, known)
        return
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


def _check_shape(curves: np.ndarray, known: Known) -> None:
    """A curve has the shape if it is its own fit. A fleet's first region stands for the rest."""
    positions = np.asarray(known.axis).reshape(-1, known.levels)[0]
    fit = known.shaped.fit(curves, np.ones_like(curves), known.increasing, positions)  # type: ignore[arg-type]
    for curve, level in np.argwhere(abs(fit - curves) > ROUNDING * abs(curves).max())[:1]:
        raise ValueError(
            f"curve {curve} of prior lacks the shape {known.shaped!r} with "
            f"increasing={known.increasing}, first at level {level}"
        )
