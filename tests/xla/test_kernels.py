import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxdpr._xla.compiler import PLAIN
from jaxdpr._xla.kernels import fuse_loop

ROUNDS = 200


def halve_and_add(rate, unused, start, after=lambda x: x, rounds=5):
    def body(_, carry):
        return after(carry[0] * rate + 1), carry[1] + unused

    return fuse_loop(lambda: lax.fori_loop(0, rounds, body, (start, unused))[0])


def dispatches(function, folder, *inputs):
    """How many compiled operations one call sets off, as the profiler counts them."""
    jax.block_until_ready(function(*inputs))
    with jax.profiler.trace(folder):
        jax.block_until_ready(function(*inputs))
    (file,) = folder.rglob("*.xplane.pb")
    lines = [
        x for plane in jax.profiler.ProfileData.from_file(str(file)).planes for x in plane.lines
    ]
    return sum("hlo_op" in dict(event.stats) for line in lines for event in line.events)


@pytest.mark.parametrize(("after", "fused"), [(jnp.abs, not PLAIN), (jnp.sort, False)])
def test_a_fusable_loop_runs_as_one_kernel_and_unused_inputs_do_no_harm(after, fused, tmp_path):
    function = jax.jit(lambda *inputs: halve_and_add(*inputs, after, ROUNDS))
    inputs = jax.device_put((0.5, np.ones(3000), np.arange(3000.0)), jax.devices("cpu")[0])
    np.testing.assert_allclose(function(*inputs), 2)
    count = dispatches(function, tmp_path, *inputs)
    assert 0 < count < ROUNDS / 10 if fused else count >= ROUNDS


def test_a_fused_loop_can_be_differentiated_and_batched():
    slope = jax.jit(jax.vmap(jax.grad(halve_and_add), (0, None, None)))
    rates = jnp.array([0.5, 1.0])
    np.testing.assert_allclose(slope(rates, 1.0, 0.0), 1 + 2 * rates + 3 * rates**2 + 4 * rates**3)


LOOKUPS = """
import jax, jax.numpy as jnp, numpy as np
from jaxdpr._xla.kernels import fuse_loop

table = np.arange(5000, dtype=np.float32)

def look_up(i):
    return jnp.asarray(table)[i]

for read in (look_up, jax.jit(look_up)):
    def total(steps, start):
        return fuse_loop(lambda: jax.lax.fori_loop(0, steps, lambda i, x: x + read(i), start))
    print(jax.jit(total)(5, jnp.zeros(8))[0])
"""


def test_a_loop_may_close_over_a_large_table():
    # In a process of its own, which XLA ends if the table gets into the kernel as a constant.
    assert subprocess.check_output([sys.executable, "-c", LOOKUPS]).split() == [b"10.0"] * 2
