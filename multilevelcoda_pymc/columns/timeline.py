"""The order of a model's rows in time, and the columns that `lag(…)` takes from earlier ones."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import numeric
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import numbers
from multilevelcoda_pymc.data.occasions import Neighbours, series_codes, shifted_rows
from multilevelcoda_pymc.formula.syntax import Node, lag_name


class LaggedOutcome(msgspec.Struct, frozen=True):
    column: str
    value: Node  # on the scale where it is normal


class Timeline(msgspec.Struct, frozen=True, omit_defaults=True):
    """An outcome's lag is zero where there is none, and a column of 0 and 1 says where that is."""

    time: str
    ids: tuple[str, ...]  # of a series
    covariates: tuple[str, ...] = ()  # those that are lagged
    outcomes: tuple[LaggedOutcome, ...] = ()
    modelled: tuple[str, ...] = ()  # the names of lagged compositions that are outcomes
    counts_days: bool = False  # whether the time of day is ignored, as lags need

    @property
    def column(self) -> str:
        """Of the times as numbers."""
        return f"time({self.time})"

    def neighbours(self, frame: pd.DataFrame, known: Array | None = None) -> Neighbours:
        return Neighbours.of(series_codes(frame, self.ids), frame[self.column].to_numpy(), known)

    def sources(self, recipes: Sequence[Coordinates]) -> list[str]:
        """The columns that lags are made from."""
        lagged = [source for _, source in lagged_compositions(recipes)]
        coordinates = [name for r in lagged for names in r.keywords().values() for name in names]
        return [*self.covariates, *(outcome.column for outcome in self.outcomes), *coordinates]

    def gates(self, recipes: Sequence[Coordinates]) -> dict[str, str]:
        """For each lag of an outcome, the column that says whether there is one."""
        names = {lag_name(own.column): gate(own.column) for own in self.outcomes}
        for recipe, source in lagged_compositions(recipes):
            if recipe.name in self.modelled:
                names |= dict.fromkeys(recipe.columns("within"), gate(source.keyword("aggregate")))
        return names

    def with_lags(self, frame: pd.DataFrame, recipes: Sequence[Coordinates]) -> pd.DataFrame:
        """Of two rows at one time, the later one is the next day's past."""
        codes = series_codes(frame, self.ids)
        times = frame[self.column].to_numpy()

        def earlier(values: Array) -> Array:
            rows = shifted_rows(codes, times, 1, ~np.isnan(values[:, 0]))
            return np.where(rows[:, None] >= 0, values[rows], np.nan)

        added: dict[str, object] = {}
        for name in self.covariates:
            rows = shifted_rows(codes, times, 1, frame[name].notna().to_numpy())
            added[lag_name(name)] = frame[name].reset_index(drop=True).reindex(rows).array
        for outcome in self.outcomes:
            values = numeric(outcome.value, {outcome.column: numbers(frame, outcome.column)})
            values = np.where(np.isfinite(values), values, np.nan)
            means = pd.Series(values).groupby(codes).transform("mean").fillna(0).to_numpy()
            deviations = earlier(values[:, None])[:, 0] - means
            added[observed_mean(outcome.column)] = means
            added[gate(outcome.column)] = 1.0 - np.isnan(deviations)
            added[lag_name(outcome.column)] = np.nan_to_num(deviations)
        for recipe, source in lagged_compositions(recipes):
            values = earlier(source.read(frame, "aggregate"))
            means = source.read_means(frame)
            if recipe.name in self.modelled:
                added[gate(source.keyword("aggregate"))] = 1.0 - np.isnan(values[:, 0])
                values = np.where(np.isnan(values), means[-1], values)
            added |= recipe.split(values, means)
        return frame.assign(**added)


def gate(outcome: str) -> str:
    return f"has {lag_name(outcome)}"


def observed_mean(outcome: str) -> str:
    """The column that stands in for a series' latent mean."""
    return f"mean({outcome})"


def lagged_compositions(recipes: Sequence[Coordinates]) -> list[tuple[Coordinates, Coordinates]]:
    """Those that a formula's `lag(…)` made, each with its source."""
    return [(r, own) for r in recipes if r.lag_means for own in recipes if r.is_shift_of(own)]
