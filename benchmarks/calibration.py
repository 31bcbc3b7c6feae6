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
from benchmarks.cases import SPECIES_FAMILIES
from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.fitting.sampling import sample_posterior
from multilevelcoda_pymc.fitting.summary import parameter_draws
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.workers import distributed

_RESOLUTION = 1e-10  # of times that are near one
PARTS = ["a", "b", "c"]
NORMAL, HALF = mc.Prior("Normal", mu=0, sigma=1), mc.Prior("HalfNormal", sigma=1)
BASE = {"Intercept": NORMAL, "common": NORMAL, "sd": HALF}
GAUSSIAN = BASE | {"sigma": mc.Prior("LogNormal", mu=0, sigma=0.5)}
SPREADS = {
    "s": mc.Prior("LogNormal", mu=-1, sigma=0.4),
    "kappa": mc.Prior("LogNormal", mu=-1, sigma=0.4),
}
INTERCEPT = "y ~ x + (1|ID)"
LINKED = "y ~ x + (1|p|ID); z ~ x + (1|p|ID)"
SERIES = {"ar": mc.Prior("Uniform", lower=-0.8, upper=0.9)}
SMALL = {"sd": mc.Prior("HalfNormal", sigma=0.5)}
SHAPE = mc.Prior("LogNormal", mu=1, sigma=0.5)
PRECISION = mc.Prior("LogNormal", mu=3.5, sigma=0.4)
OFTEN = {"psi": mc.Prior("Beta", alpha=6, beta=4)}
WIDE = mc.Prior("Normal", mu=0, sigma=2)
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
    "Nested groups": ("y ~ x + (1 + x|site) + (1|ID)", "gaussian", GAUSSIAN, [1, 4, 8]),
    "Nested groups, compositional outcome": (
        "ilr ~ x + (1|site) + (1|ID)",
        "gaussian",
        GAUSSIAN,
        [1, 4, 8],
    ),
    "Crossed and nested groups": (
        f"{INTERCEPT} + (1|site) + (1|arm)",
        "gaussian",
        GAUSSIAN,
        [1, 4, 8],
    ),
    "Residual series, nested groups": (
        f"{INTERCEPT} + (1|site) + ar(Time)",
        "gaussian",
        GAUSSIAN | SERIES,
        [1, 4, 8],
    ),
    # From 1,000 rows, the sampler moves differently.
    "Many rows, correlated slopes": ("y ~ x + (1 + x|ID)", "gaussian", GAUSSIAN, [30, 50, 70]),
    "Many rows, Bernoulli": (INTERCEPT, "bernoulli", BASE, [30, 50, 70]),
    "Many rows, Poisson and crossed groups": (
        f"{INTERCEPT} + (1|arm)",
        "poisson",
        BASE | SMALL,
        [30, 50, 70],
    ),
    "SGB": ("ilr ~ x + (1|ID)", "sgb", BASE | SPREADS, [1, 4, 8]),
    **{
        family: (INTERCEPT, family, BASE | own, [1, 4, 8])
        for family, own in {
            "hurdle_gamma": {"alpha": SHAPE} | OFTEN,
            "hurdle_beta": OFTEN | {"kappa": PRECISION} | SMALL,
            "ordered_beta": {"kappa": PRECISION, "threshold": WIDE} | SMALL,
            "hurdle_poisson": OFTEN | SMALL,
            "hurdle_negativebinomial": OFTEN | {"alpha": SHAPE} | SMALL,
        }.items()
    },
    "beta_binomial": ("p(y, 12) ~ x + (1|ID)", "beta_binomial", BASE | {"kappa": SHAPE}, [1, 4, 8]),
    "Residual series": (f"{INTERCEPT} + ar(Time)", "gaussian", GAUSSIAN | SERIES, [1, 4, 8]),
    "Residual series, crossed groups": (
        f"{INTERCEPT} + (1|Time) + ar(Time)",
        "gaussian",
        GAUSSIAN | SERIES,
        [1, 4, 8],
    ),
    "Latent series": (f"{INTERCEPT} + ar(Time)", "poisson", BASE | SERIES | SMALL, [1, 4, 8]),
    "Joint, normal": (LINKED, "gaussian", GAUSSIAN, [1, 4, 8]),
    "Joint, two families": (LINKED, ["gaussian", "bernoulli"], GAUSSIAN, [1, 4, 8]),
}


