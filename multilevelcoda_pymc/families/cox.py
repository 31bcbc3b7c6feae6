"""Proportional hazards with an M-spline baseline.

The hazard is exp(η) Σ baseline_k exp(tilt_k) M_k(t) / g, where the weights sum to one and
g = Σ anchor_k baseline_k. The anchors are in proportion to each spline's time at risk. So η sets
the average hazard, which the number of events fixes whatever the baseline's shape is.
"""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.data.frames import combinations
from multilevelcoda_pymc.families.events import event_times
from multilevelcoda_pymc.families.family import NON_NEGATIVE, Family, Given, Hazard, Parameter
from multilevelcoda_pymc.families.splines import chosen_knots, splines_of
from multilevelcoda_pymc.graphs import Numbers, Tensor, namespace
from multilevelcoda_pymc.priors.shapes import BEND, TREND, Shapes
from multilevelcoda_pymc.priors.specs import prior
from multilevelcoda_pymc.quadrature import early_nodes


def _with_knots(response: Response, outcome: Outcome) -> Response:
    response = replace(response, knots=chosen_knots(response, outcome))
    splines = splines_of(response)
    times, weights = event_times(response, outcome)
    shares = splines.widths * (splines.rates(times) @ weights) / weights.sum()
    exits = outcome.last_seen[None]
    spans = exits if outcome.entry is None else np.vstack([exits, outcome.entry])
    at_risk = _bases(spans, response)[splines.size :] @ outcome.weights
    # Under a constant hazard, exp(η) is then the cumulative one at about the median event.
    flat = _constant_baseline(response)
    anchors = at_risk * (_anchors(response) @ flat) / (at_risk @ flat)
    shares = (shares + 1e-3) / (shares + 1e-3).sum()
    return replace(response, anchors=tuple(anchors.tolist()), event_shares=tuple(shares.tolist()))


def _anchors(response: Response) -> Array:
    """Those of format 1 are the earlier half of the splines."""
    size = splines_of(response).size
    return np.array(response.anchors or np.arange(size) < size / 2, dtype=float)


def _constant_baseline(response: Response) -> Array:
    widths = splines_of(response).widths
    return widths / widths.sum()


def _shapes(response: Response) -> Shapes:
    shares = np.array(response.event_shares or _constant_baseline(response))
    return Shapes.of(splines_of(response).centres, shares)


def _baseline_shapes(response: Response) -> Array:
    """Weibull's and Gompertz's hazards are straight lines, in log time and in time."""
    shares = np.array(response.event_shares or _constant_baseline(response))
    shapes = _shapes(response)
    times = splines_of(response).centres
    times = times - shares @ times
    lines = [shapes.trend / shapes.spread, times / np.sqrt(shares @ times**2)]
    every = np.column_stack([TREND * np.array(lines).T, BEND * shapes.bends])
    found = every @ np.linalg.eigh(every.T * shares @ every)[1][:, 1:]  # One is redundant.
    return found * np.sign(found[-1])


def _bases(times: Numbers, response: Response) -> Numbers:
    """The splines at each exit, then their integrals over the time at risk."""
    splines = splines_of(response)
    integrals = splines.integrals(times[0])
    if response.entry:
        integrals = integrals - splines.integrals(times[1])
    return namespace(times).concatenate([splines.rates(times[0]), integrals])


def _weights(p: Given) -> Numbers:
    """Of the splines in the hazard, over exp(η): (splines, draws, rows or 1)."""
    anchors = _anchors(p.response).reshape(-1, *[1] * (p.baseline.ndim - 1))
    weights = p.baseline / (anchors * p.baseline).sum(0)
    return weights if p.tilt is None else weights * namespace(p.tilt).exp(p.tilt)


def _likelihood(y: Tensor, p: Given) -> tuple[Tensor, Tensor]:
    """The log hazard at each exit, and the log of survival until then."""
    size = splines_of(p.response).size
    weights = _weights(p)
    return pt.log((y[:size] * weights).sum(0)) + p.eta, -(y[size:] * weights).sum(0) * pt.exp(p.eta)


