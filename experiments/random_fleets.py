"""`recommended` against its rivals: on one fleet of five regions, and then on random fleets.

In the second table every path draws a fleet of its own, of convex curves, staircases, or slopes
with flat stretches. Each line gives the opportunity cost of `recommended` after three measurements
a place, how much more each rival loses on the same paths, and the coverage of its 95% intervals.

The third table is the same on six further forms.

Usage: python experiments/random_fleets.py [PATHS]. About four minutes on two cores.
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Float, PRNGKeyArray

import jaxdpr as jd
from jaxdpr import curves
from jaxdpr._protocol import Snapshot

FORMS = ["convex", "stepped", "flat stretches"]
MORE_FORMS = ["S-shaped", "cliff", "power law", "nearly flat", "mixed scales", "past the prior"]
SIZES = [(2, 16), (7, 10), (20, 8)]  # regions × levels
SIGMAS = [5.0, 40.0]
PRIOR, PUBLISHED = curves.SortedUniform(0.0, 200.0), curves.KnowledgeGradient(published=True)
METHODS = {
    "recommended": curves.recommended(),
    "round robin, isotonic": curves.Isotonic(),
    "round robin, DP-R&R": curves.DPRR(PRIOR, regenerate_every=5),
    "published KGDP": curves.DPRR(PRIOR, regenerate_every=5, policy=PUBLISHED),
}


class RandomCurves(eqx.Module):
    """Curves that fall by 40 to 170, to a floor of 5 to 30. `form` weighs the three forms."""

    form: Float[Array, " form"]
    shape: tuple[int, int] = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray) -> Float[Array, "region level"]:
        regions, levels = self.shape
        own, each = jax.random.split(key)
        drop, floor, rate, power, start, width = jax.random.uniform(own, (6, regions, 1))
        size, chance = jax.random.uniform(each, (2, regions, levels - 1))
        x = jnp.linspace(0, 1, levels - 1)[None]
        convex = (1 + 6 * rate * x) ** -(1 + 2 * power)
        stepped = (0.2 + size) * (chance <= jnp.maximum(0.25, chance.min(1, keepdims=True)))
        flat = (0.5 + size) * (jnp.abs(x - start) > 0.15 + 0.2 * width)
        falls = sum(w * f for w, f in zip(self.form, (convex, stepped, flat), strict=True))
        left = jnp.cumsum(jnp.pad(falls, ((0, 0), (0, 1)))[:, ::-1], 1)[:, ::-1]
        return 5 + 25 * floor + (40 + 130 * drop) * left / left[:, :1]


class MoreCurves(RandomCurves):
    """The forms of `MORE_FORMS`, above a floor of 5 to 30."""

    def __call__(self, key: PRNGKeyArray) -> Float[Array, "region level"]:
        regions, levels = self.shape
        size, floor, where, rate = jax.random.uniform(key, (4, regions, 1))
        x, drop = jnp.linspace(0, 1, levels)[None], 40 + 130 * size
        decay = jnp.exp(-(1 + 5 * rate) * x)
        falls = [
            drop * jax.nn.sigmoid((6 + 18 * rate) * (0.2 + 0.6 * where - x)),
            drop * jnp.where(x < 0.4 + 0.55 * where, 1 - 0.5 * x ** (1.5 + 2 * rate), 0),
            drop * (1 + (levels - 1) * x) ** -(0.3 + 2.2 * rate),
            (1 + 9 * size) * (1 - x) + 150 * where,
            0.17 * 1000**size * decay,
            17 * 100**size * decay,
        ]
        return 5 + 25 * floor + sum(w * f for w, f in zip(self.form, falls, strict=True))


def coverage(path: Snapshot) -> Array | None:
    if not isinstance(path.method, curves.Smooth):
        return None
    low, high = path.method.interval(path.state)
    return ((low <= path.world) & (path.world <= high)).mean()


def mean_and_error(summary: xr.DataArray) -> pd.Series:
    rows = summary.transpose(..., "statistic").to_series().unstack(sort=False)
    return rows.apply("{0[mean]:.2f} ± {0[se]:.2f}".format, axis=1)


def one_fleet(paths: int) -> pd.DataFrame:
    truth = 20 + 170 * np.exp(-np.arange(12) / np.array([1.5, 2.5, 4, 6, 9])[:, None])
    methods = METHODS | {
        "default KGDP": curves.DPRR(PRIOR, regenerate_every=5, policy=curves.KnowledgeGradient()),
        "Smooth, round robin": curves.Smooth(),
        "Smooth, Thompson": curves.Smooth(policy=curves.ThompsonSampling()),
        "hint of 0 to 200": curves.recommended(y_range=(0, 200)),
        "hint of 0 to 50": curves.recommended(y_range=(0, 50)),
        "hint of 0 to 1e6": curves.recommended(y_range=(0, 1e6)),
    }
    fleet, settings = curves.Fleet(truth, sigma=20.0, budget=30), {"coverage": coverage}
    summary = jd.summarize(
        jd.run(fleet, methods, steps=600, paths=paths, record=[200], metrics=settings)
    )
    table = mean_and_error(summary["opportunity_cost"]).unstack(sort=False)
    return table.assign(coverage=summary["coverage"].sel(statistic="mean", step=200).to_series())


def random_fleets(
    family: type[RandomCurves], forms: list[str], shape: tuple[int, int], paths: int
) -> pd.DataFrame:
    weights = zip(forms, jnp.eye(len(forms)), strict=True)
    truths = {name: family(form, shape) for name, form in weights}
    places = shape[0] * shape[1]
    result = jd.run(
        curves.Fleet(truths[forms[0]], sigma=1.0, budget=places // 2),
        METHODS,
        steps=3 * places,
        paths=paths,
        grid={"problem.truth": truths, "problem.sigma": SIGMAS},
        record=[3 * places],
        metrics={"coverage": coverage},
    ).isel(step=-1)
    own = jd.summarize(result.sel(algorithm="recommended"))
    excess = jd.compare(result, "opportunity_cost", baseline="recommended")
    table = {"recommended": mean_and_error(own["opportunity_cost"])}
    table |= {name: mean_and_error(excess.sel(algorithm=name)) for name in list(METHODS)[1:]}
    return pd.DataFrame(table).assign(coverage=own["coverage"].sel(statistic="mean").to_series())


if __name__ == "__main__":
    paths = int(sys.argv[1]) if len(sys.argv) > 1 else 256
    pd.options.display.float_format = "{:.3f}".format
    print(one_fleet(paths).to_string(), flush=True)
    for shape in SIZES:
        print("\n{} regions × {} levels".format(*shape))
        print(random_fleets(RandomCurves, FORMS, shape, paths).to_string(), flush=True)
    print("\nMore forms, {} regions × {} levels".format(*SIZES[1]))
    print(random_fleets(MoreCurves, MORE_FORMS, SIZES[1], paths).to_string())
