"""Each rule as a plain float64 loop, written as its equations are. A rule is a generator that is
sent (error, estimate) and yields the stepsize."""

import itertools
import math

import numpy as np


def smooth(rule, observations, initial=None):
    estimate = observations[0] if initial is None else initial
    next(rule)
    rows = []
    for y in observations:
        stepsize = rule.send((y - estimate, estimate))
        estimate += stepsize * (y - estimate)
        rows.append((estimate, stepsize))
    return np.transpose(rows)


def schedule(formula):
    yield
    for n in itertools.count(1):
        yield formula(n)


def mcclain(target):
    yield
    a = 1.0
    while True:
        yield a
        a = a / (1 + a - target)


def bakf(inner, sigma=None):
    next(inner)
    b = d = lam = 0.0
    seen = yield
    for n in itertools.count(1):
        e, nu = seen[0], inner.send(seen)
        nu = 1 if n == 1 else nu
        b, d = b + nu * (e - b), d + nu * (e * e - d)
        if sigma is None:
            a = (lam + (min(b * b / d, 1) if d else 0)) / (1 + lam)
        else:
            a = 1 - sigma**2 / ((1 + lam) * sigma**2 + b * b)
        a = 1 if n == 1 else a
        lam = a * a + (1 - a) ** 2 * lam
        seen = yield a


def oracle(signal, sigma):
    yield
    zeta = lam = 0.0
    for k in itertools.count(1):
        r = lam + (signal(k) - zeta) ** 2 / sigma**2
        a = 1 if k == 1 else r / (1 + r)
        zeta, lam = zeta + a * (signal(k) - zeta), a * a + (1 - a) ** 2 * lam
        yield a


def kalman(sigma, q=None):
    e, _ = yield
    b, p = 0.0, 1e30
    for n in itertools.count(1):
        a = p / (p + sigma**2)
        b += (e - b) / n
        p = p * sigma**2 / (p + sigma**2) + (b * b if q is None else q)
        e, _ = yield a


def kesten(scale):
    e, _ = yield
    changes = last = 0
    for n in itertools.count(1):
        changes, last = n if n <= 2 else changes + (e * last < 0), e
        e, _ = yield scale / (scale + changes - 1)


def trigg_leach(nu):
    e, _ = yield
    mean = size = 0.0
    while True:
        mean, size = (1 - nu) * mean + nu * e, (1 - nu) * size + nu * abs(e)
        e, _ = yield abs(mean) / size if size else 1


def saridis(c, delta, a, floor):
    last, _ = yield
    e, _ = yield a
    while True:
        a, last = np.clip(a * math.exp((c * e * last - delta) * a), floor, 1), e
        e, _ = yield a


def benveniste(mu, a, floor):
    e, _ = yield
    psi = 0.0
    while True:
        a, psi = np.clip(a + mu * psi * e, floor, 1), (1 - a) * psi + e
        e, _ = yield a


def idbd(mu, first, floor):
    e, _ = yield
    b, h = math.log(first), 0.0
    while True:
        b = np.clip(b + mu * e * h, math.log(floor), 0)
        a = math.exp(b)
        h = h * max(0, 1 - a) + a * e
        e, _ = yield a


def osavi(gamma, known=None):
    e, m = yield
    g, a, lam, delta = 1 - gamma, 1.0, 1.0, 1.0
    c, variance = e + m - gamma * m, 0.0
    while True:
        e, m = yield a
        surprise = e + m - gamma * m - c
        c, variance = c + 0.2 * surprise, 0.8 * variance + 0.2 * surprise**2
        c, variance = known or (c, variance)
        s = (1 - g * delta) ** 2 * c**2
        a = (g * lam * variance + s) / (g * g * lam * variance + s + variance)
        lam, delta = a * a + (1 - g * a) ** 2 * lam, a + (1 - g * a) * delta


def filter_mixture():
    """With matrices, in the units of the data, and with the levels themselves."""
    from jaxdpr.stepsizes._rules import mixture as own

    gain, weight, entry, fades, slope, bend = np.array(own.KINDS).T
    move = np.array([[1.0, 1], [0, 1]])
    e, m = yield
    states, v, size, mean_gain = np.outer(gain * 0 + m + e, [1, 0]), 0.0, 0.0, 1.0
    covariances = np.array([np.diag(x) for x in zip(1 - gain, slope**2, strict=True)])
    (e, m), recent = (yield 1), 0.0
    for n in itertools.count(2):
        g, chance, per_v = gain * n ** (-fades / 4), own.SWITCHING * mean_gain**1.5, v and 1 / v
        mean = weight @ states[:, 0]
        spread = weight @ (covariances[:, 0, 0] + (states[:, 0] - mean) ** 2 * per_v)
        weight = (1 - chance) * weight + chance * entry
        for j, new in enumerate(chance * entry / weight):
            apart = states[j] - [mean, 0]
            mixed = (1 - new) * (covariances[j] + new * np.outer(apart, apart) * per_v)
            mixed += np.diag([new * spread, new * slope[j] ** 2 + bend[j] ** 2])
            states[j] = move @ (states[j] - new * apart)
            covariances[j] = move @ mixed @ move.T + np.diag([g[j] ** 2, 0])
        f, miss = covariances[:, 0, 0] + 1 - g, m + e - states[:, 0]
        k, z, share = covariances[:, 0] / f[:, None], miss**2 / f, 1 / min(n - 1, own.MEMORY)
        weight *= f**-0.5 * (1 + z / (own.FREEDOM * (v + share * z.min()))) ** -own.POWER
        weight /= weight.sum()
        states += k * miss[:, None]
        covariances -= k[:, :, None] * covariances[:, None, 0]
        cap = max(own.SURPRISE * v, own.REPEAT * size**2) if v else math.inf
        miss, size = min(weight @ z, cap), max(abs(e), own.FADING * size)
        recent += max(share, own.LATELY) * (miss - recent)
        v = min(v + share * (miss - v), own.CALM * recent)
        mean_gain = weight @ k[:, 0]
        e, m = yield np.clip((weight @ states[:, 0] - m) / e, 0, 1)
