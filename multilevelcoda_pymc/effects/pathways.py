"""Following an exposure through a model's equations, for some of the draws and all the rows.

A mediator is shifted by what its equation says, and keeps each row's own residual; or is at its
mean; or is drawn. Group effects are new ones, in opposite pairs with exact second moments.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from multilevelcoda_pymc.arrays import Array, matrix_function
from multilevelcoda_pymc.columns.expressions import Column, numeric
from multilevelcoda_pymc.columns.inverses import untransformed
from multilevelcoda_pymc.data.occasions import series_codes
from multilevelcoda_pymc.effects.exposures import level_columns
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.matrices import stacked
from multilevelcoda_pymc.prediction.measures import measure_of
from multilevelcoda_pymc.prediction.surface import PredictorDraws, Surface

SHIFTED = "shifted"
AVERAGED = "averaged"
DRAWN = "drawn"

type Columns = dict[str, Column]


@dataclass(frozen=True)
class Stage:
    equation: Equation
    surface: Surface
    treatment: str = SHIFTED  # as a mediator

    def for_draws(self, draws: slice) -> "Stage":
        predictors = [
            replace(
                own,
                coefficients=own.coefficients[:, draws],
                groups=[replace(group, factor=group.factor[draws]) for group in own.groups],
                series=None if own.series is None else own.series[draws],
            )
            for own in self.surface.predictors
        ]
        parameters = {name: x[..., draws, :] for name, x in self.surface.parameters.items()}
        surface = replace(self.surface, predictors=predictors, parameters=parameters)
        return replace(self, surface=surface)


class Population:
    """One pass's standard normals for each grouping and series, (normals, rows); or none.

    The rows of one of the `units` share theirs.
    """

    def __init__(
        self, stages: Sequence[Stage], weights: Array, units: Array, number: int | None
    ) -> None:
        self.number = number
        sizes: dict[object, int] = {}
        for stage in stages if number is not None else ():
            for predictor in stage.surface.predictors:
                sizes |= {group.stream: group.normals for group in predictor.groups}
                if predictor.series is not None:
                    sizes[predictor.outcomes] = len(predictor.outcomes)
        pair, is_second = divmod(number or 0, 2)
        shares = np.bincount(units, weights)
        normals = np.random.default_rng(pair).standard_normal((sum(sizes.values()), len(shares)))
        if 0 < len(normals) < (shares > 0).sum():
            normals = matrix_function(normals * shares @ normals.T, lambda x: x**-0.5) @ normals
        ends = np.cumsum(list(sizes.values()), dtype=int)
        pieces = np.split((-1) ** is_second * normals[:, units], ends)
        self._normals = dict(zip(sizes, pieces, strict=False))
        self._rows = len(weights)

    def eta(self, predictor: PredictorDraws, columns: Columns) -> Array:
        """(outcomes, draws, rows), from columns that may have an axis of draws."""
        encoded = predictor.encode(columns)
        plain = [k for k, x in enumerate(encoded.x) if np.ndim(x) < 2]
        eta = predictor.coefficients[..., plain] @ stacked(
            [encoded.x[k] for k in plain], (self._rows,)
        )
        eta += encoded.offset
        for k in (k for k in range(len(encoded.x)) if k not in plain):
            eta += predictor.coefficients[..., k, None] * encoded.x[k]
        if self.number is None:
            return eta
        for group, z in zip(predictor.groups, encoded.z, strict=True):
            effects = group.scaled(self._normals[group.stream]).reshape(
                eta.shape[1], len(eta), len(z), -1
            )
            for k, column in enumerate(z):
                eta += effects[:, :, k].swapaxes(0, 1) * column
        if predictor.series is not None:
            eta += predictor.series[:, None] * self._normals[predictor.outcomes][:, None]
        return eta

    def etas(self, stage: Stage, columns: Columns) -> list[Array]:
        return [self.eta(predictor, columns) for predictor in stage.surface.predictors]


class Pathways:
    """`observed` are the rows' columns."""

    def __init__(self, rows: pd.DataFrame, observed: Columns, ids: tuple[str, ...]) -> None:
        self.observed = observed
        self._ids = ids
        self.size = len(rows)
        self._codes = [series_codes(rows, ids[: depth + 1]) for depth in range(len(ids))]
        self._means = [
            sparse.csr_array((1 / np.bincount(own)[own], (own, np.arange(len(own)))))
            for own in self._codes
        ]

    def mediators(
        self,
        stages: Sequence[Stage],
        exposure: Columns,
        depth: int,
        population: Population,
        seed: int,
    ) -> Columns:
        """The columns that hold the mediators under an exposure."""
        changed: Columns = {}
        for number, stage in enumerate(stages):
            columns = self.observed | exposure | changed
            if stage.treatment != SHIFTED:
                rng = np.random.default_rng([seed, number, population.number or 0])
                changed |= self._drawn(stage, population.etas(stage, columns), depth, rng)
            elif exposure or changed:
                main = stage.surface.predictors[0]
                shift = population.eta(main, columns) - population.eta(main, self.observed)
                changed |= self.shifted(stage, shift, depth)
        return changed

    def shifted(self, stage: Stage, shift: Array, depth: int) -> Columns:
        """The columns after this change in its η."""
        response = stage.equation.response
        changed: Columns = {}
        if recipe := response.composition:
            for k, step in enumerate(shift):
                names = [recipe.columns(level)[k] for level in recipe.levels]
                changed |= self._routed(recipe.columns("aggregate")[k], names, step, depth)
            return changed
        for node, step in zip(response.values, shift, strict=True):
            raw, undo = untransformed(node)
            if raw.kind != "name":
                raise Error(
                    f"The mediator {node} cannot be turned back into one column. Compute it first."
                )
            step = undo(numeric(node, self.observed) + step) - self.observed[raw.text]
            changed |= self._routed(raw.text, level_columns(raw.text, self._ids), step, depth)
        return changed

    def _drawn(
        self, stage: Stage, etas: list[Array], depth: int, rng: np.random.Generator
    ) -> Columns:
        response = stage.equation.response
        node, undo = untransformed(response.values[0])
        if node.kind != "name" or response.is_censored:
            raise Error(
                f"The mediator {response.name} must be one plain column, with no censoring."
            )
        p = stage.surface.values(etas)
        p.trials = numeric(response.trials, self.observed) if response.trials else None
        if stage.treatment == AVERAGED:
            values = measure_of(stage.surface, "response").compute(etas)[0] * (
                1 if p.trials is None else p.trials
            )
        else:
            values = undo(stage.equation.family.draw(rng, p)[0])
        if isinstance(self.observed[node.text], pd.Categorical):
            codes = values.astype(int).ravel()
            return {
                node.text: pd.Categorical.from_codes(codes, response.categories).reshape(
                    values.shape
                )
            }
        if response.categories:
            values = np.array(response.categories, dtype=float)[values.astype(int)]
        step = values - self.observed[node.text]
        return self._routed(node.text, level_columns(node.text, self._ids), step, depth) | {
            node.text: values
        }

    def _routed(self, whole: str, levels: list[str], step: Array, depth: int) -> Columns:
        """A change that lasts for whole clusters moves their means, and no outer ones."""
        steps = {whole: step}
        above = np.zeros(())
        for k in range(depth, len(levels) - 1):
            means = (self._means[k] @ step.T).T[:, self._codes[k]]
            steps[levels[k]] = means - above
            above = means
        steps |= dict.fromkeys(levels[-1:], step - above)
        return {
            name: self.observed[name] + own for name, own in steps.items() if name in self.observed
        }
