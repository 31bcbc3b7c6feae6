"""A posterior as the arrays that prediction uses. It needs none of the fitted rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.priors.correlations import cholesky, correlation_matrix
from multilevelcoda_pymc.terms.effects import NormalEffects


class Draws:
    """One equation's draws, with chains and draws folded into one axis."""

    def __init__(self, equation: Equation, dataset: xr.Dataset) -> None:
        self.equation = equation
        self.dataset = dataset
        self.chains: int = dataset.sizes["chain"]
        self.count: int = self.chains * dataset.sizes["draw"]

    def flat(self, variable: str, labels: Sequence[str] | None = None) -> Array:
        """A variable, or the labelled components of it: (draws, …)."""
        if labels is not None and not labels:
            return np.zeros((self.count, 0))
        whole = self.dataset[variable]
        values = whole.to_numpy().reshape(self.count, *whole.shape[2:])
        if labels is None:
            return values
        return values[:, self.dataset.indexes[whole.dims[2]].get_indexer(list(labels))]

    @cached_property
    def coefficients(self) -> list[Array]:
        """Per predictor, those of every column of x: (outcomes, draws, columns)."""
        return [
            np.ascontiguousarray(predictor.coefficients(self.flat).transpose(1, 0, 2))
            for predictor in self.equation.predictors
        ]

    @cached_property
    def parameters(self) -> dict[str, Array]:
        """The family's other parameters: components first, then (draws, 1)."""
        found = {}
        for parameter in self.equation.parameters:
            values = self.equation.read_parameter(parameter, self.flat)
            if parameter.domain == "correlation":
                values = cholesky(values, (0,) * len(self.equation.response.labels))
            found[parameter.name] = np.ascontiguousarray(np.moveaxis(values, 0, -1)[..., None])
        return found

    def factor(self, term: NormalEffects) -> Array:
        """A root of the effects' covariance: (draws, effects, effects)."""
        root = self.fitted_factor(term)
        if term.is_as_reported:
            return root
        root = term.to_reported @ root
        return np.pad(root, ((0, 0), (0, 0), (0, len(term.effects) - term.size)))

    def fitted_factor(self, term: NormalEffects) -> Array:
        """The same for the effects as they were fitted: (draws, size, size)."""
        if form := term.low_rank:
            return form.root(form.values(self.flat))
        pairs = self.flat("cor", term.pair_labels)
        spreads = self.flat("sd", term.labels)[..., None]
        if term.is_as_reported:
            return spreads * cholesky(pairs, term.sets)
        # Far from the origin the reported correlations are ±1 to many digits, so they are taken
        # back to the centre before they are factorised.
        covariance = spreads * correlation_matrix(pairs, term.sets) * spreads.mT
        return _symmetric_root(term.to_fitted @ covariance @ term.to_fitted.T)

    def noise(self) -> Array:
        """The root of a normal model's residual covariance: (draws, outcomes, outcomes)."""
        sigma = self.parameters["sigma"].reshape(-1, self.count).T[..., None]
        if "rescor" not in self.parameters:
            return sigma
        return sigma * np.moveaxis(self.parameters["rescor"][..., 0], -1, 0)

    def effects(self, term: NormalEffects, levels: Array) -> Array:
        """The effects at these level positions: (draws, effects, levels)."""
        is_run = len(levels) and (np.diff(levels) == 1).all()  # A slice is far quicker.
        key = slice(levels[0], levels[-1] + 1) if is_run and levels[0] >= 0 else levels
        values = self.dataset.variables[term.variable][..., key].to_numpy()
        return values.reshape(self.count, len(term.effects), -1)

    def level_positions(self, term: NormalEffects, labels: pd.Index | Array) -> Array:
        """Where these levels are among the fitted ones; -1 for a new one."""
        return self.dataset.indexes[f"{term.variable}_level"].get_indexer(labels)


def _symmetric_root(covariance: Array) -> Array:
    spreads = np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)))[..., None] + 1e-150
    values, vectors = np.linalg.eigh(covariance / spreads / spreads.mT)
    if values.min() < -0.01:
        raise np.linalg.LinAlgError("The correlations contradict each other")
    return spreads * (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT
