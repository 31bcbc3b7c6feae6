"""`pivot_coord`: the coefficient of each part against all the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.effects.contrasts import comparison
from multilevelcoda_pymc.effects.movable import movable
from multilevelcoda_pymc.effects.moves import effects
from multilevelcoda_pymc.effects.outcomes import for_each_outcome
from multilevelcoda_pymc.effects.question import Question
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.estimates import Estimates, crossed
from multilevelcoda_pymc.prediction.grids import At, used_compositions
from multilevelcoda_pymc.prediction.surface import Surface, checked_fit, surface_of
from multilevelcoda_pymc.simplex.operations import close

_STEP = 1e-4


@for_each_outcome
def pivot_coord(
    m: Fit | Surface,
    level: str | Sequence[str] | None = None,
    at: At = None,
    scale: str = "link",
    composition: str | None = None,
    *,
    by: str | Sequence[str] | None = None,
    contrast: str = "difference",
    standardize: bool = False,
) -> Estimates:
    """The effect of a unit of each part's pivot coordinate, √((D−1)/D) · log(part / others).

    For a model linear in the coordinates this is a rotation of the draws, exact for any partition.
    With interactions or curves it is the slope at the grand mean, or at `at`. The other arguments
    are those of `substitution`.

    If the composition is the outcome, each term's coefficient on those coordinates is given
    instead; `composition="outcome"` asks for that when there is one on both sides.
    """
    surface = surface_of(m)
    if surface.response.composition and (
        composition == "outcome" or not used_compositions(surface)
    ):
        if level or at or by or (scale, contrast, standardize) != ("link", "difference", False):
            raise Error(
                "The outcome's pivots are coefficients, and take no options. Use marginal_means."
            )
        return _outcome_pivots(checked_fit(m))
    parts = movable(surface, composition)
    if parts.recipe is None:
        raise Error("Shares have no log-ratio pivots. Use share_effects or substitution.")
    directions = pivot_directions(len(parts.parts))

    def steps(start: Array, span: slice) -> Array:
        shifts = np.concatenate([directions, -directions])[span, None] * _STEP
        return close(start * np.exp(shifts), parts.total) - start

    compared = comparison(surface, scale, contrast, standardize)
    moves = crossed({"(side)": [1, -1]}, {"part": parts.parts})
    found = Estimates(
        **effects(
            surface, parts, moves, steps, Question(level=level, at=at, by=by), lambda _: compared
        )
    )
    up = (found.keys["(side)"] == 1).to_numpy()
    if compared.null == 0:
        slopes = (found.values[up] - found.values[~up]) / (2 * _STEP)
    else:
        slopes = (found.values[up] / found.values[~up]) ** (1 / (2 * _STEP))
    keys = found.keys[up].drop(columns="(side)").reset_index(drop=True)
    return replace(
        found,
        keys=keys,
        values=slopes,
        extra={},
        quantity=f"{found.quantity} per unit of pivot coordinate",
    )


def pivot_directions(parts: int) -> Array:
    """Row k is the unit clr vector that raises part k against all the others."""
    return (np.eye(parts) - 1 / parts) * np.sqrt(parts / (parts - 1))


def _outcome_pivots(m: Fit) -> Estimates:
    recipe = m.equation.response.composition
    assert recipe is not None
    draws = m.arrays()
    terms = m.equation.main.linear.labels
    rotation = pivot_directions(len(recipe.parts)) @ recipe.to_logs
    values = np.einsum("kd,dsp->pks", rotation, draws.coefficients[0][..., : len(terms)])
    keys = crossed({"level": ["outcome"]}, pd.DataFrame({"term": terms}), {"part": recipe.parts})
    return Estimates(
        keys,
        values.reshape(len(keys), -1),
        draws.chains,
        "Coefficient on the part's pivot coordinate",
    )
