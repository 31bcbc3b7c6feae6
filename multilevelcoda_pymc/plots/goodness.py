"""Each part of an SGB fit against its Beta distribution."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special, stats

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.comparison.sgb import GoodnessOfFit
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas
from multilevelcoda_pymc.plots.style import (
    Names,
    colour,
)

_AXES = {
    "pp": ("Probability under the part's Beta distribution", "Observed less expected proportion"),
    "qq": ("Quantile of the part's Beta distribution", "Observed quantile of z"),
    "histogram": ("z", "Density"),
}
_BINS = 12


def plot_goodness_of_fit(
    result: GoodnessOfFit, ci_prob: float, labels: GivenLabels, kind: str, place: Place
) -> Figure:
    check_choice("kind", kind, list(_AXES))
    names = Names(labels)
    parts = result.keys["part"].unique()
    tails = np.array([1 - ci_prob, 1 + ci_prob]) / 2
    canvas = Canvas(place, len(parts))
    grid = np.linspace(0, 1, result.curves.shape[-1])
    for k, (ax, curves) in enumerate(zip(canvas.axes, result.curves, strict=True)):
        shapes = result.shapes[k], result.shapes.sum() - result.shapes[k]
        count = round(result.counts[k])
        chance = stats.binom.ppf(tails[:, None], count, grid) / count
        if kind == "histogram":
            handles = _histogram(ax, grid, curves.mean(0), shapes)
        elif kind == "qq":
            inner = grid[1:-1]
            levels = np.array([np.interp(inner, curve, grid) for curve in (*curves, *chance)])
            z = special.betaincinv(*shapes, levels.clip(1e-4, 1 - 1e-4))
            handles = _bands(ax, special.betaincinv(*shapes, inner), z[:-2], z[-2:], tails)
        else:
            handles = _bands(ax, grid, curves - grid, chance - grid, tails)
        canvas.title(ax, names(parts[k]))
        ax.locator_params("x", nbins=4)
    return canvas.finish(*_AXES[kind], handles)


def _bands(ax: Axes, x: Array, curves: Array, chance: Array, tails: Array) -> dict[str, Artist]:
    band = ax.fill_between(x, *chance, color="0.88", linewidth=0)
    ax.fill_between(
        x, *np.quantile(curves, tails, axis=0), color=colour(0), alpha=0.25, linewidth=0
    )
    return {"Posterior": ax.plot(x, curves.mean(0), color=colour(0))[0], "Chance alone": band}


def _histogram(
    ax: Axes, grid: Array, curve: Array, shapes: tuple[float, float]
) -> dict[str, Artist]:
    beta = stats.beta(*shapes)
    edges = np.linspace(beta.ppf(0.002), beta.ppf(0.998), _BINS + 1)
    heights = np.diff(np.interp(beta.cdf(edges), grid, curve)) / np.diff(edges)
    z = np.linspace(edges[0], edges[-1], 200)
    bars = ax.stairs(heights, edges, fill=True, color=colour(0), alpha=0.4)
    ax.set_ylim(0, 1.5 * heights.max())
    return {"Observed": bars, "Beta": ax.plot(z, beta.pdf(z), color="black", linewidth=1.2)[0]}
