import os
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import multilevelcoda_pymc as mc
from multilevelcoda_pymc import progress
from multilevelcoda_pymc.fitting.summary import describe
from tests.support import PARTS, assert_agrees, assert_recovers, fit, short_fit

FORMULA = "Stress ~ bilr + wilr + (1|ID)"
# With mostly single rows the two SDs trade off, and about one seed in eight mixes slowly.
RIDGE = pytest.mark.filterwarnings("ignore:The effective sample size", "ignore:R-hat is above")


def test_summary_matches_arviz(example_fit):
    ours = example_fit.summary(0.9)
    theirs = az.summary(example_fit.idata, ["beta", "sd", "sigma"], ci_prob=0.9, round_to="none")
    assert list(ours.index[[0, 1, -2, -1]]) == ["Intercept", "bilr1", "sd(Intercept|ID)", "sigma"]
    assert list(theirs.index[[1, -2]]) == ["beta[bilr1]", "sd[Intercept|ID]"]
    assert_allclose(
        ours[["mean", "lower", "upper", "r_hat", "ess_bulk"]],
        theirs[["mean", "eti90_lb", "eti90_ub", "r_hat", "ess_bulk"]],
        rtol=1e-4,
    )
    assert set(example_fit.idata["posterior"]) == {"beta", "sd", "sigma", "group_effect"}


def test_intervals_are_numpys_quantiles():
    values = np.random.default_rng(0).normal(size=(3, 77))
    found = describe(values, 0.8)
    assert_allclose([found["lower"], found["upper"]], np.quantile(values, [0.1, 0.9], axis=1))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*Pareto k", "ignore:Estimated shape")
def test_arviz_plots_and_checks_run(days):
    m = short_fit(FORMULA, mc.complr(days[days["ID"] <= 12], PARTS, "ID"))
    for add in (mc.prior_predictive, mc.posterior_predictive, mc.log_likelihood):
        add(m)
    for plot in (az.plot_trace_dist, az.plot_forest, az.plot_ppc_dist):
        assert plot(m.idata).viz["figure"].item().axes
    assert mc.loo(m).elpd == pytest.approx(az.loo(m.idata).elpd, abs=0.05)


def test_a_seed_gives_the_same_draws_on_any_cores_and_for_any_id_type(days, comp):
    renamed = mc.complr(days.assign(ID="p" + days["ID"].astype(str)), PARTS, "ID")
    first, second = short_fit(FORMULA, comp, cores=1), short_fit(FORMULA, renamed, cores=2)
    assert_frame_equal(first.summary(), second.summary(), check_exact=True)
    assert not first.summary().equals(short_fit(FORMULA, comp, random_seed=2).summary())


def test_units_change_nothing_else(days):
    base = fit("Stress ~ Age + (1|ID)", days).summary()
    scaled = fit(
        "Stress ~ Age + (1|ID)",
        days.assign(Stress=days["Stress"] * 1e-9 + 1e-4, Age=days["Age"] * 1e7),
    ).summary()
    scaled = scaled[["mean", "sd"]].mul([1e9, 1e16, 1e9, 1e9], axis=0)
    assert_agrees(scaled[1:], base[1:].reset_index(), "parameter")


def test_a_new_kind_of_model_compiles_nothing(days):
    short_fit("Female ~ Stress + (1 + Time|ID)", days.assign(Female=days["Time"] % 2), "bernoulli")
    script = (
        "import numba.core.compiler, multilevelcoda_pymc as mc\n"
        "numba.core.compiler.compile_extra = None\n"
        "days = mc.datasets.load('sleep_wake')[:500]\n"
        "mc.fit('Stress ~ s(Age) + (1|Time)', days, 'zero_inflated_poisson', backend='native')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Sampling" in done.stderr


def test_poor_runs_warn_with_a_remedy(days):
    with pytest.warns(mc.ConvergenceWarning) as caught:
        m = fit("Stress ~ 1 + (1|Female)", days, draws=30, tune=30, target_accept=0.05)
    text = " ".join(str(warning.message) for warning in caught)
    assert all(
        phrase in text for phrase in ("diverged", "target_accept", "R-hat", "ESS", "draws=120")
    )
    assert "Warning: " in repr(m)


def test_an_interrupted_run_raises(comp, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(progress.Progress, "reached", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(FORMULA, comp, draws=1_000_000)


@pytest.mark.parametrize(
    "bad",
    [
        {"draws": 0},
        {"chains": 1.5},
        {"family": "normal"},
        {"link": "logit"},
        {"random_seed": -1},
        {"target_accept": 1},
        {"draws": 10**8},
    ],
)
def test_bad_settings_are_refused(comp, bad):
    with pytest.raises(mc.Error, match=next(iter(bad))):
        fit(FORMULA, comp, **bad)


@pytest.mark.parametrize(
    ("group_sd", "sigma", "size"),
    [(0, 1, 5), (1000, 0.01, 5), pytest.param(1, 1, 1.2, marks=RIDGE)],
)
def test_hard_corners(group_sd, sigma, size):
    rng, group = np.random.default_rng(5), (np.arange(600) // size).astype(int)
    x = rng.normal(size=600)
    y = x + rng.normal(0, group_sd, 600)[group] + rng.normal(0, sigma, 600)
    m = fit("y ~ x + (1|g)", pd.DataFrame({"y": y, "x": x, "g": group}))
    assert_recovers(m, {"x": 1, "sigma": sigma, "sd(Intercept|g)": group_sd})


def test_survey_weights_are_normalised_and_frequencies_repeat_rows(days):
    days["w"], formula = np.random.default_rng(6).integers(1, 4, len(days)), "Stress ~ Age + (1|ID)"
    survey = fit(formula, days, weights="w").summary()
    assert_agrees(
        fit("weighted(Stress, w) ~ Age + (1|ID)", days.assign(w=days["w"] * 1000)).summary(),
        survey.reset_index(),
        "parameter",
        0.1,
    )
    counted, repeated = (
        fit(formula, days, frequency_weights="w").summary(),
        fit(formula, days.loc[days.index.repeat(days["w"])]).summary(),
    )
    assert_agrees(counted, repeated.reset_index(), "parameter", 0.1)
    assert survey.loc["sigma", "sd"] > 1.25 * counted.loc["sigma", "sd"]


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="reads peak memory from /proc")  # noqa: PTH110
def test_30000_clusters_fit_in_a_gigabyte(example_fit):
    script = """
import numpy as np, pandas as pd, multilevelcoda_pymc as mc
rng, ids = np.random.default_rng(0), np.arange(150_000) // 5
frame = pd.DataFrame(rng.dirichlet([9] * 3, len(ids)), columns=list("abc"))
frame = frame.assign(id=ids, y=rng.normal(size=30_000)[ids] + rng.normal(size=len(ids)))
m = mc.fit("y ~ bilr + wilr + (1|id)", mc.complr(frame, list("abc"), "id"), random_seed=1)
mc.substitution(m, 0.01, "clustermean").table()
print(m.summary().loc["sd(Intercept|id)", "mean"])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    sd, kilobytes = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True
    ).stdout.split()
    assert float(sd) == pytest.approx(1, abs=0.03)
    assert int(kilobytes) < 1e6
