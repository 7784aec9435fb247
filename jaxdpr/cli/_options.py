"""The options of every subcommand. This imports nothing that is slow to load."""

import argparse
import contextlib
import functools
import math
import os
import re
from decimal import Decimal
from typing import Any, NoReturn

import jaxdpr

MOST_LISTED_LEVELS = 10_000
RULES = {
    "recommended": "FilterMixture",
    "bakf": "BAKF",
    "bakf-tracking": "McClain",  # as the inner rule of BAKF
    "kalman": "Kalman",
    "mean": "SampleMean",
    "constant": "Constant",
    "polynomial": "Polynomial",
    "harmonic": "Harmonic",
    "mcclain": "McClain",
    "search-then-converge": "SearchThenConverge",
    "kesten": "Kesten",
    "trigg-leach": "TriggLeach",
    "saridis": "Saridis",
    "benveniste": "Benveniste",
    "idbd": "IDBD",
}


class Once(argparse.Action):
    """Stores an option's value. A second one would silently replace it, so it is refused."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        if self.dest in (given := vars(namespace).setdefault("given", set())):
            parser.error(f"{option} is given twice")
        given.add(self.dest)
        setattr(namespace, self.dest, self.const if self.nargs == 0 else values)


class OnceAName(argparse.Action):
    """Gathers the `NAME=5` of any number of uses into a dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        found = dict(getattr(namespace, self.dest) or {})
        for name, value in values:
            if any(
                str(name).strip().casefold() == str(other).strip().casefold() for other in found
            ):
                parser.error(f"{option} is given twice" + (f" for {name!r}" if name else ""))
            found[name] = value
        setattr(namespace, self.dest, found)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        self.register("action", None, Once)
        self.register(
            "action", "store_true", functools.partial(Once, nargs=0, const=True, default=False)
        )
        # Before Python 3.14, argparse takes -1e-3 and -2..2 for options.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 1200 or 0.5")
    return value


def new_file(endings: tuple[str, ...], path: str) -> str:
    if not path.lower().endswith(endings):
        raise argparse.ArgumentTypeError(f"{path!r} must end in one of {', '.join(endings)}")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise argparse.ArgumentTypeError(f"there is no folder {folder!r}")
    return path


picture = functools.partial(new_file, (".png", ".pdf", ".svg", ".jpg", ".jpeg"))
sheet = functools.partial(new_file, (".csv", ".xlsx"))


def named_number(text: str) -> tuple[str | None, float]:
    """Parse `NAME=5`, or a bare `5`, whose name is None."""
    name, equals, value = text.rpartition("=")
    return name if equals else None, number(value)


