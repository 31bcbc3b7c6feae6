"""Hurdles: an outcome is zero with probability 1 − psi, and otherwise comes from its family."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.families.continuous import BETA, GAMMA, LOGNORMAL, PSI, beta_draws
from multilevelcoda_pymc.families.counts import LARGEST_MEAN, NEGATIVE_BINOMIAL, POISSON
from multilevelcoda_pymc.families.family import NON_NEGATIVE, Family, Given, Support
from multilevelcoda_pymc.graphs import Numbers, Tensor, namespace

_BELOW_ONE = Support(
    "from 0 to below 1", lambda y: (y >= 0) & (y < 1), "For ones too, use family='ordered_beta'."
)


def _hurdle(family: Family, positive: Callable[[Tensor, Given], Tensor]) -> Family:
    """`positive` is the log-density of a value, given that it is above zero."""

    def log_density(y: Tensor, p: Given) -> Tensor:
        above = positive(pt.switch(y > 0, y, 0.5), p)
        return pt.switch(y > 0, pt.log(p.psi) + above, pt.log1p(-p.psi))

    def pilot(outcome: Outcome, response: Response) -> Array:
        is_positive = outcome.y[0] > 0
        if not is_positive.any():  # Refused later, as an outcome that does not vary.
            return outcome.y
        values = np.empty_like(outcome.y)
        values[:, is_positive] = known = family.pilot(outcome.take(is_positive), response)
        values[:, ~is_positive] = known.mean()
        return values

    return replace(
        family,
        name=f"hurdle_{family.name}",
        distribution=None,
        parameters=(*family.parameters, PSI),
        pilot=pilot,
        log_density=log_density,
        log_survival=None,
        overdispersion=None,
    )


def _of_amounts(
    family: Family,
    support: Support,
    positives: Callable[[np.random.Generator, Given], Array],
    distribution: Callable[[Given], Tensor] | None = None,
) -> Family:
    return replace(
        _hurdle(family, family.logp),
        distribution=distribution,
        support=support,
        atoms=(0.0,),
        mean=lambda p: p.psi * family.expected(p)[0],
        random=lambda rng, p: (rng.random(p.mu.shape) < p.psi) * positives(rng, p),
    )


def _of_counts(
    family: Family,
    log_zero: Callable[[Given], Numbers],
    later: Callable[[np.random.Generator, Given, Array], Array],
) -> Family:
    """`mu` is the mean before zeros are cut off, when their log chance is `log_zero`.

    A count is a process over one unit of time. `later` draws the mean number of events after the
    first, given the cumulative hazard at which that came.
    """

    def random(rng: np.random.Generator, p: Given) -> Array:
        p = SimpleNamespace(**vars(p) | {"mu": p.mu.clip(1e-300, LARGEST_MEAN)})
        first = -np.log1p(rng.random(p.mu.shape) * np.expm1(log_zero(p)))
        rest = rng.poisson(later(rng, p, first).clip(0, LARGEST_MEAN))
        return (rng.random(p.mu.shape) < p.psi) * (1 + rest)

    return replace(
        _hurdle(family, lambda y, p: family.logp(y, p) - pt.log(-pt.expm1(log_zero(p)))),
        links=("log",),
        mean=lambda p: p.psi * p.mu / -np.expm1(log_zero(p)),
        random=random,
    )


def _mixed_rate(rng: np.random.Generator, p: Given, first: Array) -> Array:
    """A gamma rate, updated by the wait for the first event, times the time that is left."""
    return rng.gamma(p.alpha + 1, np.expm1(np.log1p(p.mu / p.alpha) - first / p.alpha).clip(0))


HURDLES = (
    _of_amounts(
        LOGNORMAL,
        NON_NEGATIVE,
        lambda rng, p: rng.lognormal(p.mu, p.sigma),
        lambda p: pm.HurdleLogNormal.dist(p.psi, p.mu, p.sigma),
    ),
    _of_amounts(
        replace(GAMMA, links=("log",)),
        NON_NEGATIVE,
        lambda rng, p: rng.gamma(p.alpha, p.mu / p.alpha).clip(1e-300),
    ),
    _of_amounts(BETA, _BELOW_ONE, beta_draws),
    _of_counts(POISSON, lambda p: -p.mu, lambda rng, p, first: p.mu - first),
    _of_counts(
        NEGATIVE_BINOMIAL, lambda p: -p.alpha * namespace(p.mu).log1p(p.mu / p.alpha), _mixed_rate
    ),
)
