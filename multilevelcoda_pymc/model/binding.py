"""Binding formula text to data: the rows to fit and the frozen design."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.columns.response import (
    Response,
    parse_response,
)
from multilevelcoda_pymc.columns.selection import Selection, chosen_rows
from multilevelcoda_pymc.columns.typed import typed_frame
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates, keywords
from multilevelcoda_pymc.data.frames import Frame, as_pandas, clusters, column
from multilevelcoda_pymc.errors import (
    DataError,
    DataWarning,
    FormulaError,
    nearest,
    warn,
)
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.links import Link
from multilevelcoda_pymc.formula.algebra import Side, expand
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node, main_formula_end, parse, quoted
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.learning import learn_equation, learner_for
from multilevelcoda_pymc.model.surveys import learn_survey


class BambiFormula(Protocol):
    main: str
    additionals: Sequence[str]


type Formula = str | Sequence[str] | BambiFormula
type Data = Composition | Frame


def formula_text(formula: Formula) -> str:
    """One string from a string, a list of them, or a `bambi.Formula`."""
    if hasattr(formula, "additionals"):
        formula = [formula.main, *formula.additionals]  # type: ignore[union-attr]
    texts = formula if isinstance(formula, list | tuple) else [formula]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError(
            f"The formula comes first and is text, such as 'y ~ x + (1|ID)', not a "
            f"{type(formula).__name__}."
        )
    return "; ".join(map(str, texts))


def with_independent_rows(formula: Formula, idvar: str) -> str:
    """The formula with `(0|idvar)`, which says that any lack of a group term is meant."""
    text = formula_text(formula)
    end = main_formula_end(text)
    return f"{text[:end]} + (0|{idvar}){text[end:]}"


def bind(
    formula: str, data: Data, family: Family, link: Link, selection: Selection
) -> tuple[Design, pd.DataFrame, int]:
    """The design, the complete rows of the columns that it reads, and how many were incomplete."""
    whole = as_pandas(data.data if isinstance(data, Composition) else data)
    recipes = data.coordinates if isinstance(data, Composition) else ()
    idvars = recipes[0].idvars if recipes else ()
    for recipe in recipes:
        recipe.add_raw_totals(whole)
    frame = chosen_rows(whole, selection.subset)
    labels = (*selection.strata, *selection.psu)
    try:
        (left, right), *others = parse(formula)
        response = _weighted(parse_response(left, recipes), frame, selection)
        sides = _sides(family, right, others)
        rows = _rows(
            frame, recipes, response, list(sides.values()), bool(family.log_partial), labels
        )
        for bar in (bar for side in sides.values() for bar in side.bars):
            bar.ids = _nested(bar.ids, idvars, rows)
        learner = learner_for(rows, frame, recipes)
        equation = learn_equation(response, sides, family, link, rows, learner)
    except MisplacedError as error:
        raise error.pointing_into(formula) from None
    design = Design(formula, (equation,), recipes)
    if labels or response.has_survey_weights:
        units = selection.psu and _nested(selection.psu, idvars, rows)
        survey = learn_survey(design, whole, rows, selection.strata, units)
        design = dataclasses.replace(design, survey=survey)
    return design, rows, len(frame) - len(rows)


def _sides(family: Family, right: Node, others: Sequence[tuple[Node, Node]]) -> dict[str, Side]:
    """Each parameter's right-hand side, the main one first."""
    scalars = [p.name for p in family.parameters if p.labels is None and not family.derived]
    sides = {family.parent: expand(right)}
    for name, side in others:
        if name.kind != "name" or name.text not in scalars or name.text in sides:
            hint = nearest(name, [p for p in scalars if p not in sides])
            raise MisplacedError(name.start, f"{name} cannot be given a formula here. {hint}")
        sides[name.text] = expand(side)
    return sides


def left_side(formula: str, recipes: Sequence[Coordinates]) -> Response:
    """What the main formula's left-hand side says, before any data are read."""
    try:
        return parse_response(parse(formula)[0][0], recipes)
    except MisplacedError as error:
        raise error.pointing_into(formula) from None


