"""The report's sections on the sample, the model and its checks. All are aggregates."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.columns.expressions import numeric
from multilevelcoda_pymc.columns.follow_up import people
from multilevelcoda_pymc.columns.response import count_events
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data import describe
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import cluster_ids, clusters, with_columns
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.summary import divergences
from multilevelcoda_pymc.plots.canvas import MANY_PANELS
from multilevelcoda_pymc.plots.checks import plot_ppc
from multilevelcoda_pymc.prediction.grids import covariates, once_per_cluster
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.reporting.items import Exhibit, Items, Wording
from multilevelcoda_pymc.reporting.methods import fitted_compositions, is_split
from multilevelcoda_pymc.tables.flow import flow
from multilevelcoda_pymc.tables.table_one import table_one

_MOST_LEVELS = 12
_NAMED_AS_ID = re.compile(r"(?i)(p|person|participant|subject|patient|user)?[_ .]?id")
_WEIGHT = "(weight)"


def id_columns(m: Fit) -> set[str]:
    design = m.design
    return {
        *design.idvars,
        *(name for name in m.data.select_dtypes("category") if _NAMED_AS_ID.fullmatch(name)),
        *(name for p in design.predictors for g in p.groups for name in g.ids),
    }


def names_an_id(m: Fit, names: pd.Index) -> np.ndarray:
    """Which parameters belong to one level of an id, as those of C(ID) do."""
    marks = [
        mark
        for name in id_columns(m)
        for mark in (f"{name}[", f"{name})[", f"{name}`[", f"{name}`)[")
    ]
    return np.array([any(mark in name for mark in marks) for name in names], dtype=bool)


def private_subset(m: Fit) -> str:
    """The condition that chose the rows, if it could name a participant."""
    condition = m.spec.subset or ""
    named = (re.search(rf"(?<!\w){re.escape(name)}(?!\w)", condition) for name in id_columns(m))
    return condition if any(named) else ""


def participants(m: Fit, surfaces: Sequence[Surface], by: str | None) -> Items:
    yield f"The model was fitted to {m.heading()[2].removeprefix('Data:').strip()}."
    for own in m.outcomes:
        yield from _counts(own)
    if m.design.survey:
        yield f"The survey's design has {m.design.survey}."
    if m.imputations > 1:
        yield (
            f"Results pool {m.imputations} imputations, and the figures below combine them. Up to "
            f"{m.summary()['fmi'].max():.0%} of a parameter's information was missing (fmi)."
        )
    yield Exhibit.of(flow(m))
    yield Exhibit.of(_table_one(m, surfaces, by))


def _table_one(m: Fit, surfaces: Sequence[Surface], by: str | None) -> pd.DataFrame:
    rows = m.data
    outcomes = [own.response for own in surfaces]
    names = [x for own in outcomes if not own.composition for x in sorted(own.variables)]
    names += [name for own in surfaces for name in covariates(own)]
    names += [part for own in surfaces for terms in own.shares for part in terms.whole.parts]
    weights = outcomes[0].weights
    hidden = {
        *id_columns(m),
        *m.design.latent_columns,
        *(x.text for x in (weights.names() if weights else ())),
    }
    names = [
        name
        for name in dict.fromkeys(names)
        if name not in (*hidden, by)
        and "(" not in name
        and (rows[name].dtype != "category" or rows[name].nunique() <= _MOST_LEVELS)
    ]
    recipes = dict.fromkeys(
        x for own in surfaces for x in fitted_compositions(own) if not (x.lag_means or x.base)
    )
    for recipe in recipes:
        rows = _with_parts(rows, recipe, any(recipe == own.composition for own in outcomes))
    if weights:
        rows = rows.assign(**{str(weights): np.nan_to_num(numeric(weights, columns_of(m.data)))})
    ids = outcomes[0].person or cluster_ids(rows, m.design.idvars, m.design.groupings)
    data = Composition(rows, tuple(recipes)) if recipes else rows
    return table_one(data, names, by, weights=str(weights) if weights else None, idvar=ids)


def compositions(m: Fit, surfaces: Sequence[Surface]) -> Items:
    described = set()
    for own, surface in zip(m.outcomes, surfaces, strict=True):
        for whole in (
            x for x in fitted_compositions(surface) if x not in described and not x.lag_means
        ):
            described.add(whole)
            recipe = (
                whole if any(is_split(x, whole) for x in surfaces) else replace(whole, idvars=())
            )
            rows = _with_parts(own.data, recipe, whole == surface.response.composition)
            for title, table in _descriptions(surface, rows, recipe).items():
                yield Exhibit(title + f" ({recipe.name})" * bool(recipe.name), table)


def _counts(m: Fit) -> Items:
    outcome = m.encoded.outcome
    response = m.equation.response
    if m.equation.name and not m.rivals:
        yield f"{len(m.data):,} of them inform the equation of {m.equation.name}."
    if response.frequency_weights:
        yield f"They stand for {outcome.weights.sum():,.0f} observations."
    if response.event:
        events = count_events(response, outcome)
        first, lengths = people(response, outcome, m.data)
        longest = lengths.max()
        whose = f" of {response.cause}" if response.cause else ""
        among = f" among {len(first):,} people" if response.person else ""
        yield f"{events:,.0f} events{whose} were seen{among}, in follow-up of up to {longest:.4g}."


def _descriptions(
    surface: Surface, rows: pd.DataFrame, recipe: Coordinates
) -> dict[str, pd.DataFrame]:
    """The means and variation, with the model's weights; and without any, the ICCs."""
    rows = describe.complete_rows(rows.assign(**{_WEIGHT: surface.weights}), recipe)
    levels = ("aggregate", *recipe.levels)
    weights = dict.fromkeys(levels, rows[_WEIGHT].to_numpy())
    for depth, level in enumerate(recipe.levels[:-1], 1):
        cluster = clusters(rows, recipe.idvars[:depth]).codes
        shares = once_per_cluster(surface.response, weights["aggregate"], cluster)
        weights[level] = np.bincount(cluster, shares)[cluster]
    means = {
        level: describe.mean(rows, recipe, depth, weights[level])
        for depth, level in enumerate(levels[: len(recipe.idvars) + 1])
    }
    kind = ", weighted" if surface.response.weights else ""
    title = f"{'Arithmetic' if recipe.has_zeros else 'Geometric'} means, out of {recipe.total:g}"
    tables = {title + kind: pd.DataFrame(means).T.rename_axis(index="level", columns=None)}
    if recipe.has_zeros:
        tables[describe.ZEROS + kind] = describe.zeros(rows, recipe, weights["aggregate"])
    if len(recipe.parts) > MANY_PANELS:
        return {title: table.T for title, table in tables.items()}
    if recipe.has_zeros:
        return tables
    spreads = {level: describe.variation(rows, recipe, level, weights[level]) for level in levels}
    tables[f"Variation: the variance of each log-ratio{kind}"] = pd.concat(spreads, names=["level"])
    if recipe.idvars and not kind:
        title = "ICC: each level's share of the variance"
        tables[title] = describe.intraclass_correlations(rows, recipe)
        tables[describe.RELIABILITY] = describe.reliability(rows, recipe)
    return tables


