"""`shares(a, b, c)`: covariates that sum to one."""

from functools import reduce
from typing import ClassVar, Self

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, numeric
from multilevelcoda_pymc.data.totals import usual_total
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.simplex.partitions import basis, pivot_partition
from multilevelcoda_pymc.terms.factors import SavedFactor, Source


class Shares(SavedFactor, frozen=True, tag="shares"):
    """The covariates, closed to one. Their coefficients sum to zero."""

    total: float
    calls: ClassVar = ("shares",)
    is_measured: ClassVar = False

    @classmethod
    def learn(cls, call: Node, source: Source) -> Self:
        names = {arg.text for arg in call.args if arg.kind == "name"}
        if not 2 <= len(names) == len(call.args):
            raise MisplacedError(call.start, "List two or more different columns: shares(a, b, c).")
        total = usual_total(np.array([numeric(arg, source.columns) for arg in call.args]).T) or 1.0
        return cls(call.args, tuple(f"shares[{arg.text}]" for arg in call.args), total)

    def encode(self, columns: Columns) -> list[Array]:
        amounts = [numeric(node, columns) for node in self.inputs]
        whole = reduce(np.add, amounts)
        # Rows with a negative amount or no amounts become NaN, which the design refuses by row.
        valid = (whole > 0) & (reduce(np.minimum, amounts) >= 0)
        return [amount / np.where(valid, whole, np.nan) for amount in amounts]

    @property
    def sums_to_one(self) -> bool:
        return True

    @property
    def constraint(self) -> Array:
        return basis(pivot_partition(len(self.labels)))
