"""Evaluating rows that depend on the fitted ones: through latent means, or as part of a series."""

from functools import cached_property

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.columns.response import read_outcome
from multilevelcoda_pymc.data.frames import stacked_frames
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.causes import all_ids, lag_sources
from multilevelcoda_pymc.model.equation import Predictor
from multilevelcoda_pymc.model.latent_columns import LatentColumns
from multilevelcoda_pymc.model.residuals import (
    NO_SPREAD,
    Arguments,
    conditioned,
    normal_values,
    residual_scale,
)
from multilevelcoda_pymc.prediction.bridges import Bridge
from multilevelcoda_pymc.prediction.rows import GroupEffects, RowEvaluator
from multilevelcoda_pymc.prediction.surface import GroupDraws, Surface, group_draws
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.group import Group
from multilevelcoda_pymc.terms.series import Autoregression, LatentSeries


def evaluator_for(
    m: Fit,
    surface: Surface,
    frame: pd.DataFrame | None = None,
    seed: int = 0,
    with_groups: bool = True,
    with_neighbours: bool = True,
) -> RowEvaluator:
    """Of new typed rows, or else the fitted ones. Without neighbours, residual series are new."""
    if m.design.latent_means or m.equation.has(Autoregression):
        return ContextEvaluator(m, surface, frame, seed, with_groups, with_neighbours)
    return RowEvaluator(m.equation, surface, m.data if frame is None else frame, seed, with_groups)


class _State:
    """The parameters of every equation, for the fitted rows and then the new ones."""

    def __init__(
        self, m: Fit, surface: Surface, frame: pd.DataFrame, seed: int, with_groups: bool
    ) -> None:
        assert surface.draws is not None
        design = m.model.design
        self._draws = draws = surface.draws
        self._effects = GroupEffects(frame, seed)
        # A cluster's composition is its own, with or without group effects.
        sources = {mean.equation for mean in design.latent_means if mean.is_composition}
        self._groups: dict[str, GroupDraws] = {
            group.variable: group_draws(design, draws, group)
            for equation in design.equations
            for predictor in equation.predictors
            for group in predictor.groups
            if with_groups or equation.name in sources
        }
        self._coefficients = {
            own.linear.name: own.coefficients(draws.flat).transpose(1, 0, 2)
            for own in design.predictors
        }

    def coefficients(self, predictor: Predictor) -> Array:
        return self._coefficients[predictor.linear.name]

    def effects(self, group: Group, rows: Array) -> Array | None:
        own = self._groups.get(group.variable)
        return self._effects(own, rows) if own else None


