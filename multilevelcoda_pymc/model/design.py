"""A model's equations, frozen: everything needed to turn rows of data into its matrices."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.model.equation import Equation, Predictor
from multilevelcoda_pymc.terms.factors import Factor, Indicators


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


@dataclass(frozen=True)
class Design:
    formula: str
    equations: tuple[Equation, ...]
    compositions: tuple[Coordinates, ...] = ()
    survey: Survey | None = None

    @property
    def predictors(self) -> list[Predictor]:
        return [predictor for equation in self.equations for predictor in equation.predictors]

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        """The ids of each grouping factor."""
        return list(dict.fromkeys(group.ids for p in self.predictors for group in p.groups))

    @property
    def variables(self) -> set[str]:
        """The columns that predictors read, apart from ids."""
        return set().union(*(predictor.variables for predictor in self.predictors))

    def factors(self) -> Iterator[Factor]:
        products = (product for p in self.predictors for product in p.all_products())
        return (factor for product in products for factor in product.factors)

    @property
    def factor_variables(self) -> set[str]:
        """The columns that are coded as categories, even if they hold numbers."""
        nodes = (factor.inputs[0] for factor in self.factors() if isinstance(factor, Indicators))
        return {node.text for node in nodes if node.kind == "name"}

    @property
    def stepped_variables(self) -> set[str]:
        """The columns inside a factor or a comparison, whose mean would stand for one side only."""
        return {
            name.text
            for factor in self.factors()
            for node in factor.inputs
            for step in ([node] if isinstance(factor, Indicators) else node.comparisons())
            for name in step.names()
        }

    @property
    def has_survey_weights(self) -> bool:
        return any(equation.response.has_survey_weights for equation in self.equations)

    @property
    def is_sampled(self) -> bool:
        """Whether the rows are a survey's sample."""
        return self.survey is not None or self.has_survey_weights

    @property
    def lacks_adjustment(self) -> bool:
        """Whether it has survey weights but no design, as fits saved in format 1 do."""
        return self.is_sampled and self.survey is None

    @property
    def idvars(self) -> tuple[str, ...]:
        return self.compositions[0].idvars if self.compositions else ()
