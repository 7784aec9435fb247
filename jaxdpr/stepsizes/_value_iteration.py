"""Approximate value iteration, where each observation is built on the estimate so far."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method, Problem
from jaxdpr._xla.random_bits import standard_normal
from jaxdpr._xla.reductions import sum_all
from jaxdpr.stepsizes._arithmetic import Values
from jaxdpr.stepsizes._rule import Known, Visit
from jaxdpr.stepsizes._tracking import errors

ActionValues = Float[Array, "state action"]


class OneState(Problem):
    """The problem of approximate value iteration with a single state.

    Each observation is N(reward, sigma²) + discount·estimate, and the estimate starts at `initial`.
    It records `error` and `squared_error` against the true value, reward/(1 − discount).
    """

    reward: float = checks.field(checks.finite, default=1.0)
    discount: float = checks.field(checks.within, 0, 1, "[)", default=0.9)
    sigma: float = checks.field(checks.non_negative, default=1.0)
    initial: float = checks.field(checks.finite, default=0.0)

    def known(self, steps: int) -> Known:
        return Known(steps, self.initial, self.sigma, self.discount)

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        return _magnitudes(self, self.reward, steps)

    def observe(
        self, world: None, action: Values, noise: Values, n: Int[Array, ""]
    ) -> tuple[None, Values]:
        return None, self.reward + self.sigma * noise + self.discount * action

    def metrics(self, world: None, estimate: Values) -> dict[str, Array]:
        return errors(estimate, jnp.asarray(self.reward / (1 - self.discount)))


class Transition(NamedTuple):
    state: Int[Array, "..."]
    action: Int[Array, "..."]
    reward: Values
    next_state: Int[Array, "..."]


class FiniteMDP(Problem):
    """The problem of learning the action values Q of a Markov decision process in a lookup table.

    Each step draws a state and an action uniformly, and observes the reward, with N(0, sigma²)
    noise, plus discount·max Q(next state). Records `squared_error`, the mean over the table, and
    `policy_loss`, the value that acting greedily on the table loses, as a mean over the states.

    Attributes:
        transitions: Probabilities, indexed by state, action and next state.
        rewards: Means, indexed by state and action.
        discount: The discount factor, in [0, 1).
        sigma: The standard deviation of a reward.
        initial: The value at which every entry of the table starts.
    """

    transitions: Float[Array, "state action state"] = checks.field(checks.non_negative, ndim=3)
    rewards: ActionValues = checks.field(checks.finite, ndim=2)
    discount: float = checks.field(checks.within, 0, 1, "[)", default=0.9)
    sigma: float = checks.field(checks.non_negative, default=1.0)
    initial: float = checks.field(checks.finite, default=0.0)

    def __check_init__(self) -> None:
        if self.transitions.shape != (shape := (*self.rewards.shape, len(self.rewards))):
            raise ValueError(
                f"transitions must have shape (state, action, next state) = {shape} to match "
                f"rewards, got {self.transitions.shape}"
            )
        if not checks.is_traced(self.transitions):
            totals = self.transitions.sum(axis=-1)
            state, action = np.unravel_index(np.abs(totals - 1).argmax(), totals.shape)
            if abs((total := totals[state, action]) - 1) > 1e-6:
                raise ValueError(f"transitions[{state}, {action}] must sum to 1, got {total:.7g}")

    @classmethod
    def random(cls, states: int = 10, actions: int = 3, seed: int = 0, **settings: float) -> Self:
        """A random process: rewards uniform on (0, 2), and a few likely next states per action."""
        checks.integer("states", states)
        checks.integer("actions", actions)
        rng = np.random.default_rng(seed)
        transitions = rng.dirichlet(np.full(states, 2 / states), (states, actions))
        return cls(transitions, rng.uniform(0, 2, (states, actions)), **settings)  # type: ignore[arg-type]

    def optimal_values(self) -> ActionValues:
        """The optimal action values Q*, found by policy iteration."""

        def improve(carry: tuple[Array, ActionValues]) -> tuple[Array, ActionValues]:
            _, q = carry
            ahead = jnp.matmul(self.transitions, self._greedy_values(q), precision="highest")
            return _mean(q), self.rewards + self.discount * ahead

        first = improve((jnp.zeros(()), jnp.asarray(self.rewards)))[1]
        start = jnp.asarray(-jnp.inf, float), first
        return lax.while_loop(lambda carry: _mean(carry[1]) > carry[0], improve, start)[1]

    def _greedy_values(self, q: ActionValues) -> Float[Array, " state"]:
        """The true value, in each state, of always taking the action that `q` ranks first."""
        chosen = jnp.arange(len(q)), q.argmax(axis=1)
        system = jnp.eye(len(q)) - self.discount * jnp.asarray(self.transitions)[chosen]
        return jnp.linalg.solve(system, jnp.asarray(self.rewards)[chosen])

    def known(self, steps: int) -> Known:
        initial = jnp.full(self.rewards.shape, self.initial, float)
        return Known(steps, initial, self.sigma, self.discount)

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        return _magnitudes(self, self.rewards, steps / self.rewards.size)

    def init(self, key: PRNGKeyArray) -> ActionValues:
        return self.optimal_values()

    def noise(self, key: PRNGKeyArray, steps: int) -> Transition:
        entry_key, reward_key, next_key = jax.random.split(key, 3)
        flat = jax.random.randint(entry_key, (steps,), 0, self.rewards.size, jnp.int32)
        entry = jnp.divmod(flat, self.rewards.shape[1])
        reward = jnp.asarray(self.rewards)[entry] + self.sigma * standard_normal(
            reward_key, (steps,)
        )
        cumulative = jnp.cumsum(self.transitions, axis=-1)[entry][:, :-1]
        passed = cumulative <= jax.random.uniform(next_key, (steps, 1))
        return Transition(*entry, reward, passed.sum(axis=1, dtype=jnp.int32))

    def observe(
        self, world: ActionValues, action: ActionValues, noise: Transition, n: Int[Array, ""]
    ) -> tuple[ActionValues, Visit]:
        target = noise.reward + self.discount * action[noise.next_state].max()
        return world, Visit((noise.state, noise.action), target)

    def metrics(self, world: ActionValues, estimate: ActionValues) -> dict[str, Array]:
        return {
            "squared_error": _mean(jnp.square(estimate - world)),
            "policy_loss": _mean(self._greedy_values(world) - self._greedy_values(estimate)),
        }


def _magnitudes(problem: OneState | FiniteMDP, rewards: Any, visits: float) -> tuple[Any, Any]:
    value = np.abs(rewards).max() / (1 - problem.discount)
    return max(value, abs(problem.initial)), problem.sigma / np.sqrt(max(visits, 1))


def _mean(values: Values) -> Values:
    return sum_all(values) / values.size
