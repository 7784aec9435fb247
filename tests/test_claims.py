"""Every claim script reaches its expected verdicts at the quick size, and could have failed to."""

import importlib
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image

FOLDER = Path(__file__).parent.parent / "experiments" / "claims"
SCRIPTS = sorted(script.stem for script in FOLDER.glob("c[0-9]*.py"))


@pytest.fixture
def reporting(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("report")


def test_there_is_a_script_for_each_claim():
    assert [script[:3] for script in SCRIPTS] == [f"c{number:02}" for number in range(1, 15)]


@pytest.mark.parametrize("script", SCRIPTS)
def test_claim(script, reporting, tmp_path):
    report = reporting.examine(importlib.import_module(script).claim, False, tmp_path)
    assert not report.surprises
    assert {finding.verdict for finding in report.findings} == {"holds", "fails"}
    with Image.open(tmp_path / f"{script}.png") as figure:
        assert len(figure.getcolors()) > 16


@pytest.mark.parametrize(
    ("relation", "mean", "verdict"),
    [
        ("near", 3.9, "holds"),
        ("near", -4.1, "fails"),
        ("below", -4.1, "holds"),
        ("below", -3.9, "unclear"),
        ("below", 4.1, "fails"),
        ("above", 4.1, "holds"),
        ("above", -3.9, "unclear"),
        ("above", -4.1, "fails"),
        ("near", math.nan, "unclear"),
        ("above", math.nan, "unclear"),
    ],
)
def test_a_verdict_turns_at_four_standard_errors(relation, mean, verdict, reporting):
    report = reporting.Report()
    paths = xr.DataArray(mean + np.array([-1.0, 1.0]), dims="path")  # the standard error is one
    getattr(report, relation)("statement", paths, 0)
    assert report.findings[0].verdict == verdict
    assert bool(report.surprises) == (verdict != "holds")


@pytest.mark.parametrize(("measured", "status"), [(2.0, 0), (1.0, "Not reproduced: test_claims")])
def test_a_control_that_holds_fails_the_command(measured, status, reporting, tmp_path, monkeypatch):
    def claim(report):
        report.near("control", measured, 1.0, expect="fails")

    monkeypatch.setattr(sys, "argv", ["claims", "--figures", str(tmp_path / "new")])
    with pytest.raises(SystemExit) as stop:
        reporting.main(claim)
    assert stop.value.code == status
    assert (tmp_path / "new" / "test_claims.png").exists()
