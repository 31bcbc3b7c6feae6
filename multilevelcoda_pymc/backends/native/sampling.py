"""The native backend's stages: record the density, standardise it, run NUTS, label the draws."""

import xarray as xr
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import single_threaded_blas
from multilevelcoda_pymc.backends.native.density import Density
from multilevelcoda_pymc.backends.native.laplace import standardise
from multilevelcoda_pymc.backends.native.nuts import Chains, run_chains
from multilevelcoda_pymc.backends.protocol import Options, Run, Settings
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import SAMPLE, posterior_dataset

_TUNE = 300  # Enough, because the sampler starts in whitened coordinates.
_ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}


def sample(model: Model, settings: Settings, options: Options) -> Run:
    density, chains = sampled_density(model, settings, options)
    options.progress.stage("Collecting draws")
    with single_threaded_blas():
        posterior = posterior_dataset(model, density.values(chains.positions), settings.chains)
    statistics = xr.Dataset(
        {_ARVIZ_NAMES.get(name, name): (SAMPLE, x) for name, x in chains.statistics.items()},
        {dim: posterior[dim] for dim in SAMPLE},
        {"inference_library": "nutpie", "target_accept": chains.target_accept},
    )
    return Run(
        posterior, statistics, replace(settings, tune=settings.tune or _TUNE, backend="native")
    )


def sampled_density(model: Model, settings: Settings, options: Options) -> tuple[Density, Chains]:
    """The draws are in the density's coordinates, where the posterior is near standard normal."""
    with single_threaded_blas():
        options.progress.stage("Finding the posterior's scale")
        density = Density(model)
        standardise(density)
        settings = replace(settings, tune=settings.tune or _TUNE)
        return density, run_chains(density.program(), settings, options, _least_depth(density))


def _least_depth(density: Density) -> int:
    """Among hundreds of quick directions, NUTS would turn back before a shared scale has moved."""
    if density.space.horseshoes:
        return 6
    return 4 if density.model.design.low_ranks else 0
