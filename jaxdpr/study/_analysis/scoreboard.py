"""A table of scores, written as plain text, Markdown, HTML or LaTeX."""

import dataclasses
import html
import math
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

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
