"""Results along time."""

import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.plots.style import (
    Names,
    label_estimates,
    legend,
    make_room_for_legend,
    reference_line,
    ribbon,
    wrapped,
)
from multilevelcoda_pymc.prediction.estimates import Estimates

_PANEL_KEYS = ("outcome", "level", "to_part", "term")


def plot_over_time(
    result: Estimates, summary: pd.DataFrame, ci_prob: float, names: Names
) -> Figure:
    """A panel per cause, level, receiving part or term, and a curve for each of the other keys."""
    keys = [key for key in result.keys if key != "time"]
    across = [
        key
        for key in _PANEL_KEYS
        if key in keys and (key == "to_part" or summary[key].nunique() > 1)
    ]
    others = (key for key in keys if key not in across)
    within = [
        key
        for key in others
        if key in ("from_part", "contrast", "move") or summary[key].nunique() > 1
    ]
    facets = list(summary.groupby(across, sort=False)) if across else [((), summary)]
    figure, axes = wrapped(
        len(facets), sharey=bool(across) and not {"outcome", "term"} & set(across)
    )
    series: dict[str, int] = {}
    handles = {}
    for ax, (title, facet) in zip(axes, facets, strict=True):
        for settings, curve in facet.groupby(within, sort=False) if within else [((), facet)]:
            name = ", ".join(map(names.setting, within, settings))
            ordered = curve.sort_values("time")
            handles[name] = ribbon(
                ax, ordered["time"], ordered, series.setdefault(name, len(series))
            )
        reference_line(ax.axhline, result.null)
        ax.set_title(", ".join(map(names.setting, across, title)), fontsize=10)
        ax.margins(x=0)
    if within:
        make_room_for_legend(figure, handles)
        legend(figure, handles)
    is_partial = "feasible" in summary and (summary["feasible"] < 1).any()
    note = "\nEach move is averaged over those who can make it" if is_partial else ""
    figure.supxlabel(names.sentence(result.time_name) + note, fontsize=10)
    label_estimates(figure, names.sentence(result.quantity), ci_prob)
    return figure
