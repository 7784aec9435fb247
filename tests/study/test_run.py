import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxdpr as jd
from tests.study.toy import Constant, Mean, Shrunken, run


def observations(**options):
    steps = options.pop("steps", 100)
    options = {"record": range(1, steps + 1), "metrics": {"y": "state.last"}} | options
    return run(steps=steps, **options)["y"]


def test_a_study_equals_a_numpy_loop_over_its_observations():
    y = observations().values
    result = run(record=[7, 64, 65])
    assert result["error"].dims == ("path", "step")
    assert result["step"].values.tolist() == [7, 64, 65, 100]
    expected = [y[:, :n].mean(axis=1) - 3 for n in (7, 64, 65, 100)]
    np.testing.assert_allclose(result["error"].T, expected, atol=1e-5)


def test_noise_is_independent_and_normal():
    z = (observations(paths=2000).values - 3) / 2
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    between_steps = np.corrcoef(z.T)[np.triu_indices(100, 1)]
    assert np.abs(between_steps).max() < 5 / np.sqrt(2000)
    assert abs(np.mean(z[1:] * z[:-1])) < 4 / np.sqrt(z.size)


@pytest.mark.parametrize("chunk_size", [1, 5, 1000])
def test_chunk_size_changes_nothing(chunk_size):
    xr.testing.assert_identical(run(chunk_size=chunk_size), run())


def test_a_lone_path_has_the_bits_that_it_has_among_others():
    pair = jd.design.LinearResponse(12.3, 20.21, 1000.0), jd.design.LaiRobbins(12.3)
    xr.testing.assert_equal(run(*pair, paths=1), run(*pair).isel(path=[0]))


def test_a_numpy_integer_can_fix_a_shape():
    ones = {"ones": lambda now: jnp.ones(now.method.every)}
    assert run(method=Shrunken(every=np.int64(3)), metrics=ones).sizes["ones_0"] == 3


def test_more_paths_or_steps_extend_a_study():
    xr.testing.assert_equal(observations(paths=40, steps=130)[:16, :100], observations())


def test_seeds_differ_in_all_their_bits():
    errors = {run(seed=seed)["error"][0, -1].item() for seed in (0, 1, 2**32, 2**64)}
    assert len(errors) == 4


def test_a_million_paths_are_distinct():
    y = observations(paths=1_000_000, steps=4).values
    assert len(np.unique(np.ascontiguousarray(y).view("V16"))) == 1_000_000


def test_methods_share_noise_and_may_record_different_variables():
    result = run(method={"mean": Mean(), "same": Shrunken(strength=0.0)})
    assert result["error"].dims == ("algorithm", "path", "step")
    np.testing.assert_array_equal(result["error"][0], result["error"][1])
    assert result["count"].loc["mean"].isnull().all()
    np.testing.assert_array_equal(result["count"].loc["same", 0], result["step"])
    assert result.attrs["nonfinite_paths"] == 0


def test_default_record_is_log_spaced_and_ends_on_the_last_step():
    assert run(steps=33)["step"].values.tolist() == [1, 2, 3, 5, 7, 10, 20, 30, 33]


def test_new_numbers_do_not_recompile(compilations):
    run(Constant(1.5, 0.5), Shrunken(2.0), steps=11)
    compilations.clear()
    result = run(Constant(-4.0, 1e-3), Shrunken(11.0), steps=11, seed=5)
    assert not compilations
    np.testing.assert_allclose(result["error"][:, -1], 2.0, rtol=1e-3)


def test_own_metrics_and_their_axes():
    def powers(snapshot):
        return snapshot.n ** jnp.arange(3)

    result = run(record=[10], metrics={"powers": ("power", powers), "plain": powers})
    assert result["powers"].dims == ("path", "step", "power")
    assert result["plain"].dims == ("path", "step", "plain_0")
    assert result["powers"][3].values.tolist() == [[1, 10, 100], [1, 100, 10_000]]


def test_a_method_may_have_no_state():
    class Guess(jd.Method):
        def init(self, key, known):
            return None

        def tell(self, key, state, action, y, n):
            return None

        def estimate(self, state):
            return 1.0

    with pytest.warns(UserWarning, match="all paths are the same"):
        assert (run(method=Guess())["error"] == -2).all()