def _nested(ids: tuple[str, ...], idvars: tuple[str, ...], rows: pd.DataFrame) -> tuple[str, ...]:
    """(1|child) means each school's child, if complr was told so and child ids are reused."""
    if len(ids) > 1 or ids[0] not in idvars[1:]:
        return ids
    chain = idvars[: idvars.index(ids[0]) + 1]
    return (
        chain
        if len(clusters(rows, chain).categories) > len(clusters(rows, ids).categories)
        else ids
    )


def _weighted(response: Response, frame: pd.DataFrame, selection: Selection) -> Response:
    given = [name for name in (selection.weights, selection.frequency_weights) if name is not None]
    if len(given) + bool(response.weights) > 1:
        raise FormulaError("Give weights once: weighted(y, w), weights= or frequency_weights=.")
    if not given:
        return response
    if not isinstance(given[0], str):
        raise DataError("Weights are given as the name of a column. Add them to the data first.")
    column(frame, given[0])
    is_count = selection.weights is None
    return replace(response, weights=Node("name", given[0]), frequency_weights=is_count)


def _resolved(name: Node, known: Mapping[str, Sequence[str]]) -> Sequence[str]:
    if name.text in known:
        return known[name.text]
    hint = nearest(name.text, map(quoted, known))
    if name.text.rstrip("0123456789") in ("ilr", "bilr", "wilr"):
        hint = (
            "Fit the result of mc.complr (for a subset, call it on the subset). bilr and wilr need "
            "its idvar, and can only be predictors."
        )
    raise MisplacedError(name.start, f"The data have no column {name.text!r}. {hint}")


def _rows(
    frame: pd.DataFrame,
    recipes: Sequence[Coordinates],
    response: Response,
    sides: Sequence[Side],
    partial_rows: bool,
    labels: Sequence[str],
) -> pd.DataFrame:
    factors = [factor for side in sides for factor in side.factors()]
    own = {name: (name,) for name in frame.columns if isinstance(name, str)}
    known = own | keywords(recipes)
    left = (*response.values, response.trials, response.status, response.event, response.weights)
    needed = [c for node in left if node for n in node.names() for c in _resolved(n, own)]
    needed += [c for node in factors for n in node.names() for c in _resolved(n, known)]
    upper = response.upper.names() if response.upper else ()
    optional = [c for n in upper for c in _resolved(n, own)]
    bars = [bar for side in sides for bar in side.bars]
    ids = [c for b in bars for i in b.ids for c in _resolved(Node("name", i, (), b.start), own)]
    for recipe in recipes:
        ids += recipe.idvars
        coordinates = [name for names in recipe.keywords().values() for name in names]
        if set(needed) & set(coordinates):
            optional += coordinates
    declared = {n.text for f in factors if f.calls("C", "factor") for n in f.names()}
    rows = typed_frame(frame, [*needed, *optional], [*ids, *labels], declared)
    gaps = rows[list(dict.fromkeys(needed))].isna()
    if partial_rows and response.composition:
        parts = list(response.composition.parts)
        has_a_ratio = rows[parts].notna().sum(axis=1).to_numpy() >= 2
        gaps[parts] = gaps[parts].to_numpy() & ~has_a_ratio[:, None]
    return _complete(rows, gaps)


def _complete(rows: pd.DataFrame, gaps: pd.DataFrame) -> pd.DataFrame:
    dropped = gaps.any(axis=1).to_numpy()
    if not dropped.any():
        return rows
    causes = ", ".join(f"{name}: {n:,}" for name, n in gaps.sum().items() if n)
    if dropped.all():
        raise DataError(f"No row has all of the model's values ({causes} missing). Drop a term.")
    message = f"Dropped {dropped.sum():,} of {len(rows):,} rows with missing values ({causes})."
    warn(message, DataWarning)
    return rows[~np.asarray(dropped)]
