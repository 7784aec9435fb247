"""An interval for a root under AR(1) errors that also covers on a short run.

A short run says little of the correlation ρ, and an estimate of it is too low. So the regression is
fitted by generalised least squares at every ρ of a grid, and those fits are averaged by their
restricted likelihood. Given ρ, the mean at any level has Student's distribution.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax, stdtr

# Evenly spaced in arcsin ρ, so that equal weights would be Jeffreys's prior. Ours has a little less
# near one, which narrows the intervals and still covers at ρ = 0.9 with twelve rows.
CORRELATIONS = np.sin(np.pi / 2 * (np.arange(-40, 100) + 0.5) / 100)
LOG_PRIOR = np.log1p(-(CORRELATIONS**2)) / 8


class Fits(NamedTuple):
    """A linear regression at each of `CORRELATIONS`, with the probability of each."""

    chances: Float[np.ndarray, " rho"]
    coefficients: Float[np.ndarray, "rho d"]
    covariances: Float[np.ndarray, "rho d d"]
    freedom: int

    def chance_above(self, regressors: Float[np.ndarray, "point d"], value: Any) -> np.ndarray:
        """The probability that the mean response at each point exceeds `value`."""
        variances = np.einsum("pi,rij,pj->rp", regressors, self.covariances, regressors)
        z = (self.coefficients @ regressors.T - value) / np.sqrt(np.maximum(variances, 1e-300))
        return self.chances @ stdtr(self.freedom, z)


def fit_over_correlations(
    regressors: Float[np.ndarray, "row d"], responses: Float[np.ndarray, " row"]
) -> Fits:
    """Fit rows that are in order of time. There must be more rows than regressors."""
    rows, rho = np.column_stack([regressors, responses]), CORRELATIONS[:, None, None]
    lagged = rows[1:].T @ rows[:-1]
    products = rows.T @ rows - rho * (lagged + lagged.T) + rho**2 * (rows[1:-1].T @ rows[1:-1])
    information, moments = products[:, :-1, :-1], products[:, :-1, -1]
    inverse = np.linalg.inv(information)
    coefficients = np.einsum("rij,rj->ri", inverse, moments)
    squares = products[:, -1, -1] - (coefficients * moments).sum(1)
    squares = np.maximum(squares, 1e-14 * products[:, -1, -1] + 1e-300)
    freedom = len(rows) - regressors.shape[1]
    logs = (
        np.log1p(-(CORRELATIONS**2)) - np.linalg.slogdet(information)[1] - freedom * np.log(squares)
    )
    covariances = inverse * (squares / freedom)[:, None, None]
    return Fits(softmax(logs / 2 + LOG_PRIOR), coefficients, covariances, freedom)
