"""`shares(a, b, c)`: covariates that sum to one."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import ClassVar, Self

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, numeric
from multilevelcoda_pymc.data.totals import usual_total
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.simplex.partitions import basis, pivot_partition
from multilevelcoda_pymc.terms.factors import SavedFactor, Source

# Takes a column to its mean in each row's cell.
type Averaging = Callable[[Array], Array]


class Amounts(SavedFactor, frozen=True):
    """A function of parts that may be zero, and that substitution can move."""

    total: float

    is_measured: ClassVar = False
    description: ClassVar[str]  # for a report's methods

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(node.text for node in self.inputs)

    @property
    def optional_parts(self) -> tuple[str, ...]:
        """Those that may be zero."""
        return self.parts

    def closed(self, columns: Columns) -> list[Array]:
        return closed(self.inputs, columns)

    def kinds(self, columns: Columns) -> list[Array]:
        """What tells rows apart that have no common average."""
        return []

    def typical(self, columns: Columns, mean: Averaging) -> list[Array]:
        """The average amounts of rows of one kind."""
        return [self.total * mean(share) for share in self.closed(columns)]


class Shares(Amounts, frozen=True, tag="shares"):
    """The covariates, closed to one. Their coefficients sum to zero."""

    calls: ClassVar = ("shares",)
    description: ClassVar = (
        "Covariates that sum to one (Valle et al., 2024) were given coefficients that sum to zero."
    )

    @classmethod
    def learn(cls, call: Node, source: Source) -> Self:
        total = checked_total(call, source.columns)
        return cls(call.args, tuple(f"shares[{arg.text}]" for arg in call.args), total)

    def encode(self, columns: Columns) -> list[Array]:
        return self.closed(columns)

    @property
    def sums_to_one(self) -> bool:
        return True

    @property
    def constraint(self) -> Array:
        return basis(pivot_partition(len(self.labels)))


def checked_total(call: Node, columns: Columns) -> float:
    """The usual sum of the call's columns, or else 1."""
    names = {arg.text for arg in call.args if arg.kind == "name"}
    if not 2 <= len(names) == len(call.args):
        raise MisplacedError(
            call.start, f"List two or more different columns: {call.text}(a, b, c)."
        )
    return usual_total(np.array([numeric(arg, columns) for arg in call.args]).T) or 1.0


def closed(parts: Sequence[Node], columns: Columns) -> list[Array]:
    amounts = [numeric(node, columns) for node in parts]
    whole = reduce(np.add, amounts)
    # Rows with a negative amount or no amounts become NaN, which the design refuses by row.
    valid = (whole > 0) & (reduce(np.minimum, amounts) >= 0)
    return [amount / np.where(valid, whole, np.nan) for amount in amounts]
