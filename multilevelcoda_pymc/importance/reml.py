"""REML fits of many subsets of columns at once, for a normal model with one random intercept."""

import numpy as np

from multilevelcoda_pymc.arrays import Array, group_sums

_LOG_RATIOS = np.arange(-16.0, 25.0, 2.0)  # of the group variance to the residual one
_REFINEMENTS = 24
_GOLDEN = (5**0.5 - 1) / 2


class RandomInterceptFits:
    """`x` is (columns, rows) with the intercept first. Without `codes` there are no groups."""

    def __init__(self, x: Array, y: Array, codes: Array | None) -> None:
        data = np.vstack([x, y])
        data[1:] -= data[1:].mean(1, keepdims=True)
        self._scales = np.sqrt((data**2).mean(1))
        data /= self._scales[:, None]
        self._rows = len(y)
        self._has_groups = codes is not None
        codes = np.zeros(len(y), int) if codes is None else codes
        sizes = np.bincount(codes)
        means = group_sums(data, codes, len(sizes)) / sizes
        data -= means[:, codes]
        self._within = data @ data.T
        # Groups of one size share their weight, so only their cross-products matter.
        self._sizes, self._counts = np.unique(sizes, return_counts=True)
        self._between = np.array(
            [size * means[:, sizes == size] @ means[:, sizes == size].T for size in self._sizes]
        )

    def __call__(self, kept: Array) -> tuple[Array, Array]:
        """For each row of `kept`, (subsets, columns): the slopes, and the unexplained variance."""
        ratios = self._best_ratios(kept) if self._has_groups else np.zeros(len(kept))
        factor = self._factor(kept, ratios)
        slopes = np.linalg.solve(factor[:, :-1, :-1].mT, factor[:, -1, :-1, None])[..., 0]
        noise = factor[:, -1, -1] ** 2 / (self._rows - kept.sum(1))
        unit = self._scales[-1]
        return slopes * unit / self._scales[:-1], noise * (1 + ratios) * unit**2

    def _factor(self, kept: Array, ratios: Array) -> Array:
        """The Cholesky factor of [x, y]'s whitened cross-products; identity where left out."""
        shares = 1 / (1 + np.outer(ratios, self._sizes))
        products = self._within + np.tensordot(shares, self._between, 1)
        used = np.pad(kept, ((0, 0), (0, 1)), constant_values=True)
        products *= used[:, None] & used[..., None]
        diagonal = np.einsum("sii->si", products)
        diagonal += ~used + 1e-13 * diagonal
        return np.linalg.cholesky(products)

    def _deviance(self, kept: Array, log_ratios: Array) -> Array:
        ratios = np.exp(log_ratios)
        logs = 2 * np.log(np.einsum("sii->si", self._factor(kept, ratios)))
        groups = np.log1p(np.outer(ratios, self._sizes)) @ self._counts
        return groups + logs[:, :-1].sum(1) + (self._rows - kept.sum(1)) * logs[:, -1]

    def _best_ratios(self, kept: Array) -> Array:
        """A grid first, since the deviance can have two minima; then golden sections."""
        coarse = [self._deviance(kept, np.full(len(kept), value)) for value in _LOG_RATIOS]
        best = _LOG_RATIOS[np.argmin(coarse, axis=0)]
        near = best - 2
        far = best + 2
        inner = near + (1 - _GOLDEN) * (far - near)
        lowest = self._deviance(kept, inner)
        for _ in range(_REFINEMENTS):
            trial = near + _GOLDEN * (far - near)
            value = self._deviance(kept, trial)
            better = value < lowest
            near, far = np.where(better, inner, trial), np.where(better, far, near)
            inner = np.where(better, trial, inner)
            lowest = np.minimum(value, lowest)
        return np.exp(inner)
