"""What series and latent means do on a model's own rows, for draws, tensors or traced arrays."""

from collections.abc import Sequence

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.equation import Predictor
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.group import Group
from multilevelcoda_pymc.terms.series import Autoregression, LatentSeries, correlations
from multilevelcoda_pymc.terms.term import Reader


class FittedState:
    """`read` has no axis of draws. The results have one, of length one."""

    def __init__(self, model: Model, read: Reader) -> None:
        self._model = model
        self._read = read

    def read(self, variable: str, labels: Sequence[str] | None = None) -> Numbers:
        return self._read(variable, labels)[None]

    def coefficients(self, predictor: Predictor) -> Numbers:
        return predictor.coefficients(self._read).reshape((len(predictor.outcomes), 1, -1))

    def effects(self, group: Group, rows: Array) -> Numbers:
        block = next(own for own in self._model.blocks if own.term.variable == group.variable)
        assert block.ids is not None
        ids = clusters(self._model.rows, group.ids)
        return self.read(group.variable)[
            ..., block.ids.categories.get_indexer(ids.categories)[ids.codes[rows]]
        ]

    def shifts(self, encoded: EncodedEquation) -> list[Numbers]:
        """What latent means add to each predictor."""
        equation = encoded.equation
        if not self._model.design.latent_means:
            return [np.zeros(())] * len(equation.predictors)
        rows = np.flatnonzero(equation.has_rows(self._model.rows))
        return [self._model.latent.shift(equation, own, rows, self) for own in equation.predictors]

    def carried(self, encoded: EncodedEquation) -> Numbers:
        """Each row's correlation with the one before: (1, rows)."""
        term = encoded.equation.term(Autoregression)
        assert term is not None
        return correlations(term.persistence(self.read), encoded.near.since)

    def series(self, encoded: EncodedEquation) -> Numbers:
        """What any latent series adds to the main predictor."""
        latent = encoded.equation.term(LatentSeries)
        term = encoded.equation.term(Autoregression)
        if latent is None or term is None:
            return np.zeros(())
        return latent.values(self._read, term.persistence(self._read), encoded.near)[:, None]

    def first_spreads(self, encoded: EncodedEquation) -> Numbers:
        term = encoded.equation.term(FirstRows)
        assert term is not None
        marks = encoded.equation.own_rows(self._model.rows)[term.column].to_numpy()
        return term.residual_spread(self.read, marks)
