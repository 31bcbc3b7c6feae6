"""Absolute risks, and competing causes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.comparison.kaplan_meier import curves
from tests.cohorts import AGE_SCALE, cohort, cox_estimates, split, true_risk
from tests.support import (
    ABC,
    PEOPLE,
    analyze,
    assert_matches_study,
    assert_same,
    fit,
    shared_csv,
    short_fit,
)

CAUSES = "censored(exit, event=cause, entry=age, censor='none')"


@pytest.fixture(scope="module")
def people():
    rows = cohort(1200)
    heart = np.random.default_rng(1).random(len(rows)) < 1 / (1 + np.exp((27 - rows["bmi"]) / 8))
    return rows.assign(cause=np.where(rows["died"], np.where(heart, "heart", "other"), "none"))


@pytest.fixture(scope="module")
def m(people):
    return short_fit(f"{AGE_SCALE} ~ ilr + bmi + strata(sex)", mc.complr(people, ABC), "cox")


def test_a_move_changes_each_persons_risk_and_those_are_averaged(people, m):
    able = people[people["c"] > 15]
    moved = able.assign(c=able["c"] - 15, a=able["a"] + 15)
    before, after = (m.predict(rows, time=[3, 10]).draws.mean("row") for rows in (able, moved))
    expected = {"difference": after - before, "ratio": after / before}
    expected["odds_ratio"] = after / before * (1 - before) / (1 - after)
    for contrast, values in expected.items():
        with pytest.warns(mc.FeasibilityWarning):
            found = mc.substitution(m, 15, time=[3, 10], contrast=contrast)
        assert_allclose(found.draws.sel(from_part="c", to_part="a").squeeze(), values)
    row = found.summary().query("from_part == 'c' and to_part == 'a' and time == 10")
    assert row["feasible"].item() == pytest.approx(len(able) / len(people))
    difference = expected["difference"].sel(time=10)
    true = (true_risk(moved, 10) - true_risk(able, 10)).mean()
    assert abs(difference.mean() - true) < 2.5 * difference.std() < true


def test_people_count_once_by_their_weights_and_not_by_their_clusters(people):
    data = people.assign(site=np.minimum(people["id"] % 40, 5), n=1 + people["id"] % 3)
    formula = f"{AGE_SCALE} ~ bilr + wilr + sex + (1|site)"
    m = short_fit(formula, mc.complr(data, ABC, "site"), "cox", frequency_weights="n", draws=20)

    def average(rows, **options):
        return np.average(
            m.predict(rows, time=8, **options).draws[..., 0], axis=2, weights=data["n"]
        )

    found = mc.marginal_means(m, "sex", time=8).draws.sel(sex="m")[..., 0]
    assert_allclose(found, average(data.assign(sex="m"), group_effects="integrate"), rtol=1e-4)
    # With many times, each person has their own draws of the group effects instead.
    curve = mc.marginal_means(m, "sex", time=range(1, 13)).draws.sel(sex="m", time=8)
    assert 0 < np.abs(curve - found).mean() < 0.002
    assert np.abs(curve - found).max() < 0.01
    move = mc.reallocate(m, {"walk": {"a": -5, "c": 5}}, level="within", time=8).draws.squeeze()
    assert_allclose(move, average(data.assign(a=data["a"] - 5, c=data["c"] + 5)) - average(data))


def with_strays(lived):
    return np.where(
        np.arange(len(lived)) < 3, np.resize([0, 0.37, 0.5], len(lived)), np.ceil(lived)
    )


@pytest.mark.parametrize(
    ("rounded", "family", "unit", "dropout"),
    [
        (np.ceil, "cox", 365.25, 0),
        (np.ceil, "weibull", 1, 0),
        (np.floor, "cox", 1, 0.25),
        (np.round, "cox", 1, 0.25),
        (with_strays, "cox", 1, 0),
    ],
)
def test_whole_years_give_the_true_risks(rounded, family, unit, dropout):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=4000)
    lived = rng.exponential(1 / (0.2 * np.exp(0.7 * x)))
    left = np.minimum(rng.exponential(1 / (dropout + 1e-9), 4000), 8)
    times = rounded(np.minimum(lived, left)) * unit
    data = pd.DataFrame({"t": times.round() if unit > 1 else times, "died": lived < left, "x": x})
    m = short_fit("censored(t, event=died) ~ x", data, family)
    assert "read as rounded" in repr(m)
    expected = -np.expm1(-0.2 * np.outer(np.exp([0, 0.7]), [1, 2, 5])).ravel()
    found = mc.marginal_means(m, "x", time=unit * np.array([1, 2, 5])).summary()["mean"]
    assert_allclose(found, expected, atol=0.025)


def test_whole_ages_are_rounded_too_and_the_reading_can_be_set(people):
    rows = people.assign(age=people["age"].round())
    rows["exit"] = rows["age"] + np.ceil(rows["years"] / 2)

    def reading(option):
        formula = f"censored(exit, event=died, entry=age{option}) ~ bmi"
        return str(mc.build(formula, rows, "cox").model.design.equations[0].response.rounding)

    assert reading("") == "rounded up to 1"
    assert reading(", rounded='down'") == "rounded down to 1"
    assert reading(", rounded='no'") == "None"
    with pytest.raises(mc.DataError, match="regular steps"):
        mc.build("censored(years, event=died, rounded='up') ~ bmi", people, "cox")


def test_risks_of_any_censored_family(people):
    m = short_fit("censored(years, event=died) ~ age", people, "lognormal", draws=10)
    mu = m.predict(people[:5], "linear").draws.to_numpy()[..., None]
    sigma = m.draws.sel(parameter="sigma").to_numpy()[..., None, None]
    expected = stats.lognorm.cdf([9, 0, 2], sigma, scale=np.exp(mu))
    assert_allclose(m.predict(people[:5], time=[9, 0, 2]).draws, expected, atol=1e-12)


def test_a_time_beyond_follow_up_is_refused(people, m):
    with pytest.raises(mc.Error, match="time=20 is beyond the follow-up"):
        mc.substitution(m, 10, time=[5, 20])
    with pytest.raises(mc.DataError, match="beyond the follow-up.* in row 1"):
        m.predict(people[:2].assign(age=[60, 97]), time=10)
    with pytest.raises(mc.DataError, match="beyond the follow-up"):
        mc.marginal_means(m, at={"age": 20}, time=10)
    assert len(m.predict(people[:100].assign(age=[97] + [60] * 99), time=10).summary()) == 100
    with pytest.raises(mc.Error, match="for times to an event"):
        mc.marginal_means(short_fit("years ~ age", people, draws=10), time=1)
    rows = split(people).drop(columns=people.columns.drop(["died"]))
    with pytest.raises(mc.DataError, match="whose they are"):
        mc.marginal_means(
            short_fit("censored(stop, event=died, entry=start) ~ 1", rows, "cox", draws=10), time=1
        )


def test_cumulative_incidence_is_the_integral_of_hazard_times_survival(people):
    m = short_fit(f"{CAUSES} ~ bmi", people, "weibull", draws=4, chains=1)
    row = people[people["age"] > 75][:1]
    age = row["age"].item()
    found = m.predict(row, time=[2, 12]).draws[0, 0, 0]
    draw = m.draws[0, 0].to_series()
    ages = {}
    for cause in ("heart", "other"):
        unit = stats.weibull_min(draw[f"alpha({cause})"])
        mean = np.exp(draw[f"{cause}~Intercept"] + draw[f"{cause}~bmi"] * row["bmi"].item())
        ages[cause] = stats.weibull_min(*unit.args, scale=mean / unit.mean())

    def incidence(cause, other, years):
        total = integrate.quad(lambda t: ages[cause].pdf(t) * ages[other].sf(t), age, age + years)[
            0
        ]
        return total / ages[cause].sf(age) / ages[other].sf(age)

    expected = [
        [incidence(*pair, t) for t in (2, 12)] for pair in [("heart", "other"), ("other", "heart")]
    ]
    assert_allclose(found, expected, atol=2e-4)
    assert_allclose(m.outcome("other").predict(row, time=[2, 12]).draws[0, 0, 0], found[1])
    lost = integrate.quad(lambda t: incidence("heart", "other", t), 0, people["exit"].max() - age)[
        0
    ]
    assert m.predict(row).draws[0, 0, 0, 0].item() == pytest.approx(lost, rel=1e-3)


def test_each_cause_is_fitted_as_if_the_others_censored(people):
    design = {"weights": "w", "psu": "unit"}
    data = people.assign(w=np.exp(people["bmi"] / 15), unit=people["id"] % 60)
    both = fit(f"{CAUSES} ~ bmi + sex", data, "cox", **design)
    alone = fit(
        "censored(exit, event=I(cause == 'other'), entry=age) ~ bmi + sex", data, "cox", **design
    )
    assert_same(
        both.summary().loc[["other~bmi", "other~sex[m]"]],
        alone.summary().loc[["bmi", "sex[m]"]],
        0.1,
        0.08,
    )
    risks = mc.marginal_means(both, "sex", time=10)
    whole = mc.marginal_means(
        fit(f"{AGE_SCALE} ~ bmi + sex", data, "cox", **design), "sex", time=10
    )
    added = risks.draws.sum("outcome").to_numpy().reshape(-1, 2)
    assert_same(
        pd.DataFrame({"mean": added.mean(0), "sd": added.std(0)}), whole.summary(), 0.25, 0.12
    )
    assert risks.contrasts("sex").summary()["outcome"].tolist() == ["heart", "other"]


def test_mgus():
    """R's errors for several causes are robust ones, so the SDs are those with rows as units."""
    data = shared_csv("reference/studies/mgus.csv").reset_index()
    formula = "censored(months, event=cause, censor='none') ~ age + sex + mspike"
    assert_matches_study(fit(formula, data, "cox", psu="index"), "competing")
    reference = shared_csv("reference/studies/competing.csv").set_index("parameter")
    plain = fit(formula, data, "cox").summary().loc[reference.index]
    assert ((plain["mean"] - reference["estimate"]).abs() < 0.3 * reference["se"]).all()
    x = np.column_stack([data["age"] - 70, data["sex"] == "M", data["mspike"]])
    months = data["months"].to_numpy()
    progressed = (data["cause"] == "progression").to_numpy()
    assert_same(
        plain[3:], cox_estimates(x, 0 * months, months, progressed, 0 * months), spread=0.08
    )


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        (
            lambda x: pd.Categorical(x, ["none", "heart", "other", "stroke"]),
            "'stroke' has no events",
        ),
        (lambda x: x.replace("none", "None"), "never 'none'. Did you mean 'None'"),
        (lambda x: x.mask((x == "heart") & (x.index % 2 == 0), "Heart"), "spelt almost alike"),
    ],
)
def test_bad_causes_are_named(people, cause, message):
    with pytest.raises(mc.DataError, match=message):
        mc.build(f"{CAUSES} ~ bmi", people.assign(cause=cause(people["cause"])), "cox")


