"""The normal residuals of a logistic normal multinomial, which no row shows.

The backends sample them like the effects of groups of one row. Everything else takes them as the
family's own noise, whose parameters they follow.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.priors.correlations import correlation_factor
from multilevelcoda_pymc.priors.low_rank import RESIDUAL
from multilevelcoda_pymc.priors.unknowns import Unknown, Values
from multilevelcoda_pymc.terms.effects import NormalEffects
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.term import Encoded, Sample, Target, equation_variable


class RowNoise(NormalEffects, frozen=True, tag="row noise"):
    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        if not target.has_row_noise:
            return []
        own = target.for_levels(len(learner.rows))
        return [cls(own, (), learner.numbered("latent_residual"))]

    @property
    def name(self) -> str:
        return RESIDUAL

    def encode(self, columns: Columns) -> Encoded:
        return Encoded([], [], np.zeros(()))

    def unknowns(self, sample: Sample) -> list[Unknown]:
        return []

    def factor(self, values: Values) -> Numbers:
        if self.low_rank:
            return self.low_rank.root(values)
        sigma = values[equation_variable(self.target.name, "sigma")][..., None]
        if self.size == 1:
            return sigma
        partials = values[equation_variable(self.target.name, "rescor")]
        return sigma * correlation_factor(partials, (0,) * self.size)
