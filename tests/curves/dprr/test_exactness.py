"""Given the same random numbers, every path makes the choices of the plain algorithm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdpr._xla.random_bits import gumbel_at, key_words
from jaxdpr.curves import DPR, DPRR, NoisyCurve
from tests.curves.dprr.reference import PlainDPRR

PATHS = 3
TRUTH = np.array([45.0, 30, 25, 5])
SMOOTH = -np.sort(-np.random.default_rng(0).uniform(0, 60, (150, 4)))
TIED = np.round(SMOOTH / 20) * 20  # full of exact copies, so that every tie rule matters
SMALL = {"num_candidates": 3, "shortlist": 3}

CASES = {
    "exact pool over two pages": (DPRR(SMOOTH[:12], 4, 8, regenerate_every=1), 420),
    "large fixed pool with ties": (DPR(TIED, 5, 3, resample_floor=0.15), 80),
    "bounded pool": (DPRR(SMOOTH[:8], **SMALL, regenerate_every=2, pool_capacity=10), 150),
    "wide front": (DPRR(SMOOTH, 25, 40, regenerate_every=3, regenerate_threshold=9.0), 50),
    "Huang": (
        DPRR(
            SMOOTH[:70],
            **SMALL,
            resample_floor=0.25,
            regenerate_every=2,
            resample_every=7,
            resample_share=0.6,
            resample_limit=3,
            weighted_distance=True,
        ),
        150,
    ),
}


def follow(method, steps, levels, y, keys):
    """The candidates, the pool's size and the estimate after every step of one path."""

    def step(state, inputs):
        state = method.tell(inputs[0], state, *inputs[1:])
        pool, front = state.pool, state.pool.front
        return state, (
            jnp.where(front.candidate, front.serial, -1),
            pool.size,
            method.estimate(state),
        )

    state = method.init(keys[0], NoisyCurve(TRUTH, 40.0).known(steps))
    return jax.lax.scan(step, state, (keys, levels, y, jnp.arange(1, steps + 1)))[1]


def gumbels_of(method, key):
    if method.resample_every == 1 and method.resample_share is None:
        keys = key[None]
    else:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(method.resample_limit))
    return jax.vmap(lambda key: gumbel_at(key_words(key), jnp.arange(500)))(keys)


@pytest.mark.parametrize("case", CASES)
def test_every_step_matches_a_numpy_loop(case, float64):
    method, steps = CASES[case]
    rng = np.random.default_rng(1)
    levels = rng.integers(len(TRUTH), size=(PATHS, steps))
    y = TRUTH[levels] + 40 * rng.standard_normal(levels.shape)
    y[0, 5] = 1e7  # an outlier that later leaves the mean tests the archive's running bounds
    y[0, 9], levels[0, 9] = -1e7, levels[0, 5]
    keys = jax.random.split(jax.random.key(2, impl="philox4x32"), (PATHS, steps))
    run = jax.jit(jax.vmap(lambda *path: follow(method, steps, *path)))
    serials, sizes, estimates = jax.device_get(run(levels, y, keys))
    gumbels = np.asarray(jax.jit(jax.vmap(jax.vmap(lambda k: gumbels_of(method, k))))(keys))

    for path in range(PATHS):
        plain = PlainDPRR(method, method.prior, 40.0, increasing=False)
        for step in range(steps):
            plain.tell(levels[path, step], y[path, step], step + 1, gumbels[path, step])
            assert set(serials[path, step]) - {-1} == {plain.serial[i] for i in plain.candidates}, (
                path,
                step,
            )
            assert sizes[path, step] == len(plain.pool)
            np.testing.assert_allclose(
                estimates[path, step], plain.estimate(), rtol=1e-6, atol=1e-6
            )
