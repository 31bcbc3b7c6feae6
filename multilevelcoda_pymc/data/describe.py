"""Descriptive statistics of a composition, level by level."""

import html
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, first_rows, group_sums
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import clusters, column, labelled
from multilevelcoda_pymc.data.totals import rows_off_total
from multilevelcoda_pymc.errors import DataError

MAX_GROUPS = 200
ZEROS = "The share of rows in which each part is zero"
RELIABILITY = "Reliability: the share of the observed means' variance that is not noise"


@dataclass(frozen=True, repr=False)
class Description:
    """The tables of `Composition.summary`. With `by`, each has the group as its outer index."""

    counts: pd.DataFrame
    mean: pd.DataFrame
    variation: pd.DataFrame
    icc: pd.DataFrame
    reliability: pd.DataFrame
    totals: pd.DataFrame
    zeros: pd.DataFrame  # With any, the means are arithmetic, and log-ratios have no tables.

    def tables(self) -> dict[str, pd.DataFrame]:
        titled = {
            "Counts": self.counts,
            "Arithmetic means" if self.zeros.size else "Compositional means": self.mean,
            ZEROS: self.zeros,
            "Variation: the variance of each log-ratio": self.variation,
            "ICC: each level's share of the variance": self.icc,
            RELIABILITY: self.reliability,
            "Raw totals": self.totals,
        }
        return {title: table for title, table in titled.items() if table.size}

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{title}\n{table.to_string(float_format='{:.4g}'.format, max_rows=200, max_cols=20)}"
            for title, table in self.tables().items()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<h4>{html.escape(title)}</h4>"
            + table.to_html(float_format="{:.4g}".format, max_rows=200, max_cols=20)
            for title, table in self.tables().items()
        )


def complete_rows(frame: pd.DataFrame, recipe: Coordinates) -> pd.DataFrame:
    """The rows that have all their parts."""
    if recipe.has_zeros:
        return frame[~np.isnan(recipe.raw_totals(frame))]
    return frame[frame[recipe.columns("aggregate")[0]].notna().to_numpy()]


def row_groups(
    frame: pd.DataFrame, recipe: Coordinates, by: str | None
) -> Iterator[tuple[str, pd.DataFrame]]:
    """The complete rows, split by a column. Rows where it is missing form a group of their own."""
    rows = complete_rows(frame, recipe)
    if by is None:
        yield "all", rows
        return
    groups = labelled(column(rows, by), sort=True)
    if len(groups.categories) > MAX_GROUPS:
        raise DataError(f"{by!r} has over {MAX_GROUPS} values. Bin it first, with pandas.cut.")
    for code in sorted(set(groups.codes), key=lambda k: (k < 0, k)):
        own = rows[groups.codes == code]
        # A group may hold only some of a cluster's rows (weekends), so levels are split afresh.
        if not recipe.has_zeros:
            values = recipe.read(own, "aggregate")
            own = own.assign(
                **recipe.split(values, recipe.cluster_means(own, recipe.inverse(values)))
            )
        yield ("(missing)" if code < 0 else groups.categories[code]), own


def level_units(rows: pd.DataFrame, recipe: Coordinates, level: str) -> Array:
    """The position of one row per cluster for a between level, and of every row otherwise."""
    if not level.startswith("between"):
        return np.arange(len(rows))
    return first_rows(clusters(rows, recipe.idvars[: recipe.levels.index(level) + 1]).codes)


def centred_logs(rows: pd.DataFrame, recipe: Coordinates, level: str) -> Array:
    """A level's coordinates as clr values, (rows, parts)."""
    return recipe.read(rows, level) @ recipe.to_logs.T


def mean(
    rows: pd.DataFrame, recipe: Coordinates, depth: int | None = None, weights: Array | None = None
) -> pd.Series:
    """The geometric mean of the clusters of the first `depth` id columns, or of the rows if 0.

    With true zeros it is the arithmetic mean.
    """
    between = recipe.levels[:-1][:depth] or ("aggregate",)
    units = level_units(rows, recipe, between[-1])
    counts = None if weights is None else weights[units]
    if recipe.has_zeros:
        ids = recipe.idvars[:depth]
        codes = clusters(rows, ids).codes if ids else np.arange(len(rows))
        sums = group_sums(recipe.closed(rows).T, codes, len(units))
        centre = np.average(sums / np.bincount(codes), 1, counts)
    else:
        coordinates = np.sum([recipe.read(rows, level) for level in between], axis=0)
        centre = recipe.inverse(np.average(coordinates[units], 0, counts))
    return pd.Series(centre, pd.Index(recipe.parts, name="part"), name="mean")


def zeros(rows: pd.DataFrame, recipe: Coordinates, weights: Array | None = None) -> pd.DataFrame:
    shares = np.average(recipe.closed(rows) == 0, 0, weights)
    return pd.DataFrame([shares], ["all"], list(recipe.parts))


