"""Choosing a backend, and falling back where the fast one cannot run."""

from multilevelcoda_pymc.backends import native, pymc
from multilevelcoda_pymc.backends.protocol import Backend, Options, Run, Settings, UnavailableError
from multilevelcoda_pymc.errors import BackendWarning, Error, listing, warn
from multilevelcoda_pymc.model.model import Model

BACKENDS: dict[str, Backend] = {"native": native.sample, "pymc": pymc.sample}
_OWN_ARGUMENTS = {"draws", "tune", "chains", "model", "random_seed", "target_accept", "var_names"}
_reasons_given: set[str] = set()


def sample(model: Model, settings: Settings, options: Options) -> Run:
    if options.sampler_kwargs:
        if settings.backend == "native":
            raise Error("sampler_kwargs go to pm.sample. Pass backend='pymc', or leave them out.")
        if taken := sorted(_OWN_ARGUMENTS.intersection(options.sampler_kwargs)):
            raise Error(f"fit sets {listing(taken)} itself. Remove that from sampler_kwargs.")
        return pymc.sample(model, settings, options)
    if settings.backend != "auto":
        return BACKENDS[settings.backend](model, settings, options)
    try:
        return native.sample(model, settings, options)
    except UnavailableError as error:
        if error.reason not in _reasons_given:
            _reasons_given.add(error.reason)
            warn(
                f"Sampling with PyMC, which is slower, since the native backend cannot run: "
                f"{error.reason}. The posterior is the same.",
                BackendWarning,
            )
    return pymc.sample(model, settings, options)
