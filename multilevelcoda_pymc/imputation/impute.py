"""`impute`: filling in parts that are zero (below a detection limit) or missing."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, Seed, generator, single_threaded_blas
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.data.frames import (
    Frame,
    Names,
    as_pandas,
    column,
    column_names,
    is_missing,
    labelled,
    numbers,
)
from multilevelcoda_pymc.data.parts import read_parts, refuse_empty_rows
from multilevelcoda_pymc.data.totals import check_total, is_near, suggested_total
from multilevelcoda_pymc.errors import (
    DataError,
    DataWarning,
    Error,
    check_choice,
    check_count,
    check_probability,
    warn,
)
from multilevelcoda_pymc.imputation.absences import refuse_true_zeros, unlived_rows
from multilevelcoda_pymc.imputation.account import account, filled_counts
from multilevelcoda_pymc.imputation.gaps import Gaps, Limits, detection_limits
from multilevelcoda_pymc.imputation.joint import Roles, Start, Version, chained, is_coded
from multilevelcoda_pymc.imputation.logratio_em import LogRatioModel
from multilevelcoda_pymc.imputation.outcomes import outcome_columns
from multilevelcoda_pymc.imputation.record import KEY, Record
from multilevelcoda_pymc.progress import progress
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
    outcomes: Names = None,
    idvar: Names = None,
    weights: str | None = None,
    strata: str | None = None,
    psu: str | None = None,
    by: Names = None,
    imputations: int | None = None,
    random_seed: Seed = None,
    tolerance: float = 1e-4,
    max_iterations: int = 1000,
    progressbar: bool = True,
) -> pd.DataFrame | list[pd.DataFrame]:
    """A new pandas frame with zeros and missing parts filled in; or several, with covariates too.

    Ratios of observed parts and all known values are kept. A row with no positive part keeps its
    parts as they are. Rows are left out if they have one positive part, a zero in a part that is
    never small, or missing parts that the device counted as others. A warning reports all this;
    `.attrs["imputed"]` has the counts, and `.attrs["left_out"]` the rows' labels.

    Parameters
    ----------
    data
        A pandas or Polars frame. It is not changed.
    parts
        The parts' columns. With none, only the covariates are filled.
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
        Columns that help predict the parts and each other. With `imputations`, their own gaps are
        filled, whether they are numbers or categories.
    outcomes
        Columns that inform the imputation and are not filled; or a formula's left side, such as
        "censored(exit, event=died, entry=age)".
    idvar
        The cluster column, or several, outermost first. A value that never differs within a
        cluster stays constant there, and a row is predicted from its cluster's other rows.
    weights, strata, psu
        The columns of a survey's design, as in `fit`.
    by
        Impute each group of these complete columns apart, which keeps interactions with them.
    imputations
        Return a list of this many frames with random values, for `fit_imputations`.
    tolerance, max_iterations
        When log-ratio EM stops.
    random_seed
        Makes the result reproducible.
    progressbar
        Whether to show progress.

    Returns
    -------
    pandas.DataFrame, or a list of them

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> people = mc.datasets.load("cohort")
    >>> filled = mc.impute(people, ["Sleep", "SB", "LPA", "MVPA"], detection_limit=3)
    >>> bool(filled["MVPA"][people["MVPA"] == 0].between(0, 3, "neither").all())
    True
    """
    method = {"multrepl": "multiplicative"}.get(str(method).lower(), str(method).lower())
    check_choice("method", method, ("lrem", "multiplicative"))
    check_probability("tolerance", tolerance)
    check_count("max_iterations", max_iterations, 1, 10**6)
    if imputations is not None:
        check_count("imputations", imputations, 2, 1000)
    given = {"covariates": covariates, "outcomes": outcomes, "idvar": idvar, "weights": weights}
    given |= {"strata": strata, "psu": psu, "by": by}
    roles = Roles(*(column_names(names, argument) for argument, names in given.items()))
    frame = as_pandas(data)
    used = roles.columns(frame)
    if method != "lrem" and (used or imputations):
        raise Error("Covariates, clusters and multiple imputation need method='lrem'.")
    names = column_names(parts, "parts")
    if not names and not (imputations and roles.covariates):
        raise Error("Name the parts; or to fill only covariates, give those and imputations=.")

    start = None
    left_out: dict[str, pd.Index] = {}
    # Log-ratio EM knows no clusters and no doubt. It gives chained equations their start.
    is_chained = bool(imputations or set(used) - set(roles.covariates))
    flow = Flow.of(frame, roles.idvars)
    if names:
        frame, usable, gaps, left_out = _gaps(frame, names, detection_limit, total, rounded)
        flow = flow.without(" or ".join(left_out).capitalize(), frame)
        helpers = (
            x[usable]
            for name in roles.covariates
            if not is_chained
            for x in _covariate(frame, name)
        )
        start = Start(usable, gaps, _first_logs(gaps, method, helpers, tolerance, max_iterations))
    kept = {
        *names,
        *outcome_columns(frame, roles.outcomes),
        *roles.idvars,
        *roles.strata,
        *roles.psu,
        *roles.by,
    }
    wanted = [
        x for x in roles.covariates if imputations and x not in kept and is_missing(frame[x]).any()
    ]
    versions: Iterable[Version] = [Version(start.logs if start else np.zeros(0), {})] * (
        imputations or 1
    )
    if is_chained and (wanted or (start and start.gaps.unobserved.any())):
        rng = generator(0 if random_seed is None and not imputations else random_seed)
        versions = chained(frame, names, start, roles, wanted, imputations, rng)

    frames = []
    with progress(progressbar, delay=1) as shown, single_threaded_blas():
        shown.stage("Imputing", imputations or 1)
        for version in versions:
            frames.append(_filled(frame, names, start, version))
            shown.reached(len(frames))
    counts = filled_counts(frame, names, start, wanted)
    how = "chained equations" if is_chained else method
    if message := account(frames[0], names, start, counts, how, left_out):
        warn(message, DataWarning)
    shares = {name: sum(n.values()) / len(frame) for name, n in counts.items() if any(n.values())}
    numeric = (x for x in roles.covariates if x not in kept and frame[x].dtype.kind in "iuf")
    plain = {x for x in numeric if not is_coded(frame[x].dropna().to_numpy(float))}
    record = Record(
        {x for x in frame if isinstance(x, str)}, {*used, *names}, shares, list(roles.by), plain
    )
    labels = _RowLabels(x for rows in left_out.values() for x in rows.tolist())
    for result in frames:
        flow.onto(result).attrs |= {
            "imputed": counts,
            "left_out": labels,
            KEY: record.as_attribute(),
        }
    return frames if imputations else frames[0]


def _filled(
    frame: pd.DataFrame, names: Sequence[str], start: Start | None, version: Version
) -> pd.DataFrame:
    columns: dict[str, object] = {}
    for name, values in version.values.items():
        own = np.where(is_missing(frame[name]), values, frame[name].to_numpy(object))
        columns[name] = pd.array(own, dtype=frame[name].dtype)
    if start:
        parts = read_parts(frame, names)
        if start.gaps.unobserved.any():
            parts[start.usable] = start.gaps.finished(np.exp(version.logs))
        columns |= dict(zip(names, parts.T.copy(), strict=True))
    return frame.assign(**columns)


def _gaps(
    frame: pd.DataFrame,
    names: Sequence[str],
    detection_limit: Limits,
    total: float | None,
    rounded: bool,
) -> tuple[pd.DataFrame, Array, Gaps, dict[str, pd.Index]]:
    """The rows that stay; which of them have a positive part, and their gaps; and the others."""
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
    return frame, usable, Gaps(everything[usable], limits, total), left_out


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


def _first_logs(
    gaps: Gaps, method: str, covariates: Iterable[Array], tolerance: float, passes: int
) -> Array:
    """Of the parts, with expected values in the gaps."""
    if not gaps.unobserved.any():
        return gaps.logs()
    if method == "multiplicative":
        return np.log(np.where(gaps.unobserved, gaps.multiplicative(), gaps.values))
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
            simple = np.log(gaps.finished(gaps.multiplicative()))
            start = model.estimate(np.column_stack([simple, *map(np.nan_to_num, helpers)]))
        completed, converged = model.fit(start, tolerance, passes)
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
    return np.maximum(completed[:, :parts], -700)
