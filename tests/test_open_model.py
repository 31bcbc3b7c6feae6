"""`pymc_model`, `build`, `attach`, `log_prior` and the backends, through the public interface."""

import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import multilevelcoda_pymc as mc
from tests.support import PARTS, assert_recovers, assert_same, draws_of, fit, short_fit
from tests.test_density import OUTCOMES, study

PLAIN = {"compile_kwargs": {"mode": "FAST_COMPILE"}}  # Compiling would take longer than running.
FORMULA = "Stress ~ wilr + Age + (1 + Time|ID)"


@pytest.fixture(scope="module")
def people():
    days = mc.datasets.load("sleep_wake")
    return mc.complr(days[days["ID"] <= 25], PARTS, "ID")


@pytest.fixture(scope="module")
def fitted(people):
    return fit(FORMULA, people)


@pytest.mark.parametrize(("left", "family", "link"), OUTCOMES)
def test_every_family_is_generative_and_agrees_with_its_fit(left, family, link):
    formula = f"{left} ~ age + s(light, k=4) + (1|g)"
    m = short_fit(formula, study(np.random.default_rng(0)), family, link, draws=100, tune=100)
    model = m.pymc_model
    posterior = m.idata["posterior"]
    assert [rv.name for rv in model.observed_RVs] == ["y"]
    assert not model.potentials
    assert {rv.name for rv in (*model.free_RVs, *model.deterministics)} == set(posterior)
    for name in posterior:
        assert model.named_vars_to_dims.get(name, ()) == posterior[name].dims[2:]
    assert all(f"\t{name} [" in pm.model_to_graphviz(model).source for name in (*posterior, "y"))

    assert pm.sample_prior_predictive(100, model, random_seed=0, **PLAIN)["prior_predictive"]

    few = m.idata.isel(draw=slice(3))
    found = pm.compute_log_likelihood(few, model=model, progressbar=False, **PLAIN)
    expected = mc.log_likelihood(m)["log_likelihood"]["y"].isel(draw=slice(3))
    assert_allclose(found["log_likelihood"]["y"], expected, rtol=1e-7, atol=1e-9)

    theirs = pm.sample_posterior_predictive(
        m.idata, model, random_seed=0, progressbar=False, **PLAIN
    )
    ours = mc.posterior_predictive(m, random_seed=0)["posterior_predictive"]["y"]
    theirs = theirs["posterior_predictive"]["y"]
    assert theirs.dims == ours.dims
    samples = (x.to_numpy().reshape(200 * 48, -1)[:, -1] for x in (theirs, ours))
    assert stats.ks_2samp(*samples).statistic < 0.04


def test_both_prior_predictives_agree(people):
    formula = "Stress ~ wilr + Age * Female + (1 + Time|ID)"
    m = short_fit(formula, people, "cumulative", priors={"wilr1": 0.5}, draws=20)
    theirs = pm.sample_prior_predictive(1500, m.pymc_model, random_seed=0, **PLAIN)["prior"]
    ours = mc.prior_predictive(m, 1500, random_seed=0)["prior"]
    assert set(theirs) == set(ours)
    for name in ours:
        a, b = (x[name].to_numpy().reshape(1500, -1)[:, :8].T for x in (theirs, ours))
        assert (
            max(stats.ks_2samp(x.round(9), y.round(9)).statistic for x, y in zip(a, b, strict=True))
            < 0.08
        ), name


def test_do_sets_a_parameter(fitted):
    model = fitted.pymc_model
    zeros = {
        name: np.zeros(fitted.idata["posterior"][name].shape[2:])
        for name in ("beta", "group_effect")
    }
    zeros["beta"][[0, -1]] = 2, 0.1
    y = pm.draw(pm.do(model, zeros | {"sigma": 1e-9})["y"], mode="FAST_COMPILE")
    assert_allclose(y, 2 + 0.1 * fitted.data["Age"], atol=1e-6)


def test_weights_are_a_potential(days):
    days["n"] = days["Time"] % 3 + 1
    weighted = mc.build("Stress ~ Age", days, frequency_weights="n").pymc_model
    repeated = mc.build("Stress ~ Age", days.loc[days.index.repeat(days["n"])]).pymc_model
    (potential,) = weighted.potentials
    assert potential.name == "weights"
    point = weighted.initial_point()
    values = [
        m.compile_fn(m.datalogp, inputs=m.value_vars, mode="FAST_COMPILE")(point)
        for m in (weighted, repeated)
    ]
    assert values[0] == pytest.approx(values[1], rel=1e-3)


