"""Predictive checks."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from multilevelcoda_pymc.arrays import Array, Seed
from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import MANY_PANELS, Canvas, Handles
from multilevelcoda_pymc.plots.style import (
    FONT,
    Names,
    colour,
    name_columns,
)
from multilevelcoda_pymc.plots.survival import plot_survival
from multilevelcoda_pymc.prediction.checks import replications
from multilevelcoda_pymc.prediction.surface import checked_fit
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.simplex.operations import close

_MOST_NAMED = 4
_WIDE_RANGE = 20


@shown_if_slow("Simulating outcomes")
def plot_ppc(
    m: Fit,
    draws: int = 10,
    random_seed: Seed = None,
    labels: GivenLabels = None,
    *,
    kind: str | None = None,
    ax: Place = None,
) -> Figure:
    """The observed outcome against replications of it, with a panel per part.

    A right-censored outcome is shown as in `plot_survival`.

    Parameters
    ----------
    m
        A fit.
    draws
        Replications per chain.
    random_seed
        Makes the result reproducible.
    labels
        New names for parts, levels and columns.
    kind
        "histogram"; or "statistics", for each part's observed mean, SD and share of zeros against
        the range of their replications. That is the default for over 15 parts, and for parts with
        true zeros.
    ax
        Axes to draw in: one for each panel, or one to divide among them.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.plot_ppc(mc.datasets.example_fit()).savefig("check.pdf")
    """
    if kind is not None:
        check_choice("kind", kind, ("histogram", "statistics"))
    if checked_fit(m).design.is_competing:
        return plot_survival(m, None, draws, random_seed, labels, ax=ax)
    response = m.equation.response
    outcome = m.encoded.outcome
    names = Names(labels)
    if outcome.censoring.max() > 1:
        raise Error("Left- and interval-censored outcomes have no such plot. Compare with mc.loo.")
    if outcome.censoring.any() or response.entry:
        return plot_survival(m, None, draws, random_seed, labels, ax=ax)
    whole = ~np.isnan(outcome.y).any(0)
    family = m.equation.family
    observed = outcome.y[:, whole]
    replicated = replications(m, draws, random_seed)["y"].to_numpy()
    copies = replicated.reshape(-1, len(whole), len(observed))[:, whole].transpose(2, 0, 1)
    if response.composition:
        observed, copies = (
            close(x, response.composition.total, axis=0) for x in (observed, copies)
        )
    titles = family.components(response) if len(observed) > 1 else [response.name]
    is_crowded = len(observed) > MANY_PANELS or family.takes_zero_parts
    if kind == "statistics" or (is_crowded and not kind):
        return _plot_statistics(observed, copies, [names(title) for title in titles], ax)
    canvas = Canvas(ax, len(observed))
    is_whole = family.is_discrete and not response.composition
    has_zeros = family.atoms or family.is_counted or "psi" in (p.name for p in family.parameters)
    for panel, title, values, own_copies in zip(canvas.axes, titles, observed, copies, strict=True):
        handles = _histograms(panel, values, own_copies, is_whole)
        canvas.title(panel, names(title) + _zeros(values, own_copies) * bool(has_zeros))
        if response.categories:
            name_columns(panel, list(map(names, response.categories)), canvas.panel_width)
    return canvas.finish(y="Rows", legend=handles)


def _histograms(ax: Axes, values: Array, copies: Array, is_whole: bool) -> Handles:
    edges = _edges(values, copies, is_whole)
    seen, *heights = (np.histogram(own, edges)[0] for own in (values, *copies))
    for height in heights:
        faint = ax.stairs(height, edges, baseline=None, color=colour(0), alpha=0.25, linewidth=0.6)
    bold = ax.stairs(seen, edges, baseline=None, color="black", linewidth=1.2)
    return {"Observed": bold, "Replicated": faint}


def _zeros(values: Array, copies: Array) -> str:
    low, high = np.quantile((copies == 0).mean(1), [0.025, 0.975])
    return f"\nZeros: {(values == 0).mean():.0%}; replicated {low:.0%} to {high:.0%}"


def _plot_statistics(observed: Array, copies: Array, titles: list[str], place: Place) -> Figure:
    """`copies` is (parts, replications, rows). The parts that miss their range most are named."""
    statistics: dict[str, Callable[..., Array]] = {"Mean": np.mean, "SD": np.std}
    if (observed == 0).any() or (copies == 0).any():
        statistics["Share of zeros"] = lambda x, axis: np.mean(x == 0, axis)
    canvas = Canvas(place, len(statistics), 2.3)
    for ax, (name, statistic) in zip(canvas.axes, statistics.items(), strict=True):
        seen = statistic(observed, axis=1)
        low, middle, high = np.quantile(statistic(copies, axis=2), [0.025, 0.5, 0.975], axis=1)
        ax.vlines(seen, low, high, color=colour(0), alpha=0.5, linewidth=1)
        ax.plot(seen, middle, "o", color=colour(0), markersize=3)
        if name != "Share of zeros" and 0 < _WIDE_RANGE * seen.min() < seen.max():
            ax.loglog()
            ax.set_ylim(bottom=seen.min() / 4)
        ax.plot(*[[seen.min(), seen.max()]] * 2, color="0.35", linewidth=0.7, zorder=0)
        misses = np.maximum(low - seen, seen - high) / (high - low + 1e-300)
        for k in np.argsort(-misses)[: min(_MOST_NAMED, (misses > 0).sum())]:
            ax.annotate(
                titles[k], (seen[k], middle[k]), (3, -3), textcoords="offset points", size=FONT - 2
            )
        canvas.title(ax, name)
    return canvas.finish("Observed, for each part", "Replicated (95% range)")


def _edges(values: Array, copies: Array, is_discrete: bool) -> Array:
    low = min(values.min(), np.quantile(copies, 0.002))
    high = max(values.max(), np.quantile(copies, 0.998))
    count = int(np.clip(np.sqrt(len(values)), 8, 40))
    if is_discrete or ((values % 1 == 0).all() and high - low > 4):  # Bins hold whole values.
        width = np.ceil((high - low + 1) / max(count, 20))
        return np.arange(np.floor(low) - 0.5, high + width, width)
    return np.linspace(low, high, count + 1)
