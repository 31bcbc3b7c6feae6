"""Conditional and marginal plots for covariates that sum to one."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.effects.moves import ResponseAt
from multilevelcoda_pymc.effects.share_effects import shares_of
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.summary import describe
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas
from multilevelcoda_pymc.plots.style import (
    FONT,
    LETTERS_PER_INCH,
    Names,
    ribbon,
    wrap,
)
from multilevelcoda_pymc.prediction.predict import expected_name
from multilevelcoda_pymc.prediction.surface import surface_of

_SHARE = np.linspace(0, 1, 41)
_SCATTERED = 600


def plot_shares(
    m: Fit,
    kind: str = "conditional",
    reference: str | None = None,
    *,
    outcome: str | None = None,
    composition: str | None = None,
    level: str | None = None,
    ci_prob: float = 0.95,
    labels: GivenLabels = None,
    ax: Place = None,
) -> Figure:
    """The expected outcome against each part's share.

    Parameters
    ----------
    m
        A fit.
    kind
        "conditional" trades each part against `reference`, with no other part present. "marginal"
        scatters compositions from the whole simplex, and draws the curve along which the other
        parts share the rest equally.
    reference
        By default the last part.
    outcome
        The category or outcome to show, if the fit has several.
    composition
        Which one, if there are several.
    level
        By default the model's first.
    ci_prob
        The probability within the intervals.
    labels
        New names for parts, levels and columns.
    ax
        Axes to draw in: one for each panel, or one to divide among them.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> days = mc.datasets.load("sleep_wake")
    >>> m = mc.fit("Stress ~ shares(MVPA, LPA, SB) + (1|ID)", days, random_seed=1)
    >>> mc.plot_shares(m, reference="SB").savefig("shares.pdf")
    """
    check_choice("kind", kind, ("conditional", "marginal"))
    surface = surface_of(m)
    names = Names(labels)
    parts = shares_of(surface, composition)
    reference = reference or parts.parts[-1]
    size = len(parts.parts)
    check_choice("reference", reference, parts.parts)
    response = ResponseAt(surface, parts, parts.chosen_levels(level)[0], outcome)
    corners = np.eye(size)
    shown = [k for k, part in enumerate(parts.parts) if kind == "marginal" or part != reference]
    canvas = Canvas(ax, len(shown), 2.4, sharey=True)
    if kind == "marginal":
        rng = np.random.default_rng(0)
        points = np.vstack([rng.dirichlet([alpha] * size, _SCATTERED // 2) for alpha in (1, 0.3)])
        heights = response.level(points * parts.total).mean(1)
    letters = LETTERS_PER_INCH * canvas.panel_width
    for panel, k in zip(canvas.axes, shown, strict=True):
        if kind == "marginal":
            panel.scatter(points[:, k], heights, s=3, color="0.6", linewidths=0)
            rest = (1 - corners[k]) / (size - 1)
        else:
            rest = corners[parts.parts.index(reference)]
            top = panel.secondary_xaxis("top", functions=(lambda x: 1 - x,) * 2)
            top.set_xlabel(wrap(names(reference), letters), fontsize=FONT)
            top.tick_params(labelsize=FONT - 1)
        path = np.outer(_SHARE, corners[k]) + np.outer(1 - _SHARE, rest)
        ribbon(
            panel, _SHARE, pd.DataFrame(describe(response.level(path * parts.total), ci_prob)), 0
        )
        panel.set(xlabel=wrap(names(parts.parts[k]), letters), xlim=(0, 1))
    return canvas.finish(y=names.sentence(f"Expected {outcome or expected_name(surface)}"))