def test_the_log_prior_is_the_priors_density(people):
    priors = {
        "wilr": mc.Prior("Laplace", mu=0, b=2),
        "Intercept": 3,
        "cor": mc.Prior("LKJCorr", eta=3),
    }
    m = short_fit("Stress ~ wilr + (1 + wilr1|ID)", people, priors=priors)
    found = mc.log_prior(m)["log_prior"]
    slopes = draws_of(m, *(f"wilr{k}" for k in range(1, 5)))
    assert_allclose(found["beta"].to_numpy().ravel(), stats.laplace(0, 2).logpdf(slopes).sum(1))
    correlation = draws_of(m, "cor(Intercept,wilr1|ID)")[:, 0]
    assert_allclose(found["cor"].to_numpy().ravel(), stats.beta(3, 3, -1, 2).logpdf(correlation))
    half_t = stats.t(3, 0, m.priors["sigma"].args["sigma"]).logpdf(draws_of(m, "sigma")) + np.log(2)
    assert_allclose(found["sigma"].to_numpy().ravel(), half_t[:, 0])
    theirs = pm.stats.compute_log_prior(
        m.idata, model=m.pymc_model, extend_inferencedata=False, progressbar=False, **PLAIN
    )
    for name in ("beta", "cor", "sigma"):
        assert_allclose(found[name], theirs[name])


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
@pytest.mark.parametrize(("scale", "is_flagged"), [(10, False), (0.01, True)])
def test_arviz_finds_a_prior_that_fights_the_data(days, scale, is_flagged):
    priors = {"Age": mc.Prior("Normal", mu=0.05, sigma=scale / 2)}
    m = fit("Stress ~ Age", days, priors=priors)
    mc.log_prior(m)
    mc.log_likelihood(m)
    table = az.psense_summary(m.idata, var_names=["beta"])
    assert (table.loc["beta[Age]", "prior"] > 0.05) == is_flagged


def test_the_pymc_backend_gives_the_same_fit(fitted, people, tmp_path):
    plain = short_fit(FORMULA, people, backend="pymc", draws=700, tune=300, target_accept=0.9)
    assert list(plain.summary().index) == list(fitted.summary().index)
    assert_same(plain.summary(), fitted.summary(), within=0.25, spread=0.2)
    plain.save(tmp_path / "fit.nc")
    moves = (
        mc.substitution(m, 10, "clustermean").summary()
        for m in (mc.load(tmp_path / "fit.nc"), fitted)
    )
    assert_same(*moves, within=0.25, spread=0.2)


def test_a_measurement_error_layer_undoes_attenuation(tmp_path):
    rng = np.random.default_rng(0)
    true = rng.normal(50, 2, 400)
    frame = pd.DataFrame(rng.dirichlet([9, 9, 9], 400), columns=list("abc"))
    frame = frame.assign(x=rng.normal(true, 1.5), y=rng.normal(true + np.log(frame["a"])))
    built = mc.build("y ~ ilr + x", mc.complr(frame, list("abc")))
    with built.pymc_model as model:
        latent = pm.Normal("true_x", 50, 2, dims="row")
        pm.Normal("measured", latent, 1.5, observed=built.data["x"], dims="row")
    columns = pt.as_tensor(model["mu_columns"].get_value())
    extended = pm.do(model, {"mu_columns": columns[:, -1].set(latent)})
    idata = pm.sample(1000, chains=2, model=extended, random_seed=0, quiet=True, target_accept=0.9)
    with pytest.raises(mc.Error, match="attach"):
        built.fit()
    with pytest.warns(mc.ConvergenceWarning):
        m = built.attach(idata.isel(draw=slice(40)))
    assert m.summary().loc["x", "mean"] == pytest.approx(1, abs=0.12)
    assert list(m.summary().index) == ["Intercept", "ilr1", "ilr2", "x", "sigma"]
    m.save(tmp_path / "fit.nc")
    again = mc.load(tmp_path / "fit.nc")
    assert again.idata["posterior"]["true_x"].shape == (2, 40, 400)
    assert len(mc.substitution(again, 0.05).summary()) == 6
    with pytest.raises(mc.Error, match="would leave out"):
        mc.kfold(again)