def _cumulative(times: Array, response: Response) -> Callable[[Given], Array]:
    integrals = splines_of(response).integrals(times.ravel()).reshape(-1, *times.shape)

    by_time = np.ascontiguousarray(integrals.swapaxes(0, 1))

    def cumulative(p: Given) -> Array:
        if p.tilt is None:
            return np.ascontiguousarray(_weights(p)[..., 0].T) @ by_time
        # Rows of one stratum share their weights, which saves most of the exponentials.
        kinds = combinations(p.tilt[[0, -1], [0, -1]], p.tilt.shape[2])
        if kinds.max() >= len(kinds) / 2:
            return np.einsum("kdn,kjn->jdn", _weights(p), integrals)
        distinct = SimpleNamespace(**vars(p) | {"tilt": p.tilt[..., first_rows(kinds)]})
        weights = _weights(distinct).transpose(1, 2, 0).reshape(p.tilt.shape[1], -1)
        own = by_time[:, None] * (kinds == np.arange(kinds.max() + 1)[:, None, None])
        return weights @ own.reshape(len(own), -1, len(kinds))

    return cumulative


def _restricted_mean(p: Given) -> Array:
    splines = splines_of(p.response)
    nodes, widths = early_nodes()
    cumulative = _cumulative(splines.end * nodes[:, None], p.response)(p)
    mean = np.zeros(p.mu.shape)
    for width, at_node in zip(splines.end * widths, cumulative, strict=True):
        mean += width * np.exp(-at_node * p.mu)
    return mean


def _random(rng: np.random.Generator, p: Given) -> Array:
    splines = splines_of(p.response)
    curves = splines.integrals(splines.grid)
    entered = splines.integrals(np.zeros(1) if p.entry is None else p.entry)
    weights = _weights(p)

    def inverse(needed: Array, curve: Array, last_rate: float) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            beyond = np.where(needed > curve[-1], (needed - curve[-1]) / last_rate, 0)
        return np.interp(needed, curve, splines.grid) + beyond

    if p.tilt is None:
        mixtures = weights[..., 0].T
        needed = rng.exponential(size=p.mu.shape) / p.mu + mixtures @ entered
        drawn = np.array(
            list(map(inverse, needed, mixtures @ curves, mixtures @ splines.last_rates))
        )
    else:  # Each spline is a hazard of its own, and the first of them strikes.
        needed = rng.exponential(size=weights.shape) / (weights * p.mu) + entered[:, None]
        drawn = np.min(list(map(inverse, needed, curves, splines.last_rates)), axis=0)
    return drawn


def _simulator(p: Given) -> Tensor:
    splines = splines_of(p.response)
    curve = _weights(p)[:, 0] @ splines.integrals(splines.grid)
    needed = pm.Exponential.dist(p.mu)
    return pt.interp(needed, curve, splines.grid) * pt.maximum(needed / curve[-1], 1)


def _crude_hazard(outcome: Outcome, response: Response) -> Array:
    splines = splines_of(response)
    at_risk = outcome.y[0] - (0 if outcome.entry is None else outcome.entry)
    rate = (outcome.censoring != 1) @ outcome.weights / (at_risk @ outcome.weights)
    return np.full_like(outcome.y, rate * _anchors(response) @ splines.widths)


COX = Family(
    "cox",
    links=("log",),
    parameters=(
        Parameter(
            "baseline",
            lambda _: prior("Normal", mu=0, sigma=1),
            domain="curve",
            labels=lambda response: tuple(str(k + 1) for k in range(splines_of(response).size)),
            neutral=_constant_baseline,
            shapes=_baseline_shapes,
        ),
    ),
    support=NON_NEGATIVE,
    mean=_restricted_mean,
    pilot=_crude_hazard,
    prepare=_bases,
    log_density=lambda y, p: pt.add(*_likelihood(y, p)),
    log_survival=lambda y, p: _likelihood(y, p)[1],
    log_hazard=lambda p: p.eta,
    random=_random,
    simulator=_simulator,
    sample_specific=("Intercept", "baseline"),
    description="proportional hazards, with a smooth baseline of cubic M-splines",
    freeze=_with_knots,
    mean_name="restricted mean",
    link_name="log hazard",
    exp_eta_name="hazards",
    hazard=Hazard(_shapes, _cumulative),
)
