"""DP-R&R as a plain NumPy loop over lists, sharing no code with the package."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import softmax


class PlainDPRR:
    def __init__(self, method, prior, sigma, increasing):
        self.method, self.sigma, self.increasing = method, sigma, increasing
        self.pool = [np.array(curve, float) for curve in prior]
        self.serial = list(range(len(prior)))
        self.candidates = set(range(method.num_candidates))
        self.count, self.total = np.zeros((2, len(prior[0])))

    @property
    def mean(self):
        return self.total / np.maximum(self.count, 1)

    def loglik(self, indices):
        errors = np.array([self.pool[i] for i in indices]) - self.mean
        return -(self.count * errors**2).sum(axis=1) / (2 * self.sigma**2)

    def distances(self):
        weight = self.count if self.method.weighted_distance else self.count > 0
        return (weight * (np.array(self.pool) - self.mean) ** 2).sum(axis=1)

    def posterior(self):
        indices = sorted(self.candidates)
        return dict(zip(indices, softmax(self.loglik(indices)), strict=True))

    def estimate(self):
        return sum(p * self.pool[i] for i, p in self.posterior().items())

    def unlikely(self):
        return [i for i, p in self.posterior().items() if p <= self.method.resample_floor]

    def tell(self, level, y, n, gumbels):
        """`gumbels[r, s]` serves the curve with serial number s in resampling r of this step."""
        method = self.method
        self.count[level] += 1
        self.total[level] += y
        if n % getattr(method, "regenerate_every", np.inf) == 0:
            self.regenerate(method.regenerate_threshold * method.regenerate_decay**n)
        for repeat in range(method.resample_limit):
            scheduled = repeat == 0 and method.resample_every and n % method.resample_every == 0
            share = len(self.unlikely()) / method.num_candidates
            if not scheduled and share < (method.resample_share or np.inf):
                break
            self.resample(gumbels[repeat])

    def regenerate(self, threshold):
        seen = np.flatnonzero(self.count)
        fit = isotonic_regression(
            self.mean[seen], weights=self.count[seen], increasing=self.increasing
        ).x
        fit = np.interp(np.arange(len(self.count)), seen, fit)
        if min(np.mean((curve - fit) ** 2) for curve in self.pool) < threshold:
            return
        self.serial.append(self.serial[-1] + 1)
        if len(self.pool) == self.method.pool_capacity:
            distance = self.distances()
            others = set(range(len(self.pool))) - self.candidates
            evicted = max(others, key=lambda i: (distance[i], i))
            del self.pool[evicted], self.serial[evicted]
            self.candidates = {i - (i > evicted) for i in self.candidates}
        self.pool.append(fit)

    def resample(self, gumbels):
        size = self.method.shortlist
        worst_first = sorted(self.candidates, key=lambda i: (self.loglik([i])[0], -i))
        dropped = worst_first[: np.clip(len(self.unlikely()), 1, size - 1)]
        self.candidates -= set(dropped)
        nearest = np.argsort(self.distances(), kind="stable").tolist()
        shortlist = [i for i in nearest if i not in self.candidates][:size]
        lottery = self.loglik(shortlist) + gumbels[[self.serial[i] for i in shortlist]]
        self.candidates |= {shortlist[i] for i in np.argsort(-lottery)[: len(dropped)]}
