"""A spline of several coordinates that is the same under any partition (Wood 2003)."""

import numpy as np
from msgspec.structs import replace
from scipy.linalg import null_space
from scipy.spatial.distance import cdist

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.columns.expressions import Columns, numeric
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.terms.factors import Matrix, SavedFactor, as_matrix, unstacked

_MOST_CURVES = 100
_KNOTS = 200  # beyond those that the plane takes


class Radial(SavedFactor, frozen=True, tag="radial"):
    """Curves of several coordinates, from cubed distances to knots, with no favoured direction."""

    centre: tuple[float, ...]
    whitener: Matrix  # (inputs, dimensions): to coordinates in which the data are a sphere
    knots: Matrix  # (knots, dimensions)
    heights: Matrix  # (knots, columns)
    planes: Matrix  # (1 + dimensions, columns)

    def encode(self, columns: Columns) -> list[Array]:
        inputs = np.stack(
            np.broadcast_arrays(*(numeric(node, columns) for node in self.inputs)), axis=-1
        )
        points = (inputs.reshape(-1, len(self.centre)) - self.centre) @ np.array(self.whitener)
        knots, heights, planes = map(np.array, (self.knots, self.heights, self.planes))
        values = planes[0] + points @ planes[1:]
        for rows in blocks(len(points), len(knots), 2**16):
            distances = cdist(points[rows], knots)
            values[rows] += (distances * distances * distances) @ heights
        return unstacked(values.reshape(*inputs.shape[:-1], -1))


def radial_basis(
    name: str, inputs: tuple[Node, ...], values: Array, curves_each: int, penalised: bool
) -> Radial:
    """The smoothest curves of `values`, (inputs, rows), each free of any straight part.

    Penalised, their coefficients share one normal prior. Otherwise the plane's columns come first.
    """
    centre = values.mean(1)
    variances, axes = np.linalg.eigh(np.cov(values))
    spanned = variances > 1e-12 * variances[-1]
    whitener = axes[:, spanned] / np.sqrt(variances[spanned])
    points = (values.T - centre) @ whitener
    size = points.shape[1]
    knots = _spread_out(points, _KNOTS + size)
    count = min(curves_each * size, _MOST_CURVES, len(knots) - size - 1)
    if count < 1:
        message = f"{name} needs over {size + 1} different compositions. Use a simpler term."
        raise MisplacedError(inputs[0].start, message)
    bends = null_space(np.vstack([np.ones(len(knots)), knots.T]))
    smoothness, directions = np.linalg.eigh(bends.T @ cdist(knots, knots) ** 3 @ bends)
    heights = bends @ (directions[:, -count:] / np.sqrt(smoothness[-count:]))[:, ::-1]
    planes = np.zeros((size + 1, count))
    draft = Radial(
        tuple(Node("name", str(k)) for k in range(len(inputs))),
        (),
        tuple(centre.tolist()),
        *map(as_matrix, (whitener, knots, heights, planes)),
    )
    curves = np.array(draft.encode({str(k): column for k, column in enumerate(values)})).T
    flat = np.column_stack([np.ones(len(points)), points])
    planes = -np.linalg.lstsq(flat, curves)[0]
    spreads = (curves + flat @ planes).std(0)
    divisor = np.linalg.norm(spreads) if penalised else spreads
    heights = heights / divisor
    planes = planes / divisor
    if not penalised:
        heights = np.hstack([np.zeros((len(knots), size)), heights])
        planes = np.hstack([np.eye(size + 1)[:, 1:], planes])
    labels = tuple(f"{name}[{k + 1}]" for k in range(heights.shape[1]))
    return replace(
        draft, inputs=inputs, labels=labels, heights=as_matrix(heights), planes=as_matrix(planes)
    )


def _spread_out(points: Array, count: int) -> Array:
    """Distinct points at even ranks of their radius, which no rotation or order changes."""
    radii = np.linalg.norm(points, axis=1)
    order = np.argsort(radii)
    distinct = order[np.diff(radii[order], prepend=-1) > 1e-9]
    ranks = np.linspace(0, len(distinct) - 1, min(count, len(distinct)))
    return points[distinct[ranks.round().astype(int)]]
