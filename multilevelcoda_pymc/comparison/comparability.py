"""Whether models' likelihoods can be set against each other."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.surface import checked_fit
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.series import Autoregression


def outcome_signature(m: Fit) -> list[float]:
    """A few numbers that agree only for likelihoods of the same data, on the same measure."""
    return np.sum([_signature(own) for own in checked_fit(m).outcomes], axis=0).tolist()


def check_same_task(fits: Sequence[Fit], by_cluster: bool) -> None:
    equations = [equation for m in fits for equation in m.design.equations]
    kinds = [any(own.has(kind) for own in equations) for kind in (Autoregression, FirstRows)]
    if (
        all(kinds)
        and not by_cluster
        and not all(any(e.has(FirstRows) for e in m.design.equations) for m in fits)
    ):
        raise Error(
            "With ar, a row is predicted from the days on both sides, and with a lagged outcome "
            "only from the day before, so their scores cannot be compared. Compare each with a "
            "model that has neither."
        )


def _signature(m: Fit) -> list[float]:
    response = m.equation.response
    outcome = m.encoded.outcome
    y = outcome.y[np.argsort([str(node) for node in response.values])]
    if response.categories:  # Categories coded 1 to 5 are the same events as the counts.
        numeric = pd.to_numeric(pd.Index(response.categories), errors="coerce")
        y = y if numeric.isna().any() else numeric.to_numpy(float)[y.astype(int)]
    family = m.equation.family
    is_atom = np.isin(y, family.atoms) | family.is_discrete | bool(outcome.rounding)
    # The chance of counts is not that of their shares.
    trials = y.sum(0) if family.is_counted else 0
    if response.composition:
        y = np.nan_to_num(y / np.nansum(y, axis=0))
    if outcome.entry is not None:
        y = y + np.pi * outcome.entry
    probe = np.random.default_rng(0).random(y.shape)
    pieces = (y, outcome.weights, outcome.censoring, is_atom, trials)
    return [float((probe * x).sum()) for x in pieces]


def check_comparable(signatures: Mapping[str, Sequence[float]]) -> None:
    """Refuse models whose likelihoods cannot be set against each other."""
    for (first, a), (second, b) in pairwise(signatures.items()):
        if not np.allclose(a[:-2], b[:-2], rtol=1e-11, atol=0):
            raise Error(
                f"{first!r} and {second!r} were not fitted to the same outcome values and weights. "
                "Drop incomplete rows before fitting both, and use a family (lognormal) instead "
                "of transforming the outcome."
            )
        if not np.allclose(a[-2:], b[-2:], rtol=1e-11, atol=0):
            raise Error(
                f"One of {first!r} and {second!r} gives probabilities and the other densities, "
                "which cannot be compared. Use predictive checks."
            )


def single_fit(m: Fit) -> Fit:
    """Refuse a pooled fit, whose draws belong to several data sets."""
    if checked_fit(m).imputations > 1:
        raise Error("A pooled fit has no one likelihood. Evaluate each fit in m.each_imputation.")
    return m
