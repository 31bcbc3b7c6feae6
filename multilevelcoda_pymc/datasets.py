"""Example data, simulated on demand. No real person is in them."""

from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.data.complr import complr
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.fitting.fit import fit
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.simplex import basis, ilr, pivot_partition
from multilevelcoda_pymc.simplex.operations import close_logs
from multilevelcoda_pymc.simulation.simulate import simulate

_TYPICAL_DAY = {"TST": 440.0, "WAKE": 55, "MVPA": 45, "LPA": 310, "SB": 590}
_BETWEEN_SD = np.array([0.08, 0.35, 0.45, 0.22, 0.13])  # of each log part
_WITHIN_SD = np.array([0.14, 0.40, 0.50, 0.22, 0.14])
_BETWEEN_EFFECT = np.array([-1.2, 0.7, -0.5, 0.0, 1.0])  # on stress, per unit of each log part
_WITHIN_EFFECT = np.array([-0.7, 0.45, -0.35, 0.1, 0.5])


def load(name: str) -> pd.DataFrame:
    """An example data set.

    "sleep_wake" has up to 14 days (`Time`) of 250 people (`ID`): minutes asleep (`TST`), awake in
    bed (`WAKE`), in moderate-to-vigorous (`MVPA`) and light activity (`LPA`) and sedentary (`SB`),
    which add up to 1440; `Stress` from 0 to 10; `Age` and `Female`.

    "cohort" has 3,000 people (`ID`) with their usual day in `Sleep`, `SB`, `LPA` and `MVPA`, some
    of it zero. They entered at `Age`, and after `Years` had died of the `Cause` "heart" or "other",
    or were "alive". `Sex` is complete; `BMI` and `Smoking` have gaps.

    "meadow" has counts of 30 species, `sp01` to `sp30`, in 7 quadrats of each of 12 fields
    (`Field`), of which half are `Grazed`; each quadrat's soil `Moisture` in percent; and its `Hay`
    yield. `sp03` and `sp07` raise that, and `sp05` lowers it.

    "trial" has 480 children (`Child`) in 16 schools (`School`), which were randomised to an `Arm`,
    with their usual day in `Sleep`, `SB`, `LPA` and `MVPA` at each `Wave`; and `Age` and `Sex`.

    Parameters
    ----------
    name
        "sleep_wake", "cohort", "meadow" or "trial".

    Returns
    -------
    pandas.DataFrame
        The same values at every call.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.datasets.load("cohort").shape
    (3000, 11)
    """
    makers = {"trial": _trial, "sleep_wake": _sleep_wake, "cohort": _cohort, "meadow": _meadow}
    check_choice("name", name, list(makers))
    return makers[name]()


def example_composition() -> Composition:
    """The first 60 people of "sleep_wake", with their coordinates.

    Returns
    -------
    Composition

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.datasets.example_composition().parts
    ('TST', 'WAKE', 'MVPA', 'LPA', 'SB')
    """
    return complr(_sleep_wake().query("ID <= 60"), list(_TYPICAL_DAY), "ID")


def example_fit() -> Fit:
    """ "Stress ~ bilr + wilr + Female + (1|ID)" on `example_composition`, to try analyses on.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> len(mc.datasets.example_fit().data) > 700
    True
    """
    first = _fitted_once()
    return Fit(first.model, first.idata.copy(), first.settings)


@cache
def _fitted_once() -> Fit:
    formula = "Stress ~ bilr + wilr + Female + (1|ID)"
    return fit(formula, example_composition(), random_seed=1, progressbar=False)


def _trial() -> pd.DataFrame:
    rng = np.random.default_rng(2027)
    child = np.repeat(np.arange(480), 2)
    school = child // 30
    wave = np.arange(len(child)) % 2
    spread = np.array([0.05, 0.1, 0.14, 0.3])
    logs = np.log([560, 500, 330, 50]) + np.outer(1.0 * wave, [-0.01, 0.04, -0.03, -0.08])
    logs += np.outer(wave * (school % 2), [0, -0.03, 0.01, 0.15])
    logs += rng.normal(0, 0.3 * spread, (16, 4))[school] + rng.normal(0, spread, (480, 4))[child]
    logs += rng.normal(0, 0.7 * spread, logs.shape)
    people = {
        "School": school + 1,
        "Child": child + 1,
        "Arm": np.take(["control", "intervention"], school % 2),
        "Wave": np.take(["baseline", "follow-up"], wave),
        "Age": rng.uniform(9, 11, 480).round(1)[child],
        "Sex": rng.choice(["boy", "girl"], 480)[child],
    }
    minutes = np.diff(close_logs(logs, 1440).cumsum(1).round(), prepend=0).astype(int)
    rows = pd.DataFrame(people | dict(zip(["Sleep", "SB", "LPA", "MVPA"], minutes.T, strict=True)))
    return rows[(wave == 0) | (rng.random(len(rows)) > 0.12)].reset_index(drop=True)


