"""A model's parameters as one vector of unbounded numbers, each with its own prior."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.family import Parameter, PriorSpec, prior
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.model.default_priors import (
    coefficient_slots,
    correlation_slot,
    parameter_slots,
    sd_slots,
)
from multilevelcoda_pymc.model.layout import Block, correlated_pairs
from multilevelcoda_pymc.model.priors import CONSTANT, bounds
from multilevelcoda_pymc.model.problem import Problem
from multilevelcoda_pymc.model.unknowns import cholesky_from_partials, partial_correlation_shapes

_FURTHEST = 30.0  # on the log or logit scale, beyond which a value would round to its bound


@dataclass(frozen=True)
class _Piece:
    """One of the graph's outputs, as values with independent priors."""

    name: str
    draws: Array  # (draws, values)
    priors: list[PriorSpec]
    shaped: Callable[[Array], Array]
    spreads: int = 0  # how many of the first values are group SDs


class Unconstrained:
    """The coefficients and the effects in `kept` come first: η is linear in them.

    The covariances of the other blocks follow, then the family's parameters. What a prior fixes
    is left out, and so are the covariances of kept blocks, which the rows do not see.
    """

    def __init__(
        self,
        problem: Problem,
        priors: Mapping[str, PriorSpec],
        values: Mapping[str, Array],
        kept: Sequence[Block],
    ) -> None:
        layout = problem.layout
        linear = list(_linear_pieces(problem, priors, values, kept))
        self._pieces = [
            *linear,
            *(_covariance(problem, priors, values, b) for b in layout.blocks if b not in kept),
            *(_parameter(problem, priors, values, parameter) for parameter in layout.parameters),
        ]
        specs = [spec for piece in self._pieces for spec in piece.priors]
        natural = np.hstack([piece.draws for piece in self._pieces])
        self._fixed = natural[0]
        self._free = np.flatnonzero([spec.name != CONSTANT for spec in specs])
        self._priors = [specs[k] for k in self._free]
        self._lower, self._upper = np.array([bounds(spec) for spec in self._priors]).T
        is_spread = [k < piece.spreads for piece in self._pieces for k in range(len(piece.priors))]
        self._is_spread = np.array(is_spread)[self._free]
        self.linear_size = sum(len(piece.priors) for piece in linear)
        self.linear = self._free[self._free < self.linear_size]  # among all linear values
        self.draws = self._unbounded(natural[:, self._free])

    def natural(self, points: Array) -> Array:
        """(count, size) points as all the values, fixed ones included."""
        natural = np.tile(self._fixed, (len(points), 1))
        natural[:, self._free] = self._bounded(points)[0]
        return natural

    def values(self, points: Array) -> dict[str, Array]:
        """The graph's outputs at these points."""
        cuts = np.cumsum([len(piece.priors) for piece in self._pieces])[:-1]
        columns = np.split(self.natural(points), cuts, axis=1)
        return {p.name: p.shaped(x) for p, x in zip(self._pieces, columns, strict=True)}

    def slopes(self, point: Array) -> Array:
        """The derivative of each free value in its own coordinate."""
        return self._bounded(point)[1]

    def bends(self, point: Array) -> Array:
        """The second derivative over the first, of each value or, for a group SD, of its square."""
        up, down = (np.log(np.abs(self.slopes(point + step))) for step in (1e-4, -1e-4))
        natural, slopes = self._bounded(point)
        squared = np.divide(slopes, natural, out=np.zeros(len(point)), where=self._is_spread)
        return (up - down) / 2e-4 + squared

    def log_priors(self, points: Array) -> Array:
        """Each coordinate's log-density."""
        natural, slopes = self._bounded(points)
        densities = np.log(np.abs(slopes))
        batches: dict[tuple[str, ...], list[int]] = {}
        for k, spec in enumerate(self._priors):
            batches.setdefault((spec.name, *spec.args), []).append(k)
        for (name, *keys), own in batches.items():
            arguments = [np.array([self._priors[k].args[key] for k in own]) for key in keys]
            with building_graphs():
                densities[:, own] += _density(name, tuple(keys))(natural[:, own], *arguments)
        return densities

    def _ends(self) -> tuple[Array, Array, Array, Array]:
        """Which have both bounds, which one, the bound to measure from, and the width or sign."""
        has_lower, has_upper = np.isfinite(self._lower), np.isfinite(self._upper)
        both = has_lower & has_upper
        start = np.select([has_lower, has_upper], [self._lower, self._upper], 0.0)
        width = np.select([both, has_upper], [self._upper - start, -1.0], 1.0)
        return both, has_lower ^ has_upper, start, width

    def _unbounded(self, natural: Array) -> Array:
        both, one, start, width = self._ends()
        points = (natural - start) / width
        points[:, both] = special.logit(points[:, both].clip(1e-13, 1 - 1e-13))
        points[:, one] = np.log(np.maximum(points[:, one], 1e-300))
        return points

    def _bounded(self, points: Array) -> tuple[Array, Array]:
        both, one, start, width = self._ends()
        values = points.copy()
        slopes = np.ones(points.shape)
        values[..., both] = special.expit(points[..., both].clip(-_FURTHEST, _FURTHEST))
        slopes[..., both] = values[..., both] * (1 - values[..., both])
        values[..., one] = slopes[..., one] = np.exp(points[..., one].clip(-200, 200))
        return start + width * values, width * slopes


