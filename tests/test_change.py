"""`change`, and substitution on the change."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.support import (
    ABC,
    PEOPLE,
    assert_recovers,
    draws_of,
    fit,
)


@pytest.fixture(scope="module")
def waves():
    data = mc.simulate(**PEOPLE, clusters=200, days=3, random_seed=0).data
    z = mc.simplex.ilr(data[ABC])
    rng = np.random.default_rng(0)
    return data.assign(
        y=z @ [1, -0.5] + np.repeat(rng.normal(size=200), 3) + rng.normal(0, 0.2, 600)
    )


def test_a_row_is_a_later_wave_less_the_baseline(waves):
    shuffled = waves.sample(frac=1, random_state=0)
    found = mc.change(mc.complr(shuffled, ABC, "ID"), "Time").data.sort_index()
    first = waves.groupby("ID").transform("first").loc[found.index]
    later = waves.loc[found.index]
    assert len(found) == 400
    assert_allclose(found[["base_ilr1", "base_ilr2"]], mc.simplex.ilr(first[ABC]))
    assert_allclose(found[["change_ilr1", "change_ilr2"]], mc.simplex.ilr(later[ABC] / first[ABC]))
    assert_allclose(found["y_change"], later["y"] - first["y"])


@pytest.mark.parametrize("terms", ["change_ilr", "base_ilr + change_ilr"])
def test_moves_start_from_the_later_waves_amounts(waves, terms):
    comp = mc.change(mc.complr(waves, ABC, "ID", time="Time"))
    m = fit(f"y_change ~ {terms} + (1|ID)", comp)
    assert_recovers(m, {"change_ilr1": 1, "change_ilr2": -0.5})
    later = mc.simplex.ilr(waves.query("Time > 1")[ABC]).mean(0)
    moved = mc.simplex.ilr(mc.simplex.ilr_inverse(later, total=1440) + np.array([-30, 0, 30]))
    found = mc.substitution(m, 30).draws.sel(from_part="a", to_part="c").to_numpy().ravel()
    assert_allclose(found, draws_of(m, "change_ilr1", "change_ilr2") @ (moved - later))
    assert (mc.substitution(m, 30).summary()["supported"] == 1).all()
    assert_allclose(m.predict(comp).draws, m.predict().draws)


def test_named_waves_dates_and_several_days_a_wave(waves):
    two = waves.query("Time < 3")
    expected = mc.change(mc.complr(two, ABC, "ID"), "Time").data["change_ilr1"]
    named = mc.complr(two.assign(Time=two["Time"].map({1: "pre", 2: "post"})), ABC, "ID")
    dated = mc.complr(
        two.assign(Time=pd.to_datetime(two["ID"] + 90 * two["Time"], unit="D")), ABC, "ID"
    )
    days = mc.complr(pd.concat([two.assign(y=two["y"] + k) for k in (-1, 1)]), ABC, "ID")
    for comp, baseline in [(named, "pre"), (dated, None), (days, None)]:
        found = mc.change(comp, "Time", baseline).data
        assert_allclose(found["change_ilr1"], expected)
        assert_allclose(found["y"], two.query("Time == 2")["y"])
    with pytest.raises(mc.DataError, match="baseline="):
        mc.change(named, "Time")


def test_a_missed_baseline_is_not_replaced_by_a_later_wave(waves):
    with pytest.warns(mc.DataWarning, match="Left out 1 of 200"):
        assert 1 not in mc.change(mc.complr(waves[1:], ABC, "ID"), "Time").data["ID"].to_numpy()


def test_it_is_saved_scored_and_reported(waves, tmp_path):
    comp = mc.change(mc.complr(waves.query("Time < 3"), ABC, "ID"), "Time")
    m = fit("y ~ y_base + base_ilr + change_ilr", comp)
    m.save(tmp_path / "fit.nc")
    again = mc.load(tmp_path / "fit.nc")
    for name in ("base", "change"):
        assert_allclose(
            *(mc.substitution(own, 5, "clustermean", composition=name).values for own in (m, again))
        )
    assert mc.loo(again).p == pytest.approx(7, abs=2)
    mc.report(again, tmp_path / "report.html")
    assert "between the baseline and a later wave" in (tmp_path / "report.html").read_text()
