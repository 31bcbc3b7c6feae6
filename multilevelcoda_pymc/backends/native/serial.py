"""The normal log-likelihood of series with `ar`, and with one grouping's effects integrated out.

With r a row's correlation with the one before, and D and M the differences and sums of the two,
a whitened product is α·DD + MM / (16α) plus a part that is free of r, where α = (1 + r) / 4(1 − r).
So a group needs only those products for each length of gap that it has.
"""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array, first_rows, triangular_factor
from multilevelcoda_pymc.backends.native.normals import (
    conditional_normal,
    log_determinant,
    normal_log_density,
    whitener,
)
from multilevelcoda_pymc.backends.native.statistics import cross_products
from multilevelcoda_pymc.data.frames import combinations
from multilevelcoda_pymc.data.occasions import Neighbours
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.terms.series import correlations


@dataclass(frozen=True)
class GroupProducts:
    """Each group's products of z with itself and with other columns, in slots by gap."""

    gaps: Array
    zz: Array  # (effects, effects, slots, groups)
    zxy: Array  # (columns, effects, slots, groups)
    slots: Array  # (slots, groups): positions among [1, each α, each 1 / 16α]

    @classmethod
    def of(
        cls, z: Array, xy: Array, weights: Array, codes: Array, near: Neighbours
    ) -> "GroupProducts":
        groups = int(codes.max()) + 1
        gaps, kinds = np.unique(near.since, return_inverse=True)
        own = gap_slots(codes, near)
        has_gap = np.isfinite(near.since)
        count = own.max() + 1
        slots = np.zeros((2 * count + 1, groups), int)
        slots[1 + own[has_gap], codes[has_gap]] = 1 + kinds[has_gap]
        slots[1 + count + own[has_gap], codes[has_gap]] = 1 + len(gaps) + kinds[has_gap]
        columns = np.vstack([z, xy])
        earlier = columns[:, near.before] * has_gap

        def products(values: Array, cells: Array, size: int) -> Array:
            found = cross_products(values[: len(z)], values, weights, cells, size * groups)
            return found.swapaxes(0, 1).reshape(len(values), len(z), size, groups)

        fixed = (
            products(columns * np.where(has_gap, 0.5**0.5, 1), codes, 1)
            - products(earlier, codes, 1) / 2
        )
        varying = [
            products(columns * has_gap + sign * earlier, own * groups + codes, count)
            for sign in (-1, 1)
        ]
        whole = np.concatenate([fixed, *varying], axis=2)
        return cls(gaps, whole[: len(z)], whole[len(z) :], slots)

    def weights(self, persistence: Numbers, span: slice = slice(None)) -> Numbers:
        """(…, slots, groups)."""
        r = correlations(persistence, self.gaps)
        alpha = (1 + r) / (4 * (1 - r))
        ones = np.ones((*r.shape[:-1], 1))
        return np.concatenate([ones, alpha, 1 / (16 * alpha)], axis=-1)[..., self.slots[:, span]]


def gap_slots(codes: Array, near: Neighbours) -> Array:
    """Each row's gap, numbered within its group. A series' first row has none, and gets zero."""
    cells = combinations([codes, near.since], len(codes))
    first = first_rows(cells)
    owners = np.where(np.isfinite(near.since[first]), codes[first], -1)
    order = np.argsort(owners, kind="stable")
    numbers = np.empty(len(order), int)
    numbers[order] = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    return np.where(owners >= 0, numbers, 0)[cells]


class SerialStatistics:
    """Of the columns [x, y]. `grouping` is as for `sufficient_statistics`."""

    def __init__(
        self,
        xy: Array,
        weights: Array,
        near: Neighbours,
        grouping: tuple[Array, Array, Array] | None = None,
    ) -> None:
        self._gaps, kinds, sizes = np.unique(near.since, return_inverse=True, return_counts=True)
        self._counts = np.bincount(kinds, weights)
        pairs = np.vstack([xy, xy[:, near.before]])
        is_rare = sizes[kinds] <= len(pairs)
        roots = [pairs[:, is_rare] * np.sqrt(weights[is_rare])]
        owners = [kinds[is_rare]]
        for kind in np.flatnonzero(sizes > len(pairs)):
            roots.append(triangular_factor(pairs[:, kinds == kind], weights[kinds == kind]).T)
            owners.append(np.full(len(pairs), kind))
        self._now, self._before = np.split(np.hstack(roots), 2)
        self._kinds = np.concatenate(owners)
        self._groups = None
        if grouping:
            z, codes, self._group_weights = grouping
            self._groups = GroupProducts.of(z, xy, weights, codes, near)

    def log_likelihood(
        self,
        persistence: Numbers,
        coefficients: Numbers,
        noise: Numbers,
        factor: Numbers | None = None,
    ) -> Numbers:
        outcomes = len(noise)
        to_residuals = np.concatenate([-coefficients, np.eye(outcomes)], axis=1)
        covariance = (noise @ noise.T)[..., None]
        r = correlations(persistence, self._gaps)
        spreads = np.sqrt(1 - r**2)
        shocks = to_residuals @ self._now - r[self._kinds] * (to_residuals @ self._before)
        total = normal_log_density(
            covariance, shocks / spreads[self._kinds], self._counts.sum()[None]
        )
        total = total - outcomes * (np.log(spreads) @ self._counts)
        if self._groups is None or factor is None:
            return total
        white = whitener(covariance)[..., 0]
        precision = white.T @ white
        weights = self._groups.weights(persistence)
        zxy = self._groups.zxy
        pulls = (precision @ to_residuals @ zxy.reshape(len(zxy), -1)).reshape((-1, *weights.shape))
        zz = np.einsum("ijsg,sg->ijg", self._groups.zz, weights)
        information = precision[:, None, :, None, None] * zz[:, None]
        centre, whiten = conditional_normal(
            factor,
            information.reshape((len(factor), len(factor), -1)),
            np.einsum("isg,sg->ig", pulls, weights),
        )
        return total + (centre**2).sum() / 2 + log_determinant(whiten) @ self._group_weights
