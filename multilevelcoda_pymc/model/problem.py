"""A model together with its data, as arrays."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import DataError, FormulaError
from multilevelcoda_pymc.families.family import Scale
from multilevelcoda_pymc.families.links import PROBABILITY_LINKS
from multilevelcoda_pymc.families.registry import check_outcome, check_variation
from multilevelcoda_pymc.formula.design import Response, labels_of
from multilevelcoda_pymc.formula.identification import FreeColumns, free_columns, triangular_factor
from multilevelcoda_pymc.formula.matrices import Matrices, matrices
from multilevelcoda_pymc.formula.response import Outcome, read_outcome
from multilevelcoda_pymc.model.layout import Block, Layout


@dataclass(frozen=True)
class PredictorData:
    """One predictor's matrices, and the sizes that its priors are scaled to."""

    matrices: Matrices
    clusters: list[pd.Categorical]
    free: FreeColumns
    scales: list[Scale]  # per outcome
    spreads: list[Array]  # per grouping, what each level's effects are multiplied by

    def fitted_z(self, grouping: int) -> Array:
        """A grouping's columns, as they multiply effects that share one covariance."""
        return self.matrices.z[grouping] * self.spreads[grouping][self.clusters[grouping].codes]

    def fitted_columns(self) -> Array:
        """The free fixed columns, then the smooths'."""
        x, fixed = self.matrices.x, len(self.free.to_reported)
        return np.vstack([self.free.to_reported.T @ x[:fixed], x[fixed:]])

    def level_count(self, block: Block) -> int:
        if block.columns:
            return block.columns.stop - block.columns.start
        return len(self.clusters[block.grouping or 0].categories)


@dataclass(frozen=True)
class Problem:
    """Everything that the graph is built from, apart from the priors."""

    layout: Layout
    rows: pd.DataFrame
    outcome: Outcome
    predictors: list[PredictorData]

    @property
    def is_integrated(self) -> bool:
        """Whether the likelihood is normal with at most one grouping factor to integrate out."""
        layout = self.layout
        plain = layout.link.name == "identity" and not self.outcome.censoring.any()
        single = len(self.predictors) == 1 and len(self.predictors[0].clusters) <= 1
        return layout.family.is_normal and plain and single

    def normal_response(self) -> Array:
        """What a normal model explains: the outcomes or their coordinates, less any offset."""
        values = self.layout.family.pilot(self.outcome, self.layout.design.response)
        return values - self.predictors[0].matrices.offset

    def restricted(self, kept: Array) -> "Problem":
        """The same model, with the same centring, on some of the rows."""
        rows, design = self.rows[kept], self.layout.design
        outcome, predictors = read_outcome(design.response, rows), []
        for data, predictor in zip(self.predictors, design.predictors, strict=True):
            ids = [clusters(rows, grouping.ids) for grouping in predictor.groupings]
            spreads = [_group_spreads(levels, outcome, design.response) for levels in ids]
            predictors.append(
                replace(data, matrices=data.matrices.take(kept), clusters=ids, spreads=spreads)
            )
        return Problem(self.layout, rows, outcome, predictors)


def pose(layout: Layout, rows: pd.DataFrame) -> Problem:
    """Encode the rows, and check that they can determine the model."""
    design, family = layout.design, layout.family
    outcome = read_outcome(design.response, rows)
    check_outcome(family, design.response, outcome, rows)
    predictors: list[PredictorData] = []
    for index, predictor in enumerate(design.predictors):
        if not predictor.terms or (layout.has_thresholds(index) and not predictor.has_intercept):
            raise FormulaError("This formula needs its intercept. Remove the '0 +' or '- 1'.")
        encoded = matrices(predictor, rows)
        fixed = encoded.x[: len(labels_of(predictor.terms))]
        free = free_columns(predictor, fixed, outcome.weights)
        if index == 0:
            scales = _scales(layout, outcome, free.to_reported.T @ fixed, encoded.offset)
        else:
            parameter = next(p for p in family.parameters if p.name == predictor.parameter)
            scales = [Scale(parameter.link.forward(parameter.typical(predictors[0].scales[0])))]
        ids = [clusters(rows, grouping.ids) for grouping in predictor.groupings]
        for grouping, levels in zip(predictor.groupings, ids, strict=True):
            _check_levels(grouping.name, levels, outcome, layout)
        spreads = [_group_spreads(levels, outcome, design.response) for levels in ids]
        predictors.append(PredictorData(encoded, ids, free, scales, spreads))
    return Problem(layout, rows, outcome, predictors)


