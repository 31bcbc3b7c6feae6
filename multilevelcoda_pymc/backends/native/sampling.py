"""The native backend's stages: record the density, standardise it, run NUTS, label the draws."""

import numpy as np
import xarray as xr
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array, blocks, single_threaded_blas
from multilevelcoda_pymc.backends.native import spool
from multilevelcoda_pymc.backends.native.density import Density
from multilevelcoda_pymc.backends.native.laplace import standardise
from multilevelcoda_pymc.backends.native.nuts import Chains, Trajectory, run_chains
from multilevelcoda_pymc.backends.native.rows import RowLikelihood
from multilevelcoda_pymc.backends.protocol import Options, Run, Settings
from multilevelcoda_pymc.model.encoded import Block
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import SAMPLE, as_reported, posterior_dataset, with_effects

_OUTER_STREAM = 2**31  # apart from the streams of inner effects
_MANY_ROWS = 1000  # With fewer, tails are heavier and plain leapfrog steps reach them better.
_TUNE = 300  # Enough, because the sampler starts in whitened coordinates.
_ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}


def sample(model: Model, settings: Settings, options: Options) -> Run:
    density, chains = sampled_density(model, settings, options)
    options.progress.stage("Collecting draws")
    with single_threaded_blas():
        posterior = _posterior(density, chains, settings)
    statistics = xr.Dataset(
        {_ARVIZ_NAMES.get(name, name): (SAMPLE, x) for name, x in chains.statistics.items()},
        {dim: posterior[dim] for dim in SAMPLE},
        {"inference_library": "nutpie", "target_accept": chains.target_accept},
    )
    return Run(
        posterior, statistics, replace(settings, tune=settings.tune or _TUNE, backend="native")
    )


def _posterior(density: Density, chains: Chains, settings: Settings) -> xr.Dataset:
    """A block of draws at a time, so that large blocks of effects can go straight to disk."""
    model = density.model
    count = settings.chains * settings.draws
    rng = np.random.default_rng([settings.seed, _OUTER_STREAM, 0])
    large = [
        own for own in model.blocks if count * own.term.size * own.levels > spool.MOST_IN_MEMORY
    ]
    spools: dict[Block, spool.Spool] = {}
    kept: dict[str, Array] = {}
    for span in blocks(count, density.size):
        values = density.values(chains.positions(span), rng)
        for block in (own for own in large if own.term.variable in values):
            effects = as_reported(block, values.pop(block.term.variable))
            if block not in spools:
                spools[block] = spool.Spool(effects.shape[1:])
            spools[block].append(effects)
        kept = kept or {name: np.empty((count, *own.shape[1:])) for name, own in values.items()}
        for name, own in values.items():
            kept[name][span] = own
    posterior = posterior_dataset(model, kept, settings.chains)
    for block, spooled in spools.items():
        posterior = with_effects(posterior, block, spooled.rows())
    return posterior


def sampled_density(model: Model, settings: Settings, options: Options) -> tuple[Density, Chains]:
    """The draws are in the density's coordinates, where the posterior is near standard normal."""
    with single_threaded_blas():
        options.progress.stage("Finding the posterior's scale")
        density = Density(model)
        standardise(density)
        settings = replace(settings, tune=settings.tune or _TUNE)
        return density, run_chains(density.program(), settings, options, _trajectory(density))


def _trajectory(density: Density) -> Trajectory:
    # Among hundreds of quick directions, NUTS would turn back before a shared scale has moved.
    if density.space.horseshoes:
        return Trajectory(6)
    if density.model.design.low_ranks:
        return Trajectory(4)
    # However many rows there are, correlated effects that are sampled leave their SDs slow to move.
    has_correlated_effects = any(
        block.term.size > 1
        for encoded, likelihood in density.likelihoods
        if isinstance(likelihood, RowLikelihood)
        for own in encoded.predictors
        for block in own.indexed
    )
    is_large = len(density.model.rows) >= _MANY_ROWS
    return Trajectory(is_nearly_normal=is_large and not has_correlated_effects)
