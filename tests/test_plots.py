import numpy as np
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import PARTS


def assert_fits_the_page(figure):
    figure.canvas.draw()
    drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.02)
    assert page.contains(drawn.x0, drawn.y0)
    assert page.contains(drawn.x1, drawn.y1)


def test_the_substitution_plot_shows_the_summary(example_fit):
    result = mc.substitution(example_fit, range(1, 31))
    figure = result.plot(to="WAKE", labels={"WAKE": "$awake$ in bed", "Stress": "daily stress"})
    assert [ax.get_title() for ax in figure.axes] == [
        rf"{level}: more \$awake\$ in bed" for level in ("Between", "Within")
    ]
    assert figure.get_supylabel().startswith("Difference in daily stress")
    expected = result.summary().query(
        "level == 'within' and to_part == 'WAKE' and from_part == 'TST'"
    )
    assert_allclose(
        [line.get_ydata() for line in figure.axes[1].lines[:3]],
        expected[["lower", "upper", "mean"]].T,
    )
    assert_fits_the_page(figure)


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.FeasibilityWarning")
def test_every_result_prints_and_plots(comp):
    m, day = (
        unsampled("Stress ~ bilr * Female + wilr + Age + (1|ID)", comp),
        unsampled("ilr ~ Female + Age + (0|ID)", comp),
    )
    results = [
        m,
        mc.substitution(m, 10),
        mc.substitution(m, [10, 40, 70], "clustermean", kind="one-to-all"),
        mc.reallocate(
            m, {"<b>walk</b>": {"SB": -30, "LPA": 30}, "too far": {"MVPA": -300, "SB": 300}}
        ),
        mc.pivot_coord(m, at={"Female": [0, 1]}),
        mc.pivot_coord(day),
        mc.marginal_means(m),
        mc.marginal_means(day, {"Age": np.arange(20.0, 60, 5), "Female": [0, 1]}),
        mc.marginal_means(day, "Female").contrasts(),
        day.predict(),
        mc.r2(m),
        mc.partition_r2(m),
        mc.optimal_composition(m),
        mc.zero_patterns(comp.data.assign(WAKE=comp.data["WAKE"] * comp.data["Female"]), PARTS),
    ]
    for result in results:
        assert len(repr(result).splitlines()) > 2
        assert "<b>" not in getattr(result, "_repr_html_", str)()
        assert_fits_the_page(result.plot())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"parts": [["TST", "WAKE"], "SB", ["MVPA", "LPA"]], "by": "Female"},
        {"kind": "bars"},
        {"kind": "bars", "by": "Female"},
        {"kind": "variation"},
        {"kind": "outliers"},
    ],
)
def test_descriptive_plots(comp, options):
    assert_fits_the_page(comp.plot(**options))


def test_a_column_called_time_is_a_covariate_like_any_other(days):
    waves = mc.complr(days.assign(time=np.arange(len(days)) % 5), PARTS, "ID")
    m = unsampled("Stress ~ ilr + Female * C(time) + (1|ID)", waves)
    means = mc.marginal_means(m, ["Female", "time"])
    assert mc.marginal_means(m, "time").plot().get_supxlabel() == "time"
    assert means.plot().get_supxlabel() == "Female"
    assert means.contrasts().plot().get_supxlabel().startswith("Difference in")
    moved = mc.substitution(m, 5, at={"time": range(5)})
    assert moved.plot(to="SB").get_supxlabel().startswith("Amount reallocated")
