"""A predictor's matrices for given rows, checked to be finite."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.formula.design import Encoded, Predictor, labels_of, stacked
from multilevelcoda_pymc.formula.variables import columns_of


@dataclass(frozen=True)
class Matrices:
    """Dense arrays with rows last. A grouping factor is a code per row, never one-hot."""

    x: Array  # (columns, rows)
    z: list[Array]  # per grouping: (effects, rows)
    offset: Array  # (rows,)

    @classmethod
    def of(cls, encoded: Encoded, rows: int) -> "Matrices":
        z = [stacked(columns, (rows,)) for columns in encoded.z]
        return cls(stacked(encoded.x, (rows,)), z, np.broadcast_to(encoded.offset, rows))

    def only_groups(self) -> "Matrices":
        return Matrices(self.x[:0], self.z, np.zeros(()))

    def take(self, rows: slice | Array) -> "Matrices":
        return Matrices(self.x[:, rows], [z[:, rows] for z in self.z], self.offset[rows])


def matrices(predictor: Predictor, frame: pd.DataFrame) -> Matrices:
    """Encode a typed frame."""
    encoded, shape = predictor.encode(columns_of(frame)), (len(frame),)
    columns = [*encoded.x, *(values for z in encoded.z for values in z), encoded.offset]
    labels = [*labels_of(list(predictor.all_terms())), "The offset"]
    for label, values in zip(labels, columns, strict=True):
        remedy = "Check for logs of zero, division by zero, and shares that are negative or empty."
        refuse_rows(
            frame, ~np.isfinite(values) & np.ones(shape, bool), f"{label} is undefined", remedy
        )
    return Matrices.of(encoded, len(frame))
