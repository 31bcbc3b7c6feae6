"""Cohorts with known hazards, and Cox's own estimator, both written apart from the package."""

import numpy as np
import pandas as pd
from scipy import optimize, special

from tests.support import ABC

AGE_SCALE = "censored(exit, event=died, entry=age)"
AGEING = 0.095  # the hazard's rise per year: 115-fold from 40 to 90
SLOPES = {"ilr1": 0.5, "ilr2": 0.3, "bmi": 0.04}


def relative_hazards(people):
    logs = np.log(people[ABC].to_numpy())
    ilr1 = np.sqrt(2 / 3) * (logs[:, 0] - logs[:, 1:].mean(1))
    ilr2 = np.sqrt(1 / 2) * (logs[:, 1] - logs[:, 2])
    return np.exp(0.5 * (ilr1 - 1.4) + 0.3 * (ilr2 - 1.5) + 0.04 * (people["bmi"].to_numpy() - 27))


def cumulative_hazard(age, sex):
    """Men's starts higher and rises more slowly."""
    rate = np.where(sex == "m", 0.7, 1) * AGEING
    return np.where(sex == "m", 0.04, 0.025) / rate * np.exp(rate * (age - 70)), rate


def true_risk(people, years):
    start, rate = cumulative_hazard(people["age"].to_numpy(), people["sex"].to_numpy())
    return 1 - np.exp(-start * np.expm1(rate * years) * relative_hazards(people))


def cohort(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.uniform(40, 80, n)
    logs = np.log([700, 400, 40]) + rng.normal(0, [0.2, 0.3, 0.7], (n, 3))
    logs[:, 2] -= 0.02 * (age - 60)
    people = pd.DataFrame(1440 * special.softmax(logs, axis=1), columns=ABC).assign(
        id=np.arange(n),
        age=age,
        sex=rng.choice(["f", "m"], n),
        bmi=18 + rng.gamma(4, 2.2, n) - 1.5 * (logs[:, 2] - 3.7),
        site=rng.integers(12, size=n),
    )
    start, rate = cumulative_hazard(age, people["sex"].to_numpy())
    lived = np.log1p(rng.exponential(size=n) / (start * relative_hazards(people))) / rate
    followed = rng.uniform(8, 14, n)
    years = np.minimum(lived, followed)
    return people.assign(years=years, exit=age + years, died=1 * (lived < followed))


def split(people, every=4.0):
    """The same follow-up as start-stop rows."""
    rows = people.loc[people.index.repeat(np.ceil(people["years"] / every).astype(int))]
    start = rows["age"] + every * rows.groupby("id").cumcount()
    stop = np.minimum(start + every, rows["exit"])
    return rows.assign(
        start=start, stop=stop, died=rows["died"] * (stop == rows["exit"])
    ).reset_index(drop=True)


def partial_likelihood(slopes, columns, entry, exit, died, strata):
    """`columns` gives (rows, slopes) covariates at a time."""
    total = 0
    for row in np.flatnonzero(died):
        eta = columns(exit[row]) @ slopes
        at_risk = (entry < exit[row]) & (exit >= exit[row]) & (strata == strata[row])
        total += eta[row] - special.logsumexp(eta[at_risk])
    return total


def curvature(function, point, step=1e-3):
    axes = step * np.eye(len(point))
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    corner = [
        [sum(s * t * function(point + s * a + t * b) for s, t in signs) for a in axes] for b in axes
    ]
    return -np.array(corner) / (4 * step**2)


def cox_estimates(x, *follow_up):
    """A table of `mean` and `sd`."""

    def height(slopes):
        return partial_likelihood(slopes, lambda _: x, *follow_up)

    best = optimize.minimize(lambda slopes: -height(slopes), np.zeros(x.shape[1]), tol=1e-2).x
    return pd.DataFrame(
        {"mean": best, "sd": np.sqrt(np.diag(np.linalg.inv(curvature(height, best))))}
    )
