"""What the tests share. It uses the public interface only."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.cli import app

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


def draws_of(m, *names):
    """(draws, names)."""
    return m.draws.sel(parameter=list(names)).to_numpy().reshape(-1, len(names))


def analyze(file, *options, parts=PARTS):
    arguments = ["analyze", file, "--parts", ",".join(parts), *options]
    return CliRunner().invoke(app, list(map(str, arguments)))


def assert_same(found, expected, within=0.2, spread=0.15, message=""):
    """Row by row, means within a share of the expected SD, and SDs within a share of it."""
    assert len(found) == len(expected) > 0
    means, spreads = (found[name].to_numpy() for name in ("mean", "sd"))
    unit = expected["sd"].to_numpy()
    errors = np.abs(means - expected["mean"].to_numpy()) / unit
    assert (errors < within).all(), f"{message} means are off by {errors.max():.2f} SDs"
    assert (np.abs(spreads / unit - 1) < spread).all(), f"{message} SD ratios: {spreads / unit}"


def assert_agrees(summary, reference, keys, within=0.25, spread=0.2):
    """Means within a quarter of a reference SD and SDs within 20%, for every reference row."""
    both = reference[np.atleast_1d(keys)].merge(summary.reset_index(), on=keys)
    assert_same(both, reference, within, spread)


def assert_recovers(m, truth):
    """Each truth lies within 3.5 SDs, and an SD is under 0.3 or 40% of the truth."""
    summary, true = m.summary().loc[list(truth)], pd.Series(truth)
    errors = (summary["mean"] - true) / summary["sd"]
    assert (errors.abs() < 3.5).all(), errors
    assert (summary["sd"] < np.maximum(0.4 * true.abs(), 0.3)).all(), summary["sd"]
    assert m.summary()["r_hat"].max() < 1.05


def slope(function, point, step=1e-6):
    shifts = step * np.eye(len(point))
    return np.array([function(point + s) - function(point - s) for s in shifts]) / (2 * step)


PEOPLE = {"mean": {"a": 700, "b": 500, "c": 240}, "between": 0.1, "within": 0.1}
ABC = ["a", "b", "c"]


def autoregression(rng, times, persistence):
    """A stationary series of unit variance, from its dense covariance."""
    gaps = np.abs(np.subtract.outer(times, times))
    return np.linalg.cholesky(persistence**gaps) @ rng.normal(size=len(times))


def lifesnaps():
    days = shared_csv("data/lifesnaps_daily.csv").dropna(subset="resting_hr")
    return days[(days[WEARABLE_PARTS] > 0).all(axis=1)]


def assert_matches_study(m, name, loose=()):
    """To the tolerances of the reference studies, which are wider for the `loose` parameters."""
    table = shared_csv(f"reference/studies/{name}.csv").set_axis(
        ["parameter", "mean", "sd"], axis=1
    )
    is_loose = table["parameter"].str.startswith(loose)
    if loose:
        assert_agrees(m.summary(), table[is_loose], "parameter", 0.5, 0.25)
    assert_agrees(m.summary(), table[~is_loose], "parameter", 0.3, 0.15)
