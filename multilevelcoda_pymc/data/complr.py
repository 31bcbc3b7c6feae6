"""`complr`: log-ratio coordinates of a frame's parts, split by level."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.durations import in_minutes
from multilevelcoda_pymc.data.frames import Frame, as_pandas, clusters, column_names, with_columns
from multilevelcoda_pymc.data.occasions import occasions, refuse_repeats
from multilevelcoda_pymc.data.parts import positive_parts
from multilevelcoda_pymc.data.totals import (
    check_total,
    closure_advice,
    rows_off_total,
    shared_total,
)
from multilevelcoda_pymc.errors import (
    DataError,
    DataWarning,
    Error,
    check_choice,
    listing,
    nearest,
    warn,
)
from multilevelcoda_pymc.simplex.logratios import TRANSFORMS
from multilevelcoda_pymc.simplex.operations import checked_total
from multilevelcoda_pymc.simplex.partitions import Partition, own_contrasts, partition


def complr(
    data: Frame,
    parts: Sequence[str] | Mapping[str, Sequence[str]],
    idvar: str | Sequence[str] | None = None,
    total: float | Mapping[str, float] | None = None,
    sbp: Partition | Mapping[str, Partition] = None,
    transform: str | ArrayLike = "ilr",
    center: str = "arithmetic",
    *,
    time: str | None = None,
    missing: str = "error",
    zeros: str = "error",
    rescale: bool = False,
) -> Composition:
    """Close the parts and add their coordinates: `ilr1…`, and with `idvar`, `bilr1…` and `wilr1…`.

    Parameters
    ----------
    data
        A pandas or Polars frame. It is not changed.
    parts
        The part columns, or a dict of named compositions, whose columns get the name as a prefix.
        Durations such as 7:30 become minutes.
    idvar
        The cluster column, or a list of nested ones, outermost first.
    total
        What the parts add up to, in the units of later deltas; a dict for several compositions.
        By default the rows' common sum, if they share one to within 1%. 1 and 100 mean shares.
    sbp
        The partition: a sign matrix, a frame with a column per part, or nested lists of part
        names; a dict for several compositions. By default the pivot partition.
    transform
        "ilr", "alr" or "clr". The columns are named after it. Or contrasts of your own, as a matrix
        or a frame like `sbp` whose rows add up to zero, which give the columns `lr1…`.
    center
        A cluster's composition is the "arithmetic" or "geometric" mean of its closed rows. Or it is
        "latent": an unknown of each model, for which the columns hold the geometric mean.
    time
        The column of dates or numbers that orders a cluster's rows, for `ar()` and `lag()`.
    missing
        "keep" lets rows with missing parts through, with missing coordinates.
    zeros
        "keep" lets true zeros through, for the families of counts and `hurdle_dirichlet`. Such rows
        have no coordinates. If the rows share no total, it is 1.
    rescale
        Close the rows to `total` even if they usually add up to something else, such as wear time.

    Returns
    -------
    Composition
        Its `data` is a pandas copy of the frame, with the coordinates.

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> days = pd.DataFrame({"id": [1, 1], "sleep": [8, 6], "wake": [16, 18]})
    >>> list(mc.complr(days, ["sleep", "wake"], idvar="id").data.columns[3:])
    ['ilr1', 'bilr1', 'wilr1']
    """
    matrix = None if isinstance(transform, str) else transform
    transform = transform if isinstance(transform, str) else "lr"
    check_choice("transform", transform, TRANSFORMS if matrix is None else ("lr",))
    check_choice("zeros", zeros, ("error", "keep"))
    check_choice("center", center, ("arithmetic", "geometric", "latent"))
    check_choice("missing", missing, ("error", "keep"))
    if sbp is not None and transform != "ilr":
        raise Error(f"A partition has no effect on transform={transform!r}. Drop one of the two.")
    frame = as_pandas(data)
    idvars = column_names(idvar, "idvar")
    if center == "latent" and (not idvars or transform != "ilr"):
        raise Error("Latent means need clusters and ilr coordinates. Pass idvar, and no transform.")
    if time is not None:
        refuse_repeats(frame, idvars, time, occasions(frame, time))
    named = _named(parts)
    totals = _each("total", total, named)
    partitions = _each("sbp", sbp, named)
    for outer, inner in pairwise(idvars):
        # Then the outer id is the finer one.
        pairs, outers, inners = (
            len(clusters(frame, ids).categories) for ids in ([outer, inner], [outer], [inner])
        )
        if pairs == outers > inners > 1:
            raise DataError(
                f"Each {outer} has one {inner}. List ids outermost first: {[inner, outer]}."
            )
    recipes = []
    for name, columns in named.items():
        if overlap := [part for part in columns if part in idvars]:
            raise DataError(f"{listing(overlap)} is both a part and an id. Remove it from one.")
        given_total = totals[name]
        frame = frame.assign(
            **in_minutes(frame, columns, given_total and checked_total(given_total))
        )
        values = positive_parts(frame, columns, missing == "keep", zeros == "keep")
        given = partitions[name]
        signs = () if given is None else tuple(map(tuple, partition(given, columns).tolist()))
        weights = (
            () if matrix is None else tuple(map(tuple, own_contrasts(matrix, columns).tolist()))
        )
        whole = _total(totals[name], values, zeros == "keep")
        check_total(frame, columns, values, whole, rescale)
        if not rescale and (count := rows_off_total(sums := values.sum(1), whole)):
            warn(
                f"Closed {count:,} of {len(frame):,} rows whose sum was over 1% from the total of "
                f"{whole:g} (from {np.nanmin(sums):.4g} to {np.nanmax(sums):.4g}).",
                DataWarning,
            )
        recipe = Coordinates(
            name,
            columns,
            whole,
            transform,
            signs,
            center,
            idvars,
            time or "",
            weights=weights,
            has_zeros=bool((values == 0).any()),
        )
        added = recipe.split(recipe.forward(values), recipe.cluster_means(frame, values))
        frame = with_coordinates(frame, recipe, added)
        recipes.append(recipe)
    return Composition(frame, tuple(recipes))


def with_coordinates(
    frame: pd.DataFrame, recipe: Coordinates, added: dict[str, Array]
) -> pd.DataFrame:
    """The frame plus coordinate columns, which never replace one of the user's."""
    if taken := [name for name in (*added, *recipe.keywords()) if name in frame.columns]:
        raise DataError(
            f"The data already have columns named {listing(taken)}, which the coordinates need. "
            "Rename or drop them; after an earlier complr, pass the original columns only."
        )
    return with_columns(frame, added)


