"""Forest plots: a point and an interval per quantity."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.effects.substitution import Substitution
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas
from multilevelcoda_pymc.plots.curves import plot_over_time
from multilevelcoda_pymc.plots.style import (
    CURVE_POINTS,
    FONT,
    LETTERS_PER_INCH,
    Names,
    colour,
    comparable,
    effect_axis,
    marker,
    name_rows,
    row_height,
    wrap,
)
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.interval_text import (
    UNSUPPORTED_NOTE,
    is_unsupported,
    point_estimates,
)
from multilevelcoda_pymc.tables.side_by_side import Results, aligned, as_estimates

_MOST_SERIES = 6
_MOST_ROWS = 400
_SHORT = 12  # letters


def plot_forest(
    results: Results,
    ci_prob: float = 0.95,
    labels: GivenLabels = None,
    *,
    exponentiate: bool = False,
    ax: Place = None,
) -> Figure:
    """Several models' estimates on one axis; or for different quantities, in a panel each.

    Parameters
    ----------
    results
        Names, each with a result or a fit. A fit gives its slopes.
    ci_prob, labels, exponentiate
        As in `table`.
    ax
        Axes to draw in: one for each panel, or one to divide among them.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> m = mc.datasets.example_fit()
    >>> pivots = {level: mc.pivot_coord(m, level) for level in ("between", "within")}
    >>> mc.plot_forest(pivots).savefig("pivots.pdf")
    """
    found = as_estimates(results, exponentiate)
    keys, summaries = aligned(found, ci_prob)
    names = Names(labels)
    summary = pd.concat(
        [own.assign(model=name, null=found[name].null) for name, own in summaries.items()],
        ignore_index=True,
    )
    # A key that only tells the results apart says nothing that their names do not.
    keys = [
        x
        for x in keys
        if summary.groupby("model")[x].nunique().max() > 1 or summary[x].nunique() == 1
    ] or keys
    quantity, *others = dict.fromkeys(own.quantity for own in found.values())
    amounts = {
        own.amount(delta)
        for own in found.values()
        if isinstance(own, Substitution)
        for delta in own.keys.get("delta", ())
    }
    if len(amounts) == 1 and not others and {"delta"} < set(keys):
        quantity += f" when {amounts.pop()} move"
        keys.remove("delta")
    if others:
        summary["model"] = [
            f"{names(x)}\n{names.sentence(found[x].quantity)}" for x in summary["model"]
        ]
    return forest(
        summary,
        ["model", *keys],
        "Estimate" if others else quantity,
        ci_prob,
        names,
        ax,
        "model" if others else None,
    )


def plot_estimates(result: Estimates, ci_prob: float, labels: GivenLabels, ax: Place) -> Figure:
    summary = result.summary(ci_prob).assign(null=result.null)
    names = Names(labels)
    if result.time_name and summary["time"].nunique() >= CURVE_POINTS:
        return plot_over_time(result, summary, ci_prob, names, ax)
    keys = list(result.keys.columns)
    across = "term" if {"term", "part"} <= set(keys) else None
    if across and summary["term"].nunique() > 1:
        summary = summary[summary["term"] != "Intercept"]
    return forest(summary, keys, result.quantity, ci_prob, names, ax, across)


def plot_parameters(m: Fit, ci_prob: float, labels: GivenLabels, ax: Place) -> Figure:
    summary = m.summary(ci_prob).reset_index().assign(null=0.0)
    return forest(summary, ["parameter"], "Posterior mean", ci_prob, Names(labels), ax)


def forest(
    summary: pd.DataFrame,
    keys: list[str],
    quantity: str,
    ci_prob: float,
    names: Names,
    ax: Place,
    across: str | None = None,
    note: str = "",
) -> Figure:
    """`across`, or levels, side by side; parts or moves down; and the other keys as series."""
    if across is None and "level" in keys and keys[1:] and summary["level"].nunique() > 1:
        across = "level"
    down, series = _roles(summary, [key for key in keys if key != across])
    rows = _row_names(summary, down, names)
    groups = _joined(summary, series, names)
    row_names = [wrap(name) for name in rows.unique()]
    if len(row_names) > _MOST_ROWS:
        raise Error(f"That would be {len(row_names):,} rows. Choose some first, with .select().")
    facets = list(summary.groupby(across, sort=False)) if across else [("", summary)]
    count = groups.nunique()
    height = 0.45 + len(row_names) * max(row_height(row_names), 0.08 + 0.085 * count)
    is_shared = across == "level" and comparable([facet for _, facet in facets])
    canvas = Canvas(ax, len(facets), height, min(len(facets), 3), sharex=is_shared, sharey=True)
    taken = max(len(line) for name in row_names for line in name.split("\n")) / LETTERS_PER_INCH
    handles = {}
    for panel, (title, facet) in zip(canvas.axes, facets, strict=True):
        for k, group in enumerate(groups.unique()):
            shown = facet[groups[facet.index] == group]
            y = (
                pd.Index(rows.unique()).get_indexer(rows[shown.index])
                + (k - (count - 1) / 2) * 0.7 / count
            )
            handles[group] = intervals(panel, shown, y, k)
        effect_axis(panel, "x", facet["null"].iloc[0])
        if across:
            canvas.title(
                panel, str(title) if across == "model" else names.setting(across, title), taken
            )
    name_rows(canvas.axes[0], row_names)
    fixed = [
        x
        for x in keys
        if x not in (across, *down, *series, "model")
        and summary[x].iloc[0] not in ("", "aggregate", "outcome")
    ]
    notes = [", ".join(names.setting(x, summary[x].iloc[0]) for x in fixed), note]
    if "to_part" in down and "from_part" in down and (common := move_names(summary, names)[1]):
        notes.append(f"All moves are{common}")
    notes += [f"Hollow: {UNSUPPORTED_NOTE}"] * bool(is_unsupported(summary).any())
    label = f"{names.sentence(quantity)} ({100 * ci_prob:g}% interval)"
    return canvas.finish(label, legend=handles if series else None, notes=notes)


def _roles(summary: pd.DataFrame, keys: list[str]) -> tuple[list[str], list[str]]:
    """The keys that name the rows, and those that name the series."""
    varying = [key for key in keys if summary[key].nunique() > 1]
    if {"from_part", "to_part"} <= set(keys):
        down = ["from_part", "to_part"]
    else:
        usual = ("part", "move", "parameter", "outcome", "contrast")
        own = [key for key in varying if key != "model"] or varying or keys
        down = [next((key for key in usual if key in own), own[-1])]
    series = [key for key in varying if key not in down]
    while series and len(summary[series].drop_duplicates()) > _MOST_SERIES:
        down.append(series.pop())
    return down, series


def move_names(summary: pd.DataFrame, names: Names) -> tuple[Callable[[str, str], str], str]:
    """What to call a pair of parts; and what all the pairs share, where that is long to repeat."""
    givers, receivers = (summary[key].unique() for key in ("from_part", "to_part"))
    if len(receivers) == 1 < len(givers) and len(names(receivers[0])) > _SHORT:
        return lambda giver, _: f"From {names(giver)}", f" to {names(receivers[0])}"
    if len(givers) == 1 < len(receivers) and len(names(givers[0])) > _SHORT:
        return lambda _, receiver: f"To {names(receiver)}", f" from {names(givers[0])}"
    return lambda giver, receiver: f"{names(giver)} → {names(receiver)}", ""


def _row_names(summary: pd.DataFrame, down: list[str], names: Names) -> pd.Series:
    if down[:2] == ["from_part", "to_part"]:
        first = summary["from_part"].combine(summary["to_part"], move_names(summary, names)[0])
        rest = down[2:]
    else:
        first = summary[down[0]].map(
            lambda x: names(x) if isinstance(x, str) else names.setting(down[0], x)
        )
        rest = down[1:]
    return first + (", " + _joined(summary, rest, names) if rest else "")


def _joined(summary: pd.DataFrame, keys: Sequence[str], names: Names) -> pd.Series:
    rows = summary[list(keys)].astype(object).to_numpy()
    return pd.Series([", ".join(map(names.setting, keys, row)) for row in rows], summary.index)


def intervals(ax: Axes, summary: pd.DataFrame, y: ArrayLike, series: int) -> Artist:
    """Horizontal intervals with a point at each estimate. Returns a legend handle."""
    style = {"color": colour(series), "marker": marker(series), "markersize": 4, "linestyle": ""}
    places = np.asarray(y)
    ax.hlines(places, summary["lower"], summary["upper"], color=colour(series), linewidth=1.2)
    for place in places[summary["mean"].isna()]:
        ax.text(
            0.5,
            place,
            "impossible",
            transform=ax.get_yaxis_transform(),
            ha="center",
            va="center",
            fontsize=FONT - 2,
            color=colour(series),
        )
    points = point_estimates(summary)
    (handle,) = ax.plot(points, places, **style)  # type: ignore[arg-type]
    if (outside := is_unsupported(summary).to_numpy()).any():
        ax.plot(points[outside], places[outside], **style, markerfacecolor="white")  # type: ignore[arg-type]
    return handle
