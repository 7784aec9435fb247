"""Most tests share the shape of FLEET, and so one compiled program for each kind of goal."""

import dataclasses
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxdpr as jd
from jaxdpr import curves
from jaxdpr.data import Advisor

DEPOTS, LEVELS, SIGMA = ["007", "NA", "Süd"], np.arange(1, 7), 10.0
TRUTH = 20 + 170 * np.exp(-(LEVELS - 1) / np.array([[1.0], [2.5], [5.0]]))
COLUMNS = {"x": "vans", "y": "cost", "group": "depot", "decreasing": True}


def measured(sigma=SIGMA, repeats=2):
    depot, level = np.divmod(np.tile(np.arange(TRUTH.size), repeats), len(LEVELS))
    noise = np.broadcast_to(sigma, len(DEPOTS))[depot]
    cost = np.random.default_rng(0).normal(TRUTH[depot, level], noise)
    return pd.DataFrame({"depot": np.array(DEPOTS)[depot], "vans": LEVELS[level], "cost": cost})


FLEET = measured()


def advisor(frame=FLEET, **options):
    return Advisor(frame, **COLUMNS | {"budget": 10} | options)


def answer(suggestion):
    return suggestion.measure_next, suggestion.allocation, suggestion.expected_cost


def cheapest(costs, budget, menus=(LEVELS,) * 3):
    plans = [plan for plan in itertools.product(*menus) if sum(plan) == budget]
    best = min(plans, key=lambda plan: sum(own[x] for own, x in zip(costs, plan, strict=True)))
    return dict(zip(DEPOTS, best, strict=True))


def believed(suggestion):
    return [dict(zip(own.levels, own.fit, strict=True)) for own in suggestion.curves.values()]


def test_the_allocation_is_the_cheapest_and_its_cost_is_the_sum():
    suggestion = advisor().ask()
    costs = believed(suggestion)
    assert suggestion.allocation == cheapest(costs, 10)
    chosen = [own[x] for own, x in zip(costs, suggestion.allocation.values(), strict=True)]
    assert suggestion.expected_cost == pytest.approx(sum(chosen))
    values = [value for *_, value in suggestion.measure_next]
    assert len({place[:2] for place in suggestion.measure_next}) == 5
    assert values == sorted(values, reverse=True)
    assert values[0] > 0


def test_data_without_noise_give_the_true_optimum():
    suggestion = advisor(measured(sigma=0, repeats=3), sigma=1e-4).ask()
    assert suggestion.allocation == cheapest([dict(enumerate(own, 1)) for own in TRUTH], 10)
    assert_allclose([own.fit for own in suggestion.curves.values()], TRUTH, atol=1e-3)


@pytest.mark.parametrize("repeats", [1, 2])
def test_rows_that_were_entered_twice_count_once(repeats):
    frame = measured(repeats=repeats)
    once, twice = advisor(frame).ask(), advisor(pd.concat([frame, frame])).ask()
    assert answer(twice) == answer(once)
    assert twice.standard_error == once.standard_error > SIGMA / 2
    assert twice.notes[0].startswith("The rows are there 2 times")
    new = {"x": 3, "y": 77.7, "group": "NA"}
    doubled = advisor(pd.concat([frame, frame])).tell(**new)
    assert answer(doubled.ask()) == answer(advisor(frame).tell(**new).ask())


def test_equal_repeats_never_give_an_interval_of_no_width():
    exact = measured(sigma=0)
    for frame in exact[:-1], exact.assign(cost=exact.cost.round())[:-1]:
        assert all((own.high - own.low).min() > 1 for own in advisor(frame).ask().curves.values())


KGDP = curves.KnowledgeGradient(published=True)
RUNS = TRUTH[..., None] * np.random.default_rng(0).gamma(4, 0.25, (*TRUTH.shape, 50))


@pytest.mark.parametrize(
    ("problem", "method", "options"),
    [
        (curves.Fleet.from_samples(RUNS, 10), None, {}),
        (
            curves.Fleet(TRUTH, SIGMA, 10),
            curves.DPRR(
                curves.SortedUniform(0.0, 200.0, 12), 4, 6, regenerate_every=3, policy=KGDP
            ),
            {"sigma": SIGMA, "seed": 7},
        ),
    ],
    ids=["recommended", "published KGDP"],
)
def test_a_replayed_path_gets_the_studys_estimate_and_next_choice(
    float64, problem, method, options
):
    path = jd.replay(problem, method or curves.recommended(), steps=41, seed=options.get("seed", 0))
    depot, level = np.divmod(path.action, len(LEVELS))
    rows = pd.DataFrame(
        {"depot": np.array(DEPOTS)[depot], "vans": level + 1, "cost": path.observation}
    )
    for done in (12, 25, 40):
        advice = advisor(
            rows[:done], levels=dict.fromkeys(DEPOTS, LEVELS), method=method, **options
        ).ask()
        assert_allclose([own.fit for own in advice.curves.values()], path.estimate[done - 1], 1e-7)
        assert advice.measure_next[0][:2] == tuple(rows.iloc[done])[:2]


