"""The effects of moves within a composition: the inputs to the engine, and its results labelled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from multilevelcoda_pymc.analysis.contrasts import Comparison, comparison
from multilevelcoda_pymc.analysis.movable import Movable
from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import Error, FeasibilityWarning, check_choice, warn
from multilevelcoda_pymc.prediction.counterfactual import Contrast, contrast
from multilevelcoda_pymc.prediction.estimates import check_size, crossed
from multilevelcoda_pymc.prediction.grids import Grid, reference_grid, scenarios
from multilevelcoda_pymc.prediction.surface import Surface

# Reference compositions, (rows, parts), to what each move adds to them, (moves, rows or 1, parts).
type Steps = Callable[[Array], Array]


@dataclass(frozen=True)
class Question:
    """For whom, and where, moves are evaluated."""

    ref: Any = "grandmean"
    level: Any = None
    at: Mapping[str, Any] | None = None
    weight: str = "equal"
    group_effects: str | None = None

    def grid(self, surface: Surface, parts: Movable, level: str) -> Grid:
        if isinstance(self.ref, str):
            check_choice("ref", self.ref, ("grandmean", "clustermean"))
        check_choice("weight", self.weight, ("equal", "proportional"))
        by_cluster = isinstance(self.ref, str) and self.ref == "clustermean"
        if self.group_effects is not None:
            check_choice(
                "group_effects",
                self.group_effects,
                ("zero", "integrate", "fitted")[: 2 + by_cluster],
            )
        grid = reference_grid(surface, by_cluster, parts.depth(level), self.weight, self.at or ())
        if self.group_effects in ("zero", "integrate"):
            grid = Grid(grid.columns, grid.weights, {})
        return grid if isinstance(self.ref, str) else parts.placed(grid, parts.reference(self.ref))


def effects(
    surface: Surface,
    parts: Movable,
    moves: pd.DataFrame,
    steps: Steps,
    question: Question,
    compared: Comparison,
) -> dict[str, Any]:
    """The fields of an `Estimates`, by level, scenario, move and component."""
    levels, settings = parts.chosen_levels(question.level), scenarios(surface, question.at)
    components = compared.measure.components
    check_size(
        len(levels) * len(settings) * len(moves) * max(len(components), 1) * surface.count,
        "Ask for fewer moves or covariate values at a time.",
    )
    keys = crossed({"level": levels}, pd.DataFrame(settings), moves, {"outcome": components})
    values = np.empty((len(levels), len(settings), len(moves), len(components) or 1, surface.count))
    feasible = np.empty(values.shape[:-1])
    for i, level in enumerate(levels):
        grid = question.grid(surface, parts, level)
        for j, setting in enumerate(settings):
            found = move_contrast(
                surface,
                parts,
                level,
                grid.fixing(setting),
                steps,
                len(moves),
                compared,
                question.group_effects == "integrate",
            )
            values[i, j], feasible[i, j] = (
                compared.compare(found).transpose(2, 0, 1),
                found.feasible[:, None],
            )
    _warn_of_impossible_moves(keys, feasible.ravel(), parts.total)
    return {
        "keys": keys,
        "values": values.reshape(len(keys), -1),
        "chains": surface.chains,
        "quantity": compared.quantity,
        "null": compared.null,
        "extra": {"feasible": feasible.ravel()},
    }


def move_contrast(
    surface: Surface,
    parts: Movable,
    level: str,
    grid: Grid,
    steps: Steps,
    count: int,
    compared: Comparison,
    integrate: bool = False,
) -> Contrast:
    """Run the engine on `count` moves at one level."""

    def change(rows: Grid) -> tuple[dict[str, Array], Array]:
        start = parts.amounts(rows)
        return parts.moved(rows, level, start, steps(start))

    return contrast(
        surface, grid, change, count, compared.measure, integrate, compared.needs_baseline
    )


class ResponseAt:
    """The expected outcome at any composition, with everything else at the grand mean."""

    def __init__(
        self,
        surface: Surface,
        parts: Movable,
        level: str,
        outcome: str | None = None,
        at: Mapping[str, Any] | None = None,
        standardize: bool = False,
    ) -> None:
        setting, *others = scenarios(surface, at)
        if others:
            raise Error("Give at= one value for each covariate here.")
        grid = Question(at=at).grid(surface, parts, level).fixing(setting)
        self._compared = comparison(surface, "response", "difference", standardize)
        components = self._compared.measure.components
        if components:
            check_choice("outcome", outcome, components)
        self._component = components.index(outcome) if components else 0
        self._run = partial(move_contrast, surface, parts, level, grid)
        self.reference = parts.amounts(grid)[0]

    def difference(self, amounts: Array) -> Array:
        """From the reference to each of the (count, parts) amounts: (count, draws)."""
        return self._compared.compare(self._contrast(amounts))[self._component].T

    def level(self, amounts: Array) -> Array:
        found = self._contrast(amounts)
        return (found.baseline + found.difference)[self._component].T

    def _contrast(self, amounts: Array) -> Contrast:
        return self._run(lambda start: amounts[:, None] - start, len(amounts), self._compared)


def _warn_of_impossible_moves(keys: pd.DataFrame, feasible: Array, total: float) -> None:
    if (feasible < 1).any():
        worst = ", ".join(f"{name}={value}" for name, value in keys.iloc[feasible.argmin()].items())
        warn(
            f"{(feasible < 1).sum():,} of {len(keys):,} moves would use up a part for some or all "
            f"references (worst: {worst}). Estimates cover those who can make the move, whose "
            "share is in the 'feasible' column, and are NaN where nobody can. Amounts are out of "
            f"a total of {total:g}.",
            FeasibilityWarning,
        )
