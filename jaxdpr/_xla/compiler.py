"""The options that XLA is given, and the plain mode that does without them.

Some of jaxdpr's speed comes from parts of XLA that are not a documented interface: the options
below, and the attribute in `kernels`. A new release may drop them, or abort on them. So on a JAX
that is newer than any that was checked, jaxdpr runs in plain mode, which uses none of them.
`JAXDPR_PLAIN=1` asks for plain mode on any JAX, and `JAXDPR_PLAIN=0` turns it off.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from jaxdpr._xla.machine.devices import on_the_cpu
from jaxdpr._xla.machine.process import refuse_after_fork
from jaxdpr._xla.machine.target import tracing_for

NEWEST_CHECKED = (0, 12, 2)  # docs/architecture.md says how to check a newer JAX


def is_plain(setting: str, version: tuple[int, ...]) -> bool:
    """Whether this value of `JAXDPR_PLAIN`, on this version of JAX, means plain mode."""
    if setting not in ("", "0", "1"):
        raise ValueError(f"JAXDPR_PLAIN must be 1, 0 or unset, got {setting!r}")
    return setting == "1" if setting else version > NEWEST_CHECKED


PLAIN = is_plain(os.environ.get("JAXDPR_PLAIN", ""), jax.__version_info__)

_ONE_CORE = {
    # Host threads already give each core its own work, so splitting a kernel only adds contention.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has such vectors; XLA stops at 256
}
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # later versions have only the emitters that compile slowly
    _UNOPTIMISED["xla_cpu_use_fusion_emitters"] = False


def _jit(
    options: dict[str, Any], function: Callable[..., Any], plain: bool = PLAIN, **static: Any
) -> Any:
    return jax.jit(function, compiler_options=None if plain else options, **static)


jit_for_one_core = functools.partial(_jit, _ONE_CORE)
"""`jax.jit` for a whole program, of which each core runs its own copy."""

jit_unoptimised = functools.partial(_jit, _UNOPTIMISED)
"""`jax.jit` for a whole program that would take longer to optimise than to run."""


@contextlib.contextmanager
def eagerly(arguments: Any) -> Iterator[None]:
    """A context in which the CPU computes with concrete arguments at once, even inside a `jit`.

    A function among them may close over a tracer, which only the second context allows. That one
    also folds constants, so what it compiles is not shared with other threads.
    """
    refuse_after_fork()
    now = get_opaque_trace_state()
    with jax.core.eval_context():
        is_inside = now != get_opaque_trace_state()
    may_hold_tracer = is_inside and any(map(callable, jax.tree.leaves(arguments)))
    at_once = jax.ensure_compile_time_eval if may_hold_tracer else jax.core.eval_context
    with at_once(), on_the_cpu():
        yield


def in_full_precision() -> contextlib.AbstractContextManager[Any]:
    """A context in which `@` keeps all of float32. By default a GPU rounds to TF32."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def export(program: Any, platform: str, *arguments: Any) -> bytes:
    """A jitted function as StableHLO, for another process that has the same JAX."""
    allowed = [jax.export.DisabledSafetyCheck.custom_call("LayoutConstraint")]
    with tracing_for(platform):
        exported = jax.export.export(program, platforms=[platform], disabled_checks=allowed)
        return bytes(exported(*arguments).serialize())
