import functools
import io

import matplotlib as mpl
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure

import jaxdpr as jd
from jaxdpr import plot
from tests.study.toy import Mean, Shrunken, run

STEPS = np.array([1, 10, 100])
PATHS = 50
PRIOR = np.array([[9.0, 6, 2], [7, 5, 4], [7, 7, 1]])


@pytest.fixture
def ax():
    """Axes that must still render after the test, with matplotlib's settings as they were."""
    settings = dict(mpl.rcParams.copy(), backend=None)
    ax = Figure(figsize=(4, 3), dpi=40).subplots()
    yield ax
    ax.figure.savefig(io.BytesIO(), format="png")
    assert dict(mpl.rcParams.copy(), backend=None) == settings


def study(coords=None, name="loss"):
    """Positive values that fall like 1/n, in the form that `run` returns."""
    coords = {**({"algorithm": ["a", "b"]} if coords is None else coords)}
    coords |= {"path": np.arange(PATHS), "step": STEPS}
    values = np.random.default_rng(0).exponential(size=list(map(len, coords.values()))) / STEPS
    return xr.Dataset({name: (list(coords), values)}, coords)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def band_at(collection, x):
    corners = collection.get_paths()[0].vertices
    heights = corners[corners[:, 0] == x, 1]
    return heights.min(), heights.max()


@functools.cache
def toy_study():
    methods = {"mean": Mean(), "shrunken": Shrunken()}
    return run(method=methods, grid={"method.strength": [1.0, 5.0]})


@pytest.mark.parametrize("prepare", [lambda result: result, jd.summarize])
def test_convergence_draws_each_mean_with_its_interval_on_log_axes(ax, prepare):
    result = study()
    assert plot.convergence(prepare(result), "loss", ax) is ax
    assert (ax.get_xscale(), ax.get_yscale(), legend(ax)) == ("log", "log", ["a", "b"])
    for values, line, band in zip(result["loss"].values, ax.lines, ax.collections, strict=True):
        mean, margin = values.mean(0), 1.96 * values.std(0, ddof=1) / PATHS**0.5
        np.testing.assert_allclose(line.get_xydata().T, [STEPS, mean])
        np.testing.assert_allclose(band_at(band, 10), mean[1] + margin[1] * np.array([-1, 1]), 1e-4)


def test_without_axes_a_figure_is_made_and_never_shown(monkeypatch):
    monkeypatch.setattr(pyplot, "show", lambda: pytest.fail("shown"))
    ax = plot.convergence(study({}), "loss", rate=-1)
    pyplot.close(ax.figure)
    mean, guide = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(guide, mean[-1] * 100 / STEPS)


def test_a_grid_keeps_a_colour_for_each_method(ax):
    plot.convergence(study({"algorithm": ["a", "b"], "problem.sigma": [0.5, 2.0]}), "loss", ax)
    assert legend(ax)[1:3] == ["a, σ = 2", "b, σ = 0.5"]
    colors, dashes = zip(*((x.get_color(), x.get_linestyle()) for x in ax.lines), strict=True)
    assert colors[0] == colors[1] != colors[2] == colors[3]
    assert dashes[0] == dashes[2] != dashes[1] == dashes[3]


def test_a_method_keeps_its_colour_in_every_plot_and_study(ax):
    def colours(draw, result, *arguments, **options):
        ax.clear()
        return {
            x.get_label(): x.get_color()
            for x in draw(result, "loss", *arguments, ax=ax, **options).lines
        }

    result = study({"algorithm": ["x", "y", "z"]})
    usual = colours(plot.convergence, result)
    assert len(set(usual.values())) == 3
    assert colours(plot.differences, result, "x")["z"] == usual["z"]
    assert colours(plot.convergence, result.sel(algorithm="y")) == {"y": usual["y"]}
    assert colours(plot.convergence, study({"algorithm": ["z", "new", "x"]}))["x"] == usual["x"]
    assert colours(plot.convergence, result, colors={"y": "red"}) == usual | {"y": "red"}


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_at_column_width_the_legend_is_in_the_figure_and_off_the_data(layout):
    ax = Figure(figsize=(3.4, 2.8), layout=layout).subplots()
    result = study({"algorithm": ["recommended", "round robin"], "problem.sigma": [1, 2, 3]})
    plot.convergence(result, "loss", ax, rate=-1).figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert not any(box.overlaps(x) for x in (ax.bbox, ax.xaxis.label.get_window_extent()))
    assert all(ax.figure.bbox.padded(1).contains(*corner) for corner in box.get_points())


