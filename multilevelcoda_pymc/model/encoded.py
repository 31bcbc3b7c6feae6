"""Equations together with their rows, as arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.follow_up import check_intervals
from multilevelcoda_pymc.columns.response import Outcome, read_outcome
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.coordinates import coordinate_words
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.data.occasions import Neighbours
from multilevelcoda_pymc.errors import FormulaError
from multilevelcoda_pymc.families.registry import check_outcome
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.equation import Equation, Predictor
from multilevelcoda_pymc.model.matrices import Matrices, matrices
from multilevelcoda_pymc.model.scales import events, outcome_scales
from multilevelcoda_pymc.model.surveys import fitting_weights, level_weights
from multilevelcoda_pymc.priors.specs import Scale
from multilevelcoda_pymc.terms.effects import NormalEffects
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.group import Group
from multilevelcoda_pymc.terms.identification import checked_moments, refuse_constant_sums
from multilevelcoda_pymc.terms.linear import Linear
from multilevelcoda_pymc.terms.origins import typical_weights
from multilevelcoda_pymc.terms.row_noise import RowNoise
from multilevelcoda_pymc.terms.series import Autoregression, LatentSeries
from multilevelcoda_pymc.terms.term import Sample, Term


@dataclass(frozen=True, eq=False)
class Block:
    """Normal effects with their columns. A smooth's levels are its columns, and it has no ids."""

    term: NormalEffects
    columns: Array  # as they are fitted: a group's are centred, and have shares constrained
    ids: pd.Categorical | None
    weights: Array  # each level's, in a survey

    @property
    def levels(self) -> int:
        return len(self.weights)

    @property
    def level_labels(self) -> Sequence[str]:
        return [str(k + 1) for k in range(self.levels)] if self.ids is None else self.ids.categories

    @property
    def codes(self) -> Array:
        """Each row's group."""
        assert self.ids is not None
        return self.ids.codes

    @property
    def spreads(self) -> Array:
        """Raising a level's normal density to its weight divides its variance by that."""
        return 1 / np.sqrt(self.weights)

    @property
    def shared_columns(self) -> Array:
        """The columns as they multiply effects that share one covariance."""
        return self.columns if self.ids is None else self.columns * self.spreads[self.codes]


@dataclass(frozen=True)
class EncodedPredictor:
    predictor: Predictor
    matrices: Matrices
    clusters: list[pd.Categorical]  # per group term
    level_weights: list[Array]
    sample: Sample  # with all the columns of x

    @property
    def scales(self) -> Sequence[Scale]:
        return self.sample.scales

    def columns(self, term: Term) -> Array:
        """A term's columns of x, or a group's z."""
        if isinstance(term, Group):
            return self.matrices.z[self.predictor.groups.index(term)]
        earlier = self.predictor.terms[: self.predictor.terms.index(term)]
        start = sum(own.width for own in earlier)
        return self.matrices.x[start : start + term.width]

    def sample_for(self, term: Term) -> Sample:
        return replace(self.sample, columns=self.columns(term))

    @cached_property
    def smooths(self) -> list[Block]:
        terms = (term for term in self.predictor.population if isinstance(term, NormalEffects))
        return [Block(term, self.columns(term), None, np.ones(term.width)) for term in terms]

    @cached_property
    def groups(self) -> list[Block]:
        pieces = (self.predictor.groups, self.matrices.z, self.clusters, self.level_weights)
        return [
            Block(term, z if term.is_as_reported else term.columns_to_reported.T @ z, ids, weights)
            for term, z, ids, weights in zip(*pieces, strict=True)
        ]

    @cached_property
    def shocks(self) -> list[Block]:
        """Of a latent series."""
        count = len(self.scales) * len(self.matrices.offset)
        terms = (term for term in self.predictor.terms if isinstance(term, LatentSeries))
        return [Block(term, np.zeros((0, 0)), None, np.ones(count)) for term in terms]

    @cached_property
    def row_noise(self) -> list[Block]:
        count = len(self.matrices.offset)
        terms = [term for term in self.predictor.terms if isinstance(term, RowNoise)]
        return [
            Block(
                term,
                np.ones((1, count)),
                pd.Categorical.from_codes(np.arange(count), pd.RangeIndex(count).astype(str)),
                np.ones(count),
            )
            for term in terms
        ]

    @property
    def indexed(self) -> list[Block]:
        """Those of which each row takes one level."""
        return [*self.groups, *self.row_noise]

    @property
    def blocks(self) -> list[Block]:
        return [*self.smooths, *self.indexed, *self.shocks]

    @property
    def other_terms(self) -> list[Term]:
        """Those with columns of x whose coefficients are neither linear nor normal effects."""
        return [t for t in self.predictor.population if not isinstance(t, Linear | NormalEffects)]

    def fixed_columns(self) -> Array:
        """The linear term's centred columns, then the other terms'."""
        linear = self.predictor.linear
        centred = [linear.to_reported.T @ self.columns(linear)] if linear.width else []
        return np.vstack([*centred, *map(self.columns, self.other_terms)])

    def fitted_columns(self) -> Array:
        """Those, then the smooths'."""
        return np.vstack([self.fixed_columns(), *(block.columns for block in self.smooths)])

    def centred(self, own_priors: Collection[str]) -> "EncodedPredictor":
        terms = tuple(t.centred(self.sample_for(t), own_priors) for t in self.predictor.terms)
        return replace(self, predictor=replace(self.predictor, terms=terms))


