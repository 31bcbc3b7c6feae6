"""`fit_imputations`: the fits of several imputed data sets as one posterior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Seed, generator
from multilevelcoda_pymc.errors import ConvergenceWarning, Error, warn
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.registry import find_family, portable
from multilevelcoda_pymc.formula.design import Design
from multilevelcoda_pymc.inference.fitted import Fit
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
    rng, settings = generator(random_seed), Settings(draws, tune, chains, 0, target_accept)
    specified = (
        specify(formula, own, settings, family, link, priors, weights, frequency_weights)
        for own in data
    )
    specs, frames = zip(*((spec, problem.rows) for spec, problem in specified), strict=True)
    for spec, rows in zip(specs, frames, strict=True):
        labels = rows.select_dtypes("category").equals(frames[0].select_dtypes("category"))
        if spec.design.compositions != specs[0].design.compositions or not labels:
            raise Error(
                "The imputations must have the same rows, parts and total. Pass complr a total."
            )
    seeded = (
        replace(specs[0], settings=replace(settings, seed=int(rng.integers(2**62)))) for _ in frames
    )
    tasks = (
        (k, spec, rows, portable(spec.family))
        for k, (spec, rows) in enumerate(zip(seeded, frames, strict=True))
    )
    trees: dict[int, xr.DataTree] = {}
    with progress(progressbar) as shown:
        shown.stage("Fitting imputations", len(frames))
        for k, tree in distributed(_fit_one, tasks, len(frames), executor):
            trees[k] = tree
            shown.reached(len(trees))
    result = Fit(
        replace(specs[0], imputations=len(frames)),
        _averaged(frames, specs[0].design),
        _pooled([trees[k] for k in sorted(trees)]),
    )
    for message in result.problems():
        warn(message, ConvergenceWarning)
    return result


def _fit_one(
    k: int, spec: Specification, rows: pd.DataFrame, family: str | Family, cores: int | None
) -> tuple[int, xr.DataTree]:
    find_family(family)
    return k, sample_posterior(spec, pose(spec.layout(), rows), cores).idata.load()


def _pooled(trees: list[xr.DataTree]) -> xr.DataTree:
    groups = {"observed_data": trees[0]["observed_data"].to_dataset()}
    for name in ("posterior", "sample_stats"):
        joined = xr.concat([tree[name].to_dataset() for tree in trees], "chain", join="exact")
        groups[name] = joined.assign_coords(chain=np.arange(joined.sizes["chain"]))
    groups["posterior"] = groups["posterior"].drop_attrs()  # Nothing is drawn on demand any more.
    return xr.DataTree.from_dict(groups)


def _averaged(frames: Sequence[pd.DataFrame], design: Design) -> pd.DataFrame:
    data = frames[0].copy()
    # An average of categories or of outcomes need not be one, so those keep their first values.
    for name in (
        set(data.select_dtypes("number")) - design.stepped_variables - design.response.variables
    ):
        if not all(frame[name].equals(data[name]) for frame in frames):
            data[name] = np.mean([frame[name] for frame in frames], axis=0)
    return data
