"""Pointwise log-likelihoods of a fit's draws. A row of a series is given both its neighbours."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.columns.response import read_outcome
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.likelihood import Likelihood
from multilevelcoda_pymc.prediction.context import ContextEvaluator, evaluator_for
from multilevelcoda_pymc.prediction.surface import surface_of
from multilevelcoda_pymc.quadrature import normal_nodes

_NODES = 9


def pointwise(
    m: Fit,
    frame: pd.DataFrame | None = None,
    weights: Array | None = None,
    seed: int = 0,
    posterior: xr.Dataset | None = None,
) -> Iterator[tuple[Array, Array]]:
    """Blocks of row positions with their (draws, rows) log-likelihoods, times their weights.

    A row's outcomes count together. `frame` has other rows of the same model.
    """
    posterior = m.sampled_posterior if posterior is None else posterior
    rows = m.data if frame is None else frame
    fits = [own for own in m.outcomes if own.equation.has_rows(rows).any()]
    members = [own.equation.has_rows(rows) for own in fits]
    positions = [own.cumsum() - 1 for own in members]
    scorers = [
        _Scorer(own, None if frame is None else frame[has], weights, seed, posterior)
        for own, has in zip(fits, members, strict=True)
    ]
    if not m.outcomes[1:]:
        return threaded(lambda block: (block, scorers[0](block)), scorers[0].evaluator.blocks())
    count = posterior.sizes["chain"] * posterior.sizes["draw"]

    def work(span: slice) -> tuple[Array, Array]:
        total = np.zeros((count, span.stop - span.start))
        for score, has, at in zip(scorers, members, positions, strict=True):
            if has[span].any():
                total[:, has[span]] += score(at[span][has[span]])
        return np.arange(span.start, span.stop), total

    width = max(len(own.equation.main.outcomes) for own in fits)
    return threaded(work, blocks(len(rows), count * width, 2**20))


class _Scorer:
    """One equation's."""

    def __init__(
        self,
        m: Fit,
        frame: pd.DataFrame | None,
        weights: Array | None,
        seed: int,
        posterior: xr.Dataset,
    ) -> None:
        equation = m.equation
        surface = surface_of(m, Draws(equation, posterior))
        outcome = read_outcome(equation.response, m.data if frame is None else frame)
        self.evaluator = evaluator_for(m, surface, frame, seed)
        self._likelihood = Likelihood(equation, outcome)
        self._weights = None
        if equation.response.weights:
            self._weights = outcome.weights if weights is None else weights
        is_single = len(equation.main.outcomes) == 1
        self._series = surface.predictors[0].series if frame is None and is_single else None

    def __call__(self, rows: Array) -> Array:
        if self._series is None:
            values = self._likelihood(*self.evaluator.arguments(rows), rows)
        else:
            values = self._integrated(rows, self._series[:, None])
        return values if self._weights is None else values * self._weights[rows]

    def _integrated(self, rows: Array, sd: Array) -> Array:
        """Over a row's own value of a latent series, by quadrature around a Newton step."""
        evaluator = self.evaluator
        assert isinstance(evaluator, ContextEvaluator) and evaluator.bridge is not None
        main, *others = evaluator.etas(rows)
        mean, share = evaluator.bridge.between(rows, evaluator.known_series)
        spread = sd * share

        def at(standard: Array) -> Array:
            etas = [main + mean + spread * standard, *others]
            return self._likelihood(etas, evaluator.surface.parameters, rows)

        drawn = (evaluator.known_series(rows) - mean)[0] / spread
        with np.errstate(invalid="ignore"):
            down, here, up = (at(drawn + step) for step in (-0.01, 0, 0.01))
            bend = np.nan_to_num((2 * here - up - down) / 1e-4, posinf=0).clip(min=0)
            slope = np.nan_to_num((up - down) / 0.02, posinf=0, neginf=0)
        width = 1 / np.sqrt(1 + bend)
        centre = drawn + np.clip((slope - drawn) * width, -3, 3) * width
        total = np.full(here.shape, -np.inf)
        for (node,), weight in zip(*normal_nodes(1, _NODES), strict=True):
            point = centre + width * node
            total = np.logaddexp(total, at(point) + (node**2 - point**2) / 2 + np.log(weight))
        return total + np.log(width)