def _meadow() -> pd.DataFrame:
    rng = np.random.default_rng(2027)
    field = np.repeat(np.arange(12), 7)
    moisture = rng.normal(30, 5, 12)[field] + rng.normal(0, 5, len(field))
    logs = np.linspace(2.2, -2.2, 30) + np.outer(moisture - 30, rng.normal(0, 0.05, 30))
    logs += np.outer(field % 2, rng.normal(0, 0.6, 30)) + rng.normal(0, 0.4, (12, 30))[field]
    logs += rng.normal(0, 0.7, logs.shape)
    counts = rng.multinomial(rng.integers(40, 140, len(field)), close_logs(logs))
    hay = rng.normal(400 + logs[:, [2, 6, 4]] @ [25, 20, -45], 25)
    sites = {
        "Field": field + 1,
        "Grazed": field % 2,
        "Moisture": moisture.round(1),
        "Hay": hay.round(),
    }
    return pd.DataFrame(sites | {f"sp{k + 1:02}": own for k, own in enumerate(counts.T)})


def _sleep_wake() -> pd.DataFrame:
    axes = basis(pivot_partition(5))
    parts = list(_TYPICAL_DAY)
    slopes = _BETWEEN_EFFECT @ axes
    truth = {"Intercept": 3.8 - slopes @ ilr(list(_TYPICAL_DAY.values())), "Female": 0.3}
    days = simulate(
        "Stress ~ bilr + wilr + Female + (1|ID)",
        truth | {"bilr": slopes, "wilr": _WITHIN_EFFECT @ axes, "sd": 1.0, "sigma": 1.5},
        mean=_TYPICAL_DAY,
        between=(axes.T * _BETWEEN_SD**2) @ axes,
        within=(axes.T * _WITHIN_SD**2) @ axes,
        clusters=250,
        days=14,
        cluster_covariates={"Age": range(18, 66), "Female": [0, 1]},
        missing_days=0.06,
        random_seed=2027,
    ).data
    # Rounding the running sum gives whole minutes and keeps the total exact.
    days[parts] = np.diff(days[parts].to_numpy().cumsum(1).round(), prepend=0)
    days["Stress"] = days["Stress"].round().clip(0, 10)
    return days[["ID", "Time", "Stress", *parts, "Age", "Female"]].astype(int)


def _cohort() -> pd.DataFrame:
    day = {"Sleep": 480.0, "SB": 620, "LPA": 320, "MVPA": 20}
    axes = basis(pivot_partition(4))
    shape = 8.0  # so hazards rise about a hundredfold from 45 to 87
    # Log hazard ratios, for each log part and then the covariates.
    causes = {
        "heart": (
            [0.0, 0.9, -0.55, -0.35],
            {"Sex[male]": 0.6, "BMI": 0.06, "C(Smoking)[current]": 0.7},
            96,
        ),
        "other": (
            [0.1, 0.3, -0.3, -0.1],
            {"Sex[male]": 0.3, "C(Smoking)[former]": 0.3, "C(Smoking)[current]": 0.8},
            91,
        ),
    }
    truth: dict[str, ArrayLike] = {"alpha": shape}
    for cause, (parts, others, typical_age) in causes.items():
        slopes = parts @ axes
        centre = slopes @ ilr(list(day.values())) + 27 * others.get("BMI", 0)
        truth[f"{cause}~Intercept"] = np.log(typical_age) + centre / shape
        truth[f"{cause}~ilr"] = -slopes / shape
        truth |= {f"{cause}~{name}": -x / shape for name, x in others.items()}
    people = simulate(
        "censored(Exit, event=Cause, entry=Age, censor='alive') ~ ilr + Sex + BMI"
        " + C(Smoking, ref='never')",
        truth,
        "weibull",
        mean=day,
        between=(axes.T * np.array([0.1, 0.15, 0.25, 0.9]) ** 2) @ axes,
        within=1e-4,
        clusters=3000,
        days=1,
        cluster_covariates={
            "Age": lambda rng, size: rng.uniform(42, 80, size).round(1),
            "Sex": ["female", "male"],
            "BMI": lambda rng, size: (17 + rng.gamma(5, 2, size)).round(1),
            "Smoking": ["never", "never", "never", "former", "former", "current"],
        },
        follow_up=14,
        detection_limit={"MVPA": 3},
        missing={"BMI": lambda rows: np.where(rows["Cause"] == "alive", 0.1, 0.3), "Smoking": 0.08},
        random_seed=2027,
    ).data
    # They were recruited over four years, and all followed to one date.
    longest = np.random.default_rng(2027).uniform(10, 14, len(people))
    years = people["Exit"] - people["Age"]
    people["Years"] = np.minimum(years, longest).round(2).clip(lower=0.01)
    people["Cause"] = people["Cause"].where(years <= longest, "alive")
    people["Smoking"] = pd.Categorical(people["Smoking"], ["never", "former", "current"])
    people[list(day)] = people[list(day)].round().astype(int)
    return people[["ID", "Age", "Sex", "BMI", "Smoking", *day, "Years", "Cause"]]
