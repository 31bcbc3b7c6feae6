"""The Weibull distribution, by its mean `mu` and its shape `alpha`.

A tilt changes the shape, and leaves the hazard at the median event as it was. So it adds about
tilt · log(time) to the log hazard, and other hazard ratios stay the same in every stratum.
"""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.families.continuous import shape_parameter
from multilevelcoda_pymc.families.events import event_quantiles
from multilevelcoda_pymc.families.family import POSITIVE, Family, Given, Hazard
from multilevelcoda_pymc.graphs import Numbers, Tensor, namespace, special_functions
from multilevelcoda_pymc.priors.shapes import Shapes

_TINY = 1e-300  # stands for a time of zero, whose log has no gradient
_MOST_STRETCH = 50.0  # Draws from the priors would overflow.
_QUARTILE_RANGE = 1.35  # SDs


def _with_quartiles(response: Response, outcome: Outcome) -> Response:
    return replace(
        response, knots=tuple(event_quantiles(response, outcome, [0.25, 0.5, 0.75]).tolist())
    )


def _shapes(response: Response) -> Shapes:
    lower, _, upper = np.log(response.knots)
    spread = float(upper - lower) / _QUARTILE_RANGE or 1.0
    return Shapes(np.ones(1), spread, np.zeros((1, 0)), np.zeros(0))


def _log_scale(p: Given) -> Numbers:
    return p.eta - special_functions(p.alpha).gammaln(1 + 1 / p.alpha)


def _log_hazard(p: Given) -> Numbers:
    return -p.alpha * _log_scale(p)


def _power_law(p: Given) -> tuple[Numbers, Numbers]:
    """The power of time in the cumulative hazard, and the log of what a tilt multiplies it by."""
    if p.tilt is None:
        return p.alpha, np.zeros(())
    xp = namespace(p.tilt)
    stretch = xp.clip(p.tilt[0] / p.alpha, -_MOST_STRETCH, _MOST_STRETCH)
    power = p.alpha * xp.exp(stretch)
    return power, (p.alpha - power) * np.log(p.response.knots[1]) - stretch


def _log_times(times: Numbers, response: Response) -> Numbers:
    xp = namespace(times)
    return xp.log(xp.maximum(times, _TINY))


def _likelihood(y: Tensor, p: Given) -> tuple[Tensor, Tensor]:
    """The log hazard at each exit, and the log of survival until then."""
    power, shift = _power_law(p)
    level = _log_hazard(p) + shift
    at_exit = power * y[0] + level
    at_entry = pt.exp(power * y[1] + level) if p.response.entry else 0
    return pt.log(power) + at_exit - y[0], at_entry - pt.exp(at_exit)


def _cumulative(times: Array, response: Response) -> Callable[[Given], Array]:
    logs = _log_times(times, response)[:, None]

    def cumulative(p: Given) -> Array:
        power, shift = _power_law(p)
        return np.exp(power * logs + shift)

    return cumulative


def _random(rng: np.random.Generator, p: Given) -> Array:
    power, shift = _power_law(p)
    logs = np.log(rng.standard_exponential(p.mu.shape)) - _log_hazard(p) - shift
    if p.entry is not None:
        logs = np.logaddexp(logs, power * _log_times(p.entry, p.response))
    with np.errstate(over="ignore"):
        return np.exp(logs / power)


WEIBULL = Family(
    "weibull",
    lambda p: pm.Weibull.dist(p.alpha, pt.exp(_log_scale(p))),
    links=("log",),
    parameters=(shape_parameter("alpha"),),
    support=POSITIVE,
    prepare=_log_times,
    log_density=lambda y, p: pt.add(*_likelihood(y, p)),
    log_survival=lambda y, p: _likelihood(y, p)[1],
    log_hazard=_log_hazard,
    random=_random,
    freeze=_with_quartiles,
    hazard=Hazard(_shapes, _cumulative),
)
