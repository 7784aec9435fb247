"""Studies that differ only in their sizes share a program, and no result depends on that."""

import jax
import numpy as np
import pytest
import xarray as xr

import jaxdpr as jd
from jaxdpr import curves, design, stepsizes
from jaxdpr.study._plan.arguments import plan
from tests.study.toy import Shrunken, run

CURVE = curves.NoisyCurve([45.0, 40, 35, 30, 25, 20, 15, 10, 5, 1], 40.0)
PRIOR = curves.SortedUniform(0.0, 60.0)


def test_changing_one_thing_at_a_time_compiles_nothing(compilations):
    def study(steps=200, paths=64, every=10, **options):
        method = curves.DPRR(PRIOR, regenerate_every=every)
        return run(CURVE, method, steps=steps, paths=paths, **options)

    first = study()
    compilations.clear()
    longer = study(paths=300, steps=500, record=range(1, 501))
    xr.testing.assert_equal(longer.sel(path=first.path, step=first.step), first)
    grid = {"problem.sigma": [20.0, 40.0], "method.regenerate_every": [5, 10]}
    swept = study(grid=grid | {"method.num_candidates": [4, 10]}, paths=20)["mse"]
    assert not compilations
    np.testing.assert_array_equal(swept.loc[40.0, 10, 10], first["mse"][:20])
    # A replay fixes every count in its program, and this one has a pool of another class.
    path = jd.replay(CURVE, curves.DPRR(PRIOR, 4, regenerate_every=5), steps=70, path=3)
    early = swept.loc[40.0, 5, 4, 3].sel(step=slice(70))
    np.testing.assert_array_equal(early, path["mse"][early.step - 1])


def test_a_users_method_compiles_once_for_each_integer(compilations):
    def study(steps, paths, every):
        grid = {"method.every": every, "problem.sigma": np.linspace(1, 2, steps)}
        run(method=Shrunken(), steps=steps, paths=paths, grid=grid, metrics={"own": "state.last"})

    study(2, 5, [7, 11])
    assert len(compilations) == 2
    study(3, 100, [11])
    assert len(compilations) == 2


def test_a_metric_reads_the_true_settings():
    def every(now):
        return len(range(now.method.regenerate_every)) * (type(now.method) is curves.DPRR)

    metrics = {"every": every, "steps": "state.known.steps"}
    for steps in (3, 4):
        grid = {"method.regenerate_every": [2, steps]}
        result = run(CURVE, curves.DPRR(PRIOR), steps=steps, grid=grid, metrics=metrics)
        assert result["every"][:, 0, 0].values.tolist() == [2, steps]
        assert (result["steps"] == steps).all()


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (CURVE, curves.DPR(PRIOR, resample_every=3)),
        (CURVE, curves.InBatches(curves.DPRR(PRIOR), 2)),
        (CURVE, curves.Smooth()),
        (stepsizes.NoisySignal(np.ones(400)), stepsizes.OracleBAKF(np.ones(400))),
        (design.LinearResponse(1.0, 0.0, 1.0), design.LaiRobbins(1.0)),
    ],
)
def test_built_in_parts_with_one_key_trace_alike_whatever_the_steps(problem, method):
    short, long = (plan(problem, method, steps=n, paths=1).programs[0] for n in (200, 300))
    assert short.computation.key_for_any_steps == long.computation.key_for_any_steps
    assert short.computation.digest == long.computation.digest


def test_a_method_is_still_an_argument_of_jit():
    def first_pool(method):
        return method.init(jax.random.key(0), CURVE.known(100)).pool.size

    assert jax.jit(first_pool)(curves.DPRR(PRIOR)) == 32
