"""From a data file to a `Composition`, for the command line."""

import re
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.selection import Selection
from multilevelcoda_pymc.data.complr import complr
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.data.parts import read_parts
from multilevelcoda_pymc.data.totals import closure_advice, shared_total
from multilevelcoda_pymc.errors import DataError, DataWarning, warn
from multilevelcoda_pymc.formula.algebra import expand
from multilevelcoda_pymc.formula.syntax import MisplacedError, lagged_name, parse, parse_expression
from multilevelcoda_pymc.imputation.impute import impute
from multilevelcoda_pymc.imputation.outcomes import model_columns
from multilevelcoda_pymc.io.reading import Source, Spelling
from multilevelcoda_pymc.model.specification import chosen_kinds
from multilevelcoda_pymc.preparation.valid_days import valid_days

_DERIVED = re.compile(r"[bw]?ilr\d*(_.+)?|raw_total")


@dataclass(frozen=True)
class Closure:
    """The options about the parts' total and their zeros."""

    total: float | None
    rescale: bool
    imputation: str
    detection_limit: float | None
    rounded: bool
    center: str
    imputations: int | None
    seed: int
    min_wear: float | None = None
    min_days: int | None = None


def prepared(
    file: Path,
    pieces: list[str],
    ids: list[str],
    time: str | None,
    formula: str,
    families: list[str],
    selection: Selection,
    closure: Closure,
    spelling: Spelling,
) -> list[Composition]:
    """Read the columns that the model needs, and add the coordinates to each imputation."""
    source = Source(file, pieces, spelling)
    parts = source.names(pieces)
    outcomes, named = _names(formula, families, selection)
    named += filter(None, [time])
    others = [name for name in named if not _DERIVED.fullmatch(name) and name not in ids]
    design = [*selection.strata, *selection.psu]
    frame = source.frame(parts, others, [*ids, *design], outcomes)
    values = read_parts(frame, parts)
    usable = Flow.of(frame, ids, "In the file").onto(frame)
    if closure.min_wear is not None or closure.min_days:
        gaps = "keep" if closure.imputation == "all" else "drop"
        usable = valid_days(
            frame, parts, closure.min_wear, closure.min_days or 1, ids, missing=gaps
        )
        values = read_parts(usable, parts)
    keeps_zeros = closure.imputation == "keep" or (
        any(own.takes_zero_parts for own, _ in chosen_kinds(families, None, ()))
    )
    total = closure.total if closure.total is not None else shared_total(values)
    if total is None and not keeps_zeros:
        raise DataError(f"The rows' parts do not add up to one total. {closure_advice(values)}")
    flow = Flow.of(usable)
    usable = usable[_usable(usable, parts, closure)]
    flow.without("Missing parts, or only zeros", usable).onto(usable)
    if closure.imputations and not keeps_zeros:
        # Without --id, the imputation takes its clusters from the formula.
        groups = tuple(ids) or next(
            (bar.ids for _, right in parse(formula) for bar in expand(right).bars), ()
        )
        targets, covariates = model_columns(formula, frame, [*parts, *groups])
        filled = impute(
            usable,
            parts,
            closure.detection_limit,
            rounded=closure.rounded,
            covariates=covariates,
            outcomes=targets,
            idvar=groups,
            weights=selection.weights,
            strata=next(iter(selection.strata), None),
            psu=next(iter(selection.psu), None),
            imputations=closure.imputations,
            random_seed=closure.seed,
        )
    elif keeps_zeros or closure.imputation == "none":
        filled = [usable]
    else:
        filled = [impute(usable, parts, closure.detection_limit, rounded=closure.rounded)]
    # Rows that were left out still count towards the design's units.
    whole = [_among(frame, own, parts) if design else own for own in filled]
    return [
        complr(
            own,
            parts,
            ids,
            total,
            center=closure.center,
            time=time,
            missing="keep",
            zeros="keep" if keeps_zeros else "error",
            rescale=closure.rescale,
        )
        for own in whole
    ]


def _names(formula: str, families: list[str], selection: Selection) -> tuple[list[str], list[str]]:
    """The outcomes that must be numbers, and all the columns that the model reads."""
    text = formula
    try:
        sides = parse(formula)
        nodes = [right for _, right in sides]
        if isinstance(selection.subset, str):
            nodes.append(parse_expression(text := selection.subset))
    except MisplacedError as error:
        raise error.pointing_into(text) from None
    kinds = [own for own, _ in chosen_kinds(families, None, ())]
    parameters = {p.name for own in kinds for p in own.parameters}
    lefts = [sides[0][0], *(left for left, _ in sides[1:] if left.text not in parameters)]
    outcomes = [name.text for left in lefts for name in left.names()]
    named = [lagged_name(name.text) or name.text for node in nodes for name in node.names()]
    numeric = [
        name.text
        for left, family in zip(lefts, cycle(kinds))
        if family.outcome not in ("binary", "ordinal", "nominal") or left.kind == "call"
        for name in left.names()
        if not re.search(r"['\"]", str(left))  # It is compared with a label.
    ]
    return numeric, [*outcomes, *named, *filter(None, [selection.weights])]


def _among(frame: pd.DataFrame, filled: pd.DataFrame, parts: list[str]) -> pd.DataFrame:
    """All the frame's rows, of which only the filled ones have parts."""
    others = frame.drop(index=filled.index).assign(**dict.fromkeys(parts, np.nan))
    whole = pd.concat([filled, others]).loc[frame.index]
    whole.attrs = filled.attrs
    return Flow().onto(whole)


def _usable(frame: pd.DataFrame, parts: list[str], closure: Closure) -> Array:
    values = read_parts(frame, parts)
    if closure.imputation == "none":
        if not (values > 0).all():
            raise DataError(
                f"{(~(values > 0).all(1)).sum():,} rows have a zero or missing part. Pass "
                "--impute zeros, or --impute all."
            )
        return np.ones(len(frame), bool)
    fills_gaps = closure.imputation == "all"
    usable = (values > 0).any(1) & ((values >= 0).all(1) | fills_gaps)
    if not usable.all():
        warn(
            f"Dropped {(~usable).sum():,} of {len(frame):,} rows with "
            f"{'no' if fills_gaps else 'missing or only zero'} parts.",
            DataWarning,
        )
    return usable
