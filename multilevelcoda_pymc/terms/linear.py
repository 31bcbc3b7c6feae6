"""The population-level columns, whose coefficients share their centring and so are one term.

A slope's default scale is 2.5 outcome SDs over the column's SD given the other columns. No
least-squares slope can exceed one such unit, so the default never fights the data, whatever the
units. Under other likelihoods a few outlying rows could own that SD, so it is also taken over
typical rows.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from msgspec.structs import replace
from scipy.linalg import solve_triangular

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.coordinates import keywords
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.specs import WIDTH, Slot, prior
from multilevelcoda_pymc.priors.unknowns import Coefficients, Unknown
from multilevelcoda_pymc.terms.curves import Polynomial, Spline
from multilevelcoda_pymc.terms.factors import Indicators, Number
from multilevelcoda_pymc.terms.identification import FreeColumns, free_columns, partial_spreads
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.levels import Level
from multilevelcoda_pymc.terms.origins import block_codes, centring, pooled
from multilevelcoda_pymc.terms.radial import Radial
from multilevelcoda_pymc.terms.shares import Shares
from multilevelcoda_pymc.terms.shrinkage import orthogonalised, shared_scales
from multilevelcoda_pymc.terms.term import Reader, Sample, Target, Term, qualified
from multilevelcoda_pymc.terms.two_part import TwoPart

_RAREST_SPREAD = 0.25  # Off the outcome's scale, a rare category must not get a near-flat prior.


class Linear(Term, frozen=True, tag="linear"):
    labels: tuple[str, ...]  # Backticks set a column called 'sigma' apart.
    # The (row, column, value) above the diagonal of the centring matrix.
    origins: tuple[tuple[int, int, float], ...] = ()
    factor_kinds: ClassVar = (
        Number,
        Indicators,
        Polynomial,
        Spline,
        Radial,
        Shares,
        TwoPart,
        Level,
    )

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        products = learner.linear_products(side)
        labels = tuple(
            f"`{label}`" if product.factors and label in learner.reserved else label
            for product in products
            for label in product.labels
        )
        return [cls(target, products, labels)]

    @property
    def name(self) -> str:
        """Of its unknown."""
        return qualified(self.target.name, "beta")

    @property
    def has_intercept(self) -> bool:
        return bool(self.products) and not self.products[0].factors

    @cached_property
    def free(self) -> FreeColumns:
        return free_columns(self.products, self.has_intercept)

    @cached_property
    def centring(self) -> Array:
        """From the centred columns' coefficients to those of the free columns."""
        matrix = np.eye(len(self.free.labels))
        for row, column, value in self.origins:
            matrix[row, column] = value
        return matrix

    @cached_property
    def to_reported(self) -> Array:
        return self.free.constraint @ self.centring

    @cached_property
    def coefficient_labels(self) -> tuple[str, ...]:
        """In the posterior, outcome by outcome."""
        shown = self.labels[self.target.has_thresholds :]
        return tuple(qualified(o, label) for o in self.target.outcomes for label in shown)

    def coefficients(self, read: Reader) -> Numbers:
        flat = read("beta", self.coefficient_labels)
        skipped = int(self.target.has_thresholds)
        shown = flat.reshape((*flat.shape[:-1], len(self.target.outcomes), self.width - skipped))
        if not skipped:
            return shown
        xp = namespace(shown)
        return xp.concatenate([xp.zeros((*shown.shape[:-1], 1)), shown], axis=-1)

    def centred(self, sample: Sample, own_priors: Collection[str]) -> Self:
        """A slope in `own_priors` is left as written, and such an intercept is at the means."""
        if not self.products:
            return self
        is_own = [slot.name in own_priors for slot in self._slots(sample)]
        if self.target.has_thresholds:
            is_own.insert(0, "threshold" in own_priors)
        own = np.reshape(is_own, (len(self.target.outcomes), -1)).any(0)
        slopes = {k for k in np.flatnonzero(own).tolist() if self.free.products[k].factors}
        root = sample.moments.typical_root
        matrix = centring(root, self.free.products, sample.words, slopes)
        for block in self._shrunk_blocks(sample):
            if slopes.isdisjoint(block):
                matrix[:, block] = orthogonalised(root, matrix[:, block])
        if self.has_intercept and own[0]:
            matrix[0, 1:] = -sample.moments.means[1:] @ matrix[1:, 1:]
        cells = np.argwhere(np.triu(matrix, 1)).tolist()
        return replace(self, origins=tuple((i, j, float(matrix[i, j])) for i, j in cells))

    def unknowns(self, sample: Sample) -> list[Unknown]:
        if not self.coefficient_labels:
            return []
        to_free = solve_triangular(self.centring, self.free.constraint.T)
        slots = tuple(self._slots(sample))
        return [
            Coefficients(
                self.name,
                "beta",
                self.coefficient_labels,
                slots,
                self.to_reported,
                to_free,
                self.target.has_thresholds,
            )
        ]

    def _learned_scales(self, sample: Sample) -> list[str]:
        if not self.target.is_main:
            return [""] * len(self.free.labels)
        return shared_scales(self.free.products, sample.events, sample.words, self.target.name)

    def _shrunk_blocks(self, sample: Sample) -> list[list[int]]:
        """The columns of each term or level that has a learned scale to itself."""
        codes = block_codes(self.free.products, sample.words)
        names = np.array(self._learned_scales(sample))
        blocks = [np.flatnonzero(names == name) for name in dict.fromkeys(filter(None, names))]
        return [block.tolist() for block in blocks if np.ptp(codes[block]) == 0]

    def _units(self, sample: Sample) -> Array:
        """The size of each centred column's slope that would explain one SD."""
        roots = (sample.moments.root @ self.centring, sample.moments.typical_root @ self.centring)
        own = [
            pooled(1 / partial_spreads(root), self.free.products, sample.words) for root in roots
        ]
        units = np.max(own, axis=0)
        for block in self._shrunk_blocks(sample):
            if np.triu(self.centring[np.ix_(block, block)], 1).any():
                units[block] = 1 / np.linalg.norm(roots[1][:, block], axis=0)
        if not sample.is_on_outcome_scale:
            is_categorical = [product.is_categorical for product in self.free.products]
            units[is_categorical] = np.minimum(units[is_categorical], 1 / _RAREST_SPREAD)
        return units

    def _slots(self, sample: Sample) -> Iterator[Slot]:
        """One per free column, outcome by outcome."""
        units = self._units(sample)
        codes = block_codes(self.free.products, sample.words)
        is_alone = np.bincount(codes)[codes] == 1
        learned = self._learned_scales(sample)
        names = list(self._names(sample))
        for outcome, scale in zip(self.target.outcomes, sample.scales, strict=True):
            for k, product in list(enumerate(self.free.products))[self.target.has_thresholds :]:
                centre = 0.0 if product.factors else scale.center
                # Without an intercept, the slopes must carry the outcome's level too.
                width = units[k] * np.hypot(scale.spread, 0 if self.has_intercept else scale.center)
                default = prior("Normal", mu=centre, sigma=WIDTH * width)
                if learned[k] and is_alone[k]:  # Heavy tails let one strong covariate stand out.
                    default = prior("StudentT", nu=3, mu=0, sigma=WIDTH * width)
                name, *aliases = (qualified(outcome, name) for name in names[k])
                if self.target.name:
                    aliases += [qualified(self.target.name, own) for own in names[k]]
                if self.target.is_main:
                    aliases += [*names[k], *(["common"] if product.factors else [])]
                yield Slot(
                    name,
                    tuple(aliases),
                    "real",
                    replace(default, scaled_by=learned[k]),
                    centre,
                    width,
                    precision=sample.events / 2 / width**2,
                    is_symmetric=product.is_constrained and names[k][0] == product.name,
                )

    def _names(self, sample: Sample) -> Iterator[list[str]]:
        """Each free column's own name, then the wider ones."""
        plain = [label for product in self.products for label in product.labels]
        shown = dict(zip(plain, self.labels, strict=True))
        words = keywords(sample.compositions)
        for product, label in zip(self.free.products, self.free.labels, strict=True):
            names = [shown.get(label, label) if product.factors else label]
            if not names[0].startswith("`") or names[0] == product.name:
                names.append(product.name)
            if len(product.factors) == 2:
                names.append(":".join(reversed(product.name.split(":"))))
            yield names + [word for word, columns in words.items() if names[0] in columns]