def _check_levels(name: str, ids: pd.Categorical, outcome: Outcome, layout: Layout) -> None:
    count, response = len(ids.categories), layout.design.response
    if count < 2:
        raise DataError(f"{name} has only one level in the rows used. Remove its group term.")
    if count == outcome.weights.sum().round() and layout.family.is_normal:
        raise DataError(
            f"Every level of {name} has one row, so its effects cannot be told from the residuals. "
            "Remove its group term, or group by a column whose values repeat."
        )
    y = outcome.y / np.nansum(outcome.y, axis=0) if response.composition else outcome.y
    # A few repeats of a count can agree by chance.
    repeats = len(ids) - count >= (20 if layout.family.is_discrete else 1)
    if repeats and np.allclose(y, y[:, first_rows(ids.codes)[ids.codes]], rtol=1e-12, atol=0):
        raise DataError(
            f"{response.name} never changes within a level of {name}, so the repeated rows add "
            f"nothing. Keep one row per {name}, and remove its group term."
        )


def _group_spreads(ids: pd.Categorical, outcome: Outcome, response: Response) -> Array:
    """A survey weight must also weigh its group's effects, or it would barely move the intercept.

    Raising their normal density to the group's mean weight divides their variance by it.
    """
    if not response.weights or response.frequency_weights:
        return np.ones(len(ids.categories))
    weights = np.bincount(ids.codes, outcome.weights) / np.bincount(ids.codes)
    return np.sqrt(weights.mean() / weights)


def _scales(layout: Layout, outcome: Outcome, x: Array, offset: Array) -> list[Scale]:
    family, link, response = layout.family, layout.link, layout.design.response
    check_variation(
        response,
        np.nan_to_num(outcome.y) if not response.composition else family.pilot(outcome, response),
    )
    values, weights = family.pilot(outcome, response), outcome.weights / outcome.weights.sum()
    if family.outcome == "ordinal":
        return [Scale()]
    means, shift = values @ weights, offset @ weights
    if link.name in (*PROBABILITY_LINKS, "softmax"):
        return [Scale(center - shift) for center in link.forward(np.clip(means, 1e-9, 1 - 1e-9))]
    if link.name != "identity":
        if means[0] <= 0:
            raise DataError(f"The {link.name} link needs {response.name} to average above zero.")
        if link.name == "inverse":
            return [
                Scale(1 / means[0] - shift, 1 / means[0], float(values.std()), float(values.std()))
            ]
        center = np.log(means[0] / (np.exp(offset - shift) @ weights)) - shift
        return [Scale(center, 1.0, float(values.std()), float(values.std()))]
    values = values - offset
    spreads = np.sqrt((values - (means - shift)[:, None]) ** 2 @ weights)
    factor = triangular_factor(np.vstack([x, values]), weights)
    residuals = np.linalg.norm(factor[len(x) :, len(x) :], axis=0)
    if family.is_normal and (residuals <= 1e-10 * spreads).any():
        raise DataError(
            f"The predictors determine {response.name} exactly, which leaves no residual to "
            "model. Remove the predictor that it was computed from, or add rows."
        )
    if response.composition:  # One scale for all coordinates, so that no partition is favoured.
        spreads, residuals = (np.full(len(s), np.sqrt(np.mean(s**2))) for s in (spreads, residuals))
    return [
        Scale(mean - shift, spread, spread, max(residual, 1e-10 * spread))
        for mean, spread, residual in zip(means, spreads, residuals, strict=True)
    ]
