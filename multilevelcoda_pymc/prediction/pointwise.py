"""Pointwise log-likelihoods of a fit's draws."""

from collections.abc import Iterator

import pandas as pd

from multilevelcoda_pymc.arrays import Array, threaded
from multilevelcoda_pymc.columns.response import read_outcome
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.likelihood import Likelihood
from multilevelcoda_pymc.prediction.rows import RowEvaluator
from multilevelcoda_pymc.prediction.surface import surface_of


def pointwise(
    m: Fit,
    frame: pd.DataFrame | None = None,
    weights: Array | None = None,
    seed: int = 0,
    draws: Draws | None = None,
) -> Iterator[tuple[Array, Array]]:
    """Blocks of row positions with their (draws, rows) log-likelihoods, times their weights."""
    frame = m.data if frame is None else frame
    equation = m.equation
    surface = surface_of(m, draws or m.unadjusted)
    outcome = read_outcome(equation.response, frame)
    evaluator = RowEvaluator(equation, surface, frame, seed)
    likelihood = Likelihood(equation, outcome)
    multipliers = outcome.weights if weights is None else weights

    def work(rows: Array) -> tuple[Array, Array]:
        values = likelihood(evaluator.etas(rows), surface.parameters, rows)
        return rows, values * multipliers[rows] if equation.response.weights else values

    return threaded(work, evaluator.blocks())
