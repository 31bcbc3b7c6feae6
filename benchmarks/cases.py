"""The models that are timed, and their data."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

PARTS = ["TST", "WAKE", "MVPA", "LPA", "SB"]
MAIN = "bilr + wilr + (1|ID)"


def paper_data(copies=1):
    """The paper's data if they are at hand, otherwise the package's own example."""
    path = Path(os.environ.get("MULTILEVELCODA_SHARED", "../shared")) / "data" / "mcompd.csv"
    if path.exists():
        days = pd.read_csv(path)
    else:
        from multilevelcoda_pymc.datasets import load

        days = load("sleep_wake")
    days["High"] = (days["Stress"] >= 5).astype(int)
    return pd.concat(
        [days.assign(ID=days["ID"] + 1000 * k) for k in range(copies)], ignore_index=True
    )


def family_data():
    """The first 100 people, with an outcome simulated for each family."""
    days = paper_data()
    days = days[days["ID"].isin(days["ID"].unique()[:100])].reset_index(drop=True)
    rng, person, n = np.random.default_rng(1), pd.factorize(days["ID"])[0], len(days)
    eta = 0.3 * np.log(days["MVPA"] / days["SB"]).to_numpy() + rng.normal(0, 0.5, 100)[person]
    mean, chance, kept = np.exp(1 + eta), 1 / (1 + np.exp(-eta)), rng.random(n) < 0.75
    time, end = mean * rng.weibull(1.5, n), rng.uniform(0, 12, n)
    counts = rng.poisson(rng.gamma(3, mean / 3))
    return days.assign(
        y_t=eta + rng.standard_t(4, n),
        y_lognormal=rng.lognormal(eta, 0.6),
        y_hurdle_lognormal=rng.lognormal(eta, 0.6) * kept,
        y_gamma=rng.gamma(3, mean / 3),
        y_beta=rng.beta(10 * chance, 10 * (1 - chance)),
        y_binomial=rng.binomial(12, chance),
        trials=12,
        y_poisson=rng.poisson(mean),
        y_negativebinomial=counts,
        y_zero_inflated_poisson=rng.poisson(mean) * kept,
        y_zero_inflated_negativebinomial=counts * kept,
        y_cumulative=pd.cut(eta + rng.logistic(size=n), [-99, -1.5, 0, 1, 99], labels=list("abcd")),
        y_categorical=np.array(list("abc"))[
            (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(1)
        ],
        time=np.minimum(time, end),
        status=np.where(time < end, "none", "right"),
        y_crossed=eta + rng.normal(0, 0.4, 30)[days["Time"]] + rng.normal(size=n),
        x=(x := rng.uniform(0, 6, n)),
        y_smooth=rng.binomial(1, 1 / (1 + np.exp(-eta - np.sin(x)))),
        y_hurdle_gamma=rng.gamma(3, mean / 3) * kept,
        y_hurdle_beta=(share := rng.beta(10 * chance, 10 * (1 - chance))) * kept,
        y_ordered_beta=np.choose(
            np.digitize(eta + rng.logistic(size=n), [-2.5, 1.5]), [0, share, 1]
        ),
        y_beta_binomial=rng.binomial(12, share),
    )


def biobank_data(rows=100_000):
    rng = np.random.default_rng(2)
    logs = np.log([440, 55, 45, 310, 590]) + rng.normal(0, 0.35, (rows, 5))
    age, bmi = rng.uniform(40, 70, rows), rng.normal(27, 4, rows)
    mean = np.exp(
        1 - 0.3 * (logs[:, 2] - logs[:, 4] + 2.5) + 0.3 * np.sin(age / 6) + ((bmi - 25) / 15) ** 2
    )
    visits = rng.poisson(rng.gamma(2, mean / 2)) * (rng.random(rows) < 0.7)
    days = pd.DataFrame(1440 * special.softmax(logs, axis=1), columns=PARTS)
    return days.assign(age=age, bmi=bmi, visits=visits)


def school_data(schools=24, rows=855):
    """A cluster-randomised trial of two waves, with some children lost."""
    rng = np.random.default_rng(6)
    child = np.sort(rng.permutation(int(1.1 * rows))[:rows])
    child, time = np.divmod(child, 2)
    school = rng.integers(schools, size=child.max() + 1)[child]
    spread = np.array([0.06, 0.25, 0.3, 0.15, 0.1])
    logs = np.log([520, 40, 50, 330, 500]) + np.outer(time * (school % 2), [0, 0, 0.15, 0, 0])
    logs += rng.normal(0, 0.3 * spread, (schools, 5))[school]
    logs += rng.normal(0, spread, (child.max() + 1, 5))[child] + rng.normal(0, spread, logs.shape)
    days = pd.DataFrame(1440 * special.softmax(logs, axis=1), columns=PARTS)
    return days.assign(school=school, child=child, time=time, arm=school % 2)


def events_data(rows=100_000, groups=10_000):
    """A biobank with a rare disease, and its time; and a commoner outcome that is clustered."""
    rng = np.random.default_rng(7)
    frame = biobank_data(rows).assign(
        sex=rng.choice(["f", "m"], rows),
        smoking=rng.choice(["never", "former", "current"], rows, p=[0.55, 0.35, 0.1]),
        group=rng.integers(groups, size=rows),
    )
    eta = (
        0.08 * (frame["age"] - 55) + 0.4 * (frame["sex"] == "m") - 0.3 * np.log(frame["MVPA"] / 45)
    )
    time = 60 * rng.weibull(1.5, rows) * np.exp(-eta / 1.5)
    end = rng.uniform(8, 14, rows)
    return frame.assign(
        years=np.minimum(time, end),
        ill=(time < end).astype(int),
        often=rng.binomial(1, special.expit(eta + rng.normal(size=groups)[frame["group"]])),
    )


def wide_data(rows=500, parts=35):
    """A positive composition of many parts, in 25 plots."""
    rng = np.random.default_rng(8)
    plot = np.arange(rows) % 25
    water = rng.gamma(4, 50, rows)
    logs = rng.normal(0, 1, parts) + np.outer(water - 200, rng.normal(0, 0.002, parts))
    logs += rng.normal(0, 0.3, (25, parts))[plot] + rng.normal(0, 0.5, (rows, parts))
    logs += rng.normal(size=(rows, 3)) @ rng.normal(0, 0.3, (3, parts))
    shares = pd.DataFrame(special.softmax(logs, axis=1)).add_prefix("sp")
    return shares.assign(water=water, plot=plot)


def cohort_data(copies=1):
    """The package's own, with its gaps filled plainly."""
    from multilevelcoda_pymc.datasets import load

    people = pd.concat([load("cohort")] * copies, ignore_index=True).drop(columns="ID")
    return (
        people.ffill()
        .bfill()
        .assign(
            TST=people["Sleep"] - 40,
            WAKE=np.random.default_rng(5).gamma(8, 5, len(people)),
            MVPA=people["MVPA"].clip(lower=2),
            Exit=people["Age"] + people["Years"],
            Died=people["Cause"] != "alive",
        )
    )


