"""Rows' log-likelihoods, from the same graph of the family that the sampler uses."""

from collections.abc import Callable, Mapping

import numpy as np
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.strata import Stratum, log_likelihood, strata
from multilevelcoda_pymc.formula.response import Outcome
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.inference.compiler import native_function
from multilevelcoda_pymc.model.layout import Layout


class Likelihood:
    """The log-likelihood of some outcomes, without their weights."""

    def __init__(self, layout: Layout, outcome: Outcome) -> None:
        self._names = [parameter.name for parameter in layout.parameters]
        self._strata = strata(layout.family, layout.design.response, outcome)
        with building_graphs():
            self._functions = [_compiled(layout, stratum) for stratum in self._strata]
        self._stratum, self._position = np.empty((2, len(outcome.weights)), dtype=int)
        for k, stratum in enumerate(self._strata):
            self._stratum[stratum.rows] = k
            self._position[stratum.rows] = np.arange(len(stratum.rows))

    def __call__(self, etas: list[Array], parameters: Mapping[str, Array], rows: Array) -> Array:
        """(draws, rows), given these rows' linear predictors. It is -inf outside their range."""
        values = np.empty(etas[0].shape[1:])
        for k, (stratum, function) in enumerate(zip(self._strata, self._functions, strict=True)):
            own = np.flatnonzero(self._stratum[rows] == k) if len(self._strata) > 1 else slice(None)
            data = [x[..., self._position[rows[own]]] for x in stratum.data.values()]
            arguments = [
                *(eta[..., own] for eta in etas),
                *(parameters[name] for name in self._names),
                *data,
            ]
            values[:, own] = function(arguments, arguments[0].shape[1:])
        return np.fmax(values, -np.inf, out=values)


def _compiled(layout: Layout, stratum: Stratum) -> Callable[[list[Array], tuple[int, ...]], Array]:
    def tensor(ndim: int, static: int) -> pt.TensorVariable:
        return pt.tensor(shape=[1 if k == ndim + static else None for k in range(ndim)])

    etas = {predictor.parameter: pt.dtensor3() for predictor in layout.design.predictors}
    others = {
        p.name: tensor(2 + bool(p.labels) + (p.domain == "correlation"), -1)
        for p in layout.parameters
    }
    data = {name: tensor(values.ndim, -2) for name, values in stratum.data.items()}
    p = layout.family.values(layout.link, layout.design.response, etas, others)
    output = log_likelihood(layout.family, stratum.kind, data, p)
    return native_function([*etas.values(), *others.values(), *data.values()], output)
