"""`ar(time)`, against dense formulas, nlme and simulated truth."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import multilevelcoda_pymc as mc
from tests.support import (
    ABC,
    PEOPLE,
    WEARABLE_PARTS,
    analyze,
    assert_matches_study,
    assert_recovers,
    assert_same,
    autoregression,
    draws_of,
    fit,
    lifesnaps,
    short_fit,
)


@pytest.fixture(scope="module")
def diary():
    """Days are missing, x drifts far from zero, and the rows are shuffled."""
    rng = np.random.default_rng(0)
    people = []
    for person in range(60):
        day = np.sort(rng.choice(24, rng.integers(1, 20), replace=False))
        x = 50 + 2 * autoregression(rng, day, 0.7) + rng.normal()
        eta = 0.3 * (x - 50) + rng.normal(0, 0.5) + 0.8 * autoregression(rng, day, 0.6)
        columns = {
            "id": person,
            "day": day,
            "x": x,
            "y": eta,
            "count": rng.poisson(np.exp(1.5 + eta)),
        }
        people.append(pd.DataFrame(columns | {"w": rng.uniform(1, 3)}))
    return pd.concat(people).sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.fixture(scope="module")
def normal(diary):
    return fit("y ~ x + ar(day) + (1|id)", diary)


def dense(m, rows, draw):
    """One draw's means without and with group effects, and the residuals' covariance."""
    intercept, slope, ar, sigma = draws_of(m, "Intercept", "x", "ar", "sigma")[draw]
    effects = m.idata["posterior"]["group_effect"][0, draw, 0].to_series()
    fixed = intercept + slope * rows["x"].to_numpy()
    same = np.equal.outer(*[rows["id"].to_numpy()] * 2)
    gaps = np.abs(np.subtract.outer(*[rows["day"].to_numpy()] * 2))
    return fixed, fixed + effects[rows["id"].astype(str)].to_numpy(), sigma**2 * ar**gaps * same


def test_lifesnaps_matches_nlme():
    comp = mc.complr(lifesnaps(), WEARABLE_PARTS, "id", 1440, rescale=True, time="date")
    m = fit("resting_hr ~ bilr + wilr + ar(date) + (1|id)", comp)
    assert_matches_study(m, "ar_lifesnaps", ("ar", "sigma"))
    with pytest.warns(mc.ConvergenceWarning, match=r"autocorrelated .* Add ar\(date\)"):
        fit("resting_hr ~ bilr + wilr + (1|id)", comp)


def test_the_truth_is_recovered(diary, normal):
    assert_recovers(normal, {"x": 0.3, "ar": 0.6, "sigma": 0.8, "sd(Intercept|id)": 0.5})
    m = short_fit("count ~ x + ar(day) + (1|id)", diary, "poisson", draws=1000, tune=300)
    assert_recovers(m, {"x": 0.3, "ar": 0.6, "sd(ar)": 0.8})
    variance = (draws_of(m, "sd(ar)", "sd(Intercept|id)") ** 2).sum(1)
    expected = np.exp(draws_of(m, "Intercept", "x") @ [1, 50] + variance / 2)
    assert_allclose(mc.marginal_means(m, {"x": 50}).values[0], expected, rtol=1e-3)


def test_a_row_is_scored_and_predicted_from_all_the_others(diary, normal):
    _, mean, covariance = dense(normal, diary, 3)
    precision = np.linalg.inv(covariance)
    variances = 1 / np.diag(precision)
    expected = diary["y"] - variances * (precision @ (diary["y"] - mean))
    assert_allclose(normal.predict().draws[0, 3], expected)
    assert_allclose(normal.predict(diary).draws[0, 3], expected)
    found = mc.log_likelihood(normal)["log_likelihood"]["y"][0, 3]
    assert_allclose(found, stats.norm.logpdf(diary["y"], expected, np.sqrt(variances)))
    assert_allclose(normal.predict(diary.drop(columns="day")).draws[0, 3], mean)
    assert_allclose(
        mc.marginal_means(normal, {"x": [0, 1]}).contrasts().values[0], draws_of(normal, "x")[:, 0]
    )


def test_forecasts_are_paths_from_the_known_days(diary, normal):
    known = diary[diary["id"] == diary["id"].mode()[0]]
    free = sorted(set(range(27)) - set(known["day"]))
    new = pd.DataFrame({"id": known["id"].iloc[0], "day": free[::-1], "x": 50.0})
    paths = normal.predict(new, "predictive", random_seed=0).draws[0].to_numpy()
    expected = normal.predict(new).draws[0].to_numpy()
    size = len(known)
    white = []
    for draw in range(1000):
        _, mean, covariance = dense(normal, pd.concat([known, new]), draw)
        gain = np.linalg.solve(covariance[:size, :size], covariance[:size, size:]).T
        assert_allclose(expected[draw], mean[size:] + gain @ (known["y"] - mean[:size]))
        root = np.linalg.cholesky(covariance[size:, size:] - gain @ covariance[:size, size:])
        white.append(np.linalg.solve(root, paths[draw] - expected[draw]))
    assert_allclose(np.cov(np.transpose(white)), np.eye(len(new)), atol=0.15)


def test_whole_people_and_their_effects_match_the_dense_normal(diary, normal):
    rows = diary[diary["id"] == diary["id"].mode()[0]]
    spreads = draws_of(normal, "sd(Intercept|id)")[:, 0]
    scores = []
    errors = []
    for draw in range(1000):
        fixed, mean, covariance = dense(normal, rows, draw)
        whole = covariance + spreads[draw] ** 2
        scores.append(stats.multivariate_normal.logpdf(rows["y"], fixed, whole))
        gain = np.linalg.solve(whole, np.full(len(rows), spreads[draw] ** 2))
        errors.append(
            ((mean - fixed)[0] - gain @ (rows["y"] - fixed))
            / spreads[draw]
            / np.sqrt(1 - gain.sum())
        )
    assert stats.kstest(errors, "norm").pvalue > 0.01
    found = mc.loo(normal, "id").elpd_i.sel(cluster=str(rows["id"].iloc[0]))
    assert found == pytest.approx(-np.log(np.exp(-np.array(scores)).mean()), abs=0.1)


def test_a_latent_series_own_value_is_integrated_out_of_its_score():
    data = pd.DataFrame({"day": [1, 2, 4, 5], "y": [3, 40, 0, 7]})
    m = short_fit("y ~ ar(day)", data, "poisson", priors={"sd": 1.5}, draws=20)
    series = m.predict(kind="linear").draws[0].to_numpy() - draws_of(m, "Intercept")[:20]
    grid = np.linspace(-8, 8, 4001)
    found = mc.log_likelihood(m)["log_likelihood"]["y"][0].to_numpy()
    for draw, (level, ar, sd) in enumerate(draws_of(m, "Intercept", "ar", "sd(ar)")[:20]):
        precision = np.linalg.inv(
            sd**2 * ar ** np.abs(np.subtract.outer(*[data["day"].to_numpy()] * 2))
        )
        mean = series[draw] - precision @ series[draw] / np.diag(precision)
        density = stats.norm.pdf(grid[:, None], mean, np.diag(precision) ** -0.5)
        integral = (density * stats.poisson.pmf(data["y"], np.exp(level + grid[:, None]))).sum(
            0
        ) * 0.004
        assert_allclose(found[draw], np.log(integral), atol=0.02, rtol=0.002)


def test_the_times_units_origin_and_type_do_not_matter(diary, normal):
    dates = pd.Timestamp("2024-03-20", tz="Europe/Oslo").tz_localize(None) + pd.to_timedelta(
        diary["day"], "D"
    )
    for times in (diary["day"] + 2000, dates.dt.tz_localize("Europe/Oslo"), dates.astype(str)):
        again = fit("y ~ x + ar(day) + (1|id)", diary.assign(day=times))
        assert_allclose(again.draws, normal.draws)
    hours = fit(
        "y ~ x + ar(day, by=id) + (1|id)", diary.assign(day=24 * diary["day"]).sort_values("x")
    )
    assert_same(hours.summary().drop("ar"), normal.summary().drop("ar"))
    assert (draws_of(hours, "ar") ** 24).mean() == pytest.approx(
        draws_of(normal, "ar").mean(), abs=0.01
    )


def test_dates_are_read_however_they_are_spelled_unless_that_is_unclear():
    dates = pd.Series(
        pd.to_datetime("2024-01-10 06:00") + pd.to_timedelta([0, 12, 48, 96, 600], "h")
    )
    data = pd.DataFrame({"y": [1.0, 3, 2, 5, 4]})
    for spelling in (
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
        "%Y-%m-%dT%H:%M:%S+01:00",
    ):
        times = mc.build("y ~ ar(t)", data.assign(t=dates.dt.strftime(spelling))).data["time(t)"]
        assert_allclose(times - times[0], [0, 0.5, 2, 4, 25], atol=1e-9)
    with pytest.raises(mc.DataError, match="more than one order"):
        mc.build("y ~ ar(t)", data.assign(t=[f"0{k}/02/2024" for k in range(1, 6)]))


def test_simulated_and_prior_series_have_the_stated_correlation():
    truth = {"ar": -0.5, "sigma": 2}
    data, _ = mc.simulate("y ~ ar(Time)", truth, **PEOPLE, clusters=3000, days=3, random_seed=0)
    expected = 4 * (-0.5) ** np.abs(np.subtract.outer(range(3), range(3)))
    assert_allclose(np.cov(data["y"].to_numpy().reshape(-1, 3).T), expected, atol=0.3)
    built = mc.build("y ~ ar(Time, by=ID)", data[:6], priors=truth | {"Intercept": 0})
    drawn = pm.draw(built.pymc_model["y"], 6000, random_seed=0, mode="FAST_COMPILE")
    assert_allclose(np.cov(drawn.T), np.kron(np.eye(2), expected), atol=0.3)


def test_equal_survey_weights_give_about_the_plain_fit(diary, normal):
    m = fit("y ~ x + ar(day) + (1|id)", diary.assign(w=2.0), weights="w")
    assert_same(m.summary(), normal.summary(), within=0.25, spread=0.3)


def test_independent_residuals_raise_no_alarm_however_short_or_counted():
    for days, family in [(2, "gaussian"), (4, "bernoulli"), (30, "poisson")]:
        truth = {"wilr": 1, "Time": 0.05, "sd": 1} | ({"sigma": 1} if family == "gaussian" else {})
        formula = "y ~ wilr + Time + (1|ID)"
        data, _ = mc.simulate(
            formula, truth, family, **PEOPLE, days=days, autocorrelation=0.7, random_seed=days
        )
        m = short_fit(formula, mc.complr(data, ABC, "ID", time="Time"), family)
        assert not any("autocorrelated" in problem for problem in m.problems())


def test_the_command_line_takes_a_time(tmp_path):
    data, _ = mc.simulate(
        "y ~ ar(Time) + (1|ID)",
        {"ar": 0.7, "sd": 1, "sigma": 1},
        **PEOPLE,
        clusters=30,
        days=20,
        random_seed=0,
    )
    data.assign(Date=pd.to_datetime(data.pop("Time"), unit="D")).to_csv(
        tmp_path / "days.csv", index=False
    )
    for terms, phrase in [("", "autocorrelated"), (" + ar()", "first-order autoregression")]:
        options = ["--id", "ID", "--time", "date", "--out", tmp_path / "r.html"]
        done = analyze(
            tmp_path / "days.csv", *options, "--formula", f"y ~ wilr + (1|ID){terms}", parts=ABC
        )
        assert done.exit_code == 0, done.output
        assert phrase in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("terms", "change", "message"),
    [
        ("ar(day) + (1|id)", lambda d: d.assign(day=d["day"] // 2), "repeats within 'id' in rows"),
        ("ar(day)", lambda d: d, "name the id"),
        (
            "ar(day) + (1|id)",
            lambda d: d.assign(day="wave " + d["day"].astype(str)),
            "not a year-month-day",
        ),
        ("ar(day) + (1|id)", lambda d: d.groupby("id").head(2), "too short"),
        ("ar(day) + (1|id)", lambda d: d.assign(day=d["day"] / 1e4), "smaller unit"),
        ("ar() + (1|id)", lambda d: d, "needs the column of times"),
        ("x:ar(day) + (1|id)", lambda d: d, "stand alone"),
        ("(1|id); sigma ~ ar(day)", lambda d: d, "main formula"),
        ("ar(day) + lag(y, day) + (1|id)", lambda d: d, "Keep one"),
    ],
)
def test_bad_series_are_refused(diary, terms, change, message):
    with pytest.raises(mc.Error, match=message):
        mc.build(f"y ~ {terms}", change(diary))