def test_a_range_is_only_a_hint():
    plain, far = advisor().ask(), advisor(y_range=(1e4, 1e4 + 10)).ask()
    assert far.allocation == plain.allocation
    assert far.expected_cost == pytest.approx(plain.expected_cost, abs=plain.standard_error / 10)
    assert "about 10,000.0 to 10,010.0" in far.assumed[1]


def test_the_total_of_many_like_sites_is_covered_and_they_share_what_they_learn():
    sites, staff, rng = 50, np.arange(1, 9), np.random.default_rng(0)
    truth = (
        np.linspace(70, 100, sites)[:, None]
        * staff
        / (np.resize([2, 5, 3, 8], sites)[:, None] + staff)
    )
    site, level = np.divmod(np.tile(np.arange(truth.size), 2), len(staff))
    misses, lost = [], []
    for _ in range(60):
        rows = {"g": site, "x": level + 1, "y": rng.normal(truth[site, level], 10)}
        advice = Advisor(rows, x="x", y="y", group="g", budget=4 * sites).ask()
        total = sum(truth[int(name), x - 1] for name, x in advice.allocation.items())
        misses.append(abs(advice.expected_cost - total) > 1.96 * advice.standard_error)
        lost.append(1 - total / truth[:, 3].sum())
    assert np.mean(misses) <= 0.1
    assert np.mean(lost) < 0.008  # of an equal split, which is all but the best


def test_the_rows_are_the_whole_state(tmp_path):
    expected = answer(advisor().ask())
    FLEET.sample(frac=1, random_state=0).to_csv(tmp_path / "fleet.csv", index=False)
    assert answer(advisor(tmp_path / "fleet.csv").ask()) == expected

    told = empty = advisor(None)
    for depot, vans, cost in FLEET[::-1].itertuples(index=False):
        told = told.tell(vans, cost, group=depot)
    assert answer(told.ask()) == expected
    assert answer(advisor(told.data).ask()) == expected
    assert empty.data.empty


def test_an_advisor_cannot_be_changed():
    frame, most = FLEET.copy(), {"NA": 6}
    own = advisor(frame, most=most)
    frame["cost"], most["NA"] = 0, 1
    rows = own.data
    rows.loc[:, "cost"] = 0.0
    assert answer(own.ask()) == answer(advisor().ask())
    with pytest.raises(dataclasses.FrozenInstanceError):
        own._table = None


@pytest.mark.parametrize("scale", [1e9 / 7, 1e-9])
def test_the_units_of_y_change_nothing(scale):
    plain, moved = advisor().ask(), advisor(FLEET.assign(cost=scale * FLEET.cost)).ask()
    assert moved.allocation == plain.allocation
    assert moved.expected_cost / scale == pytest.approx(plain.expected_cost)
    for own, other in zip(plain.measure_next, moved.measure_next, strict=True):
        assert other[:2] == own[:2]
        assert other.value / scale == pytest.approx(own.value, rel=1e-4)
    assert not jax.config.jax_enable_x64


def test_a_row_of_weight_two_counts_as_two_rows():
    means = FLEET.groupby(["depot", "vans"], as_index=False).mean().assign(days=2)
    weighted, plain = advisor(means, weight="days", sigma=SIGMA).ask(), advisor(sigma=SIGMA).ask()
    assert weighted.expected_cost == pytest.approx(plain.expected_cost)


def test_the_noise_is_shared_unless_the_groups_clearly_differ():
    def sigmas(frame, **options):
        return [own.sigma for own in advisor(frame, **options).ask().curves.values()]

    pooled = FLEET.groupby(["depot", "vans"]).cost.var().mean() ** 0.5
    assert_allclose(sigmas(FLEET), pooled, rtol=0.25)
    unequal = measured(sigma=[2, 10, 30], repeats=6)
    own = unequal.groupby(["depot", "vans"]).cost.var().groupby("depot").mean() ** 0.5
    assert_allclose(sigmas(unequal), own, rtol=0.2)
    assert_allclose(sigmas(unequal, sigma={"NA": 77}), [own.iloc[0], 77, own.iloc[2]], rtol=0.2)


