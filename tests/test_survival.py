"""Delayed entry, start-stop rows, strata and coefficients that vary with time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import multilevelcoda_pymc as mc
from tests.cohorts import (
    AGE_SCALE,
    SLOPES,
    cohort,
    cox_estimates,
    curvature,
    partial_likelihood,
    split,
    true_risk,
)
from tests.internals import unsampled
from tests.support import (
    ABC,
    assert_matches_study,
    assert_recovers,
    assert_same,
    draws_of,
    fit,
    shared_csv,
    short_fit,
    slope,
)

STRATIFIED = f"{AGE_SCALE} ~ ilr + bmi + strata(sex)"


@pytest.fixture(scope="module")
def people():
    return cohort()


@pytest.fixture(scope="module")
def m(people):
    return fit(STRATIFIED, mc.complr(people, ABC), "cox")


@pytest.fixture(scope="module")
def nhanes():
    adults = shared_csv("data/nhanes_mortality.csv").query("mvpa > 0")
    adults = adults.assign(exit=adults["Age"] + adults["permth_exm"] / 12)
    return mc.complr(adults, ["sedentary", "light", "mvpa"], total=1440, rescale=True)


def follow_up(people):
    return [people[name].to_numpy() for name in ("age", "exit", "died", "sex")]


def test_the_slopes_are_those_of_the_partial_likelihood(people, m):
    expected = cox_estimates(m.data[list(SLOPES)].to_numpy(), *follow_up(people))
    assert_same(m.summary().loc[list(SLOPES)], expected, within=0.15, spread=0.08)


def test_the_baseline_follows_a_hundredfold_rise_and_mixes_as_the_slopes_do(people, m):
    ages = [40, 50, 60, 70, 80, 91]
    found = mc.marginal_means(m, {"sex": ["f", "m"], "age": ages}, time=2).summary()
    true = np.array([true_risk(people.assign(sex=s, age=a), 2).mean() for s in "fm" for a in ages])
    assert true[5] / true[0] > 90
    assert (np.abs(found["mean"] - true) < 2.5 * found["sd"]).all()
    assert (found["sd"] / true).median() < 0.2
    sizes = m.summary()["ess_bulk"]
    assert sizes.min() > 0.5 * sizes[list(SLOPES)].min() > 1000


@pytest.mark.parametrize("family", ["cox", "weibull"])
@pytest.mark.parametrize("right", ["ilr + bmi", "tv(ilr) + strata(sex)"])
def test_start_stop_rows_have_the_slopes_and_risks_of_whole_ones(family, right):
    people = cohort(300, 1)
    rows = split(people).sample(frac=1, random_state=0)
    first, second = (
        short_fit(f"{left} ~ {right}", data, family, draws=1000)
        for left, data in [
            (AGE_SCALE, mc.complr(people, ABC)),
            ("censored(stop, event=died, entry=start)", mc.complr(rows, ABC)),
        ]
    )
    assert "among 300 people (id)" in repr(second)
    assert_same(second.summary().loc[["ilr1", "ilr2"]], first.summary().loc[["ilr1", "ilr2"]])
    assert_same(*(mc.substitution(own, 1, time=5).summary() for own in (second, first)))
    assert len(second.predict(time=5).summary()) == 300


def test_a_covariate_may_change_between_rows():
    rng = np.random.default_rng(2)
    switch = rng.uniform(0, 6, 1500)
    needed = rng.exponential(size=1500) / 0.15
    end = np.minimum(np.where(needed < switch, needed, switch + (needed - switch) / np.exp(0.7)), 8)
    before = pd.DataFrame(
        {"start": 0.0, "stop": np.minimum(switch, end), "ill": 0, "died": end < switch}
    )
    after = pd.DataFrame({"start": switch, "stop": end, "ill": 1, "died": end < 8})[end > switch]
    rows = pd.concat([before, after]).reset_index(names="person")
    for family, sign in [("cox", 1), ("weibull", -1)]:
        assert_recovers(
            fit("censored(stop, event=died, entry=start) ~ ill", rows, family), {"ill": 0.7 * sign}
        )


def test_a_weibull_row_is_scipys_given_survival_to_its_entry():
    people = cohort(100).assign(age=lambda rows: rows["age"] * (rows["id"] % 4 > 0))
    m = short_fit(f"{AGE_SCALE} ~ bmi", people, "weibull", draws=10)
    alpha = draws_of(m, "alpha")
    mean = np.exp(m.predict(kind="linear").draws.to_numpy().reshape(len(alpha), -1))
    ages = stats.weibull_min(alpha, scale=mean / stats.weibull_min(alpha).mean())
    ends = np.where(people["died"], ages.logpdf(people["exit"]), ages.logsf(people["exit"]))
    found = mc.log_likelihood(m)["log_likelihood"]["y"].to_numpy().reshape(mean.shape)
    assert_allclose(found, ends - ages.logsf(people["age"]))


@pytest.mark.parametrize("family", ["cox", "weibull"])
@pytest.mark.parametrize("right", ["bmi", "tv(bmi) + strata(sex)"])
def test_density_risk_mean_and_draws_agree(family, right):
    people = cohort(300)
    m = short_fit(f"{AGE_SCALE} ~ {right}", people, family, draws=2000, chains=1)
    row = people[(people["died"] == 1) & people["age"].between(70, 78)].iloc[:1]
    years = row["years"].item()
    risks = m.predict(row, time=[years - 1e-4, years + 1e-4, 6]).draws[0, :, 0].to_numpy()
    density = np.exp(mc.log_likelihood(m)["log_likelihood"]["y"][0, :, row.index[0]])
    assert_allclose((risks[:, 1] - risks[:, 0]) / 2e-4, density, rtol=1e-4)
    drawn = m.predict(row.iloc[[0] * 10], "predictive", random_seed=0).draws.to_numpy()
    assert drawn.min() > row["age"].item()
    assert (drawn < row["age"].item() + 6).mean() == pytest.approx(risks[:, 2].mean(), abs=0.012)
    restricted = np.minimum(drawn, people["exit"].max()).mean()
    assert m.predict(row).draws.mean().item() == pytest.approx(restricted, abs=0.15)


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_tv_recovers_a_fading_effect(family):
    rng = np.random.default_rng(3)
    x = 50 + 10 * (rng.random(4000) < 0.4)
    shape = np.where(x > 50, 0.9, 1.5)
    lived = 6 * rng.weibull(shape)
    data = pd.DataFrame({"t": np.minimum(lived, 9), "died": lived < 9, "x": x})
    m = fit("censored(t, event=died) ~ tv(x)", data, family)
    times = np.array([0.7, 2, 4, 8])
    found = mc.time_varying(m, times).summary()
    true = (np.log(0.9 / 1.5) - 0.6 * np.log(times / 6)) / 10
    assert (np.abs(found["mean"] - true) < 3 * found["sd"]).all() and found["sd"].max() < 0.02
    assert m.summary().loc["tv(x)", "mean"] == pytest.approx(-0.06, abs=0.02)
    risks = mc.marginal_means(m, "x", time=[1, 8]).summary()["mean"]
    assert_allclose(
        risks, stats.weibull_min.cdf([1, 8, 1, 8], [1.5, 1.5, 0.9, 0.9], scale=6), atol=0.02
    )
    (flagged, *_) = mc.proportional_hazards(
        fit("censored(t, event=died) ~ x", data, family)
    ).summary()["flagged"]
    assert flagged


def test_units_origins_and_orders_do_not_matter():
    people = cohort(500, 4)
    formula = f"{AGE_SCALE} ~ tv(ilr) + tv(bmi) + strata(sex)"
    changed = people[::-1].assign(
        bmi=1000 + people["bmi"] / 50,
        age=365 * people["age"],
        exit=365 * people["exit"],
        sex=people["sex"].map({"f": "z", "m": "y"}),
    )
    first, second = (
        fit(formula, mc.complr(data, parts), "cox")
        for data, parts in [(people, ABC), (changed, ABC[::-1])]
    )
    for contrast in ("difference", "hazard_ratio"):
        a, b = (
            mc.reallocate(m, {"move": {"a": -2, "c": 2}}, time=[unit, 10 * unit], contrast=contrast)
            for m, unit in [(first, 1), (second, 365)]
        )
        assert_same(a.summary(), b.summary(), 0.12, 0.1)
    assert_allclose(
        *(
            mc.time_varying(m).summary().query("term == 'bmi'")["mean"] * k
            for m, k in [(first, 50), (second, 1)]
        ),
        atol=0.25,
    )


def test_several_strata_are_crossed():
    people = cohort(900).assign(old=lambda rows: rows["site"] % 2)
    both = unsampled(f"{AGE_SCALE} ~ bmi + strata(sex) + strata(old)", people, family="cox")
    assert "strata(sex, old)[m, 1]" in both.summary().index
    assert len(mc.marginal_means(both, ["sex", "old"], time=5).summary()) == 4


def test_the_check_is_the_score_test_of_a_slope_on_log_time():
    people = cohort(400, 5)
    m = fit(f"{AGE_SCALE} ~ ilr + strata(sex)", mc.complr(people, ABC), "cox")
    x = m.data[["ilr1", "ilr2"]].to_numpy() - 1.5

    def height(slopes):
        return partial_likelihood(
            slopes, lambda t: np.hstack([x, x * np.log(t / 75)]), *follow_up(people)
        )

    point = np.append(cox_estimates(x, *follow_up(people))["mean"], [0, 0])
    score = slope(height, point)
    information = curvature(height, point)
    tests = [
        score[k] @ np.linalg.solve(information[np.ix_(k, k)], score[k])
        for k in ([0, 1, 2], [0, 1, 3], [0, 1, 2, 3])
    ]
    found = mc.proportional_hazards(m).summary()
    assert found["term"].tolist() == ["ilr1", "ilr2", "ilr"]
    assert_allclose(found["chi_square"], tests, rtol=0.03, atol=0.02)
    assert found["df"].tolist() == [1, 1, 2]
    assert ((found["lower"] * found["upper"] > 0) == found["flagged"])[:2].all()


def test_nhanes_on_the_age_scale(nhanes):
    m = fit("censored(exit, event=mortstat, entry=Age) ~ ilr + BMI + strata(Gender)", nhanes, "cox")
    assert_matches_study(m, "cox_entry")
    flagged = mc.proportional_hazards(m).summary().set_index("term")["flagged"]
    assert flagged["ilr1"] and flagged["ilr"] and not flagged["BMI"]


def test_nhanes_risks(nhanes):
    m = fit("censored(permth_exm, event=mortstat) ~ ilr + Age + Gender", nhanes, "cox")
    found = mc.marginal_means(m, by="Gender", time=[60, 120]).summary()
    both = shared_csv("reference/studies/cox_risk.csv").merge(found.astype({"time": int}))
    assert len(both) == 4
    assert_allclose(both["mean"], both["risk"], atol=0.01)


def test_a_dirichlet_prior_still_goes_on_the_weights(people):
    built = mc.build(
        f"{AGE_SCALE} ~ bmi", people, "cox", priors={"baseline": mc.Prior("Dirichlet", a=2)}
    )
    assert built.pymc_model["baseline"].owner.op.name == "dirichlet"


ROWS = "censored(stop, event=died, entry=start) ~ bmi"


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        (
            ROWS,
            lambda x: x.assign(stop=x["stop"].mask(x.index == 7, x["start"])),
            "at or before the entry start in row 7",
        ),
        (
            ROWS,
            lambda x: x.assign(start=x["start"].mask(x.index == 1, x["start"] - 1)),
            "one id overlap in rows 0, 1",
        ),
        (ROWS, lambda x: x.assign(start=x["start"] - 50), "start is negative in rows"),
        (
            f"{ROWS} + strata(sex)",
            lambda x: x.assign(died=x["died"] * (x["sex"] == "f")),
            "stratum 'm' has no events in rows",
        ),
        (f"{ROWS} + strata(id)", None, "limit is 50"),
        (f"{ROWS} + tv(a):sex", None, "around a whole term"),
        (f"{ROWS} + tv(s(a))", None, "cannot vary with time"),
        (f"{ROWS} + (tv(a)|site)", None, "before the bar"),
        ("censored(stop, event=site, entry=start) ~ bmi", None, "add censor="),
        ("censored(stop, event=sex) ~ bmi", None, "add censor="),
        ("censored(stop, event=died, id=id) ~ bmi", None, "beside entry="),
    ],
)
def test_bad_input_is_named(formula, change, message):
    rows = split(cohort(200))
    with pytest.raises(mc.Error, match=message):
        mc.build(formula, change(rows) if change else rows, "cox")


@pytest.mark.parametrize("right", ["bmi", "strata(sex)", "tv(bmi)"])
@pytest.mark.parametrize(("family", "years"), [("weibull", 0.0), ("cox", -1.0)])
def test_a_time_that_the_family_cannot_have_is_named(people, right, family, years):
    rows = people.assign(years=people["years"].mask(people.index == 3, years))
    with pytest.raises(mc.DataError, match="is not in row 3"):
        mc.build(f"censored(years, event=died) ~ {right}", rows, family)


def test_hazards_need_their_families(people):
    for formula in (f"{AGE_SCALE} ~ bmi", "years ~ tv(bmi)", "years ~ strata(sex)"):
        with pytest.raises(mc.FormulaError, match="cox"):
            mc.build(formula, people, "lognormal")
    with pytest.raises(mc.Error, match="cox or weibull"):
        mc.proportional_hazards(unsampled("years ~ bmi", people))


def test_members_of_a_cluster_may_be_at_risk_together(people):
    m = unsampled(f"{AGE_SCALE} ~ ilr + (1|site)", mc.complr(people, ABC, "site"), family="cox")
    assert len(m.predict(time=5).summary()) == len(people)


def test_who_is_one_person():
    def person(rows, right, ids=""):
        left = f"censored(stop, event=died, entry=start{ids})"
        built = mc.build(f"{left} ~ bmi + {right}", rows, "cox")
        return built.model.design.equations[0].response.person

    people = cohort(600).eval("start = age").eval("stop = exit")
    older = 45 * (people["id"] % 2) - people["age"] * 0.9 + 30
    generations = people.assign(start=people["start"] + older, stop=people["stop"] + older)
    for closer in (0, 28):
        earlier = closer * (people["id"] % 2)
        families = generations.assign(
            family=people["id"] // 2,
            start=generations["start"] - earlier,
            stop=generations["stop"] - earlier,
        )
        with pytest.raises(mc.DataError, match="one person's or several people's"):
            person(families, "(1|family)")
        assert person(families, "(1|family)", ", id=id") == ("id",)
        assert person(families, "sex") == ()
    assert (
        person(
            people.assign(home=people["id"].mask(people["id"] < 40, people["id"] // 2)), "(1|home)"
        )
        == ()
    )
    rows = split(people)
    assert person(rows.assign(stop=0.9 * rows["stop"] + 0.1 * rows["start"]), "sex") == ("id",)
    with pytest.raises(mc.FormulaError, match=r"Events recur within id.*Add \(1\|id\)"):
        person(rows.assign(died=rows.index % 2), "sex")


@pytest.mark.parametrize("on_age", [True, False])
def test_stacked_waves_never_pass_for_separate_people(on_age):
    rows = split(cohort(400))
    waves = rows.iloc[np.argsort(rows.groupby("id").cumcount(), kind="stable")]
    if not on_age:
        waves = waves.eval("start = start - age").eval("stop = stop - age").round(9)
    waves = waves[["id", "start", "stop", "died", "sex"]]
    formula = "censored(stop, event=died, entry=start) ~ sex"
    with pytest.raises(mc.DataError, match="no column says whose"):
        unsampled(formula, waves.set_index("id"), family="cox").predict(time=2)
    with pytest.raises(mc.DataError, match="'id'.*row 5"):
        mc.build(formula, waves.assign(id=waves["id"].mask(waves.index == 5)), "cox")
    by_site = waves.assign(site=waves["id"] % 6, id=waves["id"] // 6)
    for named in (f"{formula} + (1|site)", formula.replace("start)", "start, id=site:id)")):
        assert len(unsampled(named, by_site, family="cox").predict(time=2).summary()) == 400
