"""Coverage under a survey design: `python -m benchmarks.coverage [samples] [model]…`.

Each sample has 30 strata of two units. Units differ in level and slope. People are drawn with a
chance that depends on their outcome or, with repeated days, on their own effect, so the weights
are informative. The truth is the model's fit to the population, which the design estimates.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import optimize, special

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.workers import distributed

STRATA, UNITS = 30, 2
_STRATUM_EFFECTS = 0.3 * special.ndtri((np.arange(STRATA) + 0.5) / STRATA)
# Family, days a person, and people in a unit before selection.
MODELS = {
    "Gaussian": ("gaussian", 1, 80),
    "Bernoulli": ("bernoulli", 1, 80),
    "Poisson": ("poisson", 1, 80),
    "Gaussian with (1|person)": ("gaussian", 4, 30),
    "Bernoulli with (1|person)": ("bernoulli", 4, 30),
}


def population(name, rng, units=UNITS):
    """Its rows, and each person's chance of being drawn."""
    family, days, size = MODELS[name]
    unit = np.repeat(np.arange(STRATA * units), size)
    person = np.repeat(np.arange(len(unit)), days)
    level, slope, shift = rng.normal(0, [[0.3], [0.15], [0.3]], (3, STRATA * units))[
        :, unit[person]
    ]
    own = rng.normal(size=len(unit))
    x = 50 + rng.gamma(4, 0.5, len(person)) + shift
    eta = _STRATUM_EFFECTS[unit[person] // units] + level + (0.5 + slope) * (x - 52)
    eta += own[person] if days > 1 else 0
    y = {
        "gaussian": lambda: rng.normal(eta),
        "bernoulli": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta / 2)),
    }[family]()
    chance = 0.15 + 0.6 * special.expit(-1.5 * (own if days > 1 else y - 0.5))
    columns = {"stratum": unit[person] // units, "psu": unit[person] % units, "person": person}
    return pd.DataFrame(columns | {"x": x, "y": y, "w": 1 / chance[person]}), chance


def truth(name):
    """The maximum-likelihood values in a large population, by quadrature."""
    family, days, _ = MODELS[name]
    rows, _ = population(name, np.random.default_rng(0), units=600 // days)
    x, y = rows["x"].to_numpy() - 52, rows["y"].to_numpy()
    nodes, chances = np.polynomial.hermite_e.hermegauss(21 if days > 1 else 1)

    def loss(p):
        eta = p[0] + p[1] * x + p[2] * nodes[:, None]
        logs = {
            "gaussian": lambda: -((y - eta) ** 2) / (2 * p[3] ** 2) - np.log(abs(p[3])),
            "bernoulli": lambda: y * eta - np.logaddexp(0, eta),
            "poisson": lambda: y * eta - np.exp(eta),
        }[family]()
        people = logs.reshape(len(nodes), -1, days).sum(2)
        return -special.logsumexp(people, axis=0, b=chances[:, None]).mean()

    best = optimize.minimize(loss, [0, 0.4, 1, 1], method="L-BFGS-B").x
    values = {"Intercept": best[0] - 52 * best[1], "x": best[1], "level": best[0]}
    values |= {"sd(Intercept|person)": abs(best[2])} if days > 1 else {}
    return pd.Series(values | ({"sigma": abs(best[3])} if family == "gaussian" else {}))


def intervals(name, seed, cores):
    family, days, _ = MODELS[name]
    rng = np.random.default_rng([1, seed])
    rows, chance = population(name, rng)
    sample = rows[(rng.random(len(chance)) < chance)[rows["person"]]]
    formula = "y ~ x + (1|person)" if days > 1 else "y ~ x"
    design = {"weights": "w", "strata": "stratum", "psu": "psu"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        m = mc.fit(
            formula,
            sample,
            family,
            chains=1,
            random_seed=rng,
            progressbar=False,
            cores=cores,
            **design,
        )
    level = mc.marginal_means(m, {"x": 52}, scale="link").summary().set_axis(["level"])
    return pd.concat([m.summary(), level])[["lower", "upper"]]


def report(name, count):
    true = truth(name)
    tasks = ((name, seed) for seed in range(count))
    covered = [
        true.between(found["lower"][true.index], found["upper"][true.index])
        for found in distributed(intervals, tasks, count, None)
    ]
    shares = pd.DataFrame(covered).mean()
    cells = [f"{shares[key]:.1%}" if key in shares else "" for key in _COLUMNS]
    print(f"| {name.replace('|', r'\|')} | {' | '.join(cells)} |", flush=True)


_COLUMNS = ["level", "x", "sd(Intercept|person)", "sigma"]

if __name__ == "__main__":
    print("| Model | Level | Slope | Group SD | `sigma` |\n|---|---|---|---|---|")
    for model in sys.argv[2:] or MODELS:
        report(model, int(sys.argv[1]) if sys.argv[1:] else 1000)
