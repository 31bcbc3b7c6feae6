"""`pivot_coord`: the coefficient of each part against all the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.effects.contrasts import comparison
from multilevelcoda_pymc.effects.movable import movable, part_positions
from multilevelcoda_pymc.effects.moves import effects
from multilevelcoda_pymc.effects.outcomes import for_each_outcome
from multilevelcoda_pymc.effects.question import Question
from multilevelcoda_pymc.errors import Error, check_count
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.prediction.estimates import Estimates, crossed
from multilevelcoda_pymc.prediction.grids import At, used_compositions
from multilevelcoda_pymc.prediction.surface import Surface, checked_fit, surface_of
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.simplex.operations import close

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEP = 1e-4
_MOST_SHOWN = 20  # parts


@dataclass(eq=False, repr=False)
class Pivots(Estimates):
    """Of over 20 parts, the 20 strongest are printed and plotted. `summary` has them all."""

    def ranked(self, count: int | None = None) -> Estimates:
        """The `count` strongest parts, or all, in order and with a column `rank`.

        A part's strength is its largest distance from no effect, in posterior SDs. Intercepts are
        left out.

        Parameters
        ----------
        count
            How many parts to keep.

        Returns
        -------
        Pivots

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.pivot_coord(mc.datasets.example_fit()).ranked(2).summary()["part"].nunique()
        2
        """
        if (
            "term" in self.keys
            and len(terms := set(self.keys["term"])) > 1
            and "Intercept" in terms
        ):
            return self.select(term=list(terms - {"Intercept"})).ranked(count)
        effects = np.log(self.values) if self.null else self.values
        sizes = pd.Series(np.abs(effects.mean(1)) / (effects.std(1) + 1e-300))
        strongest = sizes.groupby(self.keys["part"], sort=False).max()
        ranks = self.keys["part"].map(strongest.rank(method="first", ascending=False))
        check_count("count", len(strongest) if count is None else count)
        others = self.keys.drop(columns="part")
        blocks = others.groupby(list(others), sort=False, dropna=False).ngroup()
        order = np.lexsort((ranks, blocks))
        order = order[ranks.to_numpy()[order] <= (count or len(strongest))]
        cut = f", for the strongest {count} of {len(strongest):,} parts" * (len(order) < len(ranks))
        return Estimates(
            self.keys.iloc[order].reset_index(drop=True),
            self.values[order],
            self.chains,
            self.quantity + cut,
            self.null,
            {"rank": ranks.to_numpy(int)[order]},
        )

    def readable(self) -> Estimates:
        """In the parts' order if there are few, and otherwise the strongest."""
        if self.keys["part"].nunique() > _MOST_SHOWN:
            return self.ranked(_MOST_SHOWN)
        return Estimates(self.keys, self.values, self.chains, self.quantity, self.null)

    def plot(
        self, ci_prob: float = 0.95, labels: GivenLabels = None, *, ax: Place = None
    ) -> "Figure":
        """A forest plot.

        Parameters
        ----------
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
        >>> mc.pivot_coord(mc.datasets.example_fit()).plot().savefig("pivots.pdf")
        """
        return self.readable().plot(ci_prob, labels, ax=ax)

    def __repr__(self) -> str:
        return repr(self.readable())

    def _repr_html_(self) -> str:
        return self.readable()._repr_html_()


@shown_if_slow("Computing pivots")
@for_each_outcome
def pivot_coord(
    m: Fit | Surface,
    level: str | Sequence[str] | None = None,
    at: At = None,
    scale: str = "link",
    composition: str | None = None,
    *,
    by: str | Sequence[str] | None = None,
    contrast: str = "difference",
    standardize: bool = False,
    parts: Sequence[str] | None = None,
) -> Pivots:
    """The effect of a unit of each part's pivot coordinate, √((D−1)/D) · log(part / others).

    For a model linear in the coordinates this is a rotation of the draws, exact for any partition.
    With interactions or curves it is the slope at the grand mean, or at `at`.

    If the composition is the outcome, each term's coefficient on those coordinates is given
    instead; `composition="outcome"` asks for that when there is one on both sides.

    Parameters
    ----------
    m
        A fit.
    level, at, scale, composition, by, contrast, standardize
        As in `substitution`.
    parts
        Give only these.

    Returns
    -------
    Pivots
        A row for each level and part.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> len(mc.pivot_coord(mc.datasets.example_fit()).summary())
    10
    """
    surface = surface_of(m)
    if surface.response.composition and (
        composition == "outcome" or not used_compositions(surface)
    ):
        if level or at or by or (scale, contrast, standardize) != ("link", "difference", False):
            raise Error(
                "The outcome's pivots are coefficients, and take no options. Use marginal_means."
            )
        return _outcome_pivots(checked_fit(m), parts)
    whole = movable(surface, composition)
    if whole.recipe is None:
        raise Error(
            "Parts with zeros have no pivots. Use substitution, or share_effects for shares."
        )
    chosen = part_positions(whole.parts, parts)
    directions = pivot_directions(len(whole.parts))[chosen]

    def steps(start: Array, span: slice) -> Array:
        shifts = np.concatenate([directions, -directions])[span, None] * _STEP
        return close(start * np.exp(shifts), whole.total) - start

    compared = comparison(surface, scale, contrast, standardize)
    moves = crossed({"(side)": [1, -1]}, {"part": [whole.parts[k] for k in chosen]})
    found = Estimates(
        **effects(
            surface, whole, moves, steps, Question(level=level, at=at, by=by), lambda _: compared
        )
    )
    up = (found.keys["(side)"] == 1).to_numpy()
    if compared.null == 0:
        slopes = (found.values[up] - found.values[~up]) / (2 * _STEP)
    else:
        slopes = (found.values[up] / found.values[~up]) ** (1 / (2 * _STEP))
    keys = found.keys[up].drop(columns="(side)").reset_index(drop=True)
    quantity = f"{found.quantity} per unit of pivot coordinate"
    return Pivots(keys, slopes, found.chains, quantity, found.null)


def pivot_directions(parts: int) -> Array:
    """Row k is the unit clr vector that raises part k against all the others."""
    return (np.eye(parts) - 1 / parts) * np.sqrt(parts / (parts - 1))


def _outcome_pivots(m: Fit, parts: Sequence[str] | None) -> Pivots:
    recipe = m.equation.response.composition
    assert recipe is not None
    draws = m.arrays()
    terms = m.equation.main.linear.labels
    chosen = part_positions(recipe.parts, parts)
    rotation = pivot_directions(len(recipe.parts))[chosen] @ recipe.to_logs
    values = np.einsum(
        "kd,dsp->pks", rotation, draws.coefficients[0][..., : len(terms)], optimize=True
    )
    keys = crossed(
        {"level": ["outcome"]},
        pd.DataFrame({"term": terms}),
        {"part": [recipe.parts[k] for k in chosen]},
    )
    return Pivots(
        keys,
        values.reshape(len(keys), -1),
        draws.chains,
        "Coefficient on the part's pivot coordinate",
    )
