"""Integrating out the effects of an outer grouping, once those of the groups within it are.

Given its effects v, an outer group's log-likelihood is that at zero, plus rᵀv − vᵀSv / 2. Both r
and S are sums over its inner groups, of their precision times cross-products of the data.
"""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.backends.native.normals import whitener
from multilevelcoda_pymc.backends.native.statistics import (
    cross_products,
    group_covariances,
    projected,
)
from multilevelcoda_pymc.data.frames import combinations
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.encoded import Block


@dataclass(frozen=True)
class Nesting:
    """A cell is an outer group's inner groups of one pattern, or else what they all leave."""

    roots: Array  # (inner effects, inner effects, patterns)
    patterns: Array  # of the cells
    owners: Array  # their outer groups
    zz: Array  # (inner effects, inner effects, effects, effects, cells)
    zxy: Array  # (columns, inner effects, inner effects, effects, cells)

    @classmethod
    def of(cls, xy: Array, weights: Array, inner: Block, outer: Block) -> "Nesting":
        z = outer.columns
        codes = inner.codes.astype(int)
        within, between, patterns, roots = projected(
            np.vstack([z, xy]), weights, inner.columns, codes
        )
        owners = outer.codes.astype(int)[first_rows(codes)]
        cells = combinations([owners, patterns], len(owners))
        first = first_rows(cells)
        groups, size, width = between.shape
        products = cross_products(
            between[..., : len(z)].reshape(groups, -1).T,
            between.reshape(groups, -1).T,
            np.ones(groups),
            cells,
            len(first),
        ).reshape(size, len(z), size, width, -1)
        # What the inner groups leave is plain noise, as is a pattern with a root of zero.
        left = np.zeros((*products.shape[:-1], outer.levels))
        left[0, :, 0] = cross_products(within[: len(z)], within, weights, outer.codes, outer.levels)
        products = np.concatenate([products, left], axis=-1)
        return cls(
            np.pad(roots.T, ((0, 0), (0, 0), (0, 1))),
            np.append(patterns[first], np.full(outer.levels, len(roots))),
            np.append(owners[first], np.arange(outer.levels)),
            np.ascontiguousarray(products[:, :, :, : len(z)].swapaxes(1, 2)),
            np.ascontiguousarray(products[:, :, :, len(z) :].transpose(3, 0, 2, 1, 4)),
        )

    def quadratic(
        self, to_residuals: Numbers, residual: Numbers, factor: Numbers
    ) -> tuple[Numbers, Numbers]:
        """S and r of each outer group. `factor` is a root of the inner effects' covariance."""
        outcomes = len(residual)
        whiten = whitener(group_covariances(self.roots, residual, factor))
        precision = np.einsum("kig,kjg->ijg", whiten, whiten)[..., self.patterns]
        precision = precision.reshape((outcomes, len(self.roots)) * 2 + (-1,))
        errors = to_residuals @ self.zxy.reshape(len(self.zxy), -1)
        errors = errors.reshape((outcomes, *self.zxy.shape[1:]))
        size = outcomes * self.zz.shape[2]
        information = self._summed(np.einsum("kiljc,ijabc->kalbc", precision, self.zz))
        pull = self._summed(np.einsum("kiljc,lijac->kac", precision, errors))
        return information.reshape((size, size, -1)), pull.reshape((size, -1))

    def _summed(self, cells: Numbers) -> Numbers:
        levels = self.owners[-1] + 1
        lines = cells.size // len(self.owners)
        places = np.arange(lines)[:, None] * levels + self.owners
        return np.bincount(places.ravel(), cells.ravel(), lines * levels)
