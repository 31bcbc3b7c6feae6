"""Drawing the group effects that were integrated out, from their exact conditional posterior."""

from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from multilevelcoda_pymc.arrays import Array, threaded
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.inference.posterior import SAMPLE, Draws, effect_coords
from multilevelcoda_pymc.model.conditional_kernel import draw_effects
from multilevelcoda_pymc.model.pooling import cross_products
from multilevelcoda_pymc.model.problem import Problem

# Above this many values (200 MB), group effects are drawn when asked for instead of being kept.
MAX_STORED_EFFECTS = 25_000_000
# Each run of levels has its own random stream. Saved fits that draw on demand depend on this size.
_LEVELS_PER_STREAM = 128


def with_group_effects(problem: Problem, posterior: xr.Dataset, seed: int) -> xr.Dataset:
    """The posterior with any missing group effects added."""
    for block in problem.layout.blocks:
        if block.variable not in posterior:
            effects = _OnDemandEffects(problem, Draws(problem.layout, posterior), seed)
            coords = effect_coords(problem, block)
            variable = xr.Variable((*SAMPLE, *coords), indexing.LazilyIndexedArray(effects))
            if variable.size <= MAX_STORED_EFFECTS:
                variable = xr.Variable(variable.dims, variable.to_numpy())
            else:
                variable.attrs["drawn_on_demand"] = 1
            posterior = posterior.assign({block.variable: variable}).assign_coords(coords)
    return posterior


class _OnDemandEffects(BackendArray):
    """(chain, draw, effect, level), the same numbers in whatever order they are read."""

    def __init__(self, problem: Problem, draws: Draws, seed: int) -> None:
        main, block = problem.predictors[0], problem.layout.group_blocks(0)[0]
        levels, z = main.level_count(block), main.free_z(0)
        self.shape = (draws.chains, draws.count // draws.chains, len(block.effects), levels)
        self.dtype = np.dtype(float)
        # A survey weight counts a whole group, and says nothing about that group's own effects.
        counts = main.level_weights[0]
        self._spreads = np.ones(levels)
        if problem.layout.design.lacks_adjustment:  # Format 1 let it narrow them.
            counts = counts / counts.mean()
            self._spreads = 1 / np.sqrt(counts)
        codes = main.clusters[0].codes
        by_group = (problem.outcome.weights / counts[codes], codes, levels)
        self._zz = cross_products(z, z, *by_group)
        pieces = (main.matrices.x, problem.normal_response())
        self._zxy = np.concatenate(
            [cross_products(z, piece, *by_group) for piece in pieces], axis=1
        )
        noise = draws.noise()
        precision = np.linalg.inv(noise @ noise.transpose(0, 2, 1))
        weights = np.concatenate(
            [-precision @ draws.coefficients[0].transpose(1, 0, 2), precision], axis=2
        )
        self._per_draw = [
            np.ascontiguousarray(x) for x in (weights, precision, draws.fitted_factor(block))
        ]
        self._seed = seed
        self._block = block
        with building_graphs():  # Compiles the kernel, on no draws.
            data = (*self._per_draw, self._zz, self._zxy)
            draw_effects(*(np.ascontiguousarray(x[:0]) for x in data), np.zeros((0, 0)))
        self._cached_stream = lru_cache(maxsize=8)(self._stream)

    def __getitem__(self, key: Any) -> Array:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> Array:
        chosen = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        levels = np.atleast_1d(chosen[-1])
        out = np.empty((*(np.size(index) for index in chosen[:-1]), len(levels)))
        leading = tuple(slice(k, k + 1 or None) if np.isscalar(k) else k for k in key[:-1])  # type: ignore[operator]

        def fill(stream: int) -> None:
            places = np.flatnonzero(levels // _LEVELS_PER_STREAM == stream)
            values = self._cached_stream(stream)[leading]
            if len(places) == values.shape[-1] and (np.diff(levels) == 1).all():
                out[..., places[0] : places[-1] + 1] = values
            else:
                out[..., places] = values[..., levels[places] % _LEVELS_PER_STREAM]

        list(threaded(fill, np.unique(levels // _LEVELS_PER_STREAM).tolist()))
        return out.reshape([len(index) for index in chosen if np.ndim(index)])

    def _stream(self, stream: int) -> Array:
        span = slice(stream * _LEVELS_PER_STREAM, (stream + 1) * _LEVELS_PER_STREAM)
        zz, zxy = (np.ascontiguousarray(x[..., span]) for x in (self._zz, self._zxy))
        values = np.random.default_rng([self._seed, stream]).standard_normal(
            (*self.shape[:2], self._block.size, zz.shape[2])
        )
        values *= self._spreads[span]
        draw_effects(*self._per_draw, zz, zxy, values.reshape(self.shape[0] * self.shape[1], -1))
        return values if self._block.is_as_reported else self._block.to_reported @ values
