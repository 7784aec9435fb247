"""`DoseResponse`: an average of S-curves, which gives way to `Smooth` where none of them fits.

Each model is a + b·g(c + k·u), where g is one of three sigmoids and u is x or log x. A stretch of
such a curve can also be a line, a power law or a saturating curve. a and b are solved for. c and
log k are fitted by Gauss–Newton, about each steepness of a grid, and are normal near that fit.
"""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

from jaxdpr.curves._bayes.method import Smooth, SmoothState
from jaxdpr.curves._bayes.monotone import interval_around
from jaxdpr.curves._decisions.objectives import Curves
from jaxdpr.curves._known import Known
from jaxdpr.curves._methods import CurveState
from jaxdpr.curves._noise.model import LEAST_FREEDOM, Noise
from jaxdpr.curves._shapes import Diminishing

SHAPES, AXES = 3, 2
LOG_STEEPNESS, CELL = np.linspace(-0.3, 4.7, 10), 0.3  # the centres, and the spread about each
STARTS, STEPS = 33, 10
MISFIT = 0.05  # the p-value below which the S-curves give way
UNRESOLVED = 0.1  # as they do with this much weight on rises that may hide between two levels
CAUTION = 1.2  # on a standard deviation, since no model is exactly true
TINY = 1e-30

Levels = Float[Array, " level"]


class Sigmoids(NamedTuple):
    """The mean and the standard deviation of the average, and whether it is to be trusted."""

    mean: Curves
    std: Curves
    freedom: Float[Array, "*region 1"]
    fits: Bool[Array, "*region 1"]


class _Model(NamedTuple):
    mean: Levels
    variance: Levels
    misfit: Array  # χ²
    log_weight: Array  # the rest of its evidence
    is_unresolved: Array


def _sigmoid(shape: Array, z: Array) -> Array:
    """The logistic curve, Weibull's or Gompertz's."""
    z = jnp.clip(z, -30, 30)
    skewed = jnp.where(shape == 1, -jnp.expm1(-jnp.exp(z)), jnp.exp(-jnp.exp(-z)))
    return jnp.where(shape == 0, jax.nn.sigmoid(z), skewed)


def _axes(x: Levels) -> Float[Array, "axis level"]:
    """x and its logarithm, from −½ to ½. Levels far from zero are counted from near the first."""
    span = jnp.maximum(x[-1] - x[0], TINY)
    distance = jnp.where((x[0] >= 0) & (x[0] < span), x / span, (x - x[0]) / span + 0.05)
    logs = jnp.log(jnp.where(distance > 0, distance, distance[-1]))
    logs = (logs - logs.min()) / jnp.maximum(jnp.ptp(logs), TINY)
    return jnp.stack([(x - x[0]) / span, jnp.where(distance > 0, logs, -50)]) - 0.5


def _fit_one(shape: Array, u: Levels, centre: Array, y: Levels, precision: Levels) -> _Model:
    def dot(a: Levels, b: Levels) -> Array:
        return (precision * a * b).sum()

    def centred(values: Levels) -> Levels:
        return values - dot(values, jnp.ones_like(y)) / precision.sum()

    def curve(c: Array, log_k: Array) -> tuple[Levels, Array, Array]:
        g = centred(_sigmoid(shape, c + jnp.exp(log_k) * u))
        return g, dot(g, g) + TINY, dot(g, centred(y)) / (dot(g, g) + TINY)

    def linearised(c: Array, log_k: Array) -> tuple[Any, ...]:
        """The fit, its derivatives less what a and b can absorb, and the information in them."""
        (g, size, b), z = curve(c, log_k), c + jnp.exp(log_k) * u
        slope = b * jax.jvp(lambda z: _sigmoid(shape, z), (z,), (jnp.ones_like(z),))[1]
        by_c, by_k = (d - g * dot(g, d) / size for d in map(centred, (slope, slope * (z - c))))
        information = dot(by_c, by_c) + reach**-2, dot(by_c, by_k), dot(by_k, by_k) + CELL**-2
        determinant = information[0] * information[2] - information[1] ** 2
        return (
            centred(y) - b * g,
            g**2 / size,
            by_c,
            by_k,
            *information,
            jnp.maximum(determinant, TINY),
        )

    def improve(_: int, point: tuple[Array, Array]) -> tuple[Array, Array]:
        c, log_k = point
        miss, _, by_c, by_k, cc, ck, kk, determinant = linearised(c, log_k)
        pull_c, pull_k = (
            dot(by_c, miss) - c / reach**2,
            dot(by_k, miss) - (log_k - centre) / CELL**2,
        )
        step_c, step_k = kk * pull_c - ck * pull_k, cc * pull_k - ck * pull_c
        longest = jnp.maximum(determinant, jnp.maximum(abs(step_c) / reach * 4, abs(step_k) / CELL))
        return c + step_c / longest, log_k + step_k / longest

    reach = 2 + jnp.exp(centre) / 2  # the spread of c
    starts = jnp.linspace(-1.2, 1.2, STARTS) * reach
    _, sizes, bs = jax.vmap(curve, (0, None))(starts, centre)
    best = starts[(bs**2 * sizes - (starts / reach) ** 2).argmax()]
    c, log_k = lax.fori_loop(0, STEPS, improve, (best, centre))
    miss, leverage, by_c, by_k, cc, ck, kk, determinant = linearised(c, log_k)
    variance = (kk * by_c**2 - 2 * ck * by_c * by_k + cc * by_k**2) / determinant
    prior = (c / reach) ** 2 + ((log_k - centre) / CELL) ** 2
    middle = -c * jnp.exp(-log_k)
    shift = (kk - 2 * ck * -c + cc * c**2) / determinant  # the variance of z at the middle
    return _Model(
        y - miss,
        1 / precision.sum() + leverage + jnp.maximum(variance, 0),
        dot(miss, miss),
        -(prior + jnp.log(determinant * reach**2)) / 2,
        (shift > 1) & (log_k > 2.3) & (abs(middle) < 0.5),
    )