def test_the_observed_curve_is_kaplan_and_meiers(people):
    data = people.assign(years=people["years"].round(1) + 0.1)
    m = short_fit("censored(years, event=died) ~ age", data, "cox")
    found = curves(m, np.arange(len(data)), 50, np.random.default_rng(0))
    expected = stats.ecdf(stats.CensoredData.right_censored(data["years"], data["died"] == 0)).cdf
    assert_allclose(found.observed, expected.evaluate(found.times), atol=1e-12)
    assert np.abs(found.replicated.mean(0) - found.observed).max() < 0.015


TRUTH = {"Intercept": -0.5, "ilr1": 0.6, "tv(x)": -0.3, "strata(sex)[m]": 0.4, "sd": 0.4}
SIMULATED = {
    "entry": ("censored(t, event=e, entry=age) ~ ilr + tv(x) + strata(sex) + (1|ID)", "cox", TRUTH),
    "start-stop": (
        "censored(t, event=e, entry=start) ~ ilr + x + sex",
        "weibull",
        {"Intercept": 2.5, "ilr1": -0.4, "alpha": 1.5},
    ),
    "causes": (
        "censored(t, event=e, entry=age, censor=0) ~ ilr + x + strata(sex) + (1|ID)",
        "cox",
        {"1~Intercept": -1, "1~ilr1": 0.6, "2~Intercept": -1.5, "2~x": 0.5, "sd": 0.4},
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SIMULATED)
def test_a_simulated_cohort_is_recovered_and_works_with_every_analysis(name, tmp_path):
    formula, family, truth = SIMULATED[name]
    covariates = {"x": stats.norm(), "sex": ["f", "m"], "age": stats.uniform(40, 20)}
    sizes = {"clusters": 500, "days": 3} if name == "start-stop" else {"clusters": 30, "days": 40}
    data, true = mc.simulate(
        formula,
        truth,
        family,
        **PEOPLE,
        **sizes,
        covariates=covariates,
        follow_up=10,
        random_seed=0,
    )
    m = short_fit(formula, mc.complr(data, ABC, "ID"), family, draws=100)
    errors = ((m.summary()["mean"] - true) / m.summary()["sd"]).dropna()
    assert len(errors) == len(true) > 4 and errors.abs().max() < 3.5
    m.save(tmp_path / "fit.nc")
    again = mc.load(tmp_path / "fit.nc")
    assert again.spec == m.spec
    for options in (
        {},
        {"time": [2, 8]},
        {"contrast": "hazard_ratio"},
        {"contrast": "hazard_ratio", "time": 3},
        {"time": 5, "ref": "grandmean", "by": "sex"},
    ):
        moves = mc.substitution(m, 1, **options)
        assert np.isfinite(moves.values).all() and ("outcome" in moves.keys) == (name == "causes")
        assert_allclose(mc.substitution(again, 1, **options).values, moves.values)
    for result in (mc.pivot_coord(m), mc.marginal_means(m, "sex"), mc.proportional_hazards(m)):
        assert np.isfinite(result.values).all()
    assert np.isfinite(m.predict(data[:9], "predictive").draws).all()
    assert mc.kfold(m, 3, progressbar=False, executor=1).elpd == pytest.approx(
        mc.loo(again).elpd, rel=0.03
    )
    assert np.isfinite(mc.loo(m, "ID").elpd)
    for add in (mc.prior_predictive, mc.posterior_predictive, mc.log_likelihood, mc.log_prior):
        add(m)
    drawn = pm.draw(m.pymc_model.observed_RVs, random_seed=0, mode="FAST_COMPILE")
    assert [x.shape for x in drawn] == [x.shape for x in m.idata["observed_data"].values()]
    mc.report(again, tmp_path / "report.html", time=7)
    page = (tmp_path / "report.html").read_text()
    assert "within 7 of entry" in page and "Slope of the log hazard ratio" in page


def test_a_cohort_from_the_command_line(people, tmp_path):
    data = people[:500].assign(w=1 + people["id"] % 3, unit=people["id"] % 40)
    data.assign(bmi=data["bmi"].mask(data["id"] % 5 == 0)).to_csv(tmp_path / "cohort.csv")
    options = [
        "--formula",
        f"{CAUSES} ~ ilr + bmi",
        "--family",
        "cox",
        "--horizon",
        5,
        "--imputations",
        2,
    ]
    done = analyze(
        tmp_path / "cohort.csv",
        *options,
        "--weights",
        "w",
        "--psu",
        "unit",
        "--out",
        tmp_path / "r.html",
        parts=ABC,
    )
    assert done.exit_code == 0, done.output
    assert "500 rows" in done.output and "left out" not in done.output
    page = (tmp_path / "r.html").read_text()
    assert "Cumulative incidence of heart within 5" in page and "pool 2 imputations" in page
