"""Example data, simulated on demand. No real person is in them."""

import numpy as np
import pandas as pd

from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.simplex import basis, ilr, pivot_partition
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
    """
    check_choice("name", name, ("sleep_wake",))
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
