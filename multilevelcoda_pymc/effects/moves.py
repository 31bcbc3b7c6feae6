"""The effects of moves within a composition: the inputs to the engine, and its results labelled."""

from collections.abc import Callable
from functools import partial
from itertools import product
from math import prod
from typing import TypedDict

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.effects.contrasts import Comparison, comparison
from multilevelcoda_pymc.effects.movable import Movable
from multilevelcoda_pymc.effects.question import Question
from multilevelcoda_pymc.effects.subgroups import Subgroup, subgroups
from multilevelcoda_pymc.effects.supported_region import support_test
from multilevelcoda_pymc.errors import Error, FeasibilityWarning, check_choice, warn
from multilevelcoda_pymc.prediction.counterfactual import Contrast, Moved, contrast
from multilevelcoda_pymc.prediction.estimates import check_size, crossed, same_keys
from multilevelcoda_pymc.prediction.grids import At, Grid, scenarios
from multilevelcoda_pymc.prediction.risks import SINCE_ENTRY, standardised_over
from multilevelcoda_pymc.prediction.surface import Surface

# Reference compositions, (rows, parts), to what some of the moves add, (moves, rows or 1, parts).
type Steps = Callable[[Array, slice], Array]
type _Test = Callable[[Columns], Array]
_VALUES_AT_ONCE = 2**22


class _Found(TypedDict):
    """The fields of an `Estimates`."""

    keys: pd.DataFrame
    values: Array
    chains: int
    quantity: str
    null: float
    extra: dict[str, Array]
    time_name: str


def effects(
    surface: Surface,
    parts: Movable,
    moves: pd.DataFrame,
    steps: Steps,
    question: Question,
    compare: Callable[[Surface], Comparison],
    with_support: bool = False,
) -> _Found:
    """The fields of an `Estimates`, by level, subgroup, scenario, move and component."""
    compared = compare(surface)
    # A sample's own rows differ between imputations, and one reference for everyone does not.
    versions = surface.imputations() if question.is_by_cluster else []
    pairs = [(own, compare(own)) for own in versions] or [(surface, compared)]
    each = [_evaluated(own, parts, moves, steps, question, how, with_support) for own, how in pairs]
    keys = same_keys([own[0] for own in each])
    values = np.hstack([own[1] for own in each]) if versions else each[0][1]
    feasible, supported = np.mean([own[2] for own in each], axis=0)
    _warn_of_impossible_moves(keys, feasible, parts.total)
    extra = {"feasible": feasible, "supported": supported}
    if question.pools_references:
        extra["reference"] = np.full(len(keys), "pooled")
    return {
        "keys": keys,
        "values": values,
        "chains": surface.chains,
        "quantity": compared.quantity,
        "null": compared.null,
        "extra": extra,
        "time_name": SINCE_ENTRY if compared.measure.times else "",
    }


def _evaluated(
    surface: Surface,
    parts: Movable,
    moves: pd.DataFrame,
    steps: Steps,
    question: Question,
    compared: Comparison,
    with_support: bool,
) -> tuple[pd.DataFrame, Array, Array]:
    """The keys, their draws, and the shares that are feasible and supported."""
    surface = standardised_over(surface, compared.measure.times, question.at)
    levels = parts.chosen_levels(question.level)
    settings = scenarios(surface, question.at)
    groups = subgroups(surface, question.by, settings[0])
    components = compared.measure.components
    shape = (len(levels), len(groups), len(settings), len(moves), len(components) or 1)
    check_size(prod(shape) * surface.count, "Ask for fewer moves or covariate values at a time.")
    labels = pd.DataFrame([group.labels for group in groups])
    keys = crossed(
        {"level": levels}, labels, pd.DataFrame(settings), moves, compared.measure.keys()
    )
    values = np.empty((*shape, surface.count))
    feasible, supported = np.empty((2, *shape))
    spans = list(blocks(len(moves), shape[-1] * surface.count, _VALUES_AT_ONCE))
    integrate = question.group_effects == "integrate"
    for i, level in enumerate(levels):
        grids = [question.grid(parts, level, group) for group in groups]
        inside = _support(surface, parts, level, question, grids[0]) if with_support else None
        for (j, grid), (k, setting), span in product(enumerate(grids), enumerate(settings), spans):
            found = move_contrast(
                surface,
                parts,
                level,
                grid.fixing(setting),
                lambda start, span=span: steps(start, span),  # type: ignore[misc]
                span.stop - span.start,
                compared,
                integrate,
                inside,
            )
            values[i, j, k, span] = compared.compare(found).transpose(2, 0, 1)
            feasible[i, j, k, span] = found.feasible[:, None]
            supported[i, j, k, span] = found.supported[:, None]
    return keys, values.reshape(len(keys), -1), np.array([feasible.ravel(), supported.ravel()])


def move_contrast(
    surface: Surface,
    parts: Movable,
    level: str,
    grid: Grid,
    steps: Callable[[Array], Array],
    count: int,
    compared: Comparison,
    integrate: bool = False,
    inside: _Test | None = None,
) -> Contrast:
    """Run the engine on `count` moves at one level."""

    def change(rows: Grid) -> Moved:
        start = parts.amounts(rows)
        columns, possible = parts.moved(rows, level, start, steps(start))
        return Moved(columns, possible, inside({**rows.columns, **columns}) if inside else True)

    return contrast(
        surface, grid, change, count, compared.measure, integrate, compared.needs_baseline
    )


def _support(surface: Surface, parts: Movable, level: str, question: Question, grid: Grid) -> _Test:
    def test(own: str) -> _Test:
        is_known = own == level and question.is_grand_mean
        centre = grid if is_known else Question().grid(parts, own, Subgroup(surface))
        return support_test(surface, parts, own, centre)

    outermost = parts.recipe.levels[:1] if parts.recipe else ()
    # An ordinary departure from a usual day that nobody has is outside the data too.
    if not isinstance(question.ref, str) and outermost and level not in (*outermost, "aggregate"):
        start = test(outermost[0])(grid.columns).all()
        moved = test(level)
        return lambda columns: moved(columns) & start
    return test(level)


class ResponseAt:
    """The expected outcome at any composition, with everything else at the grand mean."""

    def __init__(
        self,
        surface: Surface,
        parts: Movable,
        level: str,
        outcome: str | None = None,
        at: At = None,
        standardize: bool = False,
    ) -> None:
        setting, *others = scenarios(surface, at)
        if others:
            raise Error("Give at= one value for each covariate here.")
        grid = Question(at=at).grid(parts, level, Subgroup(surface)).fixing(setting)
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