# These models' columns depend on their unknowns, so `simulate` makes their data. Slopes and SDs
# are drawn from the priors. The rest are fixed, and fitted with weak ones.
SIMULATED = {
    "Latent means": ("y ~ bilr + wilr + (1|ID)", "gaussian", "latent"),
    "Latent means, Bernoulli": ("y ~ bilr + wilr + (1|ID)", "bernoulli", "latent"),
    "Lagged outcome": ("y ~ lag(y) + (1|ID)", "gaussian", "arithmetic"),
}


# A fit would place its own knots, so these keep the first one's and are given new rows.
ENTERING = "censored(t, event=e, entry=age)"
COHORTS = {
    "Cox, entry and strata": (f"{ENTERING} ~ x + strata(sex)", "cox"),
    "Cox, tv and groups": (f"{ENTERING} ~ tv(x) + (1|ID)", "cox"),
    "Weibull, entry, strata and tv": (f"{ENTERING} ~ tv(x) + strata(sex)", "weibull"),
    "Competing causes": ("censored(t, event=e, censor=0) ~ x", "cox"),
}

# Default priors follow the data, so these too keep the first fit's and are given new rows.
COMMUNITY = "ilr ~ x + (1|ID)"
TABLES = {
    f"{family}, rank {rank}": (COMMUNITY, family, rank)
    for rank in ("full", 1)
    for family in SPECIES_FAMILIES
} | {"gaussian, rank 1": (COMMUNITY, "gaussian", 1), "Horseshoe": ("y ~ ilr", "gaussian", None)}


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
    return np.hstack(
        [first[x].to_numpy().reshape(dataset.sizes["draw"], -1) for x in sorted(first)]
    )


def ranks(name, frame, truth, seed, cores):
    m = fitted(name, frame, seed, cores)
    return ranked(m, scalars(m.idata["posterior"].to_dataset()), truth, seed)


def ranked(m, draws, truth, seed):
    draws = draws[::4]  # Thinned to near independence.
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
    frame = frame.assign(site=frame["ID"] % 7, arm=frame["Time"] % 4)
    frame["y"] = frame["z"] = np.arange(len(frame)) % 2 / (2 if name.endswith("_beta") else 1)
    frame["y"] *= 1 + np.arange(len(frame)) % 3 / 4 * name.endswith(("_beta", "_gamma"))
    prior = mc.prior_predictive(fitted(name, frame, 0), count, random_seed=1)
    truths = scalars(prior["prior"].to_dataset())
    drawn = prior["prior_predictive"].to_dataset()
    outcomes = np.concatenate([np.atleast_3d(x.to_numpy()[0]) for x in drawn.values()], axis=2)
    is_fitted = np.ptp(outcomes, axis=1).all(1)  # An outcome that never varies is refused.
    columns = PARTS if "part" in drawn.dims else ["y", "z"][: outcomes.shape[2]]
    tasks = (
        (name, frame.assign(**pd.DataFrame(y, columns=columns)), truth, k)
        for k, (y, truth) in enumerate(zip(outcomes[is_fitted], truths[is_fitted], strict=True))
    )
    summarise(name, ranks, tasks, count)


def of_simulated(name, seed, cores):
    formula, family, center = SIMULATED[name]
    rng = np.random.default_rng([2, seed])
    slopes = ["lag(y)"] if "lag" in formula else ["bilr1", "wilr1"]
    spread = 0.25 if "lag" in formula else 1
    truth = dict(zip(slopes, rng.normal(0, spread, len(slopes)), strict=True))
    truth |= {"Intercept": 0, "sd(Intercept|ID)": abs(rng.normal())}
    priors = dict.fromkeys(slopes, mc.Prior("Normal", mu=0, sigma=spread)) | {"sd": HALF}
    if family == "gaussian":
        truth["sigma"] = rng.lognormal(0, 0.5)
        priors["sigma"] = GAUSSIAN["sigma"]
    design = {
        "mean": {"a": 1, "b": 1},
        "between": 0.3,
        "within": 0.3,
        "clusters": 50,
        "days": [2, 4, 8],
    }
    data, _ = mc.simulate(formula, truth, family, **design, center=center, random_seed=rng)
    comp = mc.complr(data, ["a", "b"], "ID", center=center, time="Time")
    with warnings.catch_warnings(action="ignore"):
        m = mc.fit(formula, comp, family, None, priors, 400, 1, seed, False, cores=cores)
    del truth["Intercept"]
    return ranked(m, m.draws.sel(parameter=list(truth)).to_numpy()[0], list(truth.values()), seed)


