"""Each model of days in sequence, with each analysis."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.support import (
    ABC,
    PEOPLE,
    short_fit,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MAIN = "bilr + wilr + arm"
NORMAL = {"sd": 0.5, "sigma": 0.5}
MODELS = {
    "residual series": (
        f"y ~ {MAIN} + ar(Time) + (1 + wilr1|ID)",
        "lognormal",
        NORMAL | {"ar": 0.5},
        "arithmetic",
    ),
    "latent series": (
        f"y ~ {MAIN} + ar(Time) + (1|ID)",
        "bernoulli",
        {"sd": 0.5, "ar": 0.5},
        "arithmetic",
    ),
    "latent means": (f"y ~ {MAIN} + (1|ID)", "gaussian", NORMAL, "latent"),
    "latent means and series": (
        f"y ~ {MAIN} + ar(Time) + (1|ID)",
        "poisson",
        {"sd": 0.5, "ar": 0.5},
        "latent",
    ),
    "lags": (
        f"y ~ {MAIN} + lag(y) + lag(wilr) + (1|ID)",
        "gaussian",
        NORMAL | {"lag(y)": 0.3},
        "arithmetic",
    ),
    "joint": (
        ["ilr ~ arm + ar(Time) + (1|ID)", f"y ~ {MAIN} + (1|ID)"],
        ["gaussian", "poisson"],
        NORMAL | {"ar": 0.3},
        "latent",
    ),
    "dynamic": (
        ["ilr ~ arm + lag(ilr) + lag(y) + (1|p|ID)", "y ~ arm + wilr + lag(y) + (1|p|ID)"],
        "gaussian",
        NORMAL,
        "arithmetic",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_works_with_every_analysis(name, tmp_path):
    formula, family, truth, center = MODELS[name]
    design = {
        "clusters": 25,
        "days": 8,
        "cluster_covariates": {"arm": ["p", "q"]},
        "missing_days": 0.1,
    }
    data, true = mc.simulate(
        formula, truth, family, **PEOPLE, **design, center=center, random_seed=0
    )
    m = short_fit(
        formula, mc.complr(data, ABC, "ID", center=center, time="Time"), family, draws=100
    )
    assert list(true.index) == list(m.summary().index)
    m.save(tmp_path / "fit.nc")
    again = mc.load(tmp_path / "fit.nc")
    assert again.spec == m.spec
    for ref in ("grandmean", "clustermean"):
        moves = mc.substitution(m, 1, ref, by="arm")
        assert np.isfinite(moves.values).all()
        assert_allclose(mc.substitution(again, 1, ref, by="arm").values, moves.values)
    one = again.outcome("y")
    rows = data.loc[one.data.index]
    has_past = (
        slice(None)
        if name != "lags"
        else rows.index.isin(mc.lag(rows, "y", "Time", "ID").dropna().index)
    )
    assert_allclose(
        one.predict(rows[has_past]).draws, m.outcome("y").predict().draws[..., has_past]
    )
    assert np.isfinite(m.predict(rows[has_past][:9], "predictive").draws).all()
    assert len(mc.marginal_means(one, "arm").summary()) == 2
    by_row = mc.loo(again).elpd
    assert mc.kfold(m, 3, progressbar=False, executor=1).elpd == pytest.approx(
        by_row, abs=0.25 * len(data)
    )
    assert mc.kfold(m, 2, "ID", progressbar=False, executor=1).elpd < by_row + 0.1 * len(data)
    for add in (mc.prior_predictive, mc.posterior_predictive, mc.log_likelihood, mc.log_prior):
        add(m)
    observed = [variable.name for variable in m.pymc_model.observed_RVs]
    assert observed == list(m.idata["observed_data"])
    assert set(m.idata["log_likelihood"]) == set(m.idata["posterior_predictive"]) <= set(observed)
    drawn = pm.draw(m.pymc_model.observed_RVs, random_seed=0, mode="FAST_COMPILE")
    assert [x.shape for x in drawn] == [x.shape for x in m.idata["observed_data"].values()]
    mc.report(again, tmp_path / "report.html")
    assert "Reliability" in (tmp_path / "report.html").read_text()
