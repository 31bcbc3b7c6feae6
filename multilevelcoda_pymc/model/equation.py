"""An equation is a family with a predictor per parameter, and a predictor is a sum of terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.families.family import LOW_RANK, TILT, Family, Parameter
from multilevelcoda_pymc.families.links import Link
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.correlations import correlated_pairs
from multilevelcoda_pymc.priors.low_rank import RESIDUAL, LowRank
from multilevelcoda_pymc.terms.effects import NormalEffects
from multilevelcoda_pymc.terms.factors import Product
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.group import Group
from multilevelcoda_pymc.terms.linear import Linear
from multilevelcoda_pymc.terms.series import Autoregression, LatentSeries
from multilevelcoda_pymc.terms.term import Encoded, Reader, Term, equation_variable, qualified
from multilevelcoda_pymc.terms.tilts import TimeVarying


@dataclass(frozen=True)
class Predictor:
    """The right-hand side for one parameter of the family. Its first term is the linear one."""

    parameter: str
    terms: tuple[Term, ...]
    ungrouped: tuple[tuple[str, ...], ...] = ()  # the ids of each (0 | id)

    @property
    def linear(self) -> Linear:
        assert isinstance(self.terms[0], Linear)
        return self.terms[0]

    @property
    def outcomes(self) -> tuple[str, ...]:
        return self.linear.target.outcomes

    @property
    def population(self) -> list[Term]:
        """The terms that have columns of x."""
        return [term for term in self.terms if term.width]

    @property
    def groups(self) -> list[Group]:
        return [term for term in self.terms if isinstance(term, Group)]

    @property
    def products(self) -> list[Product]:
        """Of the columns of x."""
        return [product for term in self.population for product in term.products]

    def all_products(self) -> Iterator[Product]:
        """Those, then the groups'."""
        yield from self.products
        yield from (product for group in self.groups for product in group.products)

    @property
    def variables(self) -> set[str]:
        return set().union(*(term.variables for term in self.terms))

    def encode(self, columns: Columns) -> Encoded:
        return reduce(add, (term.encode(columns) for term in self.terms))

    def coefficients(self, read: Reader) -> Numbers:
        """Of every column of x: (…, outcomes, columns)."""
        pieces = [term.coefficients(read) for term in self.population]
        return namespace(*pieces).concatenate(pieces, axis=-1)


@dataclass(frozen=True)
class Equation:
    """The first predictor is that of the family's main parameter."""

    response: Response
    family: Family
    link: Link
    predictors: tuple[Predictor, ...]
    name: str = ""  # tells its variables from those of other equations
    is_implied: bool = False  # by latent means, for which it models the composition

    @property
    def main(self) -> Predictor:
        return self.predictors[0]

    @property
    def tilt(self) -> Predictor | None:
        """What its strata and tv terms do to its hazard's shape."""
        return next((own for own in self.predictors if own.parameter == TILT), None)

    @cached_property
    def low_rank(self) -> LowRank | None:
        """Its residuals' covariance, if that is not in full."""
        recipe = self.response.composition
        if recipe and any(p.domain == LOW_RANK for p in self.family.parameters):
            return LowRank(qualified(self.name, RESIDUAL), recipe.parts, self.response.rank, recipe)
        return None

    @property
    def time_varying(self) -> list[TimeVarying]:
        return [t for p in self.predictors for t in p.terms if isinstance(t, TimeVarying)]

    @property
    def effects(self) -> list[NormalEffects]:
        return [t for p in self.predictors for t in p.terms if isinstance(t, NormalEffects)]

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The family's parameters that have no formula."""
        predicted = {predictor.parameter for predictor in self.predictors}
        # A composition of two parts has one coordinate, and so no correlations.
        own = (p for p in self.family.parameters if p.domain != "correlation" or self.components(p))
        return [p for p in own if p.name not in predicted]

    def components(self, parameter: Parameter) -> tuple[str, ...]:
        """The labels of a parameter's reported values; none for a scalar."""
        names = parameter.labels(self.response) if parameter.labels else ()
        if parameter.domain == "correlation":
            return tuple(f"{names[j]},{names[i]}" for i, j in correlated_pairs((0,) * len(names)))
        return names

    def variable(self, name: str) -> str:
        return equation_variable(self.name, name)

    def place(self, parameter: Parameter) -> tuple[str, tuple[str, ...]]:
        """The posterior's variable that holds a parameter, and the parameter's labels in it."""
        own = self.components(parameter)
        if self.is_implied:
            return self.variable(parameter.name), own
        is_named = parameter.labels and parameter.labels(self.response) == self.response.labels
        if not self.name or is_named:
            return parameter.name, own
        return parameter.name, tuple(qualified(self.name, x) for x in own) or (self.name,)

    def read_parameter(self, parameter: Parameter, read: Reader) -> Numbers:
        if parameter.domain == LOW_RANK:
            assert self.low_rank
            return self.low_rank.packed(self.low_rank.values(read))
        variable, labels = self.place(parameter)
        if not self.name:
            return read(variable)
        return read(variable, labels) if parameter.labels else read(variable, labels)[..., 0]

    def term[T](self, kind: type[T]) -> T | None:
        """Its main predictor's only term of this kind."""
        return next((term for term in self.main.terms if isinstance(term, kind)), None)

    def has(self, kind: type[Term]) -> bool:
        return self.term(kind) is not None

    @property
    def residual_series(self) -> Autoregression | None:
        """Its `ar`, if that correlates its residuals."""
        return None if self.term(LatentSeries) else self.term(Autoregression)

    @property
    def has_plain_residuals(self) -> bool:
        return not (self.residual_series or self.has(FirstRows))

    @property
    def variables(self) -> set[str]:
        """The columns that its predictors read, apart from ids."""
        return set().union(*(predictor.variables for predictor in self.predictors))

    @property
    def row_marker(self) -> str:
        """In a model of several equations, the column that is 1 in this one's rows."""
        return f"in({self.name})"

    def has_rows(self, rows: pd.DataFrame) -> Array:
        """Which of a model's rows are its own."""
        marked = self.row_marker in rows
        return rows[self.row_marker].to_numpy() == 1 if marked else np.ones(len(rows), bool)

    def own_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[self.has_rows(rows)] if self.row_marker in rows else rows
