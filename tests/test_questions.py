"""Contrasts, hypotheses, joint tests and E-values; and tables for a paper."""

import docx
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import PARTS, draws_of, short_fit


def test_contrasts_along_any_column(comp):
    m = unsampled("Stress ~ (bilr + wilr) * Female + (1|ID)", comp, family="poisson")
    moves = mc.substitution(m, [5, 10], by="Female")
    levels = moves.contrasts("level")
    expected = moves.draws.sel(level="within") - moves.draws.sel(level="between")
    assert_allclose(levels.draws.sel(contrast="within - between"), expected)
    assert levels.table(10).shape == (10, 5)
    twice = levels.contrasts("Female")
    assert set(twice.keys["contrast"]) == {"within - between: 1 - 0"}
    assert_allclose(twice.draws.squeeze("contrast"), expected.diff("Female").squeeze("Female"))
    givers = moves.select(level="within", Female=0, delta=5).contrasts("from_part", "SB")
    assert len(givers.keys) == 4 * 3

    ratios = mc.pivot_coord(m, contrast="ratio")
    assert_allclose(ratios.contrasts().values, ratios.values[5:] / ratios.values[:5])
    rows = m.predict(comp.data[:2])
    assert_allclose(rows.contrasts().values[0], rows.draws.diff("row")[0, :, 0])
    for ask, message in [
        (lambda: moves.contrasts("levle"), "'level'"),
        (lambda: moves.contrasts("level", contrast="ratio"), "can be negative"),
        (lambda: moves.select(delta=6), "no delta"),
    ]:
        with pytest.raises(mc.Error, match=message):
            ask()


def test_hypotheses_take_the_summarys_names(days):
    days["arm"] = np.where(days["ID"] % 2, "a - b", "c")
    m = unsampled("Stress ~ arm * Age + log(Time) + (1|ID)", days)
    names = "arm[c]", "Age", "arm[c]:Age", "log(Time)", "sd(Intercept|ID)", "sigma"
    arm, age, both, time, sd, sigma = draws_of(m, *names).T
    asked = {
        "Age + arm[c]:Age": age + both,
        "exp(arm[c] - 2*log(Time))": np.exp(arm - 2 * time),
        "sd(Intercept|ID)^2 / (sd(Intercept|ID)^2 + sigma^2)": sd**2 / (sd**2 + sigma**2),
        "`arm[c]` = Age": arm - age,
        "Age < arm[c]": age - arm,
        "Age > 0 and arm[c] > 0": (age > 0) & (arm > 0),
    }
    found = mc.hypothesis(m, list(asked))
    assert_allclose(found.values, list(asked.values()))
    assert_allclose(
        found.summary()["probability"][4:], [(age < arm).mean(), found.values[5].mean()]
    )
    for text, message in [
        ("age", "Did you mean 'Age'"),
        ("__import__('os')", "names no"),
        ("log(Age)", "undefined"),
    ]:
        with pytest.raises(mc.Error, match=message):
            mc.hypothesis(m, text)


def test_a_joint_test_is_the_f_test_under_any_partition(days):
    days["third"] = (days["Time"] % 3).astype(str)
    comp = mc.complr(days, PARTS)
    least_squares = smf.ols("Stress ~ ilr1 + ilr2 + ilr3 + ilr4 + third", comp.data).fit()
    expected = [
        least_squares.wald_test(np.eye(7)[own], use_f=False, scalar=True).statistic
        for own in (slice(3, 7), slice(1, 3))
    ]
    for parts in (PARTS, PARTS[::-1]):
        m = short_fit("Stress ~ ilr + third", mc.complr(days, parts), draws=2000)
        found = mc.joint_test(m, ["ilr", "third", "ilr + third"]).summary()
        assert found["df"].tolist() == [4, 2, 6]
        assert_allclose(found["chi_square"][:2], expected, rtol=0.1, atol=0.2)
    shares = unsampled("ilr ~ third * Age + shares(Time, Age)", comp, 200)
    assert mc.joint_test(shares, ["Age:third", "shares(Time,Age)"]).summary()["df"].tolist() == [
        8,
        4,
    ]
    with pytest.raises(mc.Error, match="no term 'ilr1'"):
        mc.joint_test(m, "ilr1")


def test_directions_ropes_and_ratios(comp):
    m = unsampled("Stress ~ wilr + Age + (1|ID); psi ~ Female", comp, family="hurdle_poisson")
    age = np.exp(draws_of(m, "Age")[:, 0])
    summary = m.summary(rope=(0.9, 1.1), exponentiate=True)
    expected = [
        age.mean(),
        max((age > 1).mean(), (age < 1).mean()),
        ((age > 0.9) & (age < 1.1)).mean(),
    ]
    assert_allclose(summary.loc["Age", ["mean", "pd", "in_rope"]].astype(float), expected)
    assert summary["exponentiated"].tolist() == [not x.startswith("sd") for x in summary.index]
    slopes = mc.coefficients(m, exponentiate=True).select(parameter="Age")
    assert_allclose(slopes.summary(rope=(0.9, 1.1))[["mean", "pd", "in_rope"]], [expected])
    with pytest.raises(mc.Error, match="differences"):
        unsampled("Stress ~ Age", comp.data).summary(exponentiate=True)


