"""Effects of covariates that sum to one."""

import numpy as np
import pandas as pd

from multilevelcoda_pymc.effects.contrasts import comparison
from multilevelcoda_pymc.effects.movable import Movable, movable
from multilevelcoda_pymc.effects.moves import effects
from multilevelcoda_pymc.effects.question import Question
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.grids import At
from multilevelcoda_pymc.prediction.surface import Surface, surface_of


def share_effects(
    m: Fit,
    reference: str,
    at: At = None,
    composition: str | None = None,
    *,
    contrast: str = "difference",
) -> Estimates:
    """Each part's slope against a reference part: the coefficients if that part were dropped.

    It is the change in the linear predictor when the whole moves from `reference` to the part.

    Parameters
    ----------
    m
        A fit with a `shares(...)` term.
    reference
        The part to compare the others with.
    at
        Values of covariates that moderate the slopes.
    composition
        Which one, if there are several.
    contrast
        "difference", or "ratio" for its exponential.

    Returns
    -------
    Estimates

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> days = mc.datasets.load("sleep_wake")
    >>> m = mc.fit("Stress ~ shares(MVPA, LPA, SB) + (1|ID)", days, random_seed=1)
    >>> mc.share_effects(m, "SB").summary()["part"].tolist()
    ['MVPA', 'LPA']
    """
    surface = surface_of(m)
    parts = shares_of(surface, composition)
    check_choice("reference", reference, parts.parts)
    corners = parts.total * np.eye(len(parts.parts))
    base = parts.parts.index(reference)
    moves = pd.DataFrame({"reference": reference, "part": np.delete(parts.parts, base)})
    steps = np.delete(corners - corners[base], base, axis=0)[:, None]
    question = Question(dict(zip(parts.parts, corners[base], strict=True)), at=at)
    found = effects(
        surface,
        parts,
        moves,
        lambda _, span: steps[span],
        question,
        lambda own: comparison(own, "link", contrast),
    )
    keys = found["keys"].drop(columns=["level"] * (parts.levels == ("aggregate",)))
    quantity = f"{found['quantity']}, against {reference}"
    return Estimates(keys, found["values"], surface.chains, quantity, found["null"])


def shares_of(surface: Surface, composition: str | None) -> Movable:
    """The model's `shares(...)` term."""
    only = surface.shares[0].whole.calls[0] if len(surface.shares) == 1 else None
    parts = movable(surface, composition or only)
    if not (parts.terms and parts.terms.whole.sums_to_one):
        raise Error(
            "This is for a shares(...) term. For log-ratios use pivot_coord, and for two_part "
            "use substitution."
        )
    return parts
