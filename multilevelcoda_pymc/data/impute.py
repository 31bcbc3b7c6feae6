"""`impute`: filling in parts that are zero (below a detection limit) or missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, Seed, generator
from multilevelcoda_pymc.data.frames import as_pandas, column, column_names, labelled, numbers
from multilevelcoda_pymc.data.logratio_em import LogRatioModel, Normal
from multilevelcoda_pymc.data.parts import read_parts, refuse_empty_rows
from multilevelcoda_pymc.errors import (
    DataError,
    DataWarning,
    Error,
    check_choice,
    check_count,
    check_probability,
    nearest,
    warn,
)
from multilevelcoda_pymc.simplex.operations import checked_finite, checked_total, close

_FRACTION = 0.65  # of the detection limit, for multiplicative replacement
_CLOSED = 2e-5  # Rows whose sums agree this closely are rescaled to that sum afterwards.
_OVERFULL = 1.25  # times the usual sum
_MOST_LEVELS = 30
_FEWEST_OBSERVED = 0.05


def impute(
    data: Any,
    parts: Sequence[str],
    detection_limit: float | Sequence[float] | Mapping[str, float] | None = None,
    method: str = "lrem",
    *,
    total: float | None = None,
    covariates: Sequence[str] | None = None,
    imputations: int | None = None,
    random_seed: Seed = None,
    tolerance: float = 1e-4,
    max_iterations: int = 1000,
) -> Any:
    """A new pandas frame with zeros and missing parts filled in.

    Ratios of observed parts and all other columns are kept. A row with no positive part is left as
    it is. A warning reports what was filled, and `.attrs["imputed"]` has the counts.

    Parameters
    ----------
    detection_limit
        The smallest measurable amount: one number, or one per part. By default each part's
        smallest positive value.
    method
        "lrem" (log-ratio EM) or "multiplicative".
    total
        What every row is known to add up to. Missing parts then share what the others leave.
    covariates
        Columns that help predict the parts. For multiple imputation, include the outcome.
    imputations
        Return a list of this many frames with random values, for `fit_imputations`.
    """
    method = {"multrepl": "multiplicative"}.get(str(method).lower(), str(method).lower())
    check_choice("method", method, ("lrem", "multiplicative"))
    check_probability("tolerance", tolerance)
    check_count("max_iterations", max_iterations, 1, 10**6)
    if imputations is not None:
        check_count("imputations", imputations, 2, 1000)
    if method != "lrem" and (covariates or imputations):
        raise Error("Covariates and multiple imputation need method='lrem'.")
    frame, names = as_pandas(data), column_names(parts, "parts")
    everything = read_parts(frame, names)
    refuse_empty_rows(frame, everything, names)
    usable = (everything > 0).any(1)
    gaps = _Gaps(
        everything[usable],
        _limits(detection_limit, names, everything),
        None if total is None else checked_total(total),
    )
    if not gaps.unobserved.any():
        filled = [gaps.values] * (imputations or 1)
    elif method == "multiplicative":
        filled = [gaps.finished(gaps.multiplicative())]
    else:
        helpers = [
            x[usable]
            for name in column_names(covariates, "covariates")
            for x in _covariate(frame, name)
        ]
        filled = _by_em(
            gaps, helpers, imputations, generator(random_seed), tolerance, max_iterations
        )
    counts = _report(names, gaps, filled[0], int((~usable).sum()), method)
    frames = []
    for values in filled:
        everything[usable] = values
        frames.append(frame.assign(**dict(zip(names, everything.T.copy(), strict=True))))
        frames[-1].attrs["imputed"] = counts
    return frames if imputations else frames[0]


@dataclass(frozen=True)
class _Gaps:
    values: Array
    limits: Array
    total: float | None

    @property
    def unobserved(self) -> Array:
        return ~(self.values > 0)

    @property
    def sums(self) -> Array:
        return np.nansum(self.values, axis=1, keepdims=True)

    @property
    def is_closed(self) -> bool:
        return bool(np.ptp(self.sums) <= _CLOSED * self.sums.mean())

    def logs(self) -> Array:
        return np.log(np.where(self.unobserved, np.nan, self.values))

    def multiplicative(self) -> Array:
        typical = np.exp(np.nanmean(self.logs(), axis=0))
        wanted = np.where(self.values == 0, _FRACTION * self.limits, typical) * self.unobserved
        room = 1 - wanted.sum(1, keepdims=True) / self.sums
        # The formula explodes as the filled parts approach the row's sum. There they keep their
        # usual ratio to the observed parts instead.
        broken = room <= (
            0.05 if self.is_closed else wanted.max(1, keepdims=True) / self.sums.max()
        )
        in_ratio = wanted * self.sums / (typical * ~self.unobserved).sum(1, keepdims=True)
        filled = np.where(broken, in_ratio, wanted / np.where(broken, 1, room))
        too_large = (self.values == 0) & (broken | ((filled >= self.limits) & (not self.is_closed)))
        return np.where(too_large, wanted, filled)

    def finished(self, filled: Array) -> Array:
        """The observed values with these fills, rescaled where the sum would be impossible."""
        whole, missing = np.where(self.unobserved, filled, self.values), np.isnan(self.values)
        if self.total is not None:
            room = self.total - (whole * ~missing).sum(1, keepdims=True)
            wanted = np.maximum((whole * missing).sum(1, keepdims=True), 1e-300)
            whole = np.where(missing & (room > _CLOSED * self.total), whole / wanted * room, whole)
            return np.where(self.unobserved.any(1, keepdims=True), close(whole, self.total), whole)
        if self.is_closed:
            return close(whole, float(self.sums[0, 0]))
        known = self.sums[~missing.any(1)] if not missing.any(1).all() else self.sums
        sums, usual = whole.sum(1, keepdims=True), np.median(known)
        # A device may count unrecorded sleep as sitting, which leaves no room to add it.
        overfull = missing.any(1, keepdims=True) & (
            sums > max(_OVERFULL * usual, np.quantile(known, 0.99))
        )
        return np.where(overfull, whole * np.maximum(self.sums, usual) / sums, whole)


def _limits(given: Any, names: Sequence[str], values: Array) -> Array:
    for name, amounts in zip(names, values.T, strict=True):
        seen, recorded = (amounts > 0).sum(), (amounts >= 0).sum()
        if seen < min(3, len(amounts)) or seen < _FEWEST_OBSERVED * recorded:
            raise DataError(
                f"Part {name!r} is above zero in only {seen:,} of {len(amounts):,} rows, too few "
                "to impute from. Add it to a neighbouring part, or leave it out."
            )
    smallest = np.where(values > 0, values, np.inf).min(0)
    if hasattr(given, "keys"):
        for name in dict(given):
            if name not in names:
                raise Error(
                    f"detection_limit names {name!r}, which is not a part. {nearest(name, names)}"
                )
        given = [given.get(name, default) for name, default in zip(names, smallest, strict=True)]
    limits = smallest if given is None else checked_finite(given, "detection limits")
    if limits.shape not in ((), (len(names),)):
        raise Error(f"Give one detection_limit, or one for each of the {len(names)} parts.")
    for name, limit, amounts in zip(
        names, np.broadcast_to(limits, len(names)), values.T, strict=True
    ):
        if (amounts == 0).any() and not 0 < limit <= np.nanmax(amounts):
            raise Error(
                f"Part {name!r} has zeros, so its detection_limit must be above zero and within "
                f"its range (up to {np.nanmax(amounts):g}), not {limit:g}. Check the units."
            )
    return np.broadcast_to(limits, len(names))


def _covariate(frame: pd.DataFrame, name: str) -> list[Array]:
    """A numeric column, or indicators of a text column's later levels."""
    if column(frame, name).dtype.kind in "biuf":
        return [numbers(frame, name)]
    codes = labelled(column(frame, name)).codes
    if codes.max() >= _MOST_LEVELS:
        raise DataError(
            f"{name!r} has over {_MOST_LEVELS} levels. Convert it to numbers, or leave it out."
        )
    return [np.where(codes < 0, np.nan, codes == k) for k in range(1, codes.max() + 1)]


