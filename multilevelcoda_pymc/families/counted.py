"""Compositions of counts. Each row's sum is its trials, and η gives the chances of the parts."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.continuous import shape_parameter
from multilevelcoda_pymc.families.counts import log_rising
from multilevelcoda_pymc.families.family import COUNT, Family, Given
from multilevelcoda_pymc.families.latent_counts import log_marginal
from multilevelcoda_pymc.families.links import log_softmax
from multilevelcoda_pymc.families.many_parts import noisy_logs, of_low_rank
from multilevelcoda_pymc.families.multivariate import (
    LOGISTIC_NORMAL,
    centred_logs,
    dirichlet_shapes,
    of_compositions,
    pilot_with_zeros,
)
from multilevelcoda_pymc.families.sgb import log_gamma_draws
from multilevelcoda_pymc.graphs import Tensor
from multilevelcoda_pymc.simplex.operations import close_logs

_COUNTS = replace(
    COUNT,
    remedy="Give the counts themselves. For shares or amounts, use family='hurdle_dirichlet'.",
)


def _orderings(y: Tensor) -> Tensor:
    return pt.gammaln(y.sum(0) + 1) - pt.gammaln(y + 1).sum(0)


def _multinomial(y: Tensor, p: Given) -> Tensor:
    return (y * log_softmax(centred_logs(p.mu, p))).sum(0) + _orderings(y)


def _dirichlet_multinomial(y: Tensor, p: Given) -> Tensor:
    each = log_rising(dirichlet_shapes(p), y).sum(0)
    return each - log_rising(p.kappa, y.sum(0)) + _orderings(y)


def _counts(rng: np.random.Generator, logs: Array, p: Given) -> Array:
    chances = np.moveaxis(close_logs(logs, axis=0), 0, -1)
    return np.moveaxis(rng.multinomial(p.trials.astype(int), chances), -1, 0)


def _mixed_counts(rng: np.random.Generator, p: Given) -> Array:
    shapes = np.maximum(dirichlet_shapes(p), 1e-300)
    return _counts(rng, log_gamma_draws(rng, shapes, shapes.shape), p)


_MULTINOMIAL = replace(
    of_compositions(Family("multinomial")),
    distribution=lambda p: pm.Multinomial.dist(
        p.trials.astype(int), pt.exp(log_softmax(centred_logs(p.mu, p))).T
    ),
    support=_COUNTS,
    pilot=pilot_with_zeros,
    log_density=_multinomial,
    random=lambda rng, p: _counts(rng, centred_logs(p.mu, p), p),
    mean_name="arithmetic mean",
)
_LOGISTIC_NORMAL = replace(
    _MULTINOMIAL,
    name="logistic_normal_multinomial",
    parameters=LOGISTIC_NORMAL.parameters,
    random=lambda rng, p: _counts(rng, noisy_logs(rng, p), p),
    residuals=LOGISTIC_NORMAL.residuals,
    log_marginal=log_marginal,
    description="multinomial, with normal residuals of the log-ratios of each row's chances",
)
LOW_RANK_COUNTS = of_low_rank(_LOGISTIC_NORMAL)
COUNTED = (
    _MULTINOMIAL,
    replace(
        _MULTINOMIAL,
        name="dirichlet_multinomial",
        distribution=lambda p: pm.DirichletMultinomial.dist(
            p.trials.astype(int), dirichlet_shapes(p).T
        ),
        parameters=(shape_parameter("kappa", 30),),
        log_density=_dirichlet_multinomial,
        random=_mixed_counts,
    ),
    _LOGISTIC_NORMAL,
)