def test_three_levels_a_group_are_enough_and_intervals_allow_for_the_error_in_the_noise():
    frame = measured(repeats=1).query("vans <= 3").assign(cost=lambda rows: rows.cost + 1e4)
    own = advisor(frame, levels=LEVELS).ask().curves["NA"]
    known = advisor(frame, levels=LEVELS, sigma=own.sigma).ask().curves["NA"]
    assert 1.4 < (own.high - own.fit)[0] / (known.high - known.fit)[0] < 2  # t on 3 gives 1.6


def test_a_batch_keeps_to_each_groups_levels_and_limits():
    frame = FLEET[(FLEET.depot != "007") | (FLEET.vans <= 3)]
    options = {"levels": {"Süd": [7, 8]}, "least": {"Süd": 7}, "most": {"na": 2}, "budget": 11}
    suggestion = advisor(frame, sigma=SIGMA, **options).ask(batch=8)
    menus = dict(zip(DEPOTS, [(1, 2, 3), (1, 2), (7, 8)], strict=True))
    assert suggestion.allocation == cheapest(believed(suggestion), 11, menus.values())
    assert len(suggestion.measure_next) == 8
    assert len({place[:2] for place in suggestion.measure_next}) > 1
    assert all(level in menus[depot] for depot, level, _ in suggestion.measure_next)


def test_a_budget_between_the_measured_levels_is_met():
    frame = FLEET[FLEET.vans.isin([1, 6])]
    suggestion = advisor(frame).ask()
    assert suggestion.allocation == cheapest(believed(suggestion), 10)
    assert advisor(frame, levels=[6]).ask().allocation == {"007": 6, "NA": 1, "Süd": 1}


def test_it_can_start_from_nothing():
    levels = dict.fromkeys(DEPOTS, LEVELS)
    suggestion = advisor(None, levels=levels, sigma=SIGMA, y_range=(0, 200)).ask()
    assert sum(suggestion.allocation.values()) == 10
    assert suggestion.measure_next[0].value > 0
    assert "Nothing has been measured" in suggestion.notes[0]


DOSES = np.array([0.5, 1, 1 + 1e-9, 2, 4, 8])


def one_curve(sign=1, **options):
    doses = np.tile(DOSES, 2)
    gain = np.random.default_rng(0).normal(10 * np.log2(doses), 1)
    return Advisor({"x": doses, "y": sign * gain}, x="x", y="y", decreasing=sign < 0, **options)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_price_is_paid_for_each_unit_of_x(sign):
    suggestion = one_curve(sign, price=3.5).ask()
    assert suggestion.allocation["all"] == pytest.approx(10 / np.log(2) / 3.5, abs=0.7)
    assert suggestion.curves["all"].levels.tolist() == DOSES.tolist()
    assert sign * suggestion.expected_cost == pytest.approx(20 - 14, abs=2)
    assert one_curve(sign, price=0.1).ask().notes[-1].startswith("The highest level")


def test_a_curve_that_crosses_zero_stays_tame_between_its_levels():
    own = one_curve(target=20).ask().offered["all"]
    assert_allclose(own.fit, 10 * np.log2(own.levels), atol=2)


def test_a_target_takes_the_least_level_that_reaches_it():
    assert one_curve(target=15).ask().allocation["all"] == pytest.approx(2**1.5, rel=0.1)
    assert one_curve(target=15, levels=DOSES).ask().allocation == {"all": 4}
    assert 3 <= one_curve(target=20).ask().measure_next[0].level <= 5
    assert "expected to reach the target" in one_curve(target=50).ask().notes[-1]


