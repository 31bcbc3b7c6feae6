"""`fit_imputations`: the fits of several imputed data sets as one posterior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Seed, generator
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import ConvergenceWarning, Error, listing, warn
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.registry import find_family, is_built_in, portable
from multilevelcoda_pymc.formula.design import Design, labels_of
from multilevelcoda_pymc.formula.selection import Selection, Subset
from multilevelcoda_pymc.inference.fitted import UNADJUSTED, Fit
from multilevelcoda_pymc.inference.nuts import DEFAULT_TUNE, Settings
from multilevelcoda_pymc.inference.progress import progress
from multilevelcoda_pymc.inference.run import sample_posterior
from multilevelcoda_pymc.inference.specification import Specification, specify
from multilevelcoda_pymc.inference.workers import distributed
from multilevelcoda_pymc.model.problem import pose


def fit_imputations(
    formula: Any,
    data: Sequence[Any],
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
    executor: Any = None,
) -> Fit:
    """Fit each imputation in `data`, and pool their chains, which mixes their posteriors.

    The first sets the priors and any knots for all. References use the imputations' average
    coordinates, and R-hat is judged within each imputation. `executor` is as in
    `simulation_study`, and the other arguments as in `fit`.
    """
    if not isinstance(data, list | tuple) or len(data) < 2:
        raise Error("Pass a list of two or more imputations, each through mc.complr.")
    rng = generator(random_seed)
    settings = Settings(draws, tune, chains, 0, target_accept)
    record = find_family(family)
    selection = Selection.of(weights, frequency_weights, strata, psu, subset)
    specified = (specify(formula, own, settings, record, link, priors, selection) for own in data)
    specs, frames = zip(*((spec, problem.rows) for spec, problem in specified), strict=True)
    _check_alike(specs, frames)
    tasks = (
        (k, replace(specs[0], settings=replace(settings, seed=seed)), rows, portable(record))
        for k, (rows, seed) in enumerate((rows, int(rng.integers(2**62))) for rows in frames)
    )
    trees: dict[int, xr.DataTree] = {}
    with progress(progressbar) as shown:
        shown.stage("Fitting imputations", len(frames))
        for k, tree in distributed(_fit_one, tasks, len(frames), executor):
            trees[k] = tree
            shown.reached(len(trees))
    separated = tuple(dict.fromkeys(name for spec in specs for name in spec.separated))
    result = Fit(
        replace(specs[0], imputations=len(frames), separated=separated),
        _averaged(frames, specs[0].design),
        _pooled([trees[k] for k in sorted(trees)]),
        family=None if is_built_in(record) else record,
    )
    for message in result.problems():
        warn(message, ConvergenceWarning)
    return result


def _fit_one(
    k: int, spec: Specification, rows: pd.DataFrame, family: str | Family, cores: int | None
) -> tuple[int, xr.DataTree]:
    return k, sample_posterior(spec, pose(spec.layout(family), rows), cores).idata.load()


def _check_alike(specs: Sequence[Specification], frames: Sequence[pd.DataFrame]) -> None:
    def columns(design: Design) -> set[str]:
        terms = [term for predictor in design.predictors for term in predictor.all_terms()]
        return {*labels_of(terms), *design.response.categories}

    first = specs[0].design
    ids = sorted({*first.idvars, *(name for names in first.groupings for name in names)})
    for spec, rows in zip(specs, frames, strict=True):
        same_rows = rows.index.equals(frames[0].index) and rows[ids].equals(frames[0][ids])
        if spec.design.compositions != first.compositions or not same_rows:
            raise Error(
                "The imputations must have the same rows, ids, parts and total. Pass complr a "
                "total, and choose any subset by columns that were not imputed."
            )
        if differing := sorted(columns(spec.design) ^ columns(first)):
            raise Error(
                f"Only some imputations have {listing(differing)}. Merge that rare category with "
                "another before imputing."
            )


def _pooled(trees: list[xr.DataTree]) -> xr.DataTree:
    groups = {"observed_data": trees[0]["observed_data"].to_dataset()}
    for name in {"posterior", "sample_stats", UNADJUSTED}.intersection(trees[0].children):
        joined = xr.concat([tree[name].to_dataset() for tree in trees], "chain", join="exact")
        groups[name] = joined.assign_coords(chain=np.arange(joined.sizes["chain"]))
    groups["posterior"] = groups["posterior"].drop_attrs()  # Nothing is drawn on demand any more.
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
        is_kind = name in design.stepped_variables | design.response.variables
        if is_kind or data[name].dtype == "category" or data[name].nunique() <= 2:
            data[name] = pd.concat([frame[name] for frame in frames]).array[positions]
        else:
            data[name] = np.mean([frame[name] for frame in frames], axis=0)
    return data
