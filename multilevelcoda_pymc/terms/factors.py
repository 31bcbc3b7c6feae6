"""Factors, which are frozen recipes for columns, and products of them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, Self

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import (
    Columns,
    frozen,
    level_codes,
    level_text,
    numeric,
    observed_levels,
)
from multilevelcoda_pymc.errors import listing, nearest
from multilevelcoda_pymc.formula.algebra import check_term_count
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node

type Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Source:
    """What factors are learnt from: the fitted rows' columns, and the user's own frame."""

    columns: Columns
    frame: pd.DataFrame


class Factor:
    """What a factor can do. `SavedFactor` adds its fields."""

    __slots__ = ()
    inputs: tuple[Node, ...]
    labels: tuple[str, ...]
    calls: ClassVar[tuple[str, ...]] = ()  # the functions that ask for it in a formula
    is_measured: ClassVar[bool] = True  # whether its inputs are numbers that may have outliers
    may_vary: ClassVar[bool] = True  # whether it may have a slope per group
    is_sparse: ClassVar[bool] = False  # whether its coefficients have a horseshoe

    @classmethod
    def learn(cls, call: Node, source: Source) -> "Factor":
        raise NotImplementedError

    def encode(self, columns: Columns) -> list[Array]:
        return [numeric(node, columns) for node in self.inputs]

    @property
    def sums_to_one(self) -> bool:
        return False

    @property
    def constraint(self) -> Array:
        """(columns, free columns): the coefficients that it allows beside an intercept."""
        return np.eye(len(self.labels))


class SavedFactor(msgspec.Struct, Factor, frozen=True, tag_field="kind"):
    """A subclass's tag and fields are its form in a saved fit."""

    inputs: tuple[Node, ...]
    labels: tuple[str, ...]


class Number(SavedFactor, frozen=True, tag="number"):
    """A number as it is."""


class Indicators(SavedFactor, frozen=True, tag="indicators"):
    """A 0/1 column for each of the `coded` levels."""

    levels: tuple[str, ...]
    coded: tuple[int, ...]
    calls: ClassVar[tuple[str, ...]] = ("C", "factor")
    is_measured: ClassVar = False

    @classmethod
    def learn(cls, call: Node, source: Source) -> Self:
        return cls.of(call, source.columns, **call.arguments("x", "ref", "levels"))

    @classmethod
    def of(
        cls,
        call: Node,
        columns: Columns,
        x: Node,
        ref: Node | None = None,
        levels: Node | None = None,
    ) -> Self:
        """With every level coded."""
        x = frozen(x, columns)
        found = observed_levels(x, columns)
        check_term_count(len(found), call)
        first = [*([ref] if ref else []), *((levels.args or [levels]) if levels else [])]
        for level in first:
            if level_text(level) not in found:
                hint = nearest(level_text(level), found)
                raise MisplacedError(level.start, f"{x} has no level {level}. {hint}")
        if len(found) < 2:
            message = f"{x} has the one level {listing(found)} in the rows used. Remove it."
            raise MisplacedError(call.start, message)
        ordered = tuple(dict.fromkeys([*map(level_text, first), *found]))
        name = f"{call.text}({x})" if call.kind == "call" else str(call)
        labels = tuple(f"{name}[{level}]" for level in ordered)
        return cls((x,), labels, ordered, tuple(range(len(ordered))))

    def encode(self, columns: Columns) -> list[Array]:
        codes = level_codes(self.inputs[0], columns, self.levels)
        return [(codes == k).astype(float) for k in self.coded]

    @property
    def sums_to_one(self) -> bool:
        return len(self.coded) == len(self.levels)

    def only(self, kept: slice) -> Self:
        return replace(self, labels=self.labels[kept], coded=self.coded[kept])


class Product(msgspec.Struct, frozen=True, omit_defaults=True):
    """Of factors. With none, it is the intercept."""

    name: str  # as the user wrote it: 'bilr:sex' for each of bilr1:sex, bilr2:sex, …
    factors: tuple[Factor, ...] = ()

    @property
    def labels(self) -> list[str]:
        combinations = itertools.product(*(factor.labels for factor in self.factors))
        return [":".join(labels) or "Intercept" for labels in combinations]

    @property
    def variables(self) -> set[str]:
        return {name.text for f in self.factors for node in f.inputs for name in node.names()}

    @property
    def is_categorical(self) -> bool:
        return all(isinstance(factor, Indicators) for factor in self.factors)

    @property
    def is_sparse(self) -> bool:
        return any(factor.is_sparse for factor in self.factors)

    @property
    def is_constrained(self) -> bool:
        return any(factor.constraint.shape[1] < len(factor.labels) for factor in self.factors)

    def encode(self, columns: Columns) -> list[Array]:
        combinations = itertools.product(*(factor.encode(columns) for factor in self.factors))
        return [reduce(np.multiply, values) if values else np.ones(()) for values in combinations]


def labels_of(products: Sequence[Product]) -> list[str]:
    return [label for product in products for label in product.labels]


def as_matrix(values: Array) -> Matrix:
    return tuple(map(tuple, values.tolist()))


def unstacked(values: Array) -> list[Array]:
    return list(np.moveaxis(values, -1, 0))


def curve_values(node: Node, columns: Columns, distinct: int) -> Array:
    """The values that a curve is fitted over, of which it needs this many different ones."""
    values = numeric(node, columns)
    if not np.isfinite(values).all():
        raise MisplacedError(node.start, f"{node} is undefined in some rows. Remove those rows.")
    if len(pd.unique(values.ravel())) < distinct:
        message = f"This curve needs {distinct} different values of {node}. Use a simpler term."
        raise MisplacedError(node.start, message)
    return values
