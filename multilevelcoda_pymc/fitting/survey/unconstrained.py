"""A model's parameters as one vector of unbounded numbers, each with its own prior."""

from collections.abc import Mapping, Sequence

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.model.encoded import Block
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.priors.batches import batches
from multilevelcoda_pymc.priors.intervals import bounded, unbounded
from multilevelcoda_pymc.priors.specs import CONSTANT, PriorSpec, prior
from multilevelcoda_pymc.priors.unknowns import Coefficients, Ordered, Spreads

_FURTHEST = 30.0  # on the logit scale, beyond which a value would round to its bound


class Unconstrained:
    """The coefficients and the effects in `kept` come first. The rows see them only through η.

    What a prior fixes is left out. So are learned scales and the covariances of kept blocks, which
    the rows do not see: their values stand at their posterior averages in the other priors.
    """

    def __init__(self, model: Model, values: Mapping[str, Array], kept: Sequence[Block]) -> None:
        hidden = {spec.scaled_by for spec in model.priors.values()}
        hidden.update(name for block in kept for name in block.term.unknown_names)
        priors: dict[str, list[PriorSpec]] = {}
        for name, unknown in model.unknowns.items():
            if isinstance(unknown, Coefficients):
                priors[name] = [_averaged(x, values) for x in unknown.specs(model.priors)]
        for block in kept:
            spreads = np.sqrt((block.term.factor(values) ** 2).sum(2).mean(0))
            normals = [prior("Normal", mu=0, sigma=spread) for spread in spreads]
            priors[block.term.variable] = [spec for spec in normals for _ in range(block.levels)]
        linear = sum(spec.name != CONSTANT for specs in priors.values() for spec in specs)
        self._ordered = {u.name for u in model.unknowns.values() if isinstance(u, Ordered)}
        for name, unknown in model.unknowns.items():
            if name not in hidden and name not in priors:
                first, *others = unknown.specs(model.priors)
                gaps = [prior("HalfFlat")] * len(others)  # which stand for the ordered values
                priors[name] = [first, *(gaps if name in self._ordered else others)]
        self._shapes = {name: values[name].shape[1:] for name in priors}
        self._cuts = np.cumsum([len(specs) for specs in priors.values()])[:-1]
        natural = np.hstack(
            [
                np.diff(values[name], prepend=0)
                if name in self._ordered
                else values[name].reshape(len(values[name]), -1)
                for name in priors
            ]
        )
        specs = [spec for own in priors.values() for spec in own]
        self._fixed = natural[0]
        self._free = np.flatnonzero([spec.name != CONSTANT for spec in specs])
        self._batches = batches([specs[k] for k in self._free])
        is_spread = [
            isinstance(model.unknowns.get(name), Spreads) for name in priors for _ in priors[name]
        ]
        self._is_spread = np.array(is_spread)[self._free]
        self.linear = linear  # how many of the coordinates are coefficients or effects
        self.draws = natural[:, self._free]
        for batch in self._batches:
            self.draws[:, batch.positions] = unbounded(batch.of(self.draws), *batch.spec.bounds)

    def values(self, points: Array) -> dict[str, Array]:
        """The unknowns and the kept effects at these (count, size) points."""
        natural = np.tile(self._fixed, (len(points), 1))
        natural[:, self._free] = self._bounded(points)[0]
        pieces = zip(self._shapes.items(), np.split(natural, self._cuts, axis=1), strict=True)
        return {
            name: x.cumsum(1) if name in self._ordered else x.reshape(len(x), *shape)
            for (name, shape), x in pieces
        }

    def bends(self, point: Array) -> Array:
        """The second derivative over the first, of each value or, for a group SD, of its square."""
        up, down = (self._bounded(point + step)[1] for step in (1e-4, -1e-4))
        natural, log_slopes = self._bounded(point)
        squared = np.divide(
            np.exp(log_slopes), natural, out=np.zeros(len(point)), where=self._is_spread
        )
        return (up - down) / 2e-4 + squared

    def log_priors(self, points: Array) -> Array:
        """Each coordinate's log-density."""
        natural, densities = self._bounded(points)
        for batch in self._batches:
            densities[:, batch.positions] += batch.log_density(batch.of(natural))
        return densities

    def _bounded(self, points: Array) -> tuple[Array, Array]:
        """The values, and the logs of their slopes."""
        values = np.empty(points.shape)
        log_slopes = np.empty(points.shape)
        for batch in self._batches:
            furthest = (np.inf, 200, _FURTHEST)[np.isfinite(batch.spec.bounds).sum()]
            own = batch.of(points).clip(-furthest, furthest)
            values[..., batch.positions], log_slopes[..., batch.positions] = bounded(
                own, *batch.spec.bounds
            )
        return values, log_slopes


def _averaged(spec: PriorSpec, values: Mapping[str, Array]) -> PriorSpec:
    if not spec.scaled_by:
        return spec
    multiplier = np.sqrt(np.mean(values[spec.scaled_by] ** 2))
    return prior(spec.name, **spec.args | {"sigma": spec.args["sigma"] * multiplier})
