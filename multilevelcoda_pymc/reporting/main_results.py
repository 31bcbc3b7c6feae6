"""A fit's main table and figure as files of their own, for the command line."""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.effects.marginal_means import marginal_means
from multilevelcoda_pymc.effects.movable import all_movables
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.io.export import SUFFIXES, export
from multilevelcoda_pymc.io.rounding import TITLE
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.forest import plot_forest
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.surface import Surface, surface_of
from multilevelcoda_pymc.questions.coefficients import coefficients
from multilevelcoda_pymc.reporting.items import Wording
from multilevelcoda_pymc.reporting.means import adjusted_sets, ratio_name
from multilevelcoda_pymc.reporting.results import CURVE_STEPS, Moves


def check_suffixes(table: Path | None, figure: Path | None) -> None:
    for path, known in ((table, SUFFIXES), (figure, (".pdf", ".png", ".svg", ".eps", ".tiff"))):
        if path:
            check_choice(f"The extension of {path}", path.suffix.lower(), known)


def write_main_results(
    m: Fit,
    delta: float | None,
    pair: tuple[str, str] | None,
    wording: Wording,
    table: Path | None,
    figure: Path | None,
) -> None:
    """A table for each outcome, and one figure."""
    if not (table or figure):
        return
    labels = wording.labels
    results: dict[str, Estimates] = {}
    curves = None
    for own in m.outcomes:
        surface = surface_of(own)
        if movables := all_movables(surface):
            moves = Moves.of(surface, movables[0], delta, pair, wording)
            results[own.equation.name] = moves.effects(surface)
            curves = partial(_curves, moves, surface)
        else:
            results[own.equation.name] = _without_moves(own, surface)
    if table:
        export(_titled({name: own.table() for name, own in results.items()}), table, labels)
    if figure:
        if m.design.is_competing:
            drawn = plot_forest(results, labels=labels)
        else:  # That of the last outcome, which the others usually explain.
            drawn = (curves or list(results.values())[-1].plot)(labels=labels)
        drawn.savefig(figure, dpi=600)
        plt.close(drawn)


def _curves(moves: Moves, surface: Surface, labels: GivenLabels) -> Figure:
    return moves.effects(surface, CURVE_STEPS).plot(moves.pair[1], labels=labels)


def _without_moves(m: Fit, surface: Surface) -> Estimates:
    """The adjusted means, or else the slopes."""
    if ratio_name(surface):
        return coefficients(m, exponentiate=True)
    sets = adjusted_sets(m, surface, False)
    return marginal_means(surface, sets[0]) if sets else coefficients(m)


def _titled(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """With the title in the name, since a CSV file has no other place for it."""
    return {
        ": ".join(filter(None, [name, own.attrs.pop(TITLE)])): own for name, own in tables.items()
    }
