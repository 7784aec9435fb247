"""Do stepsize rules match tuned SGD and Adam on a noisy linear regression? About 30 s.

BAKF is optimal on half squared error. In a regression the coordinates interact and the curvature
is not one, so there it is a heuristic. Each rival gets the best of a grid of learning rates,
constant or decaying, chosen on one set of paths and scored on another. The score is the excess
risk over that of least squares, σ²d/n, so 1 is ideal.

python experiments/bakf_optimizer.py
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import Array

import jaxdpr as jd

SIZE, BATCH, STEPS, SIGMA = 5, 16, 500, 1.0
PATHS, TUNING_PATHS = 128, 28
RATES = np.logspace(-3, 2, 16)
COUNTS = np.arange(STEPS)
DECAYS = [COUNTS**0, 1 / (1 + COUNTS), 10 / (10 + COUNTS), 1 - COUNTS / STEPS]
SCHEDULES = np.array([rate * decay for decay in DECAYS for rate in RATES])
UNTUNED = np.argmin(abs(RATES - 1))

LAGS = np.abs(np.subtract.outer(np.arange(SIZE), np.arange(SIZE)))
COVARIANCES = {
    "standardised": np.eye(SIZE),
    "correlated": 0.8**LAGS,
    "small features": 0.3**2 * np.eye(SIZE),
    "large features": 3**2 * np.eye(SIZE),
}
OPTIMIZERS = {
    "BAKF": jd.stepsizes.scale_by_bakf,
    "recommended": lambda: jd.stepsizes.scale_by_rule(jd.stepsizes.recommended()),
    "SGD": optax.identity,
    "Adam": optax.scale_by_adam,
}


@jax.jit(static_argnums=0)
def train(
    build: Callable[[], optax.GradientTransformation], features: Array, responses: Array
) -> Array:
    """The final weights, by path, coordinate and setting. All of them train at once."""
    rates = optax.scale_by_learning_rate(lambda count: jnp.asarray(SCHEDULES.T)[count])
    optimizer = optax.chain(build(), rates)

    def loss(weights: Array, x: Array, y: Array) -> Array:
        return jnp.square(jnp.matmul(x, weights, precision="highest") - y).sum() / (2 * BATCH)

    def step(carry: tuple, batch: tuple) -> tuple[tuple, None]:
        weights, state = carry
        updates, state = optimizer.update(jax.grad(loss)(weights, *batch), state)
        return (optax.apply_updates(weights, updates), state), None

    start = jnp.zeros((PATHS, SIZE, len(SCHEDULES)))
    return jax.lax.scan(step, (start, optimizer.init(start)), (features, responses))[0][0]


def describe(scores: np.ndarray) -> str:
    if not (settled := scores < 1e9).all():
        return f"diverges on {np.mean(~settled):.0%}"
    return f"{scores.mean():.2f} ± {scores.std() / np.sqrt(scores.size):.2f}"


def main() -> None:
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((PATHS, SIZE, 1))
    white = rng.standard_normal((STEPS, PATHS, BATCH, SIZE))
    noise = SIGMA * rng.standard_normal((STEPS, PATHS, BATCH, 1))
    table: dict[str, dict[str, str]] = {}
    for case, covariance in COVARIANCES.items():
        features = white @ np.linalg.cholesky(covariance).T
        responses, row = features @ truth + noise, table.setdefault(case, {})
        for name, build in OPTIMIZERS.items():
            miss = np.asarray(train(build, features, responses)) - truth
            excess_risk = np.einsum("pis,ij,pjs->ps", miss, covariance, miss)
            tuning, scores = np.split(excess_risk * STEPS * BATCH / SIGMA**2 / SIZE, [TUNING_PATHS])
            if name in ("BAKF", "recommended"):
                row[f"{name}, rate 1"] = describe(scores[:, UNTUNED])
            row[f"{name}, tuned"] = describe(scores[:, np.nanargmin(tuning.mean(axis=0))])
    print(pd.DataFrame(table).T.to_string())


if __name__ == "__main__":
    main()
