"""Conditional and marginal plots for covariates that sum to one."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from multilevelcoda_pymc.effects.moves import ResponseAt
from multilevelcoda_pymc.effects.share_effects import shares_of
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.summary import describe
from multilevelcoda_pymc.plots.style import Names, colour, wrapped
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
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """The expected outcome against each part's share.

    "conditional" trades each part against `reference` (by default the last), with no other part
    present. "marginal" scatters compositions from the whole simplex, and draws the curve along
    which the other parts share the rest equally. `level` is by default the model's first.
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
    figure, axes = wrapped(len(shown), height=2.7, sharey=True)
    if kind == "marginal":
        rng = np.random.default_rng(0)
        points = np.vstack([rng.dirichlet([alpha] * size, _SCATTERED // 2) for alpha in (1, 0.3)])
        heights = response.level(points * parts.total).mean(1)
    for ax, k in zip(axes, shown, strict=True):
        if kind == "marginal":
            ax.scatter(points[:, k], heights, s=4, color="0.6", linewidths=0)
            rest = (1 - corners[k]) / (size - 1)
        else:
            rest = corners[parts.parts.index(reference)]
            ax.secondary_xaxis("top", functions=(lambda x: 1 - x,) * 2).set_xlabel(names(reference))
        path = np.outer(_SHARE, corners[k]) + np.outer(1 - _SHARE, rest)
        curve = describe(response.level(path * parts.total), ci_prob)
        ax.fill_between(
            _SHARE, curve["lower"], curve["upper"], color=colour(0), alpha=0.25, linewidth=0
        )
        ax.plot(_SHARE, curve["mean"], color=colour(0))
        ax.set(xlabel=names(parts.parts[k]), xlim=(0, 1))
    figure.supylabel(names.sentence(f"Expected {outcome or expected_name(surface)}"), fontsize=10)
    return figure
