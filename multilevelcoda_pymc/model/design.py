"""A model's equations, frozen: everything needed to turn rows of data into its matrices."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec

from multilevelcoda_pymc.columns.timeline import Timeline
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.equation import Equation, Predictor
from multilevelcoda_pymc.priors.low_rank import LowRank
from multilevelcoda_pymc.priors.unknowns import Values
from multilevelcoda_pymc.terms.effects import NormalEffects
from multilevelcoda_pymc.terms.factors import Factor, Indicators
from multilevelcoda_pymc.terms.levels import Level
from multilevelcoda_pymc.terms.linked import Linked, linked_terms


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


class Dependence(msgspec.Struct, frozen=True):
    """The columns that change when one outcome's latent mean departs from the observed one."""

    component: int  # of the equation's outcomes
    observed: tuple[str, ...]  # the columns that add up to the observed mean
    steps: tuple[tuple[str, float, str], ...]  # a column, its sign, and any column that gates it


class LatentMean(msgspec.Struct, frozen=True):
    """A cluster's mean of an equation's outcomes: its main predictor, at a typical row."""

    equation: str
    ids: tuple[str, ...]
    # For x, each z and the offset: None for a column that is the cluster's own, or else its mean.
    typical: tuple[float | None, ...]
    dependences: tuple[Dependence, ...]
    is_composition: bool  # whose coordinates are the cluster's, whatever new rows say


@dataclass(frozen=True)
class Design:
    formula: str
    equations: tuple[Equation, ...]
    compositions: tuple[Coordinates, ...] = ()
    survey: Survey | None = None
    timeline: Timeline | None = None
    latent_means: tuple[LatentMean, ...] = ()

    @property
    def written(self) -> list[Equation]:
        """The equations that the formula states."""
        return [equation for equation in self.equations if not equation.is_implied]

    @property
    def families(self) -> str:
        """In words."""
        if self.is_competing:
            causes = ", ".join(own.name for own in self.equations)
            return f"{self.equations[0].family.name}, with a hazard for each of {causes}"
        return "; ".join(
            f"{own.family.name.removesuffix('_of_low_rank')} ({own.link.name} link)"
            + f" with covariances of rank {own.response.rank}" * bool(own.response.rank)
            + f" for {own.name}" * bool(own.name)
            for own in self.written
        )

    def rivals(self, equation: Equation) -> list[Equation]:
        """The equations of the other causes that can end its follow-up."""
        response = equation.response
        return [
            own
            for own in self.equations
            if response.cause
            and own.response.values == response.values
            and own.response.cause != response.cause
        ]

    @property
    def is_competing(self) -> bool:
        """Whether its equations are the causes of one outcome, and nothing else."""
        return 0 < len(self.rivals(self.equations[0])) == len(self.equations) - 1

    def equation(self, name: str) -> Equation:
        return next(equation for equation in self.equations if equation.name == name)

    @cached_property
    def linked(self) -> list[Linked]:
        return linked_terms(group for predictor in self.predictors for group in predictor.groups)

    def covariance_of(self, term: NormalEffects) -> NormalEffects:
        """The term itself, or what it is a member of."""
        return next((own for own in self.linked if term in own.members), term)

    @property
    def covariances(self) -> list[NormalEffects]:
        terms = (term for equation in self.equations for term in equation.effects)
        return [*(term for term in terms if not term.is_linked), *self.linked]

    @property
    def low_ranks(self) -> list[LowRank]:
        owners: tuple[NormalEffects | Equation, ...] = (*self.covariances, *self.equations)
        return list({own.low_rank.name: own.low_rank for own in owners if own.low_rank}.values())

    def prior_of(self, term: NormalEffects, values: Values) -> tuple[Numbers | None, Numbers]:
        """The mean of its fitted effects, if not zero, and the root of their covariance."""
        whole = self.covariance_of(term)
        if isinstance(whole, Linked):
            return whole.given_earlier(term, values)
        return None, term.factor(values)

    @property
    def latent_columns(self) -> set[str]:
        dependences = (own for mean in self.latent_means for own in mean.dependences)
        return {column for own in dependences for column, _, _ in own.steps}

    def is_tied(self, equation: Equation) -> bool:
        """Whether it has latent columns, gives them to others, or shares a covariance."""
        groups = (group for predictor in equation.predictors for group in predictor.groups)
        return (
            any(mean.equation == equation.name for mean in self.latent_means)
            or not self.latent_columns.isdisjoint(equation.variables)
            or any(group.is_linked for group in groups)
        )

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
        known = [*(own.idvars for own in self.compositions[:1]), *(own.ids for own in self.levels)]
        return next(filter(None, known), ())

    @property
    def levels(self) -> list[Level]:
        return [factor for factor in self.factors() if isinstance(factor, Level)]
