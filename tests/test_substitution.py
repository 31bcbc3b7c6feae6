from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.simplex import closure, ilr
from tests.internals import unsampled
from tests.support import MOVE, PARTS, assert_agrees, draws_of, fit

FORMULA = "Stress ~ bilr + wilr + (1|ID)"
B, W = ([f"{level}{k}" for k in range(1, 5)] for level in ("bilr", "wilr"))


def one(result, level="within", source="SB", to="MVPA"):
    return result.draws.sel(level=level, from_part=source, to_part=to).to_numpy().ravel()


def grand_mean(days):
    return closure(np.exp(np.log(days.groupby("ID")[PARTS].mean()).mean()), 1440)


def step(kind, start, delta):
    """To MVPA."""
    taken = {"one-to-one": np.eye(5)[4], "one-to-all": np.ones(5), "proportional": start}[kind] * [
        1,
        1,
        0,
        1,
        1,
    ]
    return delta * (np.eye(5)[2] - taken / taken.sum())


@pytest.mark.parametrize(
    ("level", "ref", "kind", "family"),
    list(
        product(
            ["between", "within"],
            ["grandmean", "clustermean", "own"],
            ["one-to-one", "one-to-all", "proportional"],
            ["gaussian", "bernoulli"],
        )
    ),
)
def test_every_combination_matches_a_plain_loop(days, level, ref, kind, family):
    days = days.assign(
        y=(days["Stress"] > 4) * 1,
        day=np.where(days["Time"] % 3 == 0, "rest", "work"),
        t=days["Time"] / 10,
    )
    m = unsampled(
        "y ~ bilr + wilr*day + t + (1 + wilr|ID)", mc.complr(days, PARTS, "ID"), family=family
    )
    inverse, own = (
        expit if family == "bernoulli" else np.asarray,
        np.array([400.0, 60, 40, 340, 600]),
    )
    effects = m.idata["posterior"]["group_effect"][0]

    def outcome(rows, between, within, u):
        once = 1 / rows.groupby("ID")["ID"].transform("size")
        row = [1, np.average(rows["t"], weights=once), *between, *within]
        rest = draws_of(m, "Intercept", "t", *B, *W) @ row + u @ [1, *within]
        work = rest + draws_of(m, "day[work]", *(f"{w}:day[work]" for w in W)) @ [1, *within]
        share = np.average(rows["day"] == "work", weights=once)
        return share * inverse(work) + (1 - share) * inverse(rest)

    units = [(days, own if ref == "own" else grand_mean(days), np.zeros((20, 5)))]
    if ref == "clustermean":
        units = [
            (rows, rows[PARTS].mean().to_numpy(), effects.sel(group_effect_level=str(i)).to_numpy())
            for i, rows in days.groupby("ID")
        ]
    differences = []
    for rows, start, u in units:
        before, after = ilr(start), ilr(start + step(kind, start, 7.5))
        moved = (after, np.zeros(4)) if level == "between" else (before, after - before)
        differences.append(outcome(rows, *moved, u) - outcome(rows, before, np.zeros(4), u))
    result = mc.substitution(
        m, 7.5, dict(zip(PARTS, own, strict=True)) if ref == "own" else ref, level, kind
    )
    assert_allclose(
        one(result, level, "SB" if kind == "one-to-one" else "remaining"),
        np.mean(differences, axis=0),
        atol=1e-12,
    )


@pytest.mark.parametrize("idvar", ["ID", None])
def test_aggregate_substitution(days, idvar):
    m = unsampled("Stress ~ ilr + (1|ID)", mc.complr(days, PARTS, idvar))
    starts = (days.groupby("ID")[PARTS].mean() if idvar else days[PARTS]).to_numpy()
    shift = (ilr(starts + np.array([0, 0, 1, 0, -1])) - ilr(starts)).mean(0)
    assert_allclose(
        one(mc.substitution(m, 1, "clustermean"), "aggregate"),
        draws_of(m, "ilr1", "ilr2", "ilr3", "ilr4") @ shift,
    )
    with pytest.raises(mc.Error, match="no 'within' level"):
        mc.substitution(m, 1, level="within")


@pytest.mark.parametrize("unit", [60, 1440])
def test_units_do_not_matter(days, comp, unit):
    rescaled = mc.complr(days.assign(**{part: days[part] / unit for part in PARTS}), PARTS, "ID")
    minutes, other = (
        mc.substitution(unsampled(FORMULA, comp), 14.4),
        mc.substitution(unsampled(FORMULA, rescaled), 14.4 / unit),
    )
    assert_allclose(other.values, minutes.values, atol=1e-12)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_zero_tiny_and_negative_deltas(comp, family):
    m = unsampled("Stress ~ bilr + wilr + (1 + wilr|ID)", comp, family=family)
    assert (
        mc.substitution(m, 0, "clustermean").summary()[["mean", "sd", "lower", "upper"]] == 0
    ).all(axis=None)
    assert 0 < np.abs(mc.substitution(m, 1e-5, "clustermean").values).max() < 1e-5
    assert_allclose(one(mc.substitution(m, -5)), one(mc.substitution(m, 5), source="MVPA", to="SB"))


