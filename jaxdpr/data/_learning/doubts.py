"""Tests of a table against what the user stated: that y rises, or falls, with x."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import fdtrc

from jaxdpr.curves._noise.model import LEAST_FREEDOM
from jaxdpr.data._learning.deciding import Fitted
from jaxdpr.data._learning.places import Places

CLEAR_TREND = 2.0  # standard errors
MISFIT_BELOW = 0.001  # the p-value at which the data are said not to be monotone


def noise_is_shown(fitted: Fitted) -> Bool[np.ndarray, " group"]:
    return np.asarray(fitted.noise.freedom)[:, 0] >= LEAST_FREEDOM


def trend(places: Places, fitted: Fitted) -> Float[np.ndarray, " group"]:
    """The slope of the means against the rank of their level, in standard errors.

    Where the noise is unknown, any slope other than zero counts as a clear trend.
    """
    weight, measured = places.weight, places.weight > 0
    rank = np.cumsum(measured, 1)
    rank = rank - (weight * rank).sum(1, keepdims=True) / np.maximum(weight.sum(1), 1e-300)[:, None]
    first = np.take_along_axis(places.mean, measured.argmax(1)[:, None], 1)
    rise = (weight * rank * (places.mean - first)).sum(1)
    error = np.sqrt((weight * (rank * fitted.noise.sigma) ** 2).sum(1)) * noise_is_shown(fitted)
    return np.divide(rise, error, out=np.sign(rise) * 2.0 * CLEAR_TREND, where=error > 0)


def is_bent(places: Places, fitted: Fitted) -> Bool[np.ndarray, " group"]:
    """Whether the means stray from the monotone fit by more than their noise allows."""
    miss = np.where(places.weight > 0, places.mean - fitted.estimate, 0) / fitted.noise.sigma
    freedom = np.maximum((places.weight > 0).sum(1) - 1, 1)
    ratio = (places.weight * miss**2).sum(1) / freedom
    chance = fdtrc(freedom, np.clip(fitted.noise.freedom[:, 0], 1, 1e9), ratio)
    return noise_is_shown(fitted) & (chance < MISFIT_BELOW)
