"""The fitted rows split by some columns, each part with its own compositions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from multilevelcoda_pymc.arrays import Array, is_constant_within
from multilevelcoda_pymc.data.describe import MAX_GROUPS
from multilevelcoda_pymc.data.frames import clusters, column_names, combinations
from multilevelcoda_pymc.errors import Error, listing, nearest
from multilevelcoda_pymc.prediction.grids import observed_values, used_compositions
from multilevelcoda_pymc.prediction.surface import Surface


@dataclass(frozen=True)
class Subgroup:
    """A model on some of its rows."""

    surface: Surface
    labels: dict[str, str | float] = field(default_factory=dict)
    whole_from: int = 0  # Clusters of this many id columns, or more, are not split by it.

    def own_means(self, depth: int | None) -> dict[str, list[Array]]:
        """The subgroup's mean coordinates below the clusters of `depth`, if it splits those.

        Weekends are not the person's usual day, and a school's girls are not the school.
        """
        idvars = self.surface.idvars
        depth = depth or len(idvars)
        if not idvars or self.whole_from <= depth:
            return {}
        data = self.surface.data
        means = {}
        for recipe in used_compositions(self.surface):
            usual = np.cumsum([recipe.read(data, level) for level in recipe.levels], axis=0)
            own = recipe.cluster_means(data, recipe.inverse(usual[-1]))[depth - 1]
            means[recipe.name] = [*[usual[depth - 1]] * (self.whole_from - depth - 1), own]
        return means


def subgroups(
    surface: Surface, by: str | Sequence[str] | None, fixed: Collection[str]
) -> list[Subgroup]:
    """One for each combination of the `by` columns that occurs, in order; else all the rows."""
    names = column_names(by, "by")
    if not names:
        return [Subgroup(surface)]
    data = surface.data
    for name in names:
        if name not in data:
            raise Error(
                f"The fit has no column {name!r} to split by. Add it to the formula. "
                f"{nearest(name, surface.variables)}"
            )
        if name in fixed:
            raise Error(f"{name!r} is in both by= and at=. Keep one.")
    codes = combinations((data[name] for name in names), len(data))
    if codes.max() >= MAX_GROUPS:
        raise Error(f"{listing(names)} makes over {MAX_GROUPS} subgroups. Use at=, or bin it.")
    idvars = surface.idvars
    is_whole = [
        is_constant_within(codes, clusters(data, idvars[: k + 1]).codes) for k in range(len(idvars))
    ]
    whole_from = 1 + [*is_whole, True].index(True)
    groups = []
    for code in range(codes.max() + 1):
        rows = data[codes == code]
        labels = {name: rows[name].iloc[:1].tolist()[0] for name in names}
        groups.append(Subgroup(replace(surface, data=rows), labels, whole_from))
    order = {name: observed_values(surface, name) for name in names}
    return sorted(groups, key=lambda group: [order[n].index(group.labels[n]) for n in names])
