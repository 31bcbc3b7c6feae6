"""Substitution effects: against the amount moved, or as a map of every pair."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.effects.substitution import MOVE, REMAINING, Substitution
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.io.rounding import decimals, number
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas, Handles
from multilevelcoda_pymc.plots.curves import plot_over_time
from multilevelcoda_pymc.plots.forest import forest, move_names
from multilevelcoda_pymc.plots.style import (
    CURVE_POINTS,
    FONT,
    Names,
    RatioTicks,
    colour,
    comparable,
    effect_axis,
    name_columns,
    name_rows,
    row_height,
    wrap,
)
from multilevelcoda_pymc.prediction.interval_text import (
    UNSUPPORTED,
    UNSUPPORTED_NOTE,
    is_unsupported,
)

_MOST_CURVES = 24
_MOST_NUMBERED = 8  # parts, in a map whose cells hold their estimates
_MOST_MAPPED = 40


def plot_substitution(
    result: Substitution,
    kind: str | None,
    ci_prob: float,
    labels: GivenLabels,
    ax: Place,
) -> Figure:
    if kind is not None:
        check_choice("kind", kind, ("curves", "heatmap", "forest"))
    keys = result.keys
    names = Names(labels)
    deltas = keys["delta"].nunique()
    is_over_time = result.time_name and keys["time"].nunique() > max(deltas, CURVE_POINTS - 1)
    if is_over_time and not kind:
        return plot_over_time(result, result.summary(ci_prob), ci_prob, names, ax)
    has_both_ends = min(keys["from_part"].nunique(), keys["to_part"].nunique()) > 2
    has_both_ends &= REMAINING not in keys["from_part"].to_numpy()
    if kind is None:
        kind = (
            "curves"
            if deltas > 1 and len(keys) <= _MOST_CURVES * deltas
            else "heatmap"
            if has_both_ends
            else "forest"
        )
    if kind == "curves":
        return _curves(result, result.summary(ci_prob), ci_prob, names, ax)
    delta = keys["delta"].to_numpy()[keys["delta"].abs().argmax()]
    summary = result.select(delta=delta).summary(ci_prob).assign(null=result.null)
    amount = result.amount(delta)
    quantity = f"{result.quantity} when {amount} move"
    others = [key for key in keys if key != "delta"]
    if kind == "forest":
        return forest(
            summary, others, quantity, ci_prob, names, ax, note=_pooled_note(result, names)
        )
    return _heat_map(result, summary, quantity, ci_prob, names, ax)


def _strips(
    result: Substitution, summary: pd.DataFrame, names: Names
) -> list[tuple[str, pd.DataFrame]]:
    """The moves at each level and setting, with its name."""
    others = [x for x in result.keys if x not in MOVE and set(summary[x]) != {"aggregate"}]
    strips = list(summary.groupby(others, sort=False)) if others else [((), summary)]
    return [(", ".join(map(names.setting, others, setting)), own) for setting, own in strips]


def _pooled_note(result: Substitution, names: Names) -> str:
    pooled = ", ".join(map(names, result.pooled))
    return pooled and f"Every {pooled} starts from the pooled reference"


def _curves(
    result: Substitution,
    summary: pd.DataFrame,
    ci_prob: float,
    names: Names,
    place: Place,
) -> Figure:
    """A panel per pair, so that no ribbon hides another and each has the axis that it needs."""
    strips = _strips(result, summary, names)
    pair, common = move_names(summary, names)
    panels = [
        ("\n".join(filter(None, [setting, pair(giver, receiver)])), curve)
        for setting, strip in strips
        for (giver, receiver), curve in strip.groupby(["from_part", "to_part"], sort=False)
    ]
    pairs = len(panels) // len(strips)
    columns = pairs if 1 < pairs <= 4 else 0
    is_alike = comparable([curve for _, curve in panels])
    canvas = Canvas(place, len(panels), columns=columns, sharex=True, sharey=is_alike)
    handles: dict = {}
    for ax, (title, curve) in zip(canvas.axes, panels, strict=True):
        handles |= _curve(ax, curve.sort_values("delta"))
        effect_axis(ax, "y", result.null)
        ax.locator_params("x", nbins=4, steps=[1, 2, 5, 10])
        canvas.title(ax, title)
    return canvas.finish(
        f"Amount reallocated{common} ({names(result.unit_name) or f'of {result.total:g}'})",
        f"{names.sentence(result.quantity)} ({100 * ci_prob:g}% interval)",
        handles,
        notes=[
            "Curves end where nobody can make the move" * bool((summary["feasible"] == 0).any()),
            _pooled_note(result, names),
        ],
    )


def _curve(ax: Axes, curve: pd.DataFrame) -> Handles:
    x = curve["delta"].to_numpy()
    is_known = curve["mean"].notna().to_numpy()
    is_inside = is_known & ~is_unsupported(curve).to_numpy()
    is_partial = curve["feasible"].between(0, 1, "neither").to_numpy()
    ax.update_datalim([(x[0], 1), (x[-1], 1)], updatey=False)
    ax.margins(x=0.01, y=0.1)
    if is_known.sum() > 1:
        ax.fill_between(x, curve["lower"], curve["upper"], color=colour(0), alpha=0.2, linewidth=0)
    else:
        ax.vlines(x, curve["lower"], curve["upper"], color=colour(0))
    style = {
        "color": colour(0),
        "linewidth": 1.3,
        "marker": "o" * int(is_known.sum() == 1),
        "markersize": 3,
    }
    handles = {}
    ax.plot(x, curve["mean"].where(is_inside), **style)  # type: ignore[arg-type]
    if (is_known & ~is_inside).any():
        (handles["Beyond the data"],) = ax.plot(x, curve["mean"], ":", **style)  # type: ignore[arg-type]
    if is_inside.any():
        floor = np.where(is_inside, 0.025, np.nan)
        (handles["Observed range"],) = ax.plot(
            x,
            floor,
            color="0.55",
            linewidth=3,
            solid_capstyle="butt",
            transform=ax.get_xaxis_transform(),
        )
    if is_partial.any():
        shown = np.flatnonzero(is_partial)[:: 1 + is_partial.sum() // 6]
        (handles["Not everyone can"],) = ax.plot(
            x[shown], curve["mean"].to_numpy()[shown], "x", color="black", markersize=3.5
        )
    return handles


def _heat_map(
    result: Substitution,
    summary: pd.DataFrame,
    quantity: str,
    ci_prob: float,
    names: Names,
    place: Place,
) -> Figure:
    order = [*result.parts, REMAINING]
    givers, receivers = (
        [x for x in order if x in set(summary[key])] for key in ("from_part", "to_part")
    )
    size = max(len(givers), len(receivers))
    if size > _MOST_MAPPED:
        raise Error(f"Over {_MOST_MAPPED} parts make no readable map. Pass parts= to substitution.")
    strips = _strips(result, summary, names)
    rows = [wrap(names(part), 18) for part in receivers]
    columns = min(len(strips), 2 if size <= 12 else 1)
    longest = max(len(names(part)) for part in givers)
    height = 0.5 + len(rows) * max(row_height(rows), 1.7 / len(rows))
    canvas = Canvas(
        place,
        len(strips),
        height,
        columns,
        sharey=True,
        is_wide=size > 12 or (size > 6 and longest > 8),
    )
    marks = set()
    for ax, (title, strip) in zip(canvas.axes, strips, strict=True):
        marks |= _cells(ax, strip, givers, receivers, result.null or 0.0, size <= _MOST_NUMBERED)
        name_columns(ax, [names(part) for part in givers], canvas.panel_width - 0.9)
        canvas.title(ax, title)
    name_rows(canvas.axes[0], rows)
    excluded = f"the {100 * ci_prob:g}% interval excludes {result.null:g}"
    legend = {
        "*": f"* {excluded}",
        "+": f"+ and −: {excluded}",
        UNSUPPORTED: f"{UNSUPPORTED} {UNSUPPORTED_NOTE}",
        "×": "× impossible",
    }
    notes = [
        names.sentence(quantity),
        "; ".join(note for mark, note in legend.items() if mark in marks),
        _pooled_note(result, names),
    ]
    return canvas.finish("From", "To", notes=notes)


def _cells(
    ax: Axes,
    strip: pd.DataFrame,
    givers: list[str],
    receivers: list[str],
    null: float,
    is_numbered: bool,
) -> set[str]:
    """Returns the marks that it used."""
    x = pd.Index(givers).get_indexer(strip["from_part"])
    y = pd.Index(receivers).get_indexer(strip["to_part"])
    grid = np.full((len(receivers), len(givers)), np.nan)
    grid[y, x] = strip["mean"]
    sizes = np.abs(np.log(strip["mean"]) if null else strip["mean"]).dropna()
    # The few large effects of emptying a small part must not wash out all the others.
    reach = (sizes.quantile(0.85) if len(sizes) else 0) or 1.0
    norm = LogNorm(np.exp(-reach), np.exp(reach)) if null else Normalize(-reach, reach)
    image = ax.imshow(grid, cmap="RdBu_r", norm=norm, aspect="auto")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    if not is_numbered:
        bar = ax.figure.colorbar(
            image,
            ax=ax,
            extend="both",
            aspect=30,
            ticks=RatioTicks() if null else None,
            format=StrMethodFormatter("{x:.4g}"),
        )
        bar.ax.yaxis.set_minor_locator(NullLocator())
        bar.ax.tick_params(labelsize=FONT - 1)
    marks = set()
    digits = decimals(strip["sd"].to_numpy())
    for i, j, row, places, is_outside in zip(
        x, y, strip.itertuples(), digits, is_unsupported(strip), strict=True
    ):
        is_clear = not row.lower <= null <= row.upper
        if row.feasible == 0:
            text = "×"
        elif is_numbered:
            text = (
                number(row.mean, places).replace("-", "−")
                + "*" * is_clear
                + UNSUPPORTED * is_outside
            )
        else:
            text = ("+" if row.mean > null else "−") * is_clear + UNSUPPORTED * is_outside
        marks |= set(text if is_numbered else text.replace("−", "+"))
        is_dark = row.feasible > 0 and abs(norm(row.mean) - 0.5) > 0.33
        ax.text(
            i,
            j,
            text,
            ha="center",
            va="center",
            size=FONT - 1 - (len(givers) > 5),
            color="white" if is_dark else "black",
        )
    return marks
