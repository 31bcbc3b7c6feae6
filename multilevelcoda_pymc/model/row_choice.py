"""The columns that a model reads, and the rows that each of its equations can use."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.timeline import Timeline, gate, lagged_compositions, observed_mean
from multilevelcoda_pymc.columns.typed import typed_frame
from multilevelcoda_pymc.data.coordinates import Coordinates, keywords
from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.data.occasions import series_codes, shifted_rows
from multilevelcoda_pymc.errors import DataError, DataWarning, nearest, warn
from multilevelcoda_pymc.formula.levels import level_ids
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node, lag_name, quoted
from multilevelcoda_pymc.model.statements import Statement


class RowChoice:
    """`typed` has all the frame's rows. `labels` are further columns to keep as text."""

    def __init__(
        self,
        frame: pd.DataFrame,
        statements: Sequence[Statement],
        recipes: Sequence[Coordinates],
        timeline: Timeline | None,
        labels: Sequence[str],
    ) -> None:
        self._columns = {name: (name,) for name in frame.columns if isinstance(name, str)}
        self._known = self._columns | keywords(recipes)
        self._gates = timeline.gates(recipes) if timeline else {}
        self._timeline = timeline
        self._recipes = recipes
        needed = [name for own in statements for name in self._needed(own)]
        uppers = (own.response.upper for own in statements if own.response.upper)
        optional = [c for node in uppers for n in node.names() for c in _resolved(n, self._columns)]
        sides = [side for own in statements for side in own.sides().values()]
        names = (Node("name", i, (), b.start) for side in sides for b in side.bars for i in b.ids)
        split = (node for side in sides for factor in side.factors() for node in level_ids(factor))
        ids = [column for name in (*names, *split) for column in _resolved(name, self._columns)]
        for recipe in recipes:
            ids += recipe.idvars
            days = [own for own in recipes if own == recipe or own.is_shift_of(recipe)]
            is_outcome = any(own.response.composition == recipe for own in statements)
            if recipe.center != "latent" and not is_outcome:
                days = [recipe]
            days += [own for own in recipes if own.base and own.base == recipe.name]
            if any(set(needed) & set(names) for names in keywords(days).values()):
                optional += [name for names in recipe.keywords().values() for name in names]
        if timeline:
            ids += timeline.ids
            optional += [timeline.column, *timeline.sources(recipes), *self._gates.values()]
            optional += [observed_mean(own.column) for own in timeline.outcomes]
        factors = (factor for side in sides for factor in side.factors())
        declared = {n.text for f in factors if f.calls("C", "factor", "strata") for n in f.names()}
        causes = (own.response.event for own in statements if own.response.censor)
        declared |= {name.text for node in causes if node for name in node.names()}
        ids += [name for own in statements for name in own.response.person]
        declared |= {name for name in optional if lag_name(name) in declared}
        for recipe in recipes:
            _refuse_zeros(frame, recipe, needed)
        self.typed = typed_frame(frame, [*needed, *optional], [*ids, *labels], declared)

    def outcome_lags(self, statement: Statement) -> dict[str, str]:
        """The lags of outcomes among its predictors, each with the column that marks it."""
        return {name: self._gates[name] for name in self._needed(statement) if name in self._gates}

    def keeps_first_rows(self, statement: Statement) -> bool:
        """Whether it has its own lag; or is lagged itself, and has others' and no `ar`.

        A value that is only conditioned on says something about its cluster, and biases the lag.
        """
        own = _own_gates(statement)
        used = set(self.outcome_lags(statement).values())
        has_series = any(side.series for side in statement.sides().values())
        return bool(own & used or (used and own & set(self._gates.values()) and not has_series))

    def complete(self, statements: Sequence[Statement]) -> list[Array]:
        """Each one's rows, with a warning if there are others."""
        found = {}
        for k, statement in sorted(
            enumerate(statements), key=lambda x: not self.keeps_first_rows(x[1])
        ):
            found[k] = self._complete(statement)
            if self.keeps_first_rows(statement):
                self._forget_unfitted(statement, found[k])
        return [found[k] for k in range(len(statements))]

    def _forget_unfitted(self, statement: Statement, kept: Array) -> None:
        """An outcome serves as a lag only where its own row is fitted."""
        assert self._timeline is not None
        rows = self.typed
        codes = series_codes(rows, self._timeline.ids)
        has_past = shifted_rows(codes, rows[self._timeline.column].to_numpy(), 1, kept) >= 0
        own = {
            name: marker for name, marker in self._gates.items() if marker in _own_gates(statement)
        }
        changed = {name: rows[name] * has_past for name in {*own, *own.values()} if name in rows}
        for recipe, _ in lagged_compositions(self._recipes):
            pairs = zip(recipe.columns("aggregate"), recipe.columns("within"), strict=True)
            changed |= {x: rows[x] - rows[w] + changed[w] for x, w in pairs if w in changed}
        self.typed = rows.assign(**changed)

    def _complete(self, statement: Statement) -> Array:
        rows = self.typed
        gaps = rows[list(dict.fromkeys(self._needed(statement)))].isna()
        if statement.family.log_partial and statement.response.composition:
            parts = list(statement.response.composition.parts)
            has_a_ratio = rows[parts].notna().sum(axis=1).to_numpy() >= 2
            gaps[parts] = gaps[parts].to_numpy() & ~has_a_ratio[:, None]
        if not self.keeps_first_rows(statement):
            for name, marker in self.outcome_lags(statement).items():
                gaps[name] |= rows[marker].to_numpy() == 0
        dropped = gaps.any(axis=1).to_numpy()
        causes = ", ".join(f"{name}: {n:,}" for name, n in gaps.sum().items() if n)
        if dropped.all():
            raise DataError(
                f"No row has all of the model's values ({causes} missing). Drop a term."
            )
        if dropped.any():
            whose = f" for {statement.name}" if statement.name else ""
            count = f"{dropped.sum():,} of {len(rows):,} rows"
            warn(f"Dropped {count} with missing values{whose} ({causes}).", DataWarning)
        return ~np.asarray(dropped)

    def _needed(self, statement: Statement) -> list[str]:
        names = (name for node in statement.response.required for name in node.names())
        needed = [column for name in names for column in _resolved(name, self._columns)]
        return needed + [c for name in statement.names() for c in _resolved(name, self._known)]


