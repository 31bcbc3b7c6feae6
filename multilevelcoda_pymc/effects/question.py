"""For whom, and where, moves are evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass

from multilevelcoda_pymc.effects.movable import Movable, Reference
from multilevelcoda_pymc.effects.subgroups import Subgroup
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.prediction.grids import (
    At,
    Grid,
    balanced,
    balanced_factors,
    reference_grid,
)


@dataclass(frozen=True)
class Question:
    """The arguments that `substitution` and its relatives share."""

    ref: Reference = "grandmean"
    level: str | Sequence[str] | None = None
    at: At = None
    weight: str = "equal"
    group_effects: str | None = None
    by: str | Sequence[str] | None = None
    factors: str = "observed"

    @property
    def is_grand_mean(self) -> bool:
        is_everyone = isinstance(self.ref, str) and not self.by
        return is_everyone and (self.ref, self.weight) == ("grandmean", "equal")

    @property
    def is_by_cluster(self) -> bool:
        return isinstance(self.ref, str) and self.ref == "clustermean"

    @property
    def pools_references(self) -> bool:
        """Whether `at` could be taken for subgroups, though all start from one composition."""
        return bool(self.at) and isinstance(self.ref, str)

    def grid(self, parts: Movable, level: str, group: Subgroup) -> Grid:
        if isinstance(self.ref, str):
            check_choice("ref", self.ref, ("grandmean", "clustermean"))
        by_cluster = self.is_by_cluster
        if self.group_effects is not None:
            choices = ("zero", "integrate", "fitted")[: 2 + by_cluster]
            check_choice("group_effects", self.group_effects, choices)
        surface = group.surface
        depth = parts.depth(level)
        equal = balanced_factors(surface, self.factors, self.at or ())
        fixed = [*(self.at or ()), *equal]
        means = group.own_means(depth)
        grid = reference_grid(surface, by_cluster, depth, self.weight, fixed, means)
        grid = balanced(surface, grid, equal)
        if self.group_effects in ("zero", "integrate"):
            grid = grid.without_groups()
        return grid if isinstance(self.ref, str) else parts.placed(grid, parts.reference(self.ref))
