"""Independent values with one kind of prior, which are handled together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.graphs import Graph, Numbers, Tensor, building_graphs, namespace
from multilevelcoda_pymc.priors.specs import CONSTANT, PriorSpec


@dataclass(frozen=True)
class Batch:
    """The values at `positions` of a vector. Their priors differ only in their arguments."""

    positions: list[int]
    specs: list[PriorSpec]

    @property
    def spec(self) -> PriorSpec:
        return self.specs[0]

    @property
    def is_constant(self) -> bool:
        return self.spec.name == CONSTANT

    @property
    def arguments(self) -> dict[str, Array]:
        return {key: np.array([spec.args[key] for spec in self.specs]) for key in self.spec.args}

    def of(self, vector: Numbers) -> Numbers:
        first = self.positions[0]
        last = self.positions[-1]
        is_run = last - first + 1 == len(self.positions)
        return vector[..., first : last + 1] if is_run else vector[..., self.positions]

    def distribution(self) -> Tensor:
        return getattr(pm, self.spec.name).dist(**self.arguments, shape=len(self.specs))

    def log_density(self, values: Numbers) -> Numbers:
        """Of each value, before any learned scale."""
        if namespace(values) is pt:
            return pm.logp(self.distribution(), values, warn_rvs=False)
        arguments = self.arguments
        graph = _log_density(self.spec.name, tuple(arguments), values.ndim)
        return graph(values, *arguments.values())


def batches(specs: Sequence[PriorSpec]) -> list[Batch]:
    kinds: dict[tuple[object, ...], list[int]] = {}
    for position, spec in enumerate(specs):
        key = (spec.name, spec.scaled_by, *spec.bounds, *sorted(spec.args))
        kinds.setdefault(key, []).append(position)
    return [Batch(own, [specs[k] for k in own]) for own in kinds.values()]


def in_order(pieces: Sequence[Numbers], kinds: Sequence[Batch]) -> Numbers:
    """The vector that has these values in these batches."""
    joined = namespace(*pieces).concatenate(pieces, axis=-1)
    positions = [position for batch in kinds for position in batch.positions]
    return joined if positions == sorted(positions) else joined[..., np.argsort(positions)]


@cache
def _log_density(name: str, keys: tuple[str, ...], ndim: int) -> Graph:
    with building_graphs():
        x = pt.tensor(shape=[None] * ndim)
        arguments = {key: pt.vector() for key in keys}
        return Graph([x, *arguments.values()], pm.logp(getattr(pm, name).dist(**arguments), x))
