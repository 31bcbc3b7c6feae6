"""`offset(x)`: a column with a coefficient of one."""

from collections.abc import Sequence
from typing import Self

from multilevelcoda_pymc.columns.expressions import Columns, frozen, numeric
from multilevelcoda_pymc.formula.algebra import Side
from multilevelcoda_pymc.formula.syntax import Node
from multilevelcoda_pymc.terms.learning import Learner
from multilevelcoda_pymc.terms.term import Encoded, Target, Term


class Offset(Term, frozen=True, tag="offset"):
    value: Node

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        return [cls(target, (), frozen(node, learner.source.columns)) for node in side.offsets]

    @property
    def variables(self) -> set[str]:
        return {name.text for name in self.value.names()}

    def encode(self, columns: Columns) -> Encoded:
        return Encoded([], [], numeric(self.value, columns))