def test_a_state_that_starts_as_a_python_zero_is_not_truncated():
    class Last(jd.Method):
        def init(self, key, known):
            return 0

        def tell(self, key, state, action, y, n):
            return y

        def estimate(self, state):
            return state

    last = {"last": "estimate"}
    expected = run(metrics={"last": "state.last"})["last"]
    np.testing.assert_array_equal(run(method=Last(), metrics=last)["last"], expected)


def test_a_method_cannot_overwrite_its_score():
    class Boastful(Mean):
        def diagnostics(self, state):
            return {"error": 0.0}

    with pytest.raises(ValueError, match="both record 'error'"):
        run(method=Boastful())


def test_results_carry_settings_and_versions():
    attrs = run(Constant(sigma=0.5), seed=9).attrs
    settings = json.loads(attrs["settings"])
    assert settings["problem"] == {"type": "Constant", "value": 3.0, "sigma": 0.5}
    assert (settings["seed"], settings["steps"]) == (9, 100)
    assert json.loads(attrs["versions"])["jax"] == jax.__version__
    assert attrs["precision"] == "float32"


def test_float64_reaches_the_worker_threads(float64):
    result = run(Constant(value=1e9, sigma=1e-3))
    assert result["error"].dtype == np.float64
    assert 0 < np.abs(result["error"][:, -1]).max() < 5e-4


def test_nonfinite_paths_are_counted_and_spoil_the_mean():
    metrics = {"root": lambda snapshot: jnp.sqrt(snapshot.state.last - 2)}
    negative = observations(record=[1]) < 2
    with pytest.warns(jd.study.NonFiniteWarning, match="of 16 paths"):
        result = run(record=[1], metrics=metrics)
    assert 0 < result.attrs["nonfinite_paths"] == negative.sel(step=100).sum()
    summary, failed = jd.summarize(result)["root"], result["root"].isnull().sum("path")
    np.testing.assert_array_equal(summary.sel(statistic="nonfinite"), failed)
    np.testing.assert_array_equal(summary.sel(statistic="mean").isnull(), failed > 0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"steps": 0}, ValueError, "steps must be at least 1"),
        ({"paths": 2.5}, TypeError, "paths must be an integer"),
        ({"seed": -1}, ValueError, "seed"),
        ({"chunk_size": 0}, ValueError, "chunk_size"),
        ({"record": [0]}, ValueError, "record must lie between 1 and steps=100"),
        ({"record": [1.5]}, TypeError, "record"),
        ({"method": Mean}, TypeError, "method must be an instance"),
        ({"problem": Constant(np.array(2**32 + 3))}, ValueError, "4,294,967,299, which int32"),
        ({"method": {}}, ValueError, "method is an empty dict"),
        ({"metrics": {"x": "state.lats"}}, ValueError, "state.lats"),
        ({"metrics": {"error": "estimate"}}, ValueError, "recorded already"),
        ({"metrics": {"x": (("a", "b"), "estimate")}}, ValueError, "axes are named"),
        ({"metrics": {"x": ("error", lambda now: now.n[None])}}, ValueError, "name 'error'"),
        ({"metrics": {"x": (("a", "a"), lambda _: jnp.eye(2))}}, ValueError, "different names"),
        ({"metrics": {"x": lambda _: 1j}}, TypeError, "'x' is complex"),
        ({"metrics": {"x": "state"}}, TypeError, "'x' must be one array, got a Totals"),
        ({"metrics": {3: "n"}}, TypeError, "a key of metrics"),
        (
            {"metrics": {"problem.sigma": "n"}, "grid": {"problem.sigma": [1.0]}},
            ValueError,
            "use the name 'problem.sigma' already",
        ),
        ({"paths": 2_000_000_000, "record": range(1, 101)}, MemoryError, "record="),
        ({"paths": 2_000_000_000, "chunk_size": 10**9}, MemoryError, "chunk_size"),
    ],
)
def test_bad_input_is_named_before_any_compilation(options, error, message, compilations):
    with pytest.raises(error, match=message):
        run(**options)
    assert not compilations
