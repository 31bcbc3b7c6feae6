"""Checking rows' sums against the total that they are closed to, which gives deltas their unit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.errors import DataError

TOLERANCE = 0.01
_NEAR = 0.15
_ROUNDING = 0.025  # Several parts in whole percent miss 100 by this much.
_MOST_ROWS = 0.6
_MOST_STRETCHED = 5.0  # totals; a part beyond that is a code, whatever is rescaled
_SHARES = (1.0, 100.0)
_SECONDS = np.array([0.001, 1, 60, 3600, 86400])  # in each unit of time
_UNIT_CHANGES = np.unique(np.outer(_SECONDS, 1 / _SECONDS))


def shared_total(values: Array) -> float | None:
    """The complete rows' common sum, if they have one to within 1%."""
    sums = _sums(values)
    if len(sums) == 0:
        return None
    total = _median(sums)
    return total if np.abs(sums - total).max() <= TOLERANCE * total else None


def usual_total(values: Array) -> float | None:
    """The sum that most rows have, to within rounding. A few stray rows do not change it."""
    sums = _sums(values)
    total = _median(sums)
    is_usual = np.abs(sums - total) <= _ROUNDING * total
    return total if is_usual.mean() >= _MOST_ROWS and total > 0 else None


def suggested_total(values: Array) -> str:
    """The median sum, rounded."""
    return f"{float(f'{_median(_sums(values)):.3g}'):g}"


def closure_advice(values: Array) -> str:
    """Arguments that work. Wear times need both, and masses are shares."""
    sums = _sums(values)
    if len(sums) == 0 or np.quantile(sums, 0.9) > 2 * _median(sums):
        return "Pass total=1 for shares."
    usual = suggested_total(values)
    varies = (values > (1 + TOLERANCE) * float(usual)).any(1).mean() > TOLERANCE
    arguments = f"total={usual}, rescale=True" if varies else f"total={usual}"
    return f"Pass {arguments} to keep amounts about as measured, or total=1 for shares."


def check_total(
    frame: pd.DataFrame, parts: Sequence[str], values: Array, total: float, rescale: bool
) -> None:
    """Refuse a total that would silently stretch the rows, or hide a mistake in them."""
    if total in _SHARES or len(sums := _sums(values)) == 0:
        return
    median = _median(sums)
    unit = _unit(median, total)
    most = _MOST_STRETCHED if rescale else 1 + TOLERANCE
    if unit is not None:
        for part, amounts in zip(parts, values.T, strict=True):
            problem = f"Part {part!r} alone exceeds the total ({total * unit:g})"
            remedy = "Correct it, or set it to NaN if it is a code for 'unknown'."
            remedy += " If the rows' sums are meant to vary, pass rescale=True." * (not rescale)
            refuse_rows(frame, amounts > most * total * unit, problem, remedy)
    if rescale:
        return
    _refuse_mixed_units(parts, values, total)
    if unit is None:
        raise DataError(
            f"The parts usually add up to {median:.4g}, not to total={total:g}, so closing would "
            f"stretch every amount {total / median:.3g}-fold. Check that all parts are there, in "
            f"one unit. {closure_advice(values)} To stretch them, add rescale=True."
        )


def rows_off_total(sums: Array, total: float) -> int:
    """How many rows closure changes by over 1%, beyond any change of units."""
    sums = sums[~np.isnan(sums)]
    if total in _SHARES or len(sums) == 0:
        return 0
    expected = total * (_unit(_median(sums), total) or 1.0)
    return int((np.abs(sums - expected) > TOLERANCE * expected).sum())


def is_near(values: Array, total: float) -> bool:
    """Whether complete rows, if there are any, usually add up to about this, in its own unit."""
    sums = _sums(values)
    return len(sums) == 0 or abs(_median(sums) / total - 1) <= _NEAR


def _sums(values: Array) -> Array:
    sums = values.sum(1)
    return sums[~np.isnan(sums)]


def _median(sums: Array) -> float:
    return float(f"{np.median(sums):.12g}")


def _unit(median: float, total: float) -> float | None:
    """The data's units per unit of the total, if a change of units explains their usual sum."""
    for change in _UNIT_CHANGES[np.argsort(np.abs(np.log(_UNIT_CHANGES)))]:
        if abs(median / (total * change) - 1) <= _NEAR:
            return float(change)
    return next((whole / total for whole in _SHARES if abs(median / whole - 1) <= _ROUNDING), None)


def _refuse_mixed_units(parts: Sequence[str], values: Array, total: float) -> None:
    """A small part in hours barely moves the sum, but its conversion makes the sums exact."""
    sample = values[:: max(1, len(values) // 2000)]
    sample = sample[~np.isnan(sample).any(1)]

    def exact(sums: Array) -> float:
        return float((np.abs(sums - total) <= TOLERANCE * total / 2).mean())

    if len(sample) < 10 or exact(sample.sum(1)) >= _MOST_ROWS / 2:
        return
    for part, amounts in zip(parts, sample.T, strict=True):
        for factor, remedy in ((60, "Multiply"), (1 / 60, "Divide")):
            if exact(sample.sum(1) + (factor - 1) * amounts) >= _MOST_ROWS:
                raise DataError(
                    f"Part {part!r} is in another unit than the rest. {remedy} it by 60, and the "
                    f"rows add up to {total:g}."
                )
