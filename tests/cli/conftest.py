import json
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from jaxdpr.cli import main

ROOT = Path(__file__).parents[2]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)  # NaN is not JSON


@pytest.fixture
def jaxdpr(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a temporary folder with a copy of examples/."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def jaxdpr(line, table=None):
        if table is not None:
            Path("t.csv").write_text(table, "utf-8")
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return jaxdpr
