"""Which rows of a result a contrast sets against each other."""

from itertools import combinations

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import combinations as combined
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.errors import Error, check_count, nearest

_MOST = 1000


def contrasted_rows(
    keys: pd.DataFrame, name: str, reference: object, sign: str
) -> tuple[pd.DataFrame, Array, Array]:
    """The contrasts' keys; and each one's earlier and later row, alike in all the other keys."""
    codes, settings = pd.factorize(keys[name])
    others = keys.drop(columns=name)
    cells = combined((others[key] for key in others), len(keys))
    rows = np.full((len(settings), cells.max() + 1), -1)
    rows[codes, cells] = np.arange(len(keys))
    pairs = np.array(_pairs(name, list(map(label, settings)), reference))
    pair, cell = np.nonzero((rows[pairs] >= 0).all(1))
    if not len(pair):
        raise Error(f"No two values of {name} share the other columns. Contrast along another.")
    earlier, later = rows[pairs[pair].T, cell]
    levels = [f"{value:g}" if isinstance(value, float) else str(value) for value in settings]
    levels = [f"({x})" if name == "contrast" else x for x in levels]
    names = pd.Series([f"{levels[b]} {sign} {levels[a]}" for a, b in pairs[pair]])
    found = others.iloc[later].reset_index(drop=True)
    if "contrast" in found:
        names = found.pop("contrast") + ": " + names
    found.insert(0, "contrast", names)
    return found, earlier, later


def _pairs(name: str, known: list[str], reference: object) -> list[tuple[int, int]]:
    if reference is None:
        check_count(f"Without a reference, the number of values of {name}", len(known), 1, _MOST)
        pairs = list(combinations(range(len(known)), 2))
    else:
        if label(reference) not in known:
            raise Error(f"{name} was not evaluated at {reference!r}. {nearest(reference, known)}")
        base = known.index(label(reference))
        pairs = [(base, k) for k in range(len(known)) if k != base]
    if not pairs:
        raise Error(f"{name} was evaluated at one value only. Give it two or more.")
    return pairs
