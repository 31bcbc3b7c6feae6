"""A fit's main table and figure as files of their own, for the command line."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from multilevelcoda_pymc.effects.marginal_means import marginal_means
from multilevelcoda_pymc.effects.movable import all_movables
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.io.export import SUFFIXES, export
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.surface import surface_of
from multilevelcoda_pymc.questions.coefficients import coefficients
from multilevelcoda_pymc.reporting.items import Wording
from multilevelcoda_pymc.reporting.means import adjusted_sets
from multilevelcoda_pymc.reporting.results import Moves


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
    """Of the last outcome: its substitutions, or else its adjusted means, or else its slopes."""
    if not (table or figure):
        return
    labels = wording.labels
    own = m.outcomes[-1]
    surface = surface_of(own)
    result: Estimates
    if movables := all_movables(surface):
        moves = Moves.of(surface, movables[0], delta, pair, wording)
        result = moves.effects(surface)
        drawn = moves.effects(surface, np.arange(16) / 5).plot(moves.pair[1], labels=labels)
    else:
        sets = adjusted_sets(own, surface, False)
        result = marginal_means(surface, sets[0]) if sets else coefficients(own)
        drawn = result.plot(labels=labels)
    if table:
        export(result.table(), table, labels)
    if figure:
        drawn.savefig(figure, dpi=600)
    plt.close(drawn)
