"""The commands on tables, as an analyst types them."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from jaxdpr.cli._options import RULES

ROOT = Path(__file__).parents[2]
DEPOTS = 'examples/depots.csv --x vehicles --y "daily cost" --group depot --decreasing'
OVEN = "examples/oven.csv --x temperature --y moisture"
FIT, SUGGEST = f"fit {DEPOTS}", f"suggest {DEPOTS} --budget 12"
SMOOTH = "smooth examples/orders.csv --y orders"
TARGET = f"target {OVEN} --target 12 --slope-bounds -0.5 -0.1"


def test_fit(jaxdpr):
    groups = jaxdpr(f"{FIT} --json").json
    assert list(groups) == ["Harbour", "Mühlbach", "North Gate"]
    assert all(list(own)[:4] == ["levels", "fit", "low", "high"] for own in groups.values())
    row = re.search(r"Mühlbach +5 +3 +651 +(.*)", jaxdpr(FIT).out)[1]
    assert row.split() == [f"{groups['Mühlbach'][key][4]:.0f}" for key in ("fit", "low", "high")]
    alone = jaxdpr("fit t.csv --x x --y y --json", "x,y\n1,4\n1,5\n1,6\n2,1\n")
    assert (alone.json["levels"], alone.json["fit"]) == ([1, 2], [4, 4])
    assert "against the stated direction" in alone.err


def test_fit_of_two_inputs(jaxdpr):
    table = "a,b,y\n" + "1,1,5\n1,2,3\n2,1,6\n2,2,7\n1,1,6\n1,2,2\n2,1,7\n2,2,8\n"
    line = "fit t.csv --x a --x b --y y --falls-with b --out fit.csv --plot fit.png"
    assert jaxdpr(line, table).status == 0
    written = pd.read_csv("fit.csv", encoding="utf-8-sig").set_index(["a", "b"])["fit"]
    assert written.to_dict() == {(1, 1): 5.5, (1, 2): 2.5, (2, 1): 7, (2, 2): 7}
    assert imread("fit.png").std() > 0.01


def test_suggest(jaxdpr):
    advice, text = jaxdpr(f"{SUGGEST} --json").json, jaxdpr(SUGGEST).out
    assert f"standard error of {advice['standard_error']:.0f}." in text
    assert f"{advice['curves']['Harbour']['low'][4]:,.0f}" in text
    assert advice["allocation"] == {"Harbour": 5, "Mühlbach": 3, "North Gate": 4}
    first = advice["measure_next"][0]
    assert list(first) == ["group", "level", "value"]
    assert re.search(rf"gain\n +{first['group']} +{first['level']} ", text)
    assert f"In all: {advice['expected_cost']:,.0f}," in text
    assert all(f"({option}" in text for option in ("--sigma", "--y-range", "--levels"))


def test_suggest_takes_levels_and_limits_by_group(jaxdpr):
    options = "--levels Harbour=9..10 --least 2 harbour=9 --most 3 Harbour=10 --budget 15 --batch 6"
    advice = jaxdpr(f"suggest {DEPOTS} {options} --json").json
    offered = {"Harbour": (9, 10), "Mühlbach": (2, 3), "North Gate": (2, 3)}
    assert len(advice["measure_next"]) == 6
    assert all(own["level"] in offered[own["group"]] for own in advice["measure_next"])
    assert all(level in offered[name] for name, level in advice["allocation"].items())


def test_suggest_without_a_goal_learns_the_curve(jaxdpr):
    table = "x,y\n1,1\n1,2\n1,1\n2,4\n2,3\n2,4\n9,20\n"
    outcome = jaxdpr("suggest t.csv --x x --y y --json", table)
    assert outcome.json["measure_next"][0]["level"] == 9
    assert (outcome.json["allocation"], outcome.json["expected_cost"]) == ({}, None)
    assert "without --budget, --price, --revenue or --target" in outcome.err


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_smooths(jaxdpr, rule):
    settings = "--set sigma=8" if rule == "kalman" else ""
    result = jaxdpr(f"{SMOOTH} --rule {rule} {settings} --json").json
    orders, estimate = pd.read_csv("examples/orders.csv").orders, np.array(result["estimate"])
    steps = np.array(result["stepsize"][1:]) * (orders[1:] - estimate[:-1])
    np.testing.assert_allclose(np.diff(estimate), steps, atol=1e-9)
    assert 230 < estimate[-1] < 270


def test_a_rule_takes_settings(jaxdpr):
    result = jaxdpr(f"{SMOOTH} --rule Constant --set stepsize=0.2 --json").json
    expected = pd.read_csv("examples/orders.csv").orders.ewm(alpha=0.2, adjust=False).mean()
    np.testing.assert_allclose(result["estimate"], expected)


def test_target(jaxdpr):
    result, oven = jaxdpr(f"{TARGET} --json").json, pd.read_csv("examples/oven.csv")
    slope, intercept = np.polyfit(oven.temperature, oven.moisture, 1)
    assert (result["estimate"], result["beyond_data"]) == (result["next_level"], False)
    assert result["next_level"] == pytest.approx((12 - intercept) / slope)
    assert result["interval"][0] < result["next_level"] < result["interval"][1]


def test_what_is_unknown_is_null(jaxdpr):
    table = "x,y\n1,\n2,3\n3,5\n"
    assert jaxdpr("fit t.csv --x x --y y --json", table).json["high"] == [None, None]
    assert jaxdpr("smooth t.csv --y y --json").json["estimate"][:2] == [None, 3]
    outcome = jaxdpr("target t.csv --x x --y y --target 4 --slope-bounds 1 3 --json")
    assert (outcome.json["next_level"], outcome.json["interval"]) == (2.5, [None, None])
    assert "Skipped 1 row" in outcome.err
    assert "Skipped 1 row" in outcome.json["notes"][0]


def test_a_table_shows_the_digits_that_differ(jaxdpr):
    table = "x,y\n1,1000000000.01\n1.000000001,1000000000.02\n"
    out = jaxdpr("fit t.csv --x x --y y", table).out
    assert re.search(r"1\.000000001 +1 +1,000,000,000\.020", out)


def test_a_long_table_shows_its_ends(jaxdpr):
    out = jaxdpr("smooth t.csv --y y", "y\n" + "1\n" * 1000).out
    assert "(960 more rows; --json gives them all)" in out
    assert len(out.splitlines()) < 50


@pytest.mark.parametrize("line", [FIT, SUGGEST, SMOOTH, TARGET], ids=lambda line: line.split()[0])
def test_plots_leave_the_input_alone(jaxdpr, line):
    source = Path(line.split()[1])
    before = source.read_bytes()
    assert jaxdpr(f"{line} --plot plot.png").status == 0
    assert imread("plot.png").std() > 0.01
    os.link(source, "same.png")
    assert "--plot names the input file" in jaxdpr(f"{line} --plot same.png").err
    assert jaxdpr(f"{line} --plot {source}").status == 2
    assert source.read_bytes() == before


def test_names_stay_text(jaxdpr):
    table = "g,$x$,US$ \\frac $\n$a^$,1,2\n_北,1,2\nbell\a,1,2\n"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        outcome = jaxdpr(r"fit t.csv --x $x$ --y 'US$ \frac $' --group g --plot p.svg", table)
    drawn = Path("p.svg").read_text("utf-8")
    assert all(f">{name}</text>" in drawn for name in ("$x$", "US$ \\frac $", "$a^$"))
    assert "\a" not in outcome.out + drawn
    assert "font lacks some letters" in outcome.err


@pytest.mark.parametrize("line", [FIT, SUGGEST, SMOOTH, TARGET], ids=lambda line: line.split()[0])
def test_a_file_holds_the_numbers_of_the_json(jaxdpr, line):
    found = jaxdpr(f"{line} --json --out a.csv").json
    assert jaxdpr(f"{line} --out a.xlsx").status == 0
    table = pd.read_csv("a.csv")
    pd.testing.assert_frame_equal(table, pd.read_excel("a.xlsx", engine="openpyxl"))
    if line == FIT:
        np.testing.assert_allclose(table["low"], [x for own in found.values() for x in own["low"]])
    elif line == SUGGEST:
        deployed = table[table["what"] == "deploy"]
        assert (
            dict(zip(deployed["depot"], deployed["vehicles"], strict=True)) == found["allocation"]
        )
    else:
        np.testing.assert_allclose(table["estimate"], found["estimate"])


def test_names_in_a_file_stay_text(jaxdpr):
    names = ["=1+1", "@SUM(A1)", "-2+3", "+A", "-5"]
    table = "=g,x,y\n" + "".join(f"{name},1,2\n" for name in names)
    for file in ("a.csv", "a.xlsx"):
        assert jaxdpr(f"fit t.csv --x x --y y --group =g --out {file}", table).status == 0
    cells = [row[0] for row in openpyxl.load_workbook("a.xlsx").active.rows]
    assert {(x.value, x.data_type) for x in cells} == {(name, "s") for name in ["=g", *names]}
    assert set(pd.read_csv("a.csv")["'=g"]) == {"-5", *(f"'{name}" for name in names[:-1])}
    assert set(jaxdpr("fit a.csv --x x --y fit --group =g --json").json) == set(names)


def test_doses_get_readings_a_logarithmic_axis_and_a_named_band(jaxdpr, monkeypatch):
    rows = zip([0, 1, 3, 10, 30, 100], [0, 2, 11, 25, 37, 40], strict=True)
    table, drawn = "dose,dead,n\n" + "".join(f"{x},{y},40\n" for x, y in rows), []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.extend(figure.axes))
    line = "fit t.csv --x dose --y dead --trials n --at 5 --at 500 --reach 0.5"
    found = jaxdpr(f"{line} --json --plot p.png", table).json
    (ed50,), (near, far) = found["reach"], found["at"]
    assert ed50["low"] < 6.3 < ed50["high"] < 15
    assert (near["x"], far["high"], ed50["y"]) == (5, 1, 0.5)
    assert "dose 500 lies beyond the data" in found["notes"][0]
    assert re.search(rf"0\.5 +{ed50['x']:.2f} +{ed50['low']:.2f}", jaxdpr(line).out)
    assert drawn[0].get_xscale() == "symlog"
    assert "95% interval" in drawn[0].get_legend_handles_labels()[1]


REFUSED = [
    ("fit missing.csv --x a --y b", "missing.csv: No such file"),
    ("fit examples --x a --y b", "examples: Is a directory"),
    ("fit t.csv --x x --y y", "t.csv: row 3, column 'y': 'many' is not a number"),
    ("fit t.csv --x x --y x", "must name different columns"),
    ("fit t.csv --x x --y z", "no row has a value for 'z'"),
    ("fit t.csv --x x", "required: --y"),
    ("fit t.csv --x x --y y --encoding nonsense", "as text in nonsense; give --encoding"),
    (f"{FIT} --confidence 95", "--confidence must be in (0, 1), got 95"),
    (f"{FIT} --plot missing/p.png", "there is no folder"),
    (f"{SUGGEST} --budget 1,200", "'1,200' is not a number"),
    (f"suggest {DEPOTS} --budget 2", "no allocation meets --budget 2"),
    (f"{SUGGEST} --budget 13", "--budget is given twice"),
    (f"{SUGGEST} --sigma 1 --sigma 2", "--sigma is given twice"),
    (f"{SUGGEST} --most Harbour=4 harbour=5", "--most is given twice for 'harbour'"),
    (f"{FIT} --out examples/depots.csv", "--out names the input file"),
    (f"{FIT} --out fit.txt", "must end in one of .csv, .xlsx"),
    (f"{SUGGEST} --batch 0", "--batch must be at least 1"),
    (f"{SUGGEST} --levels 1..1e9", "under 10,000 steps"),
    (f"{SMOOTH} --rule kalman", "--set sigma=N"),
    (f"{SMOOTH} --rule constant --set speed=1", "takes --set stepsize=N"),
    (f"{SMOOTH} --rule constant --set stepsize=7", "stepsize must be in"),
    (f"{TARGET} --least 5 --most 1", "--least 5 is above --most 1"),
]


@pytest.mark.parametrize(("line", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_mistake_gets_one_line(jaxdpr, line, message):
    outcome = jaxdpr(line, "x,y,z\n1,2,\n2,many,\n")
    assert outcome.status != 0
    assert not outcome.out
    assert message in outcome.err
    assert outcome.err.count("\n") == 1


@pytest.mark.parametrize("command", ["fit", "suggest", "smooth", "target"])
def test_the_example_in_the_help_runs(jaxdpr, command):
    example = jaxdpr(f"{command} --help").out.split("example:\n  jaxdpr ")[1]
    assert jaxdpr(example.replace("\\\n", "")).status == 0


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "jaxdpr", "suggest", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "--budget" in run.stdout
    assert not re.search(r"\b(numpy|jax|pandas)$", run.stderr, re.MULTILINE)


def test_a_long_table_does_not_abort_the_compiler(tmp_path):
    """XLA treats a long array otherwise than a short one, and its faults end the process."""
    x = np.arange(20_000) % 7
    pd.DataFrame({"x": x, "y": 2 * x + 1}).to_csv(tmp_path / "t.csv", index=False)
    options = ["--x", "x", "--y", "y", "--target", "8", "--slope-bounds", "1", "3", "--json"]
    command = [sys.executable, "-m", "jaxdpr", "target", tmp_path / "t.csv", *options]
    run = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["next_level"] == pytest.approx(3.5)


def test_an_ascii_terminal_still_gets_its_table():
    command = [sys.executable, "-m", "jaxdpr", *shlex.split(FIT)]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run(command, capture_output=True, check=True, cwd=ROOT, env=environment)
    assert rb"M\xfchlbach" in run.stdout


def test_a_table_aligns_any_script_and_prints_names_as_they_are(jaxdpr):
    names = ["007", "1e3", "[b]x[/b]", "q\u0323", "北京"]
    out = jaxdpr("fit t.csv --x x --y y --group g", "g,x,y\n" + ",1,2\n".join([*names, ""])).out
    padded = ["g       ", "1e3     ", "007     ", "[b]x[/b]", "q\u0323       ", "北京    "]
    for line, name, level in zip(out.splitlines()[1:7], padded, "x11111", strict=True):
        assert line.startswith(f"  {name}  {level}  ")


def test_several_series_give_one_object_each(jaxdpr):
    table = "day,shop,y\n2026-01-02,=E,2\n2026-01-02,W,9\n2026-01-01,=E,1\n2026-01-01,W,7\n"
    assert "give --group shop" in jaxdpr("smooth t.csv --y y", table).err
    result = jaxdpr("smooth t.csv --y y --group shop --json --out o.csv --plot p.png").json
    assert [own["observed"] for own in result.values()] == [[1, 2], [7, 9]]
    assert result["W"]["time"] == ["2026-01-01", "2026-01-02"]
    assert result["W"]["low"][0] is None
    assert result["W"]["low"][1] < result["W"]["estimate"][1] < result["W"]["high"][1]
    assert pd.read_csv("o.csv").shop.tolist() == ["'=E", "'=E", "W", "W"]
