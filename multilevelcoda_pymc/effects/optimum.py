"""`optimal_composition`: the composition with the best expected outcome."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, Seed, generator
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.effects.movable import movable
from multilevelcoda_pymc.effects.moves import ResponseAt
from multilevelcoda_pymc.effects.search import search
from multilevelcoda_pymc.effects.supported_region import SUPPORT, Bounds, Region, supported_region
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.grids import At
from multilevelcoda_pymc.prediction.predict import expected_name
from multilevelcoda_pymc.prediction.surface import Surface, surface_of
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.simplex.operations import checked_finite

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EDGE = 1e-3


@dataclass(eq=False, repr=False, kw_only=True)
class Optimum(Estimates):
    """The draws are each posterior draw's own best composition.

    `composition`, the summary's `optimum` column, is the best on average, and `gain` is how much
    better it is than the mean composition, the summary's `reference`.
    """

    composition: pd.Series
    gain: Estimates
    on_boundary: bool
    boundary_probability: float
    limits: tuple[str, ...]  # what stops the optimum going further
    region: Region
    improvement: Callable[[Array], Array]  # (count, parts) amounts to (count, draws) gains

    def plot(  # type: ignore[override]
        self,
        parts: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        *,
        ax: Place = None,
    ) -> "Figure":
        """The expected gain over three parts, with the others held at the optimum.

        Parameters
        ----------
        parts
            The three corners.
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
        >>> best = mc.optimal_composition(mc.datasets.example_fit(), "min")
        >>> best.plot(["MVPA", "LPA", "SB"]).savefig("best.pdf")
        """
        return attached("Optimum.plot")(self, parts, labels, ax)

    def _caption(self) -> str:
        gain = self.gain.summary().iloc[0]
        place = (
            f"on the boundary ({', '.join(self.limits)})"
            if self.on_boundary
            else "inside the region searched"
        )
        return (
            f"{self.gain.quantity}: {gain['mean']:.3g} [{gain['lower']:.3g}, "
            f"{gain['upper']:.3g}]. The optimum is {place}; "
            f"{self.boundary_probability:.0%} of draws put it on the boundary. Intervals are 95%."
        )


@shown_if_slow("Searching")
def optimal_composition(
    m: Fit | Surface | Sequence[Fit],
    goal: str | Sequence[str] = "min",
    level: str | None = None,
    bounds: Bounds | None = None,
    weights: Sequence[float] | None = None,
    at: At = None,
    composition: str | None = None,
    *,
    outcome: str | None = None,
    support: float = SUPPORT,
    random_seed: Seed = 0,
) -> Optimum:
    """The composition with the best expected outcome, among those that the data support.

    Parameters
    ----------
    m, goal, weights
        A fit and "min" or "max"; or several fits of one composition, with a goal and a weight for
        each. Their outcomes are then added in units of their SDs.
    level
        By default the model's first: between people, if it has that.
    bounds
        Limits on parts or their sums, such as {"TST": (420, None), ("LPA", "MVPA"): (None, 400)}.
    at
        One value for any covariates that moderate the effects.
    outcome
        The category or outcome to optimise, if a fit has several.
    support
        The share of the level's observed compositions that the search region holds.
    composition
        Which one, if there are several.
    random_seed
        Makes the result reproducible.

    Returns
    -------
    Optimum
        With `composition`, `gain`, `on_boundary` and `limits`.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> best = mc.optimal_composition(mc.datasets.example_fit(), "min")
    >>> bool(best.on_boundary)  # as always in a model that is linear in the coordinates
    True
    """
    surfaces = [surface_of(fit) for fit in m] if isinstance(m, list | tuple) else [surface_of(m)]  # type: ignore[arg-type]
    goals = [goal] * len(surfaces) if not isinstance(goal, list | tuple) else list(goal)
    shares = checked_finite([1] * len(surfaces) if weights is None else weights, "weights")
    if (
        not surfaces
        or len(goals) != len(surfaces)
        or shares.shape != (len(surfaces),)
        or shares.min() < 0
        or not shares.any()
    ):
        raise Error("Give one or more fits, with a goal and a positive weight for each.")
    for own in goals:
        check_choice("goal", own, ("min", "max"))
    first = surfaces[0]
    each = [movable(surface, composition) for surface in surfaces]
    if (
        len(
            {
                (parts.parts, parts.total, surface.count)
                for parts, surface in zip(each, surfaces, strict=True)
            }
        )
        > 1
    ):
        raise Error(
            "The fits must have the same parts, in the same order, the same total and as many "
            "draws."
        )
    chosen = each[0].chosen_levels(level)[0]
    several = len(surfaces) > 1
    responses = [
        ResponseAt(s, parts, parts.chosen_levels(chosen)[0], outcome, at, several)
        for s, parts in zip(surfaces, each, strict=True)
    ]
    signed = [
        share / shares.sum() * (1 if own == "max" else -1)
        for share, own in zip(shares, goals, strict=True)
    ]
    reference = responses[0].reference
    region = supported_region(first, each[0], chosen, reference, support, bounds)

    def weighted(amounts: Array) -> Array:
        # Fits that share a seed have correlated draws, so each is paired with others' later ones.
        return np.sum(
            [
                np.roll(weight * response.difference(amounts), k * first.count // len(signed), 1)
                for k, (weight, response) in enumerate(zip(signed, responses, strict=True))
            ],
            axis=0,
        )

    at_the_mean = weighted(reference[None])

    def improvement(amounts: Array) -> Array:
        return weighted(amounts) - at_the_mean

    best, own_best = search(
        region,
        lambda points: improvement(region.amounts(points)),
        first.count,
        generator(random_seed),
    )
    parts = each[0].parts
    amounts = region.amounts(best)
    names = [
        "the edge of the data",
        *(f"{part} at its {end}" for end in ("lowest", "highest") for part in region.names),
    ]
    limits = tuple(
        name for name, margin in zip(names, region.margins(best), strict=True) if margin < _EDGE
    )
    verb = "Gain" if several else "Rise" if goals[0] == "max" else "Fall"
    quantity = (
        f"{verb} in "
        f"{'weighted SDs of the outcomes' if several else outcome or expected_name(first)} from "
        "the mean composition"
    )
    return Optimum(
        pd.DataFrame({"part": parts}),
        region.amounts(own_best).T,
        first.chains,
        "Best amount",
        None,
        {"optimum": amounts, "reference": reference},
        composition=pd.Series(amounts, pd.Index(parts, name="part"), name="optimum"),
        gain=Estimates(
            pd.DataFrame({"level": [chosen]}), improvement(amounts[None]), first.chains, quantity
        ),
        on_boundary=bool(limits),
        boundary_probability=float((region.margins(own_best).min(-1) < _EDGE).mean()),
        limits=limits,
        region=region,
        improvement=improvement,
    )
