"""`strata(x)` and `tv(x)`: terms that change a hazard's shape over time.

Each one's average effect belongs to the linear term. What is left is a trend in log time, and bends
around it. Columns are centred, so the family's own baseline is that of the average event.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from msgspec.structs import replace
from scipy.linalg import helmert

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, level_codes
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.priors.shapes import BEND, TREND
from multilevelcoda_pymc.priors.specs import SLOPE_SCALE, WIDTH, PriorSpec, Slot, prior
from multilevelcoda_pymc.priors.unknowns import Coefficients, Unknown
from multilevelcoda_pymc.terms.factors import (
    Indicators,
    Matrix,
    Product,
    Source,
    as_matrix,
    labels_of,
)
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.linear import Linear
from multilevelcoda_pymc.terms.term import Encoded, Reader, Sample, Target, Term, qualified

MAX_STRATA = 50
BENDS = "hazard_bend"
_STRATUM_TREND = 0.5  # of the baseline's own prior


class Stratum(Indicators, frozen=True, tag="stratum"):
    calls: ClassVar = ("strata",)

    @classmethod
    def learn(cls, call: Node, source: Source) -> Self:
        if not call.args or any(arg.kind == "keyword" for arg in call.args):
            raise MisplacedError(call.start, "Write this as strata(x), or strata(x, z).")
        found = cls.of(call, source.columns, call if call.args[1:] else call.args[0])
        if len(found.levels) > MAX_STRATA:
            raise MisplacedError(
                call.start,
                f"{call} has {len(found.levels):,} levels, and the limit is {MAX_STRATA}. Put its "
                "values into bands, or give many groups an effect each: (1|id).",
            )
        return replace(found, labels=tuple(f"{call}[{level}]" for level in found.levels))


class Tilt(Term, frozen=True):
    """Its predictor's outcomes are the components of the hazard's shapes."""

    name: str
    centres: tuple[float, ...]
    axes: Matrix  # (columns, free): the coefficients that have independent priors
    trend: tuple[float, ...]
    spread: float
    bends: Matrix
    information: tuple[float, ...]  # roughly, what the events say about each bend

    variable: ClassVar[str]

    @classmethod
    def _of(cls, target: Target, name: str, products: Sequence[Product], learner: Learner) -> Self:
        shapes = learner.shapes
        assert shapes is not None
        x = np.array(
            [own for product in products for own in product.encode(learner.source.columns)]
        )
        # Every row counts a little, in case the events are all alike.
        shares = learner.events + learner.events.mean() / 10
        shares /= shares.sum()
        centres = x @ shares
        return cls(
            target,
            tuple(products),
            name,
            tuple(centres.tolist()),
            as_matrix(cls._axes((x - centres[:, None]) * np.sqrt(shares))),
            tuple(shapes.trend.tolist()),
            shapes.spread,
            as_matrix(shapes.bends),
            tuple((learner.events.sum() * shapes.sizes).tolist()),
        )

    @classmethod
    def _axes(cls, deviations: Array) -> Array:
        raise NotImplementedError

    def _priors(self) -> tuple[PriorSpec, PriorSpec]:
        """Of the trend, and of the bends."""
        raise NotImplementedError

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(qualified(self.target.name, label) for label in labels_of(self.products))

    @cached_property
    def _bend_labels(self) -> tuple[str, ...]:
        return tuple(f"{x},{k + 1}" for k in range(len(self.information)) for x in self.labels)

    def encode(self, columns: Columns) -> Encoded:
        plain = Term.encode(self, columns).x
        return Encoded([x - c for x, c in zip(plain, self.centres, strict=True)], [], np.zeros(()))

    def unknowns(self, sample: Sample) -> list[Unknown]:
        axes = np.array(self.axes)
        trend, bends = self._priors()
        name = f"{self.variable}({qualified(self.target.name, self.name)})"
        aliases = (f"{self.variable}({self.name})", self.variable)
        slot = Slot(name, aliases, "real", trend, 0, 1 / self.spread, is_symmetric=len(axes) > 1)
        maps = axes, np.linalg.pinv(axes), False
        found: list[Unknown] = [
            Coefficients(name, self.variable, self.labels, (slot,) * axes.shape[1], *maps)
        ]
        name = f"{BENDS}({qualified(self.target.name, self.name)})"
        slots = tuple(
            Slot(name, (BENDS,), "real", bends, 0, BEND, precision, is_symmetric=True)
            for precision in np.repeat(self.information, axes.shape[1]).tolist()
        )
        if slots:
            found.append(Coefficients(name, BENDS, self._bend_labels, slots, *maps))
        return found

    def coefficients(self, read: Reader) -> Numbers:
        total = np.array(self.trend)[:, None] * read(self.variable, self.labels)[..., None, :]
        if not self.information:
            return total
        flat = read(BENDS, self._bend_labels)
        bends = flat.reshape((*flat.shape[:-1], len(self.information), self.width))
        return total + (bends.mT @ np.array(self.bends).T).mT


class Strata(Tilt, frozen=True, tag="strata"):
    """Every stratum's shape has the same prior, whichever comes first."""

    factor_kinds: ClassVar = (Stratum,)
    variable: ClassVar = "baseline_trend"

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        if learner.shapes is None or side.strata is None:
            return []
        factor = learner.factor(side.strata)
        assert isinstance(factor, Stratum)
        codes = level_codes(factor.inputs[0], learner.source.columns, factor.levels)
        for code in np.flatnonzero(np.bincount(codes, learner.events) == 0)[:1].tolist():
            whose = f" of {target.name}" if target.name else ""
            problem = f"The stratum {factor.levels[code]!r} has no events{whose}"
            remedy = "Merge it with another, or leave its rows out with subset=."
            refuse_rows(learner.rows, codes == code, problem, remedy)
        name = str(side.strata)
        return [cls._of(target, name, [Product(name, (factor.only(slice(1, None)),))], learner)]

    @classmethod
    def _axes(cls, deviations: Array) -> Array:
        contrasts = helmert(len(deviations) + 1).T
        return contrasts[1:] - contrasts[0]

    def _priors(self) -> tuple[PriorSpec, PriorSpec]:
        trend = prior("Normal", mu=0, sigma=_STRATUM_TREND * TREND / self.spread)
        return trend, prior("Normal", mu=0, sigma=BEND)


