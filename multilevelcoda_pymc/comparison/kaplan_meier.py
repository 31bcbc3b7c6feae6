"""Observed survival curves, beside those that the model gives for the same risk sets."""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.columns.response import Outcome
from multilevelcoda_pymc.columns.risk_sets import RiskSets
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.checks import thinned
from multilevelcoda_pymc.prediction.context import evaluator_for
from multilevelcoda_pymc.prediction.hazards import cumulative_incidence, hazard_steps
from multilevelcoda_pymc.prediction.surface import surface_of

_PERIODS = 40
_FEWEST_AT_RISK = 10  # Fewer would let one event move the whole curve.


@dataclass(frozen=True)
class Curves:
    """The share that has had one cause's event by each time, of those at risk at the first."""

    times: Array
    observed: Array  # by Kaplan and Meier or, with competing causes, Aalen and Johansen
    replicated: Array  # (draws, times)


def curves(m: Fit, rows: Array, draws: int, rng: np.random.Generator) -> Curves:
    """For some of the rows of one equation's fit."""
    causes = [m, *m.rivals]
    outcomes = [own.encoded.outcome.take(rows) for own in causes]
    times = _span(outcomes[0])
    steps = [_replicated_hazard(own, rows, times, draws, rng) for own in causes]
    replicated = np.insert(cumulative_incidence(steps), 0, 0, axis=0).T
    return Curves(times, _observed(outcomes, times), replicated)


def _span(outcome: Outcome) -> Array:
    exit = outcome.y[0]
    fewest = min(_FEWEST_AT_RISK, len(exit) // 4 + 1)
    start = min(exit.min(), 0) if outcome.entry is None else np.sort(outcome.entry)[fewest - 1]
    end = np.sort(exit)[-fewest]
    return np.linspace(start, end if end > start else exit.max(), _PERIODS + 1)


def _observed(outcomes: list[Outcome], times: Array) -> Array:
    exit = outcomes[0].y[0]
    events = np.unique(exit[np.any([own.censoring == 0 for own in outcomes], axis=0)])
    sets = [RiskSets(own, events) for own in outcomes]
    has_begun = (events > times[0]) | (outcomes[0].entry is None)
    hazards = (
        np.array([own.failing() for own in sets]) / sets[0].at_risk(outcomes[0].weights) * has_begun
    )
    surviving = np.cumprod(np.append(1, 1 - hazards.sum(0)))[:-1]
    return np.append(0, np.cumsum(surviving * hazards[0]))[np.searchsorted(events, times, "right")]


def _replicated_hazard(
    m: Fit, rows: Array, times: Array, draws: int, rng: np.random.Generator
) -> Array:
    """In each period, new events over the number at risk: (periods, draws)."""
    surface = surface_of(m, thinned(m, draws))
    evaluator = evaluator_for(m, surface)
    outcome = m.encoded.outcome
    expected, variance = np.zeros((2, _PERIODS, surface.count))
    at_risk = np.zeros(_PERIODS)
    for own in (rows[span] for span in blocks(len(rows), _PERIODS * surface.count)):
        entry = times[0] if outcome.entry is None else outcome.entry[own]
        lived = np.clip(times[:, None], entry, outcome.y[0, own])
        hazards = hazard_steps(surface, lived)(evaluator.arguments(own)[0]).clip(0)
        weights = outcome.weights[own]
        expected += hazards @ weights
        variance += hazards @ (weights if surface.response.frequency_weights else weights**2)
        at_risk += np.diff(lived, axis=0) @ weights / np.diff(times)
    size = np.maximum(variance, 1e-300) / np.maximum(expected, 1e-300)  # of one weighted event
    return (
        size * rng.poisson(np.minimum(expected / size, 1e15)) / np.maximum(at_risk, 1e-300)[:, None]
    )
