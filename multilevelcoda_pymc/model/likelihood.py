"""Rows' log-likelihoods, from the same graph of the family that the native backend records."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.columns.response import Outcome
from multilevelcoda_pymc.families.family import Given
from multilevelcoda_pymc.families.registry import is_built_in
from multilevelcoda_pymc.families.row_kinds import log_likelihood, row_kinds
from multilevelcoda_pymc.graphs import Graph, Tensor, building_graphs, stabilised
from multilevelcoda_pymc.model.equation import Equation

_CACHE_SIZED = 2**16


class Likelihood:
    """The log-likelihood of some outcomes, without their weights."""

    def __init__(self, equation: Equation, outcome: Outcome) -> None:
        family = equation.family
        self._names = [parameter.name for parameter in equation.parameters]
        self._kinds = []
        self._kind = np.empty(len(outcome.weights), dtype=int)
        self._position = np.empty(len(outcome.weights), dtype=int)
        for k, kind in enumerate(row_kinds(outcome)):
            data = kind.data(family, equation.response, outcome, outcome.y)
            graph: Callable[..., Array] = partial(_marginal, equation)
            if family.log_marginal is None:
                graph = family_graph(equation, data, partial(log_likelihood, family, kind.name))
            self._kinds.append((graph, list(data.values())))
            self._kind[kind.rows] = k
            self._position[kind.rows] = np.arange(len(kind.rows))

    def __call__(self, etas: list[Array], parameters: Mapping[str, Array], rows: Array) -> Array:
        """(draws, rows), given these rows' linear predictors. It is -inf outside their range."""
        values = np.empty(etas[0].shape[1:])
        for k, (graph, data) in enumerate(self._kinds):
            own = np.flatnonzero(self._kind[rows] == k) if len(self._kinds) > 1 else slice(None)
            known = [x[..., self._position[rows[own]]] for x in data]
            for draws in blocks(len(values), known[0].size, _CACHE_SIZED):
                values[draws, own] = graph(
                    *(eta[:, draws][..., own] for eta in etas),
                    *(parameters[name][..., draws, :] for name in self._names),
                    *known,
                )
        return np.fmax(values, -np.inf, out=values)


def _marginal(equation: Equation, eta: Array, *others: Array) -> Array:
    """With the arguments of a family's graph."""
    family = equation.family
    assert family.log_marginal
    parameters = {p.name: x for p, x in zip(equation.parameters, others, strict=False)}
    p = family.values(equation.link, equation.response, {family.parent: eta}, parameters)
    with np.errstate(all="ignore"):
        return family.log_marginal(others[-1], p)


def family_graph(
    equation: Equation,
    data: Mapping[str, Array],
    compute: Callable[[dict[str, Tensor], Given], Tensor],
    is_checked: bool = False,
) -> Graph:
    """`compute(data, p)`, as a function of each η, each other parameter, and data like these."""

    def tensor(ndim: int, single: int) -> Tensor:
        return pt.tensor(shape=[1 if k == ndim + single else None for k in range(ndim)])

    with building_graphs():
        etas = {predictor.parameter: pt.dtensor3() for predictor in equation.predictors}
        others = {
            p.name: tensor(2 + bool(p.labels) + (p.domain == "correlation"), -1)
            for p in equation.parameters
        }
        known = {name: tensor(values.ndim, -2) for name, values in data.items()}
        p = equation.family.values(equation.link, equation.response, etas, others)
        inputs: Sequence[Tensor] = [*etas.values(), *others.values(), *known.values()]
        output = compute(known, p)
        # Our own densities are written in stable forms.
        return Graph(
            inputs, output if is_built_in(equation.family) else stabilised(output), is_checked
        )
