"""Marginal means against a covariate."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.effects.marginal_means import MarginalMeans
from multilevelcoda_pymc.plots.forest import plot_estimates
from multilevelcoda_pymc.plots.style import Names, colour, dashes, legend, marker, wrapped

_CURVE_POINTS = 6


def plot_means(result: MarginalMeans, ci_prob: float, labels: Mapping[str, str] | None) -> Figure:
    if not result.by:
        return plot_estimates(result, ci_prob, labels)
    summary = result.summary(ci_prob)
    names = Names(labels)
    (along, *rest) = result.by
    values = pd.Index(summary[along].unique())
    is_curve = values.dtype.kind == "f" and len(values) >= _CURVE_POINTS
    facets = (
        list(summary.groupby(result.component_name, sort=False))
        if result.components
        else [("", summary)]
    )
    figure, axes = wrapped(len(facets))
    handles = {}
    for ax, (title, facet) in zip(axes, facets, strict=True):
        groups = list(facet.groupby(rest, sort=False)) if rest else [((), facet)]
        for k, (settings, shown) in enumerate(groups):
            if is_curve:
                shown = shown.sort_values(along)
                ax.fill_between(
                    shown[along],
                    shown["lower"],
                    shown["upper"],
                    color=colour(k),
                    alpha=0.18,
                    linewidth=0,
                )
                line = ax.plot(shown[along], shown["mean"], color=colour(k), linestyle=dashes(k))
            else:
                x = values.get_indexer(shown[along]) + (k - (len(groups) - 1) / 2) * 0.5 / len(
                    groups
                )
                ax.vlines(x, shown["lower"], shown["upper"], color=colour(k))
                line = ax.plot(x, shown["mean"], marker(k), color=colour(k), markersize=5)
            handles[", ".join(map(names.setting, rest, settings))] = line[0]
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
    figure.supylabel(
        f"{names.sentence(result.quantity)} ({100 * ci_prob:g}% interval)", fontsize=10
    )
    return figure
