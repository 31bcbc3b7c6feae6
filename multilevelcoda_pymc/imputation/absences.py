"""Telling rounded zeros from things that were truly absent, or were never recorded."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import DataError, listing

_FAR_ABOVE = 20  # times the limit
_ABOVE = 5  # times the limit, for a part that is always large
_RARE = 0.05  # of the rows
_LARGE_PART = 0.1  # of the row, where the part occurs
_MAIN_PART = 0.25
_ABSENT_SHARE = 0.1  # of the average row, beyond which zeros decide the result
_GAP = 3.0  # times the limit
_GAP_IN_SDS = 1.5
_MISCOUNTED = 1.15  # times the usual sum, which a full row would reach with typical fills
_IRREGULAR = 0.25  # the sums' interquartile range over their median
_FEW_INDIVIDUALS = 200
_ENOUGH_ROWS = 20  # to compare medians


def unlived_rows(
    values: Array, limits: Array, is_given: Array, total: float | None
) -> dict[str, Array]:
    """Rows that filling in would falsify, by the reason. Every row has a positive part."""
    positive = values > 0
    lone = (positive.sum(1) == 1) & (values.shape[1] > 2)
    reasons = {"only one positive part": lone}
    if lone.all():
        return reasons
    is_large = never_small(values[~lone], limits, is_given)
    reasons["a zero in a part that is never small"] = ~lone & (values[:, is_large] == 0).any(1)
    taken = np.any(list(reasons.values()), axis=0)
    reasons["missing parts that were counted as others"] = ~taken & _miscounted(values, total)
    return reasons


def never_small(values: Array, limits: Array, is_given: Array) -> Array:
    """The parts whose zeros cannot be small amounts. `is_given` marks the user's own limits."""
    shares = _usual_shares(values)
    # A large part's smallest value, such as the shortest night, is no limit of detection.
    finest = np.where(~is_given & (shares > _LARGE_PART), limits[limits > 0].min(), limits)
    lowest = np.nanquantile(np.where((values > 0).any(0), values, 0), _RARE, axis=0)
    large = np.maximum(
        _LARGE_PART * np.median(np.nansum(values, axis=1)), _ABOVE * limits * is_given
    )
    return lowest > np.minimum(_FAR_ABOVE * finest, large)


def refuse_true_zeros(parts: Sequence[str], values: Array, limits: Array, is_given: Array) -> None:
    """Refuse zeros that are common in parts that are otherwise large, as species' counts are."""
    absent = (values == 0).sum(0) / (values >= 0).sum(0)
    shares = _usual_shares(values)
    are_counts = _are_counts(values)
    finest = np.where(is_given, limits, 1 if are_counts else limits[limits > 0].min())
    is_true = np.array(
        [
            fraction > _RARE and ((are_counts and limit <= 1) or _has_gap(amounts, fraction, limit))
            for amounts, fraction, limit in zip(values.T, absent, finest, strict=True)
        ]
    )
    lost = absent * shares * is_true
    if lost.sum() > _ABSENT_SHARE or (is_true & (shares > _MAIN_PART)).any():
        k = int(lost.argmax())
        named = [parts[j] for j in np.argsort(-lost) if is_true[j]]
        raise DataError(
            f"The zeros of {listing(named, 5)} cannot be rounded small amounts: {parts[k]!r} is "
            f"zero in {absent[k]:.0%} of the rows, yet typically {shares[k]:.0%} of the others. "
            'Filling them in would bias the shares. Keep them with complr(zeros="keep"), and model '
            'an outcome with family="dirichlet_multinomial" if it is counted, else '
            '"hurdle_dirichlet". Write predictors as two_part(…) or shares(…). Drop rows in which '
            "nothing was recorded. If the zeros are rounded after all, pass rounded=True."
        )


def _usual_shares(values: Array) -> Array:
    """Each part's median share of the rows in which it occurs."""
    shares = values / np.nansum(values, axis=1, keepdims=True)
    return np.array([np.median(own[own > 0]) if (own > 0).any() else 0.0 for own in shares.T])


def _is_regular(sums: Array) -> bool:
    lower, middle, upper = np.quantile(sums, [0.25, 0.5, 0.75])
    return bool(upper - lower <= _IRREGULAR * middle)


def _are_counts(values: Array) -> bool:
    """Whole minutes, hours or percentages have a regular sum, and a known or a large one."""
    sums = np.nansum(values, axis=1)
    is_small = np.median(sums) <= _FEW_INDIVIDUALS and abs(np.median(sums) - [24, 100]).min() > 1
    return bool((np.nan_to_num(values) % 1 == 0).all() and (is_small or not _is_regular(sums)))


def _has_gap(amounts: Array, absent: float, limit: float) -> bool:
    """Whether a lognormal through the positive values would end far above the limit."""
    levels = np.array([0.5, 0.9])
    middle, upper = np.log(np.quantile(amounts[amounts > 0], levels))
    edge, z_middle, z_upper = special.ndtri([absent, *(absent + (1 - absent) * levels)])
    spread = (upper - middle) / (z_upper - z_middle)
    gap = middle - spread * (z_middle - edge) - np.log(limit)
    return bool(gap > min(np.log(_GAP), _GAP_IN_SDS * spread))


def _miscounted(values: Array, total: float | None) -> Array:
    """A device may count unrecorded sleep as sitting. The other parts are then wrong too."""
    missing = np.isnan(values)
    sums = np.nansum(values, axis=1)
    complete = sums[~missing.any(1)]
    if len(complete) == 0 or not _is_regular(complete):
        return np.zeros(len(values), dtype=bool)
    if np.ptp(sums) <= 1e-4 * sums.mean():
        return missing[:, _absorbed_parts(values)].any(1)
    usual = total or np.median(complete)
    filled = sums + missing @ np.nan_to_num(np.nanmedian(values, axis=0))
    is_full = missing.any(1) & (sums > 0.98 * usual) & (filled > _MISCOUNTED * usual)
    # If that happens to most rows that lack a part, it has happened to the shorter ones too.
    is_miscounted = missing[is_full].sum(0) > missing.sum(0) / 2
    return is_full | missing[:, is_miscounted].any(1)


def _absorbed_parts(values: Array) -> Array:
    """Of rows with one sum: the large parts whose gaps left most other parts as they were.

    Had such rows been closed without the part, all the others would have grown alike.
    """
    missing = np.isnan(values)
    whole = values[~missing.any(1)]
    usual = np.median(whole, axis=0)
    shares = usual / usual.sum()
    absorbed = np.zeros(len(usual), dtype=bool)
    for part in np.flatnonzero(shares > _LARGE_PART):
        rows = values[missing[:, part] & (missing.sum(1) == 1)]
        others = (usual > 0) & (np.arange(len(usual)) != part)
        if min(len(rows), len(whole)) >= _ENOUGH_ROWS and others.sum() > 1:
            growth = np.sort(np.median(rows, axis=0)[others] / usual[others])
            halfway = (1 - shares[part]) ** -0.5
            absorbed[part] = np.median(growth[:-1]) < halfway
    return absorbed
