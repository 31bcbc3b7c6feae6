"""Example data, simulated on demand. No real person is in them."""

import numpy as np
import pandas as pd

from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.simplex import ilr, ilr_inverse

_PARTS = ["TST", "WAKE", "MVPA", "LPA", "SB"]
_TYPICAL_DAY = np.array([440.0, 55, 45, 310, 590])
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
    rng, people, days = np.random.default_rng(2027), 250, 14
    person = np.repeat(np.arange(people), days)
    age, female = rng.integers(18, 66, people), rng.binomial(1, 0.55, people)
    between = rng.normal(0, _BETWEEN_SD, (people, 5))
    between += np.outer(female - 0.55, [0.03, -0.1, -0.15, 0.08, -0.03])
    between += np.outer((age - 40) / 10, [-0.01, 0.06, -0.08, 0.0, 0.01])
    within = rng.normal(0, _WITHIN_SD, (len(person), 5))
    minutes = ilr_inverse(ilr(_TYPICAL_DAY * np.exp(between[person] + within)), total=1440)
    minutes = np.diff(minutes.cumsum(1).round(), prepend=0).astype(int)  # Keeps the total exact.
    level = 4 + between @ _BETWEEN_EFFECT + 0.3 * (female - 0.55) + rng.normal(0, 1, people)
    stress = rng.normal(level[person] + within @ _WITHIN_EFFECT, 1.5).round().clip(0, 10)
    frame = pd.DataFrame(
        {
            "ID": person + 1,
            "Time": np.tile(np.arange(1, days + 1), people),
            "Stress": stress.astype(int),
        }
        | dict(zip(_PARTS, minutes.T, strict=True))
        | {"Age": age[person], "Female": female[person]}
    )
    return frame[rng.random(len(frame)) > 0.06].reset_index(drop=True)
