import threading

import jax
import numpy as np
import pytest

from jaxdpr._xla.machine.cores import CORES, share_out, share_size


@pytest.mark.parametrize("rows", [1, 99, 100, 250, 1001, 100_003])
def test_shares_are_equal_and_cover_every_row_in_order(rows):
    size = share_size(rows, least=50, most=400)
    shares = share_out(lambda own: np.arange(rows)[own], rows, size)
    assert min(rows, 50) <= size <= 400
    assert {len(share) for share in shares} == {size}
    assert list(dict.fromkeys(np.concatenate(shares))) == list(range(rows))


def test_every_core_works_with_the_callers_precision_and_device(float64):
    meeting, device = threading.Barrier(CORES, timeout=60), jax.devices("cpu")[0]

    def settings(own):
        meeting.wait()
        return jax.enable_x64.value, jax.default_device.value

    with jax.default_device(device):
        assert share_out(settings, CORES, 1) == [(True, device)] * CORES


def test_an_error_in_any_share_is_raised():
    with pytest.raises(ZeroDivisionError):
        share_out(lambda own: 1 / (own.start - 7), 20, 1)
