"""The marginal R² of subsets of the predictors: a refit of each, with the full model's doubt."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from multilevelcoda_pymc.analysis.r2 import Variances
from multilevelcoda_pymc.analysis.reml import RandomInterceptFits
from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.inference.posterior import Draws
from multilevelcoda_pymc.inference.progress import Progress
from multilevelcoda_pymc.model.conditioning import by_group

# A subset's coefficients, (outcomes, columns), and the variance that its fixed terms leave.
type _Refit = tuple[Array, float]


class Subsets:
    """A subset is a bit mask of `players`, each of which is a set of terms."""

    def __init__(self, m: Fit, method: str, players: list[set[str]], shown: Progress) -> None:
        self._m = m
        self._players = players
        self._shown = shown
        self._variances = Variances(m, method)
        self._reml = _closed_form(m, method)
        self._refits: dict[int, _Refit] = {}
        predictor = m.layout.design.predictors[0]
        terms = (*predictor.terms, *predictor.smooths)
        self._owners = [term.name for term in terms for _ in term.labels]
        draws = m.arrays()
        fixed, groups, rest = self._variances.of(draws)
        self._marginal = fixed / (fixed + groups + rest)
        self._everyone = 2 ** len(players) - 1
        self._refit([self._everyone])
        whole = self._refits[self._everyone]
        self._deviations = (draws.coefficients[0] - whole[0][:, None]).mT.copy()
        explained = self._variances.explained(draws.coefficients[0])
        # How each draw's unexplained variance compares with the refit's.
        self._leftover = explained * (groups + rest) / fixed / whole[1]
        residual = float(rest.mean()) / len(whole[0])
        if method == "response":
            residual = m.problem.predictors[0].scales[0].spread ** 2
        information = _information(m, draws, residual)
        self._sizes = np.sqrt(np.diag(information)) + 1e-150
        self._information = information / np.outer(self._sizes, self._sizes)

    def __call__(self, masks: Sequence[int]) -> Array:
        """(subsets, draws). Each mean is the same share of the full R² as the refit's is."""
        self._refit([mask for mask in dict.fromkeys(masks) if mask and mask not in self._refits])
        values = np.zeros((len(masks), len(self._marginal)))
        scale = self._marginal.mean() / self._refitted_r2(self._everyone)
        for row, mask in zip(values, masks, strict=True):
            if mask == self._everyone:
                row[:] = self._marginal
            elif mask:
                unexplained = self._unexplained_draws(mask)
                target = min(scale * self._refitted_r2(mask), 1.0)
                row[:] = 1 - unexplained * (1 - target) / unexplained.mean()
        return values

    def _terms(self, mask: int) -> set[str]:
        return {term for k, own in enumerate(self._players) if mask >> k & 1 for term in own}

    def _refit(self, masks: list[int]) -> None:
        if self._reml is None:
            for mask in masks:
                draws = self._variances.refit(self._terms(mask))
                fixed, groups, rest = (float(x[0]) for x in self._variances.of(draws))
                coefficients = draws.coefficients[0]
                to_link = float(self._variances.explained(coefficients)[0]) / max(fixed, 1e-300)
                self._refits[mask] = coefficients[:, 0], (groups + rest) * to_link + 1e-300
                self._shown.reached(len(self._refits))
            return
        free = self._m.problem.predictors[0].free
        for span in blocks(len(masks), len(free.terms) ** 2):
            chosen = [self._terms(mask) for mask in masks[span]]
            kept = np.array(
                [[not t.factors or t.name in own for t in free.terms] for own in chosen]
            )
            for mask, slopes, left in zip(masks[span], *self._reml(kept), strict=True):
                self._refits[mask] = (free.constraint @ slopes)[None], left

    def _refitted_r2(self, mask: int) -> float:
        coefficients, left = self._refits[mask]
        fixed = float(self._variances.explained(coefficients[:, None])[0])
        return fixed / (fixed + left)

    def _unexplained_draws(self, mask: int) -> Array:
        """1 − R², as the subset's coefficients follow each draw by generalised least squares."""
        coefficients, left = self._refits[mask]
        terms = self._terms(mask)
        kept = np.array([k == 0 or owner in terms for k, owner in enumerate(self._owners)])
        information = self._information[kept]
        projection = np.linalg.lstsq(information[:, kept], information, rcond=1e-11)[0]
        root = self._variances.root
        loadings = root[:, kept] @ (projection * self._sizes / self._sizes[kept, None])
        fixed = loadings @ self._deviations + (coefficients @ root.T)[..., None]
        leftover = left * self._leftover
        return leftover / (np.einsum("dks,dks->s", fixed, fixed) + leftover)


def _closed_form(m: Fit, method: str) -> RandomInterceptFits | None:
    """REML, where the model is plain enough and its priors add nothing."""
    problem = m.problem
    design = m.layout.design
    predictor = design.predictors[0]
    groupings = predictor.groupings
    is_plain = method == "residual" and len(predictor.outcomes) == 1 and not predictor.smooths
    has_priors = m.spec.own_priors or any(spec.scaled_by for spec in m.spec.priors.values())
    has_slopes = len(groupings) > 1 or any(term.factors for g in groupings for term in g.terms)
    is_whole = not design.response.weights and not problem.outcome.censoring.any()
    data = problem.predictors[0]
    has_spare_rows = len(problem.rows) > len(data.free.labels)
    if not (is_plain and is_whole and has_spare_rows) or has_priors or has_slopes:
        return None
    x = data.free.constraint.T @ data.matrices.x
    codes = data.clusters[0].codes if groupings else None
    return RandomInterceptFits(x, problem.normal_response()[0], codes)


def _information(m: Fit, draws: Draws, residual: float) -> Array:
    """xᵀΩ⁻¹x up to a factor, with Ω at the posterior means and the columns centred."""
    data = m.problem.predictors[0]
    weights = m.problem.outcome.weights
    x = data.matrices.x.copy()
    x[1:] -= np.average(x[1:], axis=1, weights=weights)[:, None]
    x *= np.sqrt(weights)
    information = x @ x.T
    pieces = []
    for position, block in enumerate(m.layout.group_blocks(0)):
        z = data.fitted_z(position)
        factor = draws.fitted_factor(block).reshape(-1, len(z), block.size)
        root = np.linalg.cholesky((factor @ factor.mT).mean(0) / residual)
        pieces.append(by_group(root.T @ z * np.sqrt(weights), data.clusters[position]))
    if pieces:
        loadings = sparse.hstack(pieces, format="csc")
        cross = loadings.T @ x.T
        precision = loadings.T @ loadings + sparse.eye_array(len(cross))
        information -= cross.T @ splu(precision.tocsc()).solve(cross)
    return information