def of_model(model, truth, seed, cores):
    m = sample_posterior(model, Settings(400, None, 1, seed), cores)
    return ranked(m, m.draws.to_numpy()[0], truth, seed)


def calibrate_cohort(name, count):
    formula, family = COHORTS[name]
    rng = np.random.default_rng(0)
    age = rng.uniform(1, 3, 200) * ("age" in formula)
    frame = pd.DataFrame({"x": rng.normal(size=200), "ID": np.arange(200) % 25, "age": age}).assign(
        sex=rng.choice(["f", "m"], 200),
        t=age + rng.exponential(1, 200).clip(max=2),
        e=np.arange(200) % (3 if "censor=" in formula else 2),
    )
    priors = {
        "Intercept": mc.Prior("Normal", mu=0.7, sigma=0.3),
        "common": mc.Prior("Normal", mu=0, sigma=0.4),
    }
    priors |= SMALL if "ID" in formula else {}
    with warnings.catch_warnings(action="ignore"):
        first = mc.fit(formula, frame, family, None, priors, 10, 1, 0, False)
    prior = mc.prior_predictive(first, 5 * count, random_seed=1)
    truths = parameter_draws(prior["prior"].to_dataset()).to_numpy()[0]
    times = np.stack([x.to_numpy()[0] for x in prior["prior_predictive"].values()], axis=1)
    end = np.minimum(age + 2, frame["t"].max())
    # Under a huge hazard, times round to their entries. Choosing by the data keeps ranks uniform.
    is_resolved = (times - age > _RESOLUTION).all(axis=(1, 2))
    times = times[is_resolved][:count]
    truths = truths[is_resolved][:count]

    def tasks():
        for k, (own, truth) in enumerate(zip(times, truths, strict=True)):
            cause = (1 + own.argmin(0)) * (own.min(0) <= end)
            rows = first.model.rows.assign(t=np.minimum(own.min(0), end), e=1.0 * cause)
            yield Model(first.spec, rows), truth, k

    summarise(name, of_model, tasks(), count)


def calibrate_table(name, count):
    formula, family, rank = TABLES[name]
    rng = np.random.default_rng(0)
    parts = [f"sp{k}" for k in range(60 if rank is None else 4 if rank == "full" else 8)]
    frame = pd.DataFrame(1 + rng.poisson(rng.gamma(2, 2, (40, len(parts)))), columns=parts)
    frame = frame.assign(x=rng.normal(size=40), y=rng.normal(size=40), ID=np.arange(40) % 8)
    comp = mc.complr(frame, parts, total=1)
    priors = {"Intercept": NORMAL, "common": mc.Prior("Normal", mu=0, sigma=0.5)} | SMALL
    if rank is None:
        priors = {"ilr": mc.Prior("Horseshoe"), "sigma": GAUSSIAN["sigma"]}
    priors |= {"kappa": PRECISION} if "dirichlet" in family else {}
    if family in ("gaussian", "logistic_normal_multinomial") and rank:
        priors["sigma"] = SMALL["sd"]
    with warnings.catch_warnings(action="ignore"):
        first = mc.fit(formula, comp, family, None, priors, 10, 1, 0, False, rank=rank)
    prior = mc.prior_predictive(first, 2 * count, random_seed=1)
    truths = parameter_draws(prior["prior"].to_dataset()).to_numpy()[0]
    outcomes = np.atleast_3d(prior["prior_predictive"]["y"].to_numpy()[0]).astype(float)
    is_fitted = (outcomes != 0).any(1).all(1)  # A part that never occurs is refused.
    columns = parts if rank else ["y"]
    tasks = (
        (Model(first.spec, first.model.rows.assign(**pd.DataFrame(y, columns=columns))), truth, k)
        for k, y, truth in zip(range(count), outcomes[is_fitted], truths[is_fitted], strict=False)
    )
    summarise(name, of_model, tasks, count)


def summarise(name, work, tasks, count):
    levels, diverged = map(np.array, zip(*distributed(work, tasks, count, None), strict=True))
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
    for path in sys.argv[2:] or [*PATHS, *SIMULATED, *COHORTS, *TABLES]:
        count = int(sys.argv[1]) if sys.argv[1:] else 300
        if path in PATHS:
            calibrate(path, count)
        elif path in TABLES:
            calibrate_table(path, count)
        elif path in COHORTS:
            calibrate_cohort(path, count)
        else:
            summarise(path, of_simulated, ((path, k) for k in range(count)), count)
