"""`loo`, `kfold` and `compare`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace as copied
from typing import TypedDict

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import compare as arviz_compare
from arviz_stats.utils import ELPDData, ELPDDataLOO, ELPDDataLOOKFold
from msgspec.structs import replace
from scipy.special import logsumexp

from multilevelcoda_pymc.arrays import (
    Array,
    Seed,
    blocks,
    generator,
    group_sums,
    new_seed,
    threaded,
)
from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.comparison.comparability import (
    check_comparable,
    check_same_task,
    outcome_signature,
    single_fit,
)
from multilevelcoda_pymc.comparison.psis import leave_out
from multilevelcoda_pymc.data.frames import Names, cluster_ids, clusters, column_names
from multilevelcoda_pymc.errors import ConvergenceWarning, Error, check_count, listing, warn
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.sampling import sample_posterior
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.prediction.cluster_likelihood import cluster_log_likelihood
from multilevelcoda_pymc.prediction.pointwise import pointwise
from multilevelcoda_pymc.progress import progress, shown_if_slow
from multilevelcoda_pymc.workers import Executor, distributed

_CACHE_SIZED = 2**17
_NEGLIGIBLE = 12.0  # A unit's log score this far below the best one's adds nothing to a mixture.


@shown_if_slow("Leaving each out")
def loo(m: Fit, by: str | Sequence[str] | None = None) -> ELPDDataLOO:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

    Parameters
    ----------
    m
        A fit.
    by
        By default a row is left out, which asks about a new day of a known person. With an id
        column or "cluster", a whole cluster is left out and its effects are integrated over, which
        asks about a new person.

    Returns
    -------
    arviz_stats.utils.ELPDData
        With `elpd`, its `se` and each `pareto_k`.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.loo(mc.datasets.example_fit(), by="ID").pareto_k.size
    60
    """
    ids = _cluster_ids(single_fit(m), by)
    labels = clusters(m.data, ids).categories if ids else pd.RangeIndex(len(m.data))
    count = m.settings.chains * m.idata["posterior"].sizes["draw"]
    efficiency = float(np.nanmean(m.summary()["ess_bulk"])) / count
    if count < 100:
        raise Error(f"LOO needs at least 100 draws, not {count}. Refit with more.")
    found = np.empty((3, len(labels)))

    def smooth(block: tuple[Array, Array]) -> None:
        units, values = block
        for span in blocks(len(units), count, _CACHE_SIZED):
            found[:, units[span]] = leave_out(values[:, span].T, efficiency)

    list(threaded(smooth, cluster_log_likelihood(m, ids) if ids else pointwise(m)))
    elpd, k = (_labelled(values, labels, ids) for values in found[:2])
    limit = min(1 - 1 / np.log10(count), 0.7)
    if unreliable := int((found[1] > limit).sum()):
        warn(
            f"{unreliable:,} of {len(labels):,} Pareto k values are above {limit:.2f}, so this LOO "
            "estimate may be too optimistic. Use mc.kfold, which refits.",
            ConvergenceWarning,
        )
    return ELPDDataLOO(
        **_totals(m, elpd, found[2], count),
        warning=bool(unreliable),
        good_k=limit,
        pareto_k=k,
    )


def kfold(
    m: Fit,
    k: int = 10,
    by: str | Sequence[str] | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
    executor: Executor = None,
) -> ELPDDataLOOKFold:
    """K-fold cross-validation, by refitting with the same design and priors.

    Each held-out row is scored on its own, with new effects for a group that was not fitted.

    Parameters
    ----------
    m
        A fit.
    k
        The number of folds.
    by
        An id column or "cluster", to hold out whole clusters.
    random_seed
        Fixed by default, so that different models get the same folds.
    progressbar
        Whether to show progress.
    executor
        As in `simulation_study`.

    Returns
    -------
    arviz_stats.utils.ELPDData
        Which `compare` takes.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> scores = mc.kfold(mc.datasets.example_fit(), k=3, by="ID", executor=1)
    >>> bool(scores.elpd < 0)
    True
    """
    ids = _cluster_ids(single_fit(m), by)
    rng = generator(random_seed)
    rows = len(m.data)
    members = clusters(m.data, ids) if ids else None
    units = np.arange(rows) if members is None else members.codes
    check_count("k", k, 2, int(units.max()) + 1)
    folds = (rng.permutation(int(units.max()) + 1) % k)[units]
    held_out = np.empty(rows)
    troubled = 0
    model = m.refittable("kfold")
    everyone = np.full(len(model.rows), -1)
    everyone[m.has_rows] = folds
    names = [equation.name for equation in m.design.equations]
    tasks = [
        (model, names, replace(m.settings, seed=new_seed(rng)), everyone == fold)
        for fold in range(k)
    ]
    with progress(progressbar) as shown:
        shown.stage("Refitting", k)
        for done, (own, scores, problems) in enumerate(
            distributed(_score_fold, tasks, k, executor), 1
        ):
            held_out[own[m.has_rows]] = scores
            troubled = troubled + bool(problems)
            shown.reached(done)
    if troubled:
        warn(
            f"{troubled} of {k} refits failed a convergence check. Fit with more draws first.",
            ConvergenceWarning,
        )
    count = m.settings.chains * m.settings.draws
    in_sample = _predictive_density(pointwise(m), rows)
    labels = pd.RangeIndex(rows) if members is None else members.categories
    elpd, optimism = group_sums(np.array([held_out, in_sample - held_out]), units, len(labels))
    totals = _totals(m, _labelled(elpd, labels, ids), optimism, count)
    return ELPDDataLOOKFold(**totals, good_k=None, warning=bool(troubled), n_folds=k)  # type: ignore[arg-type]