def test_matplotlibs_options_pass_through(ax):
    lines = plot.convergence(study(), "loss", ax, lw=3, ls=":", marker="s").lines
    assert {(x.get_linewidth(), x.get_linestyle(), x.get_marker()) for x in lines} == {
        (3, ":", "s")
    }
    (image,) = plot.heatmap(study(), "loss", ax, cmap="magma", vmin=0).images
    assert (image.get_cmap().name, image.get_clim()[0]) == ("magma", 0)


def test_points_are_labelled_by_their_values(ax):
    keys = {"problem.sigma": ("point", [1, 2]), "method.sigma": ("point", [3, 4])}
    plot.convergence(
        study({"point": [0, 1]}, "squared_error").assign_coords(keys), "squared_error", ax
    )
    assert (legend(ax)[1], ax.get_ylabel()) == ("problem σ = 2, method σ = 4", "squared error")


def test_a_large_grid_has_every_line_and_a_short_legend(ax):
    plot.convergence(study({"method.scale": np.arange(40.0)}), "loss", ax)
    assert len({line.get_color() for line in ax.lines}) == 40
    assert len(legend(ax)) <= 16


def test_a_method_that_lacks_the_swept_field_is_drawn_once_and_signs_are_kept(ax):
    plot.convergence(toy_study(), "error", ax)
    assert legend(ax) == ["mean", *(f"shrunken, strength = {x}" for x in (1, 5))]
    assert ax.get_ylim()[0] < ax.lines[2].get_ydata().min() < 0


def test_a_method_that_does_not_record_the_variable_is_left_out(ax):
    plot.convergence(toy_study().sel({"method.strength": 1.0}), "count", ax)
    assert legend(ax) == ["shrunken"]
    with pytest.raises(ValueError, match="'count' is not recorded by mean"):
        plot.convergence(toy_study().sel(algorithm="mean"), "count", ax)


@pytest.mark.parametrize("failure", [np.nan, np.inf])
def test_failed_paths_end_the_line_and_are_counted(ax, failure):
    result = study()
    result["loss"][1, :3, -1] = failure
    plot.convergence(result, "loss", ax)
    assert np.isfinite(ax.lines[1].get_ydata()).tolist() == [True, True, False]
    assert legend(ax) == ["a", "b, non-finite paths: 3"]


@pytest.mark.parametrize("value", [np.nan, 0.0])
def test_nothing_for_a_log_axis_is_no_error(ax, value):
    result = xr.full_like(study(), value)
    assert plot.convergence(result, "loss", ax, rate=-1).get_yscale() == "linear"
    ax.clear()
    assert [text.get_text() for text in plot.heatmap(result, "loss", ax).texts] == [
        f"{value:g}"
    ] * 2


@pytest.mark.parametrize("draw", [plot.convergence, plot.heatmap])
def test_names_are_drawn_as_typed(ax, draw):
    names, variable = ["_private", r"$\nope$", r"a \$ b"], "$cost_$"
    draw(study({"algorithm": names}, variable), variable, ax)
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture := io.StringIO(), format="svg")
    assert all(name in picture.getvalue() for name in [*names, variable])


def test_a_heatmap_puts_each_cell_in_its_place(ax):
    result = study({"algorithm": ["a"], "problem.sigma": [1, 2, 3], "method.scale": [0.1, 0.2]})
    result["loss"][0, 2, 0, 0] = np.nan
    plot.heatmap(result, "loss", ax, x="problem.sigma", step=10, statistic="median")
    expected = np.median(result["loss"].values[0, ..., 1], axis=-1).T
    np.testing.assert_allclose(ax.images[0].get_array().filled(np.nan), expected)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("σ", "scale")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0.1", "0.2"]


def test_differences_are_paired(ax):
    result = study()
    result["loss"][1] = result["loss"].values[0] - 2
    plot.differences(result, "loss", "a", ax)
    assert legend(ax) == ["b"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), -2)
    np.testing.assert_allclose(band_at(ax.collections[0], 1), -2)


def test_stepsizes_stand_beside_their_bounds(ax):
    result, bounds = study({}, "stepsize"), jd.stepsizes.OracleBounds(h=2, sigma=2)
    median, least, greatest = plot.stepsizes(result, bounds, ax).lines
    values = result["stepsize"].values
    np.testing.assert_allclose(median.get_ydata(), np.median(values, axis=0))
    np.testing.assert_allclose(
        band_at(ax.collections[0], 1), np.quantile(values[:, 0], [0.05, 0.95])
    )
    np.testing.assert_allclose(least.get_xydata().prod(axis=1), 1)
    assert greatest.get_xydata()[-1].tolist() == pytest.approx([100, 9 / 100])


def test_coverage_stands_beside_its_level(ax):
    result = study({}, "covered") < 0.1
    share, nominal = plot.coverage(result, ax=ax, level=0.9).lines
    np.testing.assert_allclose(share.get_ydata(), result["covered"].values.mean(axis=0))
    assert (nominal.get_ydata()[0], legend(ax)) == (0.9, ["nominal 90%"])


