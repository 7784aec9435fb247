"""`Advisor.run` calls a simulator once a measurement, and loses no result."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from jaxdpr.data import Advisor

SCALES = {"=North": 1.0, "Total": 2.5, 7: 5.0}
OPTIONS = {"x": "vans", "y": "cost", "group": "depot", "decreasing": True, "budget": 10}
OPTIONS["levels"] = dict.fromkeys(SCALES, range(1, 7))
EMPTY = Advisor(**OPTIONS)


class Depots:
    def __init__(self, fails_at=None, failure=ZeroDivisionError):
        self.calls, self.rng, self.lock = [], np.random.default_rng(0), threading.Lock()
        self.attempts, self.fails_at, self.failure = 0, fails_at, failure

    def __call__(self, depot, vans):
        with self.lock:
            self.attempts += 1
            if self.attempts == self.fails_at:
                raise self.failure
            cost = self.rng.normal(20 + 170 * np.exp(-(vans - 1) / SCALES[depot]), 3)
            self.calls.append((str(depot), vans, cost))
            return cost


def run(advisor, simulator, measurements, **options):
    return advisor.run(simulator, measurements, **{"batch": 4, "progress": False} | options)


def rows(advisor):
    return sorted(advisor.data[["depot", "vans", "cost"]].itertuples(index=False, name=None))


def test_a_loop_from_no_data_finds_the_optimum():
    simulator = Depots()
    done = run(EMPTY, simulator, 42)
    assert rows(done) == sorted(simulator.calls)
    assert len(simulator.calls) == 42
    assert done.ask().allocation == {"=North": 3, "Total": 4, "7": 3}
    assert EMPTY.data.empty


def test_a_batch_runs_in_parallel():
    simulator, meeting = Depots(), threading.Barrier(4, timeout=60)
    with ThreadPoolExecutor(4) as executor:
        done = run(EMPTY, lambda *x: (meeting.wait(), simulator(*x))[1], 12, executor=executor)
    assert rows(done) == sorted(simulator.calls)


def test_a_log_resumes_and_never_counts_a_row_twice(tmp_path):
    simulator, log = Depots(), tmp_path / "runs.csv"
    first = run(EMPTY, simulator, 6, log=log)
    for start in (lambda: EMPTY, lambda: first, lambda: Advisor(log, **OPTIONS)):
        wanted = len(simulator.calls) + 5
        assert rows(run(start(), simulator, wanted, log=log)) == sorted(simulator.calls)
        assert len(simulator.calls) == len(pd.read_csv(log)) == wanted
    assert rows(run(EMPTY, simulator, 3, log=log)) == sorted(simulator.calls)
    assert "'=North" in set(pd.read_csv(log)["depot"])


def test_rows_of_the_log_are_known_in_any_order_and_among_others(tmp_path):
    simulator, log = Depots(), tmp_path / "runs.csv"
    told = run(EMPTY, simulator, 10, log=log).tell(3, 50.0, group="Total")
    assert len(run(run(told, simulator, 14, log=log), simulator, 14, log=log).data) == 15
    edited = pd.read_csv(log).sort_values("vans")[1:].round(13)
    assert len(run(Advisor(edited, **OPTIONS), simulator, 14, log=log).data) == 14


def test_whole_numbers_that_match_the_log_by_chance_are_all_kept(tmp_path):
    rng, log = np.random.default_rng(0), tmp_path / "runs.csv"
    start = Advisor({"x": np.resize([1, 2, 3], 60), "y": rng.integers(2, size=60)}, x="x", y="y")
    first = run(start, lambda _: rng.integers(2), 12, log=log)
    assert [len(run(x, abs, 12, log=log).data) for x in (start, first)] == [72, 72]


@pytest.mark.parametrize("result", [1, (12, 10), (0.5, 3), ("1", "2")])
def test_what_is_no_count_of_successes_never_reaches_the_log(tmp_path, result):
    advisor = Advisor(x="dose", y="dead", trials="n", levels=[1, 2])
    with pytest.raises(ValueError, match=r"must return \(successes, trials\)"):
        run(advisor, lambda _: result, 2, log=tmp_path / "runs.csv")
    assert pd.read_csv(tmp_path / "runs.csv").empty


def test_a_log_of_the_users_own_keeps_its_columns(tmp_path):
    (log := tmp_path / "runs.csv").write_text("Cost,who,depot,vans\n150.5,Ann,Total,1")
    assert len(run(EMPTY, Depots(), 3, log=log).data) == 3
    assert pd.read_csv(log)["vans"].isin(range(1, 7)).all()
    log.write_text("cost;depot;vans\n")
    with pytest.raises(ValueError, match="does not begin with a comma-separated header"):
        run(EMPTY, Depots(), 3, log=log)


@pytest.mark.parametrize(
    ("failure", "threads", "kept"),
    [(ZeroDivisionError, 0, 5), (KeyboardInterrupt, 0, 5), (ZeroDivisionError, 2, 7)],
)
def test_a_failing_call_loses_nothing(tmp_path, failure, threads, kept):
    simulator, log = Depots(6, failure), tmp_path / "runs.csv"
    with ThreadPoolExecutor(2) as executor, pytest.raises(failure) as caught:
        run(EMPTY, simulator, 20, log=log, executor=executor if threads else None)
    assert rows(caught.value.advisor) == sorted(simulator.calls)
    assert len(pd.read_csv(log)) == len(simulator.calls) == kept


@pytest.mark.parametrize("result", [np.nan, None, "3", [1.0, 2.0]])
def test_a_result_that_is_no_number_names_its_call(result):
    with pytest.raises(ValueError, match=r"simulator\(7, 1\) must return one finite number"):
        run(EMPTY, lambda *_: result, 4)


def test_a_loop_stops_once_a_measurement_is_worth_less_than_it_costs():
    done = run(EMPTY, Depots(), 400, cost=0.01)
    assert 18 <= len(done.data) < 200
    assert done.ask().best_value < 0.01


def test_one_curve_of_trials_takes_the_level_alone():
    rng = np.random.default_rng(0)
    advisor = Advisor(x="dose", y="dead", trials="n", target=0.5, levels=np.arange(1.0, 9))
    done = run(advisor, lambda dose: (rng.binomial(20, dose / 9), 20), 12)
    assert done.data["n"].tolist() == [20] * 12
    assert done.ask().allocation["all"] in (4, 5, 6)
