"""Several imputations' rows and draws as one fit's, and the way back."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import union_categoricals

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.model.design import Design

UNADJUSTED = "unadjusted_posterior"  # the sampler's own draws, where a survey design moved them
IMPUTED = "imputed_data"  # each imputation's values, in the rows and columns where they differ
_CLEARLY_HIGH = 1.05  # an R-hat
_SAMPLED = ("posterior", "sample_stats", UNADJUSTED)


def pooled(
    frames: Sequence[pd.DataFrame], trees: Sequence[xr.DataTree], design: Design
) -> tuple[pd.DataFrame, xr.DataTree]:
    """The chains end to end, and one frame that stands for all."""
    groups = {"observed_data": trees[0]["observed_data"].to_dataset()}
    for name in (name for name in _SAMPLED if name in trees[0]):
        joined = xr.concat([tree[name].to_dataset() for tree in trees], "chain", join="exact")
        groups[name] = joined.assign_coords(chain=np.arange(joined.sizes["chain"]))
    for variable in groups["posterior"].values():
        variable.attrs.pop("drawn_on_demand", None)
    rows = _averaged(frames, design)
    names = [name for name in rows if not all(frame[name].equals(rows[name]) for frame in frames)]
    values = np.array([[_numbers(frame[name], rows[name]) for name in names] for frame in frames])
    values = values.reshape(len(frames), len(names), len(rows))
    places = np.flatnonzero(((values != values[0]) & ~np.isnan(values)).any((0, 1)))
    groups[IMPUTED] = xr.Dataset(
        {"values": (("imputation", "column", "position"), values[..., places])},
        {"column": np.array(names, dtype=object), "position": places},
    )
    return rows, xr.DataTree.from_dict(groups)


def unpooled(
    rows: pd.DataFrame, idata: xr.DataTree, count: int
) -> Iterator[tuple[pd.DataFrame, xr.DataTree]]:
    imputed = idata[IMPUTED]["values"]
    places = imputed["position"].to_numpy()
    chains = idata["posterior"].sizes["chain"] // count
    for k, values in enumerate(imputed.to_numpy()):
        changed = {}
        for name, own in zip(imputed["column"].to_numpy().tolist(), values, strict=True):
            numbers = _numbers(rows[name], rows[name])
            numbers[places] = own
            is_text = rows[name].dtype == "category"
            changed[name] = (
                pd.Categorical.from_codes(numbers.astype(int), dtype=rows[name].dtype)
                if is_text
                else numbers
            )
        span = slice(k * chains, (k + 1) * chains)
        groups = {
            name: idata[name].to_dataset().isel(chain=span) for name in _SAMPLED if name in idata
        }
        groups["observed_data"] = idata["observed_data"].to_dataset()
        yield rows.assign(**changed), xr.DataTree.from_dict(groups)


def missing_information(draws: xr.DataArray, count: int, sizes: Array) -> Array:
    """The share of each parameter's variance that lies between imputations, by Rubin's rules.

    What sampling noise adds to that, given the effective `sizes`, is taken out.
    """
    values = draws.to_numpy().reshape(count, -1, draws.sizes["parameter"])
    within = values.var(1).mean(0)
    between = (1 + 1 / count) * np.maximum(
        values.mean(1).var(0, ddof=1) - within * count / sizes, 0
    )
    return between / (between + within + 1e-300)


def combined_r_hat(values: Array) -> Array:
    """Of (imputations, parameters). The largest of many would pass 1.01 by chance alone."""
    worst = values.max(0)
    return np.where(worst > _CLEARLY_HIGH, worst, np.sqrt((values**2).mean(0)))


def _numbers(values: pd.Series, like: pd.Series) -> Array:
    if like.dtype == "category":
        return values.cat.set_categories(like.cat.categories).cat.codes.to_numpy(float)
    return values.to_numpy(float, copy=True)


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
            joined = union_categoricals if data[name].dtype == "category" else np.concatenate
            data[name] = joined([frame[name] for frame in frames])[positions]
        else:
            data[name] = np.mean([frame[name] for frame in frames], axis=0)
    return data
