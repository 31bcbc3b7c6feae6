"""Imputing parts and covariates together, from a frame's columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, first_rows, is_constant_within
from multilevelcoda_pymc.columns.typed import typed_frame
from multilevelcoda_pymc.data.frames import (
    clusters,
    column,
    combinations,
    is_missing,
    labelled,
    numbers,
    refuse_rows,
)
from multilevelcoda_pymc.errors import DataError, listing
from multilevelcoda_pymc.imputation.chain import BETWEEN, WARM_UP, Levels, cycles
from multilevelcoda_pymc.imputation.gaps import Gaps
from multilevelcoda_pymc.imputation.outcomes import outcome_columns, survival_features
from multilevelcoda_pymc.imputation.variables import Categorical, Numeric, Parts

MAX_LEVELS = 100
_FEW_VALUES = 6  # Numbers with no more are taken for ordered categories.
_MOST_CODES = 20  # So are this many whole ones, if they have the rows.
_ROWS_PER_CODE = 25
_FEWEST_KNOWN = 3
_ROWS_PER_CURVE = 60  # for each column, from which complete numbers may act through a curve
_AVERAGED = 40  # cycles, for a single imputation


@dataclass(frozen=True)
class Version:
    """One imputation."""

    logs: Array  # of the parts, in the rows that have any
    values: dict[str, Array]  # each covariate's, in every row


@dataclass(frozen=True)
class Start:
    """The parts of the `usable` rows, and their logs as they were first filled."""

    usable: Array
    gaps: Gaps
    logs: Array

    def of(self, rows: Array) -> "Start":
        own = (np.cumsum(self.usable) - 1)[rows[self.usable[rows]]]
        return Start(
            self.usable[rows], replace(self.gaps, values=self.gaps.values[own]), self.logs[own]
        )

    def variable(self, levels: Levels, names: tuple[str, ...]) -> Parts:
        """A cluster's own, if its rows all repeat one composition, as start-stop rows may."""
        seen = (self.gaps.values > 0).sum(0)
        if rare := [name for name, count in zip(names, seen, strict=True) if count < _FEWEST_KNOWN]:
            raise DataError(f"One group of by= has almost no values of {listing(rare)}. Merge it.")
        values = np.full((len(self.usable), len(names)), -1.0)
        values[self.usable] = np.nan_to_num(self.gaps.values, nan=-1)
        depths = (k for k, codes in enumerate(levels.codes) if is_constant_within(values, codes))
        depth = next(depths, None)
        first = self.of(first_rows(levels.units(depth)))
        return Parts(first.gaps, first.usable, first.logs, depth)


@dataclass(frozen=True)
class Roles:
    """The columns of an imputation, other than the parts."""

    covariates: tuple[str, ...]
    outcomes: tuple[str, ...]
    idvars: tuple[str, ...]
    weights: tuple[str, ...]
    strata: tuple[str, ...]
    psu: tuple[str, ...]
    by: tuple[str, ...]

    def columns(self, frame: pd.DataFrame) -> list[str]:
        named = (*self.covariates, *outcome_columns(frame, self.outcomes), *self.idvars)
        names = dict.fromkeys([*named, *self.weights, *self.strata, *self.psu, *self.by])
        return [str(column(frame, name).name) for name in names]

    def groups(self, frame: pd.DataFrame) -> list[Array]:
        """The positions of the rows that are imputed together."""
        for name in self.by:
            remedy = "Impute by a complete column, and list this one in covariates=."
            refuse_rows(frame, is_missing(column(frame, name)), f"{name!r} is missing", remedy)
        codes = combinations((frame[name] for name in self.by), len(frame))
        if codes.max() >= MAX_LEVELS:
            raise DataError(
                f"{listing(self.by)} makes over {MAX_LEVELS} groups. Put it into bands."
            )
        return [np.flatnonzero(codes == k) for k in range(codes.max() + 1)]


def chained(
    frame: pd.DataFrame,
    names: tuple[str, ...],
    start: Start | None,
    roles: Roles,
    wanted: list[str],
    count: int | None,
    rng: np.random.Generator,
) -> Iterator[Version]:
    """`count` imputations, or else one of expected values. `names` are the parts'."""
    groups = roles.groups(frame)
    _check_whole_clusters(frame, roles, wanted)
    models = [
        _JointModel(frame.iloc[rows], start.of(rows) if start else None, names, roles, rng)
        for rows in groups
    ]
    for _ in range(count or 1):
        logs = np.zeros((len(frame), len(names)))
        values: dict[str, Array] = {name: np.zeros(len(frame), object) for name in wanted}
        for rows, model in zip(groups, models, strict=True):
            logs[rows] = model.next_logs() if count else model.expected_logs()
            for name in wanted:
                values[name][rows] = model.values(name)
        yield Version(logs[start.usable] if start else logs, values)


def is_coded(values: Array) -> bool:
    """Whether these known numbers are few enough to take for ordered categories."""
    distinct = np.unique(values)
    may_be_codes = len(distinct) <= min(_MOST_CODES, len(values) / _ROWS_PER_CODE)
    return len(distinct) <= _FEW_VALUES or (may_be_codes and not (distinct % 1).any())


