"""Families of one continuous number per row."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.families.family import (
    NON_NEGATIVE,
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


def _log_of_positives(outcome: Outcome, _: Response) -> Array:
    logs = np.log(np.where(outcome.y > 0, outcome.y, np.nan))
    return np.where(np.isnan(logs), np.nanmean(logs), logs)


def _hurdle_lognormal(y: Tensor, p: Given) -> Tensor:
    positive = pm.logp(pm.LogNormal.dist(p.mu, p.sigma), pt.switch(y > 0, y, 1.0))
    return pt.switch(y > 0, pt.log(p.psi) + positive, pt.log1p(-p.psi))


def _gamma(y: Tensor, shape: Tensor, log_rate: Tensor) -> Tensor:
    return shape * (log_rate + pt.log(y)) - y * pt.exp(log_rate) - pt.gammaln(shape) - pt.log(y)


def _beta(y: Tensor, p: Given) -> Tensor:
    a = p.mu * p.kappa
    b = p.kappa - a
    normaliser = pt.gammaln(p.kappa) - pt.gammaln(a) - pt.gammaln(b)
    return (a - 1) * pt.log(y) + (b - 1) * pt.log1p(-y) + normaliser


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
    Family(
        "lognormal",
        lambda p: pm.LogNormal.dist(p.mu, p.sigma),
        parameters=(SIGMA,),
        support=POSITIVE,
        mean=_lognormal_mean,
        pilot=_log_of_positives,
        models_logs=True,
        log_survival=lambda y, p: pm.logccdf(_normal(p), pt.log(y)),
    ),
    Family(
        "hurdle_lognormal",
        lambda p: pm.HurdleLogNormal.dist(p.psi, p.mu, p.sigma),
        has_zero_mass=True,
        parameters=(SIGMA, PSI),
        support=NON_NEGATIVE,
        mean=lambda p: p.psi * _lognormal_mean(p),
        pilot=_log_of_positives,
        models_logs=True,
        log_density=_hurdle_lognormal,
        random=lambda rng, p: (rng.random(p.mu.shape) < p.psi) * rng.lognormal(p.mu, p.sigma),
    ),
    Family(
        "gamma",
        # Off the log link, a new group's mean can fall below zero.
        lambda p: pm.Gamma.dist(p.alpha, p.alpha / pt.maximum(p.mu, 0)),
        links=_MEAN_LINKS,
        parameters=(shape_parameter("alpha", 3),),
        support=POSITIVE,
        log_density=lambda y, p: _gamma(y, p.alpha, pt.log(p.alpha) - pt.log(p.mu)),
        overdispersion=lambda p: 1 / p.alpha,
    ),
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
    Family(
        "beta",
        # Under the priors, a mean can round to 0 or 1.
        lambda p: pm.Beta.dist(*(pt.maximum(x * p.kappa, 1e-300) for x in (p.mu, 1 - p.mu))),
        links=PROBABILITY_LINKS,
        parameters=(shape_parameter("kappa", 10),),
        support=Support("strictly between 0 and 1", lambda y: (y > 0) & (y < 1)),
        log_density=_beta,
    ),
)
