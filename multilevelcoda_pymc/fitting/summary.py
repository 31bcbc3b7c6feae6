"""Summaries of draws, and convergence checks."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native import extremes
from multilevelcoda_pymc.backends.protocol import UnavailableError
from multilevelcoda_pymc.errors import Error, check_probability, listing
from multilevelcoda_pymc.model.variables import AUXILIARY, SAMPLE
from multilevelcoda_pymc.terms.horseshoe import PART_BETA

_WORTH_A_KERNEL = 100_000  # values
MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100

type Rope = tuple[float, float] | None


def describe(draws: Array, ci_prob: float) -> dict[str, Array]:
    """Mean, SD and equal-tailed interval over the last axis."""
    check_probability("ci_prob", ci_prob)
    tail = (1 - ci_prob) / 2 * (draws.shape[-1] - 1)
    below = int(tail)
    fraction = tail % 1
    mean, sd, ordered = _moments_and_ends(draws, below + 2)
    ends = [
        ordered[..., at] * (1 - fraction) + ordered[..., near] * fraction
        for at, near in ((below, below + 1), (-1 - below, -2 - below))
    ]
    return {"mean": mean, "sd": sd, "lower": ends[0], "upper": ends[1]}


def _moments_and_ends(draws: Array, count: int) -> tuple[Array, Array, Array]:
    """With at least the `count` least and greatest draws, in order."""
    if draws.ndim == 2 and draws.flags.f_contiguous and draws.size > _WORTH_A_KERNEL:
        with suppress(UnavailableError), np.errstate(invalid="ignore"):
            return extremes(draws.T, count)
    draws = np.ascontiguousarray(draws)
    return draws.mean(-1), draws.std(-1, ddof=1), np.sort(draws)  # Faster than np.quantile.


def evidence(draws: Array, null: Array | float, rope: Rope) -> dict[str, Array]:
    """Given a region of practical equivalence: the probabilities of direction and of that."""
    if rope is None:
        return {}
    try:
        low, high = map(float, rope)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low <= high:
        raise Error(f"rope must be its lower and upper end, such as (-0.1, 0.1), not {rope!r}.")
    unknown = 0 * draws[..., 0]
    return {
        "pd": np.maximum((draws > null).mean(-1), (draws < null).mean(-1)) + unknown,
        "in_rope": ((low <= draws) & (draws <= high)).mean(-1) + unknown,
    }


def parameter_names(posterior: xr.Dataset) -> dict[str, list[str]]:
    """The summary's rows for each variable, leaving out the individual effects."""
    names = {}
    for name, variable in posterior.data_vars.items():
        if AUXILIARY in variable.attrs:
            continue
        if variable.ndim == 2:
            names[str(name)] = [str(name)]
        elif variable.ndim == 3:
            labels = posterior.indexes[variable.dims[2]][_is_shown(variable)]
            names[str(name)] = [
                label if name in ("beta", PART_BETA) else f"{name}({label})" for label in labels
            ]
    return names


def _is_shown(variable: xr.DataArray) -> Array:
    """The labels of an equation that latent means imply begin with a bracket."""
    labels = variable.indexes[variable.dims[2]] if variable.ndim == 3 else [""]
    return np.array([not re.match(r"\((latent \w+|\w*ilr\d+)\)", label) for label in labels])


def parameter_draws(posterior: xr.Dataset) -> xr.DataArray:
    """Those parameters along one labelled dimension."""
    by_variable = parameter_names(posterior)
    names = [name for own in by_variable.values() for name in own]
    columns = [
        np.atleast_3d(posterior[name].to_numpy())[..., _is_shown(posterior[name])]
        for name in by_variable
    ]
    coords = {dim: posterior[dim] for dim in SAMPLE} | {"parameter": names}
    return xr.DataArray(np.concatenate(columns, axis=2), coords, (*SAMPLE, "parameter"))


def diagnostics(draws: xr.DataArray) -> pd.DataFrame:
    """R-hat and effective sample sizes; NaN for a parameter that is fixed."""
    values = np.ascontiguousarray(draws.to_numpy().transpose(2, 0, 1))
    table = pd.DataFrame(np.nan, draws.indexes["parameter"], ["r_hat", "ess_bulk", "ess_tail"])
    free = np.ptp(values, axis=(1, 2)) > 1e-14 * np.abs(values[:, 0, 0])
    # ArviZ takes a range below 1e-15 for a constant, and ranks do not mind rescaling.
    values = values[free] / values[free].std((1, 2), keepdims=True)
    half = values.shape[2] // 2
    chains = values if values.shape[1] > 1 else values[..., : 2 * half].reshape(-1, 2, half)
    if free.any():
        with np.errstate(all="ignore"):
            table.loc[free, "r_hat"] = array_stats.rhat(chains)
            table.loc[free, "ess_bulk"] = array_stats.ess(values, method="bulk")
            table.loc[free, "ess_tail"] = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
    return table


def divergences(statistics: xr.Dataset) -> int:
    """A sampler other than NUTS has none."""
    return int(statistics["diverging"].sum()) if "diverging" in statistics else 0


def convergence_problems(table: pd.DataFrame, statistics: xr.Dataset) -> list[str]:
    """What is wrong with a run, and what to do about it."""
    problems = []
    sizes = statistics.sizes
    total = sizes["chain"] * sizes["draw"]
    more = f"draws={4 * sizes['draw']}"
    if count := divergences(statistics):
        problems.append(
            f"{count:,} of {total:,} draws diverged, so part of the posterior may be "
            "missed. Raise target_accept (up to 0.999), tighten the priors on SDs, or drop group "
            "terms that the data cannot inform."
        )
    if len(high := table["r_hat"][table["r_hat"] > MAX_R_HAT]):
        problems.append(
            f"R-hat is above {MAX_R_HAT} (up to {high.max():.3f}) for {listing(high.index, 5)}: "
            f"the chains disagree. Refit with {more}; if that does not help, simplify the model."
        )
    least = MIN_ESS_PER_CHAIN * sizes["chain"]
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    if len(low := ess[ess < least]):
        problems.append(
            f"The effective sample size (ESS) is below {least} (down to {low.min():.0f}) for "
            f"{listing(low.index, 5)}, so their intervals are imprecise. Refit with {more}."
        )
    return problems
