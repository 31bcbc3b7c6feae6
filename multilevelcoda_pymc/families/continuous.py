"""Families of one continuous number per row."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.family import (
    POSITIVE,
    Family,
    Given,
    Parameter,
    Support,
)
from multilevelcoda_pymc.families.links import PROBABILITY_LINKS
from multilevelcoda_pymc.graphs import Numbers, Tensor
from multilevelcoda_pymc.priors.specs import half_t, prior

SIGMA = Parameter("sigma", lambda scale: half_t(scale.sd), lambda scale: scale.residual)
PSI = Parameter("psi", lambda _: prior("Beta", alpha=1, beta=1), lambda _: 0.7, "unit")
_MEAN_LINKS = ("log", "identity", "inverse")


def shape_parameter(name: str, typical: float = 1.0) -> Parameter:
    """A shape or precision, which has no units and may span orders of magnitude."""
    return Parameter(
        name, lambda _: prior("LogNormal", mu=np.log(typical), sigma=2.5), lambda _: typical
    )


def _normal(p: Given) -> Numbers:
    return pm.Normal.dist(p.mu, p.sigma)


def _lognormal_mean(p: Given) -> Numbers:
    return np.exp(p.mu + p.sigma**2 / 2)


def _gamma(y: Tensor, shape: Tensor, log_rate: Tensor) -> Tensor:
    return shape * (log_rate + pt.log(y)) - y * pt.exp(log_rate) - pt.gammaln(shape) - pt.log(y)


def _beta(y: Tensor, p: Given) -> Tensor:
    a = p.mu * p.kappa
    b = p.kappa - a
    normaliser = pt.gammaln(p.kappa) - pt.gammaln(a) - pt.gammaln(b)
    return (a - 1) * pt.log(y) + (b - 1) * pt.log1p(-y) + normaliser


def beta_draws(rng: np.random.Generator, p: Given) -> Array:
    """They never round to 0 or 1."""
    shapes = (np.maximum(x * p.kappa, 1e-300) for x in (p.mu, 1 - p.mu))
    return rng.beta(*shapes).clip(1e-300, 1 - 1e-16)


LOGNORMAL = Family(
    "lognormal",
    lambda p: pm.LogNormal.dist(p.mu, p.sigma),
    parameters=(SIGMA,),
    support=POSITIVE,
    mean=_lognormal_mean,
    pilot=lambda outcome, _: np.log(outcome.y),
    models_logs=True,
    log_survival=lambda y, p: pm.logccdf(_normal(p), pt.log(y)),
)
GAMMA = Family(
    "gamma",
    # Off the log link, a new group's mean can fall below zero.
    lambda p: pm.Gamma.dist(p.alpha, p.alpha / pt.maximum(p.mu, 0)),
    links=_MEAN_LINKS,
    parameters=(shape_parameter("alpha", 3),),
    support=POSITIVE,
    log_density=lambda y, p: _gamma(y, p.alpha, pt.log(p.alpha) - pt.log(p.mu)),
    overdispersion=lambda p: 1 / p.alpha,
)
BETA = Family(
    "beta",
    # Under the priors, a mean can round to 0 or 1.
    lambda p: pm.Beta.dist(*(pt.maximum(x * p.kappa, 1e-300) for x in (p.mu, 1 - p.mu))),
    links=PROBABILITY_LINKS,
    parameters=(shape_parameter("kappa", 10),),
    support=Support(
        "strictly between 0 and 1",
        lambda y: (y > 0) & (y < 1),
        "For zeros use family='hurdle_beta', and for ones too 'ordered_beta'.",
    ),
    log_density=_beta,
)
CONTINUOUS = (
    Family(
        "gaussian",
        _normal,
        links=("identity", "log", "inverse"),
        parameters=(SIGMA,),
        log_survival=lambda y, p: pm.logccdf(_normal(p), y),
        random=lambda rng, p: rng.normal(p.mu, p.sigma),
        is_normal=True,
    ),
    Family(
        "t",
        lambda p: pm.StudentT.dist(nu=p.nu, mu=p.mu, sigma=p.sigma),
        links=("identity", "log", "inverse"),
        parameters=(
            SIGMA,
            Parameter("nu", lambda _: prior("Gamma", alpha=2, beta=0.1), lambda _: 10),
        ),
    ),
    LOGNORMAL,
    GAMMA,
    Family(
        "gamma_constant_rate",
        lambda p: pm.Gamma.dist(p.b * p.mu, p.b),
        links=("log",),
        parameters=(
            Parameter(
                "b",
                lambda scale: prior("LogNormal", mu=np.log(3) - scale.center, sigma=2.5),
                lambda scale: 3 * np.exp(-scale.center),
            ),
        ),
        support=POSITIVE,
    ),
    BETA,
)
