"""The plain backend: `pm.sample` on the generative model, through public interfaces only."""

import pymc as pm
import xarray as xr
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import available_cores
from multilevelcoda_pymc.backends.protocol import Options, Run, Settings, with_smaller_steps
from multilevelcoda_pymc.errors import SamplingError
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.model.attachment import checked_posterior, plain_statistics
from multilevelcoda_pymc.model.generative import generative_model
from multilevelcoda_pymc.model.model import Model

_TUNE = 1000


def sample(model: Model, settings: Settings, options: Options) -> Run:
    settings = replace(settings, tune=settings.tune or _TUNE, backend="pymc")
    generative = generative_model(model)

    def attempt(target: float, may_retry: bool) -> xr.DataTree | None:
        options.progress.stage(f"Sampling with PyMC at target_accept={target}")
        arguments = {
            "draws": settings.draws,
            "tune": settings.tune,
            "chains": settings.chains,
            "cores": min(options.cores or available_cores(), settings.chains),
            "random_seed": settings.seed,
            "target_accept": target,
            "quiet": not options.progress.is_shown,
            "compute_convergence_checks": False,
        }
        with building_graphs():
            idata = pm.sample(model=generative, **arguments | dict(options.sampler_kwargs))
        sizes = idata["posterior"].sizes if "posterior" in idata else {}
        if (sizes.get("chain"), sizes.get("draw")) != (settings.chains, settings.draws):
            raise SamplingError("Sampling stopped before it was complete. Run the fit again.")
        idata["sample_stats"].attrs["target_accept"] = target
        has_diverged = (
            "diverging" in idata["sample_stats"] and idata["sample_stats"]["diverging"].any()
        )
        return None if may_retry and has_diverged else idata

    idata = with_smaller_steps(settings, attempt)
    posterior = checked_posterior(model, idata["posterior"].to_dataset())
    return Run(posterior, plain_statistics(idata, posterior), settings)
