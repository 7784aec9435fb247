"""The models that a curve may follow. Each is a walk, on the linear or on the curved scale.

Arrays have the axes level, scale and region. Those of the walks have the model in place of the
level. All broadcast over any further axes.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdpr._xla.fusion import computed_once
from jaxdpr._xla.kernels import read
from jaxdpr._xla.reductions import total
from jaxdpr.curves._axes import Axes
from jaxdpr.curves._bayes.extent import Extent
from jaxdpr.curves._bayes.kin import Kin
from jaxdpr.curves._bayes.staircase import SHORTEST_GAP, fit_staircase
from jaxdpr.curves._bayes.walk import (
    Message,
    Moments,
    Point,
    Stride,
    Strides,
    filter_up,
    smooth_down,
)


class Kind(enum.IntEnum):
    """A spline along one of the `Axes`, a staircase, or a spline about the typical curve."""

    PLAIN, LOG, EVENED, STAIRCASE, KIN = range(5)


class Model(NamedTuple):
    """A kind, its prior weight, and four standard deviations, in units of the curve's rise.

    Those are of a line's middle height and slope, and of the bends and the roughness about it.
    """

    kind: Kind
    weight: float
    height: float = 0.0
    slope: float = 0.0
    bend: float = 0.0
    rough: float = 0.0


# A row is a model on the linear scale and one on the curved. The figures here and in the modules
# beside this one were tuned together; docs/recommended.md says on what.
MODELS = (
    (Model(Kind.EVENED, 0.8, 1.2, 1.9, 30, 0.5), Model(Kind.EVENED, 0.9, 0.3, 1.0, 3.5, 0.07)),
    (Model(Kind.PLAIN, 7, 0.2, 0.4, 2.5, 0.1), Model(Kind.PLAIN, 24, 1.1, 0.7, 0.45, 0.008)),
    (Model(Kind.LOG, 1, 0.55, 0.22, 0.17, 0.015), Model(Kind.LOG, 12, 0.75, 0.45, 0.16, 0.008)),
    (Model(Kind.LOG, 11, 0.7, 0.35, 1.0, 0.017), Model(Kind.LOG, 1, 0.13, 0.3, 0.9, 0.008)),
    (Model(Kind.STAIRCASE, 17), Model(Kind.PLAIN, 2.5, 0.55, 0.55, 0.8, 0.003)),
    (Model(Kind.KIN, 0.2, bend=0.13, rough=0.015), Model(Kind.KIN, 0.2, bend=0.13, rough=0.015)),
    (Model(Kind.KIN, 5, bend=2.3, rough=0.04), Model(Kind.KIN, 0.6, bend=2.3, rough=0.04)),
)
MOST_FLEXIBLE = 0  # the row
SKETCH = Model(Kind.EVENED, 1, 0.6, 1.0, 0.8, 0.015)
SLOPE = 1.1  # what a line is expected to climb
FIRST_STEP = 0.8  # the standard deviation of its start
# The data also chose the typical curve and the spread about it, which flatters the evidence of the
# models that follow it. This much comes off its logarithm, on the linear and on the curved scale.
FLATTERY = (0.4, 0.8)
SMALL_FLEET = 7  # regions


class Models(NamedTuple):
    start: Point
    steps: Strides
    prior: Array
    log_correction: Array
    """What to add to the log evidence of each walk, to get that of its model."""
    is_kin: np.ndarray


@computed_once
def _gaps(axis: Array) -> Array:
    """The distance up to each level; zero for the first."""
    gaps = jnp.maximum(jnp.diff(axis, axis=0), SHORTEST_GAP)
    return jnp.concatenate([jnp.zeros_like(axis[:1]), gaps])


def smallness(regions: int) -> float:
    """One for a small fleet, and less as a larger one shows better what its regions share."""
    return min(1, SMALL_FLEET / regions)


def sketch(data: Message, axis: Array, extent: Extent) -> Moments:
    """A quick fit by one spline."""
    gaps, (height, slope, bend, rough) = _gaps(axis), (extent.rise * sd for sd in SKETCH[2:])

    def step(level: Array) -> Stride:
        gap = read(gaps, level)
        return Stride(jnp.zeros_like(gap), gap, gap * rough**2, gap * bend**2)

    start = Point.on_line(extent.middle, SLOPE * extent.rise, height, slope)
    filtered, _ = filter_up(start, step, data)
    return smooth_down(filtered, step, lambda here: Moments(here.height, here.variance))


def _staircase(data: Message, extent: Extent, gaps: Array) -> tuple[Point, Moments, Array]:
    """The start, the rises and the correction of a staircase whose jumps come at random."""
    zeros = jnp.zeros_like(extent.rise)
    start = Moments(extent.middle - extent.rise / 2, (FIRST_STEP * extent.rise) ** 2)
    sites, correction = fit_staircase(start, data, gaps[1:], extent.rise)
    rises = Moments(*(jnp.concatenate([zeros[None], x]) for x in sites))
    # A slope that never acts gives the staircase the form of the other models.
    return Point(start.mean, zeros, start.variance, zeros, zeros + 1), rises, correction


def build(data: Message, axes: Axes, own: Extent, kin: Kin | None) -> Models:
    """Every model for every region. Without `kin`, the models that need it are left out."""
    rows = np.array([row for row in MODELS if kin or row[0].kind != Kind.KIN])
    kinds, *figures = np.moveaxis(rows, -1, 0).reshape(
        -1, len(rows), 2, *(1,) * (own.rise.ndim - 1)
    )
    weight, *shares = (jnp.asarray(x, own.rise.dtype) for x in figures)
    is_staircase, is_kin = kinds == Kind.STAIRCASE, kinds == Kind.KIN
    gaps = {Kind(kind): _gaps(axis) for kind, axis in enumerate(axes)}
    linear = Message(*(x[:, :1] for x in data)), Extent(*(x[:1] for x in own))
    bottom, rises, correction = _staircase(*linear, gaps[Kind.EVENED])
    drifts = {Kind.STAIRCASE: rises.mean}

    prior = [own.middle[None], SLOPE * own.rise[None], *(own.rise[None] * x for x in shares)]
    if kin:
        curve, (bend, rough) = kin.curve, (kin.rise[None] * x for x in shares[2:])
        # What is not known of the typical curve counts as roughness about it.
        rough = jnp.sqrt(rough**2 + total(curve.variance)[None] / len(curve.mean))
        near_typical = [
            curve.mean[:1],
            0 * bend,
            kin.height_sd[None],
            kin.slope_sd[None],
            bend,
            rough,
        ]
        prior = [jnp.where(is_kin, a, b) for a, b in zip(near_typical, prior, strict=True)]
        gaps[Kind.KIN] = _gaps(kin.axis)
        drifts[Kind.KIN] = jnp.diff(curve.mean, axis=0, prepend=curve.mean[:1])
    *line, bend, rough = computed_once(jnp.broadcast_arrays)(*prior)
    start = jax.tree.map(
        lambda a, b: jnp.where(is_staircase, a[None], b), bottom, Point.on_line(*line)
    )

    def step(level: Array) -> Stride:
        def of_each_model(by_kind: dict[Kind, Array]) -> Array:
            chosen = jnp.zeros_like(bend)
            for kind, values in by_kind.items():
                chosen = jnp.where(kinds == kind, read(values, level)[None], chosen)
            return chosen

        gap, jump = of_each_model(gaps), of_each_model({Kind.STAIRCASE: rises.variance})
        return Stride(of_each_model(drifts), gap, jump + gap * rough**2, gap * bend**2)

    flattery = is_kin * np.reshape(FLATTERY, kinds.shape[1:]) * smallness(own.rise.shape[1])
    correction = jnp.where(is_staircase, correction[None], -flattery.astype(correction.dtype))
    return Models(start, step, weight / float(figures[0].sum()), correction, is_kin)