def _check_whole_clusters(frame: pd.DataFrame, roles: Roles, wanted: list[str]) -> None:
    if not (roles.by and roles.idvars):
        return
    people = clusters(frame, roles.idvars).codes.astype(int)
    if is_constant_within(combinations((frame[name] for name in roles.by), len(frame)), people):
        return
    for name in wanted:
        codes = labelled(frame[name]).codes
        if Levels([people], len(frame)).depth_of(np.where(codes < 0, np.nan, codes)) is not None:
            raise DataError(
                f"by= splits each {roles.idvars[-1]}'s rows, which would then get different values "
                f"of {name!r}. Impute by columns that are constant within {roles.idvars[-1]}."
            )


class _JointModel:
    def __init__(
        self,
        frame: pd.DataFrame,
        start: Start | None,
        names: tuple[str, ...],
        roles: Roles,
        rng: np.random.Generator,
    ) -> None:
        """`names` are those of the parts."""
        ids = list(dict.fromkeys([*roles.strata, *roles.psu, *roles.idvars]))
        nested = [clusters(frame, ids[: k + 1]).codes.astype(int) for k in range(len(ids))]
        distinct = {codes.max(): codes for codes in nested}
        self._levels = Levels(list(distinct.values()), len(frame))
        self._rng = rng
        self._parts = start.variable(self._levels, names) if start else None
        skipped = {*names, *ids, *roles.by}
        outcomes = [name for name in outcome_columns(frame, roles.outcomes) if name not in skipped]
        # A variable, and the column's own value for each of its codes.
        self._columns = {
            name: self._of_column(frame, name)
            for name in dict.fromkeys([*roles.covariates, *outcomes])
            if name not in skipped
        }
        derived = list(survival_features(frame, roles.outcomes))
        if self._levels.codes and roles.idvars:  # A person's start-stop rows add up.
            people = self._levels.codes[-1]
            derived += [np.bincount(people, x)[people] for x in derived]
        for name in roles.weights:
            weights = numbers(frame, name)
            logs = np.log(np.where(weights > 0, weights, np.nan))
            logs -= np.nanmean(logs)
            # Sampling may depend on the outcome differently for rows of different weights.
            plain = (self._columns[x][0] for x in outcomes)
            rows = [
                x[self._levels.units(own.depth)]
                for own in plain
                if not own.has_gaps
                for x in own.features()
            ]
            derived += [logs, weights, *(logs * (x - x.mean()) for x in rows)]
        variables = [own for own, _ in self._columns.values()]
        for own in (self._columns[name][0] for name in roles.covariates if name in self._columns):
            has_room = len(own.values) >= _ROWS_PER_CURVE * len(variables)
            if isinstance(own, Numeric) and has_room and not own.has_gaps:
                derived += list(own.curves()[:, self._levels.units(own.depth)])
        variables += [self._numeric(x) for x in derived if np.isfinite(x).any()]
        self._cycles = cycles([*filter(None, [self._parts]), *variables], self._levels, rng)
        self._advance(WARM_UP)

    def next_logs(self) -> Array:
        """Move on to an imputation that is all but independent of the last."""
        self._advance(BETWEEN)
        return self._logs()

    def expected_logs(self) -> Array:
        """Of the parts."""
        return np.mean([self._logs() for _ in islice(self._cycles, _AVERAGED)], axis=0)

    def values(self, name: str) -> Array:
        variable, levels = self._columns[name]
        own = variable.values if levels is None else levels[variable.values]
        return own[self._levels.units(variable.depth)]

    def _logs(self) -> Array:
        if self._parts is None:
            return np.zeros((self._levels.rows, 0))
        return self._parts.logs[self._levels.units(self._parts.depth)]

    def _advance(self, count: int) -> None:
        for _ in range(count):
            next(self._cycles)

    def _numeric(self, values: Array) -> Numeric:
        depth = self._levels.depth_of(values)
        return Numeric(self._levels.per_unit(values, depth), depth, self._rng)

    def _of_column(
        self, frame: pd.DataFrame, name: str
    ) -> tuple[Numeric | Categorical, Array | None]:
        typed = typed_frame(frame, [name], (), ())[name]
        is_text = typed.dtype == "category"
        values = (
            typed.cat.codes.where(typed.notna()).to_numpy(float) if is_text else typed.to_numpy()
        )
        known = np.flatnonzero(~np.isnan(values))
        if len(known) < min(_FEWEST_KNOWN, len(values)):
            raise DataError(
                f"{name!r} is known in {len(known)} rows, too few to impute from. Leave it out."
            )
        distinct, first, codes = np.unique(values[known], return_index=True, return_inverse=True)
        if not is_text and not is_coded(values[known]):
            return self._numeric(values), None
        if len(distinct) > MAX_LEVELS:
            raise DataError(
                f"{name!r} has over {MAX_LEVELS} levels. Convert it to numbers, pass it as idvar=, "
                "or leave it out."
            )
        depth = self._levels.depth_of(values)
        values = np.full(len(values), np.nan)
        values[known] = codes
        units = np.nan_to_num(self._levels.per_unit(values, depth), nan=-1).astype(int)
        is_ordered = not is_text or bool(getattr(frame[name].dtype, "ordered", False))
        levels = frame[name].to_numpy(object)[known[first]]
        return Categorical(units, depth, is_ordered, self._rng), levels
