"""`loo`, `kfold` and `compare`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import compare as arviz_compare
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDData, ELPDDataLOO, ELPDDataLOOKFold
from msgspec.structs import replace
from scipy.special import logsumexp

from multilevelcoda_pymc.arrays import Array, Seed, generator, group_sums
from multilevelcoda_pymc.data.frames import clusters, column_names
from multilevelcoda_pymc.errors import ConvergenceWarning, Error, check_count, listing, warn
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.inference.progress import progress
from multilevelcoda_pymc.inference.run import sample_posterior
from multilevelcoda_pymc.prediction.cluster_likelihood import cluster_log_likelihood
from multilevelcoda_pymc.prediction.likelihood import pointwise
from multilevelcoda_pymc.prediction.surface import checked_fit, surface_of


def loo(m: Fit, by: str | Sequence[str] | None = None) -> ELPDDataLOO:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

    By default a row is left out, which asks about a new day of a known person. With `by`, an id
    column or "cluster", a whole cluster is left out and its effects are integrated over, which
    asks about a new person.
    """
    surface, ids = surface_of(single_fit(m)), _cluster_ids(m, by)
    labels = clusters(m.data, ids).categories if ids else pd.RangeIndex(len(m.data))
    efficiency = float(np.nanmean(m.summary()["ess_bulk"])) / surface.count
    found = np.empty((3, len(labels)))
    for units, values in cluster_log_likelihood(m, ids) if ids else pointwise(m, surface):
        found[:, units] = _smoothed(values.T, efficiency)
    elpd, k = (_labelled(values, labels, ids) for values in found[:2])
    limit = min(1 - 1 / np.log10(surface.count), 0.7)
    if unreliable := int((found[1] > limit).sum()):
        warn(
            f"{unreliable:,} of {len(labels):,} Pareto k values are above {limit:.2f}, so this LOO "
            "estimate may be too optimistic. Use mc.kfold, which refits.",
            ConvergenceWarning,
        )
    return ELPDDataLOO(
        **_totals(elpd, found[2], surface.count), warning=bool(unreliable), good_k=limit, pareto_k=k
    )


