"""What the claim scripts share: the two sizes, the verdicts, the figure and the command line."""

import argparse
import inspect
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import jaxdpr as jd

STANDARD_ERRORS = 4  # some 150 findings must not be upset by chance

T = TypeVar("T")
Verdict = Literal["holds", "fails", "unclear"]
Measured = xr.DataArray | float
"""A value on each path, whose mean is taken; a summary of one; or an exact number."""


class Finding(NamedTuple):
    statement: str
    measured: float
    se: float
    prediction: str
    verdict: Verdict
    expected: Verdict

    def __str__(self) -> str:
        exact = self.se <= 1e-9 * abs(self.measured)
        measured = f"{self.measured:.5g}" + ("" if exact else f" ± {self.se:.2g}")
        remark = {"holds": "", "fails": ", as expected"}.get(self.verdict)
        remark = remark if self.verdict == self.expected else ": UNEXPECTED"
        return f"  {self.statement:<66}{measured:<22}{self.prediction:<20}{self.verdict}{remark}"


class Report:
    """Judges measurements against predictions. Controls and errata pass `expect="fails"`."""

    def __init__(self, full: bool = False) -> None:
        self.full = full
        self.findings: list[Finding] = []
        self.figure = Figure(layout="constrained", dpi=80)

    def size(self, quick: T, full: T) -> T:
        return full if self.full else quick

    def panels(self, *titles: str) -> list[Axes]:
        """Axes with these titles, in rows of up to three."""
        columns = 2 if len(titles) == 4 else min(len(titles), 3)
        rows = -(-len(titles) // columns)
        self.figure.set_size_inches(13, 4.2 * rows)
        return [
            self.figure.add_subplot(rows, columns, place, title=title)
            for place, title in enumerate(titles, 1)
        ]

    def near(
        self,
        statement: str,
        measured: Measured,
        predicted: float,
        *,
        within: float = 0.0,
        expect: Verdict = "holds",
    ) -> None:
        """An equality. `within` allows for rounding, or for a limit that is not yet reached."""
        value, se = _value_and_se(measured)
        excess = abs(value - predicted) - within
        verdict = _verdict(excess <= STANDARD_ERRORS * se, excess > STANDARD_ERRORS * se)
        prediction = f"= {predicted:.5g}" + (f" ± {within:.2g}" if within else "")
        self._add(Finding(statement, value, se, prediction, verdict, expect))

    def below(
        self, statement: str, measured: Measured, bound: float, *, expect: Verdict = "holds"
    ) -> None:
        value, se = _value_and_se(measured)
        verdict = _sign(bound - value, se)
        self._add(Finding(statement, value, se, f"≤ {bound:.5g}", verdict, expect))

    def above(
        self, statement: str, measured: Measured, bound: float, *, expect: Verdict = "holds"
    ) -> None:
        value, se = _value_and_se(measured)
        verdict = _sign(value - bound, se)
        self._add(Finding(statement, value, se, f"≥ {bound:.5g}", verdict, expect))

    def table(self, values: xr.DataArray) -> None:
        """Print a variable's mean and standard error, by method and step."""
        rows = jd.study.tidy(values)
        rows["text"] = rows.apply("{0[mean]:.4g} ± {0[se]:.2g}".format, axis=1)
        table = rows.pivot(index="algorithm", columns="step", values="text")
        print("", values.name, table.to_string(), sep="\n")

    def _add(self, finding: Finding) -> None:
        self.findings.append(finding)
        print(finding, flush=True)

    @property
    def surprises(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict != finding.expected]

    def save(self, file: Path) -> None:
        """With a palette, which makes the file a third of the size."""
        pixels, shape = FigureCanvasAgg(self.figure).print_to_buffer()
        image = Image.frombuffer("RGBA", shape, pixels).convert("RGB")
        image.quantize(128, Image.Quantize.FASTOCTREE).save(file, optimize=True)


def _value_and_se(measured: Measured) -> tuple[float, float]:
    if isinstance(measured, xr.DataArray) and "path" in measured.dims:
        measured = jd.summarize(measured)
    if isinstance(measured, xr.DataArray) and "statistic" in measured.dims:
        return measured.isel(statistic=0).item(), measured.sel(statistic="se").item()
    return np.asarray(measured, float).item(), 0.0


def _sign(margin: float, se: float) -> Verdict:
    return _verdict(margin >= STANDARD_ERRORS * se, margin < -STANDARD_ERRORS * se)


def _verdict(holds: bool, fails: bool) -> Verdict:
    """NaN is neither, so a broken study cannot pass for a control that fails."""
    return "holds" if holds else "fails" if fails else "unclear"


Claim = Callable[[Report], None]


def examine(claim: Claim, full: bool, figures: Path) -> Report:
    """Print the claim, its findings and the verdict, and save the figure."""
    script, report, start = Path(inspect.getfile(claim)), Report(full), time.perf_counter()
    print(inspect.getdoc(inspect.getmodule(claim)), end="\n\n")
    print(f"  {'':<66}{'measured ± s.e.':<22}{'predicted':<20}verdict")
    claim(report)
    figures.mkdir(parents=True, exist_ok=True)
    report.save(file := figures / f"{script.stem}.png")
    expected = len(report.findings) - len(report.surprises)
    print(
        f"\n{'NOT REPRODUCED' if report.surprises else 'Reproduced'}: {expected} of "
        f"{len(report.findings)} findings as expected, in {time.perf_counter() - start:.0f} s. "
        f"Figure: {file}\n"
    )
    return report


def main(*claims: Claim) -> None:
    parser = argparse.ArgumentParser(description="Exits with 1 if any finding is unexpected.")
    parser.add_argument("--full", action="store_true", help="many paths and steps; else quick")
    parser.add_argument("--figures", type=Path, default=Path(), help="the folder for the figures")
    options = parser.parse_args()
    failed = [
        Path(inspect.getfile(claim)).stem
        for claim in claims
        if examine(claim, options.full, options.figures).surprises
    ]
    sys.exit(f"Not reproduced: {', '.join(failed)}" if failed else 0)
