"""The marginal R² of subsets of the predictors: a refit of each, with the full model's doubt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse.linalg import splu

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.importance.r2 import Variances
from multilevelcoda_pymc.importance.reml import RandomInterceptFits
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.sparse import by_group
from multilevelcoda_pymc.progress import Progress
from multilevelcoda_pymc.terms.factors import Product
from multilevelcoda_pymc.terms.identification import free_columns
from multilevelcoda_pymc.terms.linear import Linear

# A subset's coefficients, (outcomes, columns), and the variance that its fixed terms leave.
type _Refit = tuple[Array, float]


def _owner(product: Product, label: str, named: Collection[str]) -> str:
    """The term that a column enters with, or its own class; nothing for an intercept."""
    return "" if not product.factors else product.name if product.name in named else label


@dataclass(frozen=True)
class _Axes:
    """The directions in which the linear coefficients can move, each with its owner."""

    matrix: Array  # (columns, directions)
    owners: list[str]
    splits: list[list[int]]  # the directions of each term that is split into classes

    @classmethod
    def of(cls, linear: Linear, named: Collection[str]) -> "_Axes":
        pieces = []
        owners: list[str] = []
        splits = []
        for product in linear.products:
            piece = free_columns([product], True).constraint
            if product.factors and product.name not in named:
                piece = np.eye(len(piece))
                splits.append(list(range(len(owners), len(owners) + len(piece))))
            pieces.append(piece)
            owners += [_owner(product, label, named) for label in product.labels[: piece.shape[1]]]
        return cls(block_diag(*pieces), owners, splits)

    def kept(self, terms: Collection[str]) -> Array:
        """The last class adds nothing to all the others."""
        kept = np.array([not owner or owner in terms for owner in self.owners])
        for split in self.splits:
            kept[split[-1]] &= not kept[split].all()
        return kept


class Subsets:
    """A subset is a bit mask of `players`, each of which is a set of terms or classes of shares."""

    def __init__(
        self, variances: Variances, players: list[set[str]], shown: Progress, is_adjusted: bool
    ) -> None:
        m = self._m = variances.m
        method = variances.method
        m.refittable("partition_r2")
        self._players = players
        self._shown = shown
        self._variances = variances
        named = set().union(*players)
        self._axes = _Axes.of(m.equation.main.linear, named)
        self._reml = _closed_form(m, method, self._axes.matrix)
        if is_adjusted and (self._reml is None or m.equation.main.groups):
            raise Error(
                "Adjusted R² is for a plain linear model, with no group terms, weights or priors "
                "of your own. Drop adjusted=."
            )
        self._total = m.encoded.normal_response().var(ddof=1) if is_adjusted else 0.0
        self._refits: dict[int, _Refit] = {}
        self._owners = [
            _owner(p, label, named)
            for own in variances.predictors
            for p in own.predictor.products
            for label in p.labels
        ]
        draws = m.arrays()
        fixed, groups, rest = self._variances.of(draws)
        self._marginal = fixed / (fixed + groups + rest)
        self._everyone = 2 ** len(players) - 1
        self._refit([self._everyone])
        whole = self._refits[self._everyone]
        self._deviations = (variances.coefficients(draws) - whole[0][:, None]).mT.copy()
        explained = variances.explained(variances.coefficients(draws))
        # How each draw's unexplained variance compares with the refit's.
        self._leftover = explained * (groups + rest) / fixed / whole[1]
        residual = float(rest.mean()) / len(whole[0])
        if method == "response":
            residual = m.encoded.main.scales[0].spread ** 2
        information = _information(m, variances.x, draws, residual)
        self._sizes = np.sqrt(np.diag(information)) + 1e-150
        self._information = information / np.outer(self._sizes, self._sizes)

    def __call__(self, masks: Sequence[int]) -> Array:
        """(subsets, draws). Each mean is the same share of the full R² as the refit's is."""
        self._refit([mask for mask in dict.fromkeys(masks) if mask and mask not in self._refits])
        values = np.zeros((len(masks), len(self._marginal)))
        scale = self._marginal.mean() / self._refitted_r2(self._everyone)
        for row, mask in zip(values, masks, strict=True):
            if mask == self._everyone and not self._total:
                row[:] = self._marginal
            elif mask:
                unexplained = self._unexplained_draws(mask)
                target = min(scale * self._refitted_r2(mask), 1.0)
                if self._total:
                    target = 1 - self._refits[mask][1] / self._total
                row[:] = 1 - unexplained * (1 - target) / unexplained.mean()
        return values

    def _terms(self, mask: int) -> set[str]:
        return {term for k, own in enumerate(self._players) if mask >> k & 1 for term in own}

    def _refit(self, masks: list[int]) -> None:
        if self._reml is None:
            for mask in masks:
                draws = self._variances.refit(self._terms(mask))
                fixed, groups, rest = (float(x[0]) for x in self._variances.of(draws))
                coefficients = self._variances.coefficients(draws)
                to_link = float(self._variances.explained(coefficients)[0]) / max(fixed, 1e-300)
                self._refits[mask] = coefficients[:, 0], (groups + rest) * to_link + 1e-300
                self._shown.reached(len(self._refits))
            return
        for span in blocks(len(masks), len(self._axes.owners) ** 2):
            kept = np.array([self._axes.kept(self._terms(mask)) for mask in masks[span]])
            for mask, slopes, left in zip(masks[span], *self._reml(kept), strict=True):
                self._refits[mask] = (self._axes.matrix @ slopes)[None], left

    def _refitted_r2(self, mask: int) -> float:
        coefficients, left = self._refits[mask]
        fixed = float(self._variances.explained(coefficients[:, None])[0])
        return fixed / (fixed + left)

    def _unexplained_draws(self, mask: int) -> Array:
        """1 − R², as the subset's coefficients follow each draw by generalised least squares."""
        coefficients, left = self._refits[mask]
        terms = self._terms(mask)
        kept = np.array([not owner or owner in terms for owner in self._owners])
        information = self._information[kept]
        projection = np.linalg.lstsq(information[:, kept], information, rcond=1e-11)[0]
        root = self._variances.root
        loadings = root[:, kept] @ (projection * self._sizes / self._sizes[kept, None])
        fixed = loadings @ self._deviations + (coefficients @ root.T)[..., None]
        leftover = left * self._leftover
        return leftover / (np.einsum("dks,dks->s", fixed, fixed) + leftover)


