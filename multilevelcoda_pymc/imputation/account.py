"""Telling the user what an imputation did."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.data.frames import is_missing
from multilevelcoda_pymc.data.parts import read_parts
from multilevelcoda_pymc.errors import counted, row_listing
from multilevelcoda_pymc.imputation.joint import Start

type Counts = dict[
    str, dict[str, int]
]  # by column: its "zeros" and "missing" cells that were filled


def filled_counts(
    frame: pd.DataFrame, parts: Sequence[str], start: Start | None, covariates: Sequence[str]
) -> Counts:
    amounts = zip(parts, start.gaps.values.T if start else (), strict=True)
    counts = {
        name: {"zeros": int((x == 0).sum()), "missing": int(np.isnan(x).sum())}
        for name, x in amounts
    }
    return counts | {
        x: {"zeros": 0, "missing": int(is_missing(frame[x]).sum())} for x in covariates
    }


def account(
    result: pd.DataFrame,
    parts: Sequence[str],
    start: Start | None,
    counts: Counts,
    method: str,
    left_out: Mapping[str, pd.Index],
) -> str:
    def cells(names: Sequence[str]) -> str:
        return ", ".join(
            f"{name}: {counted(n, 'zero') if kind == 'zeros' else f'{n:,} missing'}"
            for name in names
            for kind, n in counts[name].items()
            if n
        )

    sentences = []
    if start:
        gaps = start.gaps
        if changed := int(gaps.unobserved.any(1).sum()):
            sentences.append(f"Filled in {counted(changed)} by {method} ({cells(parts)}).")
        shifts = np.abs(read_parts(result, parts)[start.usable] - gaps.values) * ~gaps.unobserved
        if rescaled := int((shifts > 1e-9 * gaps.sums).any(1).sum()):
            sentences.append(
                f"{rescaled:,} rows were rescaled to make room, which keeps their ratios."
            )
    if covariates := cells([name for name in counts if name not in parts]):
        sentences.append(f"Filled in covariates by {method} ({covariates}).")
    sentences += [
        f"Left out {counted(len(rows))} with {reason}, as filling in would invent data "
        f"({row_listing(rows)})."
        for reason, rows in left_out.items()
    ]
    if start and (left := int((~start.usable).sum())):
        sentences.append(
            f"{left:,} rows have no positive part and were left as they are; drop them with "
            f".dropna(subset={list(parts)})."
        )
    return " ".join(sentences)
