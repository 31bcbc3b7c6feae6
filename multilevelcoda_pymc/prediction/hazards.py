"""Cumulative hazards and incidences of some rows, along a ladder of times."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, numeric
from multilevelcoda_pymc.columns.response import Outcome, Response, read_outcome
from multilevelcoda_pymc.families.family import TILT
from multilevelcoda_pymc.model.likelihood import Likelihood
from multilevelcoda_pymc.prediction.surface import Surface

# Each predictor's η, to a value per step of the ladder: (steps, draws, rows).
type Ladder = Callable[[list[Array]], Array]


def has_hazard_ratios(surface: Surface) -> bool:
    """Whether its main predictor says how hazards compare, on average over time."""
    has_one_formula = all(own.parameter == TILT for own in surface.predictors[1:])
    return surface.family.log_hazard is not None and has_one_formula


def log_hazard_scale(surface: Surface) -> Array:
    """What one unit of such a main predictor adds to the log hazard, in each draw."""
    assert surface.family.log_hazard is not None
    etas = [np.zeros((len(own.coefficients), surface.count, 2)) for own in surface.predictors]
    etas[0][..., 1] = 1
    return np.diff(surface.family.log_hazard(surface.values(etas)))[:, 0]


def entries(response: Response, columns: Columns) -> Array:
    """When each row's follow-up begins; or one zero for all."""
    return np.atleast_1d(numeric(response.entry, columns)) if response.entry else np.zeros(1)


def hazard_steps(surface: Surface, times: Array) -> Ladder:
    """The hazard that builds up from each of the (times, rows or 1) to the next."""
    family = surface.family
    if family.hazard is None or family.log_hazard is None:
        return _from_survival(surface, times)
    cumulative = family.hazard.cumulative(times, surface.response)
    log_hazard = family.log_hazard
    known: tuple[list[Array], Array] | None = None

    def steps(etas: list[Array]) -> Array:
        nonlocal known
        p = surface.values(etas)
        # Most moves leave the shape alone.
        if known is None or any(a is not b for a, b in zip(known[0], etas[1:], strict=True)):
            known = etas[1:], np.diff(cumulative(p), axis=0)
        is_mean = family.exp_eta_name == "hazards"
        return known[1] * (getattr(p, family.parent) if is_mean else np.exp(log_hazard(p)))

    return steps


def log_hazards(surface: Surface, times: Array) -> Ladder:
    """Up to a constant, at each of the (times, rows or 1)."""
    instant = 1e-6 * read_outcome(surface.response, surface.data).last_seen.max()
    ladder = np.stack([times, times + instant], axis=1).reshape(2 * len(times), -1)
    steps = hazard_steps(surface, ladder)
    return lambda etas: np.log(steps(etas)[::2])


def _from_survival(surface: Surface, times: Array) -> Ladder:
    assert surface.draws is not None
    ends = times[1:].ravel()
    ones = np.ones(len(ends))
    likelihood = Likelihood(
        surface.draws.equation, Outcome(ends[None], ones, None, ones.astype(int), None)
    )
    places = np.arange(len(ends)).reshape(len(times) - 1, -1)

    def steps(etas: list[Array]) -> Array:
        size = etas[0].shape[2]
        logs = [likelihood(etas, surface.parameters, np.broadcast_to(at, size)) for at in places]
        return -np.diff(np.maximum(logs, -1e300), axis=0, prepend=0)

    return steps


def incidence(surface: Surface, times: Array) -> Ladder:
    """The chance of the surface's own event between the first of the times and each later one.

    Its η are followed by its rivals', if it has any.
    """
    causes = (surface, *surface.rivals)
    ladders = [hazard_steps(own, times) for own in causes]
    ends = np.cumsum([0, *(len(own.predictors) for own in causes)])

    def chances(etas: list[Array]) -> Array:
        return cumulative_incidence(
            [own(etas[a:b]) for own, a, b in zip(ladders, ends, ends[1:], strict=False)]
        )

    return chances


def cumulative_incidence(hazards: Sequence[Array]) -> Array:
    """Of the first cause. Those who fail in a step do so in proportion to the causes' hazards."""
    own, *others = hazards
    total = sum(others, start=own)
    surviving = np.negative(total)
    for earlier, later in pairwise(surviving):
        later += earlier
    np.exp(surviving, out=surviving)
    if not others:
        return np.subtract(1, surviving, out=surviving)
    found = own / np.maximum(total, 1e-300)
    found[0] *= 1 - surviving[0]
    for k in range(1, len(found)):
        found[k] *= surviving[k - 1] - surviving[k]
        found[k] += found[k - 1]
    return found