def test_one_person_who_cannot_move_blocks_nobody(days):
    days = days.astype(dict.fromkeys(PARTS, float))
    days.loc[days["ID"] == 1, "MVPA"] = 0.8
    m = unsampled(FORMULA, mc.complr(days, PARTS, "ID", 1440, rescale=True))
    with pytest.warns(mc.FeasibilityWarning) as caught:
        result = mc.substitution(m, 10, "clustermean")
    summary = result.summary()
    assert len(caught) == 1
    assert_allclose(summary["feasible"], np.where(summary["from_part"] == "MVPA", 39 / 40, 1))
    others = days[days["ID"] > 1].groupby("ID")[PARTS].mean().to_numpy()
    shift = (ilr(others + np.array([0, 0, -10, 0, 10])) - ilr(others)).mean(0)
    assert_allclose(one(result, source="MVPA", to="SB"), draws_of(m, *W) @ shift)
    assert "% feasible" in result.table().loc[("within", "SB"), "MVPA"]


def test_emptying_a_part_is_impossible(comp):
    with pytest.warns(mc.FeasibilityWarning):
        result = mc.substitution(
            unsampled(FORMULA, comp), 40, dict(zip(PARTS, [400, 60, 40, 340, 600], strict=True))
        )
    summary = result.summary()
    assert (summary["mean"].isna() == (summary["from_part"] == "MVPA")).all()
    assert (summary["mean"].isna() == (summary["feasible"] == 0)).all()
    assert result.table().loc[("between", "TST"), "MVPA"] == "impossible"


def test_order_and_partition_do_not_matter(days, comp):
    other = mc.complr(days, PARTS[::-1], "ID", sbp=[["TST", ["SB", "WAKE"]], ["LPA", "MVPA"]])
    first, second = fit(FORMULA, comp), fit(FORMULA, other)
    assert_agrees(
        mc.substitution(second, 10).summary(), mc.substitution(first, 10).summary(), MOVE, 0.1
    )
    assert_agrees(
        mc.pivot_coord(second).summary(), mc.pivot_coord(first).summary(), ["level", "part"], 0.1
    )


@pytest.mark.parametrize(
    "parts", [["PA", "MVPA"], ["PA", "MVPA", "LPA", "light PA", "Größe", *"abcdefg"]]
)
def test_pivots_are_a_rotation_for_any_parts(parts):
    rng, size = np.random.default_rng(0), len(parts)
    frame = pd.DataFrame(rng.dirichlet([9] * size, 200), columns=parts).assign(
        y=rng.normal(size=200), id=np.arange(200) // 5
    )
    m = unsampled("y ~ bilr + wilr + (1|id)", mc.complr(frame, parts, "id"))
    clr = (
        draws_of(m, *(f"bilr{k}" for k in range(1, size)))
        @ mc.simplex.basis(mc.simplex.pivot_partition(size)).T
    )
    pivots = mc.pivot_coord(m).draws.sel(level="between", chain=0)
    assert list(pivots["part"]) == parts
    assert_allclose(pivots, clr * np.sqrt(size / (size - 1)), atol=1e-9)
    assert list(mc.substitution(m, 0.001).table().columns) == parts


def test_moderated_effects(days):
    days["group"] = np.where(days["Female"], "Group A", "Group B")
    m = unsampled("Stress ~ wilr*group + wilr1:Age", mc.complr(days, PARTS, "ID"))
    pivots = (
        mc.pivot_coord(m, at={"group": ["Group A", "Group B"], "Age": 30})
        .draws.sel(part="TST")
        .squeeze()
    )
    assert_allclose(
        pivots.T,
        [[1, 30, 0], [1, 30, 1]] @ draws_of(m, "wilr1", "wilr1:Age", "wilr1:group[Group B]").T,
        atol=1e-8,
    )
    assert mc.substitution(m, 5, at={"group": ["Group A", "Group B"]}).table().index[5] == (
        "within",
        "Group B",
        "TST",
    )
    with pytest.raises(mc.Error, match="no level 'Group C'"):
        mc.substitution(m, 5, at={"group": "Group C"})


def test_ratios_and_standardised_differences(comp):
    m = unsampled("I(Stress > 4) ~ bilr + wilr + (1|ID)", comp, family="bernoulli")
    base, link = (
        mc.marginal_means(m, ref="grandmean").values[0],
        one(mc.substitution(m, 10, scale="link")),
    )
    moved = expit(np.log(base / (1 - base)) + link)
    assert_allclose(one(mc.substitution(m, 10, contrast="ratio")), moved / base)
    assert_allclose(one(mc.substitution(m, 10, contrast="odds_ratio")), np.exp(link))
    assert_allclose(one(mc.substitution(m, 10, scale="link", contrast="ratio")), np.exp(link))
    assert_allclose(
        one(mc.substitution(m, 10, standardize=True)),
        (moved - base) / (comp.data["Stress"] > 4).std(),
    )
    weibull = unsampled("Age ~ wilr + (0|ID)", comp, family="weibull")
    expected = np.exp(
        -draws_of(weibull, "alpha")[:, 0] * one(mc.substitution(weibull, 10, scale="link"))
    )
    assert_allclose(one(mc.substitution(weibull, 10, contrast="hazard_ratio")), expected)


