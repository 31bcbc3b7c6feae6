"""Proportional hazards with an M-spline baseline.

The hazard is exp(η) Σ baseline_k M_k(t) / g. The weights sum to one, each M_k integrates to one
over the follow-up, and g is the sum of the earlier half of the weights. So exp(η) is about the
cumulative hazard at the median event, which the data fix well; at the end of follow-up they do not.
"""

from math import factorial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from msgspec.structs import replace
from scipy.interpolate import BSpline

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.errors import DataError
from multilevelcoda_pymc.families.family import NON_NEGATIVE, Family, Given, Parameter
from multilevelcoda_pymc.graphs import Numbers, Tensor, namespace
from multilevelcoda_pymc.priors.specs import prior

_DEGREE = 3
_INTERVALS = 4
_GRID = 1000  # times, between which the cumulative hazard is inverted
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


def _bases(times: Numbers, response: Response) -> Numbers:
    """The hazard bases, then the cumulative ones. Past the follow-up, the average rate holds."""
    xp = namespace(times)
    end = response.knots[-1]
    t = times.ravel()
    inside = xp.minimum(t, end)
    hazard = xp.where(t > end, 1 / end, _evaluated(_splines(response), inside))
    cumulative = _evaluated(_splines(response).antiderivative(), inside)
    return xp.concatenate([hazard, cumulative * xp.maximum(t / end, 1)])


def _evaluated(splines: BSpline, t: Numbers) -> Numbers:
    """Piece by piece, since SciPy takes no tensors."""
    starts = np.unique(splines.t)[:-1]
    powers = range(splines.k + 1)
    total: Numbers = np.zeros(())
    for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
        taylor = np.array([splines(start, k) / factorial(k) for k in powers]).T
        monomials = namespace(t).stack([(t - start) ** k for k in powers])
        total = total + taylor @ (monomials * ((t >= start) & (t < stop)))
    return namespace(t).maximum(total, 0)


def _size(response: Response) -> int:
    return len(response.knots) - _DEGREE - 1


def _constant_baseline(response: Response) -> Array:
    """The weights under which the hazard does not change with time."""
    return 1 / np.diag(_splines(response).c) / response.knots[-1]


def _early_share(baseline: Numbers, response: Response) -> Numbers:
    return baseline[: (_size(response) + 1) // 2].sum(0)


def _log_risk(p: Given) -> Numbers:
    """The log of the cumulative hazard at the end of follow-up."""
    return p.eta - namespace(p.baseline).log(_early_share(p.baseline, p.response))


def _log_survival(y: Tensor, p: Given) -> Tensor:
    return -(y[_size(p.response) :] * p.baseline).sum(0) * pt.exp(_log_risk(p))


def _log_density(y: Tensor, p: Given) -> Tensor:
    baseline = (y[: _size(p.response)] * p.baseline).sum(0)
    return pt.log(baseline) + _log_risk(p) + _log_survival(y, p)


def _cumulative_baseline(times: Array, p: Given) -> Array:
    return _bases(times, p.response)[_size(p.response) :].T @ p.baseline[..., 0]


def _restricted_mean(p: Given) -> Array:
    # Squaring the nodes crowds them near zero, where survival falls for those at high risk.
    end = p.response.knots[-1]
    root = (_NODES + 1) / 2
    cumulative = _cumulative_baseline(end * root**2, p)
    mean = np.zeros(p.mu.shape)
    risk = np.exp(_log_risk(p))
    for weight, at_node in zip(end * root * _NODE_WEIGHTS, cumulative, strict=True):
        mean += weight * np.exp(-at_node[:, None] * risk)
    return mean


def _random(rng: np.random.Generator, p: Given) -> Array:
    grid = np.linspace(0, p.response.knots[-1], _GRID)
    needed = rng.exponential(size=p.mu.shape) / np.exp(_log_risk(p))
    curves = _cumulative_baseline(grid, p).T
    inside = np.array([np.interp(h, curve, grid) for h, curve in zip(needed, curves, strict=True)])
    return inside * np.maximum(needed, 1)


def _simulator(p: Given) -> Tensor:
    grid = np.linspace(0, p.response.knots[-1], _GRID)
    needed = pm.Exponential.dist(pt.exp(_log_risk(p)))
    return pt.interp(needed, _cumulative_baseline(grid, p), grid) * pt.maximum(needed, 1)


def _crude_hazard(outcome: Outcome, response: Response) -> Array:
    rate = (outcome.censoring != 1).sum() / outcome.y.sum()
    early = _early_share(_constant_baseline(response), response)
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
            neutral=_constant_baseline,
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
    simulator=_simulator,
    sample_specific=("Intercept", "baseline"),
    description="proportional hazards, with a cubic M-spline baseline",
    freeze=_with_knots,
    mean_name="restricted mean",
    link_name="log hazard",
    exp_eta_name="hazards",
)
