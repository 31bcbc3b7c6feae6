"""`substitution` and `reallocate`: what happens to the outcome when time moves between parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.effects.contrasts import comparison
from multilevelcoda_pymc.effects.movable import Reference, movable, part_positions
from multilevelcoda_pymc.effects.moves import Steps, effects
from multilevelcoda_pymc.effects.outcomes import for_each_outcome
from multilevelcoda_pymc.effects.question import Question
from multilevelcoda_pymc.errors import Error, check_choice, listing
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.io.rounding import captioned
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.prediction.estimates import Estimates, check_size, crossed
from multilevelcoda_pymc.prediction.grids import At
from multilevelcoda_pymc.prediction.interval_text import notes_for, substitution_table
from multilevelcoda_pymc.prediction.risks import checked_times
from multilevelcoda_pymc.prediction.surface import Surface, surface_of
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.simplex.operations import checked_finite

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_DELTAS = 10_000
REMAINING = "remaining"
MOVE = ("from_part", "to_part", "delta")
UNITS = {1440.0: "minutes", 24.0: "hours", 100.0: "percentage points", 1.0: "share of the total"}


@dataclass(eq=False, repr=False)
class Substitution(Estimates):
    """The effect of each move, by level, parts and delta."""

    parts: tuple[str, ...] = ()
    total: float = 1.0
    pooled: tuple[str, ...] = ()  # covariates whose values all start from the same composition
    unit: str = ""  # of the deltas, if the total does not tell

    def table(  # type: ignore[override]
        self,
        delta: float | None = None,
        ci_prob: float = 0.95,
        digits: int | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """A to-by-from matrix of "estimate [lower, upper]", with a block per level.

        A star marks an interval that excludes 0, or 1 for a ratio, and a dagger a move that leaves
        the range of the data.

        Parameters
        ----------
        delta
            The amount. It may be left out if there is only one.
        ci_prob
            The probability within the intervals.
        digits
            Decimals. By default those that the precision supports.
        labels
            New names for parts, levels and columns.

        Returns
        -------
        pandas.DataFrame
            Of text, for `export`.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.substitution(mc.datasets.example_fit(), 10).table().shape
        (10, 5)
        """
        deltas = self.keys["delta"].to_numpy()
        if delta is None and len(set(deltas)) == 1:
            delta = deltas[0]
        rows = (
            np.isclose(deltas, checked_finite(delta, "delta"), rtol=1e-9, atol=0)
            if np.isscalar(delta)
            else np.zeros(1, bool)
        )
        if not rows.any():
            raise Error(
                "Pass table(delta=…) one of the deltas computed: "
                f"{listing(pd.unique(deltas).tolist())}."
            )
        summary = self.taken(np.flatnonzero(rows)).summary(ci_prob)
        blocks = [key for key in self.keys if key not in MOVE]
        order = (*self.parts, REMAINING)
        table = substitution_table(summary, blocks, order, self.null or 0.0, digits)
        table = table.rename_axis(index={x: f"{x} (pooled reference)" for x in self.pooled})
        title = (
            f"{self.quantity} when {self.amount(summary['delta'][0])} move from the column's part "
            "to the row's"
        )
        return captioned(table, title, notes_for(table, ci_prob, [self.null]), labels)

    @property
    def unit_name(self) -> str:
        return self.unit or UNITS.get(self.total, "")

    def amount(self, delta: float) -> str:
        """Such as '10 minutes'."""
        if self.total == 1 and not self.unit:
            return f"{100 * delta:g} percentage points"
        return f"{delta:g} {self.unit_name or f'(of {self.total:g})'}"

    def contrasts(
        self, variable: str | None = None, reference: object = None, contrast: str | None = None
    ) -> Estimates:
        """Compare the values of one column draw by draw.

        Parameters
        ----------
        variable, reference, contrast
            As in `Estimates.contrasts`.

        Returns
        -------
        Estimates
            Unless it is along the moves, it is again a `Substitution`.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.substitution(mc.datasets.example_fit(), 10).contrasts("level").table().shape
        (5, 5)
        """
        found = super().contrasts(variable, reference, contrast)
        if not set(MOVE) <= set(found.keys):
            return found
        pooled = tuple(name for name in self.pooled if name in found.keys)
        return Substitution(
            **vars(found), parts=self.parts, total=self.total, pooled=pooled, unit=self.unit
        )

    def plot(  # type: ignore[override]
        self,
        to: str | None = None,
        *,
        from_: str | None = None,
        level: str | None = None,
        kind: str | None = None,
        delta: float | None = None,
        ci_prob: float = 0.95,
        labels: GivenLabels = None,
        unit: str | None = None,
        ax: Place = None,
    ) -> "Figure":
        """The effects of the moves.

        Parameters
        ----------
        to, from_, level, delta
            Show only this receiving part, giving part, level or amount.
        kind
            "curves" has a panel per pair and level, with the effect against the amount. "heatmap"
            has every pair at one amount, by default the largest. "forest" has an interval per
            pair. By default it is curves if 24 panels hold them, and a forest for one amount.
        ci_prob, labels, ax
            As in `Estimates.plot`.
        unit
            That of the deltas. By default minutes for a total of 1440, and hours for 24.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> moves = mc.substitution(mc.datasets.example_fit(), range(31))
        >>> moves.plot(to="MVPA", from_="SB").savefig("moves.pdf")
        """
        given = {"to_part": to, "from_part": from_, "level": level, "delta": delta}
        chosen = self.select(**{key: value for key, value in given.items() if value is not None})
        chosen.unit = unit or self.unit
        return attached("Substitution.plot")(chosen, kind, ci_prob, labels, ax)


@shown_if_slow("Substituting")
@for_each_outcome
def substitution(
    m: Fit | Surface,
    delta: ArrayLike,
    ref: Reference | None = None,
    level: str | Sequence[str] | None = None,
    kind: str = "one-to-one",
    at: At = None,
    scale: str = "response",
    composition: str | None = None,
    *,
    by: str | Sequence[str] | None = None,
    factors: str = "observed",
    contrast: str = "difference",
    standardize: bool = False,
    weight: str = "equal",
    group_effects: str | None = None,
    time: ArrayLike | None = None,
    parts: Sequence[str] | None = None,
) -> Substitution:
    """The change in the outcome when `delta` moves from one part to another.

    Parameters
    ----------
    m
        A fit.
    delta
        One or more amounts, in the units of the total. A negative one reverses the move.
    ref
        The starting composition: "grandmean", each cluster's own ("clustermean"), or a mapping
        of part to amount. By default the first, or with `time` the second.
    level
        "between", "within" or "aggregate"; by default every level that the model has.
    kind
        "one-to-one"; or between one part and the remaining ones, which give or take equal
        amounts ("one-to-all") or amounts in proportion to their size ("proportional").
    at
        Covariate values to evaluate at, such as {"Female": [0, 1]}. Each becomes a column. All
        start from the same, pooled composition.
    by
        Columns whose subgroups each start from their own composition and covariates.
    factors
        Average over other factors with their "observed" frequencies, or their levels "equal".
    scale, contrast
        "response" or "link"; "difference", "ratio", "odds_ratio" or "hazard_ratio".
    composition
        Which one to move within, if the model has several.
    standardize
        Give differences in SDs of the outcome.
    weight
        Count each cluster once ("equal"), or by its number of rows ("proportional").
    group_effects
        "zero", or "integrate" to average over the population of groups. By default they are
        each cluster's own for "clustermean" and otherwise zero.
    time
        For times to an event: compare the risks within this long of entry, over the people.
    parts
        Compute only the moves among these parts, or between each of them and all the others.

    Returns
    -------
    Substitution
        A row for each level, pair of parts and delta.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> moves = mc.substitution(mc.datasets.example_fit(), delta=30)
    >>> effect = moves.select(level="within", from_part="SB", to_part="MVPA").summary()
    >>> bool(effect["upper"].item() < 0)
    True
    """
    check_choice("kind", kind, ("one-to-one", "one-to-all", "proportional"))
    surface = surface_of(m)
    whole = movable(surface, composition)
    chosen = part_positions(whole.parts, parts)
    deltas = _deltas(delta)
    if kind == "one-to-one":
        remedy = "Choose some parts with parts=[…], or ask for fewer deltas."
        check_size(len(chosen) * (len(chosen) - 1) * len(deltas) * surface.count, remedy)
        pairs, steps = _pairwise(whole.parts, chosen, deltas)
    else:
        pairs, steps = _against_rest(whole.parts, chosen, deltas, kind)
    moves = crossed(
        pd.DataFrame(pairs, columns=["from_part", "to_part"]), {"delta": deltas.tolist()}
    )
    times = checked_times(surface, time)
    question = Question(_reference(ref, times), level, at, weight, group_effects, by, factors)
    compare = partial(comparison, scale=scale, kind=contrast, standardize=standardize, times=times)
    found = effects(surface, whole, moves, steps, question, compare, with_support=True)
    pooled = tuple(at) if at and question.pools_references else ()
    shown = tuple(whole.parts[k] for k in chosen)
    return Substitution(**found, parts=shown, total=whole.total, pooled=pooled)


@shown_if_slow("Reallocating")
@for_each_outcome
def reallocate(
    m: Fit | Surface,
    moves: Mapping[str, Mapping[str, float]],
    ref: Reference | None = None,
    level: str | Sequence[str] | None = None,
    at: At = None,
    scale: str = "response",
    composition: str | None = None,
    *,
    by: str | Sequence[str] | None = None,
    factors: str = "observed",
    contrast: str = "difference",
    standardize: bool = False,
    weight: str = "equal",
    group_effects: str | None = None,
    time: ArrayLike | None = None,
) -> Estimates:
    """The effects of named moves among any number of parts.

    Parameters
    ----------
    m
        A fit.
    moves
        Each name, with amounts that add up to zero.
    ref, level, at, scale, composition, by, factors, contrast
        As in `substitution`.
    standardize, weight, group_effects, time
        Likewise.

    Returns
    -------
    Estimates
        A row for each level and move.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> moves = {"walk more": {"SB": -40, "LPA": 30, "MVPA": 10}}
    >>> mc.reallocate(mc.datasets.example_fit(), moves).summary()["level"].tolist()
    ['between', 'within']
    """
    if not isinstance(moves, Mapping) or not moves:
        raise Error("Name each move: {'walk more': {'SB': -30, 'LPA': 30}}.")
    surface = surface_of(m)
    parts = movable(surface, composition)
    steps = np.array(
        [parts.vector(move, f"The move {name!r}", 0.0) for name, move in moves.items()]
    )
    for name, step in zip(moves, steps, strict=True):
        if abs(step.sum()) > 1e-9 * np.abs(step).sum():
            raise Error(f"The move {name!r} adds up to {step.sum():g}. Take as much as you give.")
    times = checked_times(surface, time)
    question = Question(_reference(ref, times), level, at, weight, group_effects, by, factors)
    compare = partial(comparison, scale=scale, kind=contrast, standardize=standardize, times=times)
    return Estimates(
        **effects(
            surface,
            parts,
            pd.DataFrame({"move": list(moves)}),
            lambda _, span: steps[span, None],
            question,
            compare,
            with_support=True,
        )
    )


def _reference(ref: Reference | None, times: tuple[float, ...]) -> Reference:
    """The risk of an average person is not the average risk."""
    return ("clustermean" if times else "grandmean") if ref is None else ref


def _deltas(delta: ArrayLike) -> Array:
    count = len(delta) if isinstance(delta, range) else np.asarray(delta, dtype=object).size
    if not 0 < count <= MAX_DELTAS:
        raise Error(f"Give between 1 and {MAX_DELTAS:,} deltas, such as delta=range(1, 31).")
    return pd.unique(checked_finite(delta, "deltas").ravel())


def _pairwise(
    parts: Sequence[str], chosen: list[int], deltas: Array
) -> tuple[list[tuple[str, str]], Steps]:
    if len(chosen) < 2:
        raise Error(
            'Give two or more parts, or move one against the rest with kind="proportional".'
        )
    to, source = np.array(list(permutations(chosen, 2))).T
    axes = np.eye(len(parts))

    def steps(_: Array, span: slice) -> Array:
        pair, delta = np.divmod(np.arange(span.start, span.stop), len(deltas))
        return ((axes[to[pair]] - axes[source[pair]]) * deltas[delta, None])[:, None]

    return [(parts[i], parts[j]) for i, j in zip(source, to, strict=True)], steps


def _against_rest(
    parts: Sequence[str], chosen: list[int], deltas: Array, kind: str
) -> tuple[list[tuple[str, str]], Steps]:
    if REMAINING in parts:
        raise Error(f"{kind} moves call the other parts {REMAINING!r}. Rename your part.")
    signed = np.concatenate([deltas, -deltas])

    def steps(start: Array, span: slice) -> Array:
        part, delta = np.divmod(np.arange(span.start, span.stop), len(signed))
        own = 1.0 * (np.array(chosen)[part, None, None] == np.arange(len(parts)))
        others = (1 - own) * (start if kind == "proportional" else 1)
        size = others.sum(-1, keepdims=True)
        # Shares may leave nothing in the other parts; they then give or take alike.
        directions = own - np.where(
            size > 0, others / np.where(size > 0, size, 1), (1 - own) / (len(parts) - 1)
        )
        return directions * signed[delta, None, None]

    return [pair for k in chosen for pair in ((REMAINING, parts[k]), (parts[k], REMAINING))], steps
