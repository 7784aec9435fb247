import html.parser

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxdpr as jd
from tests.study.toy import Constant, Mean, Shrunken, run

REPEATS = 600


def study(values, names=None, dims=("algorithm", "path"), name="loss"):
    values = np.asarray(values)
    names = names or [f"m{i}" for i in range(values.shape[dims.index("algorithm")])]
    coords = {"algorithm": names, "step": [10]}
    return xr.Dataset({name: ((*dims, "step"), values[..., None])}, coords)


def tied(kind, shape):
    """Losses whose means are all equal, which is the hardest case for keeping the first."""
    rng = np.random.default_rng(0)
    own, common = rng.normal(size=shape), rng.normal(size=(shape[0], 1, shape[2]))
    if kind == "steady among skewed":
        return np.where(np.arange(shape[1])[:, None] == 0, 1 + own / 10, np.exp(own - 0.5))
    return {"normal": own + 2 * common, "squared": (own + common) ** 2, "rare": own > 1.6}[kind]


@pytest.mark.parametrize("methods", [2, 5, 20])
@pytest.mark.parametrize("kind", ["normal", "squared", "rare", "steady among skewed"])
def test_the_true_best_stays_in_the_set(kind, methods):
    values = tied(kind, (REPEATS, methods, 100)).astype(float)
    ranked = jd.rank(study(values, dims=("repeat", "algorithm", "path")), "loss")
    kept = ranked.xs("m0", level="algorithm")["could_be_best"].mean()
    assert kept > 0.95 - 2 * (0.95 * 0.05 / REPEATS) ** 0.5


def test_pairing_tells_apart_what_separate_means_cannot_and_bounds_the_gaps():
    rng, gaps = np.random.default_rng(1), np.array([0.3, 0.0, 0.01, 1.0])
    values = gaps[:, None] + 10 * rng.normal(size=400) + rng.normal(size=(4, 400))
    ranked = jd.rank(study(values), "loss")
    assert ranked["could_be_best"].sort_index().tolist() == [False, True, True, False]
    assert ranked["rank"].tolist() == [1, 2, 3, 4]
    assert ranked["mean"].is_monotonic_increasing
    assert (ranked["behind_at_most"].sort_index() >= gaps).all()
    lead = values[3] - values[values.mean(1).argmin()]
    np.testing.assert_allclose(
        ranked.loc["m3", ["behind", "behind_se"]].astype(float), [lead.mean(), stats.sem(lead)]
    )
    assert jd.rank(study(values), "loss", best="highest").index[0] == "m3"


def test_successes_are_maximised_twins_tie_and_a_failure_comes_last():
    hits = np.random.default_rng(0).random(200) < np.array([[0.2], [0.9], [0.9]])
    ranked = jd.rank(study(hits, name="won"), "won")
    assert ranked["rank"].tolist() == [1, 1, 3]
    assert ranked["could_be_best"].tolist() == [True, True, False]
    losses = hits.astype(float)
    losses[0, 0] = np.nan
    assert jd.rank(study(losses), "loss")["could_be_best"].to_dict() == {
        "m1": True,
        "m2": True,
        "m0": False,
    }


@pytest.mark.parametrize("paths", [1, 3])
def test_a_few_paths_rule_out_nothing(paths):
    assert jd.rank(study([[0.0] * paths, [1.0] * paths]), "loss")["could_be_best"].all()


