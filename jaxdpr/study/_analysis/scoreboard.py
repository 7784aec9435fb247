"""`table`: a study's means and standard errors, for a notebook, Markdown or LaTeX."""

from __future__ import annotations

import dataclasses
import html
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxdpr.study._analysis.ranking import End, compare_with_best, dimension_of, sign_of
from jaxdpr.study._analysis.summaries import (
    ALGORITHM,
    at_steps,
    keys_along,
    label_text,
    recorded_only,
    summarize,
)

if TYPE_CHECKING:
    import xarray as xr

MOST_ENTRIES = 10_000
PLAIN_EXPONENTS = range(-4, 6)  # outside these, a power of ten is taken out
LATEX_WORDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
LATEX_SYMBOLS = {
    letter: "\\" + (str.lower if letter.islower() else str.title)(name.replace("LAMDA", "LAMBDA"))
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in unicodedata.name(letter).split()[-1:]
} | {
    "≤": r"\le",
    "≥": r"\ge",
    "≠": r"\ne",
    "≈": r"\approx",
    "∞": r"\infty",
    "√": r"\surd",
    "−": "-",
}


class Score(NamedTuple):
    mean: float
    se: float
    is_best: bool
    could_be_best: bool

    def digits(self) -> tuple[str, str, int]:
        """The mean and its error, down to the error's second digit, and their power of ten."""
        if not (math.isfinite(self.mean) and 0 < self.se < math.inf):
            return f"{self.mean:.4g}", "0" if self.se == 0 else "", 0
        last = _exponent(self.se) - 1
        first = _exponent(max(abs(self.mean), self.se))
        power = 0 if first in PLAIN_EXPONENTS else first
        mean, se = (round(x, -last) / 10.0**power for x in (self.mean, self.se))
        return f"{mean:z.{max(power - last, 0)}f}", f"{se:.{max(power - last, 0)}f}", power


def _exponent(value: float) -> int:
    return int(f"{value:.1e}".partition("e")[2])


class Markup(NamedTuple):
    """How one language writes a table. Each string is a template."""

    layout: str
    escape: Callable[[str], str]
    with_error: str
    with_power: str
    best: str
    could_be_best: str

    def score(self, score: Score) -> str:
        mean, se, power = score.digits()
        text = self.with_error.format(mean, se) if se else mean
        text = self.with_power.format(text, power) if power else text
        mark = self.best if score.is_best else self.could_be_best if score.could_be_best else "{}"
        return mark.format(text)


def _for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_{}\[\]<>|&#$~!]", r"\\\g<0>", text)