def test_attach_reads_draws_by_their_labels(fitted, people):
    posterior = fitted.idata["posterior"].to_dataset()
    shuffled = posterior.isel(
        coefficient=slice(None, None, -1), group_effect_level=slice(None, None, -1)
    )
    shuffled = shuffled.drop_vars(["sd", "cor"]).transpose("draw", ...)
    m = mc.build(FORMULA, people).attach(xr.DataTree.from_dict({"posterior": shuffled}))
    assert_allclose(m.draws, fitted.draws)
    assert_allclose(m.predict().draws, fitted.predict().draws)


def test_attached_draws_get_the_survey_adjustment(days):
    days["w"] = 1 + days["Stress"] / 3
    options = {"weights": "w", "psu": "ID"}
    m = fit("Stress ~ Age", days, **options)
    sampled = xr.DataTree.from_dict({"posterior": m.idata["unadjusted_posterior"].to_dataset()})
    assert_same(mc.build("Stress ~ Age", days, **options).attach(sampled, 0).summary(), m.summary())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.drop_vars("sigma"), "lacks 'sigma'"),
        (lambda p: p.isel(group_effect_level=slice(1, None)), "another model"),
        (lambda p: p.rename(coefficient="k"), "dimensions"),
        (lambda p: p.assign(sigma=p["sigma"] * np.nan), "not finite"),
    ],
)
def test_draws_of_another_model_are_refused(fitted, people, change, message):
    idata = xr.DataTree.from_dict({"posterior": change(fitted.idata["posterior"].to_dataset())})
    with pytest.raises(mc.DataError, match=message):
        mc.build(FORMULA, people).attach(idata)


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "stan"},
        {"backend": "native", "sampler_kwargs": {"nuts_sampler": "pymc"}},
        {"sampler_kwargs": {"draws": 5}},
        {"sampler_kwargs": "numpyro"},
    ],
)
def test_bad_backend_arguments_are_refused(days, options):
    with pytest.raises(mc.Error, match="backend|sampler_kwargs"):
        fit("Stress ~ Age", days, **options)


def test_auto_falls_back_once_where_internals_have_changed():
    script = """
import warnings, nutpie.compile_pymc, multilevelcoda_pymc as mc
del nutpie.compile_pymc.CompiledPyMCModel
import pymc as pm
sample = pm.sample
plain = dict(nuts_sampler="pymc", compile_kwargs={"mode": "FAST_COMPILE"})
pm.sample = lambda **given: sample(**given, **plain)
days = mc.datasets.load("sleep_wake")[:60]
options = dict(draws=20, tune=20, chains=1, progressbar=False, target_accept=0.6, random_seed=0)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        m = mc.fit("Stress ~ 1", days, **options)
        print(m.idata["sample_stats"].attrs["inference_library"])
print([w.category for w in caught].count(mc.BackendWarning))
try:
    mc.fit("Stress ~ 1", days, backend="native", **options)
except mc.SamplingError as error:
    print("nutpie" in str(error))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["pymc", "pymc", "1", "True"], done.stderr


def test_another_models_draws_and_changed_data_are_refused():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=40), "y": rng.poisson(3, 40), "z": rng.poisson(3, 40)}
    )
    built = mc.build("y ~ x", data, "negativebinomial")
    prior = pm.sample_prior_predictive(10, built.pymc_model, random_seed=0)
    idata = xr.DataTree.from_dict(
        {"posterior": prior["prior"], "constant_data": prior["constant_data"]}
    )
    others = [
        ("y ~ x", "poisson", {}),
        ("z ~ x", "negativebinomial", {}),
        ("y ~ x", "negativebinomial", {"x": 0}),
    ]
    for formula, family, priors in others:
        with pytest.raises(mc.DataError, match="another model"):
            mc.build(formula, data, family, priors=priors).attach(idata)
    pm.set_data({"mu_columns": 2 * built.pymc_model["mu_columns"].get_value()}, built.pymc_model)
    with pytest.raises(mc.Error, match="other data"):
        built.fit()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_family_with_no_native_gradient_falls_back():
    scale = mc.Parameter("s", prior=lambda _: mc.Prior("HalfNormal", sigma=3))
    family = mc.Family(
        "truncated", lambda p: pm.TruncatedNormal.dist(p.mu, p.s, lower=0), parameters=(scale,)
    )
    y = stats.truncnorm.rvs(-1, np.inf, 1, size=600, random_state=0)
    with pytest.warns(mc.BackendWarning, match="no gradient"):
        m = fit("y ~ 1", pd.DataFrame({"y": y}), family, chains=2, draws=400, tune=300, cores=1)
    assert_recovers(m, {"Intercept": 1, "s": 1})
