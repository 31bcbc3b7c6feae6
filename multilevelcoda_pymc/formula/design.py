"""The frozen design: everything needed to turn rows of data into a model's matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

import msgspec
import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.formula.encodings import Encoding, Indicators, Matrix
from multilevelcoda_pymc.formula.expressions import Columns, numeric
from multilevelcoda_pymc.formula.syntax import Node

UNCORRELATED = -1


class Term(msgspec.Struct, frozen=True):
    """A product of factors. With none, it is the intercept."""

    name: str  # as the user wrote it: 'bilr:sex' for each of bilr1:sex, bilr2:sex, …
    factors: tuple[Encoding, ...] = ()

    @property
    def labels(self) -> list[str]:
        combinations = product(*(factor.labels for factor in self.factors))
        return [":".join(labels) or "Intercept" for labels in combinations]

    @property
    def variables(self) -> set[str]:
        return {name.text for f in self.factors for node in f.inputs for name in node.names()}

    def encode(self, columns: Columns) -> list[Array]:
        combinations = product(*(factor.encode(columns) for factor in self.factors))
        return [reduce(np.multiply, values) if values else np.ones(()) for values in combinations]


class Grouping(msgspec.Struct, frozen=True):
    """All the effects that vary over one grouping factor."""

    ids: tuple[str, ...]
    terms: tuple[Term, ...]
    sets: tuple[int, ...]  # per column; columns of one set are correlated
    # From the effects that are fitted (centred, and with shares constrained) to those of the
    # columns as written. Empty if they are the same.
    to_reported: Matrix = ()

    @property
    def name(self) -> str:
        return ":".join(self.ids)

    @property
    def has_intercept(self) -> bool:
        return any(not term.factors for term in self.terms)

    def reporting(self) -> Array:
        """`to_reported` as a (columns, fitted effects) array."""
        return np.array(self.to_reported) if self.to_reported else np.eye(len(self.sets))


@dataclass(frozen=True)
class Encoded:
    """A predictor's columns. Their shapes broadcast, with rows last."""

    x: list[Array]  # fixed terms, then the smooths' penalised columns
    z: list[list[Array]]  # per grouping
    offset: Array


class Predictor(msgspec.Struct, frozen=True):
    """The right-hand side for one parameter of the family."""

    parameter: str
    outcomes: tuple[str, ...]  # a copy of the coefficients for each; ('',) for one plain outcome
    terms: tuple[Term, ...]
    smooths: tuple[Term, ...] = ()
    groupings: tuple[Grouping, ...] = ()
    offsets: tuple[Node, ...] = ()
    # The (row, column, value) above the diagonal of `origins.centring`. None stands for an
    # intercept at the columns' means.
    origins: tuple[tuple[int, int, float], ...] | None = None
    ungrouped: tuple[tuple[str, ...], ...] = ()  # the ids of each (0 | id)

    @property
    def has_intercept(self) -> bool:
        return bool(self.terms) and not self.terms[0].factors

    @property
    def variables(self) -> set[str]:
        in_offsets = {name.text for node in self.offsets for name in node.names()}
        return in_offsets.union(*(term.variables for term in self.all_terms()))

    def all_terms(self) -> Iterator[Term]:
        yield from (*self.terms, *self.smooths)
        yield from (term for grouping in self.groupings for term in grouping.terms)

    def encode(self, columns: Columns) -> Encoded:
        return Encoded(
            _encode((*self.terms, *self.smooths), columns),
            [_encode(grouping.terms, columns) for grouping in self.groupings],
            sum((numeric(node, columns) for node in self.offsets), np.zeros(())),
        )


class Response(msgspec.Struct, frozen=True):
    """The left-hand side."""

    name: str
    values: tuple[Node, ...]
    labels: tuple[str, ...] = ()  # of several outcomes
    categories: tuple[str, ...] = ()
    composition: Coordinates | None = None
    trials: Node | None = None
    status: Node | None = None  # text: none, left, right or interval
    event: Node | None = None  # 1 if the event was seen, 0 if right-censored
    upper: Node | None = None
    weights: Node | None = None
    frequency_weights: bool = False
    knots: tuple[float, ...] = ()  # of a baseline hazard

    @property
    def has_survey_weights(self) -> bool:
        return self.weights is not None and not self.frequency_weights

    @property
    def variables(self) -> set[str]:
        nodes = (*self.values, self.trials, self.status, self.event, self.upper, self.weights)
        return {name.text for node in nodes if node for name in node.names()}


class Survey(msgspec.Struct, frozen=True):
    """How the rows were sampled."""

    strata: tuple[str, ...]  # the column, if there is one
    units: tuple[str, ...]  # the columns of the sampling units; none if those are the rows
    sizes: dict[str, int]  # each stratum's units, counted before any row was left out

    @property
    def degrees_of_freedom(self) -> int:
        return sum(self.sizes.values()) - len(self.sizes)

    def __str__(self) -> str:
        units = f"{':'.join(self.units)} units" if self.units else "rows as units"
        strata = f" in {len(self.sizes):,} strata" if self.strata else ""
        degrees = f"{self.degrees_of_freedom:,} degrees of freedom"
        return f"{sum(self.sizes.values()):,} {units}{strata}, {degrees}"


class Design(msgspec.Struct, frozen=True):
    """A formula bound to data. The first predictor is that of the family's main parameter."""

    formula: str
    response: Response
    predictors: tuple[Predictor, ...]
    compositions: tuple[Coordinates, ...] = ()
    survey: Survey | None = None

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        """The ids of each grouping factor."""
        return list(dict.fromkeys(g.ids for p in self.predictors for g in p.groupings))

    @property
    def coordinate_words(self) -> dict[str, str]:
        """Each coordinate column's keyword: 'bilr' for 'bilr2'."""
        return {
            name: word
            for recipe in self.compositions
            for word, names in recipe.keywords().items()
            for name in names
        }

    @property
    def variables(self) -> set[str]:
        """The columns that predictors read, apart from ids."""
        return set().union(*(predictor.variables for predictor in self.predictors))

    @property
    def factor_variables(self) -> set[str]:
        """The columns that are coded as categories, even if they hold numbers."""
        return {
            factor.inputs[0].text
            for predictor in self.predictors
            for term in predictor.all_terms()
            for factor in term.factors
            if isinstance(factor, Indicators) and factor.inputs[0].kind == "name"
        }

    @property
    def stepped_variables(self) -> set[str]:
        """The columns inside a factor or a comparison, whose mean would stand for one side only."""
        return {
            name.text
            for predictor in self.predictors
            for term in predictor.all_terms()
            for factor in term.factors
            for node in factor.inputs
            for step in ([node] if isinstance(factor, Indicators) else node.comparisons())
            for name in step.names()
        }

    @property
    def is_sampled(self) -> bool:
        """Whether the rows are a survey's sample."""
        return self.survey is not None or self.response.has_survey_weights

    @property
    def lacks_adjustment(self) -> bool:
        """Whether it has survey weights but no design, as fits saved in format 1 do."""
        return self.is_sampled and self.survey is None

    @property
    def idvars(self) -> tuple[str, ...]:
        return self.compositions[0].idvars if self.compositions else ()


def labels_of(terms: Sequence[Term]) -> list[str]:
    return [label for term in terms for label in term.labels]


def stacked(columns: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Columns as one (columns, *shape) array."""
    matrix = np.empty((len(columns), *shape))
    for k, values in enumerate(columns):
        matrix[k] = values
    return matrix


def _encode(terms: Sequence[Term], columns: Columns) -> list[Array]:
    return [values for term in terms for values in term.encode(columns)]
