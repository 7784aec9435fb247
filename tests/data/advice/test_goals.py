"""Budgets of money, unit costs, prices, wild values and trials under way."""

import itertools

import numpy as np
import pandas as pd
import pytest

from jaxdpr.data import Advisor, fit
from jaxdpr.data._learning.wild import find_wild

COLUMNS = {"x": "x", "y": "y", "group": "g"}
RATES = np.array([[30.0], [20.0], [10.0]])


def spends(rng, count=100, noise=0.15):
    x = rng.uniform(50, 9000, (3, count)).round(2)
    y = RATES * np.sqrt(x) * (1 + noise * rng.normal(size=x.shape))
    return {"g": np.repeat(list("ABC"), count), "x": x.ravel(), "y": y.ravel()}


def sales(allocation):
    return RATES[:, 0] @ np.sqrt(list(allocation.values()))


@pytest.mark.parametrize("budget", [4000, 11_000.5])
def test_unrepeated_spends_are_shared_nearly_at_best(budget):
    rng, best, lost, covered = np.random.default_rng(0), (budget * 1400) ** 0.5, [], []
    for _ in range(20):
        advice = Advisor(spends(rng), **COLUMNS, budget=budget).ask()
        assert budget - 1 <= sum(advice.allocation.values()) <= budget
        lost.append(1 - sales(advice.allocation) / best)
        covered.append(
            abs(advice.expected_cost - sales(advice.allocation)) < 2 * advice.standard_error
        )
    assert np.mean(lost) < 0.015
    assert np.mean(covered) >= 0.85


def test_a_useless_channel_gets_nothing_unless_it_must_have_some():
    rows = spends(np.random.default_rng(1))
    rows["y"][200:] /= 1000
    assert Advisor(rows, **COLUMNS, budget=4000).ask().allocation["C"] == 0
    assert Advisor(rows, **COLUMNS, budget=4000, least=200).ask().allocation["C"] == 200


def test_thousands_of_spends_find_the_optimum():
    advice = Advisor(spends(np.random.default_rng(0), 20_000), **COLUMNS, budget=11_000).ask()
    assert sales(advice.allocation) > 0.998 * (11_000 * 1400) ** 0.5
    assert advice.expected_cost == pytest.approx(sales(advice.allocation), rel=0.01)


def test_spends_that_happen_to_add_up_are_not_favoured():
    x = np.array([110, 240, 470, 730, 905, 260, 520, 760, 890])
    rows = {"g": list("aaaaabbbb"), "x": x, "y": 100 * np.sqrt(x)}
    advice = Advisor(rows, **COLUMNS, budget=1003, sigma=20).ask()
    assert sum(advice.allocation.values()) == 1003
    assert all(isinstance(x, int) and abs(x - 500) <= 55 for x in advice.allocation.values())
    halves = [
        np.interp(x, own.levels, own.high - own.low) / 2
        for x, own in zip(advice.allocation.values(), advice.curves.values(), strict=True)
    ]
    assert np.hypot(*halves) / 2.5 < advice.standard_error < sum(halves) / 1.5


STAFF = np.arange(1, 7)
SITES = pd.DataFrame(
    [
        (g, x, rate * x**0.6 + e)
        for g, rate in zip("abc", (9, 14, 11), strict=True)
        for x in STAFF
        for e in (-1, 1)
    ],
    columns=list("gxy"),
)


@pytest.mark.parametrize("costs", [(31_500, 42_000, 38_250), (31_499.99, 42_000.01, 38_251)])
def test_unit_costs_buy_the_best_whole_people(costs):
    options = {"budget": 400_000, "unit_cost": dict(zip("abc", costs, strict=True))}
    advice = Advisor(SITES, **COLUMNS, **options).ask()
    fits = [own.fit for own in advice.curves.values()]
    plans = [x for x in itertools.product(STAFF, repeat=3) if np.dot(x, costs) <= 400_000]
    best = max(plans, key=lambda plan: sum(own[x - 1] for own, x in zip(fits, plan, strict=True)))
    assert tuple(advice.allocation.values()) == best


