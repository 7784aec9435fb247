"""A curve, or the curves of a fleet, to be learnt from noisy measurements."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._protocol import Problem
from jaxdpr._xla.random_bits import ordinary_key
from jaxdpr._xla.reductions import sum_of_squares
from jaxdpr.curves._decisions.objectives import Decision, FleetCost, Objective, as_tuples
from jaxdpr.curves._known import Known

Truth = Float[ArrayLike, "*region level"] | Callable[[PRNGKeyArray], Float[Array, "*region level"]]
Sampler = Callable[[PRNGKeyArray, tuple[int, ...]], Array]


class _Curves(Problem):
    """The base class of `NoisyCurve` and `Fleet`."""

    truth: Truth = eqx.field(converter=checks.real)
    sigma: float = eqx.field(converter=checks.real)

    if TYPE_CHECKING:  # stored or computed; mypy would take an `AbstractVar` for a field

        @property
        def noise_sampler(self) -> Sampler | None: ...
        @property
        def direction(self) -> bool: ...
        @property
        def objective(self) -> Objective | None: ...

    def _check(self, ndim: int, form: str) -> None:
        if not callable(self.truth):
            checks.finite("truth", self.truth, ndim=ndim)
        elif len(shape := self.shape) != ndim:
            raise ValueError(f"truth must return {form}, got shape {shape}")
        checks.positive("sigma", self.sigma)
        if self.noise_sampler is not None:
            checks.instance("noise_sampler", self.noise_sampler, Callable)  # type: ignore[arg-type]
        if self.objective is not None:
            checks.instance("objective", self.objective, Objective)
            self.objective.check(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        if callable(self.truth):
            return jax.eval_shape(lambda: self.init(jax.random.key(0))).shape
        return np.shape(self.truth)

    def known(self, steps: int) -> Known:
        regions, levels = self.shape[0] if len(self.shape) == 2 else None, self.shape[-1]
        if not callable(self.truth) and not checks.is_traced(self):
            _check_resolution(np.asarray(self.truth), self.sigma, steps)
        return Known(levels, self.direction, self.sigma, steps, regions, self.objective)

    def init(self, key: PRNGKeyArray) -> Float[Array, "*region level"]:
        return jnp.asarray(self.truth(key) if callable(self.truth) else self.truth, float)

    def noise(self, key: PRNGKeyArray, steps: int) -> Float[Array, " step"]:
        if self.noise_sampler is None:
            return super().noise(key, steps)
        noise = jnp.asarray(self.noise_sampler(ordinary_key(key), (steps,)), float)
        if noise.shape != (steps,):
            raise ValueError(
                f"noise_sampler was asked for shape {(steps,)}, and gave {noise.shape}"
            )
        return noise

    def observe(
        self, world: Array, action: Int[Array, ""], noise: Array, n: Array
    ) -> tuple[Array, Array]:
        # A level that does not exist gives NaN, which is reported, and never another level's value.
        value = world.ravel().at[action].get(mode="fill", wrap_negative_indices=False)
        return world, value + self.sigma * noise

    def metrics(self, world: Array, estimate: Array) -> dict[str, Array]:
        if estimate.shape != world.shape:
            raise ValueError(
                f"the estimate has shape {estimate.shape}, and the truth {world.shape}"
            )
        scores = {"mse": sum_of_squares(estimate - world) / world.size}
        if isinstance(decision := self.objective, Decision):
            scores["opportunity_cost"] = decision.opportunity_cost(world, estimate, self.direction)
        return scores


class NoisyCurve(_Curves):
    """The problem of learning one monotone curve μ, where measuring level x gives μ(x) + σε.

    It records "mse", the mean of (estimate − μ)² over the levels.

    Attributes:
        truth: The curve μ, or a function from a key to one, which is drawn per path.
        sigma: The scale σ of the noise.
        increasing: The direction that methods are told. By default, that of a monotone truth.
        noise_sampler: A function `(key, shape)` that draws ε; standard normal by default.
        objective: What policies measure for. A `Price` or `Target` adds "opportunity_cost".
    """

    increasing: bool | None = eqx.field(default=None, static=True)
    noise_sampler: Sampler | None = None
    objective: Objective | None = None
    direction: bool = eqx.field(init=False, static=True, repr=False)

    def __post_init__(self) -> None:
        self._check(1, "one curve")
        if self.increasing is not None:
            checks.boolean("increasing", self.increasing)
        given = self.increasing
        self.direction = _direction_of(self.truth) if given is None else bool(given)


class Fleet(_Curves):
    """The problem of sharing a budget between regions, each with an unknown cost curve.

    A measurement of one place gives its cost plus σε. Level m, counted from zero, takes m + 1 units
    of the budget.

    Records "mse" and "opportunity_cost": the true cost of the allocation that looks best, minus
    the true optimum.

    Attributes:
        truth: Regions × levels, or a function from a key to that, which is drawn per path.
        sigma: The scale σ of the noise.
        budget: The units to share out. All of them are used.
        least: The fewest units that a region may get: one number, or one a region.
        most: The most units, likewise.
        increasing: False for costs that fall; True for benefits that rise, whose sum is maximised.
        noise_sampler: A function `(key, shape)` that draws ε; standard normal by default.
    """

    budget: int = eqx.field(static=True, converter=as_tuples)
    least: Any = eqx.field(default=None, static=True, converter=as_tuples)
    most: Any = eqx.field(default=None, static=True, converter=as_tuples)
    increasing: bool = checks.field(checks.boolean, default=False, static=True)
    noise_sampler: Sampler | None = None

    def __check_init__(self) -> None:
        self._check(2, "regions × levels")
        if isinstance(self.truth, np.ndarray):
            rises = (self.truth[:, -1] - self.truth[:, 0]) * (1 if self.increasing else -1)
            if (rises < 0).all():
                raise ValueError(
                    f"every curve of truth runs against increasing={self.increasing}: a fleet has "
                    "costs that fall, or with increasing=True benefits that rise"
                )

    @property
    def direction(self) -> bool:
        return bool(self.increasing)

    @property
    def objective(self) -> FleetCost:
        return FleetCost(self.budget, self.least, self.most)


def _direction_of(truth: Any) -> bool:
    if not callable(truth) and not checks.is_traced(truth):
        for increasing, rises in ((True, np.diff(truth)), (False, -np.diff(truth))):
            if (rises >= 0).all():
                return increasing
    raise ValueError(
        "give increasing=True or False: it can only be read off a fixed, monotone truth"
    )


def _check_resolution(truth: np.ndarray, sigma: float, steps: int) -> None:
    """Refuse a study whose errors would be lost in the rounding of a large offset."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    offset, standard_error = np.abs(truth).min(), sigma * np.sqrt(truth.size / steps)
    spacing = np.finfo(dtype).eps * offset
    if spacing > standard_error / 3 and offset > 100 * max(np.ptp(truth), sigma):
        raise ValueError(
            f"truth lies near {offset:g}, where {dtype.name} is too coarse for errors of about "
            f"{standard_error:.2g}. Subtract the offset from truth and prior"
            + (", or turn on jax_enable_x64." if dtype == np.float32 else ".")
        )
