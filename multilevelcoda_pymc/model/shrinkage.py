"""Which slopes are too many for the data, and so share a prior scale that is learned.

Each weak prior alone is harmless. Dozens of them together insist on an outcome that is almost
perfectly predictable, and few events cannot talk them out of it.
"""

import numpy as np

from multilevelcoda_pymc.formula.encodings import Indicators
from multilevelcoda_pymc.formula.origins import block_codes
from multilevelcoda_pymc.model.problem import Problem

SLOPE_SCALE = "slope_scale"
_MANY = 10  # columns
_EVENTS_IN_A_BLOCK = 10  # per column, below which a large block is shrunk
# Other columns may be confounders, which shrinking would leave half adjusted for. So they are
# shrunk only where maximum likelihood itself breaks down.
_EVENTS_OTHERWISE = 2


def shared_scales(problem: Problem) -> list[str]:
    """For each free column of the main formula, the name of its learned scale, or ''."""
    design = problem.layout.design
    terms = problem.predictors[0].free.terms
    names = np.full(len(terms), "", dtype=object)
    slopes = sum(bool(term.factors) for term in terms)
    if slopes <= _MANY:
        return names.tolist()
    per_column = events(problem) / slopes
    # A factor's contrasts would be shrunk towards whichever level happens to come first.
    shrinkable = np.array(
        [
            bool(term.factors)
            and not any(isinstance(f, Indicators) and len(f.labels) > 1 for f in term.factors)
            for term in terms
        ]
    )
    codes = block_codes(terms, design)
    is_large = shrinkable & (np.bincount(codes)[codes] > _MANY)
    if per_column < _EVENTS_IN_A_BLOCK:
        for k in np.flatnonzero(is_large):
            name = terms[np.argmax(codes == codes[k])].name
            names[k] = f"{SLOPE_SCALE}({design.coordinate_words.get(name, name)})"
    if per_column < _EVENTS_OTHERWISE and (shrinkable & ~is_large).sum() > _MANY:
        names[shrinkable & ~is_large] = f"{SLOPE_SCALE}(common)"
    return names.tolist()


def events(problem: Problem) -> float:
    """What the data are worth, in events of a binary outcome. A measured value is worth two."""
    family = problem.layout.family
    outcome = problem.outcome
    y = outcome.y[0]
    weights = outcome.weights
    if family.outcome == "trials" and outcome.trials is not None:
        return float(min(y @ weights, (outcome.trials - y) @ weights))
    if family.outcome in ("binary", "ordinal", "nominal"):
        minority = weights.sum() - np.bincount(y.astype(int), weights).max()
        return float(minority / len(problem.predictors[0].scales))
    if family.is_discrete:
        return float(np.minimum(np.abs(y), 2) @ weights)
    return float(2 * weights[outcome.censoring != 1].sum() / (1 + outcome.censoring.any()))
