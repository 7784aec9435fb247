"""`smooth`: follow the level of a noisy series in a table."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxdpr import stepsizes
from jaxdpr._numbers import checks
from jaxdpr._xla.cache import kept_jit
from jaxdpr.data._answers import Answer
from jaxdpr.data._reading.dates import oldest_first
from jaxdpr.data._reading.tables import DataTable, read_table
from jaxdpr.data._wording import option


@dataclass(frozen=True)
class Smoothing(Answer):
    """The series and its estimate at each of `rows`. At an empty value, the stepsize is zero."""

    rows: np.ndarray
    observed: Float[np.ndarray, " row"]
    estimate: Float[np.ndarray, " row"]
    stepsize: Float[np.ndarray, " row"]


def smooth(
    data: Any,
    *,
    y: Any,
    rule: stepsizes.Rule | None = None,
    initial: float | None = None,
    keep_order: bool = False,
    **reading: str | None,
) -> Smoothing:
    """Run `stepsizes.smooth` on column y in float64, in order of a file's dates or else its rows.

    Args:
        data: A path, a DataFrame or a dict of columns.
        y: The name of the column.
        rule: Chooses the stepsizes; `BAKF()` by default.
        initial: The estimate to start from; by default, the first value.
        keep_order: Take the rows as they stand, whatever their dates.
        reading: `decimal`, `encoding` and `sheet`, as for `read_table`.
    """
    if initial is not None:
        checks.finite(option("initial"), initial := checks.real(initial))
    table = read_table(data, y=y, **reading)
    table.without_gaps(at_least_one=True)
    order, notes = _order(table, keep_order)
    rule, observed = stepsizes.BAKF() if rule is None else rule, table.columns["y"][order]
    with jax.enable_x64():
        estimate, stepsize = jax.device_get(kept_jit(stepsizes.smooth, rule, observed, initial))
    assumed = (f"The oldest row comes first, and the rule is {type(rule).__name__}.",)
    notes = table.notes + notes
    return Smoothing(table.names, assumed, notes, table.rows[order], observed, estimate, stepsize)


def _order(table: DataTable, keep: bool) -> tuple[np.ndarray, tuple[str, ...]]:
    rows = np.arange(len(table.rows))
    order = oldest_first(table.dates) if table.dates and not keep else rows
    if order is None:
        return rows, ("The dates do not settle the order, so the rows were taken as they stand.",)
    note = f"The rows were put in order of date; {option('keep_order', True)} keeps their own."
    return order, (note,) * bool((order != rows).any())
