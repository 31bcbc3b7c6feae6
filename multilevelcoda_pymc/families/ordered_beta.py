"""The ordered beta distribution (Kubinec 2023), for shares that may be exactly 0 or 1.

One linear predictor moves the chances of 0 and of 1, as in an ordinal model with two thresholds,
and the mean of the values between.
"""

import numpy as np
import pytensor.tensor as pt
from scipy import special

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.continuous import BETA, beta_draws
from multilevelcoda_pymc.families.family import Family, Given, Parameter, Support
from multilevelcoda_pymc.graphs import Tensor
from multilevelcoda_pymc.priors.specs import prior


def _log_density(y: Tensor, p: Given) -> Tensor:
    lower = p.threshold[0]
    upper = p.threshold[1]
    above_zero = -pt.softplus(lower - p.eta)
    below_one = -pt.softplus(p.eta - upper)
    is_between = y * (1 - y) > 0
    between = above_zero + below_one + pt.log(-pt.expm1(lower - upper))
    between += BETA.logp(pt.switch(is_between, y, 0.5), p)
    ends = pt.switch(y > 0, below_one + p.eta - upper, above_zero + lower - p.eta)
    return pt.switch(is_between, between, ends)


def _mean(p: Given) -> Array:
    above_zero, one = special.expit(p.eta - p.threshold)
    return one + (above_zero - one) * p.mu


def _random(rng: np.random.Generator, p: Given) -> Array:
    passed = (p.eta + rng.logistic(size=p.eta.shape) > p.threshold).sum(0)
    return np.where(passed == 1, beta_draws(rng, p), passed / 2)


ORDERED_BETA = Family(
    "ordered_beta",
    links=("logit",),
    parameters=(
        *BETA.parameters,
        Parameter(
            "threshold",
            lambda scale: prior("Normal", mu=scale.center, sigma=5),
            domain="ordered",
            labels=lambda _: ("0|between", "between|1"),
        ),
    ),
    support=Support("from 0 to 1", lambda y: (y >= 0) & (y <= 1)),
    mean=_mean,
    log_density=_log_density,
    random=_random,
    atoms=(0.0, 1.0),
)