class TimeVarying(Tilt, frozen=True, tag="time varying"):
    """Its priors are on whitened columns, so neither their units nor a partition matters."""

    variable: ClassVar = "tv"

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        if learner.shapes is None:
            return []
        blocks: dict[str, list[Product]] = {
            name: [] for name, _ in learner.expanded(Side(terms=side.varying))
        }
        for product in (own for own in learner.linear_products(side) if own.name in blocks):
            blocks[product.name].append(product)
        for name, products in blocks.items():
            factors = [factor for product in products for factor in product.factors]
            if (
                not factors
                or any(isinstance(f, Stratum) or not f.may_vary for f in factors)
                or name.startswith("s(")
            ):
                message = f"{name} cannot vary with time. Give tv numbers, factors or coordinates."
                raise MisplacedError(side.varying[0][0].start, message)
        return [cls._of(target, name, products, learner) for name, products in blocks.items()]

    @classmethod
    def _axes(cls, deviations: Array) -> Array:
        sizes = np.linalg.norm(deviations, axis=1, keepdims=True) + 1e-150
        variances, axes = np.linalg.eigh(deviations / sizes @ (deviations / sizes).T)
        kept = variances > 1e-10
        return axes[:, kept] / np.sqrt(variances[kept]) / sizes

    def _priors(self) -> tuple[PriorSpec, PriorSpec]:
        scale = f"{SLOPE_SCALE}(tv({qualified(self.target.name, self.name)}))"
        count = len(self.information) * len(self.axes[0])
        bends = prior("Normal", mu=0, sigma=WIDTH * BEND * np.sqrt(count) / 2)
        return prior("Normal", mu=0, sigma=1 / self.spread), replace(bends, scaled_by=scale)


def strata_of(linear: Linear, rows: pd.DataFrame) -> pd.Categorical:
    """Each row's stratum. Without `strata`, all rows have one with no name."""
    alone = (own.factors[0] for own in linear.products if len(own.factors) == 1)
    factor = next((own for own in alone if isinstance(own, Stratum)), None)
    if factor is None:
        return pd.Categorical.from_codes(np.zeros(len(rows), int), pd.Index([""]))
    codes = level_codes(factor.inputs[0], columns_of(rows), factor.levels)
    return pd.Categorical.from_codes(codes, pd.Index(factor.levels))
