"""Sums and shares of the components of a result: parts, categories or outcomes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.errors import Error, nearest

# New labels, and the function that gives their values from an array with components first.
type Regrouping = tuple[tuple[str, ...], Callable[[Array], Array]]


def summed(components: Sequence[str], groups: Mapping[str, Sequence[str]]) -> Regrouping:
    """The named sums, followed by the components that are in none of them."""
    if not isinstance(groups, Mapping) or not groups:
        raise Error("Name each sum and list its parts: {'sleep': ['TST', 'WAKE']}.")
    members = {name: _positions(components, parts) for name, parts in groups.items()}
    used = {k for positions in members.values() for k in positions}
    rest = {name: [k] for k, name in enumerate(components) if k not in used and name not in members}
    members |= rest
    return tuple(members), lambda values: np.array([values[k].sum(0) for k in members.values()])


def shared(components: Sequence[str], parts: Sequence[str]) -> Regrouping:
    """Each of these components as a share of their sum."""
    chosen = _positions(components, parts)
    return tuple(
        components[k] for k in chosen
    ), lambda values: values[chosen] / values[chosen].sum(0)


def _positions(components: Sequence[str], parts: Sequence[str]) -> list[int]:
    names = column_names(parts, "parts")
    if not names:
        raise Error("List at least one part.")
    for name in names:
        if name not in components:
            raise Error(f"The outcome has no part {name!r}. {nearest(name, components)}")
    return [list(components).index(name) for name in names]
