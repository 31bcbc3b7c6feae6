"""Predictors with true zeros, by level; and compositions of fewer parts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import PARTS, assert_recovers, draws_of, short_fit

pytestmark = pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.FeasibilityWarning")
DAY = ["sit", "walk", "run"]


def runners():
    """A third never run, and the others on some days. Ids are text that looks like numbers."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(90), rng.integers(3, 10, 90))
    logs = np.log([600, 300, 40]) + rng.normal(0, 0.3, (90, 3))[person]
    amounts = np.exp(logs + rng.normal(0, 0.3, logs.shape))
    amounts[:, 2] *= rng.random(len(person)) < (rng.random(90) * (np.arange(90) % 3 > 0))[person]
    data = pd.DataFrame(mc.simplex.closure(amounts + 1e-300, 960).round(9), columns=DAY)
    return data.assign(id=[f"{k:03}" for k in person], y=rng.normal(rng.normal(size=90)[person]))


DATA = runners()


def test_shares_by_level_are_cluster_means_and_departures(tmp_path):
    data = DATA.assign(y=DATA["y"].mask(DATA.index % 7 == 0))
    with pytest.warns(mc.DataWarning, match="Dropped"):
        m = unsampled("y ~ shares(sit, walk, run, by=id) + (1|id)", data)
    between, within = (
        draws_of(m, *(f"{x}(shares[{p}])" for p in DAY)) for x in ("between", "within")
    )
    assert_allclose([between.sum(1), within.sum(1)], 0, atol=1e-12)
    means = (data[DAY] / 960).groupby(data["id"]).transform("mean")
    eta = (
        draws_of(m, "Intercept")
        + between @ means.T.values
        + within @ (data[DAY] / 960 - means).T.values
    )
    assert_allclose(m.predict(group_effects="zero").draws[0], eta[:, data["y"].notna()])

    m.save(tmp_path / "fit.nc")
    m = mc.load(tmp_path / "fit.nc")
    assert_allclose(m.predict(data[1:2], group_effects="zero").draws[0], eta[:, 1:2])
    strangers = data.assign(id=data["id"] + "b")
    assert_allclose(m.predict(strangers, group_effects="zero").draws[0], eta)
    for ref in ("grandmean", "clustermean"):
        moves = mc.substitution(m, 30, ref).draws.sel(from_part="sit", to_part="run").squeeze()
        assert_allclose(moves.T, np.array([between, within]) @ [-30 / 960, 0, 30 / 960])
    slopes = mc.share_effects(m, "sit").draws.sel(part="run").squeeze()
    assert_allclose(slopes.T, np.array([between, within]) @ [-1, 0, 1])
    back = mc.substitution(m, 1e-3, "clustermean").summary().query("from_part == 'run'")
    assert_allclose(back["feasible"], (m.data.groupby("id")["run"].max() > 0).mean())
    assert mc.plot_shares(m, level="within")


def test_two_parts_recover_occurrence_and_ratio():
    runs = DATA["run"] > 0
    ratio = np.log(DATA["run"].where(runs) / DATA["sit"])
    usual = np.log(DATA["run"].where(runs) / np.sqrt(DATA["sit"] * DATA["walk"])).mean()
    absent = usual + np.log(DATA["walk"] / DATA["sit"]) / 2
    data = DATA.assign(y=0.3 * DATA["y"] - 1.0 * runs - 0.8 * ratio.fillna(absent))
    m = short_fit("y ~ two_part(sit, walk, run) + (1|id)", data)
    assert_recovers(m, {"occurs[run]": -1, "log[run]": -0.8, "log[sit]": 0.8, "log[walk]": 0})


@pytest.mark.parametrize("by", ["", ", by=id"])
def test_substitution_in_two_parts_is_a_difference_of_predictions(by, tmp_path):
    m = unsampled(f"y ~ two_part(sit, walk, run{by}) + (1|id)", DATA)
    for amounts in ([600, 360, 0], [600, 350, 10]):
        start = pd.DataFrame([amounts], columns=DAY)
        result = mc.reallocate(m, {"more": {"sit": -20, "run": 20}}, start.iloc[0])
        pair = pd.concat([start, start.add([-20, 0, 20])], ignore_index=True)
        # Without an id each row is its own mean, and with one they share theirs.
        for values, rows in zip(result.values, (pair, pair.assign(id="000")), strict=False):
            assert_allclose(
                values, m.predict(rows, group_effects="zero").draws[0].diff("row")[:, 0]
            )
    moves = mc.substitution(m, 5).summary().set_index(["from_part", "to_part"])
    assert (moves.loc["sit", "feasible"] == 1).all()
    assert_allclose(
        moves.loc["run", "feasible"], (DATA["run"] > 0).groupby(DATA["id"]).mean().mean()
    )
    emptied = mc.reallocate(
        m, {"a": {"run": -10, "sit": 10}, "b": {"walk": -350, "sit": 350}}, start.iloc[0]
    )
    assert emptied.summary()["feasible"][:2].tolist() == [1, 0]

    turned = unsampled(f"y ~ two_part(run, sit, walk{by}) + (1|id)", DATA.assign(**DATA[DAY] / 60))
    assert sorted(float(p.args["sigma"]) for p in turned.priors.values()) == pytest.approx(
        sorted(float(p.args["sigma"]) for p in m.priors.values()), rel=0.05
    )
    mc.report(m, tmp_path / "page.html")
    assert "whether they occurred" in (tmp_path / "page.html").read_text()


