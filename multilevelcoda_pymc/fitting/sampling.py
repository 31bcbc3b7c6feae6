"""From a checked model to a `Fit`, with any backend's draws."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from multilevelcoda_pymc.arrays import single_threaded_blas
from multilevelcoda_pymc.backends.choice import sample
from multilevelcoda_pymc.backends.native import with_group_effects
from multilevelcoda_pymc.backends.protocol import Options, Run, Settings
from multilevelcoda_pymc.errors import Error, check_count
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.pooling import UNADJUSTED
from multilevelcoda_pymc.fitting.survey.adjustment import design_adjusted
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import observed, row_coords
from multilevelcoda_pymc.progress import progress


def sample_posterior(
    model: Model,
    settings: Settings,
    cores: int | None = None,
    progressbar: bool = False,
    sampler_kwargs: Mapping[str, object] | None = None,
    adjust: bool = True,
) -> Fit:
    """Sample, and `adjust` for any survey design. Problems are not reported."""
    if cores is not None:
        check_count("cores", cores)
    if not isinstance(sampler_kwargs, Mapping | None):
        raise Error("sampler_kwargs must be a dict, such as {'nuts_sampler': 'numpyro'}.")
    with progress(progressbar) as shown:
        run = sample(model, settings, Options(shown, cores, sampler_kwargs or {}))
        if adjust and model.design.survey:
            shown.stage("Adjusting for the survey design")
        return finished(model, run, adjust)


def finished(model: Model, run: Run, adjust: bool = True) -> Fit:
    groups = {"sample_stats": run.statistics, "observed_data": _observed_data(model)}
    posterior = run.posterior
    with single_threaded_blas():
        if adjust and model.design.survey:
            groups[UNADJUSTED] = posterior
            posterior = design_adjusted(model, posterior, run.settings.seed)
        posterior = with_group_effects(model, posterior, run.settings.seed)
    return Fit(model, xr.DataTree.from_dict({"posterior": posterior} | groups), run.settings)


def _observed_data(model: Model) -> xr.Dataset:
    dataset = xr.Dataset(coords=row_coords(model))
    for encoded in model.encoded:
        y, coords = observed(encoded)
        equation = encoded.equation
        dataset[equation.variable("y")] = (equation.variable("row"), *coords), y
        dataset = dataset.assign_coords(
            {dim: np.array(x, dtype=object) for dim, x in coords.items()}
        )
    return dataset
