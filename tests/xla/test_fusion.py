import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdpr._xla.fusion import computed_once, once, unfused
from jaxdpr._xla.machine.target import tracing_for


def scramble(x):
    return x ^ (x >> 3)


def used_twice(function):
    def uses(x):
        y = function(x)
        return y[:, None] * y[None], y[::2] + 1

    return jax.jit(uses)


def test_once_changes_no_value():
    arrays = [np.float32([0, np.nan, -np.inf, 1.5]), np.array([True, False] * 2), np.int32(-3)]
    for same, array in zip(jax.jit(once)(arrays), arrays, strict=True):
        np.testing.assert_array_equal(same, array, strict=True)


def test_a_program_for_a_cpu_computes_it_once():
    def copies(function):
        return used_twice(function).lower(x).compile().as_text().count(" xor(")

    x = np.arange(64, dtype=np.int32)
    with jax.default_device("cpu"):
        assert copies(scramble) > 1  # or XLA no longer needs to be told
        assert copies(computed_once(scramble)) == 1


def test_a_program_for_a_gpu_has_no_barrier():
    for platform, has_barrier in ("cpu", True), ("gpu", False):
        with tracing_for(platform):
            code = used_twice(computed_once(scramble)).lower(jnp.arange(64)).as_text()
        assert ("stablehlo.reduce" in code) == has_barrier


def test_an_unfused_product_is_rounded_before_the_sum():
    a, b = np.random.default_rng(0).random((2, 1000), np.float32)
    # A fused multiply-add would leave the rounding error of each product.
    assert not jax.jit(lambda a, b, c: unfused(a * b) - c)(a, b, a * b).any()


@pytest.mark.parametrize("identity", [once, unfused])
@pytest.mark.parametrize("x", [0.0, 2.0])
def test_the_derivative_is_that_of_the_identity(identity, x):
    assert jax.grad(lambda x: identity(3 * x))(jnp.float32(x)) == 3


def test_no_result_depends_on_once(python):
    """As on a GPU, where it does nothing. The quadrature is at its most delicate at a tiny σ."""
    script = """if True:
        from jaxdpr._xla import fusion
        fusion._kept_apart = list
        from tests.curves.policies import test_knowledge_gradient as values
        from tests.design.intervals import test_intervals as intervals
        values.test_values_match_enumeration_at_any_noise(1e-9)
        intervals.test_the_interval_of_a_fixed_design_matches_a_search((1.9, 2.1), 30.0)
    """
    assert python("-c", script).wait() == 0
