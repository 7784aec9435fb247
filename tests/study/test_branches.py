import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdpr as jd
from tests.study.toy import Constant, run


class Sorter(jd.Method):
    """Now and then it does something costly, with a key and a setting that it closes over."""

    branch: object
    by_clock: bool = False
    gain: float = 1.0

    def init(self, key, known):
        return jnp.zeros(64)

    def tell(self, key, state, action, y, n):
        def shuffle(values):
            for _ in range(8):
                values = jnp.sort(values + self.gain * jax.random.normal(key, values.shape))
            return values

        return self.branch(n % 5 == 0 if self.by_clock else y > 6, shuffle, state)

    def estimate(self, state):
        return state[7]


def cond(due, update, state):
    return jax.lax.cond(due, update, lambda same: same, state)


@pytest.mark.parametrize("by_clock", [False, True])
def test_rarely_gives_what_cond_does_in_a_grid(by_clock):
    methods = {"cond": Sorter(cond, by_clock), "rarely": Sorter(jd.rarely, by_clock)}
    error = run(method=methods, steps=20, grid={"method.gain": [1.0, 2.0]}, chunk_size=32)["error"]
    np.testing.assert_allclose(error[0], error[1], atol=1e-4)
    assert (error[1, 0, :, -1] != error[1, 1, :, -1]).any()


def test_a_costly_branch_is_pointed_to_and_no_other():
    with pytest.warns(jd.study.CostlyBranchWarning, match=r"in cond, .*test_branches.py:\d+,"):
        jd.check_contract(Constant(), Sorter(cond))
    assert "jd.rarely" in repr(jd.study.dry_run(Constant(), Sorter(cond), steps=9, paths=9))
    with warnings.catch_warnings(action="error"):
        for fine in (Sorter(jd.rarely), Sorter(cond, by_clock=True)):
            assert not jd.study.dry_run(Constant(), fine, steps=9, paths=9).advice


def test_rarely_has_forward_derivatives():
    def squared_if_large(scale):
        return jax.vmap(lambda x: jd.rarely(x > 1, lambda y: scale * y**2, x))(jnp.arange(4.0))

    np.testing.assert_allclose(jax.jacfwd(squared_if_large)(2.0), [0, 0, 4, 9])


def test_a_bad_call_is_named():
    with pytest.raises(TypeError, match=r"for one path; got bool\[2\]"):
        jd.rarely(np.array([True, False]), abs, 1.0)
    with pytest.raises(jd.ContractError, match=r"changes the shape of state from \(3,\) to \(\)"):
        jd.rarely(True, jnp.sum, jnp.ones(3))
