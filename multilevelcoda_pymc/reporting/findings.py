"""Estimates as plain sentences."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.effects.substitution import UNITS, Substitution
from multilevelcoda_pymc.io.rounding import decimals, number
from multilevelcoda_pymc.labels import Labels
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.interval_text import is_unsupported
from multilevelcoda_pymc.prediction.predict import expected_name
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.reporting.items import Wording

_PERSON = re.compile(r"(?i)(p|person|participant|subject|child|patient|user)?[_ .]?(id)?|seqn")


@dataclass(frozen=True)
class Subject:
    """What a sentence says was higher or lower."""

    name: str
    unit: str = ""
    factor: float = 1.0  # from the estimates to that unit

    @classmethod
    def of(cls, surface: Surface, component: str, wording: Wording) -> "Subject":
        """The expected outcome, or one part or category of it."""
        names = wording.names
        if recipe := surface.response.composition:
            if recipe.total in (1, 100):
                return cls(
                    f"the share of {names(component)}", "percentage points", 100 / recipe.total
                )
            return cls(names(component), wording.units.get(component, UNITS.get(recipe.total, "")))
        name = expected_name(surface)
        if surface.family.mean_name == "probability":
            return cls.of_chance(names(f"{name} = {component}" if component else name))
        name = component or name
        return cls(names(name), wording.units.get(name, ""))

    @classmethod
    def of_chance(cls, name: str) -> "Subject":
        return cls(f"the {name}", "percentage points", 100)

    def was(self, row: pd.Series, null: float | None) -> str:
        """Such as 'Stress was 0.12 lower (95% interval 0.05 to 0.19 lower)'."""
        mean, spread, lower, upper = self.factor * row[["mean", "sd", "lower", "upper"]].to_numpy(
            float
        )
        digits = int(decimals(np.array([spread]))[0])

        def size(value: float) -> str:
            return number(abs(value), digits)

        def way(value: float) -> str:
            return "higher" if value > 0 else "lower"

        is_open = lower <= (null or 0) <= upper
        if null == 1:
            text = f"{size(mean)} times as high (95% interval {size(lower)} to {size(upper)})"
        else:
            near, far = sorted([lower, upper], key=abs)
            ends = (
                f"{size(lower)} lower to {size(upper)} higher"
                if is_open
                else f"{size(near)} to {size(far)}"
            )
            amount = " ".join(filter(None, [size(mean), self.unit, way(mean)]))
            text = f"{amount} (95% interval {ends})"
        return f"{self.name} was {text}" + ", so the direction is uncertain" * bool(is_open)


def by_clarity(result: Estimates) -> pd.DataFrame:
    """The summary, from the estimate that is most SDs from no effect. Extrapolations come last."""
    summary = result.summary().dropna(subset="mean")
    distance = ((summary["mean"] - (result.null or 0)) / summary["sd"]).abs()
    is_doubtful = is_unsupported(summary) | (summary.get("feasible", 1) < 0.5)
    return summary.iloc[np.lexsort((-distance.fillna(0), is_doubtful))]


def clearest_move(result: Substitution, usual: pd.Series) -> tuple[str, str]:
    """From the larger of its two parts to the smaller, as such moves are usually told."""
    rows = by_clarity(result)
    towards_less = usual[rows["from_part"]].to_numpy() >= usual[rows["to_part"]].to_numpy()
    giver, receiver = (rows[towards_less] if towards_less.any() else result.keys).iloc[0][
        ["from_part", "to_part"]
    ]
    return giver, receiver


def move_sentence(
    result: Substitution, row: pd.Series, ids: tuple[str, ...], subject: Subject, names: Labels
) -> str:
    giver, receiver = names(row["from_part"]), names(row["to_part"])
    move = f"{result.amount(row['delta'])} more {receiver} and as much less {giver}"
    level, _, cluster = row["level"].partition("_")
    cluster = cluster or "".join(ids[-1:])
    is_person = result.unit_name in ("minutes", "hours") and _PERSON.fullmatch(cluster)
    whom = "people" if is_person else f"clusters ({names(cluster)})"
    if level == "between":
        opening = f"Between {whom}: with {move} on average"
    elif level == "within":
        opening = f"Within {whom}: with {move} than their own average"
    else:
        opening = f"With {move}"
    if row["feasible"] == 0:
        return f"{opening}, a part would be used up."
    text = f"{opening}, {subject.was(row, result.null)}."
    if row["feasible"] < 1:
        share = np.clip(row["feasible"], 0.01, 0.99)
        text += f" That is among the {share:.0%} who could make the move."
    if is_unsupported(row.to_frame().T).item():
        text += " The move leaves the range of the data."
    return text


def level_text(value: object, names: Labels) -> str:
    """Numbers are not relabelled, since a label for 1 may be meant for another column."""
    if isinstance(value, str):
        return names(value)
    return f"{value:.3g}" if isinstance(value, float) and not value.is_integer() else label(value)
