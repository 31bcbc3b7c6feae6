"""`partition_r2`: each predictor's share of the marginal R², by hierarchical partitioning."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import comb
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from multilevelcoda_pymc.analysis.r2 import LinkVariances, chosen_method
from multilevelcoda_pymc.analysis.subsets import Subsets, subset_values
from multilevelcoda_pymc.arrays import Array, Seed, generator
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.errors import Error, check_count, nearest
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.surface import checked_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Up to this many predictors every subset is evaluated; beyond, orderings are sampled.
MAX_EXACT = 12
MAX_EXACT_WITH_REFITS = 8


@dataclass(eq=False, repr=False)
class R2Partition(Estimates):
    """The draws are each predictor's individual R². They add up to the marginal R²."""

    subsets: Array | None = field(default=None)  # (2^K, draws), if all were evaluated

    def commonality(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """The R² that belongs to exactly each set of predictors. It can be negative."""
        if self.subsets is None:
            raise Error(
                "Orderings were sampled, so there is no such table. Merge predictors with groups=."
            )
        names = self.keys["predictor"].tolist()
        fractions = (self.subsets[-1] - self.subsets[::-1]).reshape(*[2] * len(names), -1)
        for axis in range(len(names)):  # Möbius inversion, one predictor at a time.
            fractions = np.diff(fractions, axis=axis, prepend=0)
        sets = [
            ", ".join(n for k, n in enumerate(names) if mask >> k & 1)
            for mask in range(1, 2 ** len(names))
        ]
        values = fractions.reshape(len(self.subsets), -1)[1:]
        percent = {"percent": 100 * values.mean(1) / self.subsets[-1].mean()}
        return Estimates(
            pd.DataFrame({"predictors": sets}), values, self.chains, "R²", extra=percent
        ).summary(ci_prob)

    def plot(self, ci_prob: float = 0.95, labels: Mapping[str, str] | None = None) -> "Figure":
        """A bar per predictor with its interval, and the unique part marked."""
        from multilevelcoda_pymc.plots.importance import plot_partition

        return plot_partition(self, ci_prob, labels)


def partition_r2(
    m: Fit,
    groups: Mapping[str, Sequence[str]] | None = None,
    method: str | None = None,
    *,
    orderings: int | None = None,
    random_seed: Seed = 0,
) -> R2Partition:
    """Split the marginal R² among the predictors, as glmm.hp does, with posterior intervals.

    A predictor's `individual` R² is its gain averaged over all orders of entry; `unique` is its
    gain when entered last, and `shared` the rest. These are posterior means for a Gaussian
    model, and otherwise come from refits at the mode; `mean` is always the posterior mean.

    Parameters
    ----------
    groups
        Named sets of terms that enter together. Other terms, whole factors and whole blocks of
        coordinates each count as one predictor.
    method
        As in `r2`.
    orderings
        Sample this many orders of entry, and add their Monte Carlo `error`. This is automatic above
        12 predictors, or 8 for families other than the Gaussian.
    """
    method = chosen_method(checked_fit(m), method)
    if method == "response" or m.layout.family.is_vector:
        raise Error(
            "partition_r2 needs one gaussian, lognormal, bernoulli, binomial, cumulative, "
            "poisson, negativebinomial or gamma outcome, with its usual link and one formula."
        )
    players, draws = _players(m, groups or {}), m.arrays()
    size, with_refits = len(players), method != "residual"
    value = cache(
        subset_values(m, draws, LinkVariances(m, method), list(players.values()), with_refits)
    )
    everyone, extra, table = 2**size - 1, {}, None
    if orderings is None and size <= (MAX_EXACT_WITH_REFITS if with_refits else MAX_EXACT):
        table = np.array([value(mask) for mask in range(everyone + 1)])
        individual = _shapley_weights(size) @ table
    else:
        count = orderings or (20 if with_refits else 200)
        check_count("orderings", count, 4, 10_000)
        individual, extra["error"] = _sampled(
            value if with_refits else value.__wrapped__, size, count // 2, generator(random_seed)
        )
    unique = np.array([(value(everyone) - value(everyone ^ 1 << k))[-1] for k in range(size)])
    point = individual[:, -1]
    extra = {
        "unique": unique,
        "shared": point - unique,
        "individual": point,
        "percent": 100 * point / point.sum(),
    } | extra
    keys, subsets = (
        pd.DataFrame({"predictor": list(players)}),
        None if table is None else table[:, :-1],
    )
    return R2Partition(keys, individual[:, :-1], draws.chains, "Individual R²", 0.0, extra, subsets)


def _players(m: Fit, groups: Mapping[str, Sequence[str]]) -> dict[str, set[str]]:
    """Each predictor's terms."""
    design = m.layout.design
    keyword = {
        c: word
        for recipe in design.compositions
        for word, names in recipe.keywords().items()
        for c in names
    }
    players: dict[str, set[str]] = {}
    for term in (*design.predictors[0].terms, *design.predictors[0].smooths):
        if term.factors:
            name = re.sub(r"[\w.]+", lambda word: keyword.get(word[0], word[0]), term.name)
            players.setdefault(name, set()).add(term.name)
    if not players or not design.predictors[0].has_intercept:
        raise Error("Partitioning needs an intercept and at least one fixed predictor. Add them.")
    if not isinstance(groups, Mapping):
        raise Error("Name each group of terms: groups={'climate': ['rain', 'temperature']}.")
    merged: dict[str, set[str]] = {}
    for name, members in groups.items():
        for member in column_names(members, "groups") or ("",):
            if member not in players:
                raise Error(
                    f"{member!r} in group {name!r} is not a predictor, or is in two groups. "
                    f"{nearest(member, players)}"
                )
            merged.setdefault(name, set()).update(players.pop(member))
    if clash := set(merged) & set(players):
        raise Error(f"The group {clash.pop()!r} has the name of another predictor. Rename it.")
    return merged | players


def _shapley_weights(size: int) -> Array:
    """(predictors, subsets): individual R² = weights @ the subsets' R²."""
    inside = np.arange(2**size) >> np.arange(size)[:, None] & 1
    by_count = np.array([1 / (size * comb(size - 1, k)) for k in range(size)])
    return (2 * inside - 1) * by_count[inside.sum(0) - inside]


def _sampled(
    value: Subsets, size: int, pairs: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Average gains over random orders, each also reversed; and the error of their means."""
    total, means = np.zeros((size, len(value(0)))), []
    for _ in range(pairs):
        order, gains = rng.permutation(size), np.zeros(total.shape)
        for direction in (order, order[::-1]):
            masks = np.cumsum([0, *(1 << int(k) for k in direction)], dtype=object)
            gains[direction] += np.diff([value(mask) for mask in masks], axis=0) / 2
        total += gains
        means.append(gains[:, -1])
    return total / pairs, np.std(means, axis=0, ddof=1) / np.sqrt(pairs)
