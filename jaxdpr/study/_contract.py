"""`check_contract`: tests that a problem and a method behave as studies require."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import keystr

from jaxdpr._numbers import checks
from jaxdpr._protocol import Method, Problem
from jaxdpr._xla.compiler import jit_for_one_core
from jaxdpr.study._branches import CostlyBranchWarning, costly_branches
from jaxdpr.study._plan.computation import Computation, in_its_context
from jaxdpr.study._plan.grid import field_keys
from jaxdpr.study._plan.layout import RESERVED
from jaxdpr.study._plan.precision import programs_in_enough_precision
from jaxdpr.study._plan.program import Program
from jaxdpr.study._plan.structure import split
from jaxdpr.study._replay import Replay, replay
from jaxdpr.study._simulate import NOISE_BLOCK, Cell, N, path_keys, seed_words
from jaxdpr.study._tracing import ContractError, check_no_drift, trace

COMPANY = 8  # the size of the batch in which path 0 must give the same results as alone
ROUNDING = 1e-3  # the tolerance of that comparison, relative to the variable's largest value


def check_contract(problem: Problem, method: Method, *, steps: int = 20) -> None:
    """Check that a problem and a method keep to the protocol, or raise a `ContractError`.

    It checks that hyperparameters can be swept, that transitions are pure and traceable, that the
    state keeps its shapes and dtypes, that results are not NaN, and that a path gives the same
    results alone as in a batch. To check a policy, or any other part, pass a method that uses it.
    It warns of a costly branch that every path pays for.

    Args:
        problem: Yours, or a built-in one that suits your method.
        method: Yours, or a built-in one that suits your problem.
        steps: The length of the trial paths.
    """
    checks.instance("problem", problem, Problem)
    checks.instance("method", method, Method)
    checks.integer("steps", steps)
    cell = Cell(problem, method)
    method.check(problem.known(steps))
    for prefix, root in cell._asdict().items():
        _check_hyperparameters(prefix, root)
    _check_transitions(cell, int(steps))
    alone = replay(problem, method, steps=steps)
    _check_finite(alone)
    (program,) = programs_in_enough_precision([[(cell, [0])]], int(steps), ())
    _check_batching(program, alone)
    for advice in costly_branches(program.computation):
        warnings.warn(advice, CostlyBranchWarning, stacklevel=2)


def _check_hyperparameters(prefix: str, root: Any) -> None:
    nodes = {prefix: root}
    for key in field_keys(prefix, root):
        parent, name = key.rsplit(".", 1)
        nodes[key] = getattr(nodes[parent], name, None)
    for key, node in reversed(nodes.items()):
        if isinstance(node, eqx.Module):
            _check_fields(key, node)
            _check_rebuilds(key, node)


def _check_fields(key: str, node: eqx.Module) -> None:
    kind = type(node)
    annotated = {name for base in kind.__mro__ for name in getattr(base, "__annotations__", ())}
    for name, value in ((k, v) for base in kind.__mro__ for k, v in vars(base).items()):
        if isinstance(value, float) and name not in annotated and not name.isupper():
            raise ContractError(
                f"{key}.{name} cannot be swept: without an annotation it is no field of "
                f"{kind.__name__}. Write `{name}: float = {value}`, or ClassVar for a constant"
            )
    for field in dataclasses.fields(node):
        value = getattr(node, field.name)
        static = field.metadata.get("static", False)
        for leaf in [value] if static else jax.tree.leaves(value):
            if eqx.is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                raise ContractError(
                    f"{key}.{field.name} is hidden randomness: a key that every path would share. "
                    "Draw from the `key` that each transition is given"
                )
            if (static or not eqx.is_array(leaf)) and not _can_hash(leaf):
                raise ContractError(
                    f"{key}.{field.name} is part of the compiled program, so it must be hashable, "
                    f"which a {type(leaf).__name__} is not: use a tuple, or a non-static array"
                )


def _can_hash(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _check_rebuilds(key: str, node: eqx.Module) -> None:
    advice = (
        f"{key} cannot be swept: a grid rebuilds {type(node).__name__} by passing its fields to "
        "its constructor"
    )
    remedy = "Keep the dataclass constructor, validate in __check_init__, and derive in init()"
    try:
        rebuilt = dataclasses.replace(node)
    except Exception as error:
        raise ContractError(f"{advice}, which raises {error!r}. {remedy}") from error
    for field in dataclasses.fields(node):
        if not eqx.tree_equal(getattr(node, field.name), getattr(rebuilt, field.name)):
            raise ContractError(f"{advice}, which changes {field.name}. {remedy}")


class _Start(eqx.Module):
    """Calls `known` and `init` in one trace, because `known` may return more than arrays."""

    problem: Problem
    method: Method
    steps: int = eqx.field(static=True)

    def init(self, key: Any) -> Any:
        return self.method.init(key, self.problem.known(self.steps))


def _check_transitions(cell: Cell, steps: int) -> None:
    structure, numbers = split(cell)
    problem, method = structure.build(numbers)
    key = jax.eval_shape(path_keys, seed_words(0), np.uint32(0)).init

    world = trace(problem, "init", key)
    start = _Start(problem, method, steps)
    state = trace(start, "init", key, place=f"{type(method).__name__}.init")
    noise = _one_step(problem, trace(problem, "noise", key, NOISE_BLOCK))
    action = trace(method, "ask", key, state, N)
    observed = trace(problem, "observe", world, action, noise, N)
    if type(observed) is not tuple or len(observed) != 2:
        raise ContractError(f"{type(problem).__name__}.observe must return a pair (world, y)")
    check_no_drift(f"{type(problem).__name__}.observe", "world", world, observed[0])
    told = trace(method, "tell", key, state, action, observed[1], N)
    check_no_drift(f"{type(method).__name__}.tell", "state", state, told)

    metrics = trace(problem, "metrics", world, trace(method, "estimate", state))
    diagnostics = trace(method, "diagnostics", state)
    _check_variables(f"{type(problem).__name__}.metrics", metrics, problem.dims, ())
    _check_variables(f"{type(method).__name__}.diagnostics", diagnostics, problem.dims, metrics)


def _one_step(problem: Problem, noise: Any) -> Any:
    for leaf in jax.tree.leaves(noise):
        if leaf.shape[:1] != (NOISE_BLOCK,):
            raise ContractError(
                f"{type(problem).__name__}.noise was asked for {NOISE_BLOCK} steps along the first "
                f"axis, and returns shape {leaf.shape}"
            )
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), noise)


def _check_variables(place: str, variables: Any, dims: Mapping[str, Any], taken: Any) -> None:
    if not isinstance(variables, dict) or not all(isinstance(name, str) for name in variables):
        raise ContractError(f"{place} must return a dict from names to arrays, got {variables}")
    for name, value in variables.items():
        if name in RESERVED or name in taken:
            owner = "a name that results keep" if name in RESERVED else "a metric of the problem"
            raise ContractError(f"{place} records {name!r}, which is also {owner}: rename it")
        if value is not None and not isinstance(value, jax.ShapeDtypeStruct):
            raise ContractError(f"{place} must give one array for {name!r}, got {value}")
        if value is not None and name in dims and len(dims[name]) != value.ndim:
            raise ContractError(
                f"{place} gives {name!r} the shape {value.shape}, but its dims are {dims[name]}"
            )


def _check_finite(path: Replay) -> None:
    """Raise if an observation is not finite, or a variable is NaN at the last step.

    A variable may be NaN at first, or infinite, like the width of an interval.
    """
    for _, index in _first_failures(path.observation, np.isfinite):
        action = jax.tree.map(lambda x, index=index: x[index].tolist(), path.action)
        raise ContractError(
            f"observation {path.step[index]} is not finite. Is the action {action} valid?"
        )
    for name, values in path.variables.items():
        if np.isnan(values[-1]).any():
            failures = sorted(
                _first_failures(path.state, lambda x: ~np.isnan(x)), key=lambda f: f[1]
            )
            origin = "".join(f"; state{k} is NaN from step {path.step[i]}" for k, i in failures[:1])
            raise ContractError(f"{name!r} is NaN after {path.step[-1]} steps{origin}")


def _first_failures(history: Any, holds: Any) -> Iterator[tuple[str, int]]:
    for path, values in jax.tree.leaves_with_path(history):
        if eqx.is_inexact_array(values) and not (held := holds(values)).all():
            yield keystr(path), int(held.reshape(len(held), -1).all(axis=1).argmin())


def _check_batching(program: Program, alone: Replay) -> None:
    """Raise unless path 0 gives the same results as the last row of a batch as it did alone.

    Each row has its own copy of the hyperparameters, as it does when a grid is swept.
    """
    rows = jax.tree.map(lambda x: np.broadcast_to(x, (COMPANY, *x.shape)), program.numbers[0])
    paths = np.arange(COMPANY, dtype=np.uint32)[::-1]
    with jax.enable_x64(program.computation.x64):
        batch = jax.device_get(_swept(program.computation, rows, seed_words(0), paths, alone.step))
    for name, expected in alone.variables.items():
        found, expected = np.asarray(batch[name], float)[-1], expected.astype(float)
        tolerance = ROUNDING * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        same = np.isclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)
        for _, index in _first_failures(found, lambda _, same=same: same):
            raise ContractError(
                f"results depend on batching: {name!r} at step {alone.step[index]} is "
                f"{expected[index]} for a path alone, and {found[index]} among others. Look for "
                "a custom_vmap rule that mixes paths, or a key of the kind 'rbg'"
            )


@functools.partial(jit_for_one_core, static_argnums=0)
@in_its_context
def _swept(work: Computation, rows: list[Any], seed: Any, paths: Any, record: Any) -> Any:
    return work.simulate(work.batch([None] * len(rows), rows, seed, paths), record)