def test_a_budget_is_a_ceiling():
    advice = Advisor(SITES, **COLUMNS, budget=25).ask()
    assert advice.allocation == dict.fromkeys("abc", 6)
    assert advice.notes[-1].startswith("7 of the budget is left")
    assert sum(Advisor(SITES, **COLUMNS, budget=9.5).ask().allocation.values()) == 9


PRICES = np.repeat(np.arange(4, 15), 4)
UNITS = np.random.default_rng(0).normal(250 * np.exp(-PRICES / 8), 2)


@pytest.mark.parametrize(("cost", "best"), [(True, 8), (3.0, 11)])
def test_revenue_is_the_margin_times_the_demand(cost, best):
    advice = Advisor({"x": PRICES, "y": UNITS}, x="x", y="y", revenue=cost).ask()
    price, own = advice.allocation["all"], advice.curves["all"]
    margin = price - (0 if cost is True else cost)
    assert abs(price - best) <= 1
    assert advice.expected_cost == pytest.approx(margin * own.fit[price - 4])
    assert advice.standard_error == pytest.approx(
        margin * (own.high - own.low)[price - 4] / 3.92, rel=0.3
    )


@pytest.mark.parametrize("decreasing", [False, True])
def test_a_y_that_rises_and_then_falls_is_refused_as_such(decreasing):
    rows = {"x": PRICES, "y": PRICES * (200 - 12 * PRICES + UNITS % 3)}
    with pytest.raises(ValueError, match="rises and then falls") as caught:
        Advisor(rows, x="x", y="y", price=0, decreasing=decreasing).ask()
    assert "decreasing" not in str(caught.value)


@pytest.mark.parametrize("value", [9999, -999, 1234.5])
@pytest.mark.parametrize("row", [3, 22])
def test_a_wild_value_is_named_and_steers_nothing(value, row):
    wild = SITES.assign(y=SITES.y.mask(SITES.index == row, value))
    advice, clean = (Advisor(x, **COLUMNS, budget=9).ask() for x in (wild, SITES.drop(row)))
    assert (advice.allocation, advice.expected_cost) == (clean.allocation, clean.expected_cost)
    assert advice.notes[0].startswith(f"Left out row {row}, whose y of {value} ")
    assert fit(wild, **COLUMNS).notes[0] == advice.notes[0]
    assert not any("Left out" in note for note in fit(wild, **COLUMNS, keep_wild=True).notes)


def test_the_long_tail_of_a_queue_is_not_wild():
    rng, x, flagged = np.random.default_rng(0), np.repeat(np.arange(1.0, 9), 5), []
    for _ in range(200):
        waits = rng.exponential(200 / 2.2**x) * rng.lognormal(0, 0.5, x.size)
        flagged.append(find_wild(np.zeros(x.size, int), x, waits, np.ones(x.size), False).any())
    assert np.mean(flagged) < 0.03


def test_trials_under_way_move_the_advice_on():
    advisor = Advisor(SITES, **COLUMNS, budget=9, pending=True)
    planned = advisor.ask(batch=4).measure_next
    groups, levels, _ = zip(*planned[:3], strict=True)
    waiting = advisor.tell(levels, np.nan, group=groups)
    (following,) = waiting.ask(batch=1).measure_next
    assert following[:2] == planned[3][:2]
    assert following.value == pytest.approx(planned[3].value)
    assert waiting.ask().allocation == advisor.ask().allocation
    assert waiting.ask().notes[0].startswith("Counted 3 rows with no y as under way")
    assert waiting.data["y"].isna().sum() == 3
    assert waiting.tell(levels[0], 20.0, group=groups[0]).data["y"].isna().sum() == 2


def test_the_next_dose_lies_where_the_crossing_is_uncertain():
    doses = np.array([0.1, 0.3, 1, 3, 10, 30, 100])
    rows = {"x": doses, "y": np.round(30 * doses**2 / (25 + doses**2)), "n": 30}
    advice = Advisor(rows, x="x", y="y", trials="n", target=0.5).ask()
    assert 3 < advice.measure_next[0].level < 10
    assert 3.5 < advice.allocation["all"] < 7.5
    assert advice.curves["all"].levels.tolist() == doses.tolist()
