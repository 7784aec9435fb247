import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxdpr as jd
from jaxdpr._xla.machine import devices
from jaxdpr.study._plan.arguments import plan
from tests.study.toy import Constant, Mean, run


def test_work_follows_the_device_and_not_the_machines_default_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(jax.devices("cpu")[0]):
        assert run().attrs["backend"] == "cpu"


def test_an_eager_fit_stays_on_its_device_and_keeps_its_range_when_there_are_two(python):
    script = """if True:
        import json, jax, numpy, jaxdpr as jd
        jax.config.update("jax_num_cpu_devices", 2)
        second = jax.devices("cpu")[1]
        placed = jd.isotonic_regression(jax.device_put(jax.numpy.array([2.0, 0.0]), second))
        with jax.default_device(second):
            wide = jd.isotonic_regression([0, 3_000_000_000, 4_000_000_000], [1, 1e-87, 1])
        there = lambda x: jax.device_put(jax.numpy.array(x, float), second)
        whole = jd.isotonic_regression([0, 3_000_000_000], there([1, 1]))
        light = jd.isotonic_regression(there([0, 1, 9]), [1, 1e-87, 1])
        faint = jd.isotonic_regression(there([0, 1, 9]), numpy.float32([1, 1e-40, 1]))
        fits = placed, wide, whole, light, faint
        print(json.dumps([[x.tolist(), x.device.id] for x in fits]))
    """
    found = json.loads(python("-c", script).communicate()[0])
    assert found == [[[1, 1], 1], [[0, 3e9, 4e9], 1], [[0, 3e9], 1], *[[[0, 1, 9], 1]] * 2]


def test_large_integers_keep_their_values_beside_traced_weights():
    fit = jax.jit(lambda w: jd.isotonic_regression([0, 3_000_000_000], w))(jax.numpy.ones(2))
    assert fit.tolist() == [0, 3e9]


@pytest.mark.parametrize(
    ("counts", "free"),
    [(None, devices.UNKNOWN_GPU_BYTES), ({"bytes_limit": 900, "bytes_in_use": 200}, 700)],
)
def test_a_gpu_need_not_count_its_memory(counts, free, monkeypatch):
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: counts)
    monkeypatch.setattr(devices, "local_devices", lambda: [gpu, gpu])
    assert devices.find_hardware() == ("gpu", 2, free)


@pytest.mark.parametrize(("asked", "used"), [(None, "HIGHEST"), ("tensorfloat32", "HIGH")])
def test_a_users_matrix_product_is_in_full_precision_unless_they_say(asked, used):
    class Multiplying(Mean):
        def estimate(self, state):
            return (jax.numpy.full((3, 3), state.total) @ jax.numpy.ones((3, 3))).sum()

    with jax.default_matmul_precision(asked):
        study = plan(Constant(), Multiplying(), steps=2, paths=2)
        (program,), rows = study.programs, np.arange(2)
        code = program.lower(
            program.inputs(0 * rows, rows, study.seeds, study.record, False).windows[0], "gpu"
        )
    assert f"precision = [{used}, {used}]" in code.as_text()