@dataclass(frozen=True)
class EncodedEquation:
    equation: Equation
    outcome: Outcome
    weights: Array  # of the rows' log-likelihoods
    predictors: list[EncodedPredictor]
    neighbours: Neighbours | None = None  # if it has a series

    @property
    def near(self) -> Neighbours:
        assert self.neighbours is not None
        return self.neighbours

    @property
    def main(self) -> EncodedPredictor:
        return self.predictors[0]

    @property
    def blocks(self) -> list[Block]:
        return [block for predictor in self.predictors for block in predictor.blocks]

    @property
    def is_quadratic(self) -> bool:
        """Whether the log-likelihood is a quadratic in η."""
        plain = self.equation.link.name == "identity" and not self.outcome.censoring.any()
        has_more = self.equation.has(FirstRows) or self.equation.has(LatentSeries)
        return (
            self.equation.family.is_normal and plain and not has_more and len(self.predictors) == 1
        )

    def normal_response(self) -> Array:
        """What a normal model explains: the outcomes or their coordinates, less any offset."""
        values = self.equation.family.pilot(self.outcome, self.equation.response)
        return values - self.main.matrices.offset

    def centred(self, own_priors: Collection[str]) -> "EncodedEquation":
        """The same model, with every column fitted at the centre where its prior applies."""
        predictors = [predictor.centred(own_priors) for predictor in self.predictors]
        equation = replace(self.equation, predictors=tuple(p.predictor for p in predictors))
        return replace(self, equation=equation, predictors=predictors)

    def restricted(self, design: Design, rows: pd.DataFrame, kept: Array) -> "EncodedEquation":
        """On the `kept` rows, which are `rows`, with the same centres and priors."""
        outcome = read_outcome(self.equation.response, rows)
        weights = self.weights[kept]
        weights = weights * (outcome.weights.sum() / weights.sum())
        predictors = [
            _encoded(
                design,
                own.predictor,
                rows,
                own.matrices.take(kept),
                weights,
                replace(own.sample, typical=own.sample.typical[kept]),
            )
            for own in self.predictors
        ]
        near = _neighbours(design, self.equation, rows)
        return EncodedEquation(self.equation, outcome, weights, predictors, near)


def encode(
    design: Design, equation: Equation, rows: pd.DataFrame, is_new: bool = False
) -> EncodedEquation:
    """Encode the rows, and check that they can determine the equation.

    Only a new one is refused for columns that nearly sum to a constant: a saved one must open.
    """
    family = equation.family
    everyone = rows
    rows = equation.own_rows(everyone)
    outcome = read_outcome(equation.response, rows)
    check_outcome(family, equation.response, outcome, rows)
    check_intervals(equation.response, outcome, rows)
    worth = events(equation, outcome)
    words = coordinate_words(design.compositions)
    weights = outcome.weights
    predictors: list[EncodedPredictor] = []
    for predictor in equation.predictors:
        if predictor is equation.tilt:
            own = matrices(predictor, rows)
            sample = replace(
                predictors[0].sample, columns=own.x, scales=[Scale()] * len(predictor.outcomes)
            )
            predictors.append(EncodedPredictor(predictor, own, [], [], sample))
            continue
        linear = predictor.linear
        if not linear.products or (linear.target.has_thresholds and not linear.has_intercept):
            raise FormulaError("This formula needs its intercept. Remove the '0 +' or '- 1'.")
        own = matrices(predictor, rows)
        x = own.x[: linear.width]
        typical = typical_weights(predictor.all_products(), columns_of(rows), words, len(rows))
        typical *= outcome.weights
        if is_new and linear.has_intercept:
            refuse_constant_sums(linear.products, x)
        moments = checked_moments(linear.products, linear.free, x, outcome.weights, typical)
        if predictor is equation.main:
            free = linear.free.constraint.T @ x
            if linear.has_intercept:
                free[1:] -= moments.means[1:, None]
            scales = outcome_scales(equation, outcome, free, own.offset)
            weights = fitting_weights(design, equation, rows, outcome, free)
        else:
            parameter = next(p for p in family.parameters if p.name == predictor.parameter)
            usual = parameter.typical(predictors[0].scales[0])
            centres = parameter.link.forward(parameter.pilot(outcome) if parameter.pilot else usual)
            scales = [Scale(float(centre)) for centre in np.atleast_1d(centres)]
        is_plain = predictor is equation.main and equation.link.name == "identity"
        sample = Sample(own.x, typical, moments, scales, worth, is_plain, design.compositions)
        encoded = _encoded(design, predictor, rows, own, weights, sample)
        predictors.append(_with_all_levels(encoded, everyone, equation.has_rows(everyone)))
    return EncodedEquation(
        equation, outcome, weights, predictors, _neighbours(design, equation, rows)
    )


def _neighbours(design: Design, equation: Equation, rows: pd.DataFrame) -> Neighbours | None:
    has_series = equation.has(Autoregression)
    return design.timeline.neighbours(rows) if design.timeline and has_series else None


def _with_all_levels(
    own: EncodedPredictor, everyone: pd.DataFrame, kept: Array
) -> EncodedPredictor:
    """Linked effects exist for every group of the model, also where this equation has no rows."""
    ids = list(own.clusters)
    weights = list(own.level_weights)
    for k, group in enumerate(own.predictor.groups):
        if group.is_linked:
            ids[k] = clusters(everyone, group.ids)[kept]
            weights[k] = np.ones(len(ids[k].categories))
    return replace(own, clusters=ids, level_weights=weights)


def _encoded(
    design: Design,
    predictor: Predictor,
    rows: pd.DataFrame,
    own: Matrices,
    weights: Array,
    sample: Sample,
) -> EncodedPredictor:
    ids = [clusters(rows, group.ids) for group in predictor.groups]
    levels = [level_weights(design, rows, codes, weights) for codes in ids]
    return EncodedPredictor(predictor, own, ids, levels, sample)
