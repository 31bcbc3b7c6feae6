"""`impute`: filling in parts that are zero (below a detection limit) or missing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, Seed, generator
from multilevelcoda_pymc.data.absences import refuse_true_zeros, unlived_rows
from multilevelcoda_pymc.data.frames import (
    Frame,
    as_pandas,
    column,
    column_names,
    labelled,
    numbers,
)
from multilevelcoda_pymc.data.gaps import Gaps, Limits, detection_limits
from multilevelcoda_pymc.data.logratio_em import LogRatioModel, Normal
from multilevelcoda_pymc.data.parts import read_parts, refuse_empty_rows
from multilevelcoda_pymc.data.totals import check_total, is_near, suggested_total
from multilevelcoda_pymc.errors import (
    DataError,
    DataWarning,
    Error,
    check_choice,
    check_count,
    check_probability,
    counted,
    row_listing,
    warn,
)
from multilevelcoda_pymc.simplex.operations import checked_total

_MOST_LEVELS = 30


class _RowLabels(tuple):
    """pandas deep-copies a frame's attributes at every step, which a long list would slow."""

    def __deepcopy__(self, _: dict) -> "_RowLabels":
        return self


def impute(
    data: Frame,
    parts: Sequence[str],
    detection_limit: Limits = None,
    method: str = "lrem",
    *,
    total: float | None = None,
    rounded: bool = False,
    covariates: Sequence[str] | None = None,
    imputations: int | None = None,
    random_seed: Seed = None,
    tolerance: float = 1e-4,
    max_iterations: int = 1000,
) -> pd.DataFrame | list[pd.DataFrame]:
    """A new pandas frame with zeros and missing parts filled in.

    Ratios of observed parts and all other columns are kept. A row with no positive part is left as
    it is. Rows are left out if they have one positive part, a zero in a part that is never small,
    or missing parts that the device counted as others. A warning reports all this;
    `.attrs["imputed"]` has the counts, and `.attrs["left_out"]` the rows' labels.

    Parameters
    ----------
    detection_limit
        The smallest measurable amount: one number, or one per part. By default each part's
        smallest positive value.
    method
        "lrem" (log-ratio EM) or "multiplicative".
    total
        What every row is known to add up to. Missing parts then share what the others leave.
    rounded
        Take every zero for a rounded small amount, so that none is refused and no row left out.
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
    frame = as_pandas(data)
    names = column_names(parts, "parts")
    everything = read_parts(frame, names)
    refuse_empty_rows(frame, everything, names)
    limits = detection_limits(detection_limit, names, everything)
    if total is not None:
        _check_known_total(frame, names, everything, total := checked_total(total))
    left_out: dict[str, pd.Index] = {}
    if not rounded:
        is_given = _has_own_limit(detection_limit, names)
        kept, left_out = _lived(frame.index, everything, limits, is_given, total)
        frame = frame[kept]
        everything = everything[kept]
        detection_limits(limits, names, everything)  # Enough of each part must be left.
        refuse_true_zeros(names, everything[(everything > 0).any(1)], limits, is_given)
    usable = (everything > 0).any(1)
    gaps = Gaps(everything[usable], limits, total)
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
    counts = _report(names, gaps, filled[0], int((~usable).sum()), method, left_out)
    frames = []
    for values in filled:
        everything[usable] = values
        frames.append(frame.assign(**dict(zip(names, everything.T.copy(), strict=True))))
        frames[-1].attrs["imputed"] = counts
        frames[-1].attrs["left_out"] = _RowLabels(
            x for rows in left_out.values() for x in rows.tolist()
        )
    return frames if imputations else frames[0]


def _check_known_total(
    frame: pd.DataFrame, names: Sequence[str], values: Array, total: float
) -> None:
    if not is_near(values, total):
        raise DataError(
            f"Complete rows usually add up to {suggested_total(values)}, not to total={total:g}. "
            "Here, total is a sum that every row is known to have, in the data's units. Drop it."
        )
    check_total(frame, names, values, total, rescale=False)


def _has_own_limit(detection_limit: object, names: Sequence[str]) -> Array:
    if hasattr(detection_limit, "keys"):
        return np.isin(names, list(detection_limit.keys()))
    return np.full(len(names), detection_limit is not None)


def _lived(
    index: pd.Index, values: Array, limits: Array, is_given: Array, total: float | None
) -> tuple[Array, dict[str, pd.Index]]:
    """Which rows stay, and the labels of the others by the reason."""
    rows = np.flatnonzero((values > 0).any(1))
    kept = np.ones(len(values), dtype=bool)
    left_out = {}
    for reason, marked in unlived_rows(values[rows], limits, is_given, total).items():
        if marked.any():
            kept[rows[marked]] = False
            left_out[reason] = index[rows[marked]]
    if not kept[rows].any():
        raise DataError("No row has two positive parts, so there are no ratios. Merge some parts.")
    return kept, left_out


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
    gaps: Gaps,
    covariates: list[Array],
    imputations: int | None,
    rng: np.random.Generator,
    tolerance: float,
    passes: int,
) -> list[Array]:
    rows, parts = gaps.values.shape
    helpers = [(x - np.nanmean(x)) / (np.nanstd(x) or 1) for x in covariates]
    logs = np.column_stack([gaps.logs(), *helpers])
    limits = np.full((rows, parts + len(helpers)), np.inf)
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
    names: Sequence[str],
    gaps: Gaps,
    result: Array,
    left: int,
    method: str,
    left_out: dict[str, pd.Index],
) -> dict[str, dict[str, int]]:
    table = pd.DataFrame(
        {"zeros": (gaps.values == 0).sum(0), "missing": np.isnan(gaps.values).sum(0)}, list(names)
    )
    counts = {
        str(name): {kind: int(n) for kind, n in row.items()} for name, row in table.iterrows()
    }
    filled = [
        f"{name}: {counted(n, 'zero') if kind == 'zeros' else f'{n:,} missing'}"
        for name, row in counts.items()
        for kind, n in row.items()
        if n
    ]
    sentences = []
    if changed := int(gaps.unobserved.any(1).sum()):
        sentences.append(f"Filled in {counted(changed)} by {method} ({', '.join(filled)}).")
    if rescaled := int(
        (np.abs(result - gaps.values) * ~gaps.unobserved > 1e-9 * gaps.sums).any(1).sum()
    ):
        sentences.append(f"{rescaled:,} rows were rescaled to make room, which keeps their ratios.")
    sentences += [
        f"Left out {counted(len(rows))} with {reason}, as filling in would invent data "
        f"({row_listing(rows)})."
        for reason, rows in left_out.items()
    ]
    if left:
        sentences.append(
            f"{left:,} rows have no positive part and were left as they are; drop them with "
            f".dropna(subset={list(names)})."
        )
    if sentences:
        warn(" ".join(sentences), DataWarning)
    return counts
