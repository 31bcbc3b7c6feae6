"""Forest plots: a point and an interval per quantity."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.plots.curves import plot_over_time
from multilevelcoda_pymc.plots.style import (
    CURVE_POINTS,
    Names,
    colour,
    comparable,
    label_estimates,
    legend,
    make_room_for_legend,
    mark_unsupported,
    marker,
    panels,
    reference_line,
    ribbon,
    wrapped,
)
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.interval_text import UNSUPPORTED_NOTE, is_unsupported
from multilevelcoda_pymc.prediction.predict import Prediction
from multilevelcoda_pymc.prediction.risks import SINCE_ENTRY

_MOST_INTERVALS = 2000
_MOST_CURVES = 5


def plot_estimates(result: Estimates, ci_prob: float, labels: Mapping[str, str] | None) -> Figure:
    """Levels or terms side by side, parts or moves down, and any other keys in colour."""
    summary = result.summary(ci_prob)
    names = Names(labels)
    keys = list(result.keys.columns)
    if result.time_name and summary["time"].nunique() >= CURVE_POINTS:
        return plot_over_time(result, summary, ci_prob, names)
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
    if prediction.times[1:]:
        return _risk_curves(prediction, summary, ci_prob)
    keys = list(prediction.axes)
    facets = list(summary.groupby(keys, sort=False)) if keys else [((), summary)]
    figure, axes = wrapped(len(facets))
    for ax, (title, facet) in zip(axes, facets, strict=True):
        step = max(1, len(facet) // _MOST_INTERVALS)
        shown = facet.sort_values("mean")[::step]
        x = np.arange(1, len(facet) + 1, step)
        ax.vlines(x, shown["lower"], shown["upper"], color=colour(0), alpha=0.35, linewidth=1)
        ax.plot(x, shown["mean"], "o", color=colour(0), markersize=4 if len(shown) < 50 else 1)
        ax.set_title(", ".join(map(names.setting, keys, title)), fontsize=10)
        ax.locator_params("x", integer=True)
    figure.supxlabel("Rows, in order of their means", fontsize=10)
    figure.supylabel(
        f"{names.sentence(prediction.quantity)} ({100 * ci_prob:g}% interval)", fontsize=10
    )
    return figure


def _risk_curves(prediction: Prediction, summary: pd.DataFrame, ci_prob: float) -> Figure:
    """A few rows with their intervals; of more, those at even steps of the last risk."""
    names = Names()
    count = len(prediction.index)
    summary = summary.assign(position=np.arange(len(summary)) * count // len(summary))
    last = summary[summary["time"] == max(prediction.times)].drop_duplicates("position")
    shown = {f"Row {label}": k for k, label in enumerate(prediction.index[:_MOST_CURVES])}
    if count > _MOST_CURVES:
        ranked = np.argsort(last["mean"].to_numpy())
        shares = np.linspace(0.9, 0.1, _MOST_CURVES)
        shown = {f"Percentile {100 * x:.0f}": int(ranked[int(x * count)]) for x in shares}
    facets = (
        list(summary.groupby("outcome", sort=False)) if prediction.components else [("", summary)]
    )
    figure, axes = wrapped(len(facets))
    handles = {}
    for ax, (title, facet) in zip(axes, facets, strict=True):
        for k, (name, position) in enumerate(shown.items()):
            curve = facet[facet["position"] == position].sort_values("time")
            handles[names(name)] = ribbon(ax, curve["time"], curve, k)
        ax.set_title(names(title), fontsize=10)
    legend(figure, handles)
    make_room_for_legend(figure, handles)
    figure.supxlabel(SINCE_ENTRY, fontsize=10)
    label_estimates(figure, names(prediction.quantity), ci_prob)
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
