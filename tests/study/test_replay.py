import jax
import numpy as np
import pytest

import jaxdpr as jd
from tests.study.toy import Constant, Mean, Shrunken, run

STEPS = 100


def assert_same_as_study(path, study):
    for name, values in study.items():
        np.testing.assert_array_equal(path[name][study["step"].values - 1], values, name)


def test_the_history_holds_every_state_and_the_observations_that_led_to_it():
    path = jd.replay(Constant(), Mean(), steps=STEPS, path=5, seed=3)
    np.testing.assert_array_equal(path.step, np.arange(1, STEPS + 1))
    np.testing.assert_array_equal(path.state.count, path.step)
    np.testing.assert_array_equal(path.state.last, path.observation)
    np.testing.assert_allclose(path.estimate, np.cumsum(path.observation) / path.step, rtol=1e-5)
    assert path.action is None
    assert_same_as_study(path, run(seed=3).sel(path=5))


def test_any_method_and_cell_can_be_replayed_by_its_labels():
    methods = {"mean": Mean(), "shrunken": Shrunken()}
    grid = {"problem.sigma": {"low": 0.5, "high": 9.0}, "method.strength": [1.0, 7.0]}
    study = run(method=methods, grid=grid)[["error"]]
    for name in methods:
        cell = {"algorithm": name, "problem.sigma": "high", "method.strength": 7}
        path = jd.replay(Constant(), methods, steps=STEPS, path=11, grid=grid, cell=cell)
        assert_same_as_study(path, study.sel(cell | {"path": 11}))
    assert (path.problem.sigma, path.method.strength) == (9, 7)


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (jd.design.LinearResponse(12.3, 20.21, 1000.0), jd.design.LaiRobbins(10.0)),
        (jd.stepsizes.NoisySignal(jd.stepsizes.RandomWalk(), 1.3), jd.stepsizes.BAKF()),
    ],
)
def test_a_replay_has_the_bits_of_its_study(problem, method):
    path = jd.replay(problem, method, steps=STEPS, path=7)
    assert_same_as_study(path, run(problem, method).sel(path=7))


def test_a_pool_that_resamples_and_grows_has_the_bits_of_its_study():
    problem = jd.curves.NoisyCurve([3.0, 2.0, 1.0], sigma=1.0)
    prior = jd.curves.SortedUniform(0.0, 4.0, size=4)
    policy = jd.curves.Proportions([1, 2, 3])
    method = jd.curves.DPRR(prior, 2, shortlist=3, regenerate_threshold=0.01, policy=policy)
    path = jd.replay(problem, method, steps=STEPS, path=7)
    assert_same_as_study(path, run(problem, method).sel(path=7))
    counts = np.cumsum(np.eye(3)[path.action], axis=0)
    np.testing.assert_array_equal(path.state.belief.count, counts)
    assert path["pool_size"][-1] > 4


def test_random_actions_are_those_that_the_study_took():
    problem = jd.curves.NoisyCurve([3.0, 2.0, 1.0], sigma=1e-3)
    method = jd.curves.RawMeans(policy=jd.curves.Random())
    metrics = {"count": "state.belief.count"}
    path = jd.replay(problem, method, steps=STEPS, path=2, metrics=metrics)
    assert_same_as_study(path, run(problem, method, metrics=metrics).sel(path=2))
    np.testing.assert_array_equal(np.bincount(path.action), path["count"][-1])
    np.testing.assert_allclose(path.observation, 3 - path.action, atol=0.01)


def test_chosen_steps_are_those_of_the_whole_history(compilations):
    whole = jd.replay(Constant(), Mean(), steps=STEPS, path=5)
    some = jd.replay(Constant(), Mean(), steps=STEPS, path=5, record=[1, 64, 65])
    np.testing.assert_array_equal(some.observation, whole.observation[[0, 63, 64, 99]])
    snapshot = some.at(65)
    assert (snapshot.n, snapshot.state.count) == (65, 65)
    assert snapshot.method.estimate(snapshot.state) == pytest.approx(whole.estimate[64])
    with pytest.raises(ValueError, match="step 2 was not kept; the next that was is 64"):
        some.at(2)
    compilations.clear()
    jd.replay(Constant(sigma=5.0), Mean(), steps=STEPS, path=6, seed=1)
    assert not compilations


def test_float64_is_kept(float64):
    path = jd.replay(Constant(), Mean(), steps=3)
    assert {leaf.dtype for leaf in jax.tree.leaves((path.state, path.observation))} == {
        np.dtype("f8")
    }


def test_a_history_too_large_for_memory_is_refused_before_any_work(compilations):
    problem = jd.curves.NoisyCurve(np.arange(1000.0), sigma=1.0)
    with pytest.raises(MemoryError, match="record="):
        jd.replay(problem, jd.curves.RawMeans(), steps=2 * 10**9)
    assert not compilations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"problem.sigma": [1, 2]}}, "which 'problem.sigma' to replay"),
        ({"grid": {"problem.sigma": [1, 2]}, "cell": {"problem.sigma": 3}}, r"one of \[1, 2\]"),
        ({"cell": {"problem.sigma": 3}}, "give the grid="),
        ({"path": -1}, "path must be at least 0"),
    ],
)
def test_a_path_that_is_not_in_the_study_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jd.replay(Constant(), Mean(), steps=STEPS, **options)


def test_a_replay_sees_an_edit_to_what_a_function_reads():
    scale = {"by": 1.0}
    options = {"steps": 3, "metrics": {"scaled": lambda now: scale["by"] * now.state.count}}
    for scale["by"] in (1.0, 2.0):
        path = jd.replay(Constant(), Mean(), **options)
        np.testing.assert_array_equal(path["scaled"], scale["by"] * path.step)
