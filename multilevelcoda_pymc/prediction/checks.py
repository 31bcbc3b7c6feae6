"""What ArviZ's checks need: prior and posterior predictive draws, and log-densities."""

import numpy as np
import xarray as xr

from multilevelcoda_pymc.arrays import Seed, generator
from multilevelcoda_pymc.errors import check_count
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.prior_draws import draw_from_priors
from multilevelcoda_pymc.model.variables import posterior_dataset, restored
from multilevelcoda_pymc.prediction.estimates import check_size, labelled_draws
from multilevelcoda_pymc.prediction.pointwise import pointwise
from multilevelcoda_pymc.prediction.predict import predict
from multilevelcoda_pymc.prediction.surface import Surface, checked_fit, surface_of


def prior_predictive(m: Fit, draws: int = 500, random_seed: Seed = None) -> xr.DataTree:
    """Add the `prior` and `prior_predictive` groups to `m.idata`, and return it."""
    check_count("draws", draws, 2)
    check_size(draws * len(checked_fit(m).data), "Ask for fewer draws.")
    rng = generator(random_seed)
    prior = posterior_dataset(m.model, draw_from_priors(m.model, draws, rng), 1)
    outcomes = _replicated(m, surface_of(m, Draws(m.equation, prior)), rng)
    m.idata["prior"] = prior
    m.idata["prior_predictive"] = outcomes
    return m.idata


def posterior_predictive(m: Fit, draws: int | None = None, random_seed: Seed = None) -> xr.DataTree:
    """Add the `posterior_predictive` group to `m.idata`, and return it.

    `draws` keeps that many per chain. ArviZ needs the same draws in `log_likelihood`, so that
    group follows. Censoring is not applied to the replicated outcomes.
    """
    m.idata["posterior_predictive"] = replications(m, draws, random_seed)
    if "log_likelihood" in m.idata:
        kept = m.idata["posterior_predictive"].indexes["draw"]
        if not m.idata["log_likelihood"].indexes["draw"].equals(kept):
            log_likelihood(m)
    return m.idata


def replications(m: Fit, draws: int | None, random_seed: Seed) -> xr.Dataset:
    """New outcomes for the fitted rows."""
    posterior = thinned(m, draws)
    outcomes = _replicated(m, surface_of(m, posterior), generator(random_seed))
    return outcomes.assign_coords(draw=posterior.dataset["draw"])


def log_likelihood(m: Fit) -> xr.DataTree:
    """Add the pointwise `log_likelihood` group to `m.idata`, and return it."""
    draws = checked_fit(m).unadjusted
    if "posterior_predictive" in m.idata:
        kept = m.idata["posterior_predictive"].indexes["draw"]
        draws = Draws(m.equation, draws.dataset.sel(draw=kept))
    check_size(draws.count * len(m.data), "Use mc.loo, which works in blocks.")
    values = np.empty((draws.count, len(m.data)))
    for rows, block in pointwise(m, draws=draws):
        values[:, rows] = block
    labelled = labelled_draws(values, draws.chains, {"row": np.arange(len(m.data))})
    m.idata["log_likelihood"] = labelled.assign_coords(draw=draws.dataset["draw"]).to_dataset(
        name="y"
    )
    return m.idata


def log_prior(m: Fit) -> xr.DataTree:
    """Add the `log_prior` group to `m.idata`, and return it.

    With `log_likelihood`, it lets `az.psense_summary` check how much the priors matter. It has the
    log-density of each variable that has priors. Group effects and smooths are left out: their
    distribution is part of the model, and its SDs are what has a prior.
    """
    model = checked_fit(m).model
    draws = m.unadjusted
    values = restored(model, draws.dataset)
    densities = {
        name: sum(u.log_prior(model.priors, values) - u.log_jacobian(values) for u in unknowns)
        for name, unknowns in model.variables.items()
    }
    m.idata["log_prior"] = xr.Dataset(
        {
            name: labelled_draws(np.asarray(x), draws.chains, {})
            for name, x in densities.items()
            if np.ndim(x)
        }
    )
    return m.idata


def thinned(m: Fit, draws: int | None) -> Draws:
    """About this many evenly spaced draws from each chain."""
    posterior = checked_fit(m).idata["posterior"].to_dataset()
    if draws is not None:
        check_count("draws", draws)
        posterior = posterior.isel(
            draw=slice(0, None, max(1, posterior.sizes["draw"] // draws))
        ).isel(draw=slice(draws))
    return Draws(m.equation, posterior)


def _replicated(m: Fit, surface: Surface, rng: np.random.Generator) -> xr.Dataset:
    values = predict(m, None, "predictive", "fitted", rng, surface).draws
    if surface.family.is_discrete:
        values = values.clip(max=2**62).astype(int)
    return values.assign_coords(row=np.arange(len(m.data))).to_dataset(name="y")
