"""Predictive checks and goodness of fit."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from multilevelcoda_pymc.arrays import Array, Seed
from multilevelcoda_pymc.comparison.sgb import GoodnessOfFit
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.plots.style import Names, colour, legend, wrapped
from multilevelcoda_pymc.plots.survival import plot_survival
from multilevelcoda_pymc.prediction.checks import replications
from multilevelcoda_pymc.prediction.surface import checked_fit
from multilevelcoda_pymc.simplex.operations import close


def plot_ppc(
    m: Fit, draws: int = 10, random_seed: Seed = None, labels: Mapping[str, str] | None = None
) -> Figure:
    """The observed outcome against `draws` replications per chain, with a panel per part.

    A right-censored outcome is shown as in `plot_survival`.
    """
    if checked_fit(m).design.is_competing:
        return plot_survival(m, None, draws, random_seed, labels)
    response = m.equation.response
    outcome = m.encoded.outcome
    names = Names(labels)
    if outcome.censoring.max() > 1:
        raise Error("Left- and interval-censored outcomes have no such plot. Compare with mc.loo.")
    if outcome.censoring.any() or response.entry:
        return plot_survival(m, None, draws, random_seed, labels)
    whole = ~np.isnan(outcome.y).any(0)
    observed = (
        close(outcome.y, response.composition.total, axis=0) if response.composition else outcome.y
    )
    replicated = (
        replications(m, draws, random_seed)["y"].to_numpy().reshape(-1, len(whole), len(observed))
    )
    titles = m.equation.family.components(response) if len(observed) > 1 else [response.name]
    figure, axes = wrapped(len(observed))
    for ax, title, values, copies in zip(
        axes, titles, observed[:, whole], replicated[:, whole].transpose(2, 0, 1), strict=True
    ):
        edges = _edges(values, copies, m.equation.family.is_discrete)
        seen, *heights = (np.histogram(own, edges)[0] for own in (values, *copies))
        for height in heights:
            faint = ax.stairs(
                height, edges, baseline=None, color=colour(0), alpha=0.25, linewidth=0.7
            )
        bold = ax.stairs(seen, edges, baseline=None, color="black", linewidth=1.4)
        ax.set_xlabel(names(title))
        if response.categories:
            ax.set_xticks(range(len(response.categories)), map(names, response.categories))
    legend(figure, {"Observed": bold, "Replicated": faint})
    figure.supylabel("Rows", fontsize=10)
    return figure


def _edges(values: Array, copies: Array, is_discrete: bool) -> Array:
    low = min(values.min(), np.quantile(copies, 0.002))
    high = max(values.max(), np.quantile(copies, 0.998))
    count = int(np.clip(np.sqrt(len(values)), 8, 40))
    if is_discrete or ((values % 1 == 0).all() and high - low > 4):  # Bins hold whole values.
        width = np.ceil((high - low + 1) / max(count, 20))
        return np.arange(np.floor(low) - 0.5, high + width, width)
    return np.linspace(low, high, count + 1)


def plot_goodness_of_fit(
    result: GoodnessOfFit, ci_prob: float, labels: Mapping[str, str] | None
) -> Figure:
    names = Names(labels)
    parts = result.keys["part"].unique()
    tail = (1 - ci_prob) / 2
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
    return stats.binom.ppf([[tail], [1 - tail]], count, grid) / count - grid
