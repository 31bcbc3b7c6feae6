"""`table_one`: who the sample are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, group_sums
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import (
    Frame,
    Names,
    as_pandas,
    clusters,
    column,
    column_names,
    labelled,
    numbers,
    refuse_rows,
)
from multilevelcoda_pymc.errors import DataError
from multilevelcoda_pymc.io.rounding import captioned, number
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.simplex.operations import close_logs

_MOST_LEVELS = 50
_MOST_GROUPS = 20

type _Cells = Iterator[tuple[tuple[str, str], str]]


def table_one(
    data: Composition | Frame,
    columns: Names = None,
    by: str | None = None,
    *,
    weights: str | None = None,
    idvar: Names = None,
    median: Names = None,
    labels: GivenLabels = None,
) -> pd.DataFrame:
    """Describe the sample: mean (SD) of numbers, n (%) of categories, and the mean composition.

    Each cluster counts once, however many rows it has. A number that varies within clusters is
    described by its cluster means.

    Parameters
    ----------
    data
        A `Composition`, whose parts are described too, or a frame.
    columns
        Those to describe. Numbers with only two values count as categories.
    by
        A column whose groups each get a column of the table.
    weights
        The column of survey weights. Means and percentages are weighted, and counts are not.
    idvar
        The cluster column. By default the composition's.
    median
        Those of the columns to give as median [quartiles].
    labels
        New names for columns, levels and parts. A number's level is named like "Female = 1".

    Returns
    -------
    pandas.DataFrame
        Of text. Its `attrs` hold the title and notes that `export` prints.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> comp = mc.datasets.example_composition()
    >>> list(mc.table_one(comp, ["Age", "Stress"], by="Female"))
    ['Overall', 'Female = 0', 'Female = 1']
    """
    recipes = (
        [own for own in data.coordinates if not own.lag_means]
        if isinstance(data, Composition)
        else []
    )
    frame = as_pandas(data.data if isinstance(data, Composition) else data)
    ids = column_names(idvar, "idvar") or (recipes[0].idvars if recipes else ())
    medians = column_names(median, "median")
    names = list(dict.fromkeys([*column_names(columns, "columns"), *medians]))
    sizes = np.ones(len(frame)) if weights is None else numbers(frame, weights)
    refuse_rows(
        frame, ~(sizes >= 0), f"The weight {weights!r} is negative or missing", "Correct it."
    )
    variables = [_Variable.of(frame, name, name in medians) for name in names]
    codes = clusters(frame, ids).codes.astype(int) if ids else np.arange(len(frame))
    found = {}
    for title, rows in _groups(frame, by):
        sample = _Sample(rows, pd.factorize(codes[rows])[0], sizes[rows])
        found[title] = {(f"{ids[-1]} clusters" if ids else "n", ""): f"{sample.codes.max() + 1:,}"}
        found[title] |= {("Rows", ""): f"{len(rows):,}"} if ids else {}
        for variable in variables:
            found[title] |= variable.cells(sample)
        for recipe in recipes:
            found[title] |= _composition(frame.iloc[rows], recipe, sample)
    index = pd.MultiIndex.from_tuples(list(found["Overall"]), names=["characteristic", ""])
    table = pd.DataFrame(
        {title: [own.get(row, "") for row in index] for title, own in found.items()}, index
    )
    notes = [f"Each level of {ids[-1]} counts once."] if ids else []
    if any(not own.is_per_cluster(codes) for own in variables if own.levels):
        notes.append(
            "For a category that varies within it, n counts rows and % averages its shares."
        )
    notes += [f"Means and percentages are weighted by {weights}; counts are not."] * bool(weights)
    return captioned(table, "Characteristics of the sample", notes, labels)


@dataclass(frozen=True)
class _Sample:
    rows: Array
    codes: Array  # of their clusters
    weights: Array

    def shares(self, is_known: Array) -> Array:
        """Row weights under which each cluster's known rows add up to its own weight."""
        return (
            self.weights * is_known / np.maximum(np.bincount(self.codes, is_known), 1)[self.codes]
        )


