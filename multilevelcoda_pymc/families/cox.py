"""Proportional hazards with an M-spline baseline.

The hazard is exp(η) Σ baseline_k M_k(t) / g. The weights sum to one, each M_k integrates to one
over the follow-up, and g is the sum of the earlier half of the weights. So exp(η) is about the
cumulative hazard at the median event, which the data fix well; at the end of follow-up they do not.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from msgspec.structs import replace
from scipy.interpolate import BSpline

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import DataError
from multilevelcoda_pymc.families.family import NON_NEGATIVE, Family, Parameter, Values, prior
from multilevelcoda_pymc.families.links import namespace
from multilevelcoda_pymc.formula.design import Response
from multilevelcoda_pymc.formula.response import Outcome

_DEGREE = 3
_INTERVALS = 4
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)


def _with_knots(response: Response, outcome: Outcome) -> Response:
    times = (
        outcome.y[0]
        if outcome.upper is None
        else np.where(outcome.censoring == 3, outcome.upper, outcome.y[0])
    )
    events = times[outcome.censoring != 1]
    if len(events) == 0 or times.max() == 0:
        raise DataError(f"{response.name} has no events after time zero. Check the event column.")
    inner = np.quantile(events, np.linspace(0, 1, _INTERVALS + 1)[1:-1])
    breaks = np.unique([0, *inner, times.max()])
    return replace(response, knots=tuple(np.pad(breaks, _DEGREE, mode="edge").tolist()))


def _splines(response: Response) -> BSpline:
    knots = np.array(response.knots)
    return BSpline(
        knots, np.diag((_DEGREE + 1) / (knots[_DEGREE + 1 :] - knots[: -_DEGREE - 1])), _DEGREE
    )


def _bases(times: Array, response: Response) -> Array:
    """The hazard bases, then the cumulative ones. Past the follow-up, the average rate holds."""
    end, splines = response.knots[-1], _splines(response)
    t = np.ravel(times)[:, None]
    inside = np.minimum(t[:, 0], end)
    hazard = np.where(t > end, 1 / end, splines(inside))
    return np.hstack([hazard, splines.antiderivative()(inside) * np.maximum(t / end, 1)]).T


def _size(response: Response) -> int:
    return len(response.knots) - _DEGREE - 1


def constant_baseline(response: Response) -> Array:
    """The weights under which the hazard does not change with time."""
    return 1 / np.diag(_splines(response).c) / response.knots[-1]


def _early_share(baseline: Any, response: Response) -> Any:
    return baseline[: (_size(response) + 1) // 2].sum(0)


def _log_risk(p: Values) -> Any:
    """The log of the cumulative hazard at the end of follow-up."""
    return p.eta - namespace(p.baseline).log(_early_share(p.baseline, p.response))


def _log_survival(y: Any, p: Values) -> Any:
    return -(y[_size(p.response) :] * p.baseline).sum(0) * pt.exp(_log_risk(p))


def _log_density(y: Any, p: Values) -> Any:
    baseline = (y[: _size(p.response)] * p.baseline).sum(0)
    return pt.log(baseline) + _log_risk(p) + _log_survival(y, p)


def _cumulative_baseline(times: Array, p: Values) -> Array:
    return _bases(times, p.response)[_size(p.response) :].T @ p.baseline[..., 0]


def _restricted_mean(p: Values) -> Array:
    # Squaring the nodes crowds them near zero, where survival falls for those at high risk.
    end, root = p.response.knots[-1], (_NODES + 1) / 2
    cumulative = _cumulative_baseline(end * root**2, p)
    mean, risk = np.zeros(p.mu.shape), np.exp(_log_risk(p))
    for weight, at_node in zip(end * root * _NODE_WEIGHTS, cumulative, strict=True):
        mean += weight * np.exp(-at_node[:, None] * risk)
    return mean


def _random(rng: np.random.Generator, p: Values) -> Array:
    end = p.response.knots[-1]
    grid, needed = (
        np.linspace(0, end, 1000),
        rng.exponential(size=p.mu.shape) / np.exp(_log_risk(p)),
    )
    curves = _cumulative_baseline(grid, p).T
    inside = np.array([np.interp(h, curve, grid) for h, curve in zip(needed, curves, strict=True)])
    return inside * np.maximum(needed, 1)


def _crude_hazard(outcome: Outcome, response: Response) -> Array:
    rate = (outcome.censoring != 1).sum() / outcome.y.sum()
    early = _early_share(constant_baseline(response), response)
    return np.full_like(outcome.y, rate * response.knots[-1] * early)


COX = Family(
    "cox",
    links=("log",),
    parameters=(
        Parameter(
            "baseline",
            lambda _: prior("Dirichlet", a=1),
            domain="simplex",
            labels=lambda response: tuple(str(k + 1) for k in range(_size(response))),
        ),
    ),
    support=NON_NEGATIVE,
    mean=_restricted_mean,
    pilot=_crude_hazard,
    prepare=_bases,
    log_density=_log_density,
    log_survival=_log_survival,
    log_hazard=lambda p: p.eta,
    random=_random,
    freeze=_with_knots,
    mean_name="restricted mean",
    link_name="log hazard",
    exp_eta_name="hazards",
)
