"""Forest plots: a point and an interval per quantity."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.plots.style import (
    Names,
    colour,
    comparable,
    legend,
    mark_unsupported,
    marker,
    panels,
    reference_line,
    wrapped,
)
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.interval_text import UNSUPPORTED_NOTE, is_unsupported
from multilevelcoda_pymc.prediction.predict import Prediction

_MOST_INTERVALS = 2000


def plot_estimates(result: Estimates, ci_prob: float, labels: Mapping[str, str] | None) -> Figure:
    """Levels or terms side by side, parts or moves down, and any other keys in colour."""
    summary = result.summary(ci_prob)
    names = Names(labels)
    keys = list(result.keys.columns)
    across = next((key for key in ("term", "level") if key in keys), None)
    down = next((key for key in ("part", "move", "outcome", "contrast") if key in keys), keys[-1])
    rest = [
        k for k in keys if k not in (across, down) and (k == "contrast" or summary[k].nunique() > 1)
    ]
    if across == "term":
        summary = (
            summary[summary["term"] != "Intercept"] if summary["term"].nunique() > 1 else summary
        )
    series = pd.Series(
        [", ".join(map(names.setting, rest, row)) for row in summary[rest].to_numpy()],
        summary.index,
    )
    rows = list(summary[down].unique())
    groups = list(series.unique())
    facets = list(summary.groupby(across, sort=False)) if across else [("", summary)]
    height = 0.4 + len(rows) * (0.22 + 0.1 * len(groups))
    figure, axes = panels(
        1,
        len(facets),
        3.0 if len(facets) > 1 else 4.5,
        height,
        1.0 + 1.3 * bool(rest),
        sharey=True,
        sharex=across == "level" and comparable(summary),
    )
    handles = {}
    for ax, (title, facet) in zip(axes.flat, facets, strict=True):
        for k, group in enumerate(groups):
            shown = facet[series[facet.index] == group]
            y = pd.Index(rows).get_indexer(shown[down]) + (k - (len(groups) - 1) / 2) * 0.6 / len(
                groups
            )
            handles[group] = intervals(ax, shown, y, k)
        reference_line(ax.axvline, result.null)
        ax.locator_params("x", nbins=5)
        ax.set_title(names.setting(across, title) if across else "", fontsize=10)
    _rows(axes[0, 0], [names(row) for row in rows])
    if rest:
        legend(figure, handles)
    note = f"\n○ {UNSUPPORTED_NOTE}" if is_unsupported(summary).any() else ""
    figure.supxlabel(
        f"{names.sentence(result.quantity)}, with {100 * ci_prob:g}% interval{note}", fontsize=10
    )
    return figure


def plot_parameters(m: Fit, ci_prob: float) -> Figure:
    summary = m.summary(ci_prob)
    figure, axes = panels(1, 1, 5.0, 0.4 + 0.25 * len(summary))
    intervals(axes[0, 0], summary, np.arange(len(summary)), 0)
    reference_line(axes[0, 0].axvline, 0)
    _rows(axes[0, 0], [Names()(name) for name in summary.index])
    axes[0, 0].set_xlabel(f"Posterior mean and {100 * ci_prob:g}% interval")
    return figure


def plot_predictions(prediction: Prediction, ci_prob: float) -> Figure:
    summary = prediction.summary(ci_prob)
    names = Names()
    facets = (
        list(summary.groupby(prediction.component_name, sort=False))
        if prediction.components
        else [("", summary)]
    )
    figure, axes = wrapped(len(facets))
    for ax, (title, facet) in zip(axes, facets, strict=True):
        step = max(1, len(facet) // _MOST_INTERVALS)
        shown = facet.sort_values("mean")[::step]
        x = np.arange(1, len(facet) + 1, step)
        ax.vlines(x, shown["lower"], shown["upper"], color=colour(0), alpha=0.35, linewidth=1)
        ax.plot(x, shown["mean"], "o", color=colour(0), markersize=4 if len(shown) < 50 else 1)
        ax.set_title(names(title), fontsize=10)
        ax.locator_params("x", integer=True)
    figure.supxlabel("Rows, in order of their means", fontsize=10)
    figure.supylabel(
        f"{names.sentence(prediction.quantity)} ({100 * ci_prob:g}% interval)", fontsize=10
    )
    return figure


def intervals(ax: Axes, summary: pd.DataFrame, y: ArrayLike, series: int) -> Artist:
    """Horizontal intervals with a point at each mean. Returns a legend handle."""
    ax.hlines(y, summary["lower"], summary["upper"], color=colour(series), linewidth=1.5)
    for position in np.asarray(y)[summary["mean"].isna()]:
        ax.text(
            0.5,
            position,
            "impossible",
            transform=ax.get_yaxis_transform(),
            ha="center",
            va="center",
            fontsize=8,
            color=colour(series),
        )
    handle = ax.plot(summary["mean"], y, marker(series), color=colour(series), markersize=5)[0]
    mark_unsupported(ax, summary["mean"], y, is_unsupported(summary), series, 6.5)
    return handle


def _rows(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
