"""Estimates as the text of a journal's table."""

from collections.abc import Collection, Sequence
from itertools import repeat
from typing import cast

import numpy as np
import pandas as pd

from multilevelcoda_pymc.errors import check_count
from multilevelcoda_pymc.io.rounding import decimals, number

_FINEST = 4  # decimals
UNSUPPORTED = "†"
UNSUPPORTED_NOTE = "the move leaves the range of the data"


def is_unsupported(summary: pd.DataFrame) -> pd.Series:
    """Whether a move takes most of the references that can make it outside the data."""
    if "supported" not in summary:
        return pd.Series(False, summary.index)
    return summary["supported"] < summary["feasible"] / 2


def point_estimates(summary: pd.DataFrame) -> pd.Series:
    """The means; or the medians, where a result has them because its tails are long."""
    return summary["median"].fillna(summary["mean"]) if "median" in summary else summary["mean"]


def interval_text(
    summary: pd.DataFrame, null: float | None, digits: int | None = None
) -> pd.Series:
    """Each row as 'mean [lower, upper]', starred if the interval excludes `null`."""
    if digits is not None:
        check_count("digits", digits, 0, 15)
    blocks = summary.get("level", np.zeros(len(summary)))
    suited = summary["sd"].groupby(blocks).transform(lambda own: decimals(own.to_numpy()))
    if null == 1:  # A ratio's lower limit is never shown as zero.
        lowest = summary["lower"].where(summary["lower"] > 0, 1)
        suited = np.maximum(suited, (-np.floor(np.log10(lowest))).clip(upper=_FINEST).astype(int))
    places = suited.tolist() if digits is None else repeat(digits)

    def text(row: pd.Series, is_outside: bool, digits: int) -> str:
        feasible = getattr(row, "feasible", 1)
        if feasible == 0:
            return "impossible"
        if np.isnan(row.lower):
            return "–"
        star = "*" if null is not None and not row.lower <= null <= row.upper else ""
        star += UNSUPPORTED * is_outside
        note = f" ({np.clip(feasible, 0.01, 0.99):.0%} feasible)" if feasible < 1 else ""
        mean, lower, upper = (
            number(cast(float, x), digits) for x in (row.mean, row.lower, row.upper)
        )
        return f"{mean} [{lower}, {upper}]{star}{note}"

    columns = summary.columns.intersection(["mean", "lower", "upper", "feasible"])
    shown = summary[columns].assign(mean=point_estimates(summary))
    cells = map(text, shown.itertuples(), is_unsupported(summary), places)
    return pd.Series(list(cells), summary.index)


def notes_for(cells: pd.DataFrame, ci_prob: float, nulls: Collection[float | None]) -> list[str]:
    """What the numbers are, and what each mark means that the table has."""
    text = " ".join(map(str, cells.to_numpy().ravel()))
    excluded = " or ".join(f"{x:g}" for x in sorted({x for x in nulls if x is not None}))
    marks = {
        "]*": f"* The interval excludes {excluded}.",
        UNSUPPORTED: f"{UNSUPPORTED} {UNSUPPORTED_NOTE.capitalize()}.",
        "feasible": "Feasible: the share who can make the move. The estimate is theirs.",
        "impossible": "Impossible: the move would use up a part.",
    }
    first = f"Estimates with {100 * ci_prob:g}% intervals."
    return [first, *(note for mark, note in marks.items() if mark in text)]


def substitution_table(
    summary: pd.DataFrame,
    blocks: Sequence[str],
    order: Sequence[str],
    null: float,
    digits: int | None,
) -> pd.DataFrame:
    """One delta's rows as a matrix with the receiving part down and the giving part across."""

    cells = summary.assign(mean=interval_text(summary, null, digits))
    table = cells.pivot(index=[*blocks, "to_part"], columns="from_part", values="mean")
    givers, receivers = (
        [part for part in dict.fromkeys(order) if part in set(summary[key])]
        for key in ("from_part", "to_part")
    )
    settings = summary[list(blocks)].drop_duplicates().itertuples(index=False)
    rows = pd.MultiIndex.from_tuples(
        [(*setting, part) for setting in settings for part in receivers], names=[*blocks, "to"]
    )
    return table.reindex(index=rows, columns=pd.Index(givers, name="from")).fillna("–")
