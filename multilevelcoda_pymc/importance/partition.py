"""`partition_r2`: each predictor's share of the marginal R², by hierarchical partitioning."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from math import comb
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, Seed, generator
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.data.coordinates import coordinate_words
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.errors import Error, check_count, nearest
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.importance.r2 import Variances, chosen_method
from multilevelcoda_pymc.importance.subsets import Subsets
from multilevelcoda_pymc.prediction.estimates import Estimates, pooled
from multilevelcoda_pymc.prediction.surface import checked_fit
from multilevelcoda_pymc.progress import progress
from multilevelcoda_pymc.terms.factors import Factor
from multilevelcoda_pymc.terms.levels import Level
from multilevelcoda_pymc.terms.shares import Shares

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Up to this many predictors every subset is evaluated; beyond, orderings are sampled.
MAX_EXACT = 12
MAX_EXACT_IF_NOT_NORMAL = 8  # whose refits take far longer


@dataclass(eq=False, repr=False)
class R2Partition(Estimates):
    """The draws are each predictor's individual R². They add up to the marginal R²."""

    subsets: Array | None = field(default=None)  # (2^K, draws), if all were evaluated

    def commonality(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """The R² that belongs to exactly each set of predictors. It can be negative.

        Parameters
        ----------
        ci_prob
            The probability within the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each set.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> len(mc.partition_r2(mc.datasets.example_fit()).commonality())
        7
        """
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

    def plot(
        self,
        ci_prob: float = 0.95,
        labels: Mapping[str, str] | None = None,
        *,
        kind: str = "bars",
        ax: Place = None,
    ) -> "Figure":
        """A bar per predictor with its interval, and the unique part marked.

        Parameters
        ----------
        ci_prob
            The probability within the intervals.
        labels
            New names for parts, levels and columns.
        kind
            "percent" gives them out of 100, and "venn" the `commonality` of 2 to 4 predictors.
        ax
            Axes to draw in: one for each panel, or one to divide among them.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.partition_r2(mc.datasets.example_fit()).plot(kind="venn").savefig("r2.pdf")
        """
        return attached("R2Partition.plot")(self, ci_prob, labels, kind, ax)


def partition_r2(
    m: Fit,
    groups: Mapping[str, Sequence[str]] | None = None,
    method: str | None = None,
    *,
    classes: bool = False,
    adjusted: bool = False,
    orderings: int | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> R2Partition:
    """Split the marginal R² among the predictors, as glmm.hp does, with posterior intervals.

    A predictor's `individual` R² is its gain averaged over all orders of entry; `unique` is its
    gain when entered last, and `shared` the rest. Every subset of the predictors is refitted, and
    the results are scaled to add up to the marginal R² that `r2` gives.

    Parameters
    ----------
    m
        A fit.
    groups
        Named sets of terms that enter together. Other terms, whole factors and whole blocks of
        coordinates each count as one predictor.
    method
        As in `r2`.
    classes
        Count each class of `shares(...)` as a predictor. A subset then merges the classes that it
        lacks into one. No class has a `unique` part, since the others' shares give it away.
    adjusted
        For a plain linear model: split the adjusted R², as glmm.hp does for `lm`.
    orderings
        Sample this many orders of entry, and add their Monte Carlo `error`. This is automatic above
        12 predictors, or 8 for families other than the Gaussian.
    random_seed
        Makes the result reproducible.
    progressbar
        Whether to show progress.

    Returns
    -------
    R2Partition

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.partition_r2(mc.datasets.example_fit()).summary()["predictor"].tolist()
    ['bilr', 'wilr', 'Female']
    """
    method = chosen_method(checked_fit(m), method)
    if m.each_imputation:
        each = partial(
            partition_r2,
            classes=classes,
            adjusted=adjusted,
            orderings=orderings,
            random_seed=random_seed,
            progressbar=progressbar,
        )
        return _pooled([each(own, groups, method) for own in m.each_imputation])
    variances = Variances(m, method)
    players = _players(variances, groups or {}, classes)
    size = len(players)
    is_normal = method == "residual"
    if orderings is None and size > (MAX_EXACT if is_normal else MAX_EXACT_IF_NOT_NORMAL):
        orderings = 200 if is_normal else 20
    if orderings is not None:
        check_count("orderings", orderings, 4, 10_000)
    everyone = 2**size - 1
    table = None
    errors = {}
    with progress(progressbar, delay=1) as shown:
        shown.stage("Refitting subsets", min(everyone, (orderings or everyone) * size))
        values = Subsets(variances, list(players.values()), shown, adjusted)
        if orderings is None:
            table = values(range(everyone + 1))
            individual = _shapley_weights(size) @ table
        else:
            rng = generator(random_seed)
            individual, errors["error"] = _sampled(values, size, orderings // 2, rng)
        whole, *others = values([everyone, *(everyone ^ 1 << k for k in range(size))]).mean(1)
    unique = whole - np.array(others)
    point = individual.mean(1)
    extra = {
        "unique": unique,
        "shared": point - unique,
        "individual": point,
        "percent": 100 * point / point.sum(),
    }
    keys = pd.DataFrame({"predictor": list(players)})
    chains = m.idata["posterior"].sizes["chain"]
    quantity = "Individual adjusted R²" if adjusted else "Individual R²"
    return R2Partition(keys, individual, chains, quantity, 0.0, extra | errors, table)


def _pooled(results: Sequence[R2Partition]) -> R2Partition:
    whole = pooled(results)
    individual = whole.extra["individual"]
    tables = [own.subsets for own in results if own.subsets is not None]
    return replace(
        whole,
        extra=whole.extra | {"percent": 100 * individual / individual.sum()},
        subsets=np.hstack(tables) if tables else None,
    )


def _players(
    variances: Variances, groups: Mapping[str, Sequence[str]], classes: bool
) -> dict[str, set[str]]:
    """Each predictor's terms, in any formula that moves the expected outcome."""
    m = variances.m
    keyword = coordinate_words(m.design.compositions)
    players: dict[str, set[str]] = {}
    terms = [term for own in variances.predictors for term in own.predictor.products]
    split = [t for t in terms if classes and len(t.factors) == 1 and _is_of_shares(t.factors[0])]
    if classes and not split:
        raise Error("classes= splits a shares(...) term, and the model has none. Drop it.")
    for term in terms:
        if term in split:
            players |= {label: {label} for label in term.labels}
        elif term.factors:
            name = re.sub(r"[\w.]+", lambda word: keyword.get(word[0], word[0]), term.name)
            players.setdefault(name, set()).add(term.name)
    if not players or not m.equation.main.linear.has_intercept:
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


def _is_of_shares(factor: Factor) -> bool:
    return isinstance(factor.whole if isinstance(factor, Level) else factor, Shares)


def _shapley_weights(size: int) -> Array:
    """(predictors, subsets): individual R² = weights @ the subsets' R²."""
    inside = np.arange(2**size) >> np.arange(size)[:, None] & 1
    by_count = np.array([1 / (size * comb(size - 1, k)) for k in range(size)])
    return (2 * inside - 1) * by_count[inside.sum(0) - inside]


def _sampled(
    values: Subsets, size: int, pairs: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Average gains over random orders, each also reversed; and the error of their means."""
    total = np.zeros(())
    means = []
    for _ in range(pairs):
        order = rng.permutation(size)
        gains = np.zeros(())
        for direction in (order, order[::-1]):
            masks = list(accumulate((1 << int(k) for k in direction), initial=0))
            gains = gains + np.diff(values(masks), axis=0)[np.argsort(direction)] / 2
        total = total + gains
        means.append(gains.mean(1))
    return total / pairs, np.std(means, axis=0, ddof=1) / np.sqrt(pairs)
