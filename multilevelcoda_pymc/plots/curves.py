"""Results along time."""

import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.plots.canvas import Canvas
from multilevelcoda_pymc.plots.style import (
    Names,
    comparable,
    effect_axis,
    ribbon,
)
from multilevelcoda_pymc.prediction.estimates import Estimates

_PANEL_KEYS = ("outcome", "level", "from_part", "to_part", "move", "term")


def plot_over_time(
    result: Estimates, summary: pd.DataFrame, ci_prob: float, names: Names, place: Place
) -> Figure:
    """A panel per cause, level, move or term, and a curve for each of the other keys."""
    keys = [key for key in result.keys if key != "time"]
    across = [
        key
        for key in _PANEL_KEYS
        if key in keys and (key.endswith("_part") or summary[key].nunique() > 1)
    ]
    others = (key for key in keys if key not in across)
    within = [key for key in others if key in ("contrast", "move") or summary[key].nunique() > 1]
    facets = list(summary.groupby(across, sort=False)) if across else [((), summary)]
    is_alike = not {"outcome", "term"} & set(across) and comparable([own for _, own in facets])
    canvas = Canvas(place, len(facets), sharey=is_alike)
    series: dict[str, int] = {}
    handles = {}
    for ax, (title, facet) in zip(canvas.axes, facets, strict=True):
        for settings, curve in facet.groupby(within, sort=False) if within else [((), facet)]:
            name = ", ".join(map(names.setting, within, settings))
            ordered = curve.sort_values("time")
            handles[name] = ribbon(
                ax, ordered["time"], ordered, series.setdefault(name, len(series))
            )
        effect_axis(ax, "y", result.null)
        canvas.title(ax, ", ".join(map(names.setting, across, title)))
        ax.margins(x=0)
    is_partial = "feasible" in summary and (summary["feasible"] < 1).any()
    return canvas.finish(
        names.sentence(result.time_name),
        f"{names.sentence(result.quantity)} ({100 * ci_prob:g}% interval)",
        handles if within else None,
        notes=["Each move is averaged over those who can make it"] * bool(is_partial),
    )
