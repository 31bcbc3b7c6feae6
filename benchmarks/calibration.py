"""Simulation-based calibration: `python -m benchmarks.calibration [replications] [path]…`.

Parameters are drawn from the priors, data from them, and the data are fitted. If the sampler is
right, each true value's rank among the draws is uniform.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.workers import distributed

PARTS = ["a", "b", "c"]
NORMAL, HALF = mc.Prior("Normal", mu=0, sigma=1), mc.Prior("HalfNormal", sigma=1)
BASE = {"Intercept": NORMAL, "common": NORMAL, "sd": HALF}
GAUSSIAN = BASE | {"sigma": mc.Prior("LogNormal", mu=0, sigma=0.5)}
SPREADS = {
    "s": mc.Prior("LogNormal", mu=-1, sigma=0.4),
    "kappa": mc.Prior("LogNormal", mu=-1, sigma=0.4),
}
INTERCEPT = "y ~ x + (1|ID)"
# Formula, family, priors, and the cluster sizes to draw from.
PATHS = {
    "Random intercept": (INTERCEPT, "gaussian", GAUSSIAN, [2, 8]),
    "Group SD near zero": (
        INTERCEPT,
        "gaussian",
        GAUSSIAN | {"sd": mc.Prior("HalfNormal", sigma=0.01)},
        [2, 8],
    ),
    "Large group SD, small residual": (
        INTERCEPT,
        "gaussian",
        BASE
        | {
            "sd": mc.Prior("HalfNormal", sigma=100),
            "sigma": mc.Prior("LogNormal", mu=-5, sigma=0.5),
        },
        [2, 8],
    ),
    "Mostly clusters of one row": (INTERCEPT, "gaussian", GAUSSIAN, [1, 1, 1, 2]),
    "Correlated slopes": ("y ~ x + (1 + x|ID)", "gaussian", GAUSSIAN, [1, 4, 8]),
    "Compositional outcome": ("ilr ~ x + (1|ID)", "gaussian", GAUSSIAN, [1, 4, 8]),
    "Bernoulli": (INTERCEPT, "bernoulli", BASE, [1, 4, 8]),
    "Poisson, slopes and crossed groups": (
        "y ~ x + (1 + x|ID) + (1|Time)",
        "poisson",
        BASE | {"sd": mc.Prior("HalfNormal", sigma=0.5)},
        [1, 4, 8],
    ),
    "SGB": ("ilr ~ x + (1|ID)", "sgb", BASE | SPREADS, [1, 4, 8]),
}


def fitted(name, frame, seed, cores=None):
    formula, family, priors, _ = PATHS[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return mc.fit(
            formula,
            mc.complr(frame, PARTS, "ID", 1),
            family,
            None,
            priors,
            400,
            1,
            seed,
            False,
            cores=cores,
        )


def scalars(dataset):
    """Every parameter, and the first cluster's effects: (draws, quantities)."""
    first = dataset.isel({dim: 0 for dim in dataset.dims if dim.endswith("_level")})
    return np.hstack([x.to_numpy().reshape(dataset.sizes["draw"], -1) for x in first.values()])


def ranks(name, frame, truth, seed, cores):
    m = fitted(name, frame, seed, cores)
    draws = scalars(m.idata["posterior"].to_dataset())[::4]  # Thinned to near independence.
    jitter = np.random.default_rng(seed).random(len(truth))
    return ((draws < truth).sum(0) + jitter) / (len(draws) + 1), bool(
        m.idata["sample_stats"]["diverging"].any()
    )


def calibrate(name, count):
    design = {
        "mean": dict.fromkeys(PARTS, 1),
        "between": 0.1,
        "within": 0.1,
        "covariates": {"x": stats.norm()},
    }
    frame = mc.simulate(**design, clusters=25, days=PATHS[name][3], random_seed=0).data
    frame["y"] = np.arange(len(frame)) % 2
    prior = mc.prior_predictive(fitted(name, frame, 0), count, random_seed=1)
    truths, outcomes = (
        scalars(prior["prior"].to_dataset()),
        prior["prior_predictive"]["y"].to_numpy()[0],
    )
    columns = PARTS if outcomes.ndim == 3 else ["y"]
    tasks = (
        (name, frame.assign(**pd.DataFrame(y, columns=columns)), truth, k)
        for k, (y, truth) in enumerate(zip(outcomes, truths, strict=True))
    )
    levels, diverged = map(np.array, zip(*distributed(ranks, tasks, count, None), strict=True))
    smallest = min(stats.kstest(column, "uniform").pvalue for column in levels.T)
    covered = (np.abs(levels - 0.5) < 0.475).mean()
    print(
        f"| {name} | {levels.shape[1]} | {min(1, smallest * levels.shape[1]):.2f} | {covered:.1%} "
        f"| {diverged.sum()} |",
        flush=True,
    )


if __name__ == "__main__":
    print(
        "| Path | Quantities | Uniformity p (Bonferroni) | 95% coverage | Fits with divergences "
        "|\n|---|---|---|---|---|"
    )
    for path in sys.argv[2:] or PATHS:
        calibrate(path, int(sys.argv[1]) if sys.argv[1:] else 300)
