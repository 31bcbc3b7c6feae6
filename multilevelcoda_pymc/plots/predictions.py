"""Predictions, row by row."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas
from multilevelcoda_pymc.plots.style import Names, colour, ribbon
from multilevelcoda_pymc.prediction.predict import Prediction
from multilevelcoda_pymc.prediction.risks import SINCE_ENTRY

_MOST_INTERVALS = 2000
_MOST_CURVES = 5


def plot_predictions(
    prediction: Prediction, ci_prob: float, labels: GivenLabels, ax: Place
) -> Figure:
    summary = prediction.summary(ci_prob)
    names = Names(labels)
    quantity = f"{names.sentence(prediction.quantity)} ({100 * ci_prob:g}% interval)"
    if prediction.times[1:]:
        return _risk_curves(prediction, summary, quantity, names, ax)
    keys = list(prediction.axes)
    facets = list(summary.groupby(keys, sort=False)) if keys else [((), summary)]
    canvas = Canvas(ax, len(facets))
    for panel, (title, facet) in zip(canvas.axes, facets, strict=True):
        step = max(1, len(facet) // _MOST_INTERVALS)
        shown = facet.sort_values("mean")[::step]
        x = np.arange(1, len(facet) + 1, step)
        panel.vlines(x, shown["lower"], shown["upper"], color=colour(0), alpha=0.3, linewidth=1)
        panel.plot(x, shown["mean"], "o", color="black", markersize=3 if len(shown) < 50 else 0.8)
        canvas.title(panel, ", ".join(map(names.setting, keys, title)))
        panel.locator_params("x", integer=True, nbins=4)
    return canvas.finish("Rows, in order of their means", quantity)


def _risk_curves(
    prediction: Prediction, summary: pd.DataFrame, quantity: str, names: Names, ax: Place
) -> Figure:
    """A few rows with their intervals; of more, those at even steps of the last risk."""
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
    canvas = Canvas(ax, len(facets))
    handles = {}
    for panel, (title, facet) in zip(canvas.axes, facets, strict=True):
        for k, (name, position) in enumerate(shown.items()):
            curve = facet[facet["position"] == position].sort_values("time")
            handles[names(name)] = ribbon(panel, curve["time"], curve, k)
        canvas.title(panel, names(title))
    return canvas.finish(SINCE_ENTRY, quantity, handles)
