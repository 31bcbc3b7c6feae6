"""Substitution effects against the amount moved."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from multilevelcoda_pymc.effects.substitution import REMAINING, Substitution
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.plots.curves import plot_over_time
from multilevelcoda_pymc.plots.style import (
    CURVE_POINTS,
    Names,
    colour,
    comparable,
    dashes,
    legend,
    mark_unsupported,
    marker,
    panels,
    reference_line,
)
from multilevelcoda_pymc.prediction.interval_text import UNSUPPORTED_NOTE, is_unsupported

_UNITS = {1440.0: "minutes", 24.0: "hours", 100.0: "percentage points", 1.0: "share of the total"}


def plot_substitution(
    result: Substitution,
    to: str | None,
    level: str | None,
    ci_prob: float,
    labels: Mapping[str, str] | None,
    unit: str | None,
) -> Figure:
    summary = result.summary(ci_prob)
    names = Names(labels)
    for argument, key, value in (("to", "to_part", to), ("level", "level", level)):
        if value is not None:
            check_choice(argument, value, list(summary[key].unique()))
            summary = summary[summary[key] == value]
    if result.time_name and summary["time"].nunique() > max(
        summary["delta"].nunique(), CURVE_POINTS - 1
    ):
        return plot_over_time(result, summary, ci_prob, names)
    others = [key for key in result.keys if key not in ("level", "from_part", "to_part", "delta")]
    levels = list(summary["level"].unique())
    strips = list(summary.groupby(["to_part", *others], sort=False))
    figure, axes = panels(
        len(strips),
        len(levels),
        2.9,
        2.9 if len(strips) == 1 else 1.9,
        1.9,
        sharex=True,
        sharey="row" if comparable(summary) else False,
    )
    order = [*result.parts, REMAINING]
    handles = {}
    for row, ((receiver, *settings), strip) in zip(axes, strips, strict=True):
        for ax, own in zip(row, levels, strict=True):
            givers = list(strip[strip["level"] == own].groupby("from_part", sort=False))
            for position, (giver, curve) in enumerate(givers):
                offset = (position - (len(givers) - 1) / 2) / len(givers)
                handles[giver] = _curve(ax, curve.sort_values("delta"), order.index(giver), offset)
            reference_line(ax.axhline, result.null)
            title = [
                f"{names.level(own)}: more {names(receiver)}",
                ", ".join(map(names.setting, others, settings)),
            ]
            ax.set_title("\n".join(filter(None, title)), fontsize=10)
    legend(figure, {names(part): handles[part] for part in order if part in handles}, "Taken from")
    unit = unit or _UNITS.get(result.total, f"of {result.total:g}")
    lines = [f"Amount reallocated ({names(unit)})"]
    if (summary["feasible"] < 1).any():
        lines.append("× not everyone can make this move; curves end where nobody can")
    if is_unsupported(summary).any():
        lines.append(f"○ {UNSUPPORTED_NOTE}")
    if result.pooled:
        lines.append(
            f"Every {', '.join(map(names, result.pooled))} starts from the pooled reference"
        )
    figure.supxlabel("\n".join(lines), fontsize=10)
    figure.supylabel(
        f"{names.sentence(result.quantity)}\n({100 * ci_prob:g}% credible interval)",
        fontsize=10,
        multialignment="center",
    )
    return figure


def _curve(ax: Axes, curve: pd.DataFrame, k: int, offset: float) -> Artist:
    x = curve["delta"].to_numpy()
    partial = curve["feasible"].between(0, 1, "neither").to_numpy()
    if len(curve) == 1:  # One delta has no ribbon, so its intervals stand side by side.
        ax.set_xticks(x)
        ax.set_xlim(x[0] + np.array([-0.3, 0.3]) * (abs(x[0]) or 1))
        x = x + 0.4 * offset * (abs(x[0]) or 1)
    if curve["mean"].notna().sum() <= 1:
        ax.vlines(x, curve["lower"], curve["upper"], color=colour(k))
        handle = ax.plot(x, curve["mean"], marker(k), color=colour(k), markersize=5)[0]
    else:
        ax.fill_between(x, curve["lower"], curve["upper"], color=colour(k), alpha=0.09, linewidth=0)
        ax.plot(
            x,
            curve[["lower", "upper"]],
            color=colour(k),
            linestyle=dashes(k),
            linewidth=0.6,
            alpha=0.6,
        )
        handle = ax.plot(x, curve["mean"], color=colour(k), linestyle=dashes(k), linewidth=1.6)[0]
        ax.margins(x=0)
    mark_unsupported(ax, x, curve["mean"], is_unsupported(curve), k, 3.5 if len(curve) > 1 else 6.5)
    if partial.any():
        ax.plot(
            x[partial],
            curve["mean"][partial],
            "x",
            color=colour(k),
            markersize=4 if len(curve) > 1 else 10,
        )
    return handle
