"""The equation that latent means imply for compositions that have none of their own.

The covariates enter it, since otherwise a confounder would bias the effects. One whose own cluster
means are noisy is a further outcome. For the others, the latent mean is regressed on their cluster
means, shrunken by their reliability, and a row's departure on their deviations.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, mean_reliability
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.coordinates import Coordinates, keywords
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.data.occasions import Neighbours
from multilevelcoda_pymc.families.links import LINKS
from multilevelcoda_pymc.families.registry import find_family
from multilevelcoda_pymc.formula.syntax import Node, lag_name, parse_expression, quoted
from multilevelcoda_pymc.model.causes import all_ids, outcome_columns
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.statements import Statement
from multilevelcoda_pymc.terms.factors import Product
from multilevelcoda_pymc.terms.series import Autoregression

_NOISY = (0.1, 0.95)  # reliabilities; below them, clusters hardly differ
_MOST_OUTCOMES = 30
_ALIKE = 0.3  # autocorrelations
_DEPENDENT = 1e-3  # of a column's size, if earlier ones leave less of it


class _Covariate(NamedTuple):
    """One linear column. It is NaN where it is unknown."""

    values: Array
    variables: set[str]
    is_product: bool


def implied_statement(
    design: Design, recipes: Sequence[Coordinates], rows: pd.DataFrame
) -> tuple[Statement, Array, dict[str, Array]]:
    """For all these compositions together; with the rows that it takes, and its new columns."""
    coordinates = [name for recipe in recipes for name in recipe.columns("aggregate")]
    cluster = clusters(rows, design.idvars).codes
    is_used = np.any([equation.has_rows(rows) for equation in design.written], axis=0)
    has_parts = rows[coordinates].notna().all(axis=1).to_numpy()
    kept = np.isin(cluster, cluster[is_used & has_parts]) & has_parts
    covariates = _rejoined(dict(_covariates(design, rows)))
    near = _series(design, rows[kept])
    eligible = {label: own for label, own in covariates.items() if not own.is_product}
    if near:  # All outcomes share one `ar`, which a trend would drive to one.
        usual = np.mean(
            [_persistence(rows[x].to_numpy()[kept], cluster[kept], near) for x in coordinates]
        )
        eligible = {
            label: own
            for label, own in eligible.items()
            if abs(_persistence(own.values[kept], cluster[kept], near) - usual) < _ALIKE
        }
    outcomes = _noisy(eligible, cluster, kept)[: max(_MOST_OUTCOMES - len(coordinates), 0)]
    kept = kept & ~np.isnan([np.zeros(len(rows)), *(x.values for x in outcomes)]).any(0)
    taken = set().union(*(own.variables for own in outcomes))
    others = {label: own.values for label, own in covariates.items() if not own.variables & taken}
    columns = _independent(dict(_by_level(design.idvars, rows, others, kept)), kept)
    terms = [*map(quoted, columns), f"(1|{'/'.join(map(quoted, design.idvars))})"]
    terms += ["ar()"] if near else []
    name = "_".join(recipe.keyword("aggregate") for recipe in recipes)
    # In brackets, its parameters cannot be taken for those of a written equation.
    labels = tuple(f"({own})" for own in coordinates)
    further = {f"(latent covariate{k})": own.values for k, own in enumerate(outcomes, 1)}
    values = tuple(Node("name", own) for own in (*coordinates, *further))
    response = Response(name, values, (*labels, *further))
    family = find_family("gaussian")
    rights = {family.parent: parse_expression(" + ".join(terms))}
    statement = Statement(response, rights, family, LINKS["identity"], f"(latent {name})", True)
    return statement, kept, columns | further


def _series(design: Design, rows: pd.DataFrame) -> Neighbours | None:
    """If the model has `ar` or lags, and the series are long enough for it."""
    timeline = design.timeline
    has_series = any(equation.has(Autoregression) for equation in design.written)
    if not (timeline and (has_series or timeline.counts_days)):
        return None
    near = timeline.neighbours(rows)
    return near if np.isfinite(near.since + near.until).any() else None


def _persistence(values: Array, cluster: Array, near: Neighbours) -> float:
    """The correlation of consecutive deviations from the cluster's mean."""
    own = pd.Series(values)
    own = (own - own.groupby(cluster).transform("mean")).fillna(0).to_numpy()
    later = np.isfinite(near.since)
    return float(own[later] @ own[near.before[later]] / (own[later] @ own[later] + 1e-300))


