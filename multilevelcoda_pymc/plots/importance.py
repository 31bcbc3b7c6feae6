"""Which predictors matter, and which composition is best."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from scipy import ndimage

from multilevelcoda_pymc.arrays import blocks
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.effects.optimum import Optimum
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.importance.partition import R2Partition
from multilevelcoda_pymc.plots.composition import ternary_axes
from multilevelcoda_pymc.plots.style import Names, colour, dashes, legend, panels, reference_line
from multilevelcoda_pymc.simplex import basis, pivot_partition
from multilevelcoda_pymc.simplex.operations import close

# The centre, width, height and angle of each set in a Venn diagram.
_ELLIPSES = {
    2: [(0.36, 0.5, 0.62, 0.62, 0), (0.64, 0.5, 0.62, 0.62, 0)],
    3: [(0.36, 0.62, 0.58, 0.58, 0), (0.64, 0.62, 0.58, 0.58, 0), (0.5, 0.38, 0.58, 0.58, 0)],
    4: [
        (0.35, 0.42, 0.74, 0.44, 138),
        (0.46, 0.53, 0.74, 0.44, 138),
        (0.54, 0.53, 0.74, 0.44, 42),
        (0.65, 0.42, 0.74, 0.44, 42),
    ],
}


def plot_partition(
    result: R2Partition, ci_prob: float, labels: Mapping[str, str] | None, kind: str
) -> Figure:
    check_choice("kind", kind, ("bars", "percent", "venn"))
    names = Names(labels)
    if kind == "venn":
        return _plot_commonality(result, names)
    summary = result.summary(ci_prob).sort_values("individual")
    whole = summary["individual"].sum()
    if kind == "percent":
        summary[["individual", "unique", "lower", "upper"]] *= 100 / whole
    figure, axes = panels(1, 1, 5.2, 0.5 + 0.36 * len(summary), 1.6)
    ax = axes[0, 0]
    y = np.arange(len(summary))
    handles = {
        "Individual": ax.barh(y, summary["individual"], 0.65, color=colour(5)),
        "Unique": ax.plot(summary["unique"], y, "D", color=colour(1), markersize=5, zorder=3)[0],
    }
    ax.hlines(y, summary["lower"], summary["upper"], color="black", linewidth=1.2)
    reference_line(ax.axvline, 0)
    ax.set_yticks(
        y,
        [
            f"{names(p)} ({share:.0f}%)"
            for p, share in zip(summary["predictor"], summary["percent"], strict=True)
        ],
    )
    ax.set_xlabel(
        f"{'Percent' if kind == 'percent' else 'Share'} of the marginal R² of {whole:.3f} "
        f"({100 * ci_prob:g}% interval)"
    )
    legend(figure, handles)
    return figure


def _plot_commonality(result: R2Partition, names: Names) -> Figure:
    predictors = result.keys["predictor"]
    if len(predictors) not in _ELLIPSES:
        raise Error("A Venn diagram takes 2 to 4 predictors. Merge some with groups=.")
    figure, axes = panels(1, 1, 4.4, 3.8, 1.6)
    ax = axes[0, 0]
    points = np.mgrid[0:1:200j, 0:1:200j].transpose(1, 2, 0)
    sets = np.zeros(points.shape[:2], int)
    handles = {}
    for k, (name, (x, y, width, height, angle)) in enumerate(
        zip(predictors, _ELLIPSES[len(predictors)], strict=True)
    ):
        shape = Ellipse((x, y), width, height, angle=angle, linestyle=dashes(k))
        shape.set(facecolor=(colour(k), 0.15), edgecolor=colour(k))
        outline = shape.get_patch_transform().transform_path(shape.get_path())
        sets += 2**k * outline.contains_points(points.reshape(-1, 2)).reshape(sets.shape)
        handles[names(name)] = ax.add_patch(shape)
    for members, value in enumerate(result.commonality()["mean"], 1):
        deepest = ndimage.distance_transform_edt(sets == members).argmax()
        ax.text(*points.reshape(-1, 2)[deepest], f"{value:z.3f}", ha="center", va="center", size=8)
    ax.set_aspect("equal")
    ax.set_axis_off()
    legend(figure, handles)
    figure.supxlabel("The R² that belongs to exactly these predictors", fontsize=10)
    return figure


def plot_response_surface(
    result: Optimum, parts: Sequence[str] | None, labels: Mapping[str, str] | None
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
    figure, ax = ternary_axes([names(part) for part in chosen])
    filled = ax.tricontourf(*shares, gains, levels=12, cmap="viridis")
    handles = {
        "Optimum": ax.plot(
            *best.to_numpy()[columns, None] / held,
            "*",
            color=colour(1),
            markersize=15,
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
    figure.legend(handles.values(), list(handles), loc="upper left", frameon=False, fontsize=9)
    figure.colorbar(filled, figure.add_axes((0.85, 0.25, 0.025, 0.6))).set_label(
        names.sentence(result.gain.quantity), fontsize=9
    )
    others = "; the other parts are at the optimum" if len(best) > 3 else ""
    figure.text(0.43, 0.015, f"Shares of these parts' {held:.4g}{others}", ha="center", fontsize=9)
    return figure
