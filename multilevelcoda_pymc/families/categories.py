"""Ordinal and unordered categorical outcomes."""

from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.families.family import Family, Given, Parameter
from multilevelcoda_pymc.families.links import PROBABILITY_LINKS, log_softmax, with_reference
from multilevelcoda_pymc.graphs import Numbers, Tensor, namespace
from multilevelcoda_pymc.priors.specs import prior


def _indicators(y: Numbers, response: Response) -> Numbers:
    return 1.0 * (abs(y - np.arange(len(response.categories))[:, None]) < 0.5)


def _cumulative(y: Tensor, p: Given) -> Tensor:
    upper = p.link.inverse((y[:-1] * p.threshold).sum(0) - p.eta)
    lower = p.link.inverse((y[1:] * p.threshold).sum(0) - p.eta)
    return pt.log(pt.switch(y[-1] > 0, 1.0, upper) - pt.switch(y[0] > 0, 0.0, lower))


def _ordinal_probabilities(p: Given) -> Numbers:
    xp = namespace(p.eta)
    with np.errstate(over="ignore"):
        below = p.link.inverse(p.threshold - p.eta)
    return xp.concatenate([below[:1], below[1:] - below[:-1], 1 - below[-1:]])


def _draw(rng: np.random.Generator, probabilities: Array) -> Array:
    return (probabilities[:-1].cumsum(0) < rng.random(probabilities.shape[1:])).sum(0)


CUMULATIVE = Family(
    "cumulative",
    lambda p: pm.Categorical.dist(_ordinal_probabilities(p).T),
    parent="p",
    links=PROBABILITY_LINKS,
    parameters=(
        Parameter(
            "threshold",
            lambda _: prior("Normal", mu=0, sigma=5),
            domain="ordered",
            labels=lambda response: tuple(f"{a}|{b}" for a, b in pairwise(response.categories)),
        ),
    ),
    mean=_ordinal_probabilities,
    outcome="ordinal",
    prepare=_indicators,
    log_density=_cumulative,
    random=lambda rng, p: _draw(rng, _ordinal_probabilities(p)),
    mean_name="probability",
)

CATEGORICAL = Family(
    "categorical",
    lambda p: pm.Categorical.dist(p.p.T),
    parent="p",
    links=("softmax",),
    outcome="nominal",
    pilot=lambda outcome, response: _indicators(outcome.y, response),
    prepare=_indicators,
    log_density=lambda y, p: (y * log_softmax(with_reference(p.eta))).sum(0),
    random=lambda rng, p: _draw(rng, p.p),
    mean_name="probability",
)
