import jax
import pytest


@pytest.fixture(autouse=True)
def gpu():
    try:
        device = jax.devices("gpu")[0]
    except RuntimeError:
        pytest.skip("there is no GPU")
    with jax.default_device(device):
        yield device
