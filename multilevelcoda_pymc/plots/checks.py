"""Checks of a compositional outcome, part by part."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from multilevelcoda_pymc.analysis.sgb import GoodnessOfFit
from multilevelcoda_pymc.arrays import Seed
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.plots.style import Names, colour, legend, wrapped
from multilevelcoda_pymc.prediction.checks import replications
from multilevelcoda_pymc.prediction.surface import checked_fit


def plot_ppc_parts(
    m: Fit, draws: int = 10, random_seed: Seed = None, labels: Mapping[str, str] | None = None
) -> Figure:
    """Each part's observed distribution against that of `draws` replications per chain."""
    if not checked_fit(m).layout.design.response.composition:
        raise Error("The outcome is not a composition. Use mc.posterior_predictive and ArviZ.")
    observed, names = m.idata["observed_data"]["y"], Names(labels)
    whole = observed.notnull().all("part").to_numpy()
    replicated = replications(m, draws, random_seed)["y"].to_numpy()[:, :, whole]
    figure, axes = wrapped(observed.sizes["part"])
    for k, (ax, part) in enumerate(zip(axes, observed["part"].to_numpy(), strict=True)):
        values, copies = observed.to_numpy()[whole, k], replicated[..., k].reshape(-1, whole.sum())
        span = (
            min(values.min(), np.quantile(copies, 0.002)),
            max(values.max(), np.quantile(copies, 0.998)),
        )
        edges = np.linspace(*span, int(np.clip(np.sqrt(len(values)), 8, 40)) + 1)
        for copy in copies:
            faint = ax.stairs(
                np.histogram(copy, edges)[0], edges, color=colour(0), alpha=0.25, linewidth=0.7
            )
        bold = ax.stairs(np.histogram(values, edges)[0], edges, color="black", linewidth=1.4)
        ax.set_title(names(part), fontsize=10)
    legend(figure, {"Observed": bold, "Replicated": faint})
    figure.supxlabel("Amount", fontsize=10)
    figure.supylabel("Rows", fontsize=10)
    return figure


def plot_goodness_of_fit(
    result: GoodnessOfFit, ci_prob: float, labels: Mapping[str, str] | None
) -> Figure:
    names, parts, tail = Names(labels), result.keys["part"].unique(), (1 - ci_prob) / 2
    figure, axes = wrapped(len(parts))
    grid = np.linspace(0, 1, result.curves.shape[-1])
    for ax, part, curves, count in zip(axes, parts, result.curves, result.counts, strict=True):
        band = ax.fill_between(grid, *_binomial_band(grid, count, tail), color="0.88", linewidth=0)
        ax.fill_between(
            grid,
            *np.quantile(curves - grid, [tail, 1 - tail], axis=0),
            color=colour(0),
            alpha=0.25,
            linewidth=0,
        )
        line = ax.plot(grid, curves.mean(0) - grid, color=colour(0))[0]
        ax.set_title(names(part), fontsize=10)
    legend(figure, {"Posterior": line, "Chance alone": band})
    figure.supxlabel("Probability under the part's Beta distribution", fontsize=10)
    figure.supylabel("Observed less expected proportion", fontsize=10)
    return figure


def _binomial_band(grid: np.ndarray, count: int, tail: float) -> np.ndarray:
    from scipy.stats import binom

    return binom.ppf([[tail], [1 - tail]], count, grid) / count - grid
