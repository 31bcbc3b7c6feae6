"""The report's sections, as lists of sentences, tables and figures. All are aggregates."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from multilevelcoda_pymc.analysis.marginal_means import marginal_means
from multilevelcoda_pymc.analysis.movable import Movable
from multilevelcoda_pymc.analysis.pivots import pivot_coord
from multilevelcoda_pymc.analysis.substitution import substitution
from multilevelcoda_pymc.analysis.tables import interval_text
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.describe import description
from multilevelcoda_pymc.errors import FeasibilityWarning
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.plots.checks import plot_ppc
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.grids import covariates, observed_values, used_compositions
from multilevelcoda_pymc.prediction.surface import Surface

type Items = Iterator[Any]
type Labels = Mapping[str, str]

_MOST_PLOTTED_PARTS = 8
_MOST_LEVELS = 12


def id_columns(m: Fit) -> set[str]:
    design = m.layout.design
    return {
        *design.idvars,
        *(name for p in design.predictors for g in p.groupings for name in g.ids),
    }


def names_an_id(m: Fit, names: pd.Index) -> np.ndarray:
    """Which parameters belong to one level of an id, as those of C(ID) do."""
    marks = [
        mark
        for name in id_columns(m)
        for mark in (f"{name}[", f"{name})[", f"{name}`[", f"{name}`)[")
    ]
    return np.array([any(mark in name for mark in marks) for name in names], dtype=bool)


def sample(m: Fit, surface: Surface) -> Items:
    yield m.heading()[2].removeprefix("Data:").strip() + "."
    outcome = surface.response.composition
    for recipe in dict.fromkeys([*([outcome] if outcome else []), *used_compositions(surface)]):
        described = description(_with_parts(m.data, recipe, recipe == outcome), recipe, None)
        for title, table in described.tables().items():
            if table is not described.totals and table is not described.counts:
                yield f"{title}{f' ({recipe.name})' if recipe.name else ''}."
                yield table


def _with_parts(rows: pd.DataFrame, recipe: Coordinates, has_parts: bool) -> pd.DataFrame:
    if not has_parts:
        return rows.assign(
            **dict(zip(recipe.parts, recipe.inverse(recipe.read(rows, "aggregate")).T, strict=True))
        )
    parts = rows[list(recipe.parts)].to_numpy()
    return rows.assign(**recipe.split(recipe.forward(parts), recipe.cluster_means(rows, parts)))


def model(m: Fit) -> Items:
    yield from (" ".join(line.split()) for line in m.heading()[:2])
    priors = pd.Series({name: str(prior) for name, prior in m.spec.priors.items()}, name="prior")
    yield priors[~names_an_id(m, priors.index)].rename_axis("parameter").to_frame()
    yield "An intercept's prior applies at the predictors' means."


def checks(m: Fit, labels: Labels) -> Items:
    summary, diverged = m.summary(), int(m.idata["sample_stats"]["diverging"].sum())
    verdict = (
        "Some checks failed: do not rely on these results until fit.problems() is empty."
        if m.problems()
        else "All checks passed."
    )
    yield (
        f"{verdict} Divergences: {diverged}. Largest R-hat: {summary['r_hat'].max():.3f}. "
        "Smallest effective "
        f"sample size: {summary['ess_bulk'].min():,.0f} (bulk), {summary['ess_tail'].min():,.0f} "
        "(tail)."
    )
    if m.problem.outcome.censoring.max() > 1:
        yield "There is no predictive check for left- or interval-censored outcomes."
    else:
        yield "Data simulated from the model should resemble the observed data."
        yield plot_ppc(m, random_seed=0, labels=labels)


def coefficients(m: Fit) -> Items:
    summary = m.summary()
    yield summary[~names_an_id(m, summary.index)].round({"r_hat": 2, "ess_bulk": 0, "ess_tail": 0})


def estimates(result: Estimates, labels: Labels) -> Items:
    summary = result.summary()
    yield f"{result.quantity}."
    yield result.keys.assign(estimate=interval_text(summary, result.null)).set_index(
        list(result.keys)
    )
    yield result.plot(labels=labels)


def outcome_means(m: Fit, surface: Surface, labels: Labels) -> Items:
    for name in sorted(set(covariates(surface)) - id_columns(m)):
        if name not in surface.factors or len(observed_values(surface, name)) <= _MOST_LEVELS:
            yield from estimates(marginal_means(surface, name), labels)


def pivots(m: Fit, movables: list[Movable], labels: Labels) -> Items:
    for parts in movables:
        if parts.recipe:
            yield from estimates(pivot_coord(m, composition=parts.name or "ilr"), labels)


def substitutions(surface: Surface, parts: Movable, delta: float, labels: Labels) -> Items:
    options: dict[str, Any] = {"composition": parts.name or "ilr"}
    if (
        surface.family.log_hazard
        and len(surface.predictors) == 1
        and (surface.response.event or surface.response.status or surface.family.name == "cox")
    ):
        options["contrast"] = "hazard_ratio"
    elif surface.family.outcome == "ordinal":
        options["scale"] = "link"  # One effect instead of one per category.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FeasibilityWarning)  # The table and plots show it.
        result = substitution(surface, delta * np.arange(16) / 5, **options)
    yield (
        f"{result.quantity} when {delta:g} (of {parts.total:g}) moves from the column's part to "
        "the "
        f"row's part. A star marks a 95% interval that excludes {result.null:g}."
    )
    yield result.table(delta, labels=labels)
    if len(parts.parts) <= _MOST_PLOTTED_PARTS:
        yield from (result.plot(part, labels=labels) for part in parts.parts)