@cache
def _density(name: str, keys: tuple[str, ...]) -> Callable[..., Array]:
    x = pt.dmatrix()
    arguments = {key: pt.dvector() for key in keys}
    density = pm.logp(getattr(pm, name).dist(**arguments), x)
    inputs = [x, *arguments.values()]
    return pm.compile(inputs, density, mode="FAST_COMPILE", on_unused_input="ignore")


def _linear_pieces(
    problem: Problem,
    priors: Mapping[str, PriorSpec],
    values: Mapping[str, Array],
    kept: Sequence[Block],
) -> Iterator[_Piece]:
    def plain(name: str, specs: list[PriorSpec]) -> _Piece:
        shape = values[name].shape
        return _Piece(
            name, values[name].reshape(shape[0], -1), specs, lambda x: x.reshape(-1, *shape[1:])
        )

    def averaged(spec: PriorSpec) -> PriorSpec:
        if not spec.scaled_by:
            return spec
        multiplier = np.sqrt(np.mean(values[spec.scaled_by] ** 2))
        return prior(spec.name, **spec.args | {"sigma": spec.args["sigma"] * multiplier})

    for index in range(len(problem.predictors)):
        specs = [prior(CONSTANT, value=0)] * problem.layout.has_thresholds(index)
        specs += [averaged(priors[slot.name]) for slot in coefficient_slots(problem, index)]
        yield plain(f"beta{index}", specs)
        for block in (block for block in kept if block.predictor == index):
            spreads = np.sqrt((values[f"{block.variable}_factor"] ** 2).sum(2).mean(0))
            levels = values[block.variable].shape[2]
            normals = [prior("Normal", mu=0, sigma=spread) for spread in spreads]
            yield plain(block.variable, [spec for spec in normals for _ in range(levels)])


def _covariance(
    problem: Problem, priors: Mapping[str, PriorSpec], values: Mapping[str, Array], block: Block
) -> _Piece:
    name = f"{block.variable}_factor"
    spreads = np.linalg.norm(values[name], axis=2)
    lkj = priors.get(correlation_slot(problem, block).name, prior("LKJCorr", eta=1))
    shape = _correlation(name, values[name] / spreads[..., None], lkj, block.fitted_sets)
    return _Piece(
        name,
        np.hstack([spreads, shape.draws]),
        [*(priors[slot.name] for slot in sd_slots(problem, block)), *shape.priors],
        lambda x: x[:, : block.size, None] * shape.shaped(x[:, block.size :]),
        block.size,
    )


def _correlation(name: str, factor: Array, lkj: PriorSpec, sets: tuple[int, ...]) -> _Piece:
    """Partial correlations, moved to the unit interval."""
    cells = slice(None), *np.array(correlated_pairs(sets), dtype=int).reshape(-1, 2).T
    remaining = np.sqrt(np.cumsum(factor[..., ::-1] ** 2, axis=2)[..., ::-1])

    def shaped(x: Array) -> Array:
        partials = np.zeros((len(x), len(sets), len(sets)))
        partials[cells] = 2 * x - 1
        return cholesky_from_partials(partials, np.eye(len(sets)))

    specs = [prior("Beta", alpha=a, beta=a) for a in partial_correlation_shapes(lkj, sets)]
    return _Piece(name, (factor[cells] / remaining[cells] + 1) / 2, specs, shaped)


def _parameter(
    problem: Problem,
    priors: Mapping[str, PriorSpec],
    values: Mapping[str, Array],
    parameter: Parameter,
) -> _Piece:
    name = parameter.name
    draws = values[name]
    size = draws.shape[1]
    specs = [priors[slot.name] for slot in parameter_slots(problem, parameter)]
    if parameter.domain == "correlation":
        return _correlation(name, draws, specs[0], (0,) * size)
    if parameter.domain == "ordered":
        gaps = [prior("HalfFlat")] * (size - 1)
        return _Piece(name, np.diff(draws, prepend=0), specs + gaps, lambda x: x.cumsum(1))
    if parameter.domain == "simplex":  # Each weight as a share of those up to it.
        a = specs[0].args["a"]
        cuts = [prior("Beta", alpha=a, beta=a * k) for k in range(1, size)]
        return _Piece(name, (draws / draws.cumsum(1))[:, 1:], cuts, _simplex)
    return _Piece(name, draws, specs, lambda x: x)


def _simplex(cuts: Array) -> Array:
    sums = np.cumprod(1 - cuts[:, ::-1], axis=1)[:, ::-1]
    return np.diff(sums, prepend=0, append=1)
