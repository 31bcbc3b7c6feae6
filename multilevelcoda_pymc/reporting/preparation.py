"""From a data file to a `Composition`, for the command line."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from multilevelcoda_pymc.data.complr import complr
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.data.impute import impute
from multilevelcoda_pymc.data.parts import read_parts, shared_total
from multilevelcoda_pymc.data.reading import Request, read_table
from multilevelcoda_pymc.errors import DataError, DataWarning, check_choice, warn
from multilevelcoda_pymc.formula.syntax import MisplacedError, parse

_DERIVED = re.compile(r"[bw]?ilr\d*(_.+)?|raw_total")


def prepared(
    file: Path,
    parts: list[str],
    ids: list[str],
    formula: str,
    weights: str | None,
    total: float | None,
    imputation: str,
    detection_limit: float | None,
    reading: dict[str, Any],
) -> Composition:
    """Read the columns that the model needs, deal with zeros and gaps, and add the coordinates."""
    check_choice("--decimal", reading["decimal"] or ".", (".", ","))
    try:
        sides = parse(formula)
    except MisplacedError as error:
        raise error.pointing_into(formula) from None
    outcomes = [name.text for name in sides[0][0].names()]
    named = [
        *outcomes,
        *(name.text for _, right in sides for name in right.names()),
        *filter(None, [weights]),
    ]
    others = [name for name in named if not _DERIVED.fullmatch(name) and name not in ids]
    frame = read_table(file, Request(parts, others, ids, outcomes, **reading))
    if frame.empty:
        raise DataError(f"{file} has a header but no rows. Check that it is the right file.")
    values = read_parts(frame, parts)
    is_sum = np.isclose(2 * values, np.nansum(values, axis=0), rtol=1e-3).all(1) & (len(values) > 2)
    refuse_rows(frame, is_sum, "The parts are the sums of all other rows", "Delete that total row.")
    if total is None and (total := shared_total(values)) is None:
        raise DataError(
            "The rows' parts do not add up to one total. Pass the one to close them to, such as "
            "--total 1440 for minutes."
        )
    if imputation == "none":
        if not (values > 0).all():
            raise DataError(
                f"{(~(values > 0).all(1)).sum():,} rows have a zero or missing part. Pass "
                "--impute zeros, or --impute all."
            )
        return complr(frame, parts, ids, total)
    usable = (values > 0).any(1) & ((values >= 0).all(1) | (imputation == "all"))
    if not usable.all():
        warn(
            f"Dropped {(~usable).sum():,} of {len(frame):,} rows with "
            f"{'no' if imputation == 'all' else 'missing or only zero'} parts.",
            DataWarning,
        )
    return complr(impute(frame[usable], parts, detection_limit), parts, ids, total)