@dataclass(frozen=True)
class _Variable:
    name: str
    values: Array  # numbers, or codes of the levels; NaN for gaps
    levels: Sequence[str]
    is_skewed: bool

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str, is_skewed: bool) -> "_Variable":
        values = column(frame, name)
        if is_skewed or (values.dtype.kind in "iuf" and values.nunique() > 2):
            return cls(name, numbers(frame, name), (), is_skewed)
        levels = labelled(values, sort=True)
        if len(levels.categories) > _MOST_LEVELS:
            raise DataError(
                f"{name!r} has over {_MOST_LEVELS} categories. Merge some, or leave it out."
            )
        codes = np.where(levels.codes < 0, np.nan, levels.codes)
        return cls(name, codes, [_level(frame, name, x) for x in levels.categories], False)

    def is_per_cluster(self, codes: Array) -> bool:
        return bool((pd.Series(self.values).groupby(codes).nunique() <= 1).all())

    def cells(self, sample: _Sample) -> _Cells:
        values = self.values[sample.rows]
        shares = sample.shares(~np.isnan(values))
        if shares.any() and self.levels:
            is_whole = (pd.Series(values).groupby(sample.codes).nunique() <= 1).all()
            for k, level in enumerate(self.levels):
                count = (
                    len(np.unique(sample.codes[values == k])) if is_whole else (values == k).sum()
                )
                yield (
                    (f"{self.name}, n (%)", level),
                    f"{count:,} ({100 * shares[values == k].sum() / shares.sum():.1f})",
                )
        elif shares.any():
            yield self._measured(np.nan_to_num(values), shares, sample.codes)
        if lacking := int((np.bincount(sample.codes, ~np.isnan(values)) == 0).sum()):
            yield (self._heading, "Missing"), f"{lacking:,}"

    @property
    def _heading(self) -> str:
        kind = "n (%)" if self.levels else "median [quartiles]" if self.is_skewed else "mean (SD)"
        return f"{self.name}, {kind}"

    def _measured(self, values: Array, shares: Array, codes: Array) -> tuple[tuple[str, str], str]:
        weights = np.bincount(codes, shares)
        means = np.bincount(codes, shares * values)[weights > 0] / weights[weights > 0]
        weights = weights[weights > 0]
        digits = int(np.clip(1 - np.floor(np.log10(np.nanstd(self.values) / 2 or 1)), 0, 12))
        if self.is_skewed:
            order = np.argsort(means)
            places = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
            middle, low, high = (
                number(x, digits) for x in np.interp([0.5, 0.25, 0.75], places, means[order])
            )
            return (self._heading, ""), f"{middle} [{low}, {high}]"
        mean = np.average(means, weights=weights)
        count = len(means)
        spread = (
            np.sqrt(np.average((means - mean) ** 2, weights=weights) * count / (count - 1))
            if count > 1
            else np.nan
        )
        return (self._heading, ""), f"{number(mean, digits)} ({number(spread, digits) or '–'})"


def _groups(frame: pd.DataFrame, by: str | None) -> Iterator[tuple[str, Array]]:
    yield "Overall", np.arange(len(frame))
    if by is None:
        return
    groups = labelled(column(frame, by), sort=True)
    if len(groups.categories) > _MOST_GROUPS:
        raise DataError(f"{by!r} has over {_MOST_GROUPS} values. Bin it first, with pandas.cut.")
    for k, level in enumerate(groups.categories):
        yield _level(frame, by, level), np.flatnonzero(groups.codes == k)
    if (groups.codes < 0).any():
        yield f"{by} missing", np.flatnonzero(groups.codes < 0)


def _level(frame: pd.DataFrame, name: str, level: str) -> str:
    """With its column's name, if it would say nothing alone."""
    is_plain = frame[name].dtype.kind in "biuf" or level == "Overall"
    return f"{name} = {level}" if is_plain else level


def _composition(rows: pd.DataFrame, recipe: Coordinates, sample: _Sample) -> _Cells:
    """The mean over clusters of each one's own mean in these rows."""
    closed = recipe.closed(rows)
    shares = sample.shares(~np.isnan(closed).any(1))
    if not shares.any():
        return
    is_logged = recipe.center != "arithmetic" and not recipe.has_zeros
    values = np.nan_to_num(np.log(closed) if is_logged else closed)
    weights = np.bincount(sample.codes, shares)
    means = (
        group_sums(values.T * shares, sample.codes, len(weights))[:, weights > 0]
        / weights[weights > 0]
    )
    if recipe.has_zeros:
        centre = np.average(means, 1, weights[weights > 0])
    else:
        centre = close_logs(
            np.average(means if is_logged else np.log(means), 1, weights[weights > 0]), recipe.total
        )
    kind = "arithmetic" if recipe.has_zeros else "geometric"
    heading = f"{recipe.name or 'Composition'}, {kind} mean of {recipe.total:g}"
    digits = int(np.clip(4 - np.floor(np.log10(recipe.total)), 0, 4))
    for part, amount in zip(recipe.parts, centre, strict=True):
        yield (heading, part), number(amount, digits)