REFUSED = [
    ({"budget": 2}, "no allocation meets budget=2: the least levels on offer take 3"),
    ({"unit_cost": {"NA": 2}}, "unit_cost has no cost for 007, Süd"),
    ({"unit_cost": 0}, "unit_cost must be positive"),
    ({"price": 1}, "only one of budget and price"),
    ({"group": None}, "give group"),
    ({"decreasing": False}, "cost falls as vans grows; add decreasing=True"),
    ({"most": {"Nord": 3}}, "most names 'Nord', and the groups are 007, NA, Süd"),
    ({"least": 7}, "leave '007' none of its levels"),
    ({"sigma": 0}, "sigma must be positive"),
    ({"y_range": (5, 1)}, "y_range must be a low and a higher number"),
    ({"method": curves.Isotonic(outcome=curves.Poisson())}, "cost in row 0 is 191.25.* whole"),
    ({"method": curves.Isotonic(), "y_range": (0, 1)}, "give your method its own prior"),
    ({"method": curves.Isotonic(sigma=2.0), "sigma": 3}, "give the noise only once"),
    ({"method": curves.DP([[3, 2, 1]], 1)}, "prior has 3 levels, and the problem 6"),
    (
        {"method": curves.DPR(TRUTH, 2), "frame": FLEET.assign(w=2), "weight": "w"},
        "rows cannot have weights",
    ),
    ({"frame": FLEET[FLEET.vans == 3], "levels": LEVELS}, "give y_range, or measure"),
    ({"sigma": 1e-300}, "too far apart for float64"),
    ({"levels": range(1, 202)}, "201 levels, and the limit for advice is 200"),
    ({"frame": FLEET[:18][FLEET.vans[:18] < 3], "budget": 4}, "too little data.*give sigma"),
    ({"frame": FLEET.assign(cost=FLEET.cost.mask(FLEET.depot == "NA"))}, "'NA' has no complete"),
    ({"frame": {"depot": range(1001), "vans": 1, "cost": 1}}, "the limit for advice is 1,000"),
]


@pytest.mark.parametrize(("options", "message"), REFUSED, ids=[text for _, text in REFUSED])
def test_what_cannot_be_answered_says_what_to_change(options, message):
    with pytest.raises(ValueError, match=message):
        advisor(**options).ask()


def test_a_batch_that_would_take_minutes_is_refused():
    with pytest.raises(ValueError, match="batch must be at most 416"):
        advisor(levels=range(1, 201)).ask(batch=1000)


def test_tell_checks_its_measurement():
    with pytest.raises(ValueError, match="needs a group"):
        advisor().tell(1, 100)
    with pytest.raises(ValueError, match="measurement 1 has an empty value"):
        advisor().tell([1, 2], [100, np.nan], group="NA")


DOSAGE = np.array([0, 0.1, 0.3, 1, 3, 10, 30, 100])
EVEN = np.arange(1.0, 9)


def with_a_typo(rng, mean):
    return rng.normal(mean, 5) * np.where(np.arange(mean.size) == rng.integers(mean.size), 10, 1)


HARD_TABLES = {  # the levels, the truth, the rows at each, and how they are drawn
    "proportional": (EVEN, 5 * 1.6**EVEN, 4, lambda rng, m: rng.normal(m, 0.15 * m)),
    "rare events": (EVEN, 0.002 * 2 ** (EVEN - 1), 10, lambda rng, m: rng.binomial(1, m)),
    "counts": (EVEN, 0.3 * 1.8**EVEN, 4, lambda rng, m: rng.poisson(m)),
    "a typo": (EVEN, 20 + 10 * EVEN, 4, with_a_typo),
    "steep": (DOSAGE, 100 * DOSAGE**3 / (8 + DOSAGE**3), 3, lambda rng, m: rng.normal(m, 5)),
    "dilution": (1e-9 * 4**EVEN, 100 / (1 + 30 / 4**EVEN), 3, lambda rng, m: rng.normal(m, 3)),
}


@pytest.mark.parametrize("command", ["fit", "ask"])
@pytest.mark.parametrize("case", HARD_TABLES)
def test_intervals_cover_on_hard_tables(case, command):
    (x, truth, rows, draw), rng, inside = HARD_TABLES[case], np.random.default_rng(0), []
    for _ in range(100):
        table = {"x": np.repeat(x, rows), "y": draw(rng, np.repeat(truth, rows))}
        own = getattr(Advisor(table, x="x", y="y"), command)().curves["all"]
        inside.append((own.low <= truth) & (truth <= own.high))
        assert own.low.min() >= 0 or case in ("a typo", "steep", "dilution")
    assert np.mean(inside) > 0.92
    assert np.mean(inside, 0).min() >= 0.85


def test_an_amount_that_happens_to_lie_below_one_is_not_capped_there():
    def advice(unit):
        rows = {
            "x": np.repeat([1, 2, 3, 4], 2),
            "y": unit * np.array([18, 22, 41, 39, 58, 62, 79, 81]),
        }
        return Advisor(rows, x="x", y="y", levels=[5, 6, 7, 8]).ask().curves["all"].fit / unit

    assert_allclose(advice(0.01), advice(0.101), rtol=0.03)
    assert advice(0.01)[-1] > 130
