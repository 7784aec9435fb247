"""Fingerprints of values and code, which tell whether a study has changed between runs.

A fingerprint is a dict of named facts, and is the same in every process. That of a user's function
covers its instructions, its defaults, and whatever it reads from its closure and its module,
followed recursively. Its location, comments and docstring do not count. Installed code is
identified by its name and the values that it closes over.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

Facts = dict[str, str]

LONGEST_TEXT = 80
DEEPEST = 40
_INSTALLED = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")
# A script and a notebook compile one function to bytecode that differs in these.
_PADDING = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PUSH_NULL"}
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR"}
_LOADS = {"LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"}
_WRAPPERS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    np.vectorize: ("pyfunc",),
    np.random.RandomState: (),  # every SciPy distribution holds the unseeded global one
}
_PLAIN = (bool, int, float, complex, str, bytes, range, type(None), type(...))


def facts(**values: Any) -> Facts:
    """The fingerprint of the given values, as a dict from names to text.

    For example, `{"problem.sigma": "2.0", "SCALE in problem.signal": "3"}`.
    """
    walk = _Walk()
    for name, value in values.items():
        walk.visit(name, value)
    return walk.facts


def digest(data: Any) -> str:
    return hashlib.sha256(data if isinstance(data, bytes) else repr(data).encode()).hexdigest()[:16]


class _Walk:
    def __init__(self) -> None:
        self.facts: Facts = {}
        self.open: list[Any] = []  # values that are being visited, to end cycles
        self.followed: dict[Any, str] = {}  # code that has been visited, and under which name

    def visit(self, name: str, value: Any) -> None:
        if (text := _plain_text(value)) is not None:
            long = len(text) > LONGEST_TEXT
            self.facts[name] = f"{text[:40]}… (checksum {digest(text)})" if long else text
        elif isinstance(value, types.ModuleType):
            self.facts[name] = value.__name__
        elif isinstance(value, type | types.FunctionType):
            self.facts[name] = self.followed.get(value, value.__name__)
            if value not in self.followed:
                self.followed[value] = f"the same as {name}"
                (self.visit_class if isinstance(value, type) else self.visit_function)(name, value)
        else:
            self.facts[name] = type(value).__name__
            if len(self.open) < DEEPEST and not any(value is other for other in self.open):
                self.visit_parts(name, value)

    def visit_parts(self, name: str, value: Any) -> None:
        self.open.append(value)
        for suffix, part in _parts(value):
            self.visit(name + suffix, part)
        if _is_users(type(value)):
            self.visit(f"the class of {name}", type(value))
        self.open.pop()

    def visit_class(self, name: str, cls: Any) -> None:
        for base in filter(_is_users, cls.__mro__):
            for key, member in vars(base).items():
                if _is_written_by_hand(key, member):
                    self.visit(f"{base.__name__}.{key} in {name}", member)

    def visit_function(self, name: str, function: Any) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = {key: cell.cell_contents for key, cell in cells if _is_filled(cell)}
        if _is_users(function):
            self.facts[f"the code of {name}"] = digest(_listing(code))
            read = _values_read(code, function.__globals__ | closure)
        elif "<locals>" in code.co_qualname:
            read = closure
        else:
            return
        self.visit(f"the defaults of {name}", function.__defaults__)
        for key, value in ((function.__kwdefaults__ or {}) | read).items():
            self.visit(f"{key} in {name}", value)


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _plain_text(value: Any) -> str | None:
    if isinstance(value, enum.Enum):
        return f"{value.name} = {value.value!r}"
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if eqx.is_array(value) and value.dtype.kind != "O":
        array = np.asarray(value)
        if array.size > LONGEST_TEXT:
            return f"{array.dtype}{list(array.shape)} (checksum {digest(array.tobytes())})"
        return repr(array.tolist())
    if isinstance(value, set | frozenset):
        return repr(sorted(repr(facts(item=item)) for item in value))
    if isinstance(value, list | tuple) and all(type(item) in _PLAIN for item in value):
        return repr(value)
    return repr(value) if isinstance(value, _PLAIN) else None


def _parts(value: Any) -> list[tuple[str, Any]]:
    """The parts of a value, each with the suffix that names it, such as ".sigma" or "[0]"."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        names += ["revision"] * hasattr(value, "revision")  # of a built-in whose results changed
        return [(f".{name}", getattr(value, name, None)) for name in names]
    if isinstance(value, Mapping):
        return [(f"[{_plain_text(k) or i}]", v) for i, (k, v) in enumerate(value.items())]
    if isinstance(value, list | tuple):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    for kind, parts in _WRAPPERS.items():
        if isinstance(value, kind):
            return [(f".{name}", getattr(value, name)) for name in parts]
    if callable(value) and not _is_users(type(value)):
        for name in ("__wrapped__", "fun", "__name__"):  # jax.jit, jax.custom_jvp, a ufunc
            if hasattr(value, name):
                return [(f".{name}", getattr(value, name))]
    try:
        recipe = value.__reduce_ex__(4)  # what pickle would save
    except Exception:  # a lock or an open file, which holds no setting
        return []
    if isinstance(recipe, str):
        return [(".__name__", recipe)]
    state = [list(part) if isinstance(part, Iterator) else part for part in recipe[1:5]]
    return [(".state", state)]


