import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdpr as jd
from jaxdpr._xla.machine.target import tracing_for
from jaxdpr._xla.tracing.rows import map_rows
from jaxdpr.study._plan.arguments import plan
from tests.xla.studies import FLEET, KGDP

PRIOR = jd.curves.SortedUniform(0.0, 60.0, size=32)


def test_a_study_that_calls_lapack_on_every_core_ends(python):
    """Batched, these factorisations would wait for ever on the threads that run them."""
    script = """if True:
        import jax, jax.numpy as jnp, numpy as np, jaxdpr as jd
        class Correlated(jd.curves.Policy):
            def choose(self, key, knowledge, n):
                factor = jnp.linalg.cholesky(jnp.diag(knowledge.belief.weight + 1) + 0.1)
                return (factor @ jax.random.normal(key, (30,))).argmax()
        problem = jd.curves.NoisyCurve(np.arange(30.0), 1.0)
        result = jd.run(problem, jd.curves.RawMeans(policy=Correlated()), steps=20, paths=4096)
        assert np.isfinite(result["mse"]).all()
    """
    assert python("-c", script).wait(timeout=300) == 0


def test_a_stack_of_matrices_in_one_path_ends_too(python):
    script = """if True:
        import jax, jax.numpy as jnp, numpy as np
        from tests.study.toy import Mean, run
        class Stacked(Mean):
            def tell(self, key, state, action, y, n):
                def solve():
                    matrices = jnp.tile((1 + y * y) * jnp.eye(20), (100, 1, 1))
                    return jnp.linalg.solve(matrices, jnp.ones((100, 20, 1))).mean()
                return super().tell(key, state, action, jax.lax.cond(n > 0, solve, lambda: y), n)
        result = run(method=Stacked(), steps=5, paths=256, metrics={"last": "state.last"})
        y = run(steps=5, paths=256, metrics={"last": "state.last"})["last"]
        np.testing.assert_allclose(result["last"], 1 / (1 + y * y), rtol=1e-4)
    """
    assert python("-c", script).wait(timeout=300) == 0


@pytest.mark.parametrize("name", ["eigvalsh", "pinv", "det", "qr", "fft"])
def test_stacks_keep_their_values_and_order(name):
    halves = np.random.default_rng(0).normal(size=(3, 2, 4, 4)).astype(np.float32)
    matrices = halves @ halves.swapaxes(-1, -2) + np.eye(4, dtype=np.float32)
    ours, oracle = (getattr(x.fft if name == "fft" else x.linalg, name) for x in (jnp, np))
    found = jax.jit(lambda rows: map_rows(ours, rows))(matrices)
    np.testing.assert_allclose(found, oracle(matrices), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "oracle", "platform", "loops"),
    [
        (jnp.linalg.inv, np.linalg.inv, "cpu", True),
        (jnp.linalg.cholesky, np.linalg.cholesky, "cuda", False),
        (jnp.square, np.square, "cpu", False),
    ],
)
def test_only_lapack_on_a_cpu_goes_row_by_row(function, oracle, platform, loops):
    matrices = np.eye(3, dtype=np.float32) + np.arange(4, dtype=np.float32)[:, None, None]
    mapped = jax.jit(lambda rows: map_rows(function, rows))
    np.testing.assert_allclose(mapped(matrices), oracle(matrices), rtol=1e-5)
    with tracing_for(platform):
        lowered = mapped.trace(matrices).lower(lowering_platforms=(platform,))
    assert ("stablehlo.while" in lowered.as_text()) == loops


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (jd.curves.NoisyCurve(np.arange(30.0), 4.0), jd.curves.DPRR(PRIOR)),
        (jd.curves.Fleet([[9, 5, 4], [8, 7, 1]], 2.0, 4), jd.curves.recommended(PRIOR)),
        (FLEET, KGDP),
        (jd.stepsizes.NoisySignal(1.0), jd.stepsizes.BAKF()),
        (jd.design.LinearResponse(1.0, 0.0, 1.0), jd.design.IteratedLeastSquares((1, 2), (0, 1))),
    ],
    ids=["curve", "fleet", "kgdp", "stepsize", "design"],
)
def test_each_family_lowers_for_a_gpu_with_nothing_of_the_cpus(problem, method):
    study = plan(problem, method, steps=1_000, paths=8)
    (program,) = study.programs
    arguments = program.inputs(
        np.zeros(8, int), np.arange(8), study.seeds, study.record, False
    ).windows[0]
    code = jax.export.deserialize(bytearray(program.serialize(arguments, "cuda"))).mlir_module()
    assert "stablehlo.while" in code
    assert not any(word in code for word in ("xla_cpu", "@lapack", "callback"))
