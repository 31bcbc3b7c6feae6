"""Finding coefficients that the likelihood lets run off to infinity."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog

from multilevelcoda_pymc.arrays import Array, triangular_factor
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.model import Model

_FIRST_ROWS = 300


def separated_columns(model: Model) -> tuple[str, ...]:
    """The columns along which some rows are predicted ever better, and none worse."""
    found: list[str] = []
    for encoded in model.encoded:
        labels = encoded.equation.main.linear.free.labels
        for signs in (signs for signs in _pulls(encoded) if len(labels) > 1 and signs.any()):
            x = encoded.main.fixed_columns()[: len(labels)]
            direction = _direction(x / np.abs(x).max(1, keepdims=True), signs)
            sizes = np.abs(direction) * x.std(1) / np.abs(x).max(1)
            found += [labels[k] for k in np.flatnonzero(sizes > 1e-3 * sizes.max())]
    return tuple(dict.fromkeys(found))


def _pulls(encoded: EncodedEquation) -> Iterator[Array]:
    """+1 for a row whose likelihood always rises with η, −1 if it always falls, otherwise 0."""
    family = encoded.equation.family
    outcome = encoded.outcome
    y = outcome.y[0]
    if encoded.equation.link.name == "identity" and family.is_discrete:
        return
    if family.outcome == "nominal":
        yield from (np.where(y == code, 1.0, -1.0) for code in np.unique(y))
    elif family.outcome in ("binary", "ordinal", "trials"):
        highest = y.max() if outcome.trials is None else outcome.trials
        yield (y == highest) * 1.0 - (y == 0)
    elif family.is_discrete:
        yield -1.0 * (y == 0)
    else:
        yield 1.0 * (outcome.censoring == 1)


def _direction(x: Array, signs: Array) -> Array:
    """A b with signs · xᵀb ≥ 0, somewhere above, and xᵀb = 0 in rows of no sign; or zeros."""
    free = np.eye(len(x))
    if not signs.all():
        free = null_space(triangular_factor(x, 1.0 * (signs == 0)), rcond=1e-9)
    if free.size == 0:
        return np.zeros(len(x))
    margins = (free.T @ x[:, signs != 0] * signs[signs != 0]).T
    # A few rows usually rule it out, so constraints are added only as they are broken.
    rows = np.arange(0, len(margins), max(1, len(margins) // _FIRST_ROWS))
    while True:
        solved = linprog(-margins.mean(0), -margins[rows], np.zeros(len(rows)), bounds=(-1, 1))
        reached = margins @ solved.x if solved.success else np.zeros(len(margins))
        if reached.max() < 1e-5:
            return np.zeros(len(x))
        broken = np.setdiff1d(np.flatnonzero(reached < -1e-7), rows)
        if not len(broken):
            return free @ solved.x
        rows = np.append(rows, broken[np.argsort(reached[broken])[:_FIRST_ROWS]])