def _closed_form(m: Fit, method: str, axes: Array) -> RandomInterceptFits | None:
    """REML, where the model is plain enough and its priors add nothing."""
    encoded = m.encoded
    main = m.equation.main
    free = main.linear.free
    is_alone = len(m.model.encoded) == 1 and m.equation.has_plain_residuals
    is_plain = is_alone and method == "residual" and len(main.outcomes) == len(main.population) == 1
    has_priors = m.spec.own_priors or any(spec.scaled_by for spec in m.spec.priors.values())
    has_slopes = len(main.groups) > 1 or any(p.factors for g in main.groups for p in g.products)
    is_whole = not m.equation.response.weights and not encoded.outcome.censoring.any()
    has_spare_rows = len(m.data) > len(free.labels)
    if not (is_plain and is_whole and has_spare_rows) or has_priors or has_slopes:
        return None
    x = axes.T @ encoded.main.matrices.x
    codes = encoded.main.groups[0].codes if main.groups else None
    return RandomInterceptFits(x, encoded.normal_response()[0], codes)


def _information(m: Fit, columns: Array, draws: Draws, residual: float) -> Array:
    """xᵀΩ⁻¹x up to a factor, with Ω at the posterior means and the columns centred."""
    data = m.encoded.main
    weights = m.encoded.outcome.weights
    x = columns.copy()
    x[1:] -= np.average(x[1:], axis=1, weights=weights)[:, None]
    x[1:][np.ptp(x[1:], axis=1) == 0] = 0  # Rounding leaves a trace of a second intercept.
    x *= np.sqrt(weights)
    information = x @ x.T
    pieces = []
    for block in data.groups:
        z = block.shared_columns
        factor = draws.fitted_factor(block.term).reshape(-1, len(z), block.term.size)
        root = np.linalg.cholesky((factor @ factor.mT).mean(0) / residual)
        pieces.append(by_group(root.T @ z * np.sqrt(weights), block.codes, block.levels))
    if pieces:
        loadings = sparse.hstack(pieces, format="csc")
        cross = loadings.T @ x.T
        precision = loadings.T @ loadings + sparse.eye_array(len(cross))
        information -= cross.T @ splu(precision.tocsc()).solve(cross)
    return information
