"""Finding the branches that `vmap` would turn into work for every path at every step."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

from jaxdpr._xla.tracing.jaxprs import operations


class Branch(NamedTuple):
    """The `frames` that made it, innermost first, and the work that taking one side would save."""

    frames: Sequence[Any]
    wasted: int


def batched_branches(jaxpr: Jaxpr, varying: Sequence[bool], times: int = 1) -> Iterator[Branch]:
    """Each `cond` or `switch` whose choice depends on the `varying` inputs."""
    depends = dict(zip(jaxpr.invars, varying, strict=True))
    for equation in jaxpr.eqns:
        inputs = [not isinstance(x, Literal) and depends.get(x, False) for x in equation.invars]
        name, inner = equation.primitive.name, list(jaxprs_in_params(equation.params))
        depends |= dict.fromkeys(equation.outvars, any(inputs))
        if name == "cond" and inputs[0]:
            sides, trace = list(map(operations, inner)), equation.source_info.traceback
            yield Branch(trace.frames if trace else (), times * (sum(sides) - min(sides)))
        elif name != "custom_vmap_call":
            own = inputs[name == "cond" :] if name in ("jit", "cond") else None
            for each in inner:
                passes = times * equation.params.get("length", 1)
                yield from batched_branches(each, own or [any(inputs)] * len(each.invars), passes)
