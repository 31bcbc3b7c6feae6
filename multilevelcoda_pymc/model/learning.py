"""Learning an equation from its formulas and the rows that it is fitted to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pandas as pd
from msgspec import structs

from multilevelcoda_pymc.columns.response import Response, learn_response, read_outcome
from multilevelcoda_pymc.columns.timeline import Timeline
from multilevelcoda_pymc.columns.typed import refuse_unordered
from multilevelcoda_pymc.data.coordinates import Coordinates, keywords
from multilevelcoda_pymc.data.frames import column
from multilevelcoda_pymc.errors import Error, listing
from multilevelcoda_pymc.families.events import with_rounding
from multilevelcoda_pymc.families.family import POSITIVE, TILT, Family
from multilevelcoda_pymc.families.registry import check_outcome, variant
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.formula.syntax import MisplacedError
from multilevelcoda_pymc.model.equation import Equation, Predictor
from multilevelcoda_pymc.model.statements import Statement
from multilevelcoda_pymc.priors.low_rank import LowRank, affordable_rank
from multilevelcoda_pymc.terms.factors import Source
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.linear import Linear
from multilevelcoda_pymc.terms.registry import FACTORS, TERMS
from multilevelcoda_pymc.terms.term import Target
from multilevelcoda_pymc.terms.tilts import Strata, TimeVarying


def learner_for(
    frame: pd.DataFrame, recipes: Sequence[Coordinates], timeline: Timeline | None
) -> Learner:
    """One serves all of a model's equations. `frame` is the user's."""
    straight_parts = [kind.straight_part for kind in TERMS]
    return Learner(Source({}, frame), keywords(recipes), FACTORS, straight_parts, timeline=timeline)


def learn_equation(statement: Statement, sides: Mapping[str, Side], learner: Learner) -> Equation:
    """From the learner's rows. A model's only written equation has no name."""
    response = statement.response
    family = statement.family
    if family.outcome == "ordinal" and response.values[0].kind == "name":
        refuse_unordered(column(learner.source.frame, response.values[0].text))
    response = learn_response(response, learner.rows, family.outcome)
    _refuse_circular(response, sides.values())
    family = variant(family, response)
    if (
        family.is_normal
        and family.is_vector
        and (len(sides) > 1 or statement.link.name != "identity")
    ):
        raise Error(
            "Several normal outcomes take the identity link and one formula. Fit them singly."
        )
    for parameter, side in sides.items():
        _check_tilts(side, family, parameter)
    is_timed = family.has_baseline or (response.event and family.support is POSITIVE)
    if family.freeze or is_timed:
        outcome = read_outcome(response, learner.rows)
        check_outcome(family, response, outcome, learner.rows)
        response = with_rounding(response, learner.rows) if is_timed else response
    if family.freeze:
        response = family.freeze(response, replace(outcome, rounding=response.rounding))
    response = structs.replace(response, rank=affordable_rank(response.rank, len(learner.rows)))
    equation = Equation(response, family, statement.link, (), statement.name, statement.is_implied)
    learner.reserved = {"Intercept", *(p.name for p in family.parameters if p.name not in sides)}
    has_series = bool(sides[family.parent].series)
    learner.reserved |= {"ar"} if has_series else set()
    predictors = []
    for parameter, side in sides.items():
        target = _target(equation, parameter, has_series and statement.has_normal_residuals)
        learner.sparse = statement.sparse.get(parameter, {})
        terms = tuple(term for kind in TERMS for term in kind.learn(side, target, learner))
        ungrouped = tuple(bar.ids for bar in side.bars if bar.is_empty)
        predictors.append(Predictor(parameter, terms, ungrouped))
    if sides[family.parent].strata or sides[family.parent].varying:
        predictors.append(_tilt(equation, sides[family.parent], learner))
    return replace(equation, predictors=tuple(predictors))


def _check_tilts(side: Side, family: Family, parameter: str) -> None:
    first = side.strata or next((term[0] for term in side.varying), None)
    if first and (family.hazard is None or parameter != family.parent):
        message = (
            "strata and tv shape a hazard, so they belong in the main formula of cox or weibull."
        )
        raise MisplacedError(first.start, message)


def _tilt(equation: Equation, side: Side, learner: Learner) -> Predictor:
    assert equation.family.hazard is not None
    outcome = read_outcome(equation.response, learner.rows)
    shapes = equation.family.hazard.shapes(equation.response)
    learner = replace(learner, shapes=shapes, events=outcome.weights * (outcome.censoring != 1))
    components = tuple(f"{equation.variable(TILT)}{k}" for k in range(len(shapes.trend)))
    target = Target(equation.name, components, is_main=False)
    terms = (term for kind in (Strata, TimeVarying) for term in kind.learn(side, target, learner))
    return Predictor(
        TILT, (Linear(Target(equation.variable(TILT), components, False), (), ()), *terms)
    )


def _target(equation: Equation, parameter: str, has_normal_series: bool) -> Target:
    family = equation.family
    response = equation.response
    if parameter != family.parent:
        name = equation.variable(parameter)
        own = next(p for p in family.parameters if p.name == parameter)
        each = [f"{name}[{x}]" for x in own.labels(equation.response)] if own.labels else [name]
        form = (
            LowRank("", own.labels(response), response.rank)
            if own.labels and response.rank
            else None
        )
        return Target(name, tuple(each), is_main=False, low_rank=form)
    recipe = response.composition
    outcomes = response.labels or (equation.name,)
    if family.outcome == "nominal":
        levels = response.categories[1:]
        outcomes = tuple(f"{equation.name}[{x}]" for x in levels) if equation.name else levels
    return Target(
        equation.name,
        outcomes,
        True,
        family.outcome == "ordinal",
        has_normal_series,
        equation.is_implied,
        LowRank("", recipe.parts, response.rank, recipe) if recipe and response.rank else None,
        family.log_marginal is not None,
    )


def _refuse_circular(response: Response, sides: Iterable[Side]) -> None:
    outcomes = {node.text for node in response.values if node.kind == "name"}
    if response.composition:
        outcomes |= {*response.labels, response.name}
    for name in (name for side in sides for factor in side.factors() for name in factor.names()):
        if name.text in outcomes:
            message = f"{listing([name.text])} is the outcome, so it cannot also be a predictor."
            raise MisplacedError(name.start, message)
