"""A predictor's matrices for given rows, and the linear predictor that they make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.equation import Predictor
from multilevelcoda_pymc.terms.factors import labels_of
from multilevelcoda_pymc.terms.term import Encoded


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

    def joined(self) -> Array:
        """x, each z and the offset, as one array."""
        return np.vstack([self.x, *self.z, self.offset])

    def like(self, joined: Array) -> "Matrices":
        """The reverse, for other values."""
        x, *z, offset = np.split(joined, np.cumsum([len(own) for own in (self.x, *self.z)]))
        return Matrices(x, z, offset[0])

    def only_groups(self) -> "Matrices":
        return Matrices(self.x[:0], self.z, np.zeros(()))

    def take(self, rows: slice | Array) -> "Matrices":
        return Matrices(self.x[:, rows], [z[:, rows] for z in self.z], self.offset[rows])


def matrices(predictor: Predictor, frame: pd.DataFrame) -> Matrices:
    """Encode a typed frame, and check that every value is finite."""
    encoded = predictor.encode(columns_of(frame))
    columns = [*encoded.x, *(values for z in encoded.z for values in z), encoded.offset]
    labels = [*labels_of(list(predictor.all_products())), "The offset"]
    remedy = "Check for logs of zero, division by zero, and shares that are negative or empty."
    for label, values in zip(labels, columns, strict=True):
        undefined = ~np.isfinite(values) & np.ones(len(frame), bool)
        refuse_rows(frame, undefined, f"{label} is undefined", remedy)
    return Matrices.of(encoded, len(frame))


def stacked(columns: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Columns as one (columns, *shape) array."""
    matrix = np.empty((len(columns), *shape))
    for k, values in enumerate(columns):
        matrix[k] = values
    return matrix


def linear_predictor(
    coefficients: Numbers, x: Numbers, groups: Iterable[tuple[Numbers, Numbers]], offset: Numbers
) -> Numbers:
    """η, of shape (outcomes, rows). With draws, they are folded into the outcomes' axis.

    `coefficients` is (outcomes, columns) and `x` (columns, rows). Each grouping gives the effects
    of each row's group, (outcomes, effects, rows), and its z, (effects, rows).
    """
    eta = _added(coefficients @ x, offset)
    for effects, z in groups:
        is_intercept = isinstance(z, np.ndarray) and len(z) == 1 and (z == 1).all()
        eta = _added(eta, effects[:, 0] if is_intercept else (effects * z).sum(1))
    return eta


def _added(total: Numbers, more: Numbers) -> Numbers:
    """In place where that can be, since new arrays are most of a large prediction's time."""
    if not (isinstance(total, np.ndarray) and isinstance(more, np.ndarray)):
        return total + more
    if more.ndim < 2 and not more.any() and more.size <= total.shape[-1]:
        return total
    fits = np.broadcast_shapes(total.shape, more.shape) == total.shape
    return np.add(total, more, out=total if fits else None)


def predictor_draws(
    coefficients: Numbers, rows: Matrices, effects: Sequence[Numbers | None]
) -> Numbers:
    """η, (outcomes, draws, rows). `effects` are each row's, (draws, effects, rows), or None."""
    outcomes, draws, columns = coefficients.shape
    groups = [
        (
            u.reshape((draws, outcomes, len(z), -1))
            .swapaxes(0, 1)
            .reshape((outcomes * draws, len(z), -1)),
            z,
        )
        for u, z in zip(effects, rows.z, strict=True)
        if u is not None
    ]
    flat = coefficients.reshape((outcomes * draws, columns))
    return linear_predictor(flat, rows.x, groups, rows.offset).reshape((outcomes, draws, -1))