def species_data(sites=70, species=35):
    """Counts in ten plots, half of them zero."""
    rng = np.random.default_rng(3)
    plot = np.arange(sites) % 10
    water = rng.gamma(4, 50, sites) + 20 * rng.normal(size=10)[plot]
    logs = rng.normal(0, 1.4, species) + np.outer(water - 200, rng.normal(0, 0.003, species))
    logs += rng.normal(0, 0.5, (10, species))[plot] + rng.normal(0, 0.8, (sites, species))
    counts = rng.multinomial(rng.integers(30, 160, sites), special.softmax(logs, axis=1))
    counts[rng.integers(sites, size=species), np.arange(species)] += 1
    return pd.DataFrame(counts).add_prefix("sp").assign(water=water, plot=plot)


def microbe_data(rows=200, parts=500):
    """Four parts have an effect."""
    rng = np.random.default_rng(4)
    logs = rng.normal(rng.normal(0, 2, parts), 1, (rows, parts))
    logs += rng.normal(size=(rows, 5)) @ rng.normal(0, 0.3, (5, parts))
    y = rng.normal(logs[:, :4] @ [1, -1, 0.6, -0.6])
    return pd.DataFrame(special.softmax(logs, axis=1)).add_prefix("sp").assign(y=y)


@dataclass(frozen=True)
class Case:
    formula: str
    family: str | list[str] = "gaussian"
    data: Callable = family_data
    peer: str = "bambi"  # or, where Bambi cannot fit it, plain pymc, or our own pymc backend
    target: float = 5  # times the peer's speed
    gain: float = 0.9  # times the release's
    link: str | None = None
    center: str = "arithmetic"
    without: str | None = None  # the case whose time it may take three times
    horseshoe: bool = False
    is_large: bool = False  # Its peer then has only a first fit, which may be stopped.


