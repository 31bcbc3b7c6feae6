"""Posterior draws of a table of quantities: what every analysis returns."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.attached import attached
from multilevelcoda_pymc.errors import Error, listing
from multilevelcoda_pymc.fitting.summary import describe
from multilevelcoda_pymc.model.variables import SAMPLE
from multilevelcoda_pymc.prediction.interval_text import interval_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_VALUES = 500_000_000  # 4 GB
_RESERVED = {*SAMPLE, "mean", "sd", "lower", "upper", "feasible", "supported"}


@dataclass(eq=False, repr=False)
class Estimates:
    """Each row of `keys` names a quantity, and the same row of `values` holds its draws."""

    keys: pd.DataFrame
    values: Array  # (quantities, draws)
    chains: int
    quantity: str  # what the numbers are, for axes and captions
    null: float | None = 0.0  # the value that means no effect
    extra: dict[str, Array] = field(default_factory=dict)  # further columns of the summary
    # What the key `time` measures, if it is a time to an event and not one of the user's columns.
    time_name: str = field(default="", kw_only=True)

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """A tidy frame with the posterior `mean`, `sd`, and equal-tailed `lower` and `upper`."""
        parts = list(
            threaded(lambda rows: describe(self.values[rows], ci_prob), blocks(*self.values.shape))
        )
        statistics = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self.keys.assign(**self.extra, **statistics)

    def table(
        self,
        ci_prob: float = 0.95,
        digits: int | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """A row of "estimate [lower, upper]" per quantity, starred if it excludes no effect."""
        text = interval_text(self.summary(ci_prob), self.null, digits)
        table = self.keys.join(text.rename(self.quantity)).set_index(list(self.keys))
        return table.rename(index=dict(labels or {}))

    @cached_property
    def draws(self) -> xr.DataArray:
        """The draws, with a dimension per key; NaN where a combination does not exist."""
        factorised = {str(name): pd.factorize(values) for name, values in self.keys.items()}
        shape = [len(labels) for _, labels in factorised.values()]
        check_size(int(np.prod(shape)) * self.values.shape[1], "Ask for fewer values at a time.")
        dense = np.full((self.values.shape[1], *shape), np.nan)
        dense[(slice(None), *(codes for codes, _ in factorised.values()))] = self.values.T
        coords = {name: np.asarray(labels) for name, (_, labels) in factorised.items()}
        return labelled_draws(dense, self.chains, coords)

    def plot(self, ci_prob: float = 0.95, labels: Mapping[str, str] | None = None) -> "Figure":
        """A forest plot. `labels` renames parts, levels or the outcome."""
        return attached("Estimates.plot")(self, ci_prob, labels)

    def __repr__(self) -> str:
        table = self.summary().to_string(index=False, max_rows=50, float_format="{:.4g}".format)
        return f"{self._caption()}\n{table}"

    def _repr_html_(self) -> str:
        table = self.summary().to_html(index=False, max_rows=50, float_format="{:.4g}".format)
        return f"<p>{html.escape(self._caption())}</p>{table}"

    def _caption(self) -> str:
        return f"{self.quantity} (posterior means and 95% intervals)"


def labelled_draws(values: Array, chains: int, coords: Mapping[str, ArrayLike]) -> xr.DataArray:
    """(draws, …) as a labelled (chain, draw, …) array."""
    shaped = values.reshape(chains, -1, *values.shape[1:])
    sample = {"chain": np.arange(chains), "draw": np.arange(shaped.shape[1])}
    return xr.DataArray(shaped, {**sample, **coords}, (*SAMPLE, *coords))


def crossed(*tables: pd.DataFrame | Mapping[str, Iterable[object]]) -> pd.DataFrame:
    """Every combination of the tables' rows, the last varying fastest. Empty tables are skipped."""
    frames = [frame for frame in map(pd.DataFrame, tables) if frame.size]
    names = [name for frame in frames for name in frame.columns]
    if clashes := {name for name in names if names.count(name) > 1 or name in _RESERVED}:
        raise Error(f"The result has a column of its own named {listing(clashes)}. Rename yours.")
    positions = np.indices([len(frame) for frame in frames]).reshape(len(frames), -1)
    picked = [
        f.iloc[rows].reset_index(drop=True) for f, rows in zip(frames, positions, strict=True)
    ]
    return pd.concat(picked, axis=1)


def pooled[R: Estimates](results: Sequence[R]) -> R:
    """The imputations' results as one, with the means of their further columns."""
    first = results[0]
    return replace(
        first,
        values=np.hstack([own.values for own in results]),
        chains=first.chains * len(results),
        extra={name: np.mean([own.extra[name] for own in results], axis=0) for name in first.extra},
    )


def same_keys(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The keys that every imputation's result must have."""
    if not all(table.equals(tables[0]) for table in tables):
        raise Error("Some imputations lack one of these subgroups. Merge it with another.")
    return tables[0]


def check_size(values: int, remedy: str) -> None:
    """Refuse to hold more draws than a laptop can."""
    if values > MAX_VALUES:
        raise Error(f"Holding these draws would take {8 * values / 1e9:,.0f} GB. {remedy}")
