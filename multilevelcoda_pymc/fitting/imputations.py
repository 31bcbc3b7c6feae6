"""`fit_imputations`: the fits of several imputed data sets as one posterior."""

import dataclasses
from collections.abc import Sequence
from itertools import chain

import xarray as xr
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Seed, generator, new_seed
from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.columns.selection import Selection, Subset
from multilevelcoda_pymc.errors import Error, listing
from multilevelcoda_pymc.fitting.congeniality import left_out_of
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.pooling import pooled
from multilevelcoda_pymc.fitting.sampling import sample_posterior
from multilevelcoda_pymc.model.binding import Data, Formula
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.ranks import Rank
from multilevelcoda_pymc.model.separation import separated_columns
from multilevelcoda_pymc.model.specification import Families, Links, bound, specify
from multilevelcoda_pymc.priors.specs import GivenPriors
from multilevelcoda_pymc.progress import progress
from multilevelcoda_pymc.terms.factors import labels_of
from multilevelcoda_pymc.workers import Executor, distributed

# An imputation's draws, how they were sampled, and its separated columns.
type _Result = tuple[xr.DataTree, Settings, tuple[str, ...]]


def fit_imputations(
    formula: Formula,
    data: Sequence[Data],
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
    executor: Executor = None,
    backend: str = "auto",
) -> Fit:
    """Fit each imputation in `data`, and pool their chains, which mixes their posteriors.

    The first sets the priors and any knots for all. References use the imputations' average
    coordinates, and R-hat is judged within each imputation.

    Parameters
    ----------
    formula, family, link, priors, draws, chains, random_seed, progressbar, tune, target_accept
        As in `fit`. The draws and chains are for each imputation.
    data
        The imputations, as frames or `Composition`s.
    weights, frequency_weights, strata, psu, subset, rank, backend
        As in `fit`.
    executor
        As in `simulation_study`.

    Returns
    -------
    Fit
        Its summary has `fmi`, the fraction of missing information.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> people = mc.datasets.load("cohort")[:300]
    >>> frames = mc.impute(people, [], covariates=["BMI"], outcomes=["SB"], imputations=3)
    >>> "fmi" in mc.fit_imputations("SB ~ BMI", frames, random_seed=1).summary()
    True
    """
    if not isinstance(data, list | tuple) or len(data) < 2:
        raise Error("Pass a list of two or more imputations, each through mc.complr.")
    rng = generator(random_seed)
    settings = Settings(draws, tune, chains, 0, target_accept, backend)
    settings.check()
    selection = Selection.of(weights, frequency_weights, strata, psu, subset)
    first = specify(formula, data[0], family, link, priors, selection, rank)
    others = [bound(formula, own, family, link, priors, selection, rank) for own in data[1:]]
    for other in others:
        _check_alike(first, other)
    models = chain([first], (Model(first.spec, other.rows) for other in others))
    tasks = ((k, model, replace(settings, seed=new_seed(rng))) for k, model in enumerate(models))
    results: dict[int, _Result] = {}
    with progress(progressbar) as shown:
        shown.stage("Fitting imputations", len(data))
        for k, result in distributed(_fit_one, tasks, len(data), executor):
            results[k] = result
            shown.reached(len(results))
    trees, used, separated = zip(*(results[k] for k in sorted(results)), strict=True)
    spec = dataclasses.replace(first.spec, separated=tuple(dict.fromkeys(chain(*separated))))
    spec = dataclasses.replace(spec, left_out=tuple(left_out_of(data[0], first)))
    rows, idata = pooled([first.rows, *(other.rows for other in others)], trees, first.design)
    return Fit(Model(spec, rows), idata, used[0], len(data)).warned()


def _fit_one(k: int, model: Model, settings: Settings, cores: int | None) -> tuple[int, _Result]:
    fitted = sample_posterior(model, settings, cores)
    separated = separated_columns(model) if k else model.spec.separated
    return k, (fitted.idata.load(), fitted.settings, separated)


def _check_alike(first: Model, other: Model) -> None:
    def columns(design: Design) -> set[str]:
        products = [product for own in design.predictors for product in own.all_products()]
        categories = (name for own in design.equations for name in own.response.categories)
        return {*labels_of(products), *categories}

    design = first.design
    ids = sorted({*design.idvars, *(name for names in design.groupings for name in names)})
    same_rows = other.rows.index.equals(first.rows.index) and other.rows[ids].equals(
        first.rows[ids]
    )
    if other.design.compositions != design.compositions or not same_rows:
        raise Error(
            "The imputations must have the same rows, ids, parts and total. Pass complr a "
            "total, and choose any subset by columns that were not imputed."
        )
    if differing := sorted(columns(other.design) ^ columns(design)):
        raise Error(
            f"Only some imputations have {listing(differing)}. Merge that rare category with "
            "another before imputing."
        )
