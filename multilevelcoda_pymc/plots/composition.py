"""Descriptive plots of a composition."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import chi2

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.data.composition import Composition, Corners
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.patterns import ZeroPatterns
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import MAX_PANELS, Canvas
from multilevelcoda_pymc.plots.style import (
    FONT,
    Names,
    colour,
    effect_axis,
    hatch,
    name_columns,
    name_rows,
    row_height,
    wrap,
)
from multilevelcoda_pymc.plots.ternary import plot_ternary

_MOST_POINTS = 20_000
_MOST_PATTERNS = 25
_MOST_NUMBERED = 8  # parts


def plot_composition(
    comp: Composition,
    kind: str,
    parts: Corners,
    by: str | None,
    composition: str | None,
    labels: GivenLabels,
    place: Place,
) -> Figure:
    check_choice("kind", kind, ("ternary", "bars", "variation", "outliers"))
    recipe = comp.recipe(composition)
    names = Names(labels)
    if (parts is not None and kind != "ternary") or (by and kind not in ("ternary", "bars")):
        raise Error(f"The {kind} plot cannot use that: parts= is for ternary, by= also for bars.")
    if kind == "ternary":
        return plot_ternary(comp, recipe, parts, by, names, place)
    if kind == "bars":
        return plot_mean_bars(comp, recipe, by, names, place)
    if kind == "variation":
        return plot_variation(comp, recipe, names, place)
    return plot_outliers(comp.outliers(composition=composition), recipe, names, place)


def plot_mean_bars(
    comp: Composition, recipe: Coordinates, by: str | None, names: Names, place: Place
) -> Figure:
    overall = comp.mean(composition=recipe.name or None)
    means = None if by is None else comp.mean(by, composition=recipe.name or None)
    rows = [wrap(names(part)) for part in recipe.parts]
    y = np.arange(len(rows))
    each = max(row_height(rows), 0.06 + 0.1 * (1 if means is None else len(means)))
    canvas = Canvas(place, 1, 0.4 + each * len(rows))
    (ax,) = canvas.axes
    name_rows(ax, rows)
    if means is None:
        ax.bar_label(ax.barh(y, overall, color=colour(0)), fmt="%.3g", fontsize=FONT - 1, padding=2)
        ax.margins(x=0.18)
        kind = "Arithmetic" if recipe.has_zeros else "Geometric"
        return canvas.finish(f"{kind} mean (of {recipe.total:g})")
    height = 0.8 / len(means)
    bars = {
        names(group): ax.barh(
            y - 0.4 + (k + 0.5) * height,
            np.log(row.where(row > 0) / overall),
            height,
            color=colour(k),
            hatch=hatch(k),
            edgecolor="white",
            linewidth=0,
        )
        for k, (group, row) in enumerate(means.iterrows())
    }
    effect_axis(ax, "x", 0)
    return canvas.finish("log(group mean / overall mean)", legend=bars, title=names(by))


def plot_variation(comp: Composition, recipe: Coordinates, names: Names, place: Place) -> Figure:
    levels = recipe.levels or ("aggregate",)
    ticks = [names(part) for part in recipe.parts]
    if len(ticks) > MAX_PANELS:
        raise Error(f"Over {MAX_PANELS} parts make no readable map. Choose some with comp.subset.")
    matrices = [comp.variation(x, composition=recipe.name or None).to_numpy() for x in levels]
    top = max(np.nanmax(matrix) for matrix in matrices)
    rows = [wrap(name, 18) for name in ticks]
    height = 0.6 + len(rows) * max(row_height(rows), 0.25)
    is_large = len(rows) > 12
    canvas = Canvas(
        place, len(levels), height, 1 if is_large else len(levels), sharey=True, is_wide=is_large
    )
    for ax, level, matrix in zip(canvas.axes, levels, matrices, strict=True):
        image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=top, aspect="auto")
        for (i, j), value in np.ndenumerate(matrix) if len(rows) <= _MOST_NUMBERED else ():
            ink = "white" if value > 0.6 * top else "black"
            ax.text(
                j, i, f"{value:.2f}" * (i != j), ha="center", va="center", size=FONT - 2, color=ink
            )
        name_columns(ax, ticks, canvas.panel_width - 0.8)
        canvas.title(ax, names.level(level))
    name_rows(canvas.axes[0], rows)
    canvas.figure.colorbar(image, ax=canvas.axes, aspect=30).ax.tick_params(labelsize=FONT - 1)
    return canvas.finish("Variance of the log-ratio")


def plot_outliers(table: pd.DataFrame, recipe: Coordinates, names: Names, place: Place) -> Figure:
    facets = list(table.dropna(subset="distance").groupby("level", sort=False))
    if not facets:
        raise Error("No level has enough distinct values to judge outliers by. Add rows.")
    canvas = Canvas(place, len(facets), 2.5)
    for ax, (level, facet) in zip(canvas.axes, facets, strict=True):
        shown = facet.sort_values("distance")
        levels = (np.arange(len(shown)) + 0.5) / len(shown)
        ax.scatter(
            np.sqrt(chi2.ppf(levels, len(recipe.parts) - 1)),
            shown["distance"],
            s=7,
            c=np.where(shown["outlier"], colour(1), colour(0)),
            linewidths=0,
            rasterized=len(shown) > _MOST_POINTS,
        )
        ax.axline((0, 0), slope=1, color="0.35", linewidth=0.7)
        ax.axhline(shown["cutoff"].iloc[0], color=colour(1), linewidth=0.7, linestyle="--")
        flagged = f"{shown['outlier'].sum():,} of {len(shown):,} flagged"
        canvas.title(ax, f"{names.level(str(level))}: {flagged}")
    return canvas.finish("Expected distance under a logistic normal", "Robust Mahalanobis distance")


def plot_patterns(patterns: ZeroPatterns, labels: GivenLabels, place: Place) -> Figure:
    table = patterns.summary().head(_MOST_PATTERNS)
    ticks = list(map(Names(labels), patterns.parts))
    cells = table.iloc[:, : len(ticks)].to_numpy()
    height = 0.7 + 0.2 * len(table) + 0.05 * min(max(map(len, ticks)), 40)
    canvas = Canvas(place, 2, height, sharey=True)
    grid, bars = canvas.axes
    handles = {}
    for k, (state, fill) in enumerate(
        {"observed": "0.85", "zero": colour(1), "missing": colour(0)}.items()
    ):
        rows, columns = np.nonzero(cells == state)
        if len(rows):
            handles[state] = grid.bar(
                columns,
                0.85,
                0.92,
                rows - 0.425,
                color=fill,
                hatch=hatch(k // 2),
                edgecolor="white",
                linewidth=0,
            )
    name_columns(grid, ticks, canvas.panel_width)
    grid.set(yticks=[], ylim=(len(table) - 0.5, -0.5))
    counts = table.iloc[:, -2]
    texts = [
        f"{n:,} ({percent:.1f}%)" for n, percent in zip(counts, table.iloc[:, -1], strict=True)
    ]
    bars.bar_label(
        bars.barh(range(len(table)), counts, color="0.5"), texts, size=FONT - 1, padding=2
    )
    bars.set(xlabel="Rows", xlim=(0, 1.5 * counts.max()))
    return canvas.finish(y="Pattern", legend=handles)
