"""Descriptive plots of a composition."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from mpltern.ternary import TernaryAxes
from scipy.stats import chi2

from multilevelcoda_pymc.data.composition import Composition, Corners
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.describe import row_groups
from multilevelcoda_pymc.data.patterns import ZeroPatterns
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.plots.style import (
    MANY_PANELS,
    MAX_PANELS,
    Names,
    colour,
    legend,
    marker,
    panels,
    reference_line,
    wrapped,
)
from multilevelcoda_pymc.prediction.components import summed

_MOST_POINTS = 20_000
_MOST_PATTERNS = 25


def ternary_axes(corners: Sequence[str]) -> tuple[Figure, TernaryAxes]:
    """A triangle whose corners are the three named parts."""
    import mpltern  # noqa: F401  Registers the projection.

    figure = plt.figure(figsize=(6.4, 5.0))
    ax: TernaryAxes = figure.add_axes((0.1, 0.16, 0.66, 0.68), projection="ternary")
    for axis, corner in zip((ax.taxis, ax.laxis, ax.raxis), corners, strict=True):
        axis.set_label_text(corner)
        axis.set_label_rotation_mode("horizontal")
    ax.tick_params(labelsize=8, labelrotation="horizontal")
    ax.grid(color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    return figure, ax


def plot_composition(
    comp: Composition,
    kind: str,
    parts: Corners,
    by: str | None,
    composition: str | None,
    labels: Mapping[str, str] | None,
) -> Figure:
    check_choice("kind", kind, ("ternary", "bars", "variation", "outliers"))
    recipe = comp.recipe(composition)
    names = Names(labels)
    if (parts is not None and kind != "ternary") or (by and kind not in ("ternary", "bars")):
        raise Error(f"The {kind} plot cannot use that: parts= is for ternary, by= also for bars.")
    if kind == "ternary":
        return plot_ternary(comp, recipe, parts, by, names)
    if kind == "bars":
        return plot_mean_bars(comp, recipe, by, names)
    if kind == "variation":
        return plot_variation(comp, recipe, names)
    return plot_outliers(comp.outliers(composition=composition), recipe, names)


def plot_ternary(
    comp: Composition, recipe: Coordinates, parts: Corners, by: str | None, names: Names
) -> Figure:
    if parts is None:  # The first two parts against all the others.
        rest = recipe.parts[2:]
        parts = {part: [part] for part in recipe.parts[:2]} | (
            {" + ".join(rest) if len(rest) < 4 else "Other": rest} if rest else {}
        )
    groups = (
        parts
        if isinstance(parts, Mapping)
        else {p if isinstance(p, str) else " + ".join(p): p for p in parts}
    )
    if len(groups) != 3:
        raise Error("A ternary plot takes three parts or sums: parts=['A', 'B', ['C', 'D']].")
    add = summed(recipe.parts, groups)[1]
    figure, ax = ternary_axes([names(corner) for corner in groups])
    handles = {}
    for k, (group, rows) in enumerate(row_groups(comp.data, recipe, by)):
        points = add(recipe.closed(rows).T)[:3, :: max(1, len(comp.data) // _MOST_POINTS)]
        points = points[:, points.any(0)]
        alpha = float(np.clip(25 / np.sqrt(len(comp.data)), 0.15, 0.8))
        ax.scatter(*points, s=8, color=colour(k), alpha=alpha, linewidths=0)
        centre = add(Composition(rows, (recipe,)).mean().to_numpy())[:3]
        handles[names(group) if by else "Mean"] = ax.scatter(
            *centre, s=70, color=colour(k), marker=marker(k), edgecolors="black", zorder=5
        )
    figure.legend(
        handles.values(),
        list(handles),
        title=f"{names(by)} (mean)" if by else "",
        loc="upper right",
        frameon=False,
    )
    return figure


def plot_mean_bars(comp: Composition, recipe: Coordinates, by: str | None, names: Names) -> Figure:
    overall = comp.mean(composition=recipe.name or None)
    x = np.arange(len(recipe.parts))
    figure, axes = panels(1, 1, max(4.5, min(0.9 * len(x), 10), 0.14 * len(x)), 3.0, 1.6)
    ax = axes[0, 0]
    if by is None:
        heights = ax.bar(x, overall, color=colour(0))
        if len(x) <= MANY_PANELS:
            ax.bar_label(heights, fmt="%.3g", fontsize=9)
        kind = "Arithmetic" if recipe.has_zeros else "Geometric"
        ax.set_ylabel(f"{kind} mean (of {recipe.total:g})")
    else:
        means = comp.mean(by, composition=recipe.name or None)
        width = 0.8 / len(means)
        bars = {
            names(group): ax.bar(
                x - 0.4 + (k + 0.5) * width,
                np.log(row.where(row > 0) / overall),
                width,
                color=colour(k),
            )
            for k, (group, row) in enumerate(means.iterrows())
        }
        reference_line(ax.axhline, 0)
        legend(figure, bars, names(by))
        ax.set_ylabel("log(group mean / overall mean)")
    ax.set_xticks(x, [names(part) for part in recipe.parts], rotation=90 * (len(x) > MANY_PANELS))
    return figure


def plot_variation(comp: Composition, recipe: Coordinates, names: Names) -> Figure:
    levels = recipe.levels or ("aggregate",)
    ticks = [names(part) for part in recipe.parts]
    matrices = [
        comp.variation(level, composition=recipe.name or None).to_numpy() for level in levels
    ]
    if len(ticks) > MAX_PANELS:
        raise Error(f"Over {MAX_PANELS} parts make no readable map. Choose some with comp.subset.")
    size = 1.4 + 0.42 * len(ticks)
    top = max(np.nanmax(matrix) for matrix in matrices)
    figure, axes = panels(1, len(levels), size, size, 1.4, sharey=True)
    for ax, level, matrix in zip(axes.flat, levels, matrices, strict=True):
        image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=top)
        for (i, j), value in np.ndenumerate(matrix):
            if i != j:
                ax.text(
                    j,
                    i,
                    f"{value:.2f}",
                    ha="center",
                    va="center",
                    fontsize=8,
                    color="white" if value > 0.6 * top else "black",
                )
        ax.set_xticks(range(len(ticks)), ticks, rotation=35, ha="right")
        ax.set_yticks(range(len(ticks)), ticks)
        ax.set_title(names.level(level), fontsize=10)
    figure.colorbar(image, ax=axes, shrink=0.8, label="Variance of the log-ratio")
    return figure


def plot_outliers(table: pd.DataFrame, recipe: Coordinates, names: Names) -> Figure:
    facets = list(table.dropna(subset="distance").groupby("level", sort=False))
    if not facets:
        raise Error("No level has enough distinct values to judge outliers by. Add rows.")
    figure, axes = wrapped(len(facets), 3.2, 3.0)
    for ax, (level, facet) in zip(axes, facets, strict=True):
        shown = facet.sort_values("distance")
        expected = np.sqrt(
            chi2.ppf((np.arange(len(shown)) + 0.5) / len(shown), len(recipe.parts) - 1)
        )
        ax.scatter(
            expected,
            shown["distance"],
            s=9,
            c=np.where(shown["outlier"], colour(1), colour(0)),
            linewidths=0,
            rasterized=len(shown) > _MOST_POINTS,
        )
        ax.axline((0, 0), slope=1, color="0.35", linewidth=0.7)
        ax.axhline(shown["cutoff"].iloc[0], color=colour(1), linewidth=0.7, linestyle="--")
        ax.set_title(
            f"{names.level(str(level))}: {shown['outlier'].sum():,} of {len(shown):,} flagged",
            fontsize=10,
        )
    figure.supxlabel("Expected distance under a logistic normal", fontsize=10)
    figure.supylabel("Robust Mahalanobis distance", fontsize=10)
    return figure


def plot_patterns(patterns: ZeroPatterns, labels: Mapping[str, str] | None) -> Figure:
    table = patterns.summary().head(_MOST_PATTERNS)
    names = Names(labels)
    cells = table.iloc[:, : len(patterns.parts)].to_numpy()
    figure, axes = panels(
        1, 2, max(2.8, 0.4 * cells.shape[1]), 0.9 + 0.26 * len(table), 1.2, sharey=True
    )
    (grid, bars) = axes[0]
    handles = {}
    for state, fill in (("observed", "0.85"), ("zero", colour(1)), ("missing", colour(0))):
        rows, columns = np.nonzero(cells == state)
        if len(rows):
            handles[state] = grid.bar(columns, 0.85, 0.92, rows - 0.425, color=fill)
    grid.set_xticks(
        range(cells.shape[1]), [names(part) for part in patterns.parts], rotation=35, ha="right"
    )
    grid.set(yticks=[], ylim=(len(table) - 0.5, -0.5), ylabel="Pattern")
    counts = table.iloc[:, -2]
    percents = table.iloc[:, -1]
    texts = [f"{n:,} ({percent:.1f}%)" for n, percent in zip(counts, percents, strict=True)]
    bars.bar_label(bars.barh(range(len(table)), counts, color="0.5"), texts, fontsize=8, padding=2)
    bars.set(xlabel="Rows", xlim=(0, 1.5 * counts.max()))
    legend(figure, handles)
    return figure