class ContextEvaluator(RowEvaluator):
    def __init__(
        self,
        m: Fit,
        surface: Surface,
        frame: pd.DataFrame | None,
        seed: int,
        with_groups: bool,
        with_neighbours: bool,
    ) -> None:
        self._frame = m.data if frame is None else frame
        super().__init__(m.equation, surface, self._frame, seed, with_groups)
        assert surface.draws is not None
        self._m = m
        self._read = surface.draws.flat
        self._is_fitted = frame is None
        self._with_groups = with_groups
        self._latent: LatentColumns | None = None
        design = m.model.design
        if not design.latent_columns.isdisjoint(m.equation.variables):
            self._prepare_latent_means(frame)
        self.bridge = None
        if (term := m.equation.term(Autoregression)) and design.timeline:
            is_known = with_groups and (with_neighbours or not m.equation.residual_series)
            stream = seed, design.equations.index(m.equation)
            persistence = term.persistence(self._read)
            self.bridge = Bridge(design.timeline, m.data, frame, is_known, persistence, stream)
            if not m.equation.residual_series:
                self._known_values = self._all_known_values()

    def etas(self, rows: Array) -> list[Array]:
        """With latent means, and without any series."""
        etas = super().etas(rows)
        if self._latent is None:
            return etas
        equation = self._m.equation
        return [
            eta + self._latent.shift(equation, predictor, self._positions[rows], self._state)
            for eta, predictor in zip(etas, equation.predictors, strict=True)
        ]

    def arguments(self, rows: Array, is_drawn: bool = False) -> Arguments:
        etas, parameters = super().arguments(rows)
        if first := self._m.equation.term(FirstRows):
            spreads = first.residual_spread(self._read, self._frame[first.column].to_numpy()[rows])
            return conditioned(etas, parameters, np.zeros(()), spreads)
        if self.bridge is None:
            return etas, parameters
        if not self._m.equation.residual_series:
            return [
                etas[0] + (self.latent_series(rows) if self._with_groups else 0),
                *etas[1:],
            ], parameters
        mean, spread = self.bridge.between(rows, self._residuals)
        if not is_drawn or (self._is_fitted and self.bridge.is_known):
            return conditioned(etas, parameters, mean, spread)
        noise = self.bridge.noise(rows, len(etas[0]))
        if "rescor" in parameters:
            noise = np.einsum("ijs,jsn->isn", parameters["rescor"][..., 0], noise)
        return conditioned(etas, parameters, mean + noise, np.array(NO_SPREAD))

    def latent_series(self, rows: Array) -> Array:
        """A fitted row's own value; for another, a draw between its neighbours."""
        assert self.bridge is not None
        same = self.bridge.same[rows]
        own = self.known_series(np.maximum(same, 0))
        if (same >= 0).all():
            return own
        spread = self.surface.predictors[0].series
        assert spread is not None
        drawn = self.bridge.between(rows, self.known_series)[0] + spread[
            :, None
        ] * self.bridge.noise(rows, len(own))
        return np.where(same >= 0, own, drawn)

    def known_series(self, rows: Array) -> Array:
        """The latent series at some fitted rows."""
        return self._known_values[..., rows]

    def _all_known_values(self) -> Array:
        equation = self._m.equation
        latent = equation.term(LatentSeries)
        assert latent is not None and self.bridge is not None
        shocks = self._read(latent.variable)
        persistence = self.bridge.persistence
        near = self.bridge.fitted

        def work(draws: slice) -> Array:
            return latent.values(lambda *_: shocks[draws], persistence[draws], near)

        spans = blocks(len(shocks), shocks[0].size, 2**16)
        return np.concatenate(list(threaded(work, spans))).swapaxes(0, 1)

    def _residuals(self, rows: Array) -> Array:
        """Of some fitted rows, in units of sigma."""
        etas = self._fitted.etas(rows)
        return (self._outcomes[:, None, rows] - etas[0]) / residual_scale(
            etas, self.surface.parameters
        )

    @cached_property
    def _outcomes(self) -> Array:
        equation = self._m.equation
        return normal_values(equation, read_outcome(equation.response, self._m.data).y)

    @cached_property
    def _fitted(self) -> RowEvaluator:
        return self if self._is_fitted else evaluator_for(self._m, self.surface, None, self.seed)

    def _prepare_latent_means(self, frame: pd.DataFrame | None) -> None:
        model = self._m.model
        design = model.design
        whole = model.rows
        with_groups = self._with_groups
        if frame is None:
            self._latent = model.latent
            self._positions = np.flatnonzero(self._m.has_rows)
        else:
            ids = all_ids(design)
            whole = stacked_frames(model.rows, frame, ids)
            with_groups = with_groups and set(ids) <= set(frame)
            evaluated = {self._m.equation.name, *lag_sources(design, self._m.equation)}
            members = {
                own.name: np.append(
                    own.has_rows(model.rows), np.full(len(frame), own.name in evaluated)
                )
                for own in design.equations
            }
            self._latent = LatentColumns(design, whole, members)
            self._positions = len(model.rows) + np.arange(len(frame))
        self._state = _State(self._m, self.surface, whole, self.seed, with_groups)
