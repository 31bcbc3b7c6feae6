"""Time the analyses and the data preparation, each with its summary table."""

import time
import warnings

import numpy as np
import pandas as pd

import multilevelcoda_pymc as mc
from benchmarks.cases import CASES, MAIN, PARTS, biobank_data, cohort_data, paper_data


def timed(name, target, work):
    """The first call, which may load code, and the median of three more."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    goal = f"{target} s" if target else ""
    print(f"| {name} | {seconds[0]:.2f} s | {np.median(seconds[1:]):.2f} s | {goal} |", flush=True)


def fit(formula, data, family="gaussian", **options):
    return mc.fit(formula, data, family, random_seed=1, progressbar=False, **options)


def ten_predictors():
    rng, group = np.random.default_rng(3), np.repeat(np.arange(200), 15)
    x = rng.normal(size=(3000, 10)) + rng.normal(size=(200, 10))[group] + rng.normal(size=(3000, 1))
    y = x @ np.linspace(0, 0.4, 10) + rng.normal(size=200)[group] + rng.normal(0, 2, 3000)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y, group=group)
    return fit(f"y ~ {' + '.join(frame.columns[:10])} + (1|group)", frame)


def time_models():
    comp, deltas = mc.complr(paper_data(), PARTS, "ID", 1440), range(1, 11)
    m, binary = fit(f"Stress ~ {MAIN}", comp), fit(f"High ~ {MAIN}", comp, "bernoulli")
    curved, wide = fit("Stress ~ poly(bilr, 2) + wilr + (1|ID)", comp), ten_predictors()
    adjusted = fit(f"Stress ~ Female + {MAIN}", comp)
    risks = fit(f"High ~ Female + {MAIN}", comp, "bernoulli")
    timed(
        "Substitution, grand mean, deltas 1 to 10",
        0.15,
        lambda: mc.substitution(m, deltas).summary(),
    )
    timed(
        "The same, cluster means", 0.3, lambda: mc.substitution(m, deltas, "clustermean").summary()
    )
    timed(
        "Bernoulli, cluster means, one delta",
        0.35,
        lambda: mc.substitution(binary, 10, "clustermean").summary(),
    )
    timed("`pivot_coord`", None, lambda: mc.pivot_coord(m).summary())
    timed("`predict`, every row", None, lambda: m.predict().summary())
    timed("`loo`", 4, lambda: mc.loo(m))
    timed("`loo` by cluster", None, lambda: mc.loo(m, "ID"))
    timed("Refit in the same process", 0.5, lambda: fit(f"Stress ~ {MAIN}", comp))
    timed(
        "`partition_r2`, 10 predictors, 3,000 rows, with intervals",
        1.5,
        lambda: mc.partition_r2(wide).summary(),
    )
    timed("`marginal_means`", None, lambda: mc.marginal_means(adjusted, "Female").summary())
    timed("The same, Bernoulli", None, lambda: mc.marginal_means(risks, "Female").summary())
    timed("Refit with a survey design", None, lambda: fit(f"Stress ~ {MAIN}", comp, weights="Age"))
    timed(
        "`optimal_composition`, five parts, quadratic",
        2,
        lambda: mc.optimal_composition(curved).summary(),
    )


def time_cohorts():
    comp = mc.complr(cohort_data(), PARTS, total=1440)
    m = fit(CASES["cohort"].formula, comp, "cox")
    causes = fit(CASES["competing"].formula, comp, "cox")
    walk = {"walk": {"SB": -10, "MVPA": 10}}
    timed(
        "Ten-year risk difference of one move, 3,000 people",
        None,
        lambda: mc.reallocate(m, walk, time=10).summary(),
    )
    timed(
        "The same for two competing causes",
        None,
        lambda: mc.reallocate(causes, walk, time=10).summary(),
    )
    timed(
        "Risk curves of 10 times, by sex",
        None,
        lambda: mc.marginal_means(m, "Sex", time=range(1, 11)).summary(),
    )
    timed("`proportional_hazards`", None, lambda: mc.proportional_hazards(m).summary())
    people = mc.datasets.load("cohort")
    roles = {"covariates": ["Age", "Sex", "BMI", "Smoking"], "outcomes": ["Years", "Cause"]}
    parts = ["Sleep", "SB", "LPA", "MVPA"]
    timed(
        "20 imputations of that cohort",
        None,
        lambda: mc.impute(people, parts, **roles, imputations=20, progressbar=False),
    )


def time_data(rows):
    frame, rng = (
        biobank_data(10 * rows).assign(ID=np.arange(10 * rows) // 10),
        np.random.default_rng(4),
    )
    full, comp = rows == 100_000, mc.complr(frame[:rows], PARTS, "ID", 1440)
    messy = frame[:rows][PARTS].mask(lambda x: x < 30, 0).mask(rng.random((rows, 5)) < 0.03)
    timed(f"`complr`, {10 * rows:,} rows", full * 1, lambda: mc.complr(frame, PARTS, "ID", 1440))
    timed(f"`impute`, {rows:,} rows", full * 3, lambda: mc.impute(messy, PARTS, 30))
    timed(f"`.outliers()`, {rows:,} rows", full * 3, comp.outliers)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Task | First call | Later calls | Target |\n|---|---|---|---|")
    time_models()
    time_cohorts()
    for count in (10_000, 100_000):
        time_data(count)
