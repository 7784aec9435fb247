"""The kernels, waits and bytes of a program that XLA has compiled for a GPU, read from its text.

A kernel's bytes are its inputs and its outputs, each counted once. A slice, gather, scatter or
update in place counts only the part that it touches. Caches are ignored.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpu.trips import LABEL, Counts

NO_KERNEL = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"),
    *("after-all", "add-dependency", "copy-done", "async-done", "fusion-done"),
}
READS_A_PART = {"slice", "dynamic-slice", "gather"}
WRITES_A_PART = {"dynamic-update-slice", "scatter"}
INSTRUCTION = re.compile(r" +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([a-z][\w-]*)\((.*?)\)(.*)")


class Instruction(NamedTuple):
    name: str
    shape: str
    kind: str
    inputs: list[str]
    details: str

    @property
    def size(self) -> int:
        arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", self.shape)
        return sum(
            int(bits or 8) // 8 * math.prod(int(n) for n in dims.split(",") if n)
            for bits, dims in arrays
        )

    @property
    def origin(self) -> str:
        """The operations of JAX that it stands inside."""
        return "".join(re.findall(r'op_name="(.*?)"', self.details))

    def called(self, key: str) -> list[str]:
        return re.findall(
            r"%([\w.-]+)", "".join(re.findall(key + r"=(%\S+|\{.*?\})", self.details))
        )


class Event(NamedTuple):
    """A kernel, or a wait in which the host reads a condition from the device."""

    instruction: Instruction
    times: float
    bytes: int | None  # None for a wait


Computation = dict[str, Instruction]


class Module:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if head := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
                current = self.computations["entry" if head[1] else head[2]] = {}
            elif found := INSTRUCTION.match(line):
                name, shape, kind, inputs, details = found.groups()
                inputs = re.findall(r"%([\w.-]+)", inputs)
                current[name] = Instruction(name, shape, kind, inputs, details)

    def events(self, counts: Counts, name: str = "entry", times: float = 1.0) -> Iterator[Event]:
        """All that one call does, if its loops and branches run as often as in `counts`."""
        for each in self.computations[name].values():
            if each.kind in ("while", "conditional", "call"):
                waits, parts = _passes(each, counts)
                yield Event(each, times * waits, None)
                for part, passes in parts:
                    yield from self.events(counts, part, times * passes) if passes else ()
            elif each.kind not in NO_KERNEL:
                yield Event(each, times, self._moved(each, self.computations[name]))

    def _moved(self, kernel: Instruction, around: Computation) -> int:
        if not kernel.kind.startswith("fusion"):
            return kernel.size + sum(around[name].size for name in kernel.inputs)
        inside = self.computations[kernel.called("calls")[0]]
        *_, root = inside.values()
        read = sum(_read(x, inside) for x in inside.values() if x.kind == "parameter")
        return read + _written(root, inside)


def _passes(choice: Instruction, counts: Counts) -> tuple[float, list[tuple[str, float]]]:
    """Each time that it is reached: how often the host waits, and how often each part runs."""
    if choice.kind == "call":
        return 0, [(choice.called("to_apply")[0], 1)]
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', choice.details)
    if known:
        return 0, [(choice.called("body")[0], int(known[1]))]
    label = LABEL.findall(choice.origin)[-1]

    def share(branch: int) -> float:
        return counts[label, branch] / counts[label, None]

    if choice.kind == "while":
        (body,), (condition,) = choice.called("body"), choice.called("condition")
        return share(0) + 1, [(body, share(0)), (condition, share(0) + 1)]
    keys = "false_computation", "true_computation", "branch_computations"
    branches = [name for key in keys for name in choice.called(key)]
    return 1, [(name, share(index)) for index, name in enumerate(branches)]


def _read(array: Instruction, inside: Computation) -> int:
    def through(user: Instruction) -> int:
        if user.kind == "bitcast":
            return _read(user, inside)
        if user.inputs[0] == array.name and user.kind in READS_A_PART | WRITES_A_PART:
            return user.size if user.kind in READS_A_PART else 0
        return array.size

    return min(array.size, sum(through(x) for x in inside.values() if array.name in x.inputs))


def _written(result: Instruction, inside: Computation) -> int:
    if result.kind in ("tuple", "bitcast"):
        return sum(_written(inside[name], inside) for name in result.inputs)
    if result.kind in WRITES_A_PART:
        return inside[result.inputs[-1 if result.kind == "scatter" else 1]].size
    return result.size
