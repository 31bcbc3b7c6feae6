"""Shortcuts through the package's internals, for tests that need no sampling."""

import numpy as np
import xarray as xr

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.families.family import prior
from multilevelcoda_pymc.formula.selection import Selection
from multilevelcoda_pymc.inference.nuts import Settings
from multilevelcoda_pymc.inference.posterior import posterior_dataset
from multilevelcoda_pymc.inference.specification import specify
from multilevelcoda_pymc.model.prior_draws import draw_from_priors


def specified(formula, data, weights=None, **kwargs):
    return specify(formula, data, Settings(20, 20, 1, 0), selection=Selection(weights), **kwargs)


def unsampled(formula, data, **kwargs):
    """A `Fit` with 20 arbitrary but tame draws, for testing what is computed from draws."""
    spec, problem = specified(formula, data, **kwargs)
    tame = {
        "Normal": prior("Normal", mu=0, sigma=0.3),
        "HalfStudentT": prior("Uniform", lower=0.4, upper=1),
        "LogNormal": prior("Uniform", lower=1, upper=3),
    }
    priors = {name: tame.get(own.name, own) for name, own in spec.priors.items()}
    posterior = posterior_dataset(
        problem, draw_from_priors(problem, priors, 20, np.random.default_rng(0)), 1
    )
    statistics = xr.Dataset({"diverging": (("chain", "draw"), np.zeros((1, 20), bool))})
    return mc.Fit(
        spec,
        problem.rows,
        xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics}),
        problem,
    )
