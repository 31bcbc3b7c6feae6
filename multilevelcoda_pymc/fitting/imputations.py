"""`fit_imputations`: the fits of several imputed data sets as one posterior."""

import dataclasses
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
import xarray as xr
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Seed, generator, new_seed
from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.columns.selection import Selection, Subset
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import Error, listing
from multilevelcoda_pymc.fitting.fitted import UNADJUSTED, Fit
from multilevelcoda_pymc.fitting.sampling import sample_posterior
from multilevelcoda_pymc.model.binding import Data, Formula
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.model import Model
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
    tune: int | None = None,
    target_accept: float | None = None,
    executor: Executor = None,
    backend: str = "auto",
) -> Fit:
    """Fit each imputation in `data`, and pool their chains, which mixes their posteriors.

    The first sets the priors and any knots for all. References use the imputations' average
    coordinates, and R-hat is judged within each imputation. `executor` is as in
    `simulation_study`, and the other arguments as in `fit`.
    """
    if not isinstance(data, list | tuple) or len(data) < 2:
        raise Error("Pass a list of two or more imputations, each through mc.complr.")
    rng = generator(random_seed)
    settings = Settings(draws, tune, chains, 0, target_accept, backend)
    settings.check()
    selection = Selection.of(weights, frequency_weights, strata, psu, subset)
    first = specify(formula, data[0], family, link, priors, selection)
    others = [bound(formula, own, family, link, priors, selection) for own in data[1:]]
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
    rows = _averaged([first.rows, *(other.rows for other in others)], first.design)
    return Fit(Model(spec, rows), _pooled(trees), used[0], len(data)).warned()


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


def _pooled(trees: Sequence[xr.DataTree]) -> xr.DataTree:
    groups = {"observed_data": trees[0]["observed_data"].to_dataset()}
    for name in {"posterior", "sample_stats", UNADJUSTED}.intersection(trees[0].children):
        joined = xr.concat([tree[name].to_dataset() for tree in trees], "chain", join="exact")
        groups[name] = joined.assign_coords(chain=np.arange(joined.sizes["chain"]))
    for variable in groups["posterior"].values():
        variable.attrs.pop("drawn_on_demand", None)
    return xr.DataTree.from_dict(groups)


def _averaged(frames: Sequence[pd.DataFrame], design: Design) -> pd.DataFrame:
    """One frame that stands for all.

    An average of categories or of outcomes need not be one, so for those the clusters take turns
    among the imputations.
    """
    data = frames[0].copy()
    turns = clusters(data, design.idvars).codes if design.idvars else np.arange(len(data))
    positions = turns.astype(int) % len(frames) * len(data) + np.arange(len(data))
    for name in data:
        if all(frame[name].equals(data[name]) for frame in frames):
            continue
        is_kind = name in design.stepped_variables.union(
            *(e.response.variables for e in design.equations)
        )
        if is_kind or data[name].dtype == "category" or data[name].nunique() <= 2:
            data[name] = pd.concat([frame[name] for frame in frames]).array[positions]
        else:
            data[name] = np.mean([frame[name] for frame in frames], axis=0)
    return data
