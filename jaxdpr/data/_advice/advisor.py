"""`Advisor`, which is behind `jaxdpr suggest`: what to measure next, and what to deploy now."""

import copy
import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxdpr import curves
from jaxdpr._numbers import checks
from jaxdpr.data._advice.log import Log, left_over, not_yet_held
from jaxdpr.data._advice.loop import FIRST_LEVELS, Place, Row, Simulator, opening
from jaxdpr.data._advice.question import Question, Settings
from jaxdpr.data._advice.suggestion import Suggestion, explain
from jaxdpr.data._answers import TooLittleData
from jaxdpr.data._fit import Fit, fit_table
from jaxdpr.data._learning.believing import unless_estimated
from jaxdpr.data._reading.tables import DataTable, check_reading, read_table
from jaxdpr.data._wording import option

if TYPE_CHECKING:
    import pandas as pd

LARGEST_BATCH = 1_000
PARALLEL_BATCH = 4
ROLES = "x", "y", "weight", "trials", "group"


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Advisor:
    """Advises what to measure next and what to deploy, given measurements and a goal.

    Call `ask` for advice, and `tell` to add measurements. An advisor never changes: `tell` returns
    a new one.

    A falling y is a cost to minimise, and a rising one a benefit to maximise. With no goal, the
    advice is to learn the curves. Each of `unit_cost`, `levels`, `least`, `most`, `sigma` and
    `y_range` is one value for all groups, or a mapping from group to value.

    Args:
        data: A path, a DataFrame, a dict of columns, or None to start with no measurement.
        x, y, weight, group: The names of columns. A row of weight w has variance σ²/w.
        trials: The column that says out of how many y counts successes.
        decreasing: Whether y falls as x grows.
        diminishing: Whether a benefit is concave, or a cost convex. Data that clearly are not are
            refused.
        budget: The most that the groups' levels may take together.
        unit_cost: What one unit of x takes of the budget; one by default.
        price: What one unit of x costs, in the units of y.
        revenue: Choose the price x that maximises (x − this cost) · y, for a demand y. True is 0.
        target: Choose the least x at which y reaches this.
        levels: Values of x to offer besides those measured, in place of all that lie between them.
            A mapping may name new groups.
        least, most: Limits on the x that is measured or deployed.
        sigma: The noise σ; estimated by default.
        y_range: A hint at the (low, high) that a curve spans, until the data show it.
        pending: Whether a row with no y is a measurement that is under way.
        keep_wild: Whether to use a y that seems to be mistyped.
        method: Any curve method; `jaxdpr.curves.recommended()` by default.
        seed: For a method that draws at random. It chooses as path 0 of a study with this seed.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """

    _table: DataTable
    _settings: Settings

    def __init__(
        self,
        data: Any = None,
        *,
        x: Any,
        y: Any,
        weight: Any = None,
        trials: Any = None,
        group: Any = None,
        decreasing: bool = False,
        diminishing: bool = False,
        budget: float | None = None,
        unit_cost: Any = None,
        price: float | None = None,
        revenue: float | None = None,
        target: float | None = None,
        levels: Any = None,
        least: Any = None,
        most: Any = None,
        sigma: Any = None,
        y_range: Any = None,
        pending: bool = False,
        keep_wild: bool = False,
        method: curves.CurveMethod | None = None,
        seed: int = 0,
        **reading: str | None,
    ) -> None:
        check_reading("Advisor", reading)
        if budget is not None and group is None:
            raise ValueError(
                f"{option('budget')} is shared among groups: give {option('group')}, or "
                f"{option('price')} or {option('target')}"
            )
        revenue = (0.0 if revenue else None) if isinstance(revenue, bool) else revenue
        goals, limits = (budget, unit_cost, price, revenue, target), (levels, least, most)
        given = (
            decreasing,
            diminishing,
            *goals,
            *limits,
            unless_estimated(sigma),
            y_range,
            pending,
            keep_wild,
        )
        object.__setattr__(self, "_settings", Settings(*copy.deepcopy(given), method, seed))
        roles = {"x": x, "y": y, "weight": weight, "trials": trials, "group": group}
        data = {name: [] for name in roles.values()} if data is None else data
        table = read_table(data, **roles, **reading)
        object.__setattr__(self, "_table", table)

    def __repr__(self) -> str:
        return f"<Advisor of {self._table.complete.sum():,} rows: {dict(self._table.names)}>"

    @property
    def data(self) -> "pd.DataFrame":
        """A copy of the rows in use. With the same options, it gives the same advisor."""
        import pandas as pd

        table = self._table
        kept = table.complete | (table.awaiting & self._settings.pending)
        return pd.DataFrame({table.names[k]: column[kept] for k, column in table.columns.items()})

    def tell(
        self, x: Any, y: Any, *, group: Any = None, weight: Any = None, trials: Any = None
    ) -> Self:
        """Return a new advisor with this measurement, or these arrays of measurements, added.

        With `pending`, a y of NaN starts a measurement, and a result ends one at the same place.
        """
        told = self._with_rows(dict(zip(ROLES, (x, y, weight, trials, group), strict=True)))
        if self._settings.pending:
            object.__setattr__(told, "_table", _settled(told._table, len(self._table.rows)))
        return told

    def _with_rows(self, given: dict[str, Any]) -> Self:
        for role, value in given.items():
            if (value is None) == (role in self._table.names):
                raise ValueError(
                    f"this advisor {'needs a' if value is None else 'takes no'} {role}"
                )
        roles = list(self._table.names)
        values = np.broadcast_arrays(*(np.array(given[role], object, ndmin=1) for role in roles))
        new = read_table(dict(zip(roles, values, strict=True)), **{role: role for role in roles})
        known = {k: v for k, v in new.columns.items() if k != "y" or not self._settings.pending}
        if not (complete := dataclasses.replace(new, columns=known).complete).all():
            raise ValueError(f"measurement {complete.argmin()} has an empty value")
        columns = {
            role: np.concatenate([self._table.columns[role], new.columns[role]]) for role in roles
        }
        added = [f"{count + 1} (told)" for count in range(len(self._table.rows), len(columns["y"]))]
        rows = np.concatenate([self._table.rows.astype(object), added])
        told = copy.copy(self)
        object.__setattr__(
            told, "_table", dataclasses.replace(self._table, columns=columns, rows=rows)
        )
        return told

    def fit(self, confidence: float = 0.95) -> Fit:
        """Run `jaxdpr.data.fit` on this advisor's measurements."""
        settings = self._settings
        return fit_table(
            self._table,
            settings.falls,
            settings.diminishing,
            settings.sigma,
            confidence,
            settings.keep_wild,
        )

    def ask(self, batch: int | None = None) -> Suggestion:
        """Suggest the best next measurement, its runners-up, and the levels to deploy.

        With `batch`, plan that many measurements, each allowing for those planned before it.
        """
        if batch is not None:
            checks.integer(option("batch"), batch, most=LARGEST_BATCH)
        question = Question(self._table, self._settings)
        return explain(question, question.find(batch or 1), batch)

    def run(
        self,
        simulator: Callable[..., Any],
        measurements: int,
        *,
        batch: int | None = None,
        executor: Any = None,
        log: str | os.PathLike[str] | None = None,
        cost: float | None = None,
        progress: bool = True,
    ) -> Self:
        """Follow the advice on a simulator, and return a new advisor that has the results.

        If a call fails, or on Ctrl-C, the exception has the advisor so far as its `advisor`.

        Args:
            simulator: Called once a measurement as `simulator(group, level)`, and returns y. With
                no groups it may take the level alone. With trials it returns (successes, trials).
            measurements: How many to make. Those that the log holds already count.
            batch: How many to choose at a time; one by default, and four with an executor.
            executor: A `concurrent.futures.Executor` or a Dask client, to run a batch in parallel.
            log: A CSV file to which each result is appended as it comes, and to resume from.
            cost: Stop once no measurement is expected to gain this much, in the units of y.
            progress: Whether to show a progress bar.
        """
        from jaxdpr.study._progress import tqdm

        checks.integer("measurements", measurements, least=0)
        batch = (PARALLEL_BATCH if executor else 1) if batch is None else batch
        checks.integer("batch", batch, most=LARGEST_BATCH)
        if cost is not None:
            checks.non_negative("cost", cost)
        names, advisor, done = self._table.names, self, 0
        simulate = Simulator(simulator, names, self._settings.levels, executor)
        if written := None if log is None else Log(log, names):
            logged = written.read()
            lacking, done = not_yet_held(self._table, logged), len(logged["y"])
            advisor = self._with_results({role: column[lacking] for role, column in logged.items()})
        rows: list[Row] = []

        def keep(row: Row) -> None:
            rows.append(row)
            if written:
                written.add(row)
            bar.update()

        def with_rows() -> Any:
            return advisor._with_results({role: [row[role] for row in rows] for role in names})

        with tqdm(
            total=measurements, initial=min(done, measurements), disable=not progress, leave=False
        ) as bar:
            try:
                while done < measurements and (places := advisor._next_places(batch, cost)):
                    simulate.measure(places[: measurements - done], keep)
                    advisor, done, rows = with_rows(), done + len(rows), []
            except (Exception, KeyboardInterrupt) as error:
                error.advisor = with_rows()  # type: ignore[union-attr]
                error.add_note("The results so far are in this exception's `advisor`.")
                raise
        return advisor

    def _with_results(self, columns: dict[str, Any]) -> Self:
        table = (told := self._with_rows(dict.fromkeys(ROLES) | columns))._table
        simulated = (*table.simulated, *range(len(self._table.rows), len(table.rows)))
        object.__setattr__(told, "_table", dataclasses.replace(table, simulated=simulated))
        return told

    def _next_places(self, batch: int, cost: float | None) -> list[Place]:
        """The next batch of a loop; empty once no measurement is worth its cost."""
        question = Question(self._table, self._settings)
        try:
            advice = explain(question, question.find(batch), batch)
        except TooLittleData:
            return opening(question, batch)
        places = question.places
        wanted = np.minimum(FIRST_LEVELS, places.allowed.sum(1))
        has_begun = (
            (places.rows > 0).sum(1) >= wanted
        ).all() and places.rows.sum() >= 2 * wanted.sum()
        if cost is not None and has_begun and advice.best_value < cost:
            return []
        return [(group, level) for group, level, _ in advice.measure_next]


def _settled(table: DataTable, old: int) -> DataTable:
    """The table without the rows under way whose results are among those after the first `old`."""
    groups = table.columns.get("group", [""] * len(table.rows))
    places = [(name.casefold(), x) for name, x in zip(groups, table.columns["x"], strict=True)]
    ended = (places[index] for index in np.flatnonzero(table.complete) if index >= old)
    kept, started = np.ones(len(places), bool), np.flatnonzero(table.awaiting[:old])
    kept[started] = left_over((places[index] for index in started), ended)
    return dataclasses.replace(
        table,
        columns={role: column[kept] for role, column in table.columns.items()},
        rows=table.rows[kept],
        simulated=tuple((np.cumsum(kept) - 1)[list(table.simulated)]),
    )
