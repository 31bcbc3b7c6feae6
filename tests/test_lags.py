"""`lag()` in formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import (
    ABC,
    PEOPLE,
    assert_recovers,
    assert_same,
    draws_of,
    fit,
    short_fit,
)

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


def week(people, spread=0.0, seed=0):
    """The last 7 days of long series, a tenth of them lost."""
    rng = np.random.default_rng(seed)
    age = 40 + rng.gamma(4, 4, people)
    mean = 0.05 * age + rng.normal(size=people)
    slope = rng.normal(0.3, spread, people).clip(-0.9, 0.9)
    x = rng.gamma(4, 0.5, (40, people)) + 100
    y = np.zeros((40, people))
    for day in range(1, 40):
        y[day] = slope * y[day - 1] + 0.5 * (x[day] - 102) + rng.normal(size=people)
    columns = {
        "id": np.tile(range(people), 7),
        "day": np.repeat(range(7), people),
        "age": np.tile(age, 7),
    }
    frame = pd.DataFrame(columns | {"x": x[-7:].ravel(), "y": (mean + y[-7:]).ravel()})
    parts = pd.DataFrame(rng.dirichlet([9, 6, 4], len(frame)), columns=ABC)
    return frame.join(parts).sample(frac=0.9, random_state=0)


def test_a_lagged_outcome_is_unbiased_in_a_week():
    m = fit("y ~ lag(y, day) + x + age + (1|id)", week(400))
    assert_recovers(m, {"lag(y)": 0.3, "x": 0.5, "age": 0.05, "sd(Intercept|id)": 1, "sigma": 1})
    assert m.summary().loc["lag(y)", "sd"] < 0.04
    assert len(m.data) == 2520
    assert_allclose(
        mc.marginal_means(m, {"age": 50, "x": 102}).values[0],
        draws_of(m, "Intercept", "x", "age") @ [1, 102, 50],
    )


def test_random_lag_slopes_and_invariance():
    data = week(300, spread=0.25)
    m = short_fit("y ~ lag(y, day) + x + age + (1 + lag(y, day)|id)", data, draws=1000, tune=300)
    assert_recovers(m, {"lag(y)": 0.3, "sd(lag(y)|id)": 0.25, "x": 0.5})
    other = data.assign(y=np.exp(data["y"] + 20), x=data["x"] - 5000).sort_values("a")
    again = short_fit(
        "log(y) ~ lag(log(y), day) + x + age + (1 + lag(y, day)|id)", other, draws=1000, tune=300
    )
    assert_same(again.summary()[1:], m.summary()[1:], within=0.3, spread=0.2)


def test_predictions_follow_the_formula():
    data = week(20).sort_values(["id", "day"])
    m = unsampled("y ~ lag(y, day) + age + (1|id)", data)
    effects = m.idata["posterior"]["group_effect"][0, :, 0].sel(
        group_effect_level=data["id"].astype(str).to_numpy()
    )
    mean = draws_of(m, "Intercept", "age") @ [np.ones(len(data)), data["age"]] + effects.to_numpy()
    previous = mc.lag(data, "y", "day", "id")["y_lag1"].to_numpy()
    expected = mean + draws_of(m, "lag(y)") * np.nan_to_num(previous - mean)
    assert_allclose(m.predict().draws[0], expected, atol=1e-4)
    assert_allclose(m.predict(data).draws[0], expected, atol=1e-4)
    assert_allclose(m.predict(data.drop(columns="y")[1::2]).draws[0], expected[:, 1::2], atol=1e-4)
    assert_allclose(m.predict(data.drop(columns="day")).draws[0], mean)


def test_a_covariates_lag_is_that_of_mc_lag():
    comp = mc.complr(week(40), ABC, "id", time="day")
    written = fit("y ~ wilr + lag(wilr) + log(lag(x)) + (1|id)", comp)
    prepared = fit("y ~ wilr + lag1_wilr + log(x_lag1) + (1|id)", mc.lag(comp, ["wilr", "x"]))
    assert list(written.summary().index[3:6]) == ["lag(wilr1)", "lag(wilr2)", "log(lag(x))"]
    assert_allclose(written.draws, prepared.draws)
    moves = [
        mc.substitution(m, 0.01, composition=name)
        for m, name in ((written, "lag"), (prepared, "lag1"))
    ]
    assert_allclose(moves[0].values, moves[1].values)
    assert moves[0].parts == tuple(ABC)
    later = comp.data.loc[written.data.index, ["id", "day", "x", *ABC]]
    has_past = later.index.isin(mc.lag(later, "x", "day", "id").dropna().index)
    assert_allclose(written.predict(later[has_past]).draws, written.predict().draws[..., has_past])


def test_simulated_lags_are_stationary():
    truth = {"lag(y)": 0.6, "sd": 1, "sigma": 0.8}
    data, _ = mc.simulate(
        "y ~ lag(y) + (1|ID)", truth, **PEOPLE, clusters=4000, days=3, random_seed=0
    )
    expected = 1 + 0.6 ** np.abs(np.subtract.outer(range(3), range(3)))
    assert_allclose(np.cov(data["y"].to_numpy().reshape(-1, 3).T), expected, atol=0.12)


def test_the_biased_recipes_do_not_pass():
    lagged = mc.center(mc.lag(week(60), "y", "day", "id"), "y_lag1", "id")
    with pytest.raises(mc.FormulaError, match=r"biased.*lag\(y, time\)"):
        mc.build("y ~ y_lag1_within + (1|id)", lagged)
    assert any("lag(y, time)" in x for x in short_fit("y ~ y_lag1 + (1|id)", lagged).problems())


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("day ~ lag(day, day) + (1|id)", "poisson", r"write ar\(time\)"),
        ("y ~ I(lag(y, day)**2) + (1|id)", "gaussian", "linearly"),
        ("y ~ lag(y) + (1|id)", "gaussian", "needs the column of times"),
        ("y ~ lag(log(x), day) + (1|id)", "gaussian", "takes a column's name"),
        ("y ~ lag(x, age) + (1|id)", "gaussian", "not a whole number"),
        ("y ~ lag(x, weekly) + (1|id)", "gaussian", "No two rows are 1 apart"),
        ("y ~ lag(y, pairs) + (1|id)", "gaussian", "too short"),
    ],
)
def test_bad_lags_are_refused(formula, family, message):
    data = week(20).eval("weekly = 7 * day")
    with pytest.raises(mc.Error, match=message):
        mc.build(formula, data.assign(pairs=data["weekly"] - 6 * (data["day"] == 1)), family)


@pytest.mark.parametrize(
    ("terms", "options"), [("lag(x, day)", {}), ("gappy", {}), ("1", {"subset": "day > 0"})]
)
def test_a_row_that_is_not_fitted_is_no_rows_past(terms, options):
    data = week(400)
    data["gappy"] = data["a"].mask(np.random.default_rng(1).random(len(data)) < 0.25)
    m = short_fit(f"y ~ lag(y, day) + x + age + {terms} + (1|id)", data, **options)
    assert_recovers(m, {"lag(y)": 0.3, "sd(Intercept|id)": 1})
    assert m.summary().loc["lag(y)", "mean"] < 0.39
