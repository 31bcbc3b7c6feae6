"""Reducing Gaussian data to the few numbers that the marginal likelihood needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from multilevelcoda_pymc.arrays import Array, blocks, first_rows, group_sums, triangular_factor
from multilevelcoda_pymc.data.frames import combinations
from multilevelcoda_pymc.graphs import Numbers

_NEGLIGIBLE = 1e-12  # an eigenvalue of a group's zzᵀ, relative to its largest
_FIRM = 1e-3  # the same for a singular value of R, from which it may be inverted
_WORTH_SPLITTING = 50  # groups


def cross_products(z: Array, other: Array, weights: Array, codes: Array, groups: int) -> Array:
    """Each group's weighted z otherᵀ, as (len(z), len(other), groups)."""
    return np.array([group_sums(other * (row * weights), codes, groups) for row in z])


@dataclass(frozen=True)
class Estimates:
    """Groups whose own least-squares effects are well determined, which spares products with R."""

    values: Array  # (columns, effects · groups): R⁻¹Qᵀ[x, y]
    counts: Array
    variances: Array  # (effects, effects, groups): (RᵀR)⁻¹
    log_volume: float  # of the maps R⁻¹


@dataclass(frozen=True)
class Statistics:
    """Of the columns [x, y]. A pooled group stands for several with the same z."""

    within: Array  # (columns, any): a root of the cross-products that the groups leave
    within_count: Array  # their degrees of freedom
    between: Array  # (columns, effects · groups): Qᵀ[x, y]
    counts: Array  # of the groups that each stands for
    roots: Array  # (effects, effects, groups): Rᵀ

    @cached_property
    def split(self) -> tuple["Statistics", Estimates | None]:
        """Without the groups that are quicker to take as estimates; and those."""
        effects, _, groups = self.roots.shape
        if effects < 2:
            return self, None
        roots = self.roots.T
        sizes = np.linalg.norm(roots, axis=(0, 1)) + 1e-150
        values = np.linalg.svd(roots / sizes, compute_uv=False)
        is_firm = values[:, -1] > _FIRM * values[:, 0]
        if is_firm.sum() < _WORTH_SPLITTING:
            return self, None
        inverses = np.linalg.inv(roots[is_firm])
        between = self.between.reshape(-1, effects, groups)
        estimates = Estimates(
            np.einsum("gij,cjg->cig", inverses, between[..., is_firm]).reshape(len(between), -1),
            self.counts[is_firm],
            np.ascontiguousarray((inverses @ inverses.mT).T),
            float(np.linalg.slogdet(inverses)[1] @ self.counts[is_firm]),
        )
        rest = between[..., ~is_firm].reshape(len(between), -1)
        roots = np.ascontiguousarray(self.roots[..., ~is_firm])
        return replace(self, between=rest, counts=self.counts[~is_firm], roots=roots), estimates


def sufficient_statistics(
    xy: Array, weights: Array, grouping: tuple[Array, Array, Array] | None = None
) -> Statistics:
    """`grouping` has z, each row's group, and each group's weight.

    A group's log-likelihood is multiplied by that weight, if z is divided by its root.
    """
    between = np.zeros((0, 1, len(xy)))
    counts = np.zeros(0)
    roots = np.zeros((0, 1, 1))
    if grouping:
        z, codes, level_weights = grouping
        xy, between, patterns, roots = projected(xy, weights, z, codes)
        between, counts, patterns = compressed(
            between, patterns, level_weights * np.ones(len(between))
        )
        roots = roots[patterns]
    return Statistics(
        np.ascontiguousarray(triangular_factor(xy, weights).T),
        np.array([weights.sum() - counts.sum() * roots.shape[1]]),
        between.T.reshape(len(xy), -1),
        counts,
        np.ascontiguousarray(roots.T),
    )


def projected(
    xy: Array, weights: Array, z: Array, codes: Array
) -> tuple[Array, Array, Array, Array]:
    """What the groups' z leave of [x, y], and what they take; each one's pattern; and its R."""
    groups = int(codes.max()) + 1
    sizes = np.sqrt((z**2).mean(1))
    sizes[sizes == 0] = 1
    z = z / sizes[:, None]
    zz = cross_products(z, z, weights, codes, groups)
    # Weights cancel in zz only up to rounding, which would keep equal groups apart.
    fractions, powers = np.frexp(zz.reshape(-1, groups))
    patterns = combinations(np.ldexp(fractions.round(13), powers), groups)
    values, vectors = np.linalg.eigh(zz.transpose(2, 0, 1)[first_rows(patterns)])
    present = values > _NEGLIGIBLE * values[:, -1:]
    lengths = np.sqrt(np.where(present, values, 1))[..., None]
    directions = vectors.transpose(0, 2, 1) * present[..., None]
    whiten = (directions / lengths)[patterns]
    between = whiten @ cross_products(z, xy, weights, codes, groups).transpose(2, 0, 1)
    slopes = (whiten.transpose(0, 2, 1) @ between).transpose(1, 2, 0)
    within = xy.copy()
    for rows in blocks(len(codes), len(xy), 2**17):
        for slope, row in zip(slopes, z, strict=True):
            within[:, rows] -= slope[:, codes[rows]] * row[rows]
    return within, between, patterns, directions * lengths * sizes


def compressed(between: Array, patterns: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Groups of one pattern share a covariance, so only their cross-products matter."""
    width = between[0].size
    members = np.bincount(patterns)
    rare = members[patterns] <= width
    pieces = [(between[rare], weights[rare], patterns[rare])]
    for pattern in np.flatnonzero(members > width):
        factor = np.linalg.qr(between[patterns == pattern].reshape(-1, width), mode="r")
        counts = np.append(weights[patterns == pattern].sum(), np.zeros(width - 1))
        pieces.append((factor.reshape(width, *between.shape[1:]), counts, np.full(width, pattern)))
    rows, counts, kept = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
    return rows, counts, kept


def group_covariances(roots: Array, residual: Numbers, factor: Numbers) -> Numbers:
    """noise + RΣRᵀ, that of Qᵀ(residuals), for each of the `roots`."""
    outcomes = len(residual)
    effects, _, groups = roots.shape
    half = (factor @ factor.T).reshape((-1, effects)) @ roots.reshape(effects, -1)
    half = half.reshape((outcomes, effects, outcomes, effects, groups))
    covariance = np.einsum("ikg,dielg->dkelg", roots, half)
    covariance = covariance + residual[:, None, :, None, None] * np.eye(effects)[:, None, :, None]
    return covariance.reshape((outcomes * effects, outcomes * effects, groups))