def levels(text: str) -> tuple[str | None, list[float]]:
    """Parse `7`, `1..12` or `0..1..0.25`, each with or without `GROUP=` before it."""
    name, equals, value = text.rpartition("=")
    parts = [Decimal(repr(number(part))) for part in value.split("..", 2)]
    first, last, step = [*parts, Decimal(1)][:3] if len(parts) > 1 else [*parts * 2, Decimal(1)]
    if step <= 0 or not 0 <= (last - first) / step < MOST_LISTED_LEVELS:
        raise argparse.ArgumentTypeError(
            f"{text!r} must be FIRST..LAST[..STEP], rising in under {MOST_LISTED_LEVELS:,} steps"
        )
    steps = range(int((last - first) / step) + 1)
    return name if equals else None, [float(first + step * index) for index in steps]


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="jaxdpr", description=jaxdpr.__doc__)
    parser.add_argument("--version", action="version", version=jaxdpr.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in (_add_demo, _add_fit, _add_suggest, _add_smooth, _add_target):
        add(commands)
    return parser


def _add_demo(commands: Any) -> None:
    summary = "compare DP, DP-R, DP-R&R and isotonic regression over many sample paths"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument("--paths", type=int, default=2048, help="sample paths (%(default)s)")
    demo.add_argument("--steps", type=int, default=2000, help="measurements a path (%(default)s)")
    demo.add_argument("--seed", type=int, default=0, help="seed of the noise (%(default)s)")
    demo.add_argument("--json", action="store_true", help="print JSON instead of a table")
    about = "where to draw it (%(default)s)"
    demo.add_argument("--plot", metavar="FILE", type=picture, default="jaxdpr-demo.png", help=about)


@contextlib.contextmanager
def _table_command(commands: Any, name: str, summary: str, example: str, keys: str) -> Any:
    """A subcommand that reads column y of a table. Its own options come before the shared ones."""
    epilog = f"example:\n  jaxdpr {name} {example}"
    command = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
    command.add_argument("file", metavar="FILE", help="a CSV, TSV or workbook; it is only read")
    if name == "fit":
        about = "the column of levels; give two for a surface"
        command.add_argument("--x", metavar="COL", required=True, action="append", help=about)
    elif name != "smooth":
        command.add_argument("--x", metavar="COL", required=True, help="the column of levels")
    command.add_argument("--y", metavar="COL", required=True, help="the column of measured values")
    yield command
    add = command.add_argument_group("output").add_argument
    add("--json", action="store_true", help=f"print JSON with {keys}, and notes")
    add("--out", metavar="FILE", type=sheet, help="also save the table, as .csv or .xlsx")
    add("--plot", metavar="FILE", type=picture, help="also draw it, as .png, .pdf, .svg or .jpg")
    add = command.add_argument_group("reading a file that leaves a doubt").add_argument
    add("--decimal", choices=["point", "comma"], help="the decimal mark")
    add("--encoding", metavar="NAME", help="such as cp1250, if the one detected is wrong")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def _add_row_options(command: Any) -> None:
    add = command.add_argument
    add("--trials", metavar="COL", help="the column that says out of how many y counts successes")
    add("--keep-wild", action="store_true", help="use even a y that seems to be mistyped")


def _add_curve_options(command: Any) -> None:
    _add_row_options(command)
    add = command.add_argument
    add("--weight", metavar="COL", help="the column of weights, such as days averaged in a row")
    add("--group", metavar="COL", help="the column of names, with one curve for each")
    add("--decreasing", action="store_true", help="y falls as x grows (by default, it rises)")
    add("--diminishing", action="store_true", help="each further unit of x moves y less")
    _add_for_groups(command, "--sigma", "the standard deviation of one measurement (estimated)")


def _add_for_groups(command: Any, option: str, about: str, **more: Any) -> None:
    settings = {"type": named_number, "action": OnceAName} | more
    command.add_argument(option, metavar="[GROUP=]N", nargs="+", help=about, **settings)


def _add_confidence(command: Any) -> None:
    command.add_argument(
        "--confidence", metavar="P", type=number, default=0.95, help="of intervals (%(default)s)"
    )


def _add_fit(commands: Any) -> None:
    with _table_command(
        commands,
        "fit",
        "fit a curve that only rises, or only falls, with intervals",
        'examples/depots.csv --x vehicles --y "daily cost" --group depot --decreasing',
        "levels, fit, low and high",
    ) as command:
        _add_curve_options(command)
        about = "y falls as this x grows, and rises with the other"
        command.add_argument("--falls-with", metavar="COL", help=about)
        several = {"type": number, "nargs": "+", "action": "extend"}
        command.add_argument("--at", metavar="X", help="also predict y at these x", **several)
        about = "also find the x at which the curve reaches these y, such as an ED50"
        command.add_argument("--reach", metavar="Y", help=about, **several)
        _add_confidence(command)


def _add_suggest(commands: Any) -> None:
    with _table_command(
        commands,
        "suggest",
        "say what to measure next, and what to deploy now",
        'examples/depots.csv --x vehicles --y "daily cost" --group depot \\\n'
        "    --decreasing --budget 12 --most Harbour=4 --batch 3",
        "measure_next, allocation and expected_cost",
    ) as command:
        _add_curve_options(command)
        add = command.add_argument
        add(
            "--batch", metavar="N", type=int, help="plan N measurements, in place of the runners-up"
        )
        _add_for_groups(
            command,
            "--levels",
            "x to offer, in place of all between the measured: 7, 1..12 or 0..1..0.25",
            type=levels,
            action="extend",
        )
        _add_for_groups(command, "--least", "the least x to measure or deploy")
        _add_for_groups(command, "--most", "the most x to measure or deploy")
        _add_for_groups(command, "--unit-cost", "what a unit of x takes of the budget (1)")
        add("--pending", action="store_true", help="count rows with no y as under way")
        ends = {"metavar": ("LOW", "HIGH"), "type": number, "nargs": 2}
        add("--y-range", help="a hint at the range that a curve spans, while data are few", **ends)
        add = command.add_argument_group(
            "goal",
            "A falling y is a cost to minimise, and a rising y a benefit to maximise.\n"
            "With no goal, the advice is to learn the curves.",
        ).add_argument
        add("--budget", metavar="N", type=number, help="share at most N among the groups")
        add("--price", metavar="P", type=number, help="each unit of x costs P, in the units of y")
        about = "x is a price and y the demand: maximise (x - COST) * y"
        add("--revenue", metavar="COST", type=number, nargs="?", const=0.0, help=about)
        add("--target", metavar="Y", type=number, help="find the least x at which y reaches Y")


def _add_smooth(commands: Any) -> None:
    with _table_command(
        commands,
        "smooth",
        "follow the level of a noisy series, in order of time",
        "examples/orders.csv --y orders --rule constant --set stepsize=0.2",
        "time, estimate, low, high and stepsize",
    ) as command:
        add = command.add_argument
        about = "the column of times, or those of a date and a time of day (any that plainly is)"
        add("--time", metavar="COL", nargs="+", help=about)
        add("--group", metavar="COL", help="the column of names, with one series for each")
        rules = {"type": str.lower, "choices": RULES, "default": "recommended"}
        add("--rule", metavar="NAME", help=f"{', '.join(RULES)}; the first is the default", **rules)
        settings = {"type": named_number, "nargs": "+", "action": OnceAName, "default": {}}
        add("--set", metavar="NAME=N", help="settings of the rule", **settings)
        about = "the estimate to start from (the first value)"
        add("--initial", metavar="Y", type=number, help=about)
        add("--keep-order", action="store_true", help="take the rows as they stand, as one series")
        _add_confidence(command)


def _add_target(commands: Any) -> None:
    with _table_command(
        commands,
        "target",
        "find the level that gives a target response",
        "examples/oven.csv --x temperature --y moisture --target 12",
        "next_level, estimate and interval",
    ) as command:
        add = command.add_argument
        add("--target", metavar="Y", type=number, required=True, help="the response to reach")
        ends = {"metavar": ("LOW", "HIGH"), "type": number, "nargs": 2}
        _add_row_options(command)
        add("--slope-bounds", help="on the change in y for one unit of x; of one sign", **ends)
        add("--least", metavar="X", type=number, help="the least level to suggest")
        add("--most", metavar="X", type=number, help="the greatest level to suggest")
        add(
            "--correlated", action="store_true", help="errors may carry over from a row to the next"
        )
        _add_confidence(command)
