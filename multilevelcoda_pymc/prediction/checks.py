"""What ArviZ's checks need: prior and posterior predictive draws, and log-densities."""

import numpy as np
import xarray as xr

from multilevelcoda_pymc.arrays import Seed, generator
from multilevelcoda_pymc.errors import check_count
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.prior_draws import draw_from_priors
from multilevelcoda_pymc.model.variables import posterior_dataset, restored, row_coords
from multilevelcoda_pymc.prediction.estimates import check_size, labelled_draws
from multilevelcoda_pymc.prediction.pointwise import pointwise
from multilevelcoda_pymc.prediction.predict import predict
from multilevelcoda_pymc.prediction.surface import checked_fit, surface_of
from multilevelcoda_pymc.progress import shown_if_slow


@shown_if_slow("Drawing from the priors")
def prior_predictive(m: Fit, draws: int = 500, random_seed: Seed = None) -> xr.DataTree:
    """Add the `prior` and `prior_predictive` groups to `m.idata`, and return it.

    Parameters
    ----------
    m
        A fit.
    draws
        How many to make.
    random_seed
        Makes the result reproducible.

    Returns
    -------
    xarray.DataTree
        `m.idata` itself.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> "prior_predictive" in mc.prior_predictive(mc.datasets.example_fit(), draws=50)
    True
    """
    check_count("draws", draws, 2)
    check_size(draws * len(checked_fit(m).data), "Ask for fewer draws.")
    rng = generator(random_seed)
    prior = posterior_dataset(m.model, draw_from_priors(m.model, draws, rng), 1)
    outcomes = _by_equation(m, [_replicated(own, prior, rng, False) for own in m.outcomes])
    m.idata["prior"] = prior
    m.idata["prior_predictive"] = outcomes
    return m.idata


@shown_if_slow("Simulating outcomes")
def posterior_predictive(m: Fit, draws: int | None = None, random_seed: Seed = None) -> xr.DataTree:
    """Add the `posterior_predictive` group to `m.idata`, and return it.

    Censoring is not applied to the replicated outcomes.

    Parameters
    ----------
    m
        A fit.
    draws
        How many to keep per chain. ArviZ needs the same draws in `log_likelihood`, so that group
        follows.
    random_seed
        Makes the result reproducible.

    Returns
    -------
    xarray.DataTree
        `m.idata` itself.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> idata = mc.posterior_predictive(mc.datasets.example_fit(), draws=20)
    >>> idata.posterior_predictive.sizes["draw"]
    20
    """
    rng = generator(random_seed)
    outcomes = [replications(own, draws, rng) for own in checked_fit(m).outcomes]
    m.idata["posterior_predictive"] = _by_equation(m, outcomes)
    if "log_likelihood" in m.idata:
        kept = m.idata["posterior_predictive"].indexes["draw"]
        if not m.idata["log_likelihood"].indexes["draw"].equals(kept):
            log_likelihood(m)
    return m.idata


def replications(m: Fit, draws: int | None, random_seed: Seed) -> xr.Dataset:
    """New outcomes for the fitted rows."""
    rng = generator(random_seed)
    if m.each_imputation:
        return xr.concat([replications(own, draws, rng) for own in m.each_imputation], "chain")
    posterior = thinned(m, draws).dataset
    outcomes = _replicated(m, posterior, rng, True)
    return outcomes.assign_coords(chain=posterior["chain"], draw=posterior["draw"])


@shown_if_slow("Scoring the rows")
def log_likelihood(m: Fit) -> xr.DataTree:
    """Add the pointwise `log_likelihood` group to `m.idata`, and return it.

    Parameters
    ----------
    m
        A fit.

    Returns
    -------
    xarray.DataTree
        `m.idata` itself.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> "log_likelihood" in mc.log_likelihood(mc.datasets.example_fit())
    True
    """
    posterior = checked_fit(m).sampled_posterior
    if "posterior_predictive" in m.idata:
        posterior = posterior.sel(draw=m.idata["posterior_predictive"].indexes["draw"])
    chains = posterior.sizes["chain"]
    count = chains * posterior.sizes["draw"]
    check_size(count * len(m.data), "Use mc.loo, which works in blocks.")
    found = []
    for own in m.outcomes:
        values = np.empty((count, len(own.data)))
        versions = own.each_imputation or [own]
        for version, piece in zip(versions, np.split(values, len(versions)), strict=True):
            its_chains = posterior.sel(chain=version.idata["posterior"].indexes["chain"])
            for rows, block in pointwise(
                version, posterior=its_chains if versions[1:] else posterior
            ):
                piece[:, rows] = block
        labelled = labelled_draws(values, chains, {"row": np.arange(len(own.data))})
        found.append(labelled.assign_coords(draw=posterior["draw"]).to_dataset(name="y"))
    m.idata["log_likelihood"] = _by_equation(m, found)
    return m.idata


def log_prior(m: Fit) -> xr.DataTree:
    """Add the `log_prior` group to `m.idata`, and return it.

    With `log_likelihood`, it lets `az.psense_summary` check how much the priors matter. It has the
    log-density of each variable that has priors. Group effects and smooths are left out: their
    distribution is part of the model, and its SDs are what has a prior.

    Parameters
    ----------
    m
        A fit.

    Returns
    -------
    xarray.DataTree
        `m.idata` itself.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> "log_prior" in mc.log_prior(mc.datasets.example_fit())
    True
    """
    model = checked_fit(m).model
    draws = m.outcomes[0].unadjusted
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


def _by_equation(m: Fit, datasets: list[xr.Dataset]) -> xr.Dataset:
    """With the names and rows of `observed_data`."""
    rows = row_coords(m.model)
    renamed = []
    for equation, own in zip(m.design.equations, datasets, strict=True):
        names = {x: equation.variable(str(x)) for x in ("y", *own["y"].dims[2:]) if equation.name}
        renamed.append(own.assign_coords(row=rows[equation.variable("row")]).rename(names))
    return xr.merge(renamed, join="exact", compat="equals")


def _replicated(
    m: Fit, posterior: xr.Dataset, rng: np.random.Generator, with_neighbours: bool
) -> xr.Dataset:
    surface = surface_of(m, Draws(m.equation, posterior))
    values = predict(m, None, "predictive", "fitted", rng, surface, with_neighbours).draws
    if surface.family.is_discrete:
        values = values.clip(max=2**62).astype(int)
    return values.assign_coords(row=np.arange(len(m.data))).to_dataset(name="y")
