"""Making a call in float64, whatever JAX's default."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxdpr._numbers import checks
from jaxdpr._xla.compiler import eagerly


def in_own_precision(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` on the CPU and in float64, unless the arguments are traced.

    If an argument is a JAX array, the results are JAX arrays of its dtype. Otherwise they are
    NumPy.
    """
    arrays = [x for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array)]
    if checks.is_traced(arrays):
        return function(*arguments)

    def widen(x: Any) -> Any:
        return np.asarray(x, np.float64) if eqx.is_inexact_array(x) else x

    def hand_back(x: Any) -> Any:
        if arrays or checks.is_traced(x):  # a function among the arguments may hold a tracer
            return jnp.asarray(x, arrays[0].dtype if arrays else float)
        return np.require(x, requirements=["W", "E"])[()]

    with jax.enable_x64(), eagerly(arguments):
        results = function(*jax.tree.map(widen, arguments))
    return jax.tree.map(hand_back, results)
