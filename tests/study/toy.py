"""The smallest family, written as a user would: estimate a constant by a shrunken mean."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jaxdpr as jd
from jaxdpr._numbers import checks


class Constant(jd.Problem):
    value: float = 3.0
    sigma: float = 2.0

    def __check_init__(self):
        checks.positive("sigma", self.sigma)

    def observe(self, world, action, noise, n):
        return world, self.value + self.sigma * noise

    def metrics(self, world, estimate):
        return {"error": estimate - self.value}


class Totals(eqx.Module):
    total: jax.Array
    count: jax.Array
    last: jax.Array


class Mean(jd.Method):
    def init(self, key, known):
        return Totals(jnp.zeros(()), jnp.zeros(()), jnp.zeros(()))

    def tell(self, key, state, action, y, n):
        return Totals(state.total + y, state.count + 1, y)

    def estimate(self, state):
        return state.total / state.count


class Shrunken(Mean):
    strength: float = 1.0
    every: int = 1

    def tell(self, key, state, action, y, n):
        told = super().tell(key, state, action, y, n)
        return jax.lax.cond(n % self.every == 0, lambda: told, lambda: state)

    def estimate(self, state):
        return state.total / (state.count + self.strength)

    def diagnostics(self, state):
        return {"count": state.count.astype(int)}


def run(problem=None, method=None, **options):
    options = {"steps": 100, "paths": 16, "progress": False} | options
    return jd.run(problem or Constant(), Mean() if method is None else method, **options)
