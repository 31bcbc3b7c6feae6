"""Drawing the group effects that were integrated out, from their exact conditional posterior."""

from functools import lru_cache

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from multilevelcoda_pymc.arrays import Array, blocks, first_rows, threaded
from multilevelcoda_pymc.backends.native.integration import Integration, integration
from multilevelcoda_pymc.backends.native.normals import conditional_effects, times
from multilevelcoda_pymc.backends.native.serial import GroupProducts
from multilevelcoda_pymc.backends.native.stacked import StackedStatistics, is_stacked
from multilevelcoda_pymc.backends.native.statistics import cross_products
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.encoded import Block, EncodedEquation
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import SAMPLE, effect_coords, posterior_dataset, restored

# Above this many values (200 MB), group effects are drawn when asked for instead of being kept.
MAX_STORED_EFFECTS = 25_000_000
# Each run of levels has its own random stream. Saved fits that draw on demand depend on this size.
_LEVELS_PER_STREAM = 128


def with_group_effects(model: Model, posterior: xr.Dataset, seed: int) -> xr.Dataset:
    """The posterior with any missing group effects added."""
    design = model.design
    is_missing = any(term.variable not in posterior for e in design.equations for term in e.effects)
    if is_missing and is_stacked(model):
        values = restored(model, posterior)
        values |= StackedStatistics(model).effects(values, seed)
        whole = posterior_dataset(model, values, posterior.sizes["chain"])
        return posterior.assign(whole[[block.term.variable for block in model.blocks]])
    for number, equation in enumerate(model.design.equations):
        if any(term.variable not in posterior for term in equation.effects):
            encoded = model.encoded[number]
            plan = integration(design, encoded)
            assert plan and plan.inner
            block = plan.inner
            draws = Draws(encoded.equation, posterior)
            effects = _OnDemandEffects(encoded, plan, draws, seed + number, design.lacks_adjustment)
            coords = {dim: np.array(x, dtype=object) for dim, x in effect_coords(block).items()}
            variable = xr.Variable((*SAMPLE, *coords), indexing.LazilyIndexedArray(effects))
            if variable.size <= MAX_STORED_EFFECTS:
                variable = xr.Variable(variable.dims, variable.to_numpy())
            else:
                variable.attrs["drawn_on_demand"] = 1
            posterior = posterior.assign({block.term.variable: variable}).assign_coords(coords)
    return posterior