def _by_em(
    gaps: _Gaps,
    covariates: list[Array],
    imputations: int | None,
    rng: np.random.Generator,
    tolerance: float,
    passes: int,
) -> list[Array]:
    rows, parts = gaps.values.shape
    helpers = [(x - np.nanmean(x)) / (np.nanstd(x) or 1) for x in covariates]
    logs, limits = (
        np.column_stack([gaps.logs(), *helpers]),
        np.full((rows, parts + len(helpers)), np.inf),
    )
    limits[:, :parts] = np.log(np.where(gaps.values == 0, gaps.limits, np.inf))
    model = LogRatioModel(logs, limits, parts)
    try:
        if rows <= logs.shape[1]:
            raise np.linalg.LinAlgError
        start = model.complete_case_estimate()
        if start is None:
            start = model.estimate(
                np.column_stack(
                    [np.log(gaps.finished(gaps.multiplicative())), *map(np.nan_to_num, helpers)]
                )
            )
        completed, estimate, converged = model.fit(start, tolerance, passes)

        def resampled() -> Normal:  # Carries the estimate's own uncertainty into the draws.
            chosen = rng.integers(rows, size=rows)
            return LogRatioModel(logs[chosen], limits[chosen], parts).fit(
                estimate, tolerance, passes
            )[1]

        versions = (
            [model.draw(resampled(), rng) for _ in range(imputations)]
            if imputations
            else [completed]
        )
    except np.linalg.LinAlgError:
        raise DataError(
            "Log-ratio EM needs more rows than parts, and no parts or covariates that are fixed "
            "multiples of each other. Merge such parts, or use method='multiplicative'."
        ) from None
    if not converged:
        warn(
            f"Log-ratio EM had not settled after {passes} passes. Raise max_iterations.",
            DataWarning,
        )
    return [gaps.finished(np.exp(np.maximum(version[:, :parts], -700))) for version in versions]


def _report(
    names: Sequence[str], gaps: _Gaps, result: Array, left: int, method: str
) -> dict[str, dict[str, int]]:
    table = pd.DataFrame(
        {"zeros": (gaps.values == 0).sum(0), "missing": np.isnan(gaps.values).sum(0)}, list(names)
    )
    counts = {
        str(name): {kind: int(n) for kind, n in row.items()} for name, row in table.iterrows()
    }
    filled = [
        f"{name}: {n:,} {kind}" for name, row in counts.items() for kind, n in row.items() if n
    ]
    sentences = (
        [f"Filled in {gaps.unobserved.any(1).sum():,} rows by {method} ({', '.join(filled)})."]
        if filled
        else []
    )
    if rescaled := int(
        (np.abs(result - gaps.values) * ~gaps.unobserved > 1e-9 * gaps.sums).any(1).sum()
    ):
        sentences.append(f"{rescaled:,} rows were rescaled to make room, which keeps their ratios.")
    if left:
        sentences.append(
            f"{left:,} rows have no positive part and were left as they are; drop them with "
            ".dropna(subset=parts)."
        )
    if sentences:
        warn(" ".join(sentences), DataWarning)
    return counts
