"""Mapping a weighted posterior's draws to the covariance that the design implies.

With H the posterior's curvature, P the prior's and J the design variance of the weighted score,
that is H⁻¹(J + P)H⁻¹.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from multilevelcoda_pymc.arrays import (
    Array,
    blocks,
    first_rows,
    group_sums,
    is_constant_within,
    matrix_function,
)
from multilevelcoda_pymc.families.family import PriorSpec
from multilevelcoda_pymc.formula.design import Survey
from multilevelcoda_pymc.formula.surveys import stratum_labels, unit_codes
from multilevelcoda_pymc.inference.survey.curvature import Mode, WeightedPosterior
from multilevelcoda_pymc.inference.survey.unconstrained import Unconstrained
from multilevelcoda_pymc.model.layout import Block
from multilevelcoda_pymc.model.problem import Problem

# A design effect below this is taken for a direction that the units say nothing about.
_UNSPANNED = 0.005


def kept_blocks(problem: Problem) -> list[Block]:
    """The effects that stay among the parameters: smooths, and groups that cross units."""
    survey = problem.layout.design.survey
    assert survey is not None
    units = unit_codes(problem.rows, survey)
    return [
        block
        for block in problem.layout.blocks
        if block.grouping is None
        or not is_constant_within(
            units, problem.predictors[block.predictor].clusters[block.grouping].codes
        )
    ]


def design_adjusted(
    problem: Problem,
    priors: Mapping[str, PriorSpec],
    values: Mapping[str, Array],
    rng: np.random.Generator,
) -> dict[str, Array]:
    """The graph's outputs, adjusted. Effects that the sampler integrated out stay absent."""
    survey = problem.layout.design.survey
    assert survey is not None
    units = unit_codes(problem.rows, survey)
    kept = kept_blocks(problem)
    space = Unconstrained(problem, priors, values, kept)
    posterior = WeightedPosterior(problem, space, units, kept)
    mode = posterior.mode()
    whitener = matrix_function(mode.curvature, lambda x: x**-0.5)
    deviations = np.linalg.solve(posterior.axes @ whitener, (space.draws - posterior.origin).T).T
    centre = np.zeros(len(whitener))
    if _weighs_groups_roughly(problem):
        centre = mode.position
        deviations = _standardised(deviations)
    strata = stratum_labels(problem.rows, survey.strata)[first_rows(units)]
    deviations = _sandwiched(
        deviations,
        design_variance(mode.scores @ whitener, strata, survey),
        whitener @ mode.prior_curvature @ whitener,
        _t_multipliers(survey.degrees_of_freedom, len(deviations), rng),
    )
    positions = centre + deviations @ whitener
    adjusted = {**values, **space.values(posterior.origin + positions @ posterior.axes.T)}
    if posterior.likelihood.blocks and not problem.is_integrated:
        effects = _redrawn(mode, positions, rng)
        for block in posterior.likelihood.blocks:
            shape = values[block.variable].shape
            own, effects = np.split(effects, [shape[1] * shape[2]], axis=1)
            adjusted[block.variable] = own.reshape(shape)
    return adjusted


def design_variance(scores: Array, strata: pd.Categorical, survey: Survey) -> Array:
    """Of the sum of the units' `scores`. A unit with no rows left has a score of zero."""
    sizes = np.array([survey.sizes[label] for label in strata.categories])
    sums = group_sums(scores.T, strata.codes, len(sizes)).T
    # A lone unit has no others in its stratum to differ from.
    grand_mean = scores.sum(0) / sum(survey.sizes.values())
    centres = np.where(sizes[:, None] > 1, sums / sizes[:, None], grand_mean)
    factors = sizes / np.maximum(sizes - 1, 1)
    deviations = scores - centres[strata.codes]
    emptied = sizes - np.bincount(strata.codes, minlength=len(sizes))
    return (
        deviations.T * factors[strata.codes] @ deviations
        + centres.T * (factors * emptied) @ centres
    )


def _weighs_groups_roughly(problem: Problem) -> bool:
    """Sampled effects have their density weighted, which is not their integral's weight."""
    weights = (own for data in problem.predictors for own in data.level_weights)
    return not problem.is_integrated and any(np.ptp(own) > 1e-9 for own in weights)


def _standardised(deviations: Array) -> Array:
    """With a covariance of one, as far as there are draws enough to estimate theirs."""
    count, size = deviations.shape
    doubt = min(1.0, size / count)
    covariance = (1 - doubt) * deviations.T @ deviations / count + doubt * np.eye(size)
    return deviations @ matrix_function(covariance, lambda x: x**-0.5)


def _sandwiched(deviations: Array, design: Array, prior: Array, multipliers: Array) -> Array:
    """All in coordinates where the posterior's curvature is one."""
    data = np.eye(len(prior)) - prior
    variances, directions = np.linalg.eigh(design)
    expected = np.einsum("ik,ij,jk->k", directions, data, directions, optimize=True)
    unspanned = directions[:, variances < np.maximum(_UNSPANNED * expected, 1e-12)]
    outside = unspanned @ unspanned.T
    covariance = design + prior + outside @ data @ outside
    mapped = deviations @ matrix_function(covariance, lambda x: np.sqrt(np.maximum(x, 0)))
    return mapped + (multipliers[:, None] - 1) * (mapped - mapped @ outside)


def _t_multipliers(degrees: int, count: int, rng: np.random.Generator) -> Array:
    """What turns normal draws into t ones. Even quantiles add less noise than random ones."""
    return np.sqrt(degrees / special.chdtri(degrees, (rng.permutation(count) + 0.5) / count))


def _redrawn(mode: Mode, positions: Array, rng: np.random.Generator) -> Array:
    """Group effects given each position, from the normal approximation at the mode."""
    effects = mode.evaluation.effects + (positions - mode.position) @ mode.effect_slopes
    assert mode.evaluation.noise is not None
    for span in blocks(*effects.shape):
        effects[span] += mode.evaluation.noise(rng.standard_normal(effects[span].shape).T).T
    return effects