def kfold(
    m: Fit,
    k: int = 10,
    by: str | Sequence[str] | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> ELPDDataLOOKFold:
    """K-fold cross-validation, by refitting with the same design and priors.

    With `by`, an id column or "cluster", whole clusters are held out. Each held-out row is scored
    on its own, with new effects for a group that was not fitted. The seed is fixed by default so
    that different models get the same folds.
    """
    ids, rng, rows = _cluster_ids(single_fit(m), by), generator(random_seed), len(m.data)
    members = clusters(m.data, ids) if ids else None
    units = np.arange(rows) if members is None else members.codes
    check_count("k", k, 2, int(units.max()) + 1)
    folds = (rng.permutation(int(units.max()) + 1) % k)[units]
    held_out, troubled = np.empty(rows), 0
    with progress(progressbar) as shown:
        shown.stage("Refitting", k)
        for fold in range(k):
            settings, own = replace(m.spec.settings, seed=int(rng.integers(2**62))), folds == fold
            refit = sample_posterior(replace(m.spec, settings=settings), m.problem.restricted(~own))
            troubled += bool(refit.problems())
            scored = pointwise(
                refit, surface_of(refit), m.data[own], m.problem.outcome.weights[own], settings.seed
            )
            held_out[own] = _predictive_density(scored, int(own.sum()))
            shown.reached(fold + 1)
    if troubled:
        warn(
            f"{troubled} of {k} refits failed a convergence check. Fit with more draws first.",
            ConvergenceWarning,
        )
    surface = surface_of(m)
    in_sample = _predictive_density(pointwise(m, surface), rows)
    labels = pd.RangeIndex(rows) if members is None else members.categories
    elpd, optimism = group_sums(np.array([held_out, in_sample - held_out]), units, len(labels))
    totals = _totals(_labelled(elpd, labels, ids), optimism, surface.count)
    return ELPDDataLOOKFold(**totals | {"good_k": None}, warning=bool(troubled), n_folds=k)


def compare(
    models: Mapping[str, Fit | ELPDData], by: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """ArviZ's ranking of models, by `loo` or by the `loo` or `kfold` results given.

    Compositional outcomes are all scored in ilr coordinates, so their families can be compared.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise Error("Pass a dict of two or more models: mc.compare({'full': m1, 'simple': m0}).")
    check_comparable(
        {name: checked_fit(m) for name, m in models.items() if not isinstance(m, ELPDData)}
    )
    scores = {name: m if isinstance(m, ELPDData) else loo(m, by) for name, m in models.items()}
    if len({score.n_data_points for score in scores.values()}) > 1:
        raise Error("These results score different rows or clusters. Compute them all alike.")
    return arviz_compare(scores)


def check_comparable(fits: Mapping[str, Fit]) -> None:
    """Refuse models whose likelihoods are of different data, or on different measures."""

    def measure(m: Fit) -> tuple[Any, ...]:
        response, outcome = m.layout.design.response, m.problem.outcome
        order = np.argsort([str(node) for node in response.values])
        y = (
            outcome.y[order] / np.nansum(outcome.y, axis=0)
            if response.composition
            else outcome.y[order]
        )
        if response.categories:  # Categories coded 1 to 5 are the same events as the counts.
            numeric = pd.to_numeric(pd.Index(response.categories), errors="coerce")
            y = y if numeric.isna().any() else numeric.to_numpy(float)[y.astype(int)]
        return y, outcome.weights, outcome.censoring

    for (first, a), (second, b) in zip(fits.items(), list(fits.items())[1:], strict=False):
        same = all(
            x.shape == y.shape and np.allclose(x, y, 1e-9, 0, equal_nan=True)
            for x, y in zip(measure(a), measure(b), strict=True)
        )
        if not same:
            raise Error(
                f"{first!r} ({len(a.data):,} rows) and {second!r} ({len(b.data):,} rows) were not "
                "fitted to the same outcome values and weights. Drop incomplete rows before "
                "fitting "
                "both, and use a family (lognormal) instead of transforming the outcome."
            )
        if a.layout.family.is_discrete != b.layout.family.is_discrete or (
            ("hurdle" in a.spec.family) != ("hurdle" in b.spec.family)
            and (a.problem.outcome.y == 0).any()
        ):
            raise Error(
                f"One of {first!r} and {second!r} gives probabilities and the other densities, "
                "which cannot be compared. Use predictive checks."
            )


def single_fit(m: Any) -> Fit:
    """Refuse a pooled fit, whose draws belong to several data sets."""
    if checked_fit(m).spec.imputations > 1:
        raise Error("A pooled fit has no one likelihood. Evaluate each imputation's fit instead.")
    return m


def _cluster_ids(m: Fit, by: Any) -> tuple[str, ...]:
    design, names = m.layout.design, column_names(by, "by")
    groupings = [
        grouping.ids for predictor in design.predictors for grouping in predictor.groupings
    ]
    known = [*groupings, *(design.idvars[: k + 1] for k in range(len(design.idvars)))]
    if not names or names == ("row",):
        return ()
    for ids in known:
        if names in (ids, ids[-1:], (":".join(ids),), ("cluster",)):
            return ids
    raise Error(
        f"by={by!r} is not a grouping of the model. Choose from "
        f"{listing(dict.fromkeys(map(':'.join, known))) or 'none'}."
    )


def _smoothed(values: Array, efficiency: float) -> Array:
    """elpd, Pareto k and the effective parameters of each (unit, draw) row."""
    found = np.zeros((3, len(values)))
    varying = np.ptp(values, axis=1) > 1e-12  # A certain outcome has no tail to smooth.
    found[0], rows = values[:, 0], values[varying]
    if varying.any():
        log_weights, found[1, varying] = array_stats.psislw(rows, r_eff=efficiency)
        found[0, varying] = logsumexp(log_weights + rows, axis=1) - logsumexp(log_weights, axis=1)
    found[2] = logsumexp(values, axis=1) - np.log(values.shape[1]) - found[0]
    return found


def _predictive_density(blocks: Iterable[tuple[Array, Array]], count: int) -> Array:
    density = np.empty(count)
    for rows, values in blocks:
        density[rows] = logsumexp(values, axis=0) - np.log(len(values))
    return density


def _labelled(values: Array, labels: pd.Index, ids: Sequence[str]) -> xr.DataArray:
    return xr.DataArray(values, {"cluster" if ids else "row": labels.to_numpy()})


def _totals(elpd: xr.DataArray, optimism: Array, draws: int) -> dict[str, Any]:
    return {
        "elpd": float(elpd.sum(skipna=False)),
        "se": float(np.sqrt(elpd.size * elpd.var())),
        "p": float(optimism.sum()),
        "n_samples": draws,
        "n_data_points": elpd.size,
        "scale": "log",
        "elpd_i": elpd,
    }
