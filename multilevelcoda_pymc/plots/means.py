"""Marginal means against a covariate."""

import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.effects.marginal_means import MarginalMeans
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import MANY_PANELS, Canvas
from multilevelcoda_pymc.plots.forest import plot_estimates
from multilevelcoda_pymc.plots.style import (
    CURVE_POINTS,
    Names,
    colour,
    marker,
    name_columns,
    ribbon,
)

_CURVE_POINTS = 6


def plot_means(result: MarginalMeans, ci_prob: float, labels: GivenLabels, place: Place) -> Figure:
    is_over_time = result.time_name and result.keys["time"].nunique() >= CURVE_POINTS
    own_keys = {"outcome", "time"} if result.time_name else {"outcome"}
    if is_over_time or set(result.by) <= own_keys or len(result.components) > MANY_PANELS:
        return plot_estimates(result, ci_prob, labels, place)
    summary = result.summary(ci_prob)
    names = Names(labels)
    along, *rest = (name for name in result.by if name != result.component_name)
    values = pd.Index(summary[along].unique())
    is_curve = values.dtype.kind == "f" and len(values) >= _CURVE_POINTS
    facets = (
        list(summary.groupby(result.component_name, sort=False))
        if result.component_name in result.keys
        else [("", summary)]
    )
    canvas = Canvas(place, len(facets))
    handles = {}
    for ax, (title, facet) in zip(canvas.axes, facets, strict=True):
        groups = list(facet.groupby(rest, sort=False)) if rest else [((), facet)]
        for k, (settings, shown) in enumerate(groups):
            if is_curve:
                shown = shown.sort_values(along)
                line = ribbon(ax, shown[along], shown, k)
            else:
                x = values.get_indexer(shown[along]) + (k - (len(groups) - 1) / 2) * 0.5 / len(
                    groups
                )
                ax.vlines(x, shown["lower"], shown["upper"], color=colour(k))
                line = ax.plot(x, shown["mean"], marker(k), color=colour(k), markersize=4)[0]
            handles[", ".join(map(names.setting, rest, settings))] = line
        if not is_curve:
            name_columns(ax, [names(value) for value in values], canvas.panel_width)
            ax.set_xlim(-0.5, len(values) - 0.5)
        canvas.title(ax, names(title))
    quantity = f"{names.sentence(result.quantity)} ({100 * ci_prob:g}% interval)"
    return canvas.finish(names(along), quantity, handles if rest else None)
