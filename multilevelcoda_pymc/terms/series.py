"""`ar(time)`: rows of a series have correlation `ar` to the power of their gap."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.occasions import Neighbours
from multilevelcoda_pymc.errors import DataError
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.formula.syntax import MisplacedError
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.specs import Slot, prior
from multilevelcoda_pymc.priors.unknowns import Unknown, Values
from multilevelcoda_pymc.terms.effects import NormalEffects, sd_slot
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.term import Reader, Sample, Target, Term, qualified

_SHORTEST_GAP = 0.02  # Below it, a correlation per unit of time would round to zero.
_ENOUGH_ONES = 0.25  # the share of gaps of one unit that can tell a correlation's sign


@dataclass(frozen=True, eq=False)
class _Persistence(Unknown):
    """The vector is the correlation at a usual gap. What is reported is per unit of time."""

    gap: float

    def parameter(self, values: Values) -> Numbers:
        return values[self.name] if self.gap == 1 else values[self.name] ** (1 / self.gap)

    def restored(self, reported: Numbers, values: Values) -> Numbers:
        return reported if self.gap == 1 else reported**self.gap

    def log_jacobian(self, values: Values) -> Numbers | float:
        if self.gap == 1:
            return 0.0
        own = values[self.name][..., 0]
        return (1 / self.gap - 1) * namespace(own).log(own) - np.log(self.gap)


class Autoregression(Term, frozen=True, tag="autoregression"):
    """Of normal residuals, or else of the `LatentSeries` beside it."""

    usual_gap: float  # at which the prior applies
    is_signed: bool

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        if not side.series:
            return []
        if len(side.series) > 1 or not target.is_main:
            message = "ar goes once in an outcome's main formula. Remove this one."
            raise MisplacedError(side.series[-1].start, message)
        assert learner.timeline is not None
        time = learner.timeline.time
        near = learner.timeline.neighbours(learner.rows)
        gaps = near.since[np.isfinite(near.since)]
        has_groups = any(not bar.is_empty for bar in side.bars) or not target.has_normal_residuals
        if not (np.isfinite(near.since + near.until).any() if has_groups else len(gaps)):
            raise DataError(
                f"The series are too short for ar: with at most {1 + bool(len(gaps))} rows in "
                "each, it cannot be told from the other variation. Remove it, or check the id."
            )
        if (gaps % 1 == 0).all() and (gaps == 1).mean() >= _ENOUGH_ONES:
            return [cls(target, (), 1.0, True)]
        if np.median(gaps) < _SHORTEST_GAP:
            raise DataError(
                f"Rows are only {np.median(gaps):.2g} apart in {time!r}, and ar is reported per "
                "unit of time. Give the times as numbers in a smaller unit, such as minutes."
            )
        return [cls(target, (), float(np.median(gaps)), False)]

    @property
    def variable(self) -> str:
        return "latent_ar" if self.target.is_implied else "ar"

    @property
    def name(self) -> str:
        return f"{self.variable}({self.target.name})" if self.target.name else self.variable

    def centred(self, sample: Sample, own_priors: Collection[str]) -> Self:
        return replace(self, usual_gap=1.0) if self.name in own_priors else self

    def unknowns(self, sample: Sample) -> list[Unknown]:
        domain = "signed" if self.is_signed else "unit"
        default = prior("Uniform", lower=-self.is_signed, upper=1)
        slot = Slot(self.name, ("ar",), domain, default, 0.3)
        labels = (self.target.name,) if self.target.name else ()
        return [_Persistence(self.name, self.variable, labels, (slot,), self.usual_gap)]

    def persistence(self, read: Reader) -> Numbers:
        """`ar`, with a last axis of one."""
        if self.target.name:
            return read(self.variable, [self.target.name])[..., 0, None]
        return read(self.variable)[..., None]


class LatentSeries(NormalEffects, frozen=True, tag="latent series"):
    """Its effects are the independent shocks of each outcome's series, a level for each row."""

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        if not side.series or target.has_normal_residuals:
            return []
        return [cls(target, (), learner.numbered("ar_shock"))]

    @property
    def name(self) -> str:
        return "ar"

    @property
    def effects(self) -> list[str]:
        """One SD serves all outcomes, so that no partition is favoured."""
        return [qualified(self.target.name, self.name)]

    def sd_slots(self, sample: Sample) -> Iterator[Slot]:
        yield sd_slot(self.effects[0], ["sd(ar)"], sample.scales[0].spread)

    def values(self, read: Reader, persistence: Numbers, near: Neighbours) -> Numbers:
        """(…, outcomes, rows)."""
        flat = read(self.variable)
        shocks = flat.reshape((*flat.shape[:-2], len(self.target.outcomes), len(near.before)))
        return autoregressive(shocks, correlations(persistence, near.since)[..., None, :], near)


def correlations(persistence: Numbers, gaps: Array) -> Numbers:
    """At each gap: (…, gaps)."""
    distinct, positions = np.unique(gaps, return_inverse=True)
    is_finite = np.isfinite(distinct)
    return (persistence ** np.where(is_finite, distinct, 1) * is_finite)[..., positions]


def autoregressive(shocks: Numbers, carried: Numbers, near: Neighbours) -> Numbers:
    """The series with the shocks' variance, and these correlations with the row before."""
    return recurrence(carried, namespace(carried).sqrt(1 - carried**2) * shocks, near.before)


def recurrence(slopes: Numbers, terms: Numbers, before: Array) -> Numbers:
    """x = terms + slopes · x[before], by doubling. A row with none before has a slope of zero."""
    while True:
        terms = terms + slopes * terms[..., before]
        if (before == before[before]).all():
            return terms
        slopes = slopes * slopes[..., before]
        before = before[before]


def between_neighbours(since: Array, until: Array) -> tuple[Array, Array, Array]:
    """From the correlations with both neighbours: the weight of each, and the SD that is left."""
    both = 1 - (since * until) ** 2
    earlier = 1 - since**2
    later = 1 - until**2
    return since * later / both, until * earlier / both, np.sqrt(earlier * later / both)
