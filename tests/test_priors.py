import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import multilevelcoda_pymc as mc
from tests.internals import specified, unsampled
from tests.support import PARTS, draws_of, fit

FORMULA = "Stress ~ bilr + wilr + Age + (1 + wilr|ID)"


def scales(data, formula=FORMULA):
    return {name: p.args.get("sigma") for name, p in specified(formula, data).priors.items()}


def test_a_block_of_coordinates_has_one_scale_under_any_partition(days, comp):
    other = mc.complr(days, PARTS, "ID", sbp=[["SB", ["TST", "LPA"]], ["WAKE", "MVPA"]])
    assert scales(other) == pytest.approx(scales(comp))
    singly = scales(comp, "Stress ~ bilr1 + bilr2 + bilr3 + bilr4 + wilr + Age + (1|ID)")
    assert {singly[f"bilr{k}"] for k in range(1, 5)} == {scales(comp)["bilr1"]}


def test_defaults_follow_the_units(days, comp):
    rescaled = scales(
        mc.complr(days.assign(Age=days["Age"] * 12, Stress=days["Stress"] * 10), PARTS, "ID")
    )
    for name, scale in scales(comp).items():
        if scale:
            assert rescaled[name] == pytest.approx(scale * (10 / 12 if name == "Age" else 10))


def test_the_narrowest_name_wins(comp):
    normal, half = (
        (lambda s: mc.Prior("Normal", mu=0, sigma=s)),
        (lambda s: mc.Prior("HalfNormal", sigma=s)),
    )
    given = {
        "common": normal(1),
        "bilr": normal(2),
        "bilr2": normal(3),
        "sd": half(4),
        "1 | ID": mc.Prior("Normal", mu=0, sigma=half(5)),
        "cor": mc.Prior("LKJCorr", eta=2),
    }
    priors = unsampled(FORMULA, comp, priors=given).priors
    found = [
        priors[name]
        for name in ("Age", "bilr1", "bilr2", "sd(wilr1|ID)", "sd(Intercept|ID)", "cor(ID)")
    ]
    assert found == list({**given, "1 | ID": half(5)}.values())
    assert repr(unsampled(FORMULA, comp, priors=priors).priors) == repr(priors)


@pytest.mark.parametrize(
    ("name", "prior", "message"),
    [
        ("age", mc.Prior("Normal", mu=0, sigma=1), "Did you mean 'Age'"),
        ("Age", mc.Prior("Normall", mu=0, sigma=1), "Did you mean 'Normal'"),
        ("Age", mc.Prior("Normal", mu=0, sigma=-1), "Check its arguments"),
        ("Age", mc.Prior("Normal", mu=0, sd=1), "no argument 'sd'"),
        ("Age", "normal(0, 1)", "mc.Prior"),
        ("sigma", mc.Prior("Normal", mu=0, sigma=1), "HalfNormal"),
        ("sigma", 0, "between 0"),
        ("cor", mc.Prior("Normal", mu=0, sigma=1), "LKJCorr"),
    ],
)
def test_unsuitable_priors_are_refused(comp, name, prior, message):
    with pytest.raises(mc.Error, match=message):
        specified(FORMULA, comp, priors={name: prior})


def test_without_information_the_sampler_returns_the_priors(comp):
    """This checks every transform's Jacobian: a huge fixed sigma switches the likelihood off."""
    priors = {
        "sigma": 1e7,
        "sd": mc.Prior("Exponential", lam=2),
        "cor": mc.Prior("LKJCorr", eta=2),
        "wilr1": mc.Prior("Uniform", lower=1, upper=3),
        "wilr2": mc.Prior("Gamma", alpha=3, beta=2),
    }
    m = fit("Stress ~ wilr1 + wilr2 + (wilr1 + wilr2|ID)", comp, priors=priors, draws=2000)
    expected = {
        "sd(wilr1|ID)": stats.expon(0, 0.5),
        "cor(wilr1,wilr2|ID)": stats.beta(2.5, 2.5, -1, 2),
        "cor(Intercept,wilr1|ID)": stats.beta(2.5, 2.5, -1, 2),
        "wilr1": stats.uniform(1, 2),
        "wilr2": stats.gamma(3, scale=0.5),
    }
    for name, distribution in expected.items():
        assert stats.kstest(draws_of(m, name)[:, 0], distribution.cdf).statistic < 0.03, name
    assert_allclose(draws_of(m, "sigma"), 1e7)
    drawn = mc.prior_predictive(m, 4000, random_seed=0)["prior"]["cor"].to_numpy()
    assert_allclose(np.std(drawn, axis=(0, 1)), expected["cor(wilr1,wilr2|ID)"].std(), atol=0.015)
