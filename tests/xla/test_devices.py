import json

import jax
import numpy as np

from tests.study.toy import run


def test_work_follows_the_device_and_not_the_machines_default_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(jax.devices("cpu")[0]):
        assert run().attrs["backend"] == "cpu"


def test_an_eager_fit_stays_on_its_device_and_keeps_its_range_when_there_are_two(python):
    script = """if True:
        import json, jax, jaxdpr as jd
        jax.config.update("jax_num_cpu_devices", 2)
        second = jax.devices("cpu")[1]
        placed = jd.isotonic_regression(jax.device_put(jax.numpy.array([2.0, 0.0]), second))
        with jax.default_device(second):
            wide = jd.isotonic_regression([0, 3_000_000_000, 4_000_000_000], [1, 1e-87, 1])
        print(json.dumps([[x.tolist(), x.device.id] for x in (placed, wide)]))
    """
    found = json.loads(python("-c", script).communicate()[0])
    assert found == [[[1, 1], 1], [np.float32([0, 3e9, 4e9]).tolist(), 1]]
