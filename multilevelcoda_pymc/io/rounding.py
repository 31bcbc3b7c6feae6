"""Numbers as a journal's table prints them."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.labels import GivenLabels, Labels

TITLE = "title"
NOTES = "notes"  # With the title, attributes of a table that exports and reports print.
_ESTIMATES = ("mean", "sd", "lower", "upper")
_FIXED = {
    "r_hat": 2,
    "ess_bulk": 0,
    "ess_tail": 0,
    "fmi": 2,
    "pd": 3,
    "in_rope": 3,
    "probability": 3,
}
_FIXED |= {"feasible": 2, "supported": 2, "percent": 1}
_UNEVEN = 10  # times, between the SDs of rows that share their decimals


def decimals(spreads: Array) -> Array:
    """For each row, those that give a typical SD two digits. A much other SD has its own."""
    known = spreads[spreads > 0]
    if not len(known):
        return np.full(len(spreads), 2)
    usual = np.median(known)
    is_apart = (spreads > _UNEVEN * usual) | (
        (spreads > 1e-9 * usual) & (spreads < usual / _UNEVEN)
    )
    sizes = np.where(is_apart, spreads, usual)
    return np.clip(1 - np.floor(np.log10(sizes)), 0, 12).astype(int)


def number(value: float, digits: int) -> str:
    return "" if np.isnan(value) else f"{value:z.{digits}f}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value, 2 if value >= 0.1 else 3)


def rounded(frame: pd.DataFrame) -> pd.DataFrame:
    """With its columns of numbers as text, each to the decimals that suit it."""
    columns = [_column(frame, name, frame.iloc[:, k]) for k, name in enumerate(frame.columns)]
    table = pd.DataFrame(dict(enumerate(columns)), frame.index).set_axis(frame.columns, axis=1)
    table.attrs = frame.attrs
    return table


def _column(frame: pd.DataFrame, name: object, values: pd.Series) -> Array:
    if values.dtype.kind != "f":
        return values.to_numpy(object)
    numbers = values.to_numpy(float, na_value=np.nan)
    if name in ("p", "p_value"):
        return np.array(list(map(p_value, numbers)), object)
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    if (
        name in (*_ESTIMATES, "median")
        and set(_ESTIMATES) <= set(frame)
        and frame.columns.is_unique
    ):
        digits = decimals(frame["sd"].to_numpy(float))
    elif name in _FIXED:
        digits = np.full(len(numbers), _FIXED[cast(str, name)])
    else:
        most = np.clip(2 - np.floor(np.log10(np.median(sizes))), 0, 12) if len(sizes) else 0
        exact = (k for k in range(int(most)) if np.allclose(sizes.round(k), sizes, 1e-12, 0))
        digits = np.full(len(numbers), next(exact, int(most)))
        # What is far below the rest, and more than rounding error, keeps two digits.
        is_lost = (np.abs(numbers) < 10.0**-digits) & (
            np.abs(numbers) > 1e-9 * sizes.max(initial=0)
        )
        digits[is_lost] = np.clip(1 - np.floor(np.log10(np.abs(numbers[is_lost]))), 0, 12)
    return np.array(list(map(number, numbers, digits.tolist())), object)


def captioned(
    table: pd.DataFrame, title: str, notes: list[str], labels: GivenLabels
) -> pd.DataFrame:
    """With the user's labels in its headings, its title and its notes."""
    table = relabelled(table, labels)
    names = Labels(labels)
    table.attrs = {TITLE: names.sentence(title), NOTES: list(map(names.sentence, notes))}
    return table


def relabelled(table: pd.DataFrame, labels: GivenLabels) -> pd.DataFrame:
    names = Labels(labels)
    given: Mapping[object, str] = dict((labels or {}).items())

    def shown(value: object) -> object:
        return names(value) if isinstance(value, str) else given.get(value, value)

    if not labels:
        return table.copy(deep=False)
    return table.rename(index=shown, columns=shown).rename_axis(index=shown, columns=shown)