def _refuse_zeros(frame: pd.DataFrame, recipe: Coordinates, needed: Sequence[str]) -> None:
    """Rows with true zeros are not missing at random, so they are never dropped unasked."""
    used = [own for own in recipe.keywords().values() if not set(own).isdisjoint(needed)]
    lacking = frame[[own[0] for own in used]].isna().to_numpy().any(1)
    if lacking.any() and set(recipe.parts) <= set(frame):
        values = frame[list(recipe.parts)]
        parts = ", ".join(map(quoted, recipe.parts[:3])) + ", …" * bool(recipe.parts[3:])
        refuse_rows(
            frame,
            lacking & values.notna().to_numpy().all(1) & (values == 0).to_numpy().any(),
            "Zero parts leave no log-ratios to predict from",
            f"Write two_part({parts}) or shares({parts}) instead, or merge the parts that have "
            "zeros with comp.amalgamate.",
        )


def _own_gates(statement: Statement) -> set[str]:
    return {gate(name) for name in (*statement.outcomes, statement.response.name)}


def _resolved(name: Node, known: Mapping[str, Sequence[str]]) -> Sequence[str]:
    if name.text in known:
        return known[name.text]
    hint = nearest(name.text, map(quoted, known))
    if name.text.rstrip("0123456789") in ("ilr", "bilr", "wilr"):
        hint = (
            "Fit the result of mc.complr (for a subset, call it on the subset). bilr and wilr need "
            "its idvar, and can only be predictors."
        )
    raise MisplacedError(name.start, f"The data have no column {name.text!r}. {hint}")
