"""Marginal means against a covariate."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.effects.marginal_means import MarginalMeans
from multilevelcoda_pymc.plots.forest import plot_estimates
from multilevelcoda_pymc.plots.style import (
    CURVE_POINTS,
    MANY_PANELS,
    Names,
    colour,
    label_estimates,
    legend,
    marker,
    ribbon,
    wrapped,
)

_CURVE_POINTS = 6


def plot_means(result: MarginalMeans, ci_prob: float, labels: Mapping[str, str] | None) -> Figure:
    is_over_time = result.time_name and result.keys["time"].nunique() >= CURVE_POINTS
    own_keys = {"outcome", "time"} if result.time_name else {"outcome"}
    if is_over_time or set(result.by) <= own_keys or len(result.components) > MANY_PANELS:
        return plot_estimates(result, ci_prob, labels)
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
    figure, axes = wrapped(len(facets))
    handles = {}
    for ax, (title, facet) in zip(axes, facets, strict=True):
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
                line = ax.plot(x, shown["mean"], marker(k), color=colour(k), markersize=5)[0]
            handles[", ".join(map(names.setting, rest, settings))] = line
        if not is_curve:
            ticks = [names(value) for value in values]
            ax.set_xticks(np.arange(len(values)), ticks)
            if sum(map(len, ticks)) > 28:
                ax.set_xticklabels(ticks, rotation=35, ha="right")
            ax.set_xlim(-0.5, len(values) - 0.5)
        ax.set_title(names(title), fontsize=10)
    if rest:
        legend(figure, handles)
    figure.supxlabel(names(along), fontsize=10)
    label_estimates(figure, names.sentence(result.quantity), ci_prob)
    return figure
