"""A level of coordinates under a horseshoe: each log part has a column and a coefficient.

The columns are centred log-ratios, so only the coefficients' differences matter. They are reported
less their mean.
"""

from collections.abc import Sequence
from itertools import product as crossed
from typing import ClassVar, Self

import numpy as np

from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.formula.syntax import MisplacedError
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.priors.horseshoe import RAW, expected_count, horseshoe_unknowns
from multilevelcoda_pymc.priors.specs import HORSESHOE, Slot, prior
from multilevelcoda_pymc.priors.unknowns import Unknown
from multilevelcoda_pymc.terms.factors import Indicators, Number, labels_of
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.log_parts import LogParts
from multilevelcoda_pymc.terms.term import Reader, Sample, Target, Term, qualified

PART_BETA = "part_beta"


class Horseshoe(Term, frozen=True, tag="horseshoe"):
    """Its products have one name, and one global scale."""

    expected: float  # how many parts have an effect
    parts: int

    factor_kinds: ClassVar = (LogParts,)

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        products = [own for own in learner.population_products(side) if own.is_sparse]
        varying = {factor.text for term in side.varying for factor in term}
        found = []
        for name in dict.fromkeys(own.name for own in products):
            own = tuple(product for product in products if product.name == name)
            level, *others = sorted(own[0].factors, key=lambda f: not isinstance(f, LogParts))
            assert isinstance(level, LogParts)
            if level.word in varying or any(type(f) not in (Number, Indicators) for f in others):
                message = f"Under a horseshoe, {level.word} may only meet numbers and factors."
                raise MisplacedError(level.inputs[0].start, message)
            parts = len(level.labels)
            found.append(
                cls(target, own, expected_count(learner.sparse[level.word][1], parts), parts)
            )
        return found

    @property
    def name(self) -> str:
        """Of its prior."""
        return qualified(self.target.name, self.products[0].name)

    @property
    def labels(self) -> tuple[str, ...]:
        columns = labels_of(self.products)
        return tuple(qualified(o, label) for o in self.target.outcomes for label in columns)

    def unknowns(self, sample: Sample) -> list[Unknown]:
        variances = sample.columns**2 @ sample.typical / sample.typical.sum()
        spreads = np.array([scale.spread for scale in sample.scales])
        size = float(np.sqrt(np.mean(spreads**2) / variances.mean()))
        default = prior(HORSESHOE, expected=self.expected)
        aliases = (self.products[0].name,) if self.target.is_main else ()
        slot = Slot(
            self.name,
            aliases,
            "sparse",
            default,
            0,
            size,
            sample.events / 2 / size**2,
        )
        each = np.tile(variances, len(spreads))
        return horseshoe_unknowns(slot, self.labels, self.expected / self.parts, each)

    def coefficients(self, read: Reader) -> Numbers:
        flat = read(RAW, self.labels)
        return flat.reshape((*flat.shape[:-1], len(self.target.outcomes), self.width))

    def reported(self, read: Reader) -> Numbers:
        """End to end, like its labels. Each set of the parts' coefficients sums to zero."""
        flat = read(RAW, self.labels)
        others = [
            (outcome, labels)
            for outcome in self.target.outcomes
            for product in self.products
            for labels in crossed(
                *(
                    [""] * self.parts if isinstance(f, LogParts) else f.labels
                    for f in product.factors
                )
            )
        ]
        members = 1.0 * np.array([[own == key for own in others] for key in dict.fromkeys(others)])
        return flat - flat @ members.T @ members / self.parts