def _named(parts: Sequence[str] | Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    if not isinstance(parts, Mapping):
        return {"": column_names(parts, "parts")}
    if not parts or not all(isinstance(name, str) and name.isidentifier() for name in parts):
        raise Error(
            "Composition names become column prefixes, so each must be one word of letters, "
            f"digits and underscores, such as 'diet'. Got {list(parts)!r}."
        )
    return {name: column_names(columns, "parts") for name, columns in parts.items()}


def _each[T](
    argument: str, value: T | Mapping[str, T], named: Mapping[str, object]
) -> dict[str, T | None]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(named, value)
    for name in value:
        if name not in named:
            hint = nearest(name, filter(None, named))
            raise Error(f"{argument} names the unknown composition {name!r}. {hint}")
    return {name: value.get(name) for name in named}


def _total(total: float | None, values: Array, has_zeros: bool) -> float:
    sums = values.sum(1)
    if np.isnan(sums).all():
        raise DataError("No row has all its parts. Fill in the gaps with mc.impute.")
    if total is not None:
        return checked_total(total)
    if (common := shared_total(values) or (1.0 if has_zeros else None)) is None:
        raise DataError(
            f"The parts add up to between {np.nanmin(sums):g} and {np.nanmax(sums):g}, so the "
            f"rows share no total. {closure_advice(values)}"
        )
    return common