class _OnDemandEffects(BackendArray):
    """(chain, draw, effect, level), the same numbers in whatever order they are read."""

    def __init__(
        self,
        encoded: EncodedEquation,
        plan: Integration,
        draws: Draws,
        seed: int,
        is_narrowed: bool,
    ) -> None:
        block = plan.inner
        assert block
        self._term = block.term
        self._seed = seed
        self.shape = (
            draws.chains,
            draws.count // draws.chains,
            len(block.term.effects),
            block.levels,
        )
        self.dtype = np.dtype(float)
        # A survey weight counts a whole group, and says nothing about that group's own effects.
        # Format 1 let it narrow them.
        counts = block.weights / block.weights.mean() if is_narrowed else block.weights
        self._spreads = 1 / np.sqrt(counts) if is_narrowed else np.ones(block.levels)
        weights = encoded.weights / counts[block.codes]
        z = block.columns
        xy = np.vstack(
            [encoded.main.matrices.x, *plan.sampled_columns(), encoded.normal_response()]
        )
        self._series: GroupProducts | None = None
        if term := encoded.equation.residual_series:
            self._series = GroupProducts.of(z, xy, weights, block.codes.astype(int), encoded.near)
            self._persistence = term.persistence(draws.flat)
        else:
            self._zz = cross_products(z, z, weights, block.codes, block.levels)
            self._zxy = cross_products(z, xy, weights, block.codes, block.levels).swapaxes(0, 1)
        noise = draws.noise()
        self._precision = np.linalg.inv(noise @ noise.mT)
        coefficients = [
            draws.coefficients[0].transpose(1, 0, 2),
            *(_as_fitted(own, draws).reshape(*noise.shape[:2], -1) for own in plan.sampled),
        ]
        slopes = -self._precision @ np.concatenate(coefficients, axis=2)
        self._outer: Array | None = None
        if outer := plan.outer:
            self._outer = _as_fitted(outer, draws).reshape(*noise.shape[:2], -1, outer.levels)
            self._owners = outer.codes[first_rows(block.codes)]
            self._overlap = cross_products(z, outer.columns, weights, block.codes, block.levels)
        self._to_pulls = np.concatenate([slopes, self._precision], axis=2)
        self._factor = draws.fitted_factor(block.term)
        self._cached_stream = lru_cache(maxsize=8)(self._stream)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self._read
        )

    def _read(self, key: tuple[int | slice | Array, ...]) -> Array:
        chosen = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        levels = np.atleast_1d(chosen[-1])
        leading = tuple(
            slice(k, k + 1 or None) if isinstance(k, int | np.integer) else k for k in key[:-1]
        )
        shape = [len(index) for index in chosen if np.ndim(index)]
        streams, places = np.divmod(levels, _LEVELS_PER_STREAM)
        out = np.empty((*(np.size(index) for index in chosen[:-1]), len(levels)))

        def fill(stream: int) -> None:
            own = np.flatnonzero(streams == stream)
            values = self._cached_stream(stream)[leading]
            if (np.diff(levels) == 1).all():
                out[..., own[0] : own[-1] + 1] = values[..., places[own[0]] : places[own[-1]] + 1]
            else:
                out[..., own] = values[..., places[own]]

        list(threaded(fill, np.unique(streams).tolist()))
        return out.reshape(shape)

    def _stream(self, stream: int) -> Array:
        span = slice(stream * _LEVELS_PER_STREAM, (stream + 1) * _LEVELS_PER_STREAM)
        count, size, _ = self._factor.shape
        levels = len(self._spreads[span])
        values = np.random.default_rng([self._seed, stream]).standard_normal((count, size, levels))
        values *= self._spreads[span]
        kinds = None
        if self._series is None:
            zz, kinds = np.unique(self._zz[..., span], axis=-1, return_inverse=True)
        zxy = (self._series.zxy if self._series else self._zxy)[..., span]
        zxy = zxy.reshape(len(zxy), -1)
        for draws in blocks(count, size * max(size * levels, zxy.shape[1]), 2**17):
            factor = self._factor[draws]
            pull = self._to_pulls[draws].reshape(-1, len(zxy)) @ zxy
            if self._series:
                weights = self._series.weights(self._persistence[draws], span)
                pull = np.einsum(
                    "disg,dsg->dig", pull.reshape(len(factor), size, -1, levels), weights
                )
                zz = np.einsum("ijsg,dsg->dijg", self._series.zz[..., span], weights)[:, None]
            information = self._precision[draws, :, None, :, None, None] * zz[..., None, :, :]
            information = information.reshape(len(factor), size, size, -1)
            pull = pull.reshape(-1, size, levels)
            if self._outer is not None:
                outer = self._outer[draws][..., self._owners[span]]
                taken = np.einsum("dlag,iag->dlig", outer, self._overlap[..., span])
                pull -= times(self._precision[draws], taken).reshape(pull.shape)
            values[draws] = (
                factor @ conditional_effects(factor, information, pull, values[draws], kinds)[0]
            )
        reported = values if self._term.is_as_reported else self._term.to_reported @ values
        return reported.reshape(*self.shape[:3], levels)


def _as_fitted(block: Block, draws: Draws) -> Array:
    """(draws, size, levels)."""
    term = block.term
    effects = draws.effects(term, np.arange(block.levels))
    return effects if term.is_as_reported else term.to_fitted @ effects
