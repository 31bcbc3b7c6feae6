"""Freezing into a design the centres at which its priors apply."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace as changed

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.formula.design import UNCORRELATED, Design, Grouping, Predictor
from multilevelcoda_pymc.formula.encodings import as_matrix
from multilevelcoda_pymc.formula.identification import constrained, triangular_factor
from multilevelcoda_pymc.formula.origins import centring
from multilevelcoda_pymc.model.default_priors import coefficient_slots
from multilevelcoda_pymc.model.problem import Problem


def centred(problem: Problem, own_priors: Collection[str] = ()) -> Problem:
    """The same model, with every column fitted at its centre.

    A slope in `own_priors` is left as written, and such an intercept is at the columns' means.
    """
    design = problem.layout.design
    predictors = tuple(
        _predictor(problem, index, own_priors) for index in range(len(design.predictors))
    )
    return problem.with_design(changed(design, predictors=predictors))


def _predictor(problem: Problem, index: int, own_priors: Collection[str]) -> Predictor:
    layout = problem.layout
    predictor = layout.design.predictors[index]
    data = problem.predictors[index]
    free = data.free
    is_own = [slot.name in own_priors for slot in coefficient_slots(problem, index)]
    if layout.has_thresholds(index):
        is_own.insert(0, "threshold" in own_priors)
    own = np.reshape(is_own, (len(data.scales), -1)).any(0)
    slopes = {k for k in np.flatnonzero(own).tolist() if free.terms[k].factors}
    matrix = centring(free.typical_root, free.terms, layout.design, slopes)
    if predictor.has_intercept and own[0]:
        matrix[0, 1:] = -free.means[1:] @ matrix[1:, 1:]
    cells = np.argwhere(np.triu(matrix, 1)).tolist()
    groupings = tuple(
        _grouping(grouping, z, data.typical, layout.design)
        for grouping, z in zip(predictor.groupings, data.matrices.z, strict=True)
    )
    origins = tuple((row, column, float(matrix[row, column])) for row, column in cells)
    return changed(predictor, origins=origins, groupings=groupings)


def _grouping(grouping: Grouping, z: Array, weights: Array, design: Design) -> Grouping:
    """Only correlated effects describe the same model from any origin, so only they are centred."""
    if len(z) == 1:
        return grouping
    constraint, terms, labels = constrained(grouping.terms, grouping.has_intercept)
    root = triangular_factor(z, weights / weights.sum()) @ constraint
    sets = np.array(grouping.sets)[np.abs(constraint).argmax(0)]
    matrix = np.eye(len(terms))
    for number in set(sets.tolist()) - {UNCORRELATED}:
        own = np.flatnonzero(sets == number)
        matrix[np.ix_(own, own)] = centring(root[:, own], [terms[k] for k in own], design)
    # Zero is no arbitrary origin for a deviation from the cluster's own mean.
    within = {name for recipe in design.compositions for name in recipe.columns("within")}
    plain = [k for k, label in enumerate(labels) if label in within]
    matrix[:, plain] = np.eye(len(terms))[:, plain]
    to_reported = constraint @ matrix
    is_unchanged = np.array_equal(to_reported, np.eye(len(z)))
    return changed(grouping, to_reported=() if is_unchanged else as_matrix(to_reported))
