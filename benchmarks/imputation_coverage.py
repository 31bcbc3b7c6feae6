"""Coverage of pooled intervals: `python -m benchmarks.imputation_coverage [data sets] [design]…`.

A skewed confounder is missing for 30% of the people or rows, the more often the worse the outcome.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import optimize, special

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.workers import distributed

PARTS = ["a", "b"]
TRUTH = {"ilr1": 0.5, "z": 0.5}
IMPUTATIONS = 20


def people(rng, count, days=1, is_daily=False):
    """With the linear predictor `eta`, and the confounder `z`."""
    person = np.repeat(np.arange(count), days)
    z = rng.gamma(8, 8**-0.5, count)[person]
    if is_daily:
        z = 0.8 * z + rng.gamma(8, 0.6 * 8**-0.5, len(z))
    z += 10 - z.mean()
    ilr = 0.6 * (z - 10) + rng.normal(0, 0.6, count)[person] + rng.normal(0, 0.5, len(z))
    share = special.expit(np.sqrt(2) * ilr)
    eta = TRUTH["ilr1"] * ilr + TRUTH["z"] * (z - 10)
    return pd.DataFrame({"id": person, "a": share, "b": 1 - share, "z": z, "eta": eta})


def lost(rng, badness):
    pull = 2 * (badness - badness.mean()) / badness.std()
    shift = optimize.brentq(lambda x: special.expit(pull + x).mean() - 0.3, -20, 20)
    return rng.random(len(pull)) < special.expit(pull + shift)


def normal(rng):
    data = people(rng, 600)
    data["y"] = data["eta"] + rng.normal(size=600)
    return data, lost(rng, data["y"]), "y", "gaussian"


def binary_confounder(rng):
    data = people(rng, 600)
    high = 2.0 * (data["z"] > 10)
    data["y"] = data["eta"] + TRUTH["z"] * (high - data["z"]) + rng.normal(size=600)
    return data.assign(z=high), lost(rng, data["y"]), "y", "gaussian"


def clustered(rng, is_daily=False):
    data = people(rng, 200, 5, is_daily)
    data["y"] = data["eta"] + rng.normal(0, 0.7, 200)[data["id"]] + rng.normal(size=1000)
    means = data.groupby("id")["y"].mean().to_numpy()
    return data, lost(rng, data["y"]) if is_daily else lost(rng, means)[data["id"]], "y", "gaussian"


def survival(rng):
    data = people(rng, 800)
    data["age"] = rng.uniform(50, 75, 800)
    start = 0.25 * np.exp(0.09 * (data["age"] - 65) + data["eta"])
    years = np.log1p(rng.exponential(size=800) / start) / 0.09
    data["died"] = 1 * (years < 10)
    data["exit"] = data["age"] + np.minimum(years, 10)
    return data, lost(rng, data["died"]), "censored(exit, event=died, entry=age)", "cox"


DESIGNS = {
    "Single level": normal,
    "Single level, binary confounder": binary_confounder,
    "Clustered, a person's confounder": clustered,
    "Clustered, a day's confounder": lambda rng: clustered(rng, is_daily=True),
    "Cox on the age scale": survival,
}


def replicate(name, seed, cores):
    """The mean and whether the interval covers, for each slope: pooled, then of complete cases."""
    data, is_lost, left, family = DESIGNS[name](np.random.default_rng([14, seed]))
    data["z"] = data["z"].mask(is_lost)
    ids = "id" if data["id"].duplicated().any() else None
    formula = f"{left} ~ ilr + z" + " + (1|id)" * bool(ids)
    options = {"chains": 1, "random_seed": seed, "progressbar": False}
    with warnings.catch_warnings(action="ignore"):
        frames = mc.impute(
            data,
            PARTS,
            covariates=["z"],
            outcomes=[left],
            idvar=ids,
            imputations=IMPUTATIONS,
            random_seed=seed,
            progressbar=False,
        )
        comps = [mc.complr(frame, PARTS, ids, 1) for frame in frames]
        pooled = mc.fit_imputations(
            formula, comps, family, draws=100, tune=80, executor=1, **options
        )
        complete = mc.fit(formula, mc.complr(data, PARTS, ids, 1), family, cores=cores, **options)
    found = []
    for m in (pooled, complete):
        draws = m.draws.sel(parameter=list(TRUTH)).to_numpy().reshape(-1, len(TRUTH))
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
        true = np.array(list(TRUTH.values()))
        found.append([draws.mean(0), (lower < true) & (true < upper)])
    return np.array(found)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    print("| Design | Exposure, pooled | Complete cases | Confounder, pooled | Complete cases |")
    print("|---|---|---|---|---|")
    for design in sys.argv[2:] or DESIGNS:
        tasks = ((design, seed) for seed in range(count))
        means = np.mean(list(distributed(replicate, tasks, count, None)), axis=0)
        cells = [f"{mean:.2f}, {covered:.1%}" for slope in means.T for mean, covered in slope.T]
        print(f"| {design} | {' | '.join(cells)} |", flush=True)