def test_a_part_that_people_always_or_never_have_has_no_within_occurrence():
    data = DATA.assign(run=(DATA["id"] < "040") * (10 + DATA["run"]))
    names = list(
        mc.build("y ~ two_part(sit, walk, run, by=id) + (1|id)", data)
        .model.design.predictors[0]
        .linear.labels
    )
    assert "between(occurs[run])" in names
    assert "within(occurs[run])" not in names


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("shares(sit, walk, run, by=id)", r"Add \(1\|id\)"),
        ("shares(sit, walk, run, by=who) + (1|id)", "no column 'who'"),
        ("shares(sit, walk, run, by=day) + (1|id/day)", "by=id:day"),
        ("shares(sit, walk, run, by=id:day) + (1|id)", "does not vary within"),
        ("between(sit, id)", "mc.center"),
        ("two_part(odd, even) + (1|id)", "Every part is zero"),
        ("two_part(sit, never) + (1|id)", "under two amounts"),
    ],
)
def test_refusals(right, message):
    data = DATA.assign(day=DATA.groupby("id").cumcount(), odd=DATA.index % 2, never=0)
    with pytest.raises(mc.Error, match=message):
        mc.build(
            f"y ~ {right}",
            data.eval("even = 1 - odd").pipe(lambda x: pd.concat([x, x.eval("y = y + 1")])),
        )


def test_amalgamate_and_subset_are_new_compositions(days, comp):
    before = comp.data.copy()
    coarse = comp.amalgamate({"active": ["LPA", "MVPA"]})
    parts = ["TST", "WAKE", "active", "SB"]
    expected = mc.complr(days.eval("active = LPA + MVPA"), parts, "ID")
    assert coarse.parts == expected.parts
    assert_frame_equal(coarse.data, expected.data, check_dtype=False)
    awake = comp.subset(["MVPA", "LPA", "SB"])
    assert awake.total == pytest.approx(days[list(awake.parts)].sum(axis=1).mean(), rel=1e-3)
    assert_frame_equal(awake.data, mc.complr(days, awake.parts, "ID", 1).data)
    assert_frame_equal(comp.data, before)
    merged = mc.complr(DATA, DAY, "id", zeros="keep").amalgamate({"moving": ["walk", "run"]})
    assert merged.variation().iloc[0, 1] > 0
    for ask, message in [
        (lambda: comp.amalgamate({"a": ["LPA"], "b": ["LPA", "SB"]}), "in both"),
        (lambda: comp.amalgamate({"Age": ["LPA", "SB"]}), "already have"),
        (lambda: comp.amalgamate({"all": PARTS}), "2 to"),
        (lambda: comp.subset(["LPA", "sb"]), "SB"),
    ]:
        with pytest.raises(mc.Error, match=message):
            ask()


def test_bounds_on_sums(comp):
    m = unsampled("Stress ~ bilr + (1|ID)", comp)
    free = mc.optimal_composition(m).composition[["LPA", "MVPA"]].sum()
    usual = comp.mean()[["LPA", "MVPA"]].sum()
    limit = (free + usual) / 2
    bounds = (None, limit) if free > usual else (limit, None)
    best = mc.optimal_composition(m, bounds={("LPA", "MVPA"): bounds})
    assert best.composition[["LPA", "MVPA"]].sum() == pytest.approx(limit, rel=1e-3)
    assert any(text.startswith("LPA + MVPA at its") for text in best.limits)
    sums = best.draws.sel(part=["LPA", "MVPA"]).sum("part")
    assert ((sums - limit) * (free - usual) < 1e-6).all()
    assert_allclose(
        mc.optimal_composition(m, bounds={"LPA + MVPA": bounds}).composition, best.composition
    )
