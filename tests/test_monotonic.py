"""`mo(x)`, against a model written by hand, and with everything else."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import multilevelcoda_pymc as mc
from tests.support import assert_recovers, assert_same, draws_of, fit, short_fit

LEVELS = ["never", "rarely", "often", "daily"]
STEPS = [f"simo(drinks[{level}])" for level in LEVELS[1:]]
HEIGHTS = np.array([0, 0.1, 0.8, 1])


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    level = rng.choice(4, 900, p=[0.4, 0.3, 0.2, 0.1])
    group = np.arange(900) // 15
    frame = pd.DataFrame(rng.dirichlet([9, 6, 3], 900), columns=list("abc")).assign(
        drinks=pd.Categorical.from_codes(level, LEVELS, ordered=True),
        age=40 + 3 * level + rng.gamma(2, 5, 900),
        sex=rng.choice(["f", "m"], 900),
        g=group,
        w=rng.uniform(1, 3, 60)[group],
    )
    eta = 1.5 * HEIGHTS[level] + 0.02 * frame["age"] + rng.normal(0, 0.3, 60)[group]
    return frame.assign(y=rng.normal(eta, 0.5), count=rng.poisson(np.exp(eta - 0.5)))


@pytest.mark.parametrize(("left", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_the_shape_is_recovered_and_every_draw_is_monotonic(survey, left, family):
    m = fit(f"{left} ~ mo(drinks) + age + (1|g)", survey, family)
    assert_recovers(
        m, {"mo(drinks)": 0.5, "age": 0.02} | dict(zip(STEPS, np.diff(HEIGHTS), strict=True))
    )
    means = mc.marginal_means(m, "drinks", scale="link").draws.to_numpy().reshape(-1, 4)
    assert_allclose(np.diff(means), 3 * draws_of(m, "mo(drinks)") * draws_of(m, *STEPS))
    assert (np.diff(means) > 0).all()


def test_the_posterior_is_that_of_importance_sampling(survey):
    few = survey[:40]
    priors = {"Intercept": 1.7, "sigma": 0.8, "mo(drinks)": mc.Prior("Normal", mu=0, sigma=1)}
    m = fit("y ~ mo(drinks)", few, priors=priors | {"simo": mc.Prior("Dirichlet", a=2)})
    rng = np.random.default_rng(0)
    draws = np.column_stack([rng.normal(size=200_000), rng.dirichlet([2, 2, 2], 200_000)])
    level = few["drinks"].cat.codes.to_numpy()
    heights = 3 * np.pad(draws[:, 1:].cumsum(1), ((0, 0), (1, 0)))
    eta = 1.7 + draws[:, :1] * (heights[:, level] - level.mean())
    weights = np.exp(stats.norm.logpdf(few["y"], eta, 0.8).sum(1))
    mean = np.average(draws, 0, weights)
    expected = pd.DataFrame(
        {"mean": mean, "sd": np.average((draws - mean) ** 2, 0, weights) ** 0.5}
    )
    assert_same(m.summary().loc[["mo(drinks)", *STEPS]], expected, 0.1, 0.08)


def test_it_composes(survey, tmp_path):
    comp = mc.complr(survey, list("abc"))
    m = fit("y ~ ilr + mo(drinks) * sex + (1|g); sigma ~ mo(drinks)", comp)
    means = mc.marginal_means(m, ["sex", "drinks"]).draws.to_numpy().reshape(-1, 2, 4)
    slopes = draws_of(m, "mo(drinks)", "mo(drinks):sex[m]").cumsum(1)
    assert_allclose(np.diff(means), 3 * slopes[..., None] * draws_of(m, *STEPS)[:, None])
    m.save(tmp_path / "fit.nc")
    again = mc.load(tmp_path / "fit.nc")
    assert_allclose(again.predict(survey[:9]).draws, m.predict().draws[..., :9])
    assert len(mc.substitution(again, 0.02, by="drinks").summary()) == 24
    assert mc.loo(m).p > 10
    mc.report(m, tmp_path / "report.html")
    assert "mo(drinks)" in (tmp_path / "report.html").read_text()


def test_importance_and_surveys_match_those_of_a_factor(survey):
    """With this much data the constraint hardly binds."""
    formulas = [f"y ~ {term} + age + (1|g)" for term in ("mo(drinks)", "C(drinks)")]
    shares = [mc.partition_r2(fit(formula, survey)).summary()["mean"] for formula in formulas]
    assert_allclose(*shares, atol=0.005)
    fits = [fit(formula, survey, weights="w") for formula in formulas]
    gaps = [mc.marginal_means(m, "drinks").contrasts(reference="never").summary() for m in fits]
    assert_same(*gaps, within=0.3, spread=0.2)


def test_reversing_the_levels_changes_no_prediction(survey):
    numbered = survey.assign(drinks=-10.0 * survey["drinks"].cat.codes ** 2)
    assert_same(*(fit("y ~ mo(drinks)", data).predict().summary() for data in (survey, numbered)))


def test_simulated_steps_are_equal_by_default():
    options = {"mean": {"a": 1, "b": 2}, "between": 0.1, "within": 0.1, "random_seed": 0}
    options |= {"covariates": {"x": [0, 1, 5, 9]}}
    for steps, heights in [({}, [0, 2, 4, 6]), ({"simo": [0.5, 0, 0.5]}, [0, 3, 3, 6])]:
        data, _ = mc.simulate("y ~ mo(x)", {"mo(x)": 2, "sigma": 1e-9} | steps, **options)
        assert_allclose(data.groupby("x")["y"].mean(), heights, atol=1e-6)
    with pytest.raises(mc.Error, match="add up to one"):
        mc.simulate("y ~ mo(x)", {"sigma": 1, "simo": [0.5, 0.5, 0.5]}, **options)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("mo(sex)", "have no order"),
        ("mo(age)", r"Write s\(age\)"),
        ("mo(log(age))", "column's name"),
        ("mo(drinks):mo(g)", "cannot be multiplied"),
        ("(mo(drinks)|g)", "one shape for all groups"),
        ("mo(drinks) + drinks", "rank-deficient"),
    ],
)
def test_what_has_no_meaning_is_refused(survey, terms, message):
    with pytest.raises(mc.Error, match=message):
        short_fit(f"y ~ {terms}", survey)
