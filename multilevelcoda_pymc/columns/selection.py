"""Which rows a fit uses, and how they were sampled."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import frozen, numeric
from multilevelcoda_pymc.columns.typed import columns_of, typed_frame
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.errors import DataError, DataWarning, Error, counted, warn
from multilevelcoda_pymc.formula.syntax import MisplacedError, parse_expression

type Subset = str | ArrayLike | None


@dataclass(frozen=True)
class Selection:
    """`fit`'s arguments about the rows."""

    weights: str | None = None
    frequency_weights: str | None = None
    strata: tuple[str, ...] = ()
    psu: tuple[str, ...] = ()
    subset: Subset = None

    @classmethod
    def of(
        cls,
        weights: str | None,
        frequency_weights: str | None,
        strata: str | None,
        psu: str | None,
        subset: Subset,
    ) -> "Selection":
        if frequency_weights is not None and (strata is not None or psu is not None):
            raise Error("strata= and psu= describe a survey. Pass its weights as weights=.")
        design = column_names(strata, "strata"), column_names(psu, "psu")
        return cls(weights, frequency_weights, *design, subset)


def chosen_rows(frame: pd.DataFrame, subset: Subset) -> pd.DataFrame:
    """The rows for which a condition holds, or that a mask marks."""
    if subset is None:
        return frame
    chosen = _holds(frame, subset) if isinstance(subset, str) else _mask(frame, subset)
    if not chosen.any():
        raise DataError("The subset has no rows. Check its condition.")
    return frame[chosen]


def _mask(frame: pd.DataFrame, subset: ArrayLike) -> Array:
    mask = np.asarray(subset)
    if mask.dtype != bool or mask.shape != (len(frame),):
        raise DataError(
            'subset must be a condition, such as "Age >= 65", or True or False for each of the '
            f"{len(frame):,} rows."
        )
    if isinstance(subset, pd.Series) and not subset.index.equals(frame.index):
        raise DataError("The index of subset is not that of the data. Compute it from the data.")
    return mask


def _holds(frame: pd.DataFrame, condition: str) -> Array:
    try:
        node = parse_expression(condition)
        typed = typed_frame(frame, (name.text for name in node.names()), (), ())
        columns = columns_of(typed)
        values = np.broadcast_to(numeric(frozen(node, columns), columns), len(frame))
    except MisplacedError as error:
        raise error.pointing_into(condition) from None
    known = typed.notna().all(axis=1).to_numpy()
    if not np.isin(values[known], (0, 1)).all():
        raise DataError(f'subset={condition!r} is no condition. Write one such as "Age >= 65".')
    if not known.all():
        warn(
            f"Left out {counted((~known).sum())} with a missing value in {condition}.", DataWarning
        )
    return known & (values == 1)
