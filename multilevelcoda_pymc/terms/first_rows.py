"""Rows with no previous value, in an equation that has its outcome's lag.

Such a row carries the unseen past in its residual. So it has its own variance, and further slopes
for the columns that vary within a series.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from multilevelcoda_pymc.arrays import is_constant_within
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.data.occasions import series_codes
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.formula.syntax import Node
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.priors.specs import WIDTH, Slot, prior
from multilevelcoda_pymc.priors.unknowns import Unknown
from multilevelcoda_pymc.terms.factors import Number, Product, labels_of
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.term import Encoded, Reader, Sample, Target, Term, qualified

SLOPES = "first_slope"
RATIO = "first_ratio"  # of those rows' residual SD to the others'


class FirstRows(Term, frozen=True, tag="first rows"):
    column: str  # 1 in those rows
    means: tuple[float, ...]
    spreads: tuple[float, ...]

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        if not (learner.first_column and target.is_main and learner.timeline):
            return []
        columns = learner.source.columns
        codes = series_codes(learner.rows, learner.timeline.ids)
        is_first = columns[learner.first_column] == 1
        marker = Number((Node("name", learner.first_column),), ("first",))
        products = []
        means: list[float] = []
        spreads: list[float] = []
        for product in (own for own in learner.linear_products(side) if own.factors):
            x = np.array(product.encode(columns))
            is_lag = not product.variables.isdisjoint(learner.outcome_lags)
            if is_constant_within(x.T, codes) or (is_lag and not x[:, is_first].any()):
                continue
            products.append(Product(product.name, (marker, *product.factors)))
            means += (x.mean(1) * (not is_lag)).tolist()
            spreads += np.where(x.std(1) > 0, x.std(1), 1).tolist()
        return [cls(target, tuple(products), learner.first_column, tuple(means), tuple(spreads))]

    @property
    def variables(self) -> set[str]:
        return {self.column, *(name for own in self.products for name in own.variables)}

    @property
    def _labels(self) -> tuple[str, ...]:
        return tuple(
            qualified(o, x) for o in self.target.outcomes for x in labels_of(self.products)
        )

    @property
    def ratio_label(self) -> str:
        return self.target.name or "sigma"

    def encode(self, columns: Columns) -> Encoded:
        plain = Term.encode(self, columns).x
        x = [own - mean * columns[self.column] for own, mean in zip(plain, self.means, strict=True)]
        return Encoded(x, [], np.zeros(()))

    def unknowns(self, sample: Sample) -> list[Unknown]:
        name = f"{RATIO}({self.ratio_label})"
        slot = Slot(name, (RATIO,), "positive", prior("LogNormal", mu=0.2, sigma=0.7), 1.2)
        found = [Unknown(name, RATIO, (self.ratio_label,), (slot,))]
        units = [scale.spread / spread for scale in sample.scales for spread in self.spreads]
        slots = tuple(
            Slot(label, (SLOPES,), "real", prior("Normal", mu=0, sigma=WIDTH * unit), 0, unit)
            for label, unit in zip(self._labels, units, strict=True)
        )
        if slots:
            found.append(Unknown(qualified(self.target.name, SLOPES), SLOPES, self._labels, slots))
        return found

    def coefficients(self, read: Reader) -> Numbers:
        flat = read(SLOPES, self._labels)
        return flat.reshape((*flat.shape[:-1], len(self.target.outcomes), self.width))

    def residual_spread(self, read: Reader, is_first: np.ndarray) -> Numbers:
        """What multiplies each row's residual SD: (…, rows)."""
        return 1 + (read(RATIO, [self.ratio_label])[..., 0, None] - 1) * is_first