def compare(
    models: Mapping[str, Fit | ELPDData], by: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """ArviZ's ranking of models, by `loo` or by the `loo` or `kfold` results given.

    Compositional outcomes are all scored in ilr coordinates, so their families can be compared.

    Parameters
    ----------
    models
        Names, each with a fit or a result of `loo` or `kfold`. All must be of the same rows.
    by
        As in `loo`.

    Returns
    -------
    pandas.DataFrame
        Best first. A difference under about twice its standard error decides nothing.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> simple = mc.fit("Stress ~ (1|ID)", mc.datasets.example_composition(), random_seed=1)
    >>> mc.compare({"simple": simple, "parts": mc.datasets.example_fit()}).index[0]
    'parts'
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise Error("Pass a dict of two or more models: mc.compare({'full': m1, 'simple': m0}).")
    signatures = {
        name: m.elpd_i.attrs.get("outcome") if isinstance(m, ELPDData) else outcome_signature(m)
        for name, m in models.items()
    }
    check_comparable({name: x for name, x in signatures.items() if x is not None})
    check_same_task([m for m in models.values() if isinstance(m, Fit)], by is not None)
    scores = {name: m if isinstance(m, ELPDData) else loo(m, by) for name, m in models.items()}
    if len({score.n_data_points for score in scores.values()}) > 1:
        raise Error("These results score different rows or clusters. Compute them all alike.")
    # ArviZ's stacking exponentiates the scores, which underflows for whole clusters.
    best = np.max([score.elpd_i.to_numpy() for score in scores.values()], axis=0)
    relative = {
        name: copied(score, elpd_i=(score.elpd_i - best).clip(min=-_NEGLIGIBLE))
        for name, score in scores.items()
    }
    with np.errstate(all="ignore"):
        table = arviz_compare(scores, method="pseudo-bma", round_to="none")
        return table.assign(weight=arviz_compare(relative, round_to="none")["weight"])


def _score_fold(
    model: Model, names: list[str], settings: Settings, held_out: Array, cores: int | None
) -> tuple[Array, Array, list[str]]:
    refit = sample_posterior(model.restricted(~held_out), settings, cores, adjust=False)
    weights = model.encoded[0].outcome.weights[held_out] if len(model.encoded) == 1 else None
    asked = (
        refit if names[1:] else next(own for own in refit.outcomes if own.equation.name == names[0])
    )
    scored = pointwise(asked, model.rows[held_out], weights, settings.seed)
    return held_out, _predictive_density(scored, held_out.sum()), refit.convergence_problems()


def _cluster_ids(m: Fit, by: Names) -> tuple[str, ...]:
    design = m.design
    names = column_names(by, "by")
    known = [*design.groupings, *(design.idvars[: k + 1] for k in range(len(design.idvars)))]
    if not names or names == ("row",):
        return ()
    for ids in known:
        if names in (ids, ids[-1:], (":".join(ids),)):
            return ids
    if names == ("cluster",) and (ids := cluster_ids(m.data, design.idvars, design.groupings)):
        return ids
    raise Error(
        f"by={by!r} does not name one grouping of the model. Choose from "
        f"{listing(dict.fromkeys(map(':'.join, known))) or 'none'}."
    )


def _predictive_density(scored: Iterable[tuple[Array, Array]], count: int) -> Array:
    density = np.empty(count)
    for rows, values in scored:
        density[rows] = logsumexp(values, axis=0) - np.log(len(values))
    return density


def _labelled(values: Array, labels: pd.Index, ids: Sequence[str]) -> xr.DataArray:
    return xr.DataArray(values, {"cluster" if ids else "row": labels.to_numpy()})


class _Totals(TypedDict):
    elpd: float
    se: float
    p: float
    n_samples: int
    n_data_points: int
    scale: str
    elpd_i: xr.DataArray


def _totals(m: Fit, elpd: xr.DataArray, optimism: Array, draws: int) -> _Totals:
    return {
        "elpd": float(elpd.sum(skipna=False)),
        "se": float(np.sqrt(elpd.size * elpd.var())),
        "p": float(optimism.sum()),
        "n_samples": draws,
        "n_data_points": elpd.size,
        "scale": "log",
        "elpd_i": elpd.assign_attrs(outcome=outcome_signature(m)),
    }
