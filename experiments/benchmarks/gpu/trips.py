"""How often each loop and each branch of a traced program runs, counted by running it on a CPU."""

import collections
import functools
import re
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jaxdpr._xla.tracing.jaxprs import Traced, digest, equations, primitives

CHOICES = {"while", "cond"}
LABEL = re.compile(r"choice_(\w+)")
Counts = collections.Counter[tuple[str, int | None]]
"""By label, how often a choice was reached (None) and took each branch. A loop's body is 0."""


def label_choices(program: Traced) -> None:
    """Name each loop and branch by the lines that made it. The compiled program keeps the names."""
    for equation in equations(program.jaxpr):
        if equation.primitive.name in CHOICES and not _label(equation):
            source = equation.source_info
            frames = [x for x in source.traceback.frames if "jaxdpr" in x.file_name]
            name = digest([(x.file_name, x.line_num) for x in frames])
            equation.source_info = source.replace(
                name_stack=source.name_stack.extend(f"choice_{name}")
            )


def _label(equation: JaxprEqn) -> str | None:
    found = LABEL.search(str(equation.source_info.name_stack))
    return found and found[1]


def count_choices(program: Traced, *inputs: Any) -> Counts:
    """Run a labelled program on these inputs."""
    counts: Counts = collections.Counter()

    def tick(label: str | None, branch: int | None) -> None:
        jax.debug.callback(lambda: counts.update([(label, branch)]))

    def run(part: Any, *inputs: Any) -> list[Any]:
        jaxpr = getattr(part, "jaxpr", part)
        values = dict(zip(jaxpr.constvars, getattr(part, "consts", ()), strict=True))
        values |= zip(jaxpr.invars, inputs, strict=True)

        def read(atoms: Any) -> list[Any]:
            return [x.val if isinstance(x, Literal) else values[x] for x in atoms]

        for equation in jaxpr.eqns:
            results = jax.tree.leaves(apply(equation, read(equation.invars)))
            values |= zip(equation.outvars, results, strict=True)
        return read(jaxpr.outvars)

    def apply(equation: JaxprEqn, inputs: list[Any]) -> Any:
        name, params, label = equation.primitive.name, equation.params, _label(equation)

        def taking(branch: int, part: Any) -> Callable[..., list[Any]]:
            return lambda *inputs: (tick(label, branch), run(part, *inputs))[1]

        if name in CHOICES:
            tick(label, None)
        if name == "cond":
            branches = [taking(*each) for each in enumerate(params["branches"])]
            return lax.switch(inputs[0], branches, *inputs[1:])
        if name == "while":
            return _while(params, inputs, run, taking(0, params["body_jaxpr"]))
        if name == "scan":
            params = params | {"unroll": 1}  # which a CPU compiles much sooner
        if name == "scan" and CHOICES & primitives(params["jaxpr"].jaxpr):
            body = jax.make_jaxpr(functools.partial(run, params["jaxpr"]))
            params = params | {"jaxpr": body(*params["jaxpr"].in_avals)}
        elif name in ("jit", "closed_call", "custom_jvp_call", "custom_vmap_call"):
            (called,) = (params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params)
            return run(called, *inputs)
        return equation.primitive.bind(*inputs, **params)

    jax.block_until_ready(jax.jit(functools.partial(run, program))(*inputs))
    jax.effects_barrier()
    return counts


def _while(params: Any, inputs: list[Any], run: Any, body: Any) -> list[Any]:
    """A loop whose condition may differ between paths, which then keep their state once done."""
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def going(state: list[Any]) -> Any:
        return run(params["cond_jaxpr"], *inputs[:first], *state)[0]

    def advance(state: list[Any]) -> list[Any]:
        mask, moved = going(state), body(*inputs[first:second], *state)
        return [
            jax.numpy.where(lax.broadcast_in_dim(mask, old.shape, range(mask.ndim)), new, old)
            if mask.ndim
            else new
            for new, old in zip(moved, state, strict=True)
        ]

    return lax.while_loop(lambda state: going(state).any(), advance, inputs[second:])
