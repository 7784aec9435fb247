"""Time methods as users write them, beside a Numba loop. A unit is one step of one path.

The particle filter has 64 curves of 10 levels, and resamples when its effective size halves.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from curves import SIGMA, TEN_LEVELS
from harness import Case, Study, main, on_every_core
from jaxtyping import Array
from numba import njit

import jaxdpr as jd

PARTICLES, HIGH, JITTER = 64, 60.0, 2.0
PROBLEM = jd.curves.NoisyCurve(TEN_LEVELS, SIGMA)


def with_cond(due: Array, update: Callable[[Any], Any], state: Any) -> Any:
    return jax.lax.cond(due, update, lambda same: same, state)


class ParticleFilter(jd.Method):
    branch: Callable[..., Any]

    def init(self, key: Array, known: jd.curves.Known) -> tuple[Array, Array]:
        curves = -jnp.sort(-HIGH * jax.random.uniform(key, (PARTICLES, known.levels)))
        return curves, jnp.ones(PARTICLES) / PARTICLES

    def ask(self, key: Array, state: Any, n: Array) -> Array:
        return (n - 1) % state[0].shape[1]

    def tell(self, key: Array, state: Any, level: Array, y: Array, n: Array) -> Any:
        def resample(state: Any) -> Any:
            (curves, weights), (picking, moving) = state, jax.random.split(key)
            picked = curves[jax.random.choice(picking, PARTICLES, (PARTICLES,), p=weights)]
            moved = picked + JITTER * jax.random.normal(moving, curves.shape)
            return -jnp.sort(-moved), jnp.full_like(weights, 1 / PARTICLES)

        curves, weights = state
        weights *= jnp.exp(-0.5 * ((y - curves[:, level]) / SIGMA) ** 2)
        weights /= weights.sum()
        return self.branch(1 / (weights**2).sum() < PARTICLES / 2, resample, (curves, weights))

    def estimate(self, state: Any) -> Array:
        return state[1] @ state[0]


@njit(cache=True, fastmath=True)
def sort_falling(curve: np.ndarray) -> None:
    for i in range(1, curve.size):
        while i > 0 and curve[i] > curve[i - 1]:
            curve[i], curve[i - 1] = curve[i - 1], curve[i]
            i -= 1


@njit(cache=True, fastmath=True, nogil=True)
def particle_loop(rng: Any, paths: int, truth: np.ndarray, steps: int) -> np.ndarray:
    mse, levels = np.empty(paths), truth.size
    for path in range(paths):
        curves, spare = rng.uniform(0, HIGH, (PARTICLES, levels)), np.empty((PARTICLES, levels))
        weights = np.full(PARTICLES, 1 / PARTICLES)
        for curve in curves:
            sort_falling(curve)
        for n in range(steps):
            level, total, squares = n % levels, 0.0, 0.0
            y = truth[level] + SIGMA * rng.standard_normal()
            for i in range(PARTICLES):
                weights[i] *= math.exp(-0.5 * ((y - curves[i, level]) / SIGMA) ** 2)
                total += weights[i]
            for i in range(PARTICLES):
                weights[i] /= total
                squares += weights[i] ** 2
            if 1 / squares < PARTICLES / 2:
                running = np.cumsum(weights)
                for i in range(PARTICLES):
                    picked = min(np.searchsorted(running, rng.random()), PARTICLES - 1)
                    for x in range(levels):
                        spare[i, x] = curves[picked, x] + JITTER * rng.standard_normal()
                    sort_falling(spare[i])
                curves, spare, weights[:] = spare, curves, 1 / PARTICLES
        mse[path] = (((weights.reshape(-1, 1) * curves).sum(0) - truth) ** 2).mean()
    return mse


def particles(branch: Callable[..., Any], paths: int = 2_048, steps: int = 2_000) -> Case:
    ours = Study(PROBLEM, ParticleFilter(branch), steps, paths, "mse")
    loop = partial(on_every_core, particle_loop, paths, TEN_LEVELS, steps)
    return Case(paths * steps, ours, {"baseline": loop})


class NaiveIsotonic(jd.Method):
    def init(self, key: Array, known: jd.curves.Known) -> tuple[Array, Array]:
        return jnp.zeros(known.levels), jnp.zeros(known.levels)

    def ask(self, key: Array, state: Any, n: Array) -> Array:
        return (n - 1) % len(state[0])

    def tell(self, key: Array, state: Any, level: Array, y: Array, n: Array) -> Any:
        return state[0].at[level].add(1), state[1].at[level].add(y)

    def estimate(self, state: Any) -> Array:
        return jd.isotonic_regression(state[1] / jnp.maximum(state[0], 1), state[0], False)


def isotonic(levels: int = 10, paths: int = 8_192, steps: int = 2_000) -> Case:
    problem = jd.curves.NoisyCurve(np.linspace(45, 1, levels), SIGMA)
    methods = jd.curves.Isotonic(), NaiveIsotonic()
    ours, naive = (Study(problem, method, steps, paths, "mse") for method in methods)
    return Case(paths * steps, ours, {"naive": naive})


CASES = {
    "particles": partial(particles, jd.rarely),
    "particles-cond": partial(particles, with_cond, paths=256, steps=500),
    "isotonic": isotonic,
    "isotonic-200-levels": partial(isotonic, levels=200, paths=1_024),
}

if __name__ == "__main__":
    main(CASES)
