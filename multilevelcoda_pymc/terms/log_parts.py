"""A level of coordinates as one column for each part."""

from typing import ClassVar, Self

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, numeric
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.formula.syntax import Node
from multilevelcoda_pymc.terms.factors import SavedFactor


class LogParts(SavedFactor, frozen=True, tag="log parts"):
    """The centred log-ratios, less their means in the fitted rows."""

    word: str
    composition: Coordinates
    centres: tuple[float, ...]  # of the coordinates

    is_measured: ClassVar = False  # Outliers are not sought among so many columns.
    is_sparse: ClassVar = True

    @classmethod
    def of(cls, word: Node, recipe: Coordinates, columns: Columns) -> Self:
        inputs = tuple(word.with_text(name) for name in recipe.keywords()[word.text])
        labels = tuple(f"{word.text}[{part}]" for part in recipe.parts)
        centres = tuple(float(numeric(node, columns).mean()) for node in inputs)
        return cls(inputs, labels, word.text, recipe, centres)

    def encode(self, columns: Columns) -> list[Array]:
        pairs = zip(self.inputs, self.centres, strict=True)
        coordinates = np.array(np.broadcast_arrays(*(numeric(x, columns) - c for x, c in pairs)))
        return list(np.tensordot(self.composition.to_logs, coordinates, 1))
