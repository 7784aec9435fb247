"""Time `isotonic_regression`, checks included, from NumPy arrays. A unit is one point."""

import importlib.util
from functools import partial

import compiled
import jax
import numpy as np
from harness import Case, main
from scipy.optimize import isotonic_regression

import jaxdpr as jd


def noisy_ramps(rows: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = np.linspace(0, 3, size) + rng.standard_normal((rows, size))
    return y, rng.integers(1, 20, (rows, size)).astype(float)


def fits(rows: int, size: int) -> Case:
    y, w = noisy_ramps(rows, size)
    rivals = {"baseline": partial(compiled.isotonic_batch, y, w)}
    if rows <= 1_000:
        rivals["scipy"] = lambda: [
            isotonic_regression(row, weights=weight).x for row, weight in zip(y, w, strict=True)
        ]
    return Case(y.size, partial(jd.isotonic_regression, y, w), rivals)


def gradients(rows: int, size: int) -> Case:
    """That of Σ v · fit in y, under `jit`. The rival needs `pip install torchisotonic`."""
    y, w = (x.astype(jax.dtypes.canonicalize_dtype(float)) for x in noisy_ramps(rows, size))
    v = y[::-1, ::-1].copy()
    gradient = jax.jit(jax.grad(lambda y, w, v: (v * jd.isotonic_regression(y, w)).sum()))
    ours = partial(gradient, *jax.device_put((y, w, v)))
    if not importlib.util.find_spec("torchisotonic"):
        return Case(y.size, ours, {})
    import torch
    from torchisotonic import isotonic

    def theirs() -> np.ndarray:
        values = torch.from_numpy(y).requires_grad_()
        (torch.from_numpy(v) * isotonic(values, torch.from_numpy(w))).sum().backward()
        return values.grad.numpy()

    return Case(y.size, ours, {"torchisotonic": theirs})


def tiny_fits() -> Case:
    """One row of ten points a call, so that the time is all overhead."""
    y, w = np.random.default_rng(0).standard_normal((1_000, 10)), np.arange(1.0, 11)
    return Case(
        y.size,
        lambda: [jd.isotonic_regression(row, w) for row in y],
        {"scipy": lambda: [isotonic_regression(row, weights=w).x for row in y]},
    )


SHAPES = {
    "W1a": (100_000, 10),
    "W1b": (10_000, 100),
    "W1c": (1, 1_000_000),
    "rows-of-3": (300_000, 3),
    "rows-of-30": (30_000, 30),
    "rows-of-1000": (1_000, 1_000),
    "ten-million": (1, 10_000_000),
}

if __name__ == "__main__":
    cases = {name: partial(fits, rows=rows, size=size) for name, (rows, size) in SHAPES.items()}
    cases |= {f"W1g-{name[-1]}": partial(gradients, *SHAPES[name]) for name in list(SHAPES)[:3]}
    main(cases | {"one-row-of-10": tiny_fits}, rounds=15)
