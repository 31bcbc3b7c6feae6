"""`(1 + x | g)` for an outcome of many parts: each column's effects have their own covariance."""

from collections.abc import Iterator, Sequence
from itertools import product as crossed
from typing import Self

import numpy as np

from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.formula.algebra import Bar, Side
from multilevelcoda_pymc.formula.syntax import MisplacedError
from multilevelcoda_pymc.priors.correlations import UNCORRELATED
from multilevelcoda_pymc.terms.factors import Indicators, Product
from multilevelcoda_pymc.terms.group import Group, bar_products, refuse_repeats
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.term import Encoded, Target


class PartGroup(Group, frozen=True, tag="part group"):
    """One column's effects. Beside an intercept it is centred, so that its origin cannot matter."""

    centre: float = 0.0
    levels: int = 0

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        found: list[Self] = []
        for bar in (bar for bar in side.bars if target.low_rank and not bar.is_empty):
            levels = len(clusters(learner.rows, bar.ids).categories)
            for own in _columns(bar_products(bar, learner), bar):
                is_centred = own.factors and bar.correlated and bar.effects.intercept
                found.append(
                    cls(
                        target.for_levels(levels),
                        (own,),
                        learner.numbered("group_effect"),
                        bar.ids,
                        (UNCORRELATED,),
                        centre=float(own.encode(learner.source.columns)[0].mean())
                        if is_centred
                        else 0.0,
                        levels=levels,
                    )
                )
            refuse_repeats([term.covariance_name for term in found], bar)
        return found

    @property
    def covariance_name(self) -> str:
        return f"{self.products[0].labels[0]}|{self.name}"

    @property
    def level_count(self) -> int:
        return self.levels

    def encode(self, columns: Columns) -> Encoded:
        return Encoded([], [[self.products[0].encode(columns)[0] - self.centre]], np.zeros(()))


def _columns(products: Sequence[Product], bar: Bar) -> Iterator[Product]:
    for whole in products:
        options = [
            [f.only(slice(k, k + 1)) for k in range(len(f.labels))]
            if isinstance(f, Indicators)
            else [f]
            for f in whole.factors
        ]
        for own in (Product(whole.name, factors) for factors in crossed(*options)):
            if own.labels[1:]:
                raise MisplacedError(
                    bar.start,
                    f"With many parts, {whole.name} cannot vary by group. Let plain numbers or "
                    'factors vary instead, or pass rank="full".',
                )
            yield own
