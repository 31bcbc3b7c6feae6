"""What the tests share."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.families.family import prior
from multilevelcoda_pymc.inference.nuts import Settings
from multilevelcoda_pymc.inference.posterior import posterior_dataset
from multilevelcoda_pymc.inference.specification import specify
from multilevelcoda_pymc.model.prior_draws import draw_from_priors

ROOT = Path(__file__).parents[1]
PARTS = ["TST", "WAKE", "MVPA", "LPA", "SB"]
WEARABLE_PARTS = ["sleep", "awake_in_bed", "sedentary", "light", "mvpa"]
MOVE = ["level", "from_part", "to_part", "delta"]


def shared(name):
    path = Path(os.environ.get("MULTILEVELCODA_SHARED", ROOT.parent / "shared")) / name
    if not path.exists():
        reason = "the reference data are absent; set MULTILEVELCODA_SHARED to their folder"
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)
    return path


def shared_csv(name):
    return pd.read_csv(shared(name))


def shared_json(name):
    return json.loads(shared(name).read_text())


def fit(*args, **kwargs):
    """A seeded fit. Warnings are errors in tests, so it has also passed the convergence checks."""
    return mc.fit(*args, **{"random_seed": 1, "progressbar": False} | kwargs)


def short_fit(*args, **kwargs):
    """A fit that is too short for the convergence checks."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mc.ConvergenceWarning)
        return fit(*args, **{"chains": 2, "draws": 300, "tune": 150} | kwargs)


def specified(formula, data, **kwargs):
    return specify(formula, data, Settings(20, 20, 1, 0), **kwargs)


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


def draws_of(m, *names):
    """(draws, names)."""
    return m.draws.sel(parameter=list(names)).to_numpy().reshape(-1, len(names))


def assert_agrees(summary, reference, keys, within=0.25):
    """Means within a quarter of a reference SD and SDs within 20%, for every reference row."""
    both = reference.merge(summary.reset_index(), on=keys, suffixes=("_reference", ""))
    assert len(both) == len(reference)
    assert ((both["mean"] - both["mean_reference"]).abs() / both["sd_reference"]).max() < within
    assert (both["sd"] / both["sd_reference"] - 1).abs().max() < 0.2


def assert_recovers(m, truth):
    summary = m.summary().loc[list(truth)]
    errors = (summary["mean"] - pd.Series(truth)) / summary["sd"]
    assert errors.abs().max() < 3.5, errors
    assert m.summary()["r_hat"].max() < 1.05