def _for_latex(text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        if (sign := match[0]) in LATEX_SYMBOLS:
            return f"${LATEX_SYMBOLS[sign]}$"
        if sign in LATEX_WORDS:
            return f"\\{LATEX_WORDS[sign]}{{}}"
        return f"{{{sign}}}" if sign in "[*" else f"\\{sign}"  # `\\\\` would take these as options

    return re.sub(rf"[\\~^<>|&%$#_{{}}\[*{''.join(LATEX_SYMBOLS)}]", escaped, text)


TEXT = Markup("simple", str, "{} ± {}", "({})e{}", "* {}", "† {}")
MARKDOWN = Markup("pipe", _for_markdown, "{} ± {}", "({})e{}", "**{}**", "† {}")
HTML = Markup("unsafehtml", html.escape, "{} ± {}", "({}) × 10<sup>{}</sup>", "<b>{}</b>", "† {}")
LATEX = Markup(
    "latex_raw",
    _for_latex,
    r"${} \pm {}$",
    r"({})$\,\times\,10^{{{}}}$",
    r"{{\boldmath\bfseries {}}}",
    r"$^\dagger$\,{}",
)


@dataclasses.dataclass(frozen=True, repr=False)
class Scoreboard:
    """What `table` returns. Print it, show it in a notebook, or export it.

    Attributes:
        header: The name of each column.
        rows: Each entry is a name, or has a `mean`, an `se`, `is_best` and `could_be_best`.
    """

    header: list[str]
    rows: list[list[str | Score]]

    def to_markdown(self) -> str:
        return self._written(MARKDOWN)

    def to_latex(self) -> str:
        """A `tabular`, which needs no package."""
        return self._written(LATEX)

    def to_html(self) -> str:
        return self._written(HTML)

    def __repr__(self) -> str:
        return self._written(TEXT) + self._key("\n* is the best mean.")

    def _repr_html_(self) -> str:
        # These classes keep a notebook from reading a name with `$` as a formula.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}{self.to_html()}{self._key('The best mean is in bold.')}</div>"

    def _key(self, best: str) -> str:
        scores = [x for row in self.rows for x in row if isinstance(x, Score)]
        close = " † could be the best too." * any(x.could_be_best > x.is_best for x in scores)
        return best + close if any(x.is_best for x in scores) else ""

    def _written(self, markup: Markup) -> str:
        from tabulate import tabulate

        def write(entry: str | Score) -> str:
            if isinstance(entry, Score):
                return markup.score(entry)
            return markup.escape(re.sub(r"[\x00-\x1f]", " ", entry))

        columns = zip(*self.rows, strict=True)
        align = ["right" if any(isinstance(x, Score) for x in own) else "left" for own in columns]
        header, rows = list(map(write, self.header)), [list(map(write, row)) for row in self.rows]
        return str(tabulate(rows, header, markup.layout, disable_numparse=True, colalign=align))


def table(
    result: xr.Dataset | xr.DataArray,
    variable: str | Sequence[str],
    *,
    step: int | Sequence[int] | None = None,
    best: End | Sequence[End] | None = None,
    level: float = 0.95,
    among: str = ALGORITHM,
) -> Scoreboard:
    """The mean ± standard error of each method, to the digits that the error supports.

    The best mean is marked, and so is any other method that `rank` says could be the best. With
    a grid there is a row for each cell, and a column for each method. Without one, each method
    has a row.

    Args:
        result: A study, its summary, or what `compare` gives. Without the paths, only the best
            mean is marked.
        variable: One name, or several.
        step, best, level, among: As for `rank`. `best` may be a list, with one for each variable.
    """
    import xarray as xr

    names = [variable] if isinstance(variable, str) else list(variable)
    if not names:
        raise ValueError("variable is an empty list; name at least one")
    ends = list(best) if isinstance(best, list | tuple) else [best] * len(names)
    if len(ends) != len(names):
        raise ValueError(f"best has {len(ends)} entries, for {len(names)} variables")
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or names[0])
    among = dimension_of(result, among)
    whole = [at_steps(result, name, step) for name in names]
    if among != ALGORITHM and among not in result.dims:
        raise ValueError(f"among={among!r} is not one of the dimensions {list(result.dims)}")
    cells = [dim for dim in whole[0].dims if dim not in (among, "path", "statistic")]
    if any(set(x.dims) != set(whole[0].dims) for x in whole):
        raise ValueError(f"the variables {names} have different axes; give each its own table")
    shape = [whole[0].sizes[dim] for dim in cells]
    rivals = whole[0][among].values.tolist() if among in whole[0].dims else [None]
    if (entries := len(names) * math.prod(shape) * len(rivals)) > MOST_ENTRIES:
        raise ValueError(
            f"the table has {entries:,} entries; the limit is {MOST_ENTRIES:,}. Select some with "
            ".sel({...}), or use jd.study.tidy"
        )
    scores = [
        _scores(values, cells, among, sign_of(values, end), level)
        for values, end in zip(whole, ends, strict=True)
    ]
    own_keys = keys_along(whole[0], among) if among in whole[0].dims else []
    settings = [
        list(map(label_text, x)) for x in zip(*(whole[0][k].values for k in own_keys), strict=True)
    ]
    if not cells and settings:
        lines = zip(settings, rivals, strict=True)
        return Scoreboard(
            [*own_keys, *names],
            [[*x, *(own.get(((), rival), "") for own in scores)] for x, rival in lines],
        )
    keys = [key for dim in cells for key in keys_along(whole[0], dim)]
    labels = {key: (whole[0][key].values, cells.index(whole[0][key].dims[0])) for key in keys}
    rows: list[list[Any]] = [
        [name] * (len(names) > 1)
        + [label_text(values[cell[axis]]) for values, axis in labels.values()]
        + [own.get((cell, rival), "") for rival in rivals]
        for name, own in zip(names, scores, strict=True)
        for cell in np.ndindex(*shape)
    ]
    lone = "mean" if len(names) > 1 else names[0]
    prefixes = ["" if key == ALGORITHM else f"{key} = " for key in own_keys]
    titles = [", ".join(map(operator.add, prefixes, each)) for each in settings] or [lone]
    return Scoreboard(["variable"] * (len(names) > 1) + list(map(str, keys)) + titles, rows)


def _scores(
    values: xr.DataArray, cells: list[Any], among: str, sign: int, level: float
) -> dict[tuple[Any, Any], Score]:
    """By the position of the cell, and the label of the method."""
    values = recorded_only(values)
    values = (
        values
        if among in values.dims
        else values.drop_vars(among, errors="ignore").expand_dims({among: [None]})
    )
    summary = summarize(values).transpose("statistic", *cells, among)
    mean, se = summary.sel(statistic=["mean", "se"]).values
    loss, has_rival = np.where(np.isfinite(mean), sign * mean, np.nan), mean.shape[-1] > 1
    is_best = could_be_best = (loss == np.fmin.reduce(loss, -1, keepdims=True)) & has_rival
    if "path" in values.dims and has_rival:
        found = compare_with_best(values, among, sign, level)
        could_be_best = found["could_be_best"].transpose(*cells, among).values
    rivals, arrays = values[among].values.tolist(), (mean, se, is_best, could_be_best)
    return {
        (index[:-1], rivals[index[-1]]): Score(*(x[index].item() for x in arrays))
        for index in np.ndindex(mean.shape)
    }