def _average(x: Levels, y: Levels, weight: Levels, noise: Noise) -> Sigmoids:
    grid = np.meshgrid(np.arange(SHAPES, dtype=np.int32), range(AXES), LOG_STEEPNESS)
    shapes, axes, centres = (jnp.asarray(each.ravel()) for each in grid)
    fit_all = jax.vmap(_fit_one, (0, 0, 0, None, None))
    shown, spare = jnp.minimum(noise.freedom.min(), 1e6), (weight > 0).sum().astype(y.dtype) - 4
    unit = noise.sigma.mean()

    def refit(_: int, carry: tuple[Levels, Sigmoids]) -> tuple[Levels, Sigmoids]:
        precision = weight * (unit / carry[0]) ** 2
        models = fit_all(shapes, _axes(x)[axes], jnp.asarray(centres, y.dtype), y / unit, precision)
        # σ is uncertain too, so the likelihood is Student's.
        logs = models.log_weight - (shown + spare + 2) / 2 * jnp.log1p(models.misfit / shown)
        p = jax.nn.softmax(jnp.where(jnp.isfinite(logs), logs, -jnp.inf))

        def mixed(values: Array) -> Array:
            return jnp.tensordot(p, jnp.nan_to_num(values), 1, precision="highest")

        mean, misfit, freedom = (
            mixed(models.mean),
            mixed(models.misfit),
            shown + jnp.maximum(spare, 0),
        )
        variance = mixed(models.variance) * (shown + misfit) / freedom + mixed(
            (models.mean - mean[None]) ** 2
        )
        fits = (spare > 0) & (shown >= LEAST_FREEDOM) & ~_is_misfit(misfit, spare, shown)
        fits &= mixed(models.is_unresolved.astype(y.dtype)) < UNRESOLVED
        average = Sigmoids(
            unit * mean, CAUTION * unit * jnp.sqrt(variance), freedom[None], fits[None]
        )
        return noise.moved_to(noise.clip(average.mean), weight).sigma, average

    blank = Sigmoids(y, y, shown[None], jnp.zeros(1, bool))
    return lax.fori_loop(0, 2, refit, (noise.sigma, blank))[1]  # the noise may follow the mean


def _is_misfit(misfit: Array, spare: Array, shown: Array) -> Array:
    """An F test, in Paulson's (1942) normal approximation."""
    root, a, b = jnp.cbrt(misfit / spare), 2 / (9 * spare), 2 / (9 * shown)
    z = ((1 - b) * root - (1 - a)) / jnp.sqrt(b * root**2 + a)
    return ~(z < -ndtri(jnp.asarray(MISFIT, z.dtype)))


class DoseResponseState(SmoothState):
    sigmoids: Sigmoids = eqx.field(kw_only=True)


class DoseResponse(Smooth):
    """`Smooth`, with the estimate and the intervals of an S-curve wherever the data agree with one.

    It averages logistic, Weibull and Gompertz curves in x and in log x, whose stretches include
    lines and saturating curves. Between measured levels its intervals are far narrower than those
    of `Smooth`, which it keeps for any curve that these do not fit.
    """

    def check(self, known: Known) -> None:
        super().check(known)
        if isinstance(self.assume(known).shaped, Diminishing):
            raise ValueError(
                "an S-curve does not have diminishing returns: use Smooth, or give DoseResponse "
                "shaped=Monotone()"
            )

    def init(self, key: Array, known: Known) -> CurveState:
        state: Any = super().init(key, known)
        zeros = state.belief.mean
        none = Sigmoids(zeros, zeros, zeros[..., :1], jnp.zeros_like(zeros[..., :1], bool))
        return DoseResponseState(**vars(state), sigmoids=none)

    def digest(self, state: Any) -> CurveState:
        state = super().digest(state)
        by_place = state.known.axis, state.belief.mean, state.belief.weight, self.noise(state)
        found = lax.map(lambda own: _average(*own), jax.tree.map(jnp.atleast_2d, by_place))
        found = jax.tree.map(lambda new, old: new.reshape(old.shape), found, state.sigmoids)
        return dataclasses.replace(state, sigmoids=found)

    def estimate(self, state: Any) -> Curves:
        own, rising = state.sigmoids, state.known.increasing
        monotone = lax.cummax(own.mean, own.mean.ndim - 1, reverse=not rising)
        return jnp.where(own.fits, self.noise(state).clip(monotone), super().estimate(state))

    def interval(self, state: Any, level: float = 0.95) -> tuple[Curves, Curves]:
        own, estimate, noise = state.sigmoids, self.estimate(state), self.noise(state)
        std = jnp.hypot(own.std, noise.unresolved(estimate, state.belief.weight))
        noise = dataclasses.replace(noise, freedom=jnp.broadcast_to(own.freedom, std.shape))
        narrow = interval_around(estimate, (std, std), noise, state.known.increasing, level)
        low, high = super().interval(state, level)
        return jnp.where(own.fits, narrow[0], low), jnp.where(own.fits, narrow[1], high)
