"""Binary outcomes and counts.

The log-densities are spelled out so that their gamma functions, which cost more than all the rest,
are evaluated once per distinct count.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.families.continuous import PSI, shape_parameter
from multilevelcoda_pymc.families.family import COUNT, Family, Support, Values
from multilevelcoda_pymc.families.links import PROBABILITY_LINKS


def _successes(y: Any, trials: Any, p: Values) -> Any:
    if p.link.name == "logit":
        return y * p.eta - trials * pt.softplus(p.eta)
    if p.link.name == "probit":
        standard = pm.Normal.dist()
        return y * pm.logcdf(standard, p.eta) + (trials - y) * pm.logcdf(standard, -p.eta)
    log_failure = -pt.exp(p.eta) if p.link.name == "cloglog" else pt.log1p(-p.p)
    return y * pt.log1mexp(log_failure) + (trials - y) * log_failure


def _negative_binomial(y: Any, p: Values) -> Any:
    return y * (pt.log(p.mu) - pt.log(p.alpha)) - (y + p.alpha) * pt.log1p(p.mu / p.alpha)


def _zero_inflated(family: Family) -> Family:
    """With probability 1 − psi the count is zero whatever `family` would give."""

    def log_density(y: Any, p: Values) -> Any:
        counted = pt.log(p.psi) + family.logp(y, p)  # The constant term is zero at y = 0.
        return pt.switch(y > 0, counted, pt.log(1 - p.psi + pt.exp(pt.switch(y > 0, 0.0, counted))))

    return replace(
        family,
        name=f"zero_inflated_{family.name}",
        distribution=None,
        parameters=(*family.parameters, PSI),
        mean=lambda p: p.psi * p.mu,
        log_density=log_density,
        random=lambda rng, p: family.draw(rng, p) * (rng.random(p.mu.shape) < p.psi),
    )


_BINOMIAL = Family(
    "binomial",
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
_BERNOULLI = Family(
    "bernoulli",
    parent="p",
    links=_BINOMIAL.links,
    support=Support("0 or 1", lambda y: np.isin(y, (0, 1))),
    outcome="binary",
    log_density=lambda y, p: _successes(y, 1, p),
    random=lambda rng, p: rng.random(p.p.shape) < p.p,
    mean_name="probability",
)
_LARGEST_MEAN = 1e15  # Draws from the priors can exceed what NumPy's Poisson generator takes.
_POISSON = Family(
    "poisson",
    links=("log", "identity"),
    support=COUNT,
    log_density=lambda y, p: y * pt.log(p.mu) - p.mu,
    log_constant=lambda y, p: -pt.gammaln(y + 1),
    random=lambda rng, p: rng.poisson(p.mu.clip(0, _LARGEST_MEAN)),
)
_NEGATIVE_BINOMIAL = Family(
    "negativebinomial",
    links=_POISSON.links,
    parameters=(shape_parameter("alpha", 3),),
    support=COUNT,
    log_density=_negative_binomial,
    log_constant=lambda y, p: pt.gammaln(y + p.alpha) - pt.gammaln(p.alpha) - pt.gammaln(y + 1),
    random=lambda rng, p: rng.poisson(
        rng.gamma(p.alpha, p.mu.clip(0, _LARGEST_MEAN) / p.alpha).clip(0, _LARGEST_MEAN)
    ),
)

COUNTS = (
    _BERNOULLI,
    _BINOMIAL,
    _POISSON,
    _NEGATIVE_BINOMIAL,
    _zero_inflated(_POISSON),
    _zero_inflated(_NEGATIVE_BINOMIAL),
)
