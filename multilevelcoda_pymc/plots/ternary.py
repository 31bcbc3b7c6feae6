"""Plots of three parts in a triangle."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from multilevelcoda_pymc.arrays import blocks
from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.data.composition import Composition, Corners
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.describe import row_groups
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.effects.optimum import Optimum
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas
from multilevelcoda_pymc.plots.style import (
    FONT,
    Names,
    colour,
    marker,
    wrap,
)
from multilevelcoda_pymc.prediction.components import summed
from multilevelcoda_pymc.simplex import basis, pivot_partition
from multilevelcoda_pymc.simplex.operations import close

if TYPE_CHECKING:
    from mpltern.ternary import TernaryAxes

_MOST_POINTS = 20_000


def _triangle(place: Place, corners: Sequence[str]) -> tuple[Canvas, "TernaryAxes"]:
    """With the three named parts at its corners."""
    import mpltern  # noqa: F401  Registers the projection.

    canvas = Canvas(place, 1, 3.1)
    ax: TernaryAxes = canvas.axes[0]
    if ax.name != "ternary":
        ax.set_axis_off()
        ax = ax.inset_axes((0.14, 0.17, 0.72, 0.68), projection="ternary")
    for axis, corner in zip((ax.taxis, ax.laxis, ax.raxis), corners, strict=True):
        axis.set_label_text(wrap(corner, 12 if axis is not ax.taxis else 40), fontsize=FONT)
        axis.set_label_rotation_mode("horizontal")
    ax.tick_params(labelsize=FONT - 2, labelrotation="horizontal")
    ax.grid(color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    return canvas, ax


def plot_ternary(
    comp: Composition,
    recipe: Coordinates,
    parts: Corners,
    by: str | None,
    names: Names,
    place: Place,
) -> Figure:
    if parts is None:  # The first two parts against all the others.
        rest = recipe.parts[2:]
        parts = {part: [part] for part in recipe.parts[:2]} | (
            {
                " + ".join(rest)
                if len(" + ".join(map(names, rest))) < 25 or not rest[1:]
                else "Other": rest
            }
            if rest
            else {}
        )
    groups = (
        parts
        if isinstance(parts, Mapping)
        else {p if isinstance(p, str) else " + ".join(p): p for p in parts}
    )
    if len(groups) != 3:
        raise Error("A ternary plot takes three parts or sums: parts=['A', 'B', ['C', 'D']].")
    add = summed(recipe.parts, groups)[1]
    canvas, ax = _triangle(place, [names(corner) for corner in groups])
    handles = {}
    for k, (group, rows) in enumerate(row_groups(comp.data, recipe, by)):
        points = add(recipe.closed(rows).T)[:3, :: max(1, len(comp.data) // _MOST_POINTS)]
        points = points[:, points.any(0)]
        alpha = float(np.clip(25 / np.sqrt(len(comp.data)), 0.15, 0.8))
        ax.scatter(*points, s=5, color=colour(k), marker=marker(k), alpha=alpha, linewidths=0)
        centre = add(Composition(rows, (recipe,)).mean().to_numpy())[:3]
        handles[names(group) if by else "Mean"] = ax.scatter(
            *centre, s=40, color=colour(k), marker=marker(k), edgecolors="black", zorder=5
        )
    return canvas.finish(legend=handles, title=f"{names(by)} (mean)" if by else "")


def plot_response_surface(
    result: Optimum, parts: Sequence[str] | None, labels: GivenLabels, place: Place
) -> Figure:
    region = result.region
    best = result.composition
    names = Names(labels)
    reference = result.extra["reference"]
    # By default, the parts that the optimum changes most.
    chosen = column_names(parts, "parts") or tuple(
        np.abs(np.log(best / reference)).nlargest(3).index
    )
    if len(chosen) != 3:
        raise Error("A response surface needs three parts. With two, plot a substitution.")
    for part in chosen:
        check_choice("parts", part, list(best.index))
    columns = best.index.get_indexer(list(chosen))
    held = best.to_numpy()[columns].sum()
    # A fan of rays around the mean of these parts, wide enough to cover the data.
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    radii = np.linspace(0.03, 1.15, 50)
    plane = basis(pivot_partition(3))
    root = np.linalg.cholesky(plane.T @ region.axes[:, columns].T @ region.axes[:, columns] @ plane)
    shifts = (radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])).reshape(
        -1, 2
    ) @ (plane @ root).T
    amounts = np.tile(best.to_numpy(), (len(shifts), 1))
    amounts[:, columns] = close(region.centre[columns] * np.exp(shifts), held)
    gains = np.concatenate(
        [
            result.improvement(amounts[span]).mean(1)
            for span in blocks(len(amounts), result.values.shape[1])
        ]
    )
    shares = amounts[:, columns].T / held
    margins = region.margins(region.points(amounts)).min(-1)
    canvas, ax = _triangle(place, [names(part) for part in chosen])
    filled = ax.tricontourf(*shares, gains, levels=12, cmap="viridis")
    handles = {
        "Optimum": ax.plot(
            *best.to_numpy()[columns, None] / held,
            "*",
            color=colour(1),
            markersize=11,
            markeredgecolor="white",
            zorder=6,
        )[0],
        "Mean": ax.plot(
            *close(reference[columns])[:, None],
            "o",
            color="white",
            markeredgecolor="black",
            zorder=5,
        )[0],
    }
    if margins.min() < 0 < margins.max():
        ax.tricontour(*shares, margins, levels=[0], colors="black", linestyles="--", linewidths=1)
        handles["Region searched"] = ax.plot([], [], [], "--", color="black", linewidth=1)[0]
    lowest = np.maximum(shares.min(1) - 0.02, 0)
    ax.set_ternary_min(*lowest)
    bar = canvas.figure.colorbar(
        filled, ax.inset_axes((1.02, 0.45, 0.03, 0.55)), ticks=MaxNLocator(4)
    )
    bar.ax.tick_params(labelsize=FONT - 2)
    others = "; the other parts are at the optimum" if len(best) > 3 else ""
    notes = [f"Shares of these parts' {held:.4g}{others}"]
    return canvas.finish(
        f"Shading: {names.sentence(result.gain.quantity)}", legend=handles, notes=notes
    )
