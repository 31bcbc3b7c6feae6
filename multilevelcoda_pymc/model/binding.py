"""Binding formula text to data: the rows to fit and the frozen design."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.follow_up import by_cause, with_person
from multilevelcoda_pymc.columns.response import (
    Response,
)
from multilevelcoda_pymc.columns.selection import Selection, chosen_rows
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.data.frames import (
    Frame,
    as_pandas,
    cluster_ids,
    clusters,
    column,
    with_columns,
)
from multilevelcoda_pymc.errors import (
    DataError,
    FormulaError,
)
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node, formula_ends, parse
from multilevelcoda_pymc.model.causes import causal_order
from multilevelcoda_pymc.model.combinations import check_combination, check_series_in_units
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.latent_learning import latent_compositions, learn_latent_means
from multilevelcoda_pymc.model.learning import learn_equation, learner_for
from multilevelcoda_pymc.model.measurement import implied_statement
from multilevelcoda_pymc.model.ranks import Rank, set_ranks
from multilevelcoda_pymc.model.row_choice import RowChoice
from multilevelcoda_pymc.model.statements import Kind, Statement, set_horseshoes, statements
from multilevelcoda_pymc.model.surveys import learn_survey
from multilevelcoda_pymc.model.timing import with_timeline
from multilevelcoda_pymc.terms.learning import Learner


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
    ends = formula_ends(text)
    pieces = (text[start + 1 : end] for start, end in pairwise([-1, *ends]))
    return ";".join(f"{piece} + (0|{idvar})" for piece in pieces if piece.strip())


def bind(
    formula: str,
    data: Data,
    kinds: Sequence[Kind],
    selection: Selection,
    rank: Rank,
    horseshoes: Mapping[str, float | None],
) -> tuple[Design, pd.DataFrame, int, Flow]:
    """The design, the rows of the columns that it reads, how many were too incomplete, and why."""
    whole = as_pandas(data.data if isinstance(data, Composition) else data)
    recipes = data.coordinates if isinstance(data, Composition) else ()
    for recipe in recipes:
        recipe.add_raw_totals(whole)
    labels = (*selection.strata, *selection.psu)
    try:
        written = statements(parse(formula), kinds, recipes, whole.columns)
        timeline, whole, recipes = with_timeline(written, whole, recipes)
        frame = chosen_rows(whole, selection.subset)
        for statement in written:
            statement.response = _weighted(statement.response, frame, selection)
            set_horseshoes(statement, recipes, horseshoes)
        is_sampled = bool(labels) or any(own.response.has_survey_weights for own in written)
        set_ranks(written, recipes, rank, is_sampled)
        written = [own for statement in written for own in _of_cohort(statement, whole, recipes)]
        choice = RowChoice(frame, written, recipes, timeline, labels)
        design = Design(formula, (), recipes, None, timeline)
        design, rows = _learnt(design, written, choice, learner_for(frame, recipes, timeline))
    except MisplacedError as error:
        raise error.pointing_into(formula) from None
    check_combination(design, rows, bool(labels))
    design = dataclasses.replace(design, latent_means=learn_latent_means(design, rows))
    if labels or design.has_survey_weights:
        units = selection.psu and _nested(selection.psu, design.idvars, rows)
        survey = learn_survey(design, whole, rows, selection.strata, units)
        design = dataclasses.replace(design, survey=survey)
        check_series_in_units(design, rows)
    used = np.any([equation.has_rows(rows) for equation in design.written], axis=0)
    ids = (
        design.idvars
        or design.equations[0].response.person
        or cluster_ids(rows, (), design.groupings)
    )
    flow = Flow.of(whole, ids).without("Outside the subset", frame)
    flow = flow.without("A missing value in the model", _with_ids(rows[used], frame, flow.ids))
    return design, rows, len(frame) - int(used.sum()), flow


def _with_ids(rows: pd.DataFrame, frame: pd.DataFrame, ids: Sequence[str]) -> pd.DataFrame:
    """The model need not read the ids that its rows were counted by."""
    return rows if set(ids) <= set(rows) or not frame.index.is_unique else frame.loc[rows.index]


def _of_cohort(
    statement: Statement, frame: pd.DataFrame, recipes: Sequence[Coordinates]
) -> list[Statement]:
    """With the people of any start-stop rows, and once for each competing cause."""
    bars = [bar for side in statement.sides().values() for bar in side.bars]
    grouped = [bar.ids for bar in bars if not bar.is_empty]
    known = [*(own.idvars for own in recipes if own.idvars), *(bar.ids for bar in bars)]
    responses = by_cause(with_person(statement.response, frame, known, grouped), frame)
    return [
        dataclasses.replace(
            statement, response=own, name=own.name if responses[1:] else statement.name
        )
        for own in responses
    ]


def _learnt(
    design: Design, written: Sequence[Statement], choice: RowChoice, learner: Learner
) -> tuple[Design, pd.DataFrame]:
    """With its equations; and their rows, which are marked if there are several."""
    members = choice.complete(written)
    rows = choice.typed

    def add(statement: Statement, kept: Array, first_column: str = "") -> None:
        nonlocal design, rows
        own = learner.on(rows if kept.all() else rows[kept])
        own.first_column = first_column
        own.outcome_lags = choice.outcome_lags(statement) if first_column else ()
        sides = statement.sides()
        for bar in (bar for side in sides.values() for bar in side.bars):
            bar.ids = _nested(bar.ids, design.idvars, own.rows)
        equation = learn_equation(statement, sides, own)
        design = dataclasses.replace(design, equations=(*design.equations, equation))
        added = {equation.row_marker: kept * 1.0}
        for level in design.levels:
            added |= level.means(learner.source.frame)
        new = {name: values for name, values in added.items() if name not in rows}
        rows = with_columns(rows, new)

    for statement, kept in zip(written, members, strict=True):
        first = f"first({statement.response.name})" if choice.keeps_first_rows(statement) else ""
        if first:
            gates = list(dict.fromkeys(choice.outcome_lags(statement).values()))
            rows = rows.assign(**{first: 1 - rows[gates].to_numpy().min(1)})
        add(statement, kept, first)
    causal_order(design)
    modelled = [statement.response.composition for statement in written]
    measured = [recipe for recipe in latent_compositions(design) if recipe not in modelled]
    if measured:
        statement, kept, columns = implied_statement(design, measured, rows)
        rows = rows.assign(**columns)
        add(statement, kept)
    markers = [equation.row_marker for equation in design.equations]
    kept = rows[markers].to_numpy().any(1)
    rows = rows if kept.all() else rows[kept]
    return design, rows if markers[1:] else rows.drop(columns=markers)


def written_equations(
    formula: str, kinds: Sequence[Kind], recipes: Sequence[Coordinates]
) -> list[Statement]:
    """What the formula says, before any data are read."""
    try:
        return statements(parse(formula), kinds, recipes, None)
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
