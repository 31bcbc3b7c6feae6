"""Posterior draws of a table of quantities: what every analysis returns."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.errors import Error, check_choice, listing, nearest
from multilevelcoda_pymc.fitting.summary import Rope, describe, evidence
from multilevelcoda_pymc.io.rounding import captioned, rounded
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.model.variables import SAMPLE
from multilevelcoda_pymc.prediction.differences import contrasted_rows
from multilevelcoda_pymc.prediction.interval_text import interval_text, notes_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_VALUES = 500_000_000  # 4 GB
_SHARES = ("feasible", "supported")
_TESTS = ("chi_square", "df", "p", "probability")  # further columns that tables show
_RESERVED = {*SAMPLE, "mean", "sd", "lower", "upper", *_SHARES}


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
    by: tuple[str, ...] = field(default=(), kw_only=True)  # the keys that contrasts take first

    def summary(self, ci_prob: float = 0.95, rope: Rope = None) -> pd.DataFrame:
        """A tidy frame with a row per quantity.

        Parameters
        ----------
        ci_prob
            The probability within the equal-tailed interval.
        rope
            The ends of a region of practical equivalence, such as (-0.1, 0.1).

        Returns
        -------
        pandas.DataFrame
            The keys, then `mean`, `sd`, `lower` and `upper`. With `rope`, also `pd`, the
            probability of the likelier direction, and `in_rope`, that of lying within the region.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> list(mc.pivot_coord(mc.datasets.example_fit()).summary(rope=(-0.1, 0.1)))
        ['level', 'part', 'mean', 'sd', 'lower', 'upper', 'pd', 'in_rope']
        """

        def described(rows: slice) -> dict[str, Array]:
            values = self.values[rows]
            return describe(values, ci_prob) | evidence(values, self.null or 0.0, rope)

        parts = list(threaded(described, blocks(*self.values.shape)))
        statistics = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self.keys.assign(**self.extra, **statistics)

    def table(
        self, ci_prob: float = 0.95, digits: int | None = None, labels: GivenLabels = None
    ) -> pd.DataFrame:
        """A row of "estimate [lower, upper]" per quantity, starred if it excludes no effect.

        Parameters
        ----------
        ci_prob
            The probability within the interval.
        digits
            Decimals. By default those that the precision supports.
        labels
            New names for parts, levels and columns.

        Returns
        -------
        pandas.DataFrame
            Of text. Its `attrs` hold the title and notes that `export` prints.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.r2(mc.datasets.example_fit()).table().shape
        (2, 1)
        """
        summary = self.summary(ci_prob)
        text = interval_text(summary, self.null, digits).to_frame(self.quantity)
        tests = rounded(summary[[name for name in _TESTS if name in self.extra]])
        table = text.join(tests).set_index([self.keys[key] for key in self.keys])
        return captioned(table, self.quantity, notes_for(table, ci_prob, [self.null]), labels)

    def select(self, **values: object) -> Self:
        """Only some of the rows.

        Parameters
        ----------
        **values
            For any of the key columns, a value or a list of values to keep.

        Returns
        -------
        Estimates
            Of the same kind.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> moves = mc.substitution(mc.datasets.example_fit(), 10)
        >>> len(moves.select(to_part="MVPA", level="within").summary())
        4
        """
        kept = np.ones(len(self.keys), bool)
        for name, given in values.items():
            check_choice("The column", name, list(self.keys))
            known = self.keys[name].map(label)
            wanted = [label(x) for x in np.ravel(np.array(given, object))]
            for value in set(wanted) - set(known):
                raise Error(f"The result has no {name} {value!r}. {nearest(value, known.unique())}")
            kept &= known.isin(wanted).to_numpy()
        if not kept.any():
            raise Error("The result has no row with all of those values. Ask for fewer.")
        return self.taken(np.flatnonzero(kept))

    def taken(self, rows: Array) -> Self:
        is_all = np.array_equal(rows, np.arange(len(self.keys)))  # The draws may be gigabytes.
        return replace(
            self,
            keys=self.keys.iloc[rows].reset_index(drop=True),
            values=self.values if is_all else self.values[rows],
            extra={name: values[rows] for name, values in self.extra.items()},
        )

    def contrasts(
        self, variable: str | None = None, reference: object = None, contrast: str | None = None
    ) -> "Estimates":
        """Compare the values of one column draw by draw, with the others held at each of theirs.

        Called twice, it gives a difference in differences.

        Parameters
        ----------
        variable
            Any key column, such as "level". By default the first that has several values.
        reference
            The value to compare the others with. By default each is compared with each earlier one.
        contrast
            "difference" or "ratio". Ratios are by default compared by their ratio.

        Returns
        -------
        Estimates
            With a column `contrast`, such as "within - between", in place of `variable`.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> pivots = mc.pivot_coord(mc.datasets.example_fit())
        >>> pivots.contrasts("level").summary()["contrast"][0]
        'within - between'
        """
        contrast = contrast or ("ratio" if self.null == 1 else "difference")
        check_choice("contrast", contrast, ("difference", "ratio"))
        varying = (key for key in self.keys if key != "contrast" and self.keys[key].nunique() > 1)
        name = variable or next(iter((*self.by, *varying, *self.keys)))
        if name not in list(self.keys):
            raise Error(
                f"The result has no column {name!r} to contrast. {nearest(name, self.keys)}"
            )
        is_ratio = contrast == "ratio"
        keys, earlier, later = contrasted_rows(self.keys, name, reference, "/" if is_ratio else "-")
        check_size(len(keys) * self.values.shape[1], "Pass a reference value.")
        subject, values = self._compared(is_ratio)
        if is_ratio and (values < 0).any():
            raise Error(
                "These estimates can be negative, so their ratio means nothing. Drop contrast=."
            )
        joint = "and" if "contrast" in self.keys and " by " in subject else "by"
        return Estimates(
            keys,
            (np.divide if is_ratio else np.subtract)(values[later], values[earlier]),
            self.chains,
            f"{'Ratio of' if is_ratio else 'Difference in'} {subject} {joint} {name}",
            float(is_ratio),
            self._shared_extra(earlier, later),
            by=tuple(other for other in self.by if other != name),
            time_name="" if name == "time" else self.time_name,
        )

    def _compared(self, is_ratio: bool) -> tuple[str, Array]:
        """What a contrast is of, in words and as draws."""
        first, rest = self.quantity[0], self.quantity[1:]
        return (first if rest.startswith("²") else first.lower()) + rest, self.values

    def _shared_extra(self, earlier: Array, later: Array) -> dict[str, Array]:
        """Notes stay, and a contrast is as feasible as the less feasible of its two."""
        return {
            name: np.minimum(x[earlier], x[later]) if name in _SHARES else x[later]
            for name, x in self.extra.items()
            if name in _SHARES or x.dtype.kind == "U"
        }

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

    def plot(
        self, ci_prob: float = 0.95, labels: GivenLabels = None, *, ax: Place = None
    ) -> "Figure":
        """A forest plot, or curves for a result over time. Ratios have a log axis.

        Parameters
        ----------
        ci_prob
            The probability within the intervals.
        labels
            New names for parts, levels and the outcome.
        ax
            Axes to draw in: one for each panel, or one to divide among them.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.pivot_coord(mc.datasets.example_fit()).plot().savefig("pivots.pdf")
        """
        return attached("Estimates.plot")(self, ci_prob, labels, ax)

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
