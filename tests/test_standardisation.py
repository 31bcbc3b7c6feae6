"""Who is averaged over, which mean is meant, and where the data end."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.simplex import closure, ilr, ilr_inverse
from tests.support import PARTS, WEARABLE_PARTS, assert_same, draws_of, fit, shared_csv, short_fit

W = [f"wilr{k}" for k in range(1, 5)]
B = [f"bilr{k}" for k in range(1, 5)]


def one(result, **key):
    return result.draws.sel(from_part="SB", to_part="MVPA", **key).to_numpy().ravel()


def texts(figure):
    return " ".join(text.get_text() for text in figure.findobj(plt.Text))


@pytest.mark.parametrize("weights", [None, "w"])
def test_means_average_predictions_within_and_then_over_clusters(days, weights):
    days = days.assign(w=1 + days["ID"] % 4).query("ID < 15 or Time < 5")
    comp = mc.complr(days, PARTS, "ID")
    m = short_fit(
        "I(Stress > 4) ~ wilr + Female + Age + (1|ID)", comp, "bernoulli", weights=weights
    )
    share = (days["w"] if weights else 1) / days.groupby("ID")["ID"].transform("size")
    for female, found in enumerate(mc.marginal_means(m, "Female").values):
        rows = m.predict(days.assign(Female=female), group_effects="integrate").draws
        assert_allclose(found, np.average(rows, 2, share).ravel(), atol=1e-5)
    typical = draws_of(m, "Intercept", "Age") @ [1, np.average(days["Age"], weights=share)]
    assert_allclose(
        mc.marginal_means(m, "Female", ref="grandmean").values[0], special.expit(typical)
    )


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.DataWarning")
def test_fitbit_steps_average_what_the_people_do():
    days = shared_csv("data/fitbit_daily.csv").dropna(subset=WEARABLE_PARTS)
    days = mc.impute(days, WEARABLE_PARTS, 1)
    m = fit("steps ~ bilr + wilr + (1|id)", mc.complr(days, WEARABLE_PARTS, "id", 1440))
    mean = mc.marginal_means(m).summary().iloc[0]
    assert mean["mean"] == pytest.approx(days.groupby("id")["steps"].mean().mean(), rel=0.02)


def test_nhanes_risks_are_the_adjusted_ones():
    adults = shared_csv("data/nhanes_mortality.csv").query("mvpa > 0")
    comp = mc.complr(adults, ["sedentary", "light", "mvpa"], total=1)
    risks = mc.marginal_means(fit("yr5_mort ~ ilr + Age + Gender", comp, "bernoulli"), "Gender")
    best = sm.Logit.from_formula("yr5_mort ~ ilr1 + ilr2 + Age + Gender", comp.data).fit(disp=0)
    expected = [best.predict(comp.data.assign(Gender=g)).mean() for g in ("Female", "Male")]
    assert_allclose(risks.summary()["mean"], expected, atol=0.002)


@pytest.fixture(scope="module")
def skewed():
    rng = np.random.default_rng(0)
    person = np.arange(900) // 6
    x = rng.gamma(2, size=900)
    logs = np.log([700, 600, 12]) + rng.normal(0, [0.1, 0.2, 1.1], (900, 3))
    logs += rng.normal(0, [0.1, 0.1, 0.7], (150, 3))[person] + np.outer(x - 2, [0, 0, 0.3])
    data = pd.DataFrame(closure(np.exp(logs), 1440), columns=list("abc"))
    return mc.complr(data.assign(id=person, x=x), list("abc"), "id")


@pytest.mark.parametrize(
    ("family", "own"),
    [("gaussian", "geometric"), ("sgb", "geometric"), ("dirichlet", "arithmetic")],
)
def test_both_means_of_a_composition_are_those_of_new_data(skewed, family, own):
    m = short_fit("ilr ~ x + (1|id)", skewed, family)
    new = m.predict(kind="predictive", group_effects="integrate", random_seed=0).draws.to_numpy()
    expected = {
        "arithmetic": new.mean((0, 1, 2)),
        "geometric": closure(np.exp(np.log(new).mean((0, 1, 2))), 1440),
    }
    for kind, amounts in expected.items():
        means = mc.marginal_means(m, mean=kind)
        assert_allclose(means.summary()["mean"], amounts, rtol=0.025)
        shown = [
            repr(means),
            means.table().to_string(),
            means.summary().to_string(),
            texts(means.plot()),
        ]
        assert all(kind in text.lower() for text in shown)
    assert f"in {own} mean minutes" in repr(mc.marginal_means(m, "x").contrasts())
    assert own in repr(m.predict()).lower()
    if family == "gaussian":
        assert_allclose(expected["arithmetic"], skewed.data[list("abc")].mean(), rtol=0.1)


def test_category_probabilities_are_integrated_over_the_groups(days):
    days["level"] = pd.cut(days["Stress"], [-1, 3, 5, 10], labels=list("abc"))
    m = short_fit("level ~ Age + (1|ID)", days, "categorical")
    rows = m.predict(group_effects="integrate").draws.mean("row").to_numpy().reshape(-1, 3)
    assert_allclose(mc.marginal_means(m, weight="proportional").values.T, rows, atol=1e-3)


def test_a_population_mean_from_very_few_groups_is_flagged():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(90) % 3, "x": rng.normal(size=90)})
    m = short_fit("y ~ x + (1|g)", data.assign(y=rng.poisson(np.exp(data["g"]))), "poisson")
    with pytest.warns(mc.ConvergenceWarning, match='too few groups.*group_effects="zero"'):
        mc.marginal_means(m)
    assert mc.marginal_means(m, group_effects="zero").summary()["lower"][0] > 0


@pytest.mark.parametrize(
    ("left", "undo"),
    [
        ("log(y)", np.exp),
        ("log10(y)", lambda z: 10**z),
        ("log(y + 1)", np.expm1),
        ("sqrt(y)", np.square),
        ("I(100 * log(y))", lambda z: np.exp(z / 100)),
    ],
)
def test_a_ratio_is_of_the_outcome_and_not_of_its_transform(days, left, undo):
    comp = mc.complr(days.assign(y=np.exp(4 + days["Stress"] / 5)), PARTS, "ID")
    m = short_fit(f"{left} ~ wilr + Female + (1|ID)", comp)
    before = mc.marginal_means(m, ref="grandmean").values[0]
    ratio = mc.substitution(m, 10, contrast="ratio")
    assert_allclose(one(ratio), undo(before + one(mc.substitution(m, 10))) / undo(before))
    assert ratio.quantity == "Ratio of y"
    means = mc.marginal_means(m, "Female")
    assert_allclose(
        means.contrasts(contrast="ratio").values[0], np.divide(*undo(means.values[::-1]))
    )


@pytest.fixture
def unequal(days):
    """Women move twice as much, and everyone more at weekends."""
    days = days.assign(weekend=days["Time"] % 7 < 2, arm=np.where(days["ID"] % 5, "usual", "new"))
    days["MVPA"] *= (1 + days["Female"]) * (1 + days["weekend"])
    days[PARTS] = closure(days[PARTS], 1440)
    return days


def moved(start, delta=10):
    return ilr(start + np.array([0, 0, delta, 0, -delta])) - ilr(start)


def test_subgroups_start_from_their_own_composition(unequal):
    m = short_fit(
        "Stress ~ bilr + wilr + Female + weekend + (1|ID)", mc.complr(unequal, PARTS, "ID")
    )
    for name in ("Female", "weekend"):
        result = mc.substitution(m, 10, by=name)
        for (_, rows), value in zip(unequal.groupby(name), result.keys[name].unique(), strict=True):
            start = ilr_inverse(ilr(rows.groupby("ID")[PARTS].mean()).mean(0), total=1440)
            assert_allclose(
                one(result, level="within", **{name: value}), draws_of(m, *W) @ moved(start)
            )
    own = mc.substitution(m, 10, "clustermean", by="Female")
    women = unequal.query("Female == 1").groupby("ID")[PARTS].mean().to_numpy()
    assert_allclose(one(own, level="between", Female=1), draws_of(m, *B) @ moved(women).mean(0))
    pooled = mc.substitution(m, 10, at={"Female": [0, 1]})
    assert_allclose(one(pooled, Female=1), one(mc.substitution(m, 10)))
    assert all(
        "pooled" in text
        for text in (pooled.table().to_string(), repr(pooled), texts(pooled.plot("MVPA")))
    )
    assert "pooled" not in own.table().to_string()
    with pytest.raises(mc.Error, match="no column 'Age'.*Add it to the formula"):
        mc.substitution(m, 10, by="Age")


def test_factor_levels_can_count_equally(unequal):
    m = short_fit("Stress ~ wilr * arm + (1|ID)", mc.complr(unequal, PARTS, "ID"))
    each = mc.substitution(m, 10, at={"arm": ["new", "usual"]})
    average = (one(each, arm="new") + one(each, arm="usual")) / 2
    assert_allclose(one(mc.substitution(m, 10, factors="equal")), average)
    assert_allclose(
        mc.marginal_means(m, factors="equal").values[0], mc.marginal_means(m, "arm").values.mean(0)
    )


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.FeasibilityWarning")
def test_moves_beyond_the_data_are_marked(example_fit):
    result = mc.substitution(example_fit, [10, 300])
    summary = result.summary().query("from_part == 'SB' and to_part == 'MVPA'")
    assert summary[["feasible", "supported"]].to_numpy().tolist() == [[1, 1], [1, 0]] * 2
    assert "†" in result.table(300).loc[("between", "MVPA"), "SB"]
    assert "†" not in result.table(10).to_string()
    assert "Observed range" in texts(result.plot("MVPA"))
    assert "range of the data" in texts(result.plot(kind="heatmap"))
    assert "range of the data" in texts(
        mc.reallocate(example_fit, {"far": {"SB": -300, "MVPA": 300}}).plot()
    )
    strange = dict(zip(PARTS, [100, 400, 400, 140, 400], strict=True))
    assert mc.substitution(example_fit, 1, strange).summary()["supported"].eq(0).all()


def test_supported_is_the_share_inside_the_optimums_region(example_fit):
    days = mc.datasets.load("sleep_wake")
    people = days.groupby("ID")[PARTS].mean().to_numpy()
    after = people + np.array([0, 0, 40, 0, -40])
    centre, precision = ilr(people).mean(0), np.linalg.inv(np.cov(ilr(people).T))
    before, now = (
        np.einsum("ni,ij,nj->n", z, precision, z)
        for z in (ilr(people) - centre, ilr(after) - centre)
    )
    inside = (np.sqrt(now) <= np.quantile(np.sqrt(before), 0.95)) & (
        (after >= people.min(0)) & (after <= people.max(0))
    ).all(1)
    with pytest.warns(mc.FeasibilityWarning):
        summary = mc.substitution(example_fit, 40, "clustermean", "between").summary()
    found = summary.query("from_part == 'SB' and to_part == 'MVPA'")["supported"].item()
    assert found == pytest.approx(inside.mean())
    assert 0.5 < found < 0.94


@pytest.mark.filterwarnings("ignore:Dropped")
def test_equivalent_lagged_models_answer_alike(days):
    days["y"] = days["Stress"] + 3 * np.log(days["MVPA"]).groupby(days["ID"]).shift()
    lagged = mc.lag(mc.complr(days, PARTS, "ID"), "wilr", "Time")
    whole, split = (
        fit(f"y ~ bilr + wilr + {term} + (1|ID)", lagged) for term in ("lag1_ilr", "lag1_wilr")
    )
    for ask in (lambda m: mc.substitution(m, 10), mc.pivot_coord, mc.marginal_means):
        assert_same(ask(whole).summary(), ask(split).summary())
    strangers = lagged.data.dropna()[:30].assign(ID=lambda d: d["ID"] + 900)
    for new in (strangers, strangers.drop(columns="ID")):
        assert_same(*(m.predict(new, group_effects="zero").summary() for m in (whole, split)))


def test_a_cluster_counts_once_for_covariates_too():
    people = pd.DataFrame({"ID": range(60), "sex": ["f", "m"] * 30})
    data = people.loc[people.index.repeat([3, 30] * 30)].reset_index(drop=True)
    rng = np.random.default_rng(0)
    data[["a", "b"]] = rng.dirichlet([20, 20], len(data))
    data["y"] = rng.normal(np.log(data["a"] / data["b"]) * (data["sex"] == "f"), 0.1)
    m = fit("y ~ wilr*sex + (1|ID)", mc.complr(data, ["a", "b"], "ID"))
    own = mc.substitution(m, 0.1, at={"sex": ["f", "m"]}).draws
    assert_allclose(mc.substitution(m, 0.1).draws, own.mean("sex"), atol=1e-10)


def test_a_ratio_on_the_link_scale_is_the_odds_ratio():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"sex": ["f", "m"] * 200, "y": rng.binomial(1, [0.1, 0.2] * 200)})
    m = fit("y ~ sex", data, "bernoulli")
    ratio = mc.marginal_means(m, "sex", scale="link").contrasts(contrast="ratio")
    assert ratio.quantity == "Ratio of odds by sex"
    assert_allclose(ratio.draws.squeeze(), np.exp(m.draws.sel(parameter="sex[m]")))


def test_weights_do_not_move_the_supported_region():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.dirichlet([30, 20, 2], 600), columns=list("abc"))
    data = data.assign(y=rng.normal(size=600), w=1 + 9 * (data["c"] > 0.06))
    m = fit("y ~ ilr", mc.complr(data, list("abc")), weights="w")
    staying = mc.substitution(m, 1e-14, ref="clustermean").summary()["supported"]
    logs = np.log(data[["a", "b"]].div(data["c"], axis=0))
    logs -= logs.mean()
    distances = (logs @ np.linalg.inv(logs.cov()) * logs.to_numpy()).sum(axis=1)
    inside = np.average(distances <= distances.quantile(0.95), weights=data["w"])
    assert_allclose(staying, inside, atol=0.005)


def test_a_group_term_alone_makes_clusters_count_once(days):
    uneven = days[(days["Age"] > 40) | (days["Time"] <= 2)]
    m = short_fit("Stress ~ Age + (1|ID)", uneven)
    age = uneven.groupby("ID")["Age"].first().mean()
    expected = draws_of(m, "Intercept", "Age") @ [1, age]
    assert_allclose(mc.marginal_means(m, ref="grandmean").draws.to_numpy().ravel(), expected)
    assert mc.marginal_means(m, "Age").summary()["Age"][1] == pytest.approx(age)
