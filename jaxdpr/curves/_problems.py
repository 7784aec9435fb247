"""A curve, or the curves of a fleet, to be learnt from noisy measurements."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method, Problem
from jaxdpr._xla.random_bits import ordinary_key
from jaxdpr._xla.reductions import sum_of_squares
from jaxdpr._xla.tracing.fresh import fresh_jit
from jaxdpr.curves._decisions.objectives import (
    Best,
    Decision,
    FleetCost,
    Objective,
    Price,
    as_tuples,
)
from jaxdpr.curves._known import Known
from jaxdpr.curves._noise.outcomes import Outcome, Recorded, measure, step_keys
from jaxdpr.curves._shapes import Monotone, Shape, Surface

Truth = Float[ArrayLike, "*region level"] | Callable[[PRNGKeyArray], Float[Array, "*region level"]]
Sampler = Callable[[PRNGKeyArray, tuple[int, ...]], Array]


class _Curves(Problem):
    """The base class of `NoisyCurve` and `Fleet`."""

    truth: Truth = eqx.field(converter=checks.real)
    sigma: Any = eqx.field(default=None, converter=checks.real)
    outcome: Outcome | None = eqx.field(default=None, kw_only=True)
    positions: Float[ArrayLike, "*region level"] | None = eqx.field(
        default=None, converter=checks.real, kw_only=True
    )
    measurable: Bool[ArrayLike, "*region level"] | None = eqx.field(
        default=None, converter=lambda x: x if x is None else np.asarray(x), kw_only=True
    )
    shaped: Shape | None = eqx.field(default=None, kw_only=True)
    recorded: Recorded | None = eqx.field(default=None, kw_only=True)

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
        self._check_noise()
        _check_layout(self.positions, self.measurable, self.shape)
        if self.objective is not None:
            checks.instance("objective", self.objective, Objective)
            self.objective.check(self.shape)
        if self.shaped is not None:
            checks.instance("shaped", self.shaped, Shape)
            self.shaped.check(self.shape)
            self.shaped.check_objective(self.objective)

    def _check_noise(self) -> None:
        if self.noise_sampler is not None:
            checks.instance("noise_sampler", self.noise_sampler, Callable)  # type: ignore[arg-type]
        if self.outcome is None and self.recorded is None:
            if self.sigma is None:
                raise TypeError(
                    "give sigma, the scale of the noise, or outcome=Binomial() or Poisson()"
                )
            checks.positive("sigma", self.sigma, ndim=None)
            checks.one_a_place("sigma", self.sigma, self.shape)
        elif self.sigma is not None or self.noise_sampler is not None:
            raise ValueError(
                "an outcome or recorded runs set the noise: give no sigma or noise_sampler"
            )
        if self.outcome is not None:
            checks.instance("outcome", self.outcome, Outcome)
            if self.recorded is not None:
                self.outcome.check("runs", self.recorded.runs, measured=True)
            self.outcome.check(
                "truth", self.truth(jax.random.key(0)) if callable(self.truth) else self.truth
            )
        if self.recorded is not None and not checks.is_traced((self.truth, self.recorded)):
            means = np.mean(self.recorded.runs, -1)
            if np.shape(self.truth) != means.shape or not np.allclose(self.truth, means, atol=0):  # type: ignore[arg-type]
                raise ValueError("the truth of recorded runs is their mean, and cannot be changed")

    @property
    def shape(self) -> tuple[int, ...]:
        if callable(self.truth):
            return jax.eval_shape(lambda: self.init(jax.random.key(0))).shape
        return np.shape(self.truth)

    def known(self, steps: int) -> Known:
        regions, levels = self.shape[0] if len(self.shape) == 2 else None, self.shape[-1]
        sigma = None if np.ndim(self.sigma) else self.sigma
        told = self.objective, self.outcome, self._positions, self.measurable
        return Known(
            levels, self.direction, sigma, steps, regions, *told, shaped=self.shaped or Monotone()
        )

    def magnitudes(self, method: Method, steps: int) -> tuple[Any, Any]:
        truth = np.asarray(fresh_jit(_one_truth)(self) if callable(self.truth) else self.truth)
        if self.recorded is not None:
            sigma = np.std(self.recorded.runs, -1)
        else:  # a count's variance is at most about its mean
            sigma = np.sqrt(np.abs(truth)) if self.sigma is None else self.sigma
        return truth, sigma / np.sqrt(max(steps / truth.size, 1))

    @property
    def _positions(self) -> Any:
        return self.positions

    def init(self, key: PRNGKeyArray) -> Float[Array, "*region level"]:
        return jnp.asarray(self.truth(key) if callable(self.truth) else self.truth, float)

    def noise(self, key: PRNGKeyArray, steps: int) -> Array:
        if self.recorded is not None:
            return self.recorded.picks(key, steps)
        if self.outcome is not None:
            return step_keys(key, steps)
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
        def here(values: Any) -> Array:
            """A place that cannot be measured gives NaN, which is reported."""
            flat = jnp.broadcast_to(values, world.shape).ravel()
            return flat.at[action].get(mode="fill", wrap_negative_indices=False)

        if self.measurable is not None:
            action = jnp.where(here(self.measurable), action, -1)
        if self.recorded is not None:
            return world, self.recorded.measure(action, noise)
        if self.outcome is not None:
            return world, measure(self.outcome, noise, here(world))
        return world, here(world) + (
            here(self.sigma) if jnp.ndim(self.sigma) else self.sigma
        ) * noise

    def metrics(self, world: Array, estimate: Array) -> dict[str, Array]:
        if estimate.shape != world.shape:
            raise ValueError(
                f"the estimate has shape {estimate.shape}, and the truth {world.shape}"
            )
        scores = {"mse": sum_of_squares(estimate - world) / world.size}
        if isinstance(decision := self.objective, Decision):
            scores["opportunity_cost"] = decision.opportunity_cost(world, estimate, self.direction)
        if isinstance(decision, Best):
            scores["correct"] = scores["opportunity_cost"] == 0
        return scores


class NoisyCurve(_Curves):
    """The problem of learning one monotone curve μ, where measuring level x gives μ(x) + σε.

    It records "mse", the mean of (estimate − μ)² over the levels.

    Attributes:
        truth: The curve μ, or a function from a key to one, which is drawn per path.
        sigma: The scale σ of the noise. If it has an entry for each level, methods are not told.
        increasing: The direction that methods are told. By default, that of a monotone truth.
            With `Best` it is True by default, and False makes the lowest level the best.
        noise_sampler: A function `(key, shape)` that draws ε; standard normal by default.
        objective: What policies measure for. A `Decision` adds "opportunity_cost", and `Best`
            also "correct", which says whether the level that looks best is so.
        outcome: `Binomial(trials)` or `Poisson()`, in place of `sigma`.
        positions: Where the levels lie, such as the doses; evenly spaced by default.
        measurable: Whether each level may be measured; all may by default.
        shaped: The `Shape` that methods are told, such as `Diminishing()`; `Monotone()` by default.
    """

    increasing: bool | None = eqx.field(default=None, static=True)
    noise_sampler: Sampler | None = None
    objective: Objective | None = None
    direction: bool = eqx.field(init=False, static=True, repr=False)

    def __post_init__(self) -> None:
        self._check(1, "one curve")
        if self.increasing is not None:
            checks.boolean("increasing", self.increasing)
        given = (
            True
            if self.increasing is None and isinstance(self.objective, Best)
            else self.increasing
        )
        self.direction = _direction_of(self.truth, self.shaped) if given is None else bool(given)

    @classmethod
    def surface(
        cls,
        truth: Float[ArrayLike, "..."],
        sigma: Any = None,
        increasing: Any = None,
        **options: Any,
    ) -> Self:
        """The problem of learning a response to several inputs, which is monotone in each.

        Its levels are the entries of `truth`, in the order of `ravel`. An array for `sigma`,
        `measurable` or the `units` of a `Price` has the same form as `truth`. By default the units
        are those of all inputs together, each counted from one.

        Args:
            truth: The mean response, with an axis for each input.
            increasing: One direction, or a tuple with one an axis; by default those of the
                truth. The response is a benefit if it rises along the first axis.
        """
        checks.finite("truth", truth, ndim=None)
        truth = np.asarray(truth)
        sizes = truth.shape
        if increasing is None:
            increasing = [_direction_of(np.moveaxis(truth, x, -1)) for x in range(len(sizes))]
        each = increasing if isinstance(increasing, tuple | list) else [increasing] * len(sizes)
        if len(sizes) < 2 or len(each) != len(sizes):
            raise ValueError(
                f"truth needs two axes or more, and each a direction; got shape {sizes}"
            )
        for direction in each:
            checks.boolean("increasing", direction)

        def flat(values: Any) -> Any:
            return np.ravel(values) if np.shape(values) == sizes else values

        if isinstance(price := options.get("objective"), Price):
            units = (np.indices(sizes) + 1).sum(0) if price.units is None else price.units
            options["objective"] = dataclasses.replace(price, units=flat(units))
        options["measurable"] = flat(options.get("measurable"))
        shaped = Surface(sizes, tuple(x for x, own in enumerate(each) if own != each[0]))
        return cls(flat(truth), flat(sigma), each[0], shaped=shaped, **options)

    @classmethod
    def from_samples(cls, runs: Float[ArrayLike, "level run"], **options: Any) -> Self:
        """The problem that replays a simulator: a measurement is one of its runs, drawn at random.

        The truth is the mean of the runs. Other options are those of the class. By default the
        direction is that from the first level to the last.
        """
        truth, recorded = _replaying(runs, 2, "levels × runs")
        if not isinstance(options.get("objective"), Best):
            options.setdefault("increasing", bool(truth[-1] >= truth[0]))
        return cls(truth, recorded=recorded, **options)


class Fleet(_Curves):
    """The problem of sharing a budget between regions, each with an unknown cost curve.

    A measurement of one place gives its cost plus σε. Level m, counted from zero, takes m + 1 units
    of the budget.

    Records "mse" and "opportunity_cost": the true cost of the allocation that looks best, minus
    the true optimum.

    Attributes:
        truth: Regions × levels, or a function from a key to that, which is drawn per path.
        sigma: The scale σ of the noise. If it has an entry for each level or place, methods are
            not told.
        budget: The units to share out. All of them are used.
        least: The fewest units that a region may get: one number, or one a region.
        most: The most units, likewise.
        increasing: False for costs that fall; True for benefits that rise, whose sum is maximised.
        noise_sampler: A function `(key, shape)` that draws ε; standard normal by default.
        units: For each region, the whole units that its levels take, if not 1, 2, …
        outcome, positions, measurable, shaped: As for `NoisyCurve`. `positions` default to `units`.
    """

    budget: int = eqx.field(default=None, static=True, converter=as_tuples)
    least: Any = eqx.field(default=None, static=True, converter=as_tuples)
    most: Any = eqx.field(default=None, static=True, converter=as_tuples)
    increasing: bool = checks.field(checks.boolean, default=False, static=True)
    noise_sampler: Sampler | None = None
    units: Any = eqx.field(default=None, static=True, converter=as_tuples, kw_only=True)

    def __check_init__(self) -> None:
        self._check(2, "regions × levels")
        if isinstance(self.truth, np.ndarray):
            rises = (self.truth[:, -1] - self.truth[:, 0]) * (1 if self.increasing else -1)
            if (rises < 0).all():
                raise ValueError(
                    f"every curve of truth runs against increasing={self.increasing}: a fleet has "
                    "costs that fall, or with increasing=True benefits that rise"
                )

    @classmethod
    def from_samples(
        cls, runs: Float[ArrayLike, "region level run"], budget: int, **options: Any
    ) -> Self:
        """The fleet that replays a simulator: a measurement is one of its runs, drawn at random.

        The truth is the mean of the runs. Other options are those of the class.
        """
        truth, recorded = _replaying(runs, 3, "regions × levels × runs")
        return cls(truth, budget=budget, recorded=recorded, **options)

    @property
    def _positions(self) -> Any:
        if self.positions is not None or self.units is None:
            return self.positions
        return np.array(
            [np.pad(row, (0, self.shape[1] - len(row)), "edge") for row in self.units], float
        )

    @property
    def direction(self) -> bool:
        return bool(self.increasing)

    @property
    def objective(self) -> FleetCost:
        return FleetCost(self.budget, self.least, self.most, self.units)


def _one_truth(problem: _Curves) -> Array:
    return problem.init(jax.random.key(0))


def _replaying(runs: Any, ndim: int, form: str) -> tuple[Any, Recorded]:
    if (
        isinstance(runs, list | tuple)
        and np.array(runs, object).ndim < ndim
        and checks.real(runs) is runs
    ):
        raise ValueError(f"runs must be an array of {form}, with as many runs at every place")
    checks.finite("runs", runs, ndim=None)
    if np.ndim(runs) != ndim:
        raise ValueError(f"runs must be an array of {form}, got shape {np.shape(runs)}")
    return np.mean(runs, -1, np.float64), Recorded(runs)


def _check_layout(positions: Any, measurable: Any, shape: tuple[int, ...]) -> None:
    for name, value in {"positions": positions, "measurable": measurable}.items():
        if value is not None and np.shape(value) not in (shape, shape[-1:]):
            raise ValueError(f"{name} has shape {np.shape(value)}, and the curves {shape}")
    if positions is not None and not checks.is_traced(positions):
        checks.finite("positions", positions, ndim=None)
        if (np.diff(positions) <= 0).any():
            raise ValueError(f"positions must rise along the levels, got {positions}")
    if measurable is not None and (np.asarray(measurable).dtype != bool or not np.any(measurable)):
        raise ValueError("measurable must be True or False at each level, and True somewhere")


def _direction_of(truth: Any, shaped: Shape | None = None) -> bool:
    if not callable(truth) and not checks.is_traced(truth):
        for increasing in (True, False):
            if shaped is None or shaped.is_chain:
                holds = (np.diff(truth) * (1 if increasing else -1) >= 0).all()
            else:
                holds = np.allclose(
                    shaped.fit(truth, np.ones_like(truth), increasing), truth, atol=0
                )
            if holds:
                return increasing
    raise ValueError(
        "give increasing=True or False, or a tuple of them for a surface: it can only be "
        "read off a fixed, monotone truth"
    )
