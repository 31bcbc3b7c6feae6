"""Which predictors matter."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from scipy import ndimage

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.importance.partition import R2Partition
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas, Handles
from multilevelcoda_pymc.plots.style import (
    FONT,
    Names,
    colour,
    dashes,
    effect_axis,
    name_rows,
    row_height,
    wrap,
)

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
    result: R2Partition, ci_prob: float, labels: GivenLabels, kind: str, place: Place
) -> Figure:
    check_choice("kind", kind, ("bars", "percent", "venn"))
    names = Names(labels)
    if kind == "venn":
        return _plot_commonality(result, names, place)
    summary = result.summary(ci_prob).sort_values("individual", ascending=False)
    whole = summary["individual"].sum()
    if kind == "percent":
        summary[["individual", "unique", "lower", "upper"]] *= 100 / whole
    pairs = zip(summary["predictor"], summary["percent"], strict=True)
    rows = [wrap(f"{names(name)} ({share:z.0f}%)") for name, share in pairs]
    canvas = Canvas(place, 1, 0.4 + (0.08 + row_height(rows)) * len(rows))
    (ax,) = canvas.axes
    y = np.arange(len(summary))
    handles: Handles = {
        "Individual": ax.barh(y, summary["individual"], 0.65, color=colour(5)),
        "Unique": ax.plot(summary["unique"], y, "D", color=colour(1), mec="black", ms=4, zorder=3)[
            0
        ],
    }
    ax.hlines(y, summary["lower"], summary["upper"], color="black", linewidth=1)
    effect_axis(ax, "x", 0)
    name_rows(ax, rows)
    share = "Percent" if kind == "percent" else "Share"
    label = f"{share} of the marginal R² of {whole:.3f} ({100 * ci_prob:g}% interval)"
    return canvas.finish(label, legend=handles)


def _plot_commonality(result: R2Partition, names: Names, place: Place) -> Figure:
    predictors = result.keys["predictor"]
    if len(predictors) not in _ELLIPSES:
        raise Error("A Venn diagram takes 2 to 4 predictors. Merge some with groups=.")
    canvas = Canvas(place, 1, 3.2)
    (ax,) = canvas.axes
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
        x, y = points.reshape(-1, 2)[deepest]
        ax.text(
            x,
            y,
            f"{value:z.3f}",
            ha="center",
            va="center",
            size=FONT - 2,
        )
    ax.set_aspect("equal")
    ax.set_axis_off()
    return canvas.finish("The R² that belongs to exactly these predictors", legend=handles)
