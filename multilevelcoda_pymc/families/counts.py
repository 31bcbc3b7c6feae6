"""Binary outcomes and counts.

The log-densities are spelled out so that their gamma functions, which cost more than all the rest,
are evaluated once per distinct count.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.families.continuous import PSI, shape_parameter
from multilevelcoda_pymc.families.family import COUNT, Family, Given, Support
from multilevelcoda_pymc.families.links import PROBABILITY_LINKS
from multilevelcoda_pymc.graphs import Numbers, Tensor, namespace

LARGEST_MEAN = 1e15  # Draws from the priors can exceed what NumPy's generators take.


def _capped(p: Given) -> Tensor:
    return pt.minimum(p.mu, LARGEST_MEAN / 1000)


def _successes(y: Tensor, trials: Tensor | int, p: Given) -> Tensor:
    if p.link.name == "logit":
        return y * p.eta - trials * pt.softplus(p.eta)
    if p.link.name == "probit":
        standard = pm.Normal.dist()
        return y * pm.logcdf(standard, p.eta) + (trials - y) * pm.logcdf(standard, -p.eta)
    if p.link.name == "cloglog":
        # Beyond these bounds it is η or zero to the last digit, and would overflow.
        log_success = pt.log1mexp(-pt.exp(pt.clip(p.eta, -36.0, 4.0))) + pt.minimum(p.eta + 36, 0.0)
        return y * log_success - (trials - y) * pt.exp(pt.minimum(p.eta, 600.0))
    return y * pt.log(p.p) + (trials - y) * pt.log1p(-p.p)


def log_rising(x: Tensor, count: Tensor) -> Tensor:
    """The log of x (x + 1) … (x + count − 1)."""
    return pt.gammaln(x + count) - pt.gammaln(x)


def _beta_shapes(p: Given) -> list[Numbers]:
    """Under the priors, a mean can round to 0 or 1."""
    return [namespace(x).maximum(x * p.kappa, 1e-300) for x in (p.p, 1 - p.p)]


def _beta_binomial(y: Tensor, p: Given) -> Tensor:
    a, b = _beta_shapes(p)
    return log_rising(a, y) + log_rising(b, p.trials - y) - log_rising(p.kappa, p.trials)


def _negative_binomial(y: Tensor, p: Given) -> Tensor:
    return y * (pt.log(p.mu) - pt.log(p.alpha)) - (y + p.alpha) * pt.log1p(p.mu / p.alpha)


def _zero_inflated(family: Family, distribution: Callable[[Given], Tensor]) -> Family:
    """With probability 1 − psi the count is zero whatever `family` would give."""

    def log_density(y: Tensor, p: Given) -> Tensor:
        counted = pt.log(p.psi) + family.logp(y, p)  # The constant term is zero at y = 0.
        return pt.switch(y > 0, counted, pt.log(1 - p.psi + pt.exp(pt.switch(y > 0, 0.0, counted))))

    return replace(
        family,
        name=f"zero_inflated_{family.name}",
        distribution=distribution,
        overdispersion=None,
        parameters=(*family.parameters, PSI),
        mean=lambda p: p.psi * p.mu,
        log_density=log_density,
        random=lambda rng, p: family.draw(rng, p) * (rng.random(p.mu.shape) < p.psi),
    )


_BINOMIAL = Family(
    "binomial",
    lambda p: pm.Binomial.dist(p.trials, p.p),
    parent="p",
    links=(*PROBABILITY_LINKS, "identity"),
    support=COUNT,
    outcome="trials",
    pilot=lambda outcome, _: outcome.y / np.maximum(outcome.trials, 1),  # type: ignore[arg-type]
    log_density=lambda y, p: _successes(y, p.trials, p),
    log_constant=lambda y, p: (
        pt.gammaln(p.trials + 1) - pt.gammaln(y + 1) - pt.gammaln(p.trials - y + 1)
    ),
    random=lambda rng, p: rng.binomial(p.trials.astype(int), p.p.clip(0, 1)),
    mean_name="probability",
)
_BETA_BINOMIAL = replace(
    _BINOMIAL,
    name="beta_binomial",
    distribution=lambda p: pm.BetaBinomial.dist(*_beta_shapes(p), n=p.trials),
    links=PROBABILITY_LINKS,
    parameters=(shape_parameter("kappa", 10),),
    log_density=_beta_binomial,
    random=lambda rng, p: rng.binomial(p.trials.astype(int), rng.beta(*_beta_shapes(p))),
)
_BERNOULLI = Family(
    "bernoulli",
    lambda p: pm.Bernoulli.dist(p.p),
    parent="p",
    links=_BINOMIAL.links,
    support=Support("0 or 1", lambda y: np.isin(y, (0, 1))),
    outcome="binary",
    log_density=lambda y, p: _successes(y, 1, p),
    random=lambda rng, p: rng.random(p.p.shape) < p.p,
    mean_name="probability",
)

POISSON = Family(
    "poisson",
    lambda p: pm.Poisson.dist(_capped(p)),
    overdispersion=lambda _: 0.0,
    links=("log", "identity"),
    support=COUNT,
    log_density=lambda y, p: y * pt.log(p.mu) - p.mu,
    log_constant=lambda y, p: -pt.gammaln(y + 1),
    random=lambda rng, p: rng.poisson(p.mu.clip(0, LARGEST_MEAN)),
)
NEGATIVE_BINOMIAL = Family(
    "negativebinomial",
    lambda p: pm.NegativeBinomial.dist(_capped(p), p.alpha),
    overdispersion=lambda p: 1 / p.alpha,
    links=POISSON.links,
    parameters=(shape_parameter("alpha", 3),),
    support=COUNT,
    log_density=_negative_binomial,
    log_constant=lambda y, p: log_rising(p.alpha, y) - pt.gammaln(y + 1),
    random=lambda rng, p: rng.poisson(
        rng.gamma(p.alpha, p.mu.clip(0, LARGEST_MEAN) / p.alpha).clip(0, LARGEST_MEAN)
    ),
)

COUNTS = (
    _BERNOULLI,
    _BINOMIAL,
    _BETA_BINOMIAL,
    POISSON,
    NEGATIVE_BINOMIAL,
    _zero_inflated(POISSON, lambda p: pm.ZeroInflatedPoisson.dist(p.psi, _capped(p))),
    _zero_inflated(
        NEGATIVE_BINOMIAL,
        lambda p: pm.ZeroInflatedNegativeBinomial.dist(p.psi, _capped(p), p.alpha),
    ),
)
