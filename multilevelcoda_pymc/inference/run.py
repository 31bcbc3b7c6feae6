"""`fit`: from a formula and data to a `Fit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from multilevelcoda_pymc.arrays import Array, Seed, generator, single_threaded_blas
from multilevelcoda_pymc.errors import ConvergenceWarning, check_count, warn
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.formula.selection import Selection, Subset
from multilevelcoda_pymc.inference.compiler import collector_paused
from multilevelcoda_pymc.inference.density import Density
from multilevelcoda_pymc.inference.fitted import UNADJUSTED, Fit
from multilevelcoda_pymc.inference.laplace import standardise
from multilevelcoda_pymc.inference.nuts import DEFAULT_TUNE, Settings, sample
from multilevelcoda_pymc.inference.posterior import SAMPLE, Draws, posterior_dataset
from multilevelcoda_pymc.inference.progress import Progress, progress
from multilevelcoda_pymc.inference.recovery import with_group_effects
from multilevelcoda_pymc.inference.specification import Specification, specify
from multilevelcoda_pymc.inference.survey.adjustment import design_adjusted, kept_blocks
from multilevelcoda_pymc.model.graph import build_graph
from multilevelcoda_pymc.model.problem import Problem

_ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}


def fit(
    formula: Any,
    data: Any,
    family: str | Family = "gaussian",
    link: str | None = None,
    priors: Mapping[str, Any] | None = None,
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
    tune: int = DEFAULT_TUNE,
    target_accept: float | None = None,
    cores: int | None = None,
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
        Draws kept per chain, chains, and warm-up draws per chain.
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
    target_accept
        NUTS's acceptance target. By default 0.8, raised automatically if any draw diverges.
    cores
        How many chains run at once; by default as many as there are cores.
    """
    if cores is not None:
        check_count("cores", cores)
    settings = Settings(
        draws, tune, chains, int(generator(random_seed).integers(2**62)), target_accept
    )
    selection = Selection.of(weights, frequency_weights, strata, psu, subset)
    spec, problem = specify(formula, data, settings, family, link, priors, selection)
    result = sample_posterior(spec, problem, cores, progressbar)
    for message in result.problems():
        warn(message, ConvergenceWarning)
    return result


def standardised_density(spec: Specification, problem: Problem, shown: Progress) -> Density:
    """The model's compiled density, in coordinates where the posterior is near standard normal."""
    shown.stage("Compiling (slow only the first time for each kind of model)")
    density = Density(build_graph(problem, spec.priors))
    shown.stage("Finding the posterior's scale")
    standardise(density, problem)
    return density


def sample_posterior(
    spec: Specification,
    problem: Problem,
    cores: int | None = None,
    progressbar: bool = False,
    adjust: bool = True,
) -> Fit:
    """Sample a checked model, and `adjust` for its survey design. Problems are not reported."""
    settings = spec.settings
    with progress(progressbar) as shown, single_threaded_blas(), collector_paused():
        density = standardised_density(spec, problem, shown)
        run = sample(density, settings, cores, shown)
        shown.stage("Collecting draws")
        values = density.outputs(run.positions, density.graph.outputs)
        posterior = posterior_dataset(problem, values, settings.chains)
        others = {}
        if adjust and spec.design.survey:
            shown.stage("Adjusting for the survey design")
            others[UNADJUSTED] = posterior
            posterior = _adjusted(spec, problem, values, posterior)
        posterior = with_group_effects(problem, posterior, settings.seed)
    statistics = xr.Dataset(
        {_ARVIZ_NAMES.get(name, name): (SAMPLE, x) for name, x in run.statistics.items()},
        {dim: posterior[dim] for dim in SAMPLE},
        {"inference_library": "nutpie", "target_accept": run.target_accept},
    )
    groups = {
        "posterior": posterior,
        "sample_stats": statistics,
        "observed_data": _observed(problem),
    }
    return Fit(spec, problem.rows, xr.DataTree.from_dict(groups | others), problem)


def _adjusted(
    spec: Specification, problem: Problem, values: dict[str, Array], posterior: xr.Dataset
) -> xr.Dataset:
    settings = spec.settings
    for block in kept_blocks(problem):
        if block.variable not in values:
            whole = Draws(problem.layout, with_group_effects(problem, posterior, settings.seed))
            values[block.variable] = block.to_fitted @ whole.flat(block.variable)
    rng = np.random.default_rng([settings.seed, 0, 1])  # Apart from the group effects' streams.
    adjusted = design_adjusted(problem, spec.priors, values, rng)
    return posterior_dataset(problem, adjusted, settings.chains)


def _observed(problem: Problem) -> xr.Dataset:
    response, y = problem.layout.design.response, problem.outcome.y
    rows = {"row": np.arange(y.shape[1])}
    if response.composition:
        y = y * (response.composition.total / y.sum(0))
    if problem.layout.family.outcome in ("multivariate", "composition"):
        dim = "part" if response.composition else "outcome"
        labels = np.array(problem.layout.family.components(response), dtype=object)
        return xr.Dataset({"y": (("row", dim), y.T)}, rows | {dim: labels})
    return xr.Dataset(
        {"y": ("row", y[0].astype(int) if problem.layout.family.is_discrete else y[0])}, rows
    )
