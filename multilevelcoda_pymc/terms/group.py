"""`(1 + x | g)`: all the effects that vary over one grouping factor."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array, triangular_factor
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.formula.algebra import Bar, Side
from multilevelcoda_pymc.formula.syntax import MisplacedError
from multilevelcoda_pymc.priors.correlations import UNCORRELATED, Sets
from multilevelcoda_pymc.priors.specs import Slot
from multilevelcoda_pymc.terms.effects import NormalEffects, sd_slot
from multilevelcoda_pymc.terms.factors import Matrix, Product, as_matrix, labels_of
from multilevelcoda_pymc.terms.identification import FreeColumns, free_columns
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.origins import centring, pooled
from multilevelcoda_pymc.terms.term import Encoded, Sample, Target, Term, qualified

MAX_GROUP_EFFECTS = 60


class Group(NormalEffects, frozen=True, tag="group"):
    ids: tuple[str, ...]
    column_sets: tuple[int, ...]
    # From one outcome's effects as they are fitted (centred, and with shares constrained) to those
    # of the columns as written. Empty if they are the same.
    reporting: Matrix = ()
    keys: tuple[tuple[int, str], ...] = ()  # the sets that are correlated with other terms'

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        if target.low_rank:
            return []
        merged: dict[frozenset[str], Self] = {}
        numbers: dict[tuple[frozenset[str], str], int] = {}
        for number, bar in enumerate(bar for bar in side.bars if not bar.is_empty):
            products = bar_products(bar, learner)
            if bar.key:
                number = numbers.setdefault((frozenset(bar.ids), bar.key), number)
            sets = (number if bar.correlated else UNCORRELATED,) * len(labels_of(products))
            key = frozenset(bar.ids)
            so_far = merged.get(key) or cls(
                target, (), learner.numbered("group_effect"), bar.ids, ()
            )
            merged[key] = group = replace(
                so_far,
                products=so_far.products + products,
                column_sets=so_far.column_sets + sets,
                keys=so_far.keys + (((number, bar.key),) if bar.key else ()),
            )
            refuse_repeats(group.effects, bar)
            if len(group.effects) > MAX_GROUP_EFFECTS:
                message = f"Over {MAX_GROUP_EFFECTS} effects vary over {group.name}. Use fewer."
                raise MisplacedError(bar.start, message)
        return list(merged.values())

    @property
    def name(self) -> str:
        return ":".join(self.ids)

    @property
    def is_linked(self) -> bool:
        return bool(self.keys)

    @property
    def width(self) -> int:
        return 0

    @property
    def effects(self) -> list[str]:
        return [qualified(o, z) for o in self.target.outcomes for z in labels_of(self.products)]

    @property
    def labels(self) -> list[str]:
        return [f"{effect}|{self.name}" for effect in self.effects]

    @property
    def fitted_labels(self) -> list[str]:
        """Constrained effects share their product's name, so they are numbered."""
        names = self._fitted.labels
        own = [
            f"{x}[{names[:k].count(x) + 1}]" if names.count(x) > 1 else x
            for k, x in enumerate(names)
        ]
        return [f"{qualified(o, label)}|{self.name}" for o in self.target.outcomes for label in own]

    @property
    def sets(self) -> Sets:
        return self.column_sets * len(self.target.outcomes)

    @cached_property
    def columns_to_reported(self) -> Array:
        return np.array(self.reporting) if self.reporting else np.eye(len(self.column_sets))

    @cached_property
    def to_reported(self) -> Array:
        return np.kron(np.eye(len(self.target.outcomes)), self.columns_to_reported)

    def encode(self, columns: Columns) -> Encoded:
        return Encoded([], [Term.encode(self, columns).x], np.zeros(()))

    def centred(self, sample: Sample, own_priors: Collection[str]) -> Self:
        """Only correlated effects describe the same model from any origin, so only they move."""
        if len(self.column_sets) == 1:
            return self
        free = self._free
        root = triangular_factor(sample.columns, sample.typical / sample.typical.sum())
        root = root @ free.constraint
        sets = np.array(self.column_sets)[np.abs(free.constraint).argmax(0)]
        matrix = np.eye(len(sets))
        for number in set(sets.tolist()) - {UNCORRELATED}:
            own = np.flatnonzero(sets == number)
            products = [free.products[k] for k in own]
            matrix[np.ix_(own, own)] = centring(root[:, own], products, sample.words)
        # Zero is no arbitrary origin for a deviation from the cluster's own mean.
        within = {name for recipe in sample.compositions for name in recipe.columns("within")}
        plain = [k for k, label in enumerate(free.labels) if label in within]
        matrix[:, plain] = np.eye(len(sets))[:, plain]
        reporting = free.constraint @ matrix
        is_unchanged = np.array_equal(reporting, np.eye(len(reporting)))
        return replace(self, reporting=() if is_unchanged else as_matrix(reporting))

    def sd_slots(self, sample: Sample) -> Iterator[Slot]:
        fitted = self._fitted
        sizes = [
            _size(z, sample.typical, not product.is_categorical)
            for z, product in zip(
                self.columns_to_reported.T @ sample.columns, fitted.products, strict=True
            )
        ]
        units = 1 / pooled(np.array(sizes), fitted.products, sample.words)
        for outcome, scale in zip(self.target.outcomes, sample.scales, strict=True):
            for product, label, unit in zip(fitted.products, fitted.labels, units, strict=True):
                whole = f"{product.name}|{self.name}"
                names = [qualified(outcome, f"{label}|{self.name}"), qualified(outcome, whole)]
                if self.target.is_main:
                    names.append(whole)
                aliases = [f"sd({name})" for name in names[1:]]
                aliases += [name.replace("Intercept|", "1|") for name in names]
                aliases += [f"sd({self.name})", "group_specific"]
                yield sd_slot(names[0], aliases, scale.spread * unit)

    @cached_property
    def _free(self) -> FreeColumns:
        return free_columns(self.products, any(not product.factors for product in self.products))

    @property
    def _fitted(self) -> FreeColumns:
        if self.reporting:
            return self._free
        owners = [product for product in self.products for _ in product.labels]
        return FreeColumns(self.columns_to_reported, owners, labels_of(self.products))


def bar_products(bar: Bar, learner: Learner) -> tuple[Product, ...]:
    learner = dataclasses.replace(learner, sparse={})
    products = learner.coded(learner.expanded(bar.effects), bar.effects.intercept)
    for factor in (factor for product in products for factor in product.factors):
        if not factor.may_vary:
            message = f"{factor.labels[0]} has one shape for all groups, so it cannot vary by them."
            raise MisplacedError(bar.start, f"{message} Let a number or C(…) vary instead.")
    if not bar.correlated and any(product.is_constrained for product in products):
        message = "The slopes of shares sum to zero, so they are correlated. Use one bar."
        raise MisplacedError(bar.start, message)
    return products


def refuse_repeats(effects: Sequence[str], bar: Bar) -> None:
    if len(set(effects)) < len(effects):
        name = ":".join(bar.ids)
        raise MisplacedError(
            bar.start,
            f"An effect varies over {name} twice. Each bar term has an intercept unless it starts "
            f"with 0: (1 | {name}) + (0 + x | {name}).",
        )


def _size(column: Array, weights: Array, centred: bool) -> float:
    deviations = column - np.average(column, weights=weights) if centred else column
    spread, size = (np.sqrt(np.average(x**2, weights=weights)) for x in (deviations, column))
    return float(spread if spread > 1e-12 * size else size or 1.0)
