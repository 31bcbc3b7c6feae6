"""The SGB distribution, and the three families for compositional outcomes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.comparison.sgb import _cramer_tail
from multilevelcoda_pymc.families.links import digamma
from multilevelcoda_pymc.simplex import closure, ilr, ilr_inverse
from tests.internals import unsampled
from tests.support import (
    assert_recovers,
    assert_same,
    draws_of,
    fit,
    shared_csv,
    shared_json,
    short_fit,
)

ABC, SHAPES = ["A", "B", "C"], np.array([0.4, 1.5, 0.8])
PARAMETERS = {"a": 1.7, "b": np.array([1.0, 2, 0.5]), "p": np.array([2.0, 3, 4])}


def simulated(family, rows=500):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=rows), np.arange(rows) % 25
    eta = [0.3, -0.2] + np.outer(x, [0.4, 0]) + rng.normal(0, 0.3, (25, 2))[g]
    mean = ilr_inverse(eta)
    if family == "gaussian":
        u = ilr_inverse(eta + rng.multivariate_normal([0, 0], [[0.25, 0.2], [0.2, 0.25]], rows))
    elif family == "dirichlet":
        u = closure(rng.gamma(8 * mean))
    else:
        u = closure(
            mean * (rng.gamma(SHAPES, size=(rows, 3)) / np.exp(special.psi(SHAPES))) ** (1 / 3)
        )
    return pd.DataFrame(u, columns=ABC).assign(x=x, g=g)


def log_likelihood(m):
    return mc.log_likelihood(m)["log_likelihood"]["y"].to_numpy()[0]


def test_all_reference_densities_gradients_means_and_modes():
    u, log_a, log_b, log_p = pt.dvector(), pt.dscalar(), pt.dvector(), pt.dvector()
    logp = pm.logp(mc.SGB.dist(a=pt.exp(log_a), b=pt.exp(log_b), p=pt.exp(log_p)), u)
    function = pytensor.function(
        [u, log_a, log_b, log_p], [logp, *pt.grad(logp, [log_a, log_b, log_p])]
    )
    cases = shared_json("reference/sgb/density_cases.json")
    assert len(cases) == 32
    for case in cases:
        parameters = [case[name] for name in "abp"]
        value, *gradients = function(case["u"], *map(np.log, parameters))
        assert_allclose(value, case["logpdf"], atol=1e-8, rtol=1e-10, err_msg=case["id"])
        for ours, theirs in zip(gradients, case["gradient"].values(), strict=True):
            assert_allclose(
                ours, theirs, atol=1e-6 * max(1, np.abs(theirs).max()), err_msg=case["id"]
            )
        assert_allclose(mc.SGB.aitchison_mean(*parameters), case["aitchison_mean"], atol=1e-8)
        assert_allclose(mc.SGB.aitchison_mode(*parameters), case["aitchison_mode"], atol=1e-8)


def test_it_generalises_the_dirichlet():
    u = np.random.default_rng(0).dirichlet(SHAPES, 4)
    assert_allclose(
        pm.logp(mc.SGB.dist(a=1, b=[2, 2, 2], p=SHAPES), u).eval(),
        stats.dirichlet.logpdf(u.T, SHAPES),
    )
    assert pm.logp(mc.SGB.dist(**PARAMETERS), np.array([0.5, 0.6, 0.1])).eval() == -np.inf


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_draws_have_the_stated_moments():
    u = pm.draw(mc.SGB.dist(**PARAMETERS, size=100_000), random_seed=1)
    assert_allclose(
        closure(np.exp(np.log(u).mean(0))), mc.SGB.aitchison_mean(**PARAMETERS), rtol=0.01
    )
    assert (u[:, 0] / u[:, 1]).mean() == pytest.approx(
        mc.SGB.ratio_moment(**PARAMETERS, powers=[1, -1, 0]), rel=0.01
    )
    assert mc.SGB.ratio_moment(**PARAMETERS, powers=[-4, 4, 0]) == np.inf


def test_imputation_matches_the_reference():
    case = shared_json("reference/sgb/imputation.json")
    ours = mc.SGB.impute(np.array(case["input"], dtype=float), case["a"], case["scale"], case["p"])
    assert_allclose(ours, case["exact_conditional_aitchison_mean"], atol=1e-8)


def test_special_functions_match_scipy():
    x = np.logspace(-4, 12, 30)
    assert_allclose(digamma(pt.as_tensor(x)).eval(), special.psi(x), rtol=1e-11)
    test = stats.cramervonmises(np.random.default_rng(0).beta(1.05, 1, 5000), "uniform")
    assert _cramer_tail(np.array([test.statistic]))[0] == pytest.approx(test.pvalue, abs=1e-3)


@pytest.mark.parametrize("name", ["sim", "sim_weighted"])
def test_the_posterior_agrees_with_maximum_likelihood(name):
    best, parts = shared_json("reference/sgb/fits_polished.json")[name], ["u1", "u2", "u3", "u4"]
    comp = mc.complr(shared_csv("reference/sgb/sim.csv"), parts, sbp=np.sign(best["V"]).T)
    summary = fit(
        "ilr ~ x1 + x2", comp, "sgb", weights="w" if "weighted" in name else None
    ).summary()
    slopes = summary.loc[
        [f"ilr{k}~{term}" for term in ("Intercept", "x1", "x2") for k in (1, 2, 3)]
    ]
    errors = np.ravel([best["se_mean_intercept"], *best["se_hessian"]["B"][1:]])
    assert (
        np.abs(slopes["mean"] - np.ravel([best["mean_intercept"], *best["B"][1:]])) < 0.25 * errors
    ).all()
    assert_allclose(slopes["sd"], errors, rtol=0.2)
    # The shapes' posteriors are skewed, so their means are not their modes.
    shapes = summary.loc[["a", *(f"p({part})" for part in parts)]]
    assert (np.abs(shapes["mean"] - [best["a"], *best["p"]]) < 0.6 * shapes["sd"]).all()


def test_all_three_densities_are_of_the_ilr_coordinates():
    comp = mc.complr(simulated("sgb", 6), ABC)
    u = comp.data[ABC].to_numpy()
    jacobian = np.log(u).sum(1) + np.log(3) / 2
    normal, dirichlet, sgb = (
        unsampled("ilr ~ 1", comp, family=name) for name in ("gaussian", "dirichlet", "sgb")
    )
    centre = [draws_of(m, "ilr1~Intercept", "ilr2~Intercept")[0] for m in (normal, dirichlet, sgb)]
    s1, s2, r = draws_of(normal, "sigma(ilr1)", "sigma(ilr2)", "rescor(ilr1,ilr2)")[0]
    assert_allclose(
        log_likelihood(normal)[0],
        stats.multivariate_normal.logpdf(
            ilr(u), centre[0], [[s1**2, r * s1 * s2], [r * s1 * s2, s2**2]]
        ),
    )
    shapes = draws_of(dirichlet, "kappa")[0] * ilr_inverse(centre[1])
    assert_allclose(log_likelihood(dirichlet)[0], stats.dirichlet.logpdf(u.T, shapes) + jacobian)
    a, *p = draws_of(sgb, "a", "p(A)", "p(B)", "p(C)")[0]
    z = closure((u / ilr_inverse(centre[2])) ** a * np.exp(special.psi(p)))
    assert_allclose(
        log_likelihood(sgb)[0],
        stats.dirichlet.logpdf(z.T, p) + np.log(z / u).sum(1) + 2 * np.log(a) + jacobian,
    )


@pytest.mark.filterwarnings("ignore:.*Pareto k")
@pytest.mark.parametrize("true", ["gaussian", "dirichlet", "sgb"])
def test_each_family_is_recovered_and_preferred(true):
    comp = mc.complr(simulated(true), ABC)
    fits = {
        name: short_fit("ilr ~ x + (1|g)", comp, name) for name in ("gaussian", "dirichlet", "sgb")
    }
    own = {
        "gaussian": {"rescor(ilr1,ilr2)": 0.8, "sigma(ilr1)": 0.5},
        "dirichlet": {"kappa": 8},
        "sgb": {"a": 3, "p(A)": 0.4},
    }
    assert_recovers(
        fits[true],
        {"ilr1~Intercept": 0.3, "ilr1~x": 0.4, "ilr2~x": 0, "sd(ilr2~Intercept|g)": 0.3}
        | own[true],
    )
    assert mc.compare(fits).index[0] == true
    checks = mc.goodness_of_fit(fits["sgb"])
    # The Dirichlet is an SGB too, but correlated normal log-ratios are not.
    assert (checks.summary()["p_value"].min() > 0.05) == (true != "gaussian")
    assert len(checks.plot().axes) == len(mc.plot_ppc(fits[true]).axes) == 3
    new = ilr(fits[true].predict(kind="predictive", random_seed=0).draws)
    assert_allclose(new.std((0, 1, 2)), ilr(comp.data[ABC]).std(0), rtol=0.07)


def test_rows_with_gaps_contribute_and_are_imputed():
    whole = simulated("sgb")
    gappy = whole.assign(A=whole["A"].mask(whole.index % 3 == 0))
    m = short_fit("ilr ~ x + (1|g)", mc.complr(gappy, ABC, missing="keep"), "sgb", priors={"a": 3})
    assert len(m.data) == 500
    assert_recovers(m, {"ilr1~x": 0.4, "p(A)": 0.4, "p(B)": 1.5})
    p = draws_of(m, "p(A)", "p(B)", "p(C)")[0]
    z = closure(
        (
            (whole.loc[0, ABC].to_numpy(float) / m.predict().draws.to_numpy()[0, 0, 0]) ** 3
            * np.exp(special.psi(p))
        )[1:]
    )
    assert log_likelihood(m)[0, 0] == pytest.approx(
        stats.beta.logpdf(z[0], *p[1:]) + np.log(3 * z.prod() * 2**0.5)
    )
    filled = mc.impute_parts(m, "predictive", random_seed=0)
    assert_allclose(
        filled.draws.sel(part="B")[0, 0] / filled.draws.sel(part="C")[0, 0],
        (whole["B"] / whole["C"])[::3],
    )
    bounds = filled.summary(0.8).query("part == 'A'")
    assert whole["A"][::3].between(
        bounds["lower"].to_numpy(), bounds["upper"].to_numpy()
    ).mean() == pytest.approx(0.8, abs=0.09)
    wrong = short_fit(
        "ilr ~ x + (1|g)", mc.complr(gappy, ABC, missing="keep"), "sgb", priors={"a": 0.05}
    )
    assert (
        mc.goodness_of_fit(wrong).summary()["p_value"].min()
        < mc.goodness_of_fit(m).summary()["p_value"].min() / 3
    )


def test_sums_of_parts_are_sgb_given_their_ratios():
    a, b, p = 1.7, np.array([1, 2, 0.5, 3]), np.array([2, 0.7, 4, 1.5])
    gammas = np.random.default_rng(0).gamma(p, size=(20_000, 4))
    u = mc.simplex.closure(b * gammas ** (1 / a))
    z = mc.SGB.standardized(u, a, b)
    assert_allclose(z, mc.simplex.closure(gammas))
    assert_allclose(mc.SGB.standardized_moment(p, 1 / a), (z ** (1 / a)).mean(0), rtol=0.02)
    scales, shapes = mc.SGB.amalgamate(u, a, b, p, [[0, 3], [1, 2]])
    sums = np.column_stack([u[:, 0] + u[:, 3], u[:, 1] + u[:, 2]])
    assert (
        stats.kstest(mc.SGB.standardized(sums, a, scales)[:, 0], "beta", tuple(shapes)).pvalue
        > 0.01
    )
    with pytest.raises(mc.Error, match="exactly one group"):
        mc.SGB.amalgamate(u, a, b, p, [[0, 1], [1, 2, 3]])


def test_regression_on_any_contrasts_and_what_each_row_has():
    rng = np.random.default_rng(0)
    x = rng.gamma(2, 1, 200)
    logs = np.outer(x, [0.5, -0.2, 0]) + np.log(rng.gamma([3, 5, 4], size=(200, 3))) / 2
    data = pd.DataFrame(mc.simplex.closure(np.exp(logs)), columns=list("abc")).assign(x=x, n=2)
    own = np.array([[1, -1, 0], [2, 1, -3]])
    fits = {
        name: short_fit(
            f"{name} ~ x", mc.complr(data, list("abc"), transform=given), "sgb", draws=600
        )
        for name, given in {"alr": "alr", "lr": own}.items()
    }
    assert_recovers(fits["alr"], {"alr1~x": 0.5, "alr2~x": -0.2})
    assert_recovers(fits["lr"], {"lr1~x": 0.7, "lr2~x": 0.8})
    assert_same(*(mc.pivot_coord(m).summary() for m in fits.values()))

    m = fits["alr"]
    a, *p = draws_of(m, "a", "p(a)", "p(b)", "p(c)")[0]
    b, mode, z, residual = (
        mc.sgb_rows(m, kind).draws[0, 0] for kind in ("scale", "mode", "z", "residual")
    )
    expected = m.predict().draws[0, 0]
    assert_allclose(mc.SGB.aitchison_mean(a, b, p), expected)
    assert_allclose(mc.SGB.aitchison_mode(a, b, p), mode)
    assert_allclose(mc.SGB.standardized(data[list("abc")], a, b), z)
    assert_allclose(mc.simplex.clr(data[list("abc")].to_numpy() / expected.to_numpy()), residual)
    checked = mc.goodness_of_fit(m)
    assert all(len(checked.plot(kind=kind).axes) == 3 for kind in ("qq", "histogram"))


def test_goodness_of_fit_counts_rows_by_their_weights():
    data = pd.DataFrame(np.random.default_rng(0).dirichlet([3, 5, 4], 30), columns=list("abc"))
    data["n"] = np.arange(30) % 3 + 1
    weighted = unsampled(
        "ilr ~ 1", mc.complr(data, list("abc")), family="sgb", frequency_weights="n"
    )
    repeated = mc.complr(data.loc[data.index.repeat(data["n"])], list("abc"))
    copied = mc.Fit(mc.build("ilr ~ 1", repeated, "sgb").model, weighted.idata, weighted.settings)
    assert_frame_equal(*(mc.goodness_of_fit(m).summary() for m in (weighted, copied)))
