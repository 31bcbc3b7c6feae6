"""What every kind of term has: columns, unknowns with default priors, and a saved form."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.data.coordinates import Coordinates, coordinate_words
from multilevelcoda_pymc.formula.algebra import Factors, Side
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.priors.low_rank import LowRank, affordable_rank
from multilevelcoda_pymc.priors.specs import Scale
from multilevelcoda_pymc.priors.unknowns import Unknown
from multilevelcoda_pymc.terms.factors import Product, SavedFactor, labels_of
from multilevelcoda_pymc.terms.identification import Moments
from multilevelcoda_pymc.terms.learning import Learner, Named


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a predictor's terms predict, which names their parameters."""

    name: str = ""  # none for the main parameter of a model's only equation
    outcomes: tuple[str, ...] = ("",)  # each has its own copy of the coefficients
    is_main: bool = True
    has_thresholds: bool = False  # which take the intercept's place
    has_normal_residuals: bool = False  # which add to the predictor, and are all observed
    is_implied: bool = False  # by latent means
    # If its outcomes are many parts, or their coordinates: the form of its effects' covariances.
    low_rank: LowRank | None = None
    has_row_noise: bool = False  # whether each row has a normal effect of its own

    def for_levels(self, levels: int) -> "Target":
        """With no more factors than so many levels of effects can tell."""
        form = self.low_rank
        return replace(
            self, low_rank=form and replace(form, rank=affordable_rank(form.rank, levels))
        )


def qualified(outcome: str, label: str) -> str:
    return f"{outcome}~{label}" if outcome else label


def equation_variable(equation: str, name: str) -> str:
    """What a model calls one of an equation's variables, such as 'sigma' or 'y'."""
    return f"{re.sub(r'\W+', '_', equation).strip('_')}_{name}" if equation else name


@dataclass(frozen=True)
class Encoded:
    """Columns whose shapes broadcast, with rows last. A predictor's are the sum of its terms'."""

    x: list[Array]  # each has a coefficient
    z: list[list[Array]]  # per grouping; each has an effect for every group
    offset: Array

    def __add__(self, other: "Encoded") -> "Encoded":
        return Encoded(self.x + other.x, self.z + other.z, self.offset + other.offset)


@dataclass(frozen=True)
class Sample:
    """What a term sees of the fitted rows, to scale its priors by."""

    columns: Array  # its own, (columns, rows)
    typical: Array  # the rows' weights, lowered for outliers among the covariates
    moments: Moments  # of the predictor's linear columns
    scales: Sequence[Scale]  # per outcome
    events: float  # what the outcomes are worth, in events of a binary one
    is_on_outcome_scale: bool  # as the main predictor is under an identity link
    compositions: Sequence[Coordinates]

    @property
    def words(self) -> Mapping[str, str]:
        return coordinate_words(self.compositions)


class Reader(Protocol):
    """A posterior variable, or its values with these labels. Draws may come first."""

    def __call__(self, variable: str, labels: Sequence[str] | None = None) -> Numbers: ...


class Term(msgspec.Struct, frozen=True, dict=True, tag_field="kind", omit_defaults=True):
    """By default, a term adds its products' columns times its coefficients to a predictor.

    A subclass's tag and fields are its form in a saved fit.
    """

    target: Target
    products: tuple[Product, ...]
    factor_kinds: ClassVar[tuple[type[SavedFactor], ...]] = ()  # those that it brings

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        """The terms of this kind in a right-hand side."""
        raise NotImplementedError

    @classmethod
    def straight_part(cls, name: str, factors: Factors, learner: Learner) -> Named | None:
        """If these factors are a term of this kind: what it adds to the linear term."""
        return None

    @property
    def width(self) -> int:
        """How many columns of x it has."""
        return len(labels_of(self.products))

    @property
    def variables(self) -> set[str]:
        """The data's columns that it reads, apart from ids."""
        return set().union(*(product.variables for product in self.products))

    def encode(self, columns: Columns) -> Encoded:
        x = [values for product in self.products for values in product.encode(columns)]
        return Encoded(x, [], np.zeros(()))

    def centred(self, sample: Sample, own_priors: Collection[str]) -> Self:
        """The same term, with the centres frozen at which its priors apply."""
        return self

    def unknowns(self, sample: Sample) -> list[Unknown]:
        return []

    def coefficients(self, read: Reader) -> Numbers:
        """Of its columns of x, (…, outcomes, columns), for arrays and tensors alike."""
        raise NotImplementedError
