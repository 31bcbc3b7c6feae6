"""What ArviZ's checks need: prior and posterior predictive draws, and log-likelihoods."""

from typing import Any

import numpy as np
import xarray as xr

from multilevelcoda_pymc.arrays import Seed, generator
from multilevelcoda_pymc.errors import check_count
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.inference.posterior import Draws, posterior_dataset
from multilevelcoda_pymc.model.prior_draws import draw_from_priors
from multilevelcoda_pymc.prediction.estimates import check_size, labelled_draws
from multilevelcoda_pymc.prediction.likelihood import pointwise
from multilevelcoda_pymc.prediction.predict import predict
from multilevelcoda_pymc.prediction.surface import Surface, checked_fit, surface_of


def prior_predictive(m: Fit, draws: int = 500, random_seed: Seed = None) -> xr.DataTree:
    """Add the `prior` and `prior_predictive` groups to `m.idata`, and return it."""
    check_count("draws", draws, 2)
    check_size(draws * len(checked_fit(m).data), "Ask for fewer draws.")
    rng = generator(random_seed)
    prior = posterior_dataset(m.problem, draw_from_priors(m.problem, m.spec.priors, draws, rng), 1)
    outcomes = _replicated(m, surface_of(m, Draws(m.layout, prior)), rng)
    m.idata["prior"], m.idata["prior_predictive"] = prior, outcomes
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
        draws = Draws(m.layout, draws.dataset.sel(draw=kept))
    check_size(draws.count * len(m.data), "Use mc.loo, which works in blocks.")
    values = np.empty((draws.count, len(m.data)))
    for rows, block in pointwise(m, draws=draws):
        values[:, rows] = block
    labelled = labelled_draws(values, draws.chains, {"row": np.arange(len(m.data))})
    m.idata["log_likelihood"] = labelled.assign_coords(draw=draws.dataset["draw"]).to_dataset(
        name="y"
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
    return Draws(m.layout, posterior)


def _replicated(m: Fit, surface: Surface, rng: Any) -> xr.Dataset:
    values = predict(m, None, "predictive", "fitted", rng, surface).draws
    if surface.family.is_discrete:
        values = values.clip(max=2**62).astype(int)
    return values.assign_coords(row=np.arange(len(m.data))).to_dataset(name="y")
