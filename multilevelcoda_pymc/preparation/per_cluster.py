"""`per_cluster`: each person's average day."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.durations import in_minutes
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.data.frames import (
    Frame,
    Names,
    as_pandas,
    clusters,
    column,
    column_names,
    labelled,
    level_label,
    numbers,
    refuse_rows,
)
from multilevelcoda_pymc.data.parts import read_parts
from multilevelcoda_pymc.errors import DataError, Error, listing
from multilevelcoda_pymc.simplex.operations import checked_finite

type Weights = str | Mapping[str, Mapping[object, float]] | None


def per_cluster(
    data: Frame, parts: Sequence[str], idvar: Names, weights: Weights = None
) -> pd.DataFrame:
    """One row per cluster, with the arithmetic mean of each part over its complete rows.

    Parameters
    ----------
    data, parts
        A frame with a row per day, which is not changed; and its part columns.
    idvar
        The cluster column, or several, such as ["id", "wave"].
    weights
        The column of each row's weight. Or the weights of kinds of day, as in
        {"weekend": {0: 5, 1: 2}}: each kind is then averaged first, and a cluster needs them all.

    Returns
    -------
    pandas.DataFrame
        The parts, and `n_days`. Other columns are kept if they never differ within a cluster.
        Otherwise numbers are averaged in the same way, and the rest are left out.

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> days = pd.DataFrame({"id": 1, "weekend": [0, 0, 1], "sleep": [400, 440, 560], "wake": 900})
    >>> mc.per_cluster(days, ["sleep", "wake"], "id", {"weekend": {0: 5, 1: 2}})["sleep"].item()
    460.0
    """
    names = column_names(parts, "parts")
    ids = column_names(idvar, "idvar")
    frame = as_pandas(data)
    if not ids or "n_days" in frame:
        raise Error("Pass idvar, and rename any column called 'n_days', which the result adds.")
    frame = frame.assign(**in_minutes(frame, names))
    flow = Flow.of(frame, ids)
    clusters(frame, ids)
    frame = frame[~np.isnan(read_parts(frame, names)).any(1)]
    flow = flow.without("A missing part", frame)
    shares = _row_weights(frame, ids, weights)
    is_counted = shares > 0
    frame = frame[is_counted]
    if frame.empty:
        raise DataError("No cluster has complete rows of every kind. Check the parts and weights.")
    flow = flow.without("No weight, or a kind of day lacking", frame)

    codes = clusters(frame, ids).codes
    result = constant_columns(frame, codes).assign(n_days=np.bincount(codes))
    varying = [x for x in frame if x not in result and frame[x].dtype.kind in "biuf"]
    for name in (*names, *(x for x in varying if x != weights)):
        values = numbers(frame, name)
        known = np.bincount(codes, shares[is_counted] * ~np.isnan(values))
        sums = np.bincount(codes, shares[is_counted] * np.nan_to_num(values))
        result[name] = sums / np.where(known > 0, known, np.nan)
    result = result[[*(x for x in frame if x in result), "n_days"]]
    return flow.made(f"Averaged for each {' and '.join(ids)}", result).onto(result)


def constant_columns(frame: pd.DataFrame, codes: Array) -> pd.DataFrame:
    """A row for each code, of the columns that have at most one value for each."""
    groups = frame.groupby(codes, sort=True)
    is_constant = groups.nunique().max() <= 1
    known = groups[list(is_constant.index[is_constant])].first()
    known.attrs = {}
    return known.reset_index(drop=True)


def _row_weights(frame: pd.DataFrame, ids: tuple[str, ...], weights: Weights) -> Array:
    if weights is None or frame.empty:
        return np.ones(len(frame))
    if isinstance(weights, str):
        values = numbers(frame, weights)
        refuse_rows(frame, ~(values >= 0), f"{weights!r} is negative or missing", "Correct it.")
        return values
    if not isinstance(weights, Mapping) or [isinstance(x, Mapping) for x in weights.values()] != [
        True
    ]:
        raise Error("weights is a column's name, or such as {'weekend': {0: 5, 1: 2}}.")
    ((name, given),) = weights.items()
    kinds = labelled(column(frame, name))
    known = {level_label(kind, kinds.categories): x for kind, x in given.items()}
    problem = f"{name!r} is none of {listing(known)}"
    refuse_rows(frame, ~np.asarray(kinds.isin(list(known))), problem, "Give each kind a weight.")
    sizes = checked_finite(list(known.values()), "weights")
    if sizes.min() <= 0:
        raise Error("The weights of kinds of day must be above zero.")
    places = pd.Index(list(known)).get_indexer(np.asarray(kinds))
    codes = clusters(frame, ids).codes
    counts = np.zeros((codes.max() + 1, len(known)))
    np.add.at(counts, (codes, places), 1)
    return sizes[places] / counts[codes, places] * counts.all(1)[codes]
