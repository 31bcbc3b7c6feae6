"""Coverage for days in sequence: `python -m benchmarks.series_coverage [data sets] [study]…`.

The data come from plain NumPy, not from `simulate`. The first hundred are also fitted naively.
"""

import sys
import warnings
from itertools import islice

import numpy as np
import pandas as pd

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.workers import distributed

PARTS = ["a", "b", "c"]
PEOPLE = 100


def series(rng, days, persistence, inputs=0.0):
    """(people, days, 2) of a long autoregression with unit shocks."""
    values = rng.normal(size=(PEOPLE, 30 + days, 2)) + inputs
    for day in range(1, 30 + days):
        values[:, day] += persistence * values[:, day - 1]
    return values[:, -days:]


def diary(coordinates, **columns):
    days = coordinates.shape[1]
    frame = pd.DataFrame(mc.simplex.ilr_inverse(coordinates.reshape(-1, 2)), columns=PARTS)
    columns |= {"id": np.arange(PEOPLE)[:, None], "day": np.arange(days)}
    return frame.assign(
        **{k: np.broadcast_to(x, (PEOPLE, days)).ravel() for k, x in columns.items()}
    )


def fitted(formula, frame, center, rng, cores):
    comp = mc.complr(frame, PARTS, "id", center=center)
    return mc.fit(formula, comp, chains=1, random_seed=rng, progressbar=False, cores=cores)


def between(rng, cores):
    age = 40 + rng.gamma(4, 4, (PEOPLE, 1))
    means = 0.025 * (age[..., None] - 56) + rng.normal(0, 0.3, (PEOPLE, 1, 2))
    y = (
        means[..., 0]
        + 0.03 * age
        + rng.normal(0, 0.4, (PEOPLE, 1))
        + rng.normal(0, 0.6, (PEOPLE, 3))
    )
    frame = diary(means + 0.35 * series(rng, 3, 0), age=age, y=y)
    fits = (
        fitted("y ~ bilr + wilr + age + (1|id)", frame, x, rng, cores)
        for x in ("latent", "geometric")
    )
    return (m.summary().loc["bilr1"] for m in fits)


def lag(rng, cores):
    y = 5 + rng.normal(size=(PEOPLE, 1)) + series(rng, 7, 0.3)[..., 0]
    frame = diary(series(rng, 7, 0), y=y)
    frame = frame[rng.random(len(frame)) > 0.1]
    centred = mc.center(mc.lag(frame, "y", "day", "id"), "y_lag1", "id").eval(
        "past = y_lag1_within"
    )
    return (
        fitted(f"y ~ {term} + (1|id)", centred, "geometric", rng, cores).summary().iloc[1]
        for term in ("lag(y, day)", "past")
    )


def indirect(rng, cores):
    arm = np.arange(PEOPLE)[:, None] % 2
    means = arm[..., None] * np.array([0.3, -0.2]) + rng.normal(0, 0.3, (PEOPLE, 1, 2))
    within = 0.3 * series(rng, 5, 0)
    y = 0.2 * arm + means @ [1, -1] + 0.2 * within[..., 0] + rng.normal(0, 0.3, (PEOPLE, 1))
    frame = diary(means + within, arm=arm, y=rng.normal(y, 0.5))
    formulas = ["ilr ~ arm + (1|id)", "y ~ arm + bilr + wilr + (1|id)"]
    fits = (fitted(formulas, frame, center, rng, cores) for center in ("latent", "geometric"))
    return (mc.mediation(m, "arm").summary().iloc[2] for m in fits)


def null_within(rng, cores):
    coordinates = rng.normal(0, 0.3, (PEOPLE, 1, 2)) + 0.2 * series(rng, 14, 0.6)
    frame = diary(coordinates, y=rng.normal(size=(PEOPLE, 1)) + series(rng, 14, 0.7)[..., 0])
    frame = frame[rng.random(len(frame)) > 0.1]
    return (
        fitted(f"y ~ bilr + wilr + (1|id){term}", frame, "arithmetic", rng, cores)
        .summary()
        .loc["wilr1"]
        for term in (" + ar(day)", "")
    )


STUDIES = {
    "Between effect, 3 days, a confounder": (between, 1.0),
    "Lag, 7 days, a tenth missing": (lag, 0.3),
    "Indirect effect through a composition, 5 days": (indirect, 0.5),
    "No within effect, both autocorrelated, 14 days": (null_within, 0.0),
}


def intervals(name, seed, cores):
    with warnings.catch_warnings(action="ignore"):
        found = STUDIES[name][0](np.random.default_rng([3, seed]), cores)
        return [
            own[["mean", "lower", "upper"]].to_numpy(float)
            for own in islice(found, 1 + (seed < 100))
        ]


def report(name, count):
    truth = STUDIES[name][1]
    found = list(distributed(intervals, ((name, seed) for seed in range(count)), count, None))
    cells = []
    for k in (0, 1):
        mean, lower, upper = np.transpose([own[k] for own in found if own[k:]])
        cells.append(f"{mean.mean():.2f}, {((lower < truth) & (truth < upper)).mean():.1%}")
    print(f"| {name} | {truth:g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print("| Effect | Truth | Mean, coverage | The naive model's |\n|---|---|---|---|")
    for study in sys.argv[2:] or STUDIES:
        report(study, int(sys.argv[1]) if sys.argv[1:] else 500)