def _with_parts(rows: pd.DataFrame, recipe: Coordinates, has_parts: bool) -> pd.DataFrame:
    if has_parts:
        parts = rows[list(recipe.parts)].to_numpy()
        added = recipe.split(recipe.forward(parts), recipe.cluster_means(rows, parts))
    else:
        added = dict(
            zip(recipe.parts, recipe.inverse(recipe.read(rows, "aggregate")).T, strict=True)
        )
    return with_columns(rows.drop(columns=list(added), errors="ignore"), added)


def model(m: Fit) -> Items:
    yield from (" ".join(line.split()) for line in m.heading()[:2])
    priors = pd.Series({name: str(prior) for name, prior in m.spec.priors.items()}, name="prior")
    yield Exhibit(
        "Priors", priors[~names_an_id(m, priors.index)].rename_axis("parameter").to_frame()
    )
    yield (
        "Default priors apply at the covariates' centres, and so do all those of correlated group "
        "effects. An intercept's prior that the analyst set applies at the predictors' means."
    )


def checks(m: Fit, wording: Wording) -> Items:
    summary = m.summary()
    diverged = divergences(m.idata["sample_stats"].to_dataset())
    verdict = "Some checks failed, as the findings say." if m.problems() else "All checks passed."
    yield (
        f"{verdict} Divergences: {diverged}. Largest R-hat: {summary['r_hat'].max():.3f}. "
        "Smallest effective "
        f"sample size: {summary['ess_bulk'].min():,.0f} (bulk), {summary['ess_tail'].min():,.0f} "
        "(tail)."
    )
    for own in m.outcomes:
        yield from _predictive_check(own, wording)


def problems(m: Fit) -> list[str]:
    """Without the levels of any id."""
    levels = "|".join(
        rf"(?<={re.escape(name + end)}\[)" for name in id_columns(m) for end in ("", ")", "`", "`)")
    )
    return [re.sub(rf"(?:{levels or '$^'}).*?(?=\][':)])", "…", text) for text in m.problems()]


def _predictive_check(m: Fit, wording: Wording) -> Items:
    if m.encoded.outcome.censoring.max() > 1:
        yield "There is no predictive check for left- or interval-censored outcomes."
    else:
        caption = "The observed data, and data simulated from the model, which should resemble them"
        yield Exhibit(caption, plot_ppc(m, random_seed=0, labels=wording.labels))


def coefficients(m: Fit) -> Items:
    summary = m.summary()
    for equation in m.design.equations:
        whose = f" of {equation.name}" if equation.name else ""
        if equation.family.has_baseline:
            yield (
                f"Slopes{whose} are log hazard ratios. Intercept and baseline describe the "
                "baseline hazard, and any strata coefficients its average level in each stratum."
            )
        elif equation.link.name != "identity":
            yield f"Coefficients{whose} are on the {equation.link.name} scale."
    yield Exhibit("All parameters, with 95% intervals", summary[~names_an_id(m, summary.index)])
