"""`between(…)` and `within(…)`: the cluster means of a term's columns, and departures from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, first_rows, group_sums
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.data.frames import clusters, numbers
from multilevelcoda_pymc.formula.levels import LEVELS, level_ids
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.terms.factors import Factor, SavedFactor, Source
from multilevelcoda_pymc.terms.shares import Amounts, Shares
from multilevelcoda_pymc.terms.two_part import TwoPart

_STILL = 1e-9  # of a column's range


class Level(SavedFactor, frozen=True, tag="level"):
    """Its inputs are the parts, then the columns that hold the means."""

    level: str
    whole: Shares | TwoPart
    ids: tuple[str, ...]
    kept: tuple[int, ...]  # of the whole's columns: a part may occur always or never in a cluster

    calls: ClassVar = LEVELS
    is_measured: ClassVar = False

    @classmethod
    def learn(cls, call: Node, source: Source) -> Self:
        inner = call.args[0]
        whole = (Shares if inner.calls(*Shares.calls) else TwoPart).learn(inner, source)
        ids = tuple(node.text for node in level_ids(call))
        means = (Node("name", f"mean({x} of {inner} by {':'.join(ids)})") for x in whole.labels)
        every = cls((*whole.inputs, *means), (), call.text, whole, ids, ())
        own = _encoded(whole, source.frame)
        between = np.array(list(every.means(source.frame).values()))
        values = between if call.text == "between" else own - between
        varies = np.nanstd(values, axis=1) > _STILL * (np.nanmax(own, 1) - np.nanmin(own, 1))
        if not varies.any():
            raise MisplacedError(
                call.start,
                f"{inner} does not vary {call.text} levels of {':'.join(ids)}. Drop by=.",
            )
        varies[: len(whole.inputs)] = True
        kept = tuple(np.flatnonzero(varies).tolist())
        labels = tuple(f"{call.text}({whole.labels[k]})" for k in kept)
        return cls(every.inputs, labels, call.text, whole, ids, kept)

    @property
    def mean_columns(self) -> list[str]:
        return [node.text for node in self.inputs[len(self.whole.inputs) :]]

    def means(self, frame: pd.DataFrame, fitted: pd.DataFrame | None = None) -> dict[str, Array]:
        """Over each cluster's rows with parts. A `fitted` cluster keeps its means.

        Without ids, each row is its own mean.
        """
        values = _encoded(self.whole, frame)
        if set(self.ids) <= set(frame):
            ids = clusters(frame, self.ids)
            is_valid = ~np.isnan(values).any(0)
            codes = ids.codes[is_valid]
            sizes = np.bincount(codes, minlength=len(ids.categories))
            means = group_sums(values[:, is_valid], codes, len(sizes))
            means = means / np.where(sizes > 0, sizes, np.nan)
            if fitted is not None:
                old = clusters(fitted, self.ids)
                places = old.categories.get_indexer(ids.categories)
                known = fitted[self.mean_columns].to_numpy()[first_rows(old.codes)]
                means[:, places >= 0] = known[places[places >= 0]].T
            values = means[:, ids.codes]
        return dict(zip(self.mean_columns, values, strict=True))

    def encode(self, columns: Columns) -> list[Array]:
        values = [np.asarray(columns[name]) for name in self.mean_columns]
        if self.level == "within":
            values = list(map(np.subtract, self.whole.encode(columns), values))
        return [values[k] for k in self.kept]

    @property
    def sums_to_one(self) -> bool:
        return self.whole.sums_to_one and self.level == "between"

    @property
    def constraint(self) -> Array:
        rows = self.whole.constraint[list(self.kept)]
        return rows[:, rows.any(0)]


@dataclass(frozen=True)
class AmountTerms:
    """All that a model has of one `shares` or `two_part`."""

    whole: Amounts
    levels: tuple[Level, ...]
    is_unsplit: bool  # whether it has the whole, too

    @property
    def level_names(self) -> tuple[str, ...]:
        if not self.levels:
            return ("aggregate",)
        return tuple(x for x in LEVELS if self.is_unsplit or x in {y.level for y in self.levels})

    @property
    def mean_columns(self) -> list[str]:
        return self.levels[0].mean_columns if self.levels else []

    def at(self, level: str) -> Factor:
        return next((own for own in self.levels if own.level == level), self.whole)


def amount_terms(factors: Iterable[Factor]) -> tuple[AmountTerms, ...]:
    found: dict[tuple[tuple[str, ...], ...], AmountTerms] = {}
    for factor in dict.fromkeys(x for x in factors if isinstance(x, Amounts | Level)):
        whole = factor.whole if isinstance(factor, Level) else factor
        key = (whole.calls, whole.parts)
        so_far = found.get(key, AmountTerms(whole, (), False))
        own = (factor,) if isinstance(factor, Level) else ()
        found[key] = AmountTerms(whole, so_far.levels + own, so_far.is_unsplit or not own)
    return tuple(found.values())


def _encoded(whole: Amounts, frame: pd.DataFrame) -> Array:
    return np.array(whole.encode({part: numbers(frame, part) for part in whole.parts}))
