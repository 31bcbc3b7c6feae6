"""The mean of a composition, or of category probabilities, over a population."""

from collections.abc import Callable

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.prediction.measures import Measure, measure_of, shares_measure
from multilevelcoda_pymc.prediction.noisy_shares import affordable_nodes
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.simplex.operations import close_logs


def geometric_mean(surface: Surface) -> tuple[Measure, Callable[[Array], Array]]:
    """The expected log-ratios, and what takes their average to amounts."""
    recipe = surface.response.composition
    assert recipe is not None
    if (expected_logs := surface.family.expected_logs) is None:
        return measure_of(surface, "link"), lambda z: recipe.inverse(z.T).T
    measure = Measure(lambda etas: expected_logs(surface.values(etas)), recipe.parts, False)
    return measure, lambda logs: close_logs(logs, recipe.total, axis=0)


def arithmetic_mean(surface: Surface, integrate: bool, rows: int) -> tuple[Measure, bool]:
    """The expected shares, and whether group effects remain to be integrated out of them."""
    main = surface.predictors[0]
    has_slopes = any(np.ndim(column) for z in main.encode(surface.first_row).z for column in z)
    others_vary = any(predictor.groups for predictor in surface.predictors[1:])
    is_varying = bool(main.groups) or main.series is not None
    takes_groups = integrate and is_varying and not (has_slopes or others_vary)
    family = surface.family
    if not family.is_softmax or not (takes_groups or family.residuals):
        return measure_of(surface, "response"), integrate
    remains = integrate and not takes_groups and is_varying
    least = 0 if remains else affordable_nodes(surface, rows)
    return shares_measure(surface, takes_groups, least), remains
