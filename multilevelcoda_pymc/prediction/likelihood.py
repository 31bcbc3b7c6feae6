"""Pointwise log-likelihoods, from the same graph of the family that the sampler uses."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array, threaded
from multilevelcoda_pymc.families.strata import Stratum, log_likelihood, strata
from multilevelcoda_pymc.formula.response import read_outcome
from multilevelcoda_pymc.inference.compiler import native_function
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.prediction.rows import RowEvaluator
from multilevelcoda_pymc.prediction.surface import Surface


class Likelihood:
    """The log-likelihood of a frame's outcomes, times their weights."""

    def __init__(self, surface: Surface, frame: pd.DataFrame, weights: Array | None = None) -> None:
        outcome = read_outcome(surface.response, frame)
        self._surface, self._strata = surface, strata(surface.family, surface.response, outcome)
        self._weights = outcome.weights if weights is None else weights
        self._functions = [_compiled(surface, stratum) for stratum in self._strata]
        self._stratum, self._position = np.empty((2, len(frame)), dtype=int)
        for k, stratum in enumerate(self._strata):
            self._stratum[stratum.rows], self._position[stratum.rows] = (
                k,
                np.arange(len(stratum.rows)),
            )

    def __call__(self, etas: list[Array], rows: Array) -> Array:
        """(draws, rows), given these rows' linear predictors."""
        values = np.empty(etas[0].shape[1:])
        for k, (stratum, function) in enumerate(zip(self._strata, self._functions, strict=True)):
            own = np.flatnonzero(self._stratum[rows] == k) if len(self._strata) > 1 else slice(None)
            data = [x[..., self._position[rows[own]]] for x in stratum.data.values()]
            arguments = [
                *(eta[..., own] for eta in etas),
                *self._surface.parameters.values(),
                *data,
            ]
            values[:, own] = function(arguments, arguments[0].shape[1:])
        return values * self._weights[rows] if self._surface.response.weights else values


def pointwise(
    m: Fit,
    surface: Surface,
    frame: pd.DataFrame | None = None,
    weights: Array | None = None,
    seed: int = 0,
) -> Iterator[tuple[Array, Array]]:
    """Blocks of row positions with their (draws, rows) log-likelihoods."""
    frame = m.data if frame is None else frame
    evaluator, likelihood = (
        RowEvaluator(m.layout.design, surface, frame, seed),
        Likelihood(surface, frame, weights),
    )
    return threaded(lambda rows: (rows, likelihood(evaluator.etas(rows), rows)), evaluator.blocks())


def _compiled(
    surface: Surface, stratum: Stratum
) -> Callable[[list[Array], tuple[int, ...]], Array]:
    def like(array: Array, static: int) -> Any:
        return pt.tensor(shape=[1 if k == array.ndim + static else None for k in range(array.ndim)])

    etas = {p.parameter: pt.dtensor3() for p in surface.predictors}
    others = {name: like(values, -1) for name, values in surface.parameters.items()}
    data = {name: like(values, -2) for name, values in stratum.data.items()}
    p = surface.family.values(surface.link, surface.response, etas, others)
    output = log_likelihood(surface.family, stratum.kind, data, p)
    return native_function([*etas.values(), *others.values(), *data.values()], output)