def test_a_suite_is_ranked_by_problem_or_as_a_whole_and_a_grid_by_its_key():
    suite = {"low": Constant(1.0), "high": Constant(9.0)}
    result = run(suite, {"mean": Mean(), "shrunken": Shrunken(50.0)}, paths=64)
    assert jd.rank(result, "error").index.tolist() == [
        (problem, method) for problem in suite for method in ("shrunken", "mean")
    ]
    pooled = jd.rank(result, "error", over="problem")
    assert pooled.loc["mean", "mean"] == pytest.approx(
        result["error"][0, ..., -1].mean().item(), abs=1e-6
    )
    assert jd.rank(result, "count").index.get_level_values("algorithm").unique() == ["shrunken"]
    swept = run(method=Shrunken(), grid={"method.strength": [1.0, 50.0]})
    assert jd.rank(swept, "error", among="method.strength", step=[10, 100]).index[0] == (10, 50.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variable": "los"}, "'los' is not one of"),
        ({"step": 3}, "step 3 was not recorded"),
        ({"best": "max"}, "best must be"),
        ({"level": 95}, "level must be in"),
        ({"among": "method"}, "among="),
    ],
)
@pytest.mark.parametrize("function", [jd.rank, jd.table])
def test_a_bad_argument_is_named(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(study(np.ones((2, 5))), **{"variable": "loss"} | options)


def spread(mean, se):
    return [mean - se, mean + se]


@pytest.mark.parametrize(
    ("mean", "se", "text"),
    [
        (3.14159, 0.0271, "3.142 ± 0.027"),
        (12345.6, 271.0, "12350 ± 270"),
        (0.5, 0.0998, "0.50 ± 0.10"),
        (-0.001, 0.3, "0.00 ± 0.30"),
        (1.23456e-9, 4.4e-12, "(1.2346 ± 0.0044)e-9"),
        (2.0, 0.0, "2 ± 0"),
        (np.nan, 1.0, "nan"),
    ],
)
def test_a_table_keeps_the_digits_that_the_error_supports(mean, se, text):
    assert str(jd.table(study([spread(mean, se)]), "loss")).split("\n")[2].endswith(f" {text}")


def test_a_table_marks_the_best_of_each_row_and_those_close_to_it():
    noise = np.random.default_rng(0).normal(size=(3, 2, 100))
    noise -= noise.mean(-1, keepdims=True)
    values = noise + np.array([[0, 9], [0.01, 0], [9, 9]])[..., None]
    result = study(values, dims=("algorithm", "problem", "path")).assign_coords(problem=["a", "b"])
    for source, close in [(result, "† "), (jd.summarize(result), "")]:
        rows = [
            line.split("|")[1:-1] for line in jd.table(source, "loss").to_markdown().split("\n")
        ]
        starts = [[x.strip().partition(".")[0] for x in row] for row in rows[2:]]
        assert starts == [["a", "**0", f"{close}0", "9"], ["b", "9", "**0", "9"]]


def test_names_stay_text_in_every_language():
    name = r"[a_b] & <i>$5|*%#{x}\~^"
    table = jd.table(study([spread(1, 0.1), spread(2, 0.1)], [name, "two\nlines"]), "loss")
    assert (
        r"{[}a\_b] \& \textless{}i\textgreater{}\$5\textbar{}{*}\%\#\{x\}\textbackslash{}"
        in table.to_latex()
    )
    assert r"\[a\_b\] \& \<i\>\$5\|\*%\#\{x\}\\\~^" in table.to_markdown()
    assert r"$\lambda$$\le$$\Omega$" in jd.table(study([[1, 2]], ["λ≤Ω"]), "loss").to_latex()
    assert "two lines" in table.to_markdown()
    texts, parser = [], html.parser.HTMLParser()
    parser.handle_data = lambda text: texts.append(text.strip())
    parser.feed(table._repr_html_())
    assert name in texts


def test_a_table_takes_paired_differences_and_a_direction_for_each_variable():
    result = study([spread(1, 0.1), spread(3, 0.1)])
    assert jd.table(jd.compare(result, "loss", "m0"), "loss").rows[1][1].mean == pytest.approx(2)
    both = jd.table(
        result.assign(gain=result["loss"]), ["loss", "gain"], best=["lowest", "highest"]
    )
    assert [[x.is_best for x in row[1:]] for row in both.rows] == [[True, False], [False, True]]
