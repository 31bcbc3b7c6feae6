"""`mo(x)`: a monotonic effect of an ordered factor (Bürkner and Charpentier 2020).

With D steps between its levels, level k adds b · D · (the first k steps' shares). The slope b is
the average step, and belongs to the linear term. This term bends that straight line.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, level_codes, observed_levels
from multilevelcoda_pymc.columns.typed import refuse_unordered
from multilevelcoda_pymc.data.frames import column
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.specs import Slot, prior
from multilevelcoda_pymc.priors.unknowns import Simplex, Unknown
from multilevelcoda_pymc.terms.factors import Indicators, Product, SavedFactor, Source
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.term import Reader, Sample, Target, Term, qualified

MAX_LEVELS = 100


class Rank(SavedFactor, frozen=True, tag="rank"):
    """How many steps each level lies above the lowest."""

    levels: tuple[str, ...]
    calls: ClassVar = ("mo",)
    is_measured: ClassVar = False
    may_vary: ClassVar = False

    @classmethod
    def learn(cls, call: Node, source: Source) -> Self:
        x = call.arguments("x")["x"]
        if x.kind != "name":
            raise MisplacedError(x.start, f"mo takes a column's name. Compute {x} as one first.")
        refuse_unordered(column(source.frame, x.text))
        levels = observed_levels(x, source.columns)
        if not 3 <= len(levels) <= MAX_LEVELS:
            other = f"C({x})" if len(levels) < 3 else f"s({x})"
            message = f"mo takes 3 to {MAX_LEVELS} levels, and {x} has {len(levels):,}."
            raise MisplacedError(call.start, f"{message} Write {other} instead.")
        return cls((x,), (f"mo({x})",), levels)

    def encode(self, columns: Columns) -> list[Array]:
        return [level_codes(self.inputs[0], columns, self.levels).astype(float)]

    @property
    def inner_levels(self) -> Indicators:
        """The line is never bent at its ends."""
        labels = tuple(f"{self.labels[0]}[{level}]" for level in self.levels)
        every = Indicators(self.inputs, labels, self.levels, tuple(range(len(labels))))
        return every.only(slice(1, -1))


class Monotonic(Term, frozen=True, tag="monotonic"):
    """One shape serves every outcome and every interaction, so that each of them is monotonic."""

    name: str
    steps: tuple[str, ...]  # the label of each, by the level that it leads to
    slopes: tuple[str, ...]  # the linear term's columns that have the rank as a factor
    factor_kinds: ClassVar = (Rank,)

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        lines: dict[Rank, list[Product]] = {}
        for product in learner.linear_products(side):
            ranks = [factor for factor in product.factors if isinstance(factor, Rank)]
            if len(ranks) > 1:
                message = "Two monotonic effects cannot be multiplied. Write one of them as C(…)."
                raise MisplacedError(ranks[1].inputs[0].start, message)
            for rank in ranks:
                lines.setdefault(rank, []).append(product)
        terms = []
        for rank, products in lines.items():
            name = qualified(target.name, str(rank.inputs[0]))
            bends = tuple(
                Product(p.name, (*(f for f in p.factors if f != rank), rank.inner_levels))
                for p in products
            )
            steps = tuple(f"{name}[{level}]" for level in rank.levels[1:])
            slopes = tuple(label for product in products for label in product.labels)
            terms.append(cls(target, bends, f"simo({name})", steps, slopes))
        return terms

    def unknowns(self, sample: Sample) -> list[Unknown]:
        slot = Slot(self.name, ("simo",), "simplex", prior("Dirichlet", a=1))
        return [Simplex(self.name, "simo", self.steps, (slot,))]

    def coefficients(self, read: Reader) -> Numbers:
        outcomes = self.target.outcomes
        slopes = read("beta", [qualified(o, label) for o in outcomes for label in self.slopes])
        shares = read("simo", self.steps)
        count = len(self.steps)
        bends = count * namespace(shares).cumsum(shares[..., :-1], axis=-1) - np.arange(1, count)
        products = slopes[..., None] * bends[..., None, :]
        return products.reshape((*slopes.shape[:-1], len(outcomes), self.width))