def _covariates(design: Design, rows: pd.DataFrame) -> Iterator[tuple[str, _Covariate]]:
    """The linear columns that are neither outcomes nor latent."""
    recipes = design.compositions
    latent = keywords([recipe for recipe in recipes if recipe.center == "latent"])
    excluded = {name for names in latent.values() for name in names}
    for equation in design.written:
        own = outcome_columns(equation.response, recipes, all_ids(design))
        excluded |= {*own, *map(lag_name, own)}
    for equation in design.written:
        for product in (p for own in equation.predictors for p in own.linear.products):
            if product.factors and product.variables.isdisjoint(excluded):
                known = _can_encode(product, rows, equation.has_rows(rows))
                values = np.full((len(product.labels), len(rows)), np.nan)
                values[:, known] = product.encode(columns_of(rows[known]))
                for label, x in zip(product.labels, values, strict=True):
                    x[np.isinf(x)] = np.nan
                    yield label, _Covariate(x, product.variables, len(product.factors) > 1)


def _rejoined(covariates: dict[str, _Covariate]) -> dict[str, _Covariate]:
    """What `center` split by observed means is put together again."""
    found = dict(covariates)
    for name in [label.removesuffix("_within") for label in found if label.endswith("_within")]:
        if between := [label for label in found if label.startswith(f"{name}_between")]:
            parts = [found.pop(label) for label in (*between, f"{name}_within")]
            variables = set().union(*(own.variables for own in parts))
            found[name] = _Covariate(np.sum([own.values for own in parts], 0), variables, False)
    return found


def _noisy(covariates: dict[str, _Covariate], cluster: Array, kept: Array) -> list[_Covariate]:
    deviations = {}
    for label, own in covariates.items():
        values = pd.Series(own.values).where(kept)
        known = values.notna().to_numpy()
        shares = mean_reliability(own.values[None, known], pd.factorize(cluster[known])[0])
        if _NOISY[0] < shares.mean() < _NOISY[1]:
            within = values - values.groupby(cluster).transform("mean")
            deviations[label] = within.fillna(0).to_numpy() / values.std()
    return [covariates[label] for label in _independent(deviations, kept)]


def _can_encode(product: Product, rows: pd.DataFrame, fitted: Array) -> Array:
    known = rows[sorted(product.variables)].notna().all(axis=1).to_numpy()
    for factor in (factor for factor in product.factors if not factor.is_measured):
        for name in (name.text for node in factor.inputs for name in node.names()):
            known = known & rows[name].isin(rows[name][fitted]).to_numpy()
    return known


def _by_level(
    ids: tuple[str, ...], rows: pd.DataFrame, columns: dict[str, Array], kept: Array
) -> Iterator[tuple[str, Array]]:
    levels = [*(clusters(rows, ids[: k + 1]).codes for k in range(len(ids))), np.arange(len(rows))]
    for label, values in columns.items():
        own = pd.Series(values).where(kept)
        own = (own - own.mean()) / own.std()
        for idvar, codes, inner in zip(ids, levels, levels[1:], strict=False):
            means = _shrunken_means(own, codes, inner)
            yield f"{label} between {idvar}", means
            own = own - means
        yield f"{label} within {ids[-1]}", own.fillna(0).to_numpy()


def _shrunken_means(values: pd.Series, codes: Array, inner: Array) -> Array:
    """For each row, of its cluster's inner units."""
    units = values.groupby([codes, inner]).mean().dropna()
    own, present = pd.factorize(units.index.get_level_values(0))
    means = np.zeros(codes.max() + 1)
    if len(units):
        shares = mean_reliability(units.to_numpy()[None], own)
        means[present] = shares * np.bincount(own, units) / np.bincount(own)
    return means[codes]


def _independent(columns: dict[str, Array], kept: Array) -> dict[str, Array]:
    """Those that add something to the intercept and the earlier ones."""
    basis = np.full((1, kept.sum()), kept.sum() ** -0.5)
    found = {}
    for name, values in columns.items():
        rest = values[kept] - basis @ values[kept] @ basis
        if rest.std() > _DEPENDENT:
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
            found[name] = values
    return found