def test_a_second_coverage_on_the_same_axes_stays_in_view(ax):
    values = study({}, "covered")
    plot.coverage(values > -np.inf, ax=ax)
    plot.coverage(values > np.inf, ax=ax)
    bottom, top = ax.get_ylim()
    assert bottom <= 0 < 1 <= top


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_measurements_are_shown_by_level_and_region(ax, shape):
    counts = np.arange(np.prod(shape)).reshape(shape)
    dims = ("region", "level")[-len(shape) :]
    result = (xr.DataArray(counts, dims=dims) * xr.ones_like(study({})["loss"])).to_dataset(
        name="count"
    )
    plot.measurements(result, ax=ax)
    drawn = ax.images[0].get_array() if ax.images else ax.lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, counts)


@functools.cache
def curve_path():
    problem = jd.curves.NoisyCurve([8.0, 6, 3], sigma=2.0)
    method = jd.curves.DP(PRIOR, 3, policy=jd.curves.Schedule([0, 2, 0]))
    return jd.replay(problem, method, steps=3)


def test_a_belief_shows_the_data_the_candidates_and_the_estimate(ax):
    path = curve_path()
    estimate, means, truth, *candidates = plot.belief(path.at(3), ax, levels=[10, 20, 40]).lines
    y = path.observation
    np.testing.assert_allclose(means.get_ydata().astype(float), [y[::2].mean(), np.nan, y[1]], 1e-6)
    np.testing.assert_array_equal(truth.get_xydata().T, [[10, 20, 40], [8, 6, 3]])
    np.testing.assert_array_equal([line.get_ydata() for line in candidates], PRIOR)
    likelihood = np.exp(-((PRIOR[:, [0, 2, 0]] - y) ** 2).sum(axis=1) / 8)
    np.testing.assert_allclose(estimate.get_ydata(), likelihood @ PRIOR / likelihood.sum(), 1e-5)
    darkness = [line.get_alpha() for line in candidates]
    np.testing.assert_array_equal(np.argsort(darkness), np.argsort(likelihood))


def test_a_fleets_belief_is_one_regions(ax):
    fleet = jd.curves.Fleet(PRIOR[:2], sigma=1e-3, budget=4)
    snapshot = jd.replay(fleet, jd.curves.RawMeans(), steps=6).at(6)
    for line in plot.belief(snapshot, ax, region=1).lines:
        np.testing.assert_allclose(line.get_ydata().astype(float), PRIOR[1], atol=0.01)
    with pytest.raises(ValueError, match="region= from 0 to 1"):
        plot.belief(snapshot, ax)


def test_actions_are_drawn_step_by_step(ax):
    assert plot.actions(curve_path(), ax).lines[0].get_xydata().tolist() == [[1, 0], [2, 2], [3, 0]]


def test_a_curve_is_drawn_in_order_of_level(ax):
    plot.curve([2.5, 0.5], [1, 4], ax, interval=([0, 3], [2, 6]), label="depot")
    assert ax.lines[0].get_xydata().tolist() == [[0.5, 4], [2.5, 1]]
    assert band_at(ax.collections[0], 0.5) == (3, 6)


GRID = study({"algorithm": ["a", "b"], "problem.sigma": [1, 2], "method.scale": [3, 4]})


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.convergence(GRID, "los"), r"'los' is not one of \['loss'\]"),
        (lambda: plot.convergence(GRID.sel(step=1), "loss"), "no dimension 'step'"),
        (lambda: plot.convergence(GRID, "loss", band="all"), "band must be"),
        (lambda: plot.convergence(study({"x": np.arange(501)}), "loss"), "501 lines.*heatmap"),
        (lambda: plot.heatmap(GRID, "loss"), r"result.sel\({'algorithm': 'a'}\)"),
        (lambda: plot.heatmap(GRID, "loss", step=5), r"steps are \[1, 10, 100\]"),
        (lambda: plot.heatmap(GRID, "loss", x="sigma"), "x='sigma' is not one of"),
        (lambda: plot.heatmap(GRID, "loss", statistic="mode"), "'mode' is not one of"),
        (lambda: plot.differences(GRID.sel(algorithm=["a"]), "loss", "a"), "but the baseline"),
        (lambda: plot.coverage(GRID + 1, "loss"), "not a share"),
        (lambda: plot.measurements(GRID), "state.belief.count"),
        (lambda: plot.curve([1, 2], [1, 2], means=[1]), r"means has shape \(1,\)"),
    ],
)
def test_what_cannot_be_drawn_is_explained(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    pyplot.close("all")
