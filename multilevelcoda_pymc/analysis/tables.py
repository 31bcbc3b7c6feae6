"""Estimates as the text of a journal's table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from multilevelcoda_pymc.errors import check_count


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

    def text(row: Any) -> str:
        feasible = getattr(row, "feasible", 1)
        if feasible == 0:
            return "impossible"
        star = "*" if null is not None and not row.lower <= null <= row.upper else ""
        note = f" ({np.clip(feasible, 0.01, 0.99):.0%} feasible)" if feasible < 1 else ""
        return f"{row.mean:.{digits}f} [{row.lower:.{digits}f}, {row.upper:.{digits}f}]{star}{note}"

    columns = summary.columns.intersection(["mean", "lower", "upper", "feasible"])
    return pd.Series([text(row) for row in summary[columns].itertuples()], summary.index)


def substitution_table(
    summary: pd.DataFrame,
    order: Sequence[str],
    null: float,
    digits: int | None,
    labels: Mapping[str, str],
) -> pd.DataFrame:
    """One delta's rows as a matrix with the receiving part down and the giving part across."""
    shown = {"from_part", "to_part", "delta", "feasible", "mean", "sd", "lower", "upper"}
    blocks = [name for name in summary.columns if name not in shown]
    cells = summary.assign(mean=interval_text(summary, null, digits))
    table = cells.pivot(index=[*blocks, "to_part"], columns="from_part", values="mean")
    parts = [part for part in dict.fromkeys(order) if part in table.columns]
    rows = pd.MultiIndex.from_product(
        [*(summary[name].unique() for name in blocks), parts], names=[*blocks, "to"]
    )
    table = table.reindex(index=rows, columns=pd.Index(parts, name="from")).fillna("–")
    return table.rename(index=dict(labels), columns=dict(labels))
