"""A model together with its data, as arrays."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import FormulaError
from multilevelcoda_pymc.families.family import Scale
from multilevelcoda_pymc.families.registry import check_outcome
from multilevelcoda_pymc.formula.design import Design, labels_of
from multilevelcoda_pymc.formula.identification import (
    FreeColumns,
    free_columns,
    origin_matrix,
)
from multilevelcoda_pymc.formula.matrices import Matrices, matrices
from multilevelcoda_pymc.formula.origins import typical_weights
from multilevelcoda_pymc.formula.response import Outcome, read_outcome
from multilevelcoda_pymc.formula.surveys import level_weights
from multilevelcoda_pymc.formula.variables import columns_of
from multilevelcoda_pymc.model.layout import Block, Layout
from multilevelcoda_pymc.model.scales import outcome_scales


@dataclass(frozen=True)
class PredictorData:
    """One predictor's matrices, and the sizes that its priors are scaled to."""

    matrices: Matrices
    clusters: list[pd.Categorical]
    free: FreeColumns
    scales: list[Scale]  # per outcome
    typical: Array  # the rows' weights, lowered for outliers among the covariates
    reportings: list[Array]  # per grouping, from its fitted effects to the reported ones
    level_weights: list[Array]  # per grouping, each level's survey weight

    def free_z(self, grouping: int) -> Array:
        """A grouping's columns as they are fitted: centred, and with shares constrained."""
        return self.reportings[grouping].T @ self.matrices.z[grouping]

    def spreads(self, grouping: int) -> Array:
        """Raising a group's normal density to its weight divides its variance by that."""
        return 1 / np.sqrt(self.level_weights[grouping])

    def fitted_z(self, grouping: int) -> Array:
        """`free_z`, as it multiplies effects that share one covariance."""
        return self.free_z(grouping) * self.spreads(grouping)[self.clusters[grouping].codes]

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
    def is_quadratic(self) -> bool:
        """Whether the log-likelihood is a quadratic in η."""
        layout = self.layout
        plain = layout.link.name == "identity" and not self.outcome.censoring.any()
        return layout.family.is_normal and plain and len(self.predictors) == 1

    @property
    def is_integrated(self) -> bool:
        """Whether the likelihood is normal with at most one grouping factor to integrate out."""
        return self.is_quadratic and len(self.predictors[0].clusters) <= 1

    def normal_response(self) -> Array:
        """What a normal model explains: the outcomes or their coordinates, less any offset."""
        values = self.layout.family.pilot(self.outcome, self.layout.design.response)
        return values - self.predictors[0].matrices.offset

    def with_design(self, design: Design) -> "Problem":
        """The same rows and columns, with this design's centres."""
        predictors = [
            replace(
                data,
                free=replace(data.free, centring=origin_matrix(predictor, len(data.free.labels))),
                reportings=[grouping.reporting() for grouping in predictor.groupings],
            )
            for data, predictor in zip(self.predictors, design.predictors, strict=True)
        ]
        return Problem(replace(self.layout, design=design), self.rows, self.outcome, predictors)

    def restricted(self, kept: Array) -> "Problem":
        """The same model, with the same centring, on some of the rows."""
        rows = self.rows[kept]
        design = self.layout.design
        outcome = read_outcome(design.response, rows)
        predictors = []
        for data, predictor in zip(self.predictors, design.predictors, strict=True):
            ids = [clusters(rows, grouping.ids) for grouping in predictor.groupings]
            predictors.append(
                replace(
                    data,
                    matrices=data.matrices.take(kept),
                    clusters=ids,
                    typical=data.typical[kept],
                    level_weights=[level_weights(design, rows, x, outcome.weights) for x in ids],
                )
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
        typical = typical_weights(predictor.all_terms(), columns_of(rows), design, len(rows))
        typical *= outcome.weights
        free = free_columns(predictor, fixed, outcome.weights, typical)
        if index == 0:
            scales = outcome_scales(layout, outcome, free.to_reported.T @ fixed, encoded.offset)
        else:
            parameter = next(p for p in family.parameters if p.name == predictor.parameter)
            scales = [Scale(parameter.link.forward(parameter.typical(predictors[0].scales[0])))]
        ids = [clusters(rows, grouping.ids) for grouping in predictor.groupings]
        reportings = [grouping.reporting() for grouping in predictor.groupings]
        weights = [level_weights(design, rows, levels, outcome.weights) for levels in ids]
        predictors.append(PredictorData(encoded, ids, free, scales, typical, reportings, weights))
    return Problem(layout, rows, outcome, predictors)
