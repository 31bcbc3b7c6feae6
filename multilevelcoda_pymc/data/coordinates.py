"""How one composition maps to coordinate columns at each level."""

import re
from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array, group_sums
from multilevelcoda_pymc.data.frames import clusters, numbers
from multilevelcoda_pymc.simplex.logratios import contrasts
from multilevelcoda_pymc.simplex.operations import close_logs
from multilevelcoda_pymc.simplex.partitions import basis, pivot_partition


class Coordinates(msgspec.Struct, frozen=True, dict=True):
    """The recipe for one composition's coordinates. It holds no data."""

    name: str  # empty for the only composition
    parts: tuple[str, ...]
    total: float
    transform: str
    sbp: tuple[tuple[int, ...], ...]  # empty for the pivot partition
    center: str
    idvars: tuple[str, ...]
    time: str = ""
    # For `lag(…)` in a formula: the level that lag(ilr) stands for.
    lag_means: str = ""
    base: str = ""  # for a change, the name of the composition that it starts from
    weights: tuple[tuple[float, ...], ...] = ()  # a user's own contrasts, (parts, coordinates)
    has_zeros: bool = False  # in some rows, which then have no coordinates

    @property
    def prefix(self) -> str:
        return f"{self.name}_" if self.name else ""

    @property
    def total_column(self) -> str:
        """The formula name of the rows' sums before closure."""
        return f"{self.prefix}raw_total"

    @property
    def partition(self) -> Array:
        return np.array(self.sbp) if self.sbp else pivot_partition(len(self.parts))

    @cached_property
    def contrasts(self) -> Array:
        """From log parts to coordinates: (parts, coordinates)."""
        if self.transform == "ilr":
            return basis(self.partition)
        return (
            np.array(self.weights) if self.weights else contrasts(self.transform, len(self.parts))
        )

    @cached_property
    def to_logs(self) -> Array:
        """Of the same shape: back from coordinates to centred log parts."""
        return (
            self.contrasts if self.transform == "ilr" else np.linalg.pinv(self.contrasts, 1e-10).T
        )

    @cached_property
    def axes(self) -> Array:
        """Orthonormal contrasts."""
        return self.contrasts if self.transform == "ilr" else np.linalg.qr(self.contrasts)[0]

    @cached_property
    def log_volume(self) -> float:
        """What a log-density of these coordinates lacks of that of the ilr."""
        return float(np.linalg.slogdet(self.axes.T @ self.contrasts)[1])

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels whose coordinates add up to the aggregate ones, outermost first."""
        if len(self.idvars) > 1:
            return (*(f"between_{idvar}" for idvar in self.idvars), "within")
        return ("between", "within") if self.idvars else ()

    def keyword(self, level: str, number: int | str = "") -> str:
        """'bilr' for a level's coordinates, or 'bilr2' for one of them."""
        letter = "" if level == "aggregate" else level[0]
        suffix = level.removeprefix("between") if letter == "b" else ""
        if not self.lag_means:
            return f"{self.prefix}{letter}{self.transform}{number}{suffix}"
        if self.lag_means == "within":
            letter = {"within": "", "aggregate": "whole_"}.get(level, letter)
        return f"lag({self.name.removesuffix('lag')}{letter}{self.transform}{number}{suffix})"

    def columns(self, level: str) -> tuple[str, ...]:
        count = len(self.parts) - (self.transform != "clr")
        return tuple(self.keyword(level, k + 1) for k in range(count))

    def keywords(self) -> dict[str, tuple[str, ...]]:
        """The words that stand for a level's coordinates in formulas."""
        return {self.keyword(level): self.columns(level) for level in ("aggregate", *self.levels)}

    def raw_totals(self, frame: pd.DataFrame) -> Array:
        """Each row's sum before closure."""
        return np.sum([numbers(frame, part) for part in self.parts], axis=0)

    def closed(self, frame: pd.DataFrame) -> Array:
        """The parts, closed to the total: (rows, parts)."""
        values = np.array([numbers(frame, part) for part in self.parts])
        return (self.total * values / values.sum(0)).T

    def add_raw_totals(self, frame: pd.DataFrame) -> None:
        """Give a frame of our own the column that formulas know them by, unless it has one."""
        if self.total_column not in frame:
            frame[self.total_column] = self.raw_totals(frame)

    def is_shift_of(self, other: "Coordinates") -> bool:
        """Whether this is `other` on an earlier or later day, with the same cluster means."""
        suffix = self.name.removeprefix(other.prefix)
        shifted = tuple(f"{part}_{suffix}" for part in other.parts)
        return bool(re.fullmatch(r"(lag|lead)\d*", suffix)) and self.parts == shifted

    def shifted(self, suffix: str) -> "Coordinates":
        """The same parts on another day, such as 'lag1'."""
        parts = tuple(f"{part}_{suffix}" for part in self.parts)
        return replace(self, name=f"{self.prefix}{suffix}", parts=parts)

    def forward(self, parts: Array) -> Array:
        """NaN for a row with a zero."""
        return _logs(parts) @ self.contrasts

    def inverse(self, coordinates: Array) -> Array:
        return close_logs(coordinates @ self.to_logs.T, self.total)

    def read(self, frame: pd.DataFrame, level: str) -> Array:
        """A level's coordinates, (rows, coordinates)."""
        return frame[list(self.columns(level))].to_numpy(dtype=float)

    def read_means(self, frame: pd.DataFrame) -> list[Array]:
        """For each id column, the mean coordinates that the frame's columns add up to."""
        return list(np.cumsum([self.read(frame, level) for level in self.levels[:-1]], axis=0))

    def cluster_means(
        self, frame: pd.DataFrame, parts: Array, depths: int | None = None
    ) -> list[Array]:
        """For each id column, the coordinates of the mean composition of every row's cluster."""
        valid = ~np.isnan(parts).any(1)
        arithmetic = self.center == "arithmetic"
        values = parts / parts.sum(1, keepdims=True) if arithmetic else _logs(parts)
        means = []
        for depth in range(1, len(self.idvars[:depths]) + 1):
            ids = clusters(frame, self.idvars[:depth])
            codes = ids.codes[valid]
            count = len(ids.categories)
            sizes = np.bincount(codes, minlength=count)
            mean = group_sums(values[valid].T, codes, count) / np.where(sizes > 0, sizes, np.nan)
            means.append(((_logs(mean) if arithmetic else mean).T @ self.contrasts)[ids.codes])
        return means

    def split(self, aggregate: Array, means: list[Array]) -> dict[str, Array]:
        """Every coordinate column: each level is its mean less the mean one level up."""
        steps = zip([0.0, *means], [*means, aggregate], strict=True)
        values = [aggregate, *(inner - outer for outer, inner in steps)]
        return {
            name: block[..., k]
            for level, block in zip(("aggregate", *self.levels), values, strict=False)
            for k, name in enumerate(self.columns(level))
        }


def _logs(parts: Array) -> Array:
    return np.log(np.where(parts > 0, parts, np.nan))


def keywords(recipes: Sequence[Coordinates]) -> dict[str, tuple[str, ...]]:
    """The words that stand for several coordinates. Nested levels' `bilr` covers them all."""
    words: dict[str, tuple[str, ...]] = {}
    for recipe in recipes:
        words |= recipe.keywords()
        if between := [name for level in recipe.levels[:-1] for name in recipe.columns(level)]:
            words[recipe.keyword("between")] = tuple(between)
    return words


def coordinate_words(recipes: Sequence[Coordinates]) -> dict[str, str]:
    """Each coordinate column's own level's keyword: 'bilr' for 'bilr2'."""
    pairs = (pair for recipe in recipes for pair in recipe.keywords().items())
    return {name: word for word, names in pairs for name in names}
