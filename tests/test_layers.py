"""The layout keeps its rules, and the manual lists every public name."""

import ast
import re
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import jaxdpr as jd

ROOT = Path(__file__).parent.parent
SOURCES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): file.read_text("utf-8")
    for file in ROOT.glob("jaxdpr/**/*.py")
}
LAYERS = {
    "jaxdpr": [
        ["_xla"],
        ["_numbers"],
        ["_protocol"],
        ["isotonic", "study"],
        ["curves", "design", "stepsizes", "tuning"],
        ["data", "plot"],
        ["cli"],
        ["__init__", "__main__"],
    ],
    "jaxdpr.study": [
        ["_analysis", "_progress"],
        ["_simulate"],
        ["_tracing"],
        ["_plan"],
        ["_branches", "_replay", "_storage"],
        ["_contract", "_execute"],
        ["__init__", "_dry_run", "_run"],
    ],
}
COMPILER_WORDS = re.compile(
    r"platform_dependent|compiler_options|__version_info__|\bxla_|custom_batching|optimization_barrier"
    r"|jax\.extend|jax\.experimental|memory_stats|[=!]= [\"'](cpu|gpu|cuda)"
    r"|\b(once|fold|reduce_rows)\("
)


def imports(module, source):
    """The full name of everything that a module imports, anywhere in it."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def wrong_way(package, sources):
    """The imports between parts of a package that do not go down a layer."""
    height = {name: height for height, names in enumerate(LAYERS[package]) for name in names}

    def part(name):
        inside = name.startswith(f"{package}.")
        return name.removeprefix(f"{package}.").partition(".")[0] if inside else None

    edges = {
        (part(module), part(name))
        for module, source in sources.items()
        for name in imports(module, source)
    }
    return sorted(
        (a, b) for a, b in edges if a and a != b and b in height and height[a] <= height[b]
    )


@pytest.mark.parametrize("package", LAYERS)
def test_a_layer_imports_only_from_those_below_it(package):
    assert wrong_way(package, SOURCES) == []


@pytest.mark.parametrize(
    "line",
    [
        "import jaxdpr.curves",
        "import numpy, jaxdpr.curves._belief as belief",
        "from jaxdpr import curves",
        "from jaxdpr.curves._belief import Belief",
        "from .. import curves",
        "def later():\n    from ..curves import Belief",
    ],
)
def test_every_spelling_of_an_import_is_seen(line):
    assert wrong_way("jaxdpr", {"jaxdpr.study._run": line}) == [("study", "curves")]


def test_nothing_below_the_commands_reaches_up_through_the_top_package():
    """`import jaxdpr as jd` would open every layer."""
    reached = {
        (module, name)
        for module, source in SOURCES.items()
        if "jaxdpr" in imports(module, source) and not module.startswith("jaxdpr.cli")
        for name in re.findall(r"\b(?:jaxdpr|jd)\.(\w+)", re.sub(r"from \S+ import", "", source))
    }
    assert {name for _, name in reached} == {"__version__"}


def test_only_the_xla_package_knows_of_compilers_and_devices():
    found = {module: COMPILER_WORDS.search(source) for module, source in SOURCES.items()}
    assert {module.split(".")[1] for module, match in found.items() if match} == {"_xla"}
    assert [module for module, source in SOURCES.items() if "default_backend" in source] == []


def test_modules_are_private_and_folders_are_small():
    assert [module for module in SOURCES if "._" not in module] == []
    folders = Counter(m.rpartition(".")[0] for m in SOURCES if not m.endswith("__init__"))
    assert max(folders.values()) <= 12


def test_a_class_name_means_one_thing():
    names = Counter(name for s in SOURCES.values() for name in re.findall(r"^class (\w+)", s, re.M))
    # These are public names, each of which belongs to both `curves` and `stepsizes`.
    assert {name: n for name, n in names.items() if n > 1} == {"Known": 2, "Schedule": 2}


@pytest.mark.parametrize("name", ["", "curves", "data", "design", "plot", "stepsizes", "study"])
def test_the_api_page_lists_exactly_the_public_names(name):
    sections = (ROOT / "docs/api.md").read_text("utf-8").split("\n## ")
    (section,) = (s for s in sections if s.startswith(f"`{'jd.' * bool(name) + name or 'jd'}`\n"))
    listed = {
        x for row in re.findall(r"^\| (`.*?) \|", section, re.M) for x in row.split("`")[1::2]
    }
    package = getattr(jd, name) if name else jd
    assert listed == set(package.__all__)
    assert all(hasattr(package, each) for each in listed)
    assert [each for each in listed if not getattr(package, each).__doc__] == []
