"""Rules that adapt the stepsize to whether successive errors e = y − m keep their sign."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxdpr._numbers import checks
from jaxdpr.stepsizes._arithmetic import Values, product, ratio
from jaxdpr.stepsizes._rule import Known, Rule, Step

Pair = tuple[Array, Array]


class Kesten(Rule):
    """The rule of Kesten (1958), which shrinks the stepsize only when the error changes sign.

        a = scale/(scale + K − 1)

    K is n for the first two steps, and then grows by one at each change of sign. A larger `scale`
    makes the stepsize fall more slowly.
    """

    scale: float = checks.field(checks.positive, default=10.0)

    def start(self, known: Known, zeros: Values) -> Pair:
        return zeros.astype(jnp.int32), zeros

    def choose(self, memory: Pair, step: Step) -> tuple[Values, Pair]:
        changes, last_sign = memory
        sign = jnp.sign(step.error)
        changes = jnp.where((step.n <= 2) | (sign * last_sign < 0), changes + 1, changes)
        return self.scale / (self.scale + (changes - 1).astype(sign.dtype)), (changes, sign)


class TriggLeach(Rule):
    """The rule of Trigg and Leach (1967): a = |smoothed e| / smoothed |e|, for the errors e.

    Both averages are exponential, with the stepsize `smoothing`. While every error has been zero, a
    = 1.
    """

    smoothing: float = checks.field(checks.within, 0, 1, "(]", default=0.1)

    def start(self, known: Known, zeros: Values) -> Pair:
        return zeros, zeros

    def choose(self, memory: Pair, step: Step) -> tuple[Values, Pair]:
        mean, size = memory
        mean += self.smoothing * (step.error - mean)
        size += self.smoothing * (jnp.abs(step.error) - size)
        return jnp.where(size == 0, 1, jnp.minimum(ratio(jnp.abs(mean), size), 1)), (mean, size)


class LearnedStepsize(Rule):
    """The base class of rules that learn their stepsize by gradient steps, within [floor, 1].

    Attributes:
        rate: How fast it learns, in units of 1/y². These rules are not scale-free.
        first: The stepsize to start from.
        floor: The smallest stepsize.
    """

    rate: float = checks.field(checks.non_negative, default=0.01)
    first: float = checks.field(checks.within, 0, 1, "(]", default=0.5)
    floor: float = checks.field(checks.within, 0, 1, "(]", default=0.001)

    def start(self, known: Known, zeros: Values) -> Pair:
        """The stepsize, and a trace of past errors."""
        return zeros + self.first, zeros

    def _push(self, step: Step, trace: Values) -> Values:
        """rate·e·trace."""
        return product(self.rate, step.error, trace)  # type: ignore[arg-type]

    def _grown(self, stepsize: Values, log_factor: Values) -> Values:
        return jnp.clip(stepsize * jnp.exp(jnp.minimum(log_factor, 80)), self.floor, 1)


class Saridis(LearnedStepsize):
    """Saridis's rule in Mirozahmedov's form, which raises the stepsize when errors agree in sign.

        a ← a·exp((rate·eₙeₙ₋₁ − decay)·a),   from the second step on

    Attributes:
        rate: The weight of the product of the last two errors, in units of 1/y².
        first: The stepsize to start from.
        floor: The smallest stepsize. The largest is one.
        decay: How fast the stepsize falls while the errors are uncorrelated.
    """

    decay: float = checks.field(checks.non_negative, default=0.1)

    def choose(self, memory: Pair, step: Step) -> tuple[Values, Pair]:
        stepsize, last_error = memory
        log_factor = (self._push(step, last_error) - self.decay) * stepsize
        stepsize = self._grown(stepsize, jnp.where(step.n == 1, 0, log_factor))
        return stepsize, (stepsize, step.error)


class Benveniste(LearnedStepsize):
    """The gradient-adaptive rule (Benveniste et al. 1990), which descends the squared error e².

        aₙ = aₙ₋₁ + rate·ψe,   then ψ ← (1 − aₙ₋₁)ψ + e

    Attributes:
        rate: How fast the stepsize adapts, in units of 1/y².
        first: The stepsize to start from.
        floor: The smallest stepsize. The largest is one.
    """

    rate: float = checks.field(checks.non_negative, default=0.001)

    def choose(self, memory: Pair, step: Step) -> tuple[Values, Pair]:
        last, psi = memory
        stepsize = jnp.clip(last + self._push(step, psi), self.floor, 1)
        return stepsize, (stepsize, (1 - last) * psi + step.error)


class IDBD(LearnedStepsize):
    """Incremental delta-bar-delta (Sutton 1992), which takes gradient steps in log a.

        log a += rate·eh,   then h ← (1 − a)h + ae,   for the error e

    Attributes:
        rate: How fast the stepsize adapts, in units of 1/y².
        first: The stepsize to start from.
        floor: The smallest stepsize. The largest is one.
    """

    def choose(self, memory: Pair, step: Step) -> tuple[Values, Pair]:
        stepsize, h = memory
        stepsize = self._grown(stepsize, self._push(step, h))
        return stepsize, (stepsize, h + stepsize * (step.error - h))
