"""`fit`: from a formula and data to a `Fit`."""

from collections.abc import Mapping

from multilevelcoda_pymc.arrays import Seed
from multilevelcoda_pymc.columns.selection import Subset
from multilevelcoda_pymc.fitting.built import build
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.binding import Data, Formula
from multilevelcoda_pymc.model.ranks import Rank
from multilevelcoda_pymc.model.specification import Families, Links
from multilevelcoda_pymc.priors.specs import GivenPriors


def fit(
    formula: Formula,
    data: Data,
    family: Families = "gaussian",
    link: Links = None,
    priors: GivenPriors | None = None,
    draws: int = 1000,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = True,
    *,
    weights: str | None = None,
    frequency_weights: str | None = None,
    strata: str | None = None,
    psu: str | None = None,
    subset: Subset = None,
    rank: Rank = None,
    tune: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
    backend: str = "auto",
    sampler_kwargs: Mapping[str, object] | None = None,
) -> Fit:
    """Fit a Bayesian multilevel model by NUTS.

    Parameters
    ----------
    formula
        Such as "Stress ~ bilr + wilr + (1|ID)". A list adds formulas for further parameters:
        ["y ~ x", "sigma ~ group"].
    data
        A `Composition` or a frame. Rows with missing values are dropped, with a warning.
    family, link
        Bambi's names, or a `Family` of your own.
    priors
        A `Prior`, or a number to fix the parameter at, for any name that `Fit.priors` shows, a
        term ("bilr"), or a class ("common", "sd", "cor").
    draws, chains, tune
        Draws kept per chain, chains, and warm-up draws per chain (300, or 1,000 with PyMC).
    random_seed
        Makes the fit reproducible, on any number of cores.
    weights, frequency_weights
        The column of survey weights, or of repeat counts.
    strata, psu
        The columns of a survey's strata and primary sampling units. With these or `weights`, the
        draws are adjusted for the design. Without `psu`, the units are the outermost groups, or
        else the rows.
    subset
        Fit only these rows, and keep the whole design: a condition such as "Age >= 65", or a mask.
    rank
        For a composition as the outcome, how many factors its group and residual covariances have,
        or "full". By default they are in full up to 15 parts, and beyond have up to three factors.
    target_accept
        NUTS's acceptance target. By default 0.8, raised automatically if any draw diverges.
    cores
        How many chains run at once; by default as many as there are cores.
    backend
        "native" is the fast path, and "pymc" is `pm.sample` on `pymc_model`. "auto" takes the
        first, and the second where that cannot run.
    sampler_kwargs
        Further arguments of `pm.sample`, such as {"nuts_sampler": "numpyro"}. They imply "pymc".
    progressbar
        Whether to show progress.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> comp = mc.datasets.example_composition()
    >>> m = mc.fit("Stress ~ wilr1 + (1|ID)", comp, random_seed=1)
    >>> m.summary().index.tolist()
    ['Intercept', 'wilr1', 'sd(Intercept|ID)', 'sigma']
    """
    built = build(
        formula,
        data,
        family,
        link,
        priors,
        weights=weights,
        frequency_weights=frequency_weights,
        strata=strata,
        psu=psu,
        subset=subset,
        rank=rank,
    )
    return built.fit(
        draws,
        chains,
        random_seed,
        progressbar,
        tune=tune,
        target_accept=target_accept,
        cores=cores,
        backend=backend,
        sampler_kwargs=sampler_kwargs,
    )
