"""Amounts with true zeros: whether each part occurs, and the shares of those that do.

Parts occur independently with probability psi, given that one at least does. Those present are
Dirichlet(kappa · mu). The density is that of their own ilr coordinates, so a lone part adds none.
"""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.families.continuous import PSI
from multilevelcoda_pymc.families.family import NON_NEGATIVE, Given
from multilevelcoda_pymc.families.multivariate import (
    DIRICHLET,
    amounts,
    centred_logs,
    dirichlet_shapes,
    part_names,
    pilot_with_zeros,
)
from multilevelcoda_pymc.families.sgb import log_gamma_draws
from multilevelcoda_pymc.graphs import Numbers, Tensor, namespace
from multilevelcoda_pymc.simplex.operations import close_logs

_STEP = 0.7  # between the nodes of expected shares, which leaves an error of about 1e-5
_RAREST = 1e-12  # The shares below this count as equal where no larger part occurs.


def _prepared(y: Numbers, _: Response) -> Numbers:
    """The log shares, with zeros for absent parts; then which are present."""
    xp = namespace(y)
    return xp.concatenate([xp.log(xp.where(y > 0, y / y.sum(0), 1)), 1.0 * (y > 0)])


def _log_density(y: Tensor, p: Given) -> Tensor:
    size = len(part_names(p.response))
    logs = y[:size]
    present = y[size:]
    odds = p.etas["psi"]
    none = -pt.softplus(odds).sum(0)
    pattern = (present * odds).sum(0) + none - pt.log(-pt.expm1(none))
    shapes = dirichlet_shapes(p)
    each = (shapes * logs - present * pt.gammaln(shapes)).sum(0)
    return pattern + each + pt.gammaln((present * shapes).sum(0)) + pt.log(present.sum(0)) / 2


def _mean(p: Given) -> Array:
    """Over all patterns at once, since 1 / s is the integral of exp(−ts) over t above zero."""
    mu = np.maximum(close_logs(centred_logs(p.mu, p), axis=0), _RAREST)
    absent = 1 - p.psi
    total = np.zeros(mu.shape)
    for x in np.arange(-3 * _STEP, np.log(15 / mu.min()) + _STEP, _STEP):
        t = np.exp(x - np.exp(-x))
        present = np.exp(-t * mu)
        present *= p.psi
        either = present + absent + 1e-300
        present /= either
        present *= either.prod(0) * (t * (1 + np.exp(-x)))
        total += present
    return amounts(np.log(total * mu + 1e-300), p)


def _random(rng: np.random.Generator, p: Given) -> Array:
    shapes = np.maximum(dirichlet_shapes(p), 1e-300)
    hazards = np.cumsum(np.logaddexp(0, p.etas["psi"]), axis=0) + np.zeros(shapes.shape)
    # The first part that occurs is drawn given that there is one, and the later ones are free.
    reached = -np.log1p(rng.random(shapes.shape[1:]) * np.expm1(-hazards[-1]))
    first = (hazards[:-1] < reached).sum(0)
    place = np.arange(len(shapes))[:, None, None]
    present = (place == first) | ((place > first) & (rng.random(shapes.shape) < p.psi))
    logs = np.where(present, log_gamma_draws(rng, shapes, shapes.shape), -np.inf)
    return np.maximum(amounts(logs, p), 1e-300 * present)


def _occurrence(outcome: Outcome) -> Array:
    return ((outcome.y > 0) @ outcome.weights + 0.5) / (outcome.weights.sum() + 1)


HURDLE_DIRICHLET = replace(
    DIRICHLET,
    name="hurdle_dirichlet",
    parameters=(*DIRICHLET.parameters, replace(PSI, labels=part_names, pilot=_occurrence)),
    support=NON_NEGATIVE,
    atoms=(0.0,),
    pilot=pilot_with_zeros,
    prepare=_prepared,
    log_density=_log_density,
    mean=_mean,
    random=_random,
    simulator=None,
    expected_logs=None,
    is_softmax=False,
    description="a hurdle Dirichlet: whether each part occurs, and the shares of those that do",
)
