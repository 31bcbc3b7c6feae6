"""Mapping a weighted posterior's draws to the covariance that the design implies.

With H the posterior's curvature, P the prior's and J the design variance of the weighted score,
that is H⁻¹(J + P)H⁻¹.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy import linalg, special

from multilevelcoda_pymc.arrays import (
    Array,
    blocks,
    first_rows,
    group_sums,
    is_constant_within,
    matrix_function,
)
from multilevelcoda_pymc.backends.native import with_group_effects
from multilevelcoda_pymc.fitting.survey.curvature import Mode, WeightedPosterior
from multilevelcoda_pymc.fitting.survey.unconstrained import Unconstrained
from multilevelcoda_pymc.model.design import Survey
from multilevelcoda_pymc.model.encoded import Block, EncodedEquation
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.surveys import stratum_labels, unit_codes
from multilevelcoda_pymc.model.variables import posterior_dataset, restored

# A design effect below this is taken for a direction that the units say nothing about.
_UNSPANNED = 0.005


def design_adjusted(model: Model, sampled: xr.Dataset, seed: int) -> xr.Dataset:
    """Effects that were integrated out stay absent, unless they cross the sampling units."""
    survey = model.design.survey
    assert survey is not None
    units = unit_codes(model.rows, survey)
    # Smooths, and groups that cross units, stay among the parameters.
    kept = [b for b in model.blocks if b.ids is None or not is_constant_within(units, b.codes)]
    redrawn = [b for b in model.blocks if b not in kept and b.term.variable in sampled]
    if any(block.term.variable not in sampled for block in kept):
        sampled = with_group_effects(model, sampled, seed)
    values = restored(model, sampled, kept)
    rng = np.random.default_rng([seed, 0, 1])  # Apart from the group effects' streams.

    # Competing causes share no parameter, but their scores come from the same units.
    parts = [_Whitened(model, own, values, units, kept, redrawn) for own in model.encoded]
    strata = stratum_labels(model.rows, survey.strata)[first_rows(units)]
    deviations = _sandwiched(
        np.hstack([own.deviations for own in parts]),
        design_variance(np.hstack([own.scores for own in parts]), strata, survey),
        linalg.block_diag(*(own.prior_curvature for own in parts)),
        _t_multipliers(survey.degrees_of_freedom, len(parts[0].deviations), rng),
    )
    ends = np.cumsum([len(own.prior_curvature) for own in parts])
    for own, moved in zip(parts, np.split(deviations, ends, axis=1), strict=False):
        values |= own.values(moved, rng)
    return posterior_dataset(model, values, sampled.sizes["chain"])


class _Whitened:
    """One equation's draws, scores and prior, in coordinates where its curvature is one."""

    def __init__(
        self,
        model: Model,
        encoded: EncodedEquation,
        values: Mapping[str, Array],
        units: Array,
        kept: Sequence[Block],
        redrawn: Sequence[Block],
    ) -> None:
        design = replace(model.design, equations=(encoded.equation,))
        model = Model(replace(model.spec, design=design), model.rows, [encoded])
        kept = [block for block in kept if block in model.blocks]
        self._redrawn = [block for block in redrawn if block in model.blocks]
        space = Unconstrained(model, values, kept)
        self._posterior = posterior = WeightedPosterior(model, space, units, kept)
        self._mode = mode = posterior.mode()
        self._whitener = whitener = matrix_function(mode.curvature, lambda x: x**-0.5)
        self.scores = mode.scores @ whitener
        self.prior_curvature = whitener @ mode.prior_curvature @ whitener
        self.deviations = np.linalg.solve(
            posterior.axes @ whitener, (space.draws - posterior.origin).T
        ).T
        self._centre = np.zeros(len(whitener))
        # Sampled effects have their density weighted, which is not their integral's weight.
        if any(np.ptp(block.weights) > 1e-9 for block in self._redrawn):
            self._centre = mode.position
            self.deviations = _standardised(self.deviations)

    def values(self, deviations: Array, rng: np.random.Generator) -> dict[str, Array]:
        posterior = self._posterior
        positions = self._centre + deviations @ self._whitener
        found = posterior.space.values(posterior.origin + positions @ posterior.axes.T)
        if self._redrawn:
            effects = _redrawn(self._mode, positions, rng)
            for block in posterior.likelihood.blocks:
                own, effects = np.split(effects, [block.term.size * block.levels], axis=1)
                found[block.term.variable] = own.reshape(-1, block.term.size, block.levels)
        return found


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