OUTCOME = "ilr ~ Stress + Female + (1|ID)"
AGE_SCALE = "censored(Exit, event=Died, entry=Age) ~ BMI + Smoking + strata(Sex)"
BIOBANK = "ilr + age + bmi + sex + smoking"
PLAIN_FAMILIES = [
    "t",
    "lognormal",
    "hurdle_lognormal",
    "beta",
    "poisson",
    "negativebinomial",
    "zero_inflated_poisson",
    "zero_inflated_negativebinomial",
    "cumulative",
    "categorical",
]
SPECIES_FAMILIES = [
    "multinomial",
    "dirichlet_multinomial",
    "logistic_normal_multinomial",
    "hurdle_dirichlet",
]
CASES = {
    "paper": Case(f"Stress ~ {MAIN}", data=paper_data, target=25),
    "paper-x10": Case(f"Stress ~ {MAIN}", data=lambda: paper_data(10), target=100),
    "slopes": Case(
        "Stress ~ bilr + wilr + Age + Female + (1 + wilr|ID)",
        data=paper_data,
        peer="pymc",
        target=25,
    ),
    "outcome": Case(OUTCOME, data=paper_data, peer="pymc", target=25),
    "bernoulli": Case(f"High ~ {MAIN}", "bernoulli", paper_data, target=6),
    **{name: Case(f"y_{name} ~ {MAIN}", name) for name in PLAIN_FAMILIES},
    "gamma": Case(f"y_gamma ~ {MAIN}", "gamma", link="log"),
    "binomial": Case(f"p(y_binomial, trials) ~ {MAIN}", "binomial"),
    "weibull": Case(f"censored(time, status) ~ {MAIN}", "weibull"),
    "cox": Case(f"censored(time, status) ~ {MAIN}", "cox", peer="pymc"),
    "crossed": Case(f"y_crossed ~ {MAIN} + (1|Time)", target=25),
    "smooth": Case(f"y_smooth ~ {MAIN} + s(x)", "bernoulli", peer="pymc"),
    "monotonic": Case(f"y_poisson ~ {MAIN} + mo(Stress)", "poisson", peer="own"),
    "ar": Case(f"Stress ~ {MAIN} + ar(Time)", data=paper_data, without="paper", peer="own"),
    "latent": Case(
        f"Stress ~ {MAIN}", data=paper_data, center="latent", without="paper", peer="own"
    ),
    "ar-x10": Case(
        f"Stress ~ {MAIN} + ar(Time)", data=lambda: paper_data(10), without="paper-x10", peer="own"
    ),
    "latent-x10": Case(
        f"Stress ~ {MAIN}",
        data=lambda: paper_data(10),
        center="latent",
        without="paper-x10",
        peer="own",
    ),
    "ar-poisson": Case(f"y_negativebinomial ~ {MAIN} + ar(Time)", "poisson", peer="own"),
    "latent-poisson": Case(f"y_poisson ~ {MAIN}", "poisson", center="latent", peer="own"),
    "lag": Case(f"Stress ~ {MAIN} + lag(Stress, Time)", peer="own"),
    "joint": Case(
        "y_crossed ~ wilr + (1|p|ID); y_poisson ~ wilr + (1|p|ID)",
        ["gaussian", "poisson"],
        peer="own",
    ),
    "cohort": Case(f"{AGE_SCALE} + ilr", "cox", cohort_data, "own"),
    "cohort-weibull": Case(f"{AGE_SCALE} + ilr", "weibull", cohort_data, "own"),
    "cohort-tv": Case(f"{AGE_SCALE} + tv(ilr)", "cox", cohort_data, "own"),
    "competing": Case(
        "censored(Years, event=Cause, censor='alive') ~ ilr + Age + Sex", "cox", cohort_data, "own"
    ),
    "hurdle_gamma": Case(f"y_hurdle_gamma ~ {MAIN}", "hurdle_gamma"),
    "hurdle_poisson": Case(f"y_zero_inflated_poisson ~ {MAIN}", "hurdle_poisson"),
    "hurdle_negativebinomial": Case(
        f"y_zero_inflated_negativebinomial ~ {MAIN}", "hurdle_negativebinomial"
    ),
    **{
        name: Case(f"y_{name} ~ {MAIN}", name, peer="own")
        for name in ("hurdle_beta", "ordered_beta")
    },
    "beta_binomial": Case(f"p(y_beta_binomial, trials) ~ {MAIN}", "beta_binomial"),
    **{
        name: Case("ilr ~ water + (1|plot)", name, species_data, "pymc")
        for name in SPECIES_FAMILIES
    },
    "horseshoe": Case("y ~ ilr", data=microbe_data, peer="pymc", horseshoe=True),
    "dirichlet": Case(OUTCOME, "dirichlet", peer="pymc"),
    "sgb": Case(OUTCOME, "sgb", peer="pymc"),
    "nested": Case(
        "ilr ~ arm * time + (1|school/child)", data=school_data, peer="pymc", target=25, gain=10
    ),
    "nested-x10": Case(
        "ilr ~ arm * time + (1|school/child)",
        data=lambda: school_data(240, 8550),
        peer="pymc",
        gain=10,
        is_large=True,
    ),
    "crossed-outcome": Case(
        "ilr ~ Stress + (1|ID) + (1|Time)", data=paper_data, peer="pymc", gain=10, is_large=True
    ),
    "parts": Case("ilr ~ water + (1|plot)", data=wide_data, peer="own", gain=10, is_large=True),
    "logistic-large": Case(f"ill ~ {BIOBANK}", "bernoulli", events_data, gain=3, is_large=True),
    "cox-large": Case(
        f"censored(years, event=ill) ~ {BIOBANK}", "cox", events_data, "pymc", gain=4, is_large=True
    ),
    "groups": Case(
        "often ~ ilr + age + (1|group)", "bernoulli", events_data, gain=3, is_large=True
    ),
    "biobank": Case(
        "visits ~ ilr + s(age) + s(bmi)",
        "zero_inflated_negativebinomial",
        biobank_data,
        "pymc",
        gain=3,
        is_large=True,
    ),
}
