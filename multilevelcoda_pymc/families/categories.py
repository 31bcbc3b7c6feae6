"""Ordinal and unordered categorical outcomes."""

from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.family import Family, Parameter, Values, prior
from multilevelcoda_pymc.families.links import PROBABILITY_LINKS, log_softmax, with_reference
from multilevelcoda_pymc.formula.design import Response


def _indicators(y: Array, response: Response) -> Array:
    return (y == np.arange(len(response.categories))[:, None]).astype(float)


def _cumulative(y: Any, p: Values) -> Any:
    upper = p.link.inverse((y[:-1] * p.threshold).sum(0) - p.eta)
    lower = p.link.inverse((y[1:] * p.threshold).sum(0) - p.eta)
    return pt.log(pt.switch(y[-1] > 0, 1.0, upper) - pt.switch(y[0] > 0, 0.0, lower))


def _ordinal_probabilities(p: Values) -> Array:
    with np.errstate(over="ignore"):
        return np.diff(p.link.inverse(p.threshold - p.eta), axis=0, prepend=0, append=1)


def _draw(rng: np.random.Generator, probabilities: Array) -> Array:
    return (probabilities[:-1].cumsum(0) < rng.random(probabilities.shape[1:])).sum(0)


CUMULATIVE = Family(
    "cumulative",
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
    parent="p",
    links=("softmax",),
    outcome="nominal",
    pilot=lambda outcome, response: _indicators(outcome.y, response),
    prepare=_indicators,
    log_density=lambda y, p: (y * log_softmax(with_reference(p.eta))).sum(0),
    random=lambda rng, p: _draw(rng, p.p),
    mean_name="probability",
)
