"""`(1 | p | id)`: group terms of several predictors whose effects share one covariance."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.correlations import (
    UNCORRELATED,
    Sets,
    correlated_pairs,
    correlation_factor,
)
from multilevelcoda_pymc.priors.unknowns import Values
from multilevelcoda_pymc.terms.effects import NormalEffects
from multilevelcoda_pymc.terms.group import Group
from multilevelcoda_pymc.terms.term import Target


class Linked(NormalEffects, frozen=True):
    """The members keep their own SDs and effects. This has the correlations of them all."""

    members: tuple[Group, ...]

    @property
    def name(self) -> str:
        return self.members[0].name

    @property
    def effects(self) -> list[str]:
        return [effect for member in self.members for effect in member.effects]

    @property
    def labels(self) -> list[str]:
        return [label for member in self.members for label in member.labels]

    @property
    def fitted_labels(self) -> list[str]:
        return [label for member in self.members for label in member.fitted_labels]

    @property
    def sets(self) -> Sets:
        numbers: dict[object, int] = {}
        return tuple(
            own
            if own == UNCORRELATED
            else numbers.setdefault(dict(member.keys).get(own, (k, own)), len(numbers))
            for k, member in enumerate(self.members)
            for own in member.sets
        )

    @cached_property
    def to_reported(self) -> Array:
        return block_diag(*(member.to_reported for member in self.members))

    @property
    def unknown_names(self) -> list[str]:
        return [f"{self.variable}_cor"] if correlated_pairs(self.fitted_sets) else []

    def factor(self, values: Values) -> Numbers:
        spreads = [values[member.unknown_names[0]] for member in self.members]
        shapes = [correlation_factor(values[x], self.fitted_sets) for x in self.unknown_names]
        joined = namespace(*spreads).concatenate(spreads, axis=-1)
        return joined[..., None] * (shapes[0] if shapes else np.eye(self.size))

    def span(self, member: NormalEffects, is_reported: bool = False) -> slice:
        """Where a member's fitted effects lie, or its reported ones."""
        sizes = [len(own.effects) if is_reported else own.size for own in self.members]
        position = self.members.index(member)
        return slice(sum(sizes[:position]), sum(sizes[: position + 1]))

    def given_earlier(
        self, member: NormalEffects, values: Values
    ) -> tuple[Numbers | None, Numbers]:
        """A member's prior mean and root, given the earlier members' effects among the values."""
        factor = self.factor(values)
        span = self.span(member)
        if not span.start:
            return None, factor[span, span]
        xp = namespace(factor)
        earlier = self.members[: self.members.index(member)]
        effects = xp.concatenate([values[own.variable] for own in earlier])
        standard = effects[:1] / factor[0, 0]
        for k in range(1, span.start):
            rest = effects[k : k + 1] - factor[k : k + 1, :k] @ standard
            standard = xp.concatenate([standard, rest / factor[k, k]])
        return factor[span, : span.start] @ standard, factor[span, span]


def linked_terms(groups: Iterable[Group]) -> list[Linked]:
    """One for each grouping factor that has any."""
    members: dict[tuple[str, ...], list[Group]] = {}
    for group in (group for group in groups if group.is_linked):
        members.setdefault(group.ids, []).append(group)
    return [
        Linked(Target(), (), f"linked_{own[0].variable}", tuple(own)) for own in members.values()
    ]
