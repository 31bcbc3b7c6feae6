"""Reasons to doubt a model of whether each part occurs."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from multilevelcoda_pymc.arrays import Array, group_sums
from multilevelcoda_pymc.errors import listing
from multilevelcoda_pymc.formula.syntax import quoted
from multilevelcoda_pymc.model.encoded import EncodedEquation

_CHANCE = 0.001  # of flagging a fit by mistake
_NOTABLE = 2.0  # times the variance that independent rows would give
_FEW = 3  # occurrences, or clusters


def occurrence_problems(encoded: EncodedEquation, has_converged: bool) -> Iterator[str]:
    recipe = encoded.equation.response.composition
    if not (recipe and encoded.equation.family.atoms):
        return
    parts = np.array(recipe.parts)
    present = 1.0 * (encoded.outcome.y > 0)
    if not has_converged and len(rare := parts[present.sum(1) < _FEW]):
        yield (
            f"{listing(rare.tolist(), 5)} occurs under {_FEW} times, which says little of its "
            "share and can hold a chain up. Merge it with comp.amalgamate."
        )
    psi = encoded.predictors[-1]
    residuals = present - np.linalg.lstsq(psi.matrices.x.T, present.T)[0].T @ psi.matrices.x
    for group, block in zip(encoded.equation.main.groups, encoded.main.groups, strict=True):
        name = ":".join(map(quoted, group.ids))
        if len(whole := parts[_is_all_or_nothing(present, block.codes)]):
            yield (
                f"{listing(whole.tolist(), 5)} occurs in all of a level of {name}'s rows or in "
                "none, so the rows say no more of that than the levels do, and its effects are "
                f"unreliable. Fit one row for each {name}, from mc.per_cluster."
            )
        elif group.ids not in [own.ids for own in psi.predictor.groups] and (
            len(clustered := parts[_is_clustered(residuals, block.codes)])
        ):
            yield (
                f"Whether {listing(clustered.tolist(), 5)} occurs depends on {name}, but psi has "
                f"no such term, so intervals are too narrow. Add a formula psi ~ … + (1|{name})."
            )


def _is_all_or_nothing(present: Array, codes: Array) -> Array:
    sizes = np.bincount(codes)
    shares = (group_sums(present, codes, len(sizes)) / sizes)[:, sizes > _FEW]
    has_both = np.minimum((shares == 0).sum(1), (shares == 1).sum(1)) >= _FEW
    return has_both & (shares % 1 == 0).all(1)


def _is_clustered(residuals: Array, codes: Array) -> Array:
    """By each part's analysis of variance."""
    sizes = np.bincount(codes)
    degrees = len(sizes) - 1, max(len(codes) - len(sizes), 1)
    between = (group_sums(residuals, codes, len(sizes)) ** 2 / sizes).sum(1)
    within = (residuals**2).sum(1) - between
    ratios = between / degrees[0] / (within / degrees[1] + 1e-9)
    return ratios > max(_NOTABLE, stats.f.isf(_CHANCE / len(residuals), *degrees))
