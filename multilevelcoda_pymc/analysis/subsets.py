"""The marginal R² of subsets of the predictors, without sampling them."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from multilevelcoda_pymc.analysis.r2 import LinkVariances
from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.inference.posterior import Draws

# A bit mask of predictors to the draws of their R², followed by its point estimate.
type Subsets = Callable[[int], Array]


def subset_values(
    m: Fit, draws: Draws, variances: LinkVariances, players: list[set[str]], with_refits: bool
) -> Subsets:
    """Each draw's fixed part is projected on a subset by generalised least squares.

    Without a residual to absorb what is left out, that projection can be far from a refit. So for
    families other than the Gaussian it is shifted to agree with a refit at the posterior mode.
    """
    fixed, groups, rest = variances.of(draws)
    marginal, everything = fixed / (fixed + groups + rest), frozenset().union(*players)
    predictor = m.layout.design.predictors[0]
    owners = np.array(
        [term.name for term in (*predictor.terms, *predictor.smooths) for _ in term.labels]
    )
    information, coefficients = (
        _information(m, draws, float(rest.mean())),
        draws.coefficients[0][0].T,
    )
    sizes = np.sqrt(np.diag(information))
    sizes[sizes == 0] = 1
    unit = information / np.outer(sizes, sizes)

    @cache
    def refitted(terms: frozenset[str]) -> float:
        own = variances.of(variances.refit(terms))
        return float((own[0] / sum(own))[0])

    def share(terms: frozenset[str]) -> Array:
        kept = np.isin(owners, list(terms)) | (np.arange(len(owners)) == 0)
        projection = (
            np.linalg.lstsq(unit[np.ix_(kept, kept)], unit[kept], rcond=1e-11)[0]
            * sizes
            / sizes[kept, None]
        )
        return (((variances.root[:, kept] @ projection) @ coefficients) ** 2).sum(0) / fixed

    def value(mask: int) -> Array:
        terms = frozenset(term for k, own in enumerate(players) if mask >> k & 1 for term in own)
        if not terms:
            return np.zeros(len(fixed) + 1)
        shares = np.ones(len(fixed)) if terms == everything else share(terms)
        if with_refits:
            shares += refitted(terms) / refitted(everything) - np.average(shares, weights=marginal)
        return np.append(
            shares * marginal, refitted(terms) if with_refits else (shares * marginal).mean()
        )

    return value


def _information(m: Fit, draws: Draws, residual: float) -> Array:
    """xᵀΩ⁻¹x up to a factor, with Ω at the posterior means and the columns centred."""
    data, weights = m.problem.predictors[0], m.problem.outcome.weights
    x = data.matrices.x.copy()
    x[1:] -= np.average(x[1:], axis=1, weights=weights)[:, None]
    information, pieces = (x * weights) @ x.T, []
    for block, z, ids in zip(
        m.layout.group_blocks(0),
        map(data.fitted_z, range(len(data.clusters))),
        data.clusters,
        strict=True,
    ):
        factor = draws.factor(block)
        root = np.linalg.cholesky((factor @ factor.mT).mean(0) / residual)
        pieces += [
            sparse.csc_array((row, (np.arange(len(row)), ids.codes)))
            for row in root.T @ z * np.sqrt(weights)
        ]
    if pieces:
        loadings = sparse.hstack(pieces, format="csc")
        cross = loadings.T @ (x * np.sqrt(weights)).T
        information -= cross.T @ splu(
            (loadings.T @ loadings + sparse.eye_array(len(cross))).tocsc()
        ).solve(cross)
    return information
