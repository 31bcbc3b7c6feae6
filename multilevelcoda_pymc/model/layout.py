"""A model's parameters: their names, and where each sits in the posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.family import Family, Parameter
from multilevelcoda_pymc.families.links import Link
from multilevelcoda_pymc.formula.design import UNCORRELATED, Design, Predictor, labels_of


@dataclass(frozen=True, eq=False)
class Block:
    """Normal effects that share a covariance: those of a grouping factor, or of a smooth."""

    variable: str  # its name in the posterior
    name: str
    predictor: int
    effects: tuple[str, ...]  # outcome by outcome
    sets: tuple[int, ...]  # effects of one set are correlated
    to_reported: Array  # (effects, fitted effects)
    grouping: int | None = None
    columns: slice | None = None  # a smooth's columns of x

    @property
    def size(self) -> int:
        """How many effects are fitted for each level."""
        return self.to_reported.shape[1]

    @cached_property
    def fitted_sets(self) -> tuple[int, ...]:
        """`sets` for the fitted effects. Each stays within its own set."""
        return tuple(self.sets[k] for k in np.abs(self.to_reported).argmax(0))

    @property
    def is_as_reported(self) -> bool:
        return np.array_equal(self.to_reported, np.eye(self.size))

    @cached_property
    def to_fitted(self) -> Array:
        """From reported effects to fitted ones."""
        if self.size == len(self.effects):
            return np.linalg.inv(self.to_reported)
        return np.linalg.pinv(self.to_reported, rcond=0)

    @property
    def labels(self) -> list[str]:
        return [effect if self.columns else f"{effect}|{self.name}" for effect in self.effects]

    @property
    def pair_labels(self) -> list[str]:
        pairs = correlated_pairs(self.sets)
        return [f"{self.effects[j]},{self.effects[i]}|{self.name}" for i, j in pairs]


def correlated_pairs(sets: tuple[int, ...]) -> list[tuple[int, int]]:
    """The (row, column) of each free correlation, below the diagonal."""
    return [
        (i, j) for i in range(len(sets)) for j in range(i) if sets[i] == sets[j] != UNCORRELATED
    ]


def qualified(outcome: str, label: str) -> str:
    return f"{outcome}~{label}" if outcome else label


@dataclass(frozen=True)
class Layout:
    """The parameters that a design and a family imply."""

    design: Design
    family: Family
    link: Link

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The family's parameters that have no formula."""
        predicted = {predictor.parameter for predictor in self.design.predictors}
        # A composition of two parts has one coordinate, and so no correlations.
        own = (p for p in self.family.parameters if p.domain != "correlation" or self.components(p))
        return [p for p in own if p.name not in predicted]

    def has_thresholds(self, index: int) -> bool:
        """Whether thresholds take the place of this predictor's intercept."""
        return index == 0 and self.family.outcome == "ordinal"

    def column_labels(self, predictor: Predictor) -> list[str]:
        """Labels of the fixed columns. Backticks set a column called 'sigma' apart."""
        taken = {"Intercept", *(p.name for p in self.parameters)}
        return [
            f"`{label}`" if term.factors and label in taken else label
            for term in predictor.terms
            for label in term.labels
        ]

    def coefficients(self, index: int) -> list[str]:
        """The reported coefficients of one predictor, outcome by outcome."""
        predictor = self.design.predictors[index]
        labels = self.column_labels(predictor)[self.has_thresholds(index) :]
        return [qualified(outcome, label) for outcome in predictor.outcomes for label in labels]

    def components(self, parameter: Parameter) -> list[str]:
        """The labels of a parameter's reported values; none for a scalar."""
        names = parameter.labels(self.design.response) if parameter.labels else ()
        if parameter.domain == "correlation":
            return [f"{names[j]},{names[i]}" for i, j in correlated_pairs((0,) * len(names))]
        return list(names)

    @cached_property
    def blocks(self) -> list[Block]:
        blocks: list[Block] = []

        def variable(stem: str) -> str:
            count = sum(block.variable.startswith(stem) for block in blocks)
            return f"{stem}_{count + 1}" if count else stem

        for index, predictor in enumerate(self.design.predictors):
            outcomes, start = predictor.outcomes, len(labels_of(predictor.terms))
            for smooth in predictor.smooths:
                name = smooth.labels[0].replace(")[1]", ")", 1)
                effects = tuple(qualified(outcome, name) for outcome in outcomes)
                columns = slice(start, start := start + len(smooth.labels))
                sets = (UNCORRELATED,) * len(effects)
                same = np.eye(len(effects))
                blocks.append(
                    Block(
                        variable("smooth_effect"), name, index, effects, sets, same, None, columns
                    )
                )
            for position, grouping in enumerate(predictor.groupings):
                effects = tuple(
                    qualified(o, z) for o in outcomes for z in labels_of(grouping.terms)
                )
                sets = grouping.sets * len(outcomes)
                matrix = np.kron(np.eye(len(outcomes)), grouping.reporting())
                name = variable("group_effect")
                blocks.append(Block(name, grouping.name, index, effects, sets, matrix, position))
        return blocks

    def group_blocks(self, index: int) -> list[Block]:
        """A predictor's blocks of group effects, in the order of its groupings."""
        return [block for block in self.blocks if block.predictor == index and not block.columns]
