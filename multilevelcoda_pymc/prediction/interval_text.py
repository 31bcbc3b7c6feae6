"""Estimates as the text of a journal's table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.errors import check_count

UNSUPPORTED = "†"
UNSUPPORTED_NOTE = "the move leaves the range of the data"


def is_unsupported(summary: pd.DataFrame) -> pd.Series:
    """Whether a move takes most of the references that can make it outside the data."""
    if "supported" not in summary:
        return pd.Series(False, summary.index)
    return summary["supported"] < summary["feasible"] / 2


def interval_text(
    summary: pd.DataFrame, null: float | None, digits: int | None = None
) -> pd.Series:
    """Each row as 'mean [lower, upper]', starred if the interval excludes `null`."""
    if digits is None:
        spreads = summary["sd"][summary["sd"] > 0]
        digits = (
            int(np.clip(1 - np.floor(np.log10(spreads.median())), 0, 12)) if len(spreads) else 2
        )
    check_count("digits", digits, 0, 15)

    def text(row: pd.Series, is_outside: bool) -> str:
        feasible = getattr(row, "feasible", 1)
        if feasible == 0:
            return "impossible"
        star = "*" if null is not None and not row.lower <= null <= row.upper else ""
        star += UNSUPPORTED * is_outside
        note = f" ({np.clip(feasible, 0.01, 0.99):.0%} feasible)" if feasible < 1 else ""
        return f"{row.mean:.{digits}f} [{row.lower:.{digits}f}, {row.upper:.{digits}f}]{star}{note}"

    columns = summary.columns.intersection(["mean", "lower", "upper", "feasible"])
    return pd.Series(
        list(map(text, summary[columns].itertuples(), is_unsupported(summary))), summary.index
    )


def substitution_table(
    summary: pd.DataFrame,
    blocks: Sequence[str],
    order: Sequence[str],
    null: float,
    digits: int | None,
    labels: Mapping[str, str],
) -> pd.DataFrame:
    """One delta's rows as a matrix with the receiving part down and the giving part across."""

    cells = summary.assign(mean=interval_text(summary, null, digits))
    table = cells.pivot(index=[*blocks, "to_part"], columns="from_part", values="mean")
    parts = [part for part in dict.fromkeys(order) if part in table.columns]
    settings = summary[list(blocks)].drop_duplicates().itertuples(index=False)
    rows = pd.MultiIndex.from_tuples(
        [(*setting, part) for setting in settings for part in parts], names=[*blocks, "to"]
    )
    table = table.reindex(index=rows, columns=pd.Index(parts, name="from")).fillna("–")
    return table.rename(index=dict(labels), columns=dict(labels))
