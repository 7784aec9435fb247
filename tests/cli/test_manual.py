"""The commands in the README and the manual run, and print what the pages show."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"


def blocks(page, language):
    """The page's fenced blocks in this language, with continued lines joined."""
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    return [block.replace("\\\n", "") for block in found]


def without_comment(line):
    return shlex.join(shlex.split(line, comments=True))


def matches(shown, printed):
    """Whether the texts are equal, where a line of only … in `shown` stands for any lines."""
    lines = (r"(.*\n)*" if x.strip() == "…" else re.escape(x) + "\n" for x in shown.splitlines())
    return re.fullmatch("".join(lines), printed) is not None


SESSIONS = [
    pytest.param(line, shown, id=f"{page.name} {line.split()[0]}")
    for page in [README, *sorted(ROOT.glob("docs/*.md"))]
    for block in blocks(page, "console")
    for line, shown in re.findall(r"^\$ jaxdpr (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)
]
README_LINES = [
    line
    for block in blocks(README, "sh")
    for line in re.findall(r"^jaxdpr ((?:suggest|fit|smooth|target)\b.*)", block, re.M)
]


def test_the_examples_are_found():
    assert len(SESSIONS) >= 4
    assert README_LINES


@pytest.mark.parametrize(("line", "shown"), SESSIONS)
def test_a_command_prints_what_its_page_shows(jaxdpr, line, shown):
    outcome = jaxdpr(without_comment(line))
    printed = outcome.out + outcome.err  # as in a terminal, where notes follow the answer
    assert outcome.status == 0 or outcome.err in shown, outcome.err
    assert matches(shown.rstrip("\n"), printed), f"The page has\n{shown}\nand not\n{printed}"


@pytest.mark.parametrize("line", README_LINES, ids=lambda line: line.split()[0])
def test_a_command_of_the_readme_runs(jaxdpr, line):
    outcome = jaxdpr(without_comment(line))
    assert outcome.status == 0, outcome.err


def test_only_an_ellipsis_stands_for_other_lines():
    for shown in ("a\nb\nc\n", "a\n  …\n", "…\nc\n", "a\n…\nb\n…\n"):
        assert matches(shown, "a\nb\nc\n")
    for shown in ("a\nb\n", "b\n…\n", "a\n…\nb\n", "a …\n", "a\n.\nc\n", ""):
        assert not matches(shown, "a\nb\nc\n")
