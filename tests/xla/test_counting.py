"""The counts of experiments/benchmarks/h100.py, on programs small enough to count by hand."""

from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pytest
from jax import lax

COMPILED = """
%first_row (p: f32[8,100]) -> f32[1,100] {
  %p = f32[8,100]{1,0} parameter(0)
  ROOT %s = f32[1,100]{1,0} slice(%p), slice={[0:1], [0:100]}
}

%body (x: f32[8,100]) -> f32[1,100] {
  %x = f32[8,100]{1,0} parameter(0)
  ROOT %f = f32[1,100]{1,0} fusion(%x), kind=kLoop, calls=%first_row
}

%test (y: pred[]) -> pred[] {
  %y = pred[] parameter(0)
  ROOT %c = pred[] copy(%y)
}

ENTRY %main (a: f32[8,100]) -> f32[8,100] {
  %a = f32[8,100]{1,0} parameter(0)
  %w = f32[8,100]{1,0} while(%a), condition=%test, body=%body, metadata={op_name="choice_x/while"}
  ROOT %v = f32[8,100]{1,0} while(%w), condition=%test, body=%body, "known_trip_count":{"n":"5"}
}
"""


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments/benchmarks")


def test_a_loop_of_unknown_length_waits_for_the_host_and_a_slice_moves_only_itself():
    from gpu.kernels import Module

    events = list(Module(COMPILED).events(Counter({("x", None): 2, ("x", 0): 6})))
    assert sum(times for _, times, moved in events if moved is None) == 4
    assert sum(times for _, times, moved in events if moved) == 3 + 4 + 5
    assert sum(times * moved for _, times, moved in events if moved) == (3 + 5) * 800 + 4 * 2


def test_the_passes_of_a_loop_in_a_scan_are_counted():
    from gpu.trips import count_choices, label_choices

    def halvings(sizes):
        return lax.map(lambda x: lax.while_loop(lambda x: x > 1, lambda x: x // 2, x), sizes)

    sizes = np.int32([8, 1, 100])
    label_choices(program := jax.make_jaxpr(halvings)(sizes))
    counts = {branch: count for (_, branch), count in count_choices(program, sizes).items()}
    assert counts == {None: 3, 0: 3 + 0 + 6}
