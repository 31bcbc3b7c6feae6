"""Figures: what they show, and that they fit a journal's page with any parts and labels."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import PARTS

pytestmark = pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.FeasibilityWarning")


def assert_fits_the_page(figure, name=""):
    """Nothing is cut off, and no title, label or legend lies over another."""
    figure.draw_without_rendering()
    drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.02)
    assert page.contains(drawn.x0, drawn.y0), name
    assert page.contains(drawn.x1, drawn.y1), name
    assert figure.get_figwidth() in (3.5, 7), name
    texts = [*figure.texts, *figure.legends, *(ax.title for ax in figure.axes if ax.get_title())]
    for first, second in combinations(texts, 2):
        assert not first.get_window_extent().padded(-1).overlaps(second.get_window_extent()), name


def gallery(count):
    """Each kind of plot, as a function of its options; and long labels."""
    rng = np.random.default_rng(0)
    parts = [f"p{k}" for k in range(count)]
    logs = np.linspace(0, -2.5, count) + rng.normal(0, 0.3, (240, count))
    logs += rng.normal(0, 0.3, (40, count)).repeat(6, axis=0)
    data = pd.DataFrame(mc.simplex.closure(np.exp(logs), 1440), columns=parts)
    data = data.assign(id=np.arange(240) // 6, y=rng.poisson(4, 240), age=rng.normal(50, 9, 240))
    data["arm"] = np.where(data["id"] % 2, "new", "old")
    comp = mc.complr(data, parts, "id")
    m = unsampled("y ~ bilr + wilr + arm + age + (1|id)", comp, 200, family="poisson")
    day = unsampled("ilr ~ arm + age + (0|id)", comp, family="sgb")
    land = unsampled(f"y ~ shares({', '.join(parts)})", data, family="poisson")
    moves = mc.substitution(m, range(0, 61, 5))
    ratios = mc.substitution(m, range(0, 61, 5), contrast="ratio")
    last = parts[-1]
    plots = {
        "moves": moves.plot,
        "to": lambda **x: ratios.plot(last, **x),
        "pair": lambda **x: moves.plot(last, from_="p0", level="within", **x),
        "map": lambda **x: ratios.plot(kind="heatmap", delta=10, **x),
        "one amount": lambda **x: moves.plot(last, delta=60, **x),
        "pivots": mc.pivot_coord(m, at={"arm": ["new", "old"]}).plot,
        "models": lambda **x: mc.plot_forest(
            {name: ratios.select(to_part=last, delta=10) for name in ("arm", "age")}, **x
        ),
        "slopes": lambda **x: mc.plot_forest({"y": m, "age": land}, exponentiate=True, **x),
        "parameters": m.plot,
        "means": mc.marginal_means(day, "arm").plot,
        "curves": mc.marginal_means(
            day, {"age": np.arange(30.0, 70, 5), "arm": ["new", "old"]}
        ).plot,
        "contrasts": mc.marginal_means(day, "arm").contrasts().plot,
        "outcome pivots": mc.pivot_coord(day).plot,
        "predictions": day.predict().plot,
        "check": lambda **x: mc.plot_ppc(day, **x),
        "goodness": mc.goodness_of_fit(day).plot,
        "shares": lambda **x: mc.plot_shares(land, **x),
        "bars": lambda **x: comp.plot("bars", by="arm", **x),
        "variation": lambda **x: comp.plot("variation", **x),
        "outliers": lambda **x: comp.plot("outliers", **x),
        "patterns": mc.zero_patterns(data.assign(p0=data["p0"] * (data["y"] > 2)), parts).plot,
    }
    if count > 2:
        plots["ternary"] = lambda **x: comp.plot(by="arm", **x)
        plots["optimum"] = mc.optimal_composition(m).plot
    labels = {part: f"Moderate-to-vigorous activity of kind {k}" for k, part in enumerate(parts)}
    labels |= {"y": "number of visits to a general practitioner", "age": "Age at the first visit"}
    return plots, labels | {"new": "Supervised exercise programme", "arm": "Randomised group"}


@pytest.mark.parametrize("count", [2, 12])
def test_every_plot_fits_with_long_labels(count):
    plots, labels = gallery(count)
    for name, plot in plots.items():
        assert_fits_the_page(plot(labels=labels), name)
        plt.close("all")


def test_every_plot_takes_axes():
    for name, plot in gallery(3)[0].items():
        figure, (ax, other) = plt.subplots(1, 2)
        assert plot(ax=ax) is figure, name
        assert plt.get_fignums() == [figure.number], name
        assert ax.has_data() or ax.child_axes, name
        assert not (other.has_data() or figure.texts or figure.legends), name
        plt.close(figure)


def test_the_substitution_plot_shows_the_summary(example_fit):
    result = mc.substitution(example_fit, range(1, 61))
    labels = {"WAKE": "$in$ bed", "Stress": "daily stress"}
    figure = result.plot(from_="WAKE", level="within", labels=labels)
    assert figure.axes[0].get_title() == "Within\n\\$in\\$ bed → TST"
    assert figure.get_supylabel().startswith("Difference in daily")
    assert len(figure.axes) == 4
    expected = result.select(level="within", from_part="WAKE", to_part="TST").summary()
    solid, dotted, observed, _ = figure.axes[0].lines
    assert_allclose(dotted.get_ydata(), expected["mean"])
    for line in (solid, observed):
        assert_allclose(np.isfinite(line.get_ydata()), expected["supported"])
    assert 0 < expected["supported"].mean() < 1
    assert_fits_the_page(figure)

    _, axes = plt.subplots(2, 4)
    result.plot("SB", ax=axes)
    assert all(len(ax.collections) == 1 for ax in axes.flat)
    with pytest.raises(mc.Error, match="8 panels"):
        result.plot("SB", ax=axes[0])


def test_the_heat_map_has_receivers_down_and_ratios_a_log_axis(example_fit):
    result = mc.substitution(example_fit, [5, 10], contrast="ratio")
    (ax,) = result.plot(kind="heatmap", level="between").axes
    expected = result.draws.sel(level="between", delta=10, to_part=PARTS, from_part=PARTS)
    assert_allclose(
        ax.images[0].get_array().filled(np.nan),
        expected.mean(["chain", "draw"]).transpose("to_part", ...),
    )
    assert result.plot("SB").axes[0].get_yscale() == "log"
    assert result.plot("SB", delta=5).axes[0].get_xscale() == "log"


def test_a_forest_across_models_has_each_ones_estimates(example_fit):
    moves = {
        f"{x} minutes": mc.reallocate(example_fit, {"walk": {"SB": -x, "LPA": x}}, level="within")
        for x in (10, 30)
    }
    figure = mc.plot_forest(moves)
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == list(moves)
    drawn = figure.axes[0].lines[0].get_xdata()
    assert_allclose(drawn, [own.values.mean() for own in moves.values()])
    assert (
        len(
            mc.plot_forest(
                {
                    "a": mc.pivot_coord(example_fit),
                    "b": mc.pivot_coord(example_fit, standardize=True, scale="response"),
                }
            ).axes
        )
        == 2
    )


def test_every_result_prints(comp):
    m = unsampled("Stress ~ bilr * Female + wilr + Age + (1|ID)", comp)
    moves = mc.reallocate(
        m, {"<b>walk</b>": {"SB": -30, "LPA": 30}, "far": {"MVPA": -300, "SB": 300}}
    )
    for result in (m, moves, mc.marginal_means(m), mc.r2(m), mc.partition_r2(m)):
        assert len(repr(result).splitlines()) > 2
        assert "<b>" not in result._repr_html_()
        assert_fits_the_page(result.plot())


def test_a_column_called_time_is_a_covariate_like_any_other(days):
    waves = mc.complr(days.assign(time=np.arange(len(days)) % 5), PARTS, "ID")
    m = unsampled("Stress ~ ilr + Female * C(time) + (1|ID)", waves)
    means = mc.marginal_means(m, ["Female", "time"])
    assert mc.marginal_means(m, "time").plot().get_supxlabel() == "time"
    assert means.plot().get_supxlabel() == "Female"
    assert means.contrasts().plot().get_supxlabel().startswith("Difference in")
    moved = mc.substitution(m, 5, at={"time": range(5)})
    assert (
        moved.plot("SB", from_="LPA", kind="curves")
        .get_supxlabel()
        .startswith("Amount reallocated")
    )
