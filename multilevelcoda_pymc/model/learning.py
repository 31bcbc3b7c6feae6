"""Learning an equation from its formulas and the rows that it is fitted to."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from multilevelcoda_pymc.columns.response import Response, learn_response, read_outcome
from multilevelcoda_pymc.columns.typed import columns_of, refuse_unordered
from multilevelcoda_pymc.data.coordinates import Coordinates, keywords
from multilevelcoda_pymc.data.frames import column
from multilevelcoda_pymc.errors import Error, listing
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.links import Link
from multilevelcoda_pymc.families.registry import variant
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.formula.syntax import MisplacedError
from multilevelcoda_pymc.model.equation import Equation, Predictor
from multilevelcoda_pymc.terms.factors import Source
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.registry import FACTORS, TERMS
from multilevelcoda_pymc.terms.term import Target


def learner_for(rows: pd.DataFrame, frame: pd.DataFrame, recipes: Sequence[Coordinates]) -> Learner:
    """One serves all of a model's equations. `rows` are typed, and `frame` is the user's."""
    straight_parts = [kind.straight_part for kind in TERMS]
    return Learner(Source(columns_of(rows), frame), keywords(recipes), FACTORS, straight_parts)


def learn_equation(
    response: Response,
    sides: Mapping[str, Side],
    family: Family,
    link: Link,
    rows: pd.DataFrame,
    learner: Learner,
    name: str = "",
) -> Equation:
    """`sides` has the parameters' formulas. A model's only equation has no name."""
    if family.outcome == "ordinal" and response.values[0].kind == "name":
        refuse_unordered(column(learner.source.frame, response.values[0].text))
    response = learn_response(response, rows, family.outcome)
    _refuse_circular(response, sides.values())
    family = variant(family, response)
    if family.is_normal and family.is_vector and (len(sides) > 1 or link.name != "identity"):
        raise Error(
            "Several normal outcomes take the identity link and one formula. Fit them singly."
        )
    if family.freeze:
        response = family.freeze(response, read_outcome(response, rows))
    equation = Equation(response, family, link, (), name)
    learner.reserved = {"Intercept", *(p.name for p in family.parameters if p.name not in sides)}
    predictors = []
    for parameter, side in sides.items():
        target = _target(equation, parameter)
        terms = tuple(term for kind in TERMS for term in kind.learn(side, target, learner))
        ungrouped = tuple(bar.ids for bar in side.bars if bar.is_empty)
        predictors.append(Predictor(parameter, terms, ungrouped))
    return Equation(response, family, link, tuple(predictors), name)


def _target(equation: Equation, parameter: str) -> Target:
    family = equation.family
    if parameter != family.parent:
        name = equation.variable(parameter)
        return Target(name, (name,), is_main=False)
    response = equation.response
    labels = response.categories[1:] if family.outcome == "nominal" else response.labels
    outcomes = tuple(map(equation.variable, labels)) or (equation.name,)
    return Target(equation.name, outcomes, has_thresholds=family.outcome == "ordinal")


def _refuse_circular(response: Response, sides: Iterable[Side]) -> None:
    outcomes = {node.text for node in response.values if node.kind == "name"}
    if response.composition:
        outcomes |= {*response.labels, response.name}
    for name in (name for side in sides for factor in side.factors() for name in factor.names()):
        if name.text in outcomes:
            message = f"{listing([name.text])} is the outcome, so it cannot also be a predictor."
            raise MisplacedError(name.start, message)
