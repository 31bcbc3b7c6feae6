"""Shortcuts through the package's internals, for tests that need no sampling."""

import numpy as np
import xarray as xr

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.model.prior_draws import draw_from_priors
from multilevelcoda_pymc.model.variables import posterior_dataset
from multilevelcoda_pymc.priors.specs import prior

TAME = {
    "Normal": prior("Normal", mu=0, sigma=0.3),
    "HalfStudentT": prior("Uniform", lower=0.4, upper=1),
    "LogNormal": prior("Uniform", lower=1, upper=3),
}


def specified(formula, data, **kwargs):
    return mc.build(formula, data, **kwargs).model


def unsampled(formula, data, draws=20, **kwargs):
    """A `Fit` with arbitrary but tame draws, for testing what is computed from draws."""
    model = specified(formula, data, **kwargs)
    tame = model.with_priors({name: TAME.get(own.name, own) for name, own in model.priors.items()})
    posterior = posterior_dataset(tame, draw_from_priors(tame, draws, np.random.default_rng(0)), 1)
    statistics = xr.Dataset({"diverging": (("chain", "draw"), np.zeros((1, draws), bool))})
    statistics = statistics.assign_coords(posterior[["chain", "draw"]].coords)
    idata = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})
    return mc.Fit(model, idata, Settings(draws, 20, 1, 0))
