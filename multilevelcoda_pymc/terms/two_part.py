"""`two_part(a, b, c)`: whether each part occurs, and the log-ratios of those that do.

An absent part stands at its usual ratio to the parts that always occur. So the coefficient of its
occurrence compares the usual amount with none, and rows without it say nothing of its log-ratio.
"""

from typing import ClassVar, Self

import numpy as np
from scipy.linalg import block_diag

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.simplex.partitions import basis, pivot_partition
from multilevelcoda_pymc.terms.factors import Source
from multilevelcoda_pymc.terms.shares import Amounts, Averaging, checked_total, closed


class TwoPart(Amounts, frozen=True, tag="two part"):
    """Centred log parts, whose coefficients sum to zero; then which of the optional ones occur."""

    optional: tuple[int, ...]  # the parts that have zeros
    usual: tuple[float, ...]  # their mean log-ratios, where they occur

    calls: ClassVar = ("two_part",)
    description: ClassVar = (
        "Parts with true zeros entered as whether they occurred, and as log-ratios where they did."
    )

    @classmethod
    def learn(cls, call: Node, source: Source) -> Self:
        total = checked_total(call, source.columns)
        shares = np.array(closed(call.args, source.columns))
        optional = tuple(np.flatnonzero((shares == 0).any(1)).tolist())
        if len(optional) == len(shares):
            raise MisplacedError(
                call.start,
                "Every part is zero in some row, which leaves none to take ratios to. Leave out "
                "unworn days with mc.valid_days, add parts together, or use shares(…).",
            )
        for k in optional:
            if len(np.unique(shares[k][shares[k] > 0])) < 2:
                message = f"{call.args[k]} has under two amounts above zero. Merge or remove it."
                raise MisplacedError(call.args[k].start, message)
        logs = _log_ratios(shares, optional)
        usual = tuple(float(logs[k][shares[k] > 0].mean()) for k in optional)
        names = [arg.text for arg in call.args]
        labels = (*(f"log[{x}]" for x in names), *(f"occurs[{names[k]}]" for k in optional))
        return cls(call.args, labels, total, optional, usual)

    def encode(self, columns: Columns) -> list[Array]:
        shares = np.array(self.closed(columns))
        logs = _log_ratios(shares, self.optional)
        for k, usual in zip(self.optional, self.usual, strict=True):
            logs[k] = np.where(shares[k] == 0, usual, logs[k])
        return [*(logs - logs.mean(0)), *(1.0 * (shares[k] > 0) for k in self.optional)]

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return tuple(self.parts[k] for k in self.optional)

    def kinds(self, columns: Columns) -> list[Array]:
        shares = self.closed(columns)
        return [shares[k] > 0 for k in self.optional]

    def typical(self, columns: Columns, mean: Averaging) -> list[Array]:
        shares = self.closed(columns)
        means = [np.exp(mean(np.log(np.where(x > 0, x, 1)))) * mean(1.0 * (x > 0)) for x in shares]
        return list(self.total * np.array(means) / np.sum(means, axis=0))

    @property
    def constraint(self) -> Array:
        return block_diag(basis(pivot_partition(len(self.inputs))), np.eye(len(self.optional)))


def _log_ratios(shares: Array, optional: tuple[int, ...]) -> Array:
    """To the geometric mean of the parts that always occur."""
    logs = np.log(np.where(shares > 0, shares, np.nan))
    return logs - np.delete(logs, optional, axis=0).mean(0)