def _is_users(thing: Any) -> bool:
    """Whether a module, class or function is the user's own, which may be edited between runs."""
    name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
    if isinstance(thing, types.FunctionType):  # functools.wraps disguises __module__
        name = thing.__globals__.get("__name__")
    package = str(name).partition(".")[0]
    if package == "__main__":
        return True
    file = getattr(sys.modules.get(str(name)), "__file__", None)
    if file is None:
        return package not in sys.stdlib_module_names and package not in ("jax", "jaxlib", "numpy")
    return package != "jaxdpr" and not any(place in file for place in _INSTALLED)


def _is_written_by_hand(key: str, member: Any) -> bool:
    """Whether the user wrote a class member, and not Python, dataclasses or equinox."""
    if not key.startswith("__"):
        return key != "_abc_impl"
    function = inspect.unwrap(member) if inspect.isfunction(member) else None
    return bool(
        function and _is_users(function) and "__create_fn__" not in function.__code__.co_qualname
    )


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _PADDING]


def _all_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from _instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _all_instructions(constant)


def _listing(code: types.CodeType) -> list[Any]:
    instructions = _instructions(code)
    offsets = [each.offset for each in instructions]

    def operand(instruction: dis.Instruction) -> Any:
        if instruction.opcode in dis.hasconst:
            constant = code.co_consts[instruction.arg or 0]
            return _listing(constant) if isinstance(constant, types.CodeType) else facts(c=constant)
        if instruction.opcode in dis.hasjrel:
            return int(np.searchsorted(offsets, instruction.argval))
        return instruction.argval

    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [arguments, *((_SYNONYMS.get(i.opname, i.opname), operand(i)) for i in instructions)]


def _values_read(code: types.CodeType, scope: Mapping[str, Any]) -> dict[str, Any]:
    """The variables that code reads, and whatever it may take from the user's own modules."""
    instructions, read = list(_all_instructions(code)), {}
    for use in (instructions[index : index + 4] for index in range(len(instructions))):
        opname, key = use[0].opname, use[0].argval
        if opname == "IMPORT_NAME" and key in sys.modules:
            read[key] = sys.modules[key]
        elif opname in _LOADS and key in scope and not _only_adds_to(scope[key], use):
            read[key] = scope[key]
    names = sorted({each.argval for each in instructions if each.opcode in dis.hasname})
    modules = [(key, value) for key, value in read.items() if inspect.ismodule(value)]
    for key, module in modules:
        for name in filter(vars(module).__contains__, names) if _is_users(module) else ():
            value = read[f"{key}.{name}"] = vars(module)[name]
            if inspect.ismodule(value) and all(value is not seen for _, seen in modules):
                modules.append((f"{key}.{name}", value))
    return read


def _only_adds_to(value: Any, use: Sequence[dis.Instruction]) -> bool:
    """Whether code only accumulates into a variable, as in `log.append(…)` or `calls += 1`.

    Such a variable changes from run to run without affecting results, so it is not fingerprinted.
    """
    if isinstance(value, list | set) and use[1].opcode in dis.hasname:
        return use[1].argval in ("add", "append", "extend")
    if len(use) < 4 or use[1].opname != "LOAD_CONST":
        return False
    stored_back = use[3].opname.startswith("STORE") and use[3].argval == use[0].argval
    return (use[2].argrepr == "+=" and stored_back) or use[2].opname == use[3].opname == "COPY"