def refuse_zeros(recipe: Coordinates) -> None:
    if recipe.has_zeros:
        raise DataError(
            "Rows with a zero part have no log-ratios, and the others are no fair sample. Merge "
            "the parts that have zeros with comp.amalgamate, or leave them out with comp.subset."
        )


def variation(
    rows: pd.DataFrame, recipe: Coordinates, level: str, weights: Array | None = None
) -> pd.DataFrame:
    units = level_units(rows, recipe, level)
    logs = centred_logs(rows, recipe, level)[units]
    covariance = np.full((len(recipe.parts),) * 2, np.nan)
    if len(logs) > 1:
        covariance = np.cov(logs.T, aweights=None if weights is None else weights[units])
    variances = np.diag(covariance)
    matrix = variances[:, None] + variances - 2 * covariance
    return pd.DataFrame(matrix, pd.Index(recipe.parts, name="part"), list(recipe.parts))


def intraclass_correlations(rows: pd.DataFrame, recipe: Coordinates) -> pd.DataFrame:
    """Each level's share of each centred log part's variance, by nested ANOVA."""
    logs = centred_logs(rows, recipe, "aggregate").T
    count = len(rows)
    nested = [clusters(rows, recipe.idvars[: k + 1]).codes for k in range(len(recipe.idvars))]
    codes = [np.zeros(count, int), *nested, np.arange(count)]
    sizes = [np.bincount(own)[own] for own in codes]
    squares = [
        (group_sums(logs, own, int(own.max()) + 1) ** 2 / np.bincount(own)).sum(1) for own in codes
    ]
    # How much each level's variance adds to each expected sum of squares.
    expected = np.array(
        [[(np.minimum(inner, outer) / outer).sum() for inner in sizes[1:]] for outer in sizes]
    )
    steps = np.diff(expected, axis=0)
    if not (np.diag(steps) > 1e-9).all():  # A level with no replication.
        variances = np.full((len(steps), len(logs)), np.nan)
    else:
        variances = np.maximum(np.linalg.solve(steps, np.diff(squares, axis=0)), 0)
    table = pd.DataFrame(
        np.column_stack([variances, variances.sum(1)]),
        pd.Index(recipe.levels, name="level"),
        [*recipe.parts, "(all)"],
    )
    return table / table.sum()


def reliability(rows: pd.DataFrame, recipe: Coordinates) -> pd.DataFrame:
    """Of each between level's means. Noise comes from the few rows and inner clusters in one."""
    shares = intraclass_correlations(rows, recipe)
    codes = [clusters(rows, recipe.idvars[: k + 1]).codes for k in range(len(recipe.idvars))]
    sizes = [*(np.bincount(own)[own] for own in codes), np.ones(len(rows))]
    table = shares[:-1].copy()
    for depth, own in enumerate(codes):
        noise = [np.bincount(own, inner / sizes[depth] ** 2).mean() for inner in sizes[depth:]]
        table.iloc[depth] /= noise @ shares.to_numpy()[depth:]
    return table


def description(frame: pd.DataFrame, recipe: Coordinates, by: str | None) -> Description:
    groups = {group: _tables(rows, recipe) for group, rows in row_groups(frame, recipe, by)}
    if by is None:
        return Description(*groups["all"])
    stacked = [
        pd.concat(dict(zip(groups, tables, strict=True)), names=[by])
        for tables in zip(*groups.values(), strict=True)
    ]
    for k in (0, -2, -1):  # These have one row a group.
        stacked[k] = stacked[k].droplevel(1)
    return Description(*stacked)


def _tables(rows: pd.DataFrame, recipe: Coordinates) -> list[pd.DataFrame]:
    counts: dict[str, float | str] = {"rows": len(rows)}
    means = {"aggregate": mean(rows, recipe, 0)}
    for depth, (idvar, level) in enumerate(zip(recipe.idvars, recipe.levels, strict=False), 1):
        sizes = np.bincount(clusters(rows, recipe.idvars[:depth]).codes)
        counts |= {
            f"{idvar} clusters": len(sizes),
            f"rows per {idvar}": f"{np.median(sizes):g} ({sizes.min()} to {sizes.max()})",
        }
        means[level] = mean(rows, recipe, depth)
    of_log_ratios = [pd.DataFrame()] * 3
    if not recipe.has_zeros:
        spreads = {level: variation(rows, recipe, level) for level in ("aggregate", *recipe.levels)}
        of_log_ratios[0] = pd.concat(spreads, names=["level"])
        if recipe.idvars:
            of_log_ratios[1:] = intraclass_correlations(rows, recipe), reliability(rows, recipe)
    totals = pd.Series(recipe.raw_totals(rows), name=recipe.total_column)
    return [
        pd.DataFrame(counts, ["all"]),
        pd.DataFrame(means).T.rename_axis(index="level", columns=None),
        *of_log_ratios,
        totals.describe()
        .drop("count")
        .to_frame()
        .T.assign(rescaled=rows_off_total(totals.to_numpy(), recipe.total)),
        zeros(rows, recipe) if recipe.has_zeros else pd.DataFrame(),
    ]