@pytest.mark.parametrize(
    ("quantity", "ratio", "rare", "expected"),
    [
        ("Ratio of risk", 3.9, False, 3.9 + np.sqrt(3.9 * 2.9)),
        ("Ratio of risk", 0.5, False, 2 + np.sqrt(2)),
        ("Odds ratio", 4, False, 2 + np.sqrt(2)),
        ("Odds ratio", 2, True, 2 + np.sqrt(2)),
        ("Hazard ratio", 4, False, (x := 0.75 / (1 - 0.5**0.5)) + np.sqrt(x * (x - 1))),
    ],
)
def test_e_values(quantity, ratio, rare, expected):
    values = np.array([np.full(100, ratio), np.linspace(0.5, 3, 100)])
    found = mc.e_value(mc.Estimates(pd.DataFrame({"x": [0, 1]}), values, 1, quantity, 1.0), rare)
    assert_allclose([found["e_value"][0], *found["e_value_limit"]], [expected, expected, 1])


def test_models_side_by_side_in_word(example_fit, comp, tmp_path):
    other = short_fit("I(Stress * 1000) ~ wilr + Age + (1|ID)", comp)
    table = mc.table({"Stress": example_fit, "=cmd|{ PAGE }\x07": other}, labels={"Age": "<w:p/>"})
    assert table.loc["<w:p/>", "Stress"] == ""
    assert table.loc["Rows"].tolist() == [f"{len(m.data):,}" for m in (example_fit, other)]
    for cell, m in zip(table.loc["wilr1"], (example_fit, other), strict=True):
        row = m.summary().loc["wilr1"]
        assert float(cell.split()[0]) == pytest.approx(row["mean"], abs=row["sd"] / 10)
    assert "." not in table.loc["wilr1"].iloc[1]

    mc.export({"Table 1": table, "Table 2": mc.r2(example_fit)}, tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    cells = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    assert cells[0] == ["Parameter", "Stress", "=cmd|{ PAGE }\ufffd"]
    assert [row[0] for row in cells[1:]] == table.index.tolist()
    assert "fldChar" not in document.element.xml
    notes = [own.text for own in document.paragraphs if own.text.startswith("Estimates with")]
    assert ["*" in note for note in notes] == [True, False]
    assert not any("†" in note for note in notes)


def test_no_negative_zero():
    values = np.random.default_rng(0).normal(size=(1, 1000))
    result = mc.Estimates(pd.DataFrame({"x": ["a"]}), values - values.mean() - 0.001, 1, "y")
    assert result.table().iloc[0, 0].startswith("0.0")


def test_table_one_counts_each_person_once_with_their_weight(days):
    days["w"] = 1 + days["ID"] % 3
    days["Age"] = days["Age"].mask(days["ID"] == 1)
    days["town"] = np.where(days["ID"] % 4, "big", "small")
    comp = mc.complr(days, PARTS, "ID")
    table = mc.table_one(comp, ["Age", "town", "Stress"], "Female", weights="w")
    people = days.groupby("ID").agg(
        {"w": "first", "Female": "first", "town": "first", "Stress": "mean"}
    )
    women = people[people["Female"] == 1]
    own = table["Female = 1"]
    assert own.iloc[0] == str(len(women))
    share = 100 * np.average(women["town"] == "big", weights=women["w"])
    assert own["town, n (%)", "big"] == f"{(women['town'] == 'big').sum()} ({share:.1f})"
    mean = float(own["Stress, mean (SD)", ""].split()[0])
    assert mean == pytest.approx(np.average(women["Stress"], weights=women["w"]), abs=0.051)
    assert table.loc[("Age, mean (SD)", "Missing"), "Overall"] == "1"
    plain = mc.table_one(comp, median="Stress")["Overall"]
    assert_allclose(plain[-5:].astype(float), comp.mean(), atol=0.051)
    assert float(plain.iloc[2].split()[0]) == pytest.approx(people["Stress"].median(), abs=0.051)


def test_chosen_moves_keep_their_cells(example_fit):
    moves = mc.substitution(example_fit, 10)
    whole = moves.table(digits=3)
    for chosen in ({"to_part": "MVPA"}, {"from_part": "SB"}, {"to_part": "LPA", "from_part": "SB"}):
        table = moves.select(**chosen).table(digits=3)
        assert (table != "–").all(axis=None)
        assert table.equals(whole.loc[table.index, table.columns])


def test_a_long_tailed_ratio_is_shown_by_its_median(days):
    days = days.assign(y=days["Stress"] > 4, year=days["Time"] + 60)
    m = short_fit("y ~ Female * year", days, family="bernoulli")
    ratios = np.exp(m.draws.sel(parameter="Female"))
    assert ratios.mean() > 5 * ratios.median()
    shown = m.table(digits=6, exponentiate=True).loc["Female"].item()
    assert float(shown.split()[0]) == pytest.approx(ratios.median().item(), abs=1e-6)
    assert m.summary(exponentiate=True).loc["Female", "median"] == pytest.approx(ratios.median())


def test_tables_of_tests_show_the_tests(example_fit):
    assert list(mc.joint_test(example_fit).table())[1:] == ["chi_square", "df", "p"]
    probability = mc.hypothesis(example_fit, "sigma > 0").table()["probability"]
    assert probability.item() == "1.000"


def test_labelling_twice_does_no_harm(comp, tmp_path):
    labels = {"TST": "Night TST", "Female = 1": "Women"}
    mc.export(mc.table_one(comp, by="Female", labels=labels), tmp_path / "t.csv", labels)
    text = (tmp_path / "t.csv").read_text()
    assert (text.count("Night"), text.count("Women")) == (1, 1)
