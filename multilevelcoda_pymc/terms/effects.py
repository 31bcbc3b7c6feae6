"""What group effects and smooths have in common: normal effects that share a covariance."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.priors.correlations import (
    UNCORRELATED,
    Correlations,
    Sets,
    correlated_pairs,
    correlation_factor,
)
from multilevelcoda_pymc.priors.low_rank import LowRank
from multilevelcoda_pymc.priors.specs import Slot, half_t, prior
from multilevelcoda_pymc.priors.unknowns import Spreads, Unknown, Values
from multilevelcoda_pymc.terms.term import Sample, Term, qualified


class NormalEffects(Term, frozen=True):
    """Each level, a group or a smooth's column, has a vector of effects: outcome by outcome."""

    variable: str  # its name in the posterior

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def effects(self) -> list[str]:
        """The reported effects' names."""
        return [qualified(outcome, self.name) for outcome in self.target.outcomes]

    @property
    def labels(self) -> list[str]:
        """Of their SDs."""
        return self.effects

    @property
    def fitted_labels(self) -> list[str]:
        return self.labels

    @property
    def sets(self) -> Sets:
        return (UNCORRELATED,) * len(self.effects)

    @cached_property
    def to_reported(self) -> Array:
        """(reported effects, fitted effects)."""
        return np.eye(len(self.effects))

    @cached_property
    def low_rank(self) -> LowRank | None:
        """Its covariance, if that is not in full."""
        form = self.target.low_rank
        return form and replace(form, name=qualified(self.target.name, self.covariance_name))

    @property
    def covariance_name(self) -> str:
        return self.name

    @property
    def level_count(self) -> int:
        """In the fitted rows. Only a covariance of low rank needs it."""
        return self.width

    @property
    def is_linked(self) -> bool:
        """Whether its correlations belong to a covariance that it shares with other terms."""
        return False

    def sd_slots(self, sample: Sample) -> Iterator[Slot]:
        raise NotImplementedError

    @property
    def size(self) -> int:
        """How many effects are fitted for each level."""
        return self.to_reported.shape[1]

    @cached_property
    def fitted_sets(self) -> Sets:
        """Each fitted effect stays within its own set."""
        return tuple(self.sets[k] for k in np.abs(self.to_reported).argmax(0))

    @cached_property
    def is_as_reported(self) -> bool:
        return np.array_equal(self.to_reported, np.eye(self.size))

    @cached_property
    def to_fitted(self) -> Array:
        if self.size == len(self.effects):
            return np.linalg.inv(self.to_reported)
        return np.linalg.pinv(self.to_reported, rcond=0)

    @property
    def pair_labels(self) -> list[str]:
        return self._pairs(self.effects, self.sets)

    @property
    def unknown_names(self) -> list[str]:
        """Of its SDs and, if it has any, its correlations."""
        has_own = correlated_pairs(self.fitted_sets) and not self.is_linked
        kinds = ("sd", "cor") if has_own else ("sd",)
        return [f"{self.variable}_{kind}" for kind in kinds]

    def unknowns(self, sample: Sample) -> list[Unknown]:
        if self.low_rank:
            slot = next(self.sd_slots(sample))
            aliases = [f"sd({self.low_rank.name})", *slot.aliases]
            return self.low_rank.unknowns(3 * slot.typical, self.level_count, aliases)
        sd, *names = self.unknown_names
        spreads = Spreads(sd, "sd", tuple(self.fitted_labels), tuple(self.sd_slots(sample)))
        return [spreads, *map(self.correlations, names)]

    def correlations(self, name: str) -> Correlations:
        key = f"cor({qualified(self.target.name, self.name)})"
        aliases = (f"cor({self.name})", "cor") if self.target.is_main else ("cor",)
        slot = Slot(key, aliases, "correlation", prior("LKJCorr", eta=1))
        effects = [label.removesuffix(f"|{self.name}") for label in self.fitted_labels]
        labels = tuple(self._pairs(effects, self.fitted_sets))
        return Correlations(name, "cor", labels, (slot,), self.fitted_sets)

    def factor(self, values: Values) -> Numbers:
        """The root of the fitted effects' covariance: (…, size, size)."""
        if self.low_rank:
            return self.low_rank.root(values)
        sd, *partials = (values[name] for name in self.unknown_names)
        shape = correlation_factor(partials[0], self.fitted_sets) if partials else np.eye(self.size)
        return sd[..., None] * shape

    def _pairs(self, effects: Sequence[str], sets: Sets) -> list[str]:
        return [f"{effects[j]},{effects[i]}|{self.name}" for i, j in correlated_pairs(sets)]


def sd_slot(label: str, aliases: Sequence[str], size: float) -> Slot:
    """For the SD of effects that would explain the outcome's spread if they had this `size`."""
    return Slot(f"sd({label})", (*aliases, "sd"), "positive", half_t(size), size / 3)