@pytest.mark.parametrize(
    ("outcome", "family"),
    [
        *(
            ("Stress", name)
            for name in (
                "t",
                "hurdle_lognormal",
                "poisson",
                "negativebinomial",
                "zero_inflated_poisson",
                "zero_inflated_negativebinomial",
                "cumulative",
                "categorical",
            )
        ),
        *(
            ("Age", name)
            for name in ("lognormal", "gamma", "gamma_constant_rate", "weibull", "cox")
        ),
        ("I(Age / 100)", "beta"),
        ("p(Stress, 10)", "binomial"),
        ("c(Stress, Age)", "gaussian"),
    ],
)
def test_substitution_is_a_difference_of_predictions_in_every_family(comp, outcome, family):
    m = unsampled(f"{outcome} ~ ilr + (1|Time) + (0|ID)", comp, family=family)
    start = pd.Series([400.0, 60, 40, 340, 600], PARTS)
    predicted = m.predict(pd.DataFrame([start, start + np.array([0, 0, 10, 0, -10])])).draws
    assert_allclose(
        one(mc.substitution(m, 10, start), "aggregate"),
        predicted.diff("row").to_numpy().ravel(),
        atol=1e-12,
    )


def test_several_compositions_and_one_as_the_outcome(days):
    comp = mc.complr(
        days, {"bed": PARTS[:2], "up": PARTS[2:]}, "ID", {"bed": 480, "up": 960}, rescale=True
    )
    m = unsampled("Stress ~ bed_wilr + up_bilr + up_wilr + (0|ID)", comp)
    with pytest.raises(mc.Error, match="'bed', 'up'"):
        mc.substitution(m, 5)
    start = comp.mean(composition="up").to_numpy()
    shift = ilr(start + np.array([5, 0, -5])) - ilr(start)
    assert_allclose(
        one(mc.substitution(m, 5, composition="up")), draws_of(m, "up_wilr1", "up_wilr2") @ shift
    )
    summary = mc.substitution(unsampled("up_ilr ~ bed_bilr + bed_wilr + (1|ID)", comp), 5).summary()
    assert list(summary["outcome"].unique()) == PARTS[2:]
    assert_allclose(summary.groupby(MOVE)["mean"].sum(), 0, atol=1e-9)


def test_reallocate(comp, days):
    m, start = unsampled(FORMULA, comp), grand_mean(days)
    result = mc.reallocate(m, {"walk more": {"SB": -40, "LPA": 30, "MVPA": 10}}, level="within")
    assert_allclose(
        result.values[0],
        draws_of(m, *W) @ (ilr(start + np.array([0, 0, 10, 30, -40])) - ilr(start)),
    )
    with pytest.raises(mc.Error, match="adds up to -10"):
        mc.reallocate(m, {"uneven": {"SB": -40, "LPA": 30}})


def test_proportional_weights_count_rows(comp):
    m = unsampled(FORMULA, comp)
    start = mc.simplex.ilr_inverse(comp.data[B].mean(), total=1440)
    assert_allclose(
        mc.substitution(m, 5, weight="proportional").values,
        mc.substitution(m, 5, dict(zip(PARTS, start, strict=True))).values,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delta": []}, "deltas"),
        ({"delta": np.nan}, "finite"),
        ({"delta": range(10**12)}, "10,000"),
        ({"ref": "mean"}, "grandmean"),
        ({"ref": {"TST": 1440}}, "lacks"),
        ({"ref": dict.fromkeys(PARTS, 4.8)}, "adds up to 24"),
        ({"at": {"bilr1": 0}}, "not a covariate"),
        ({"contrast": "odds_ratio"}, "probabilities"),
    ],
)
def test_bad_arguments(comp, arguments, message):
    with pytest.raises(mc.Error, match=message):
        mc.substitution(unsampled(FORMULA, comp), **{"delta": 5} | arguments)


def test_table_cells_are_the_summarys_rows(example_fit):
    result = mc.substitution(example_fit, [5, 10])
    row = result.summary().set_index(MOVE).loc[("within", "SB", "MVPA", 10)]
    table = result.table(10, digits=2, labels={"SB": "Sitting"})
    assert (
        table.loc[("within", "MVPA"), "Sitting"]
        == f"{row['mean']:.2f} [{row['lower']:.2f}, {row['upper']:.2f}]*"
    )
    assert table.loc[("between", "TST"), "TST"] == "–"
    with pytest.raises(mc.Error, match="5.0, 10.0"):
        result.table(7)
