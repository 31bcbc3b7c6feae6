"""The `Composition`: a frame with its coordinates."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.data import describe
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.data.outliers import find_outliers
from multilevelcoda_pymc.data.parts import shortened
from multilevelcoda_pymc.data.totals import rows_off_total
from multilevelcoda_pymc.errors import Error, check_choice, listing
from multilevelcoda_pymc.progress import shown_if_slow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Corners = Sequence[str | Sequence[str]] | Mapping[str, str | Sequence[str]] | None


@dataclass(frozen=True, eq=False, repr=False)
class Composition:
    """Made by `complr`. `data` is the user's frame, in pandas, plus the coordinates.

    Where there are several compositions, methods take `composition=` to pick one.
    """

    data: pd.DataFrame
    coordinates: tuple[Coordinates, ...]

    @property
    def parts(self) -> tuple[str, ...]:
        return self.recipe().parts

    @property
    def total(self) -> float:
        return self.recipe().total

    @property
    def sbp(self) -> pd.DataFrame:
        """The partition: a row per coordinate, a column per part."""
        recipe = self.recipe()
        return pd.DataFrame(recipe.partition, columns=list(recipe.parts)).rename(
            lambda k: f"{recipe.prefix}ilr{k + 1}"
        )

    def recipe(self, composition: str | None = None) -> Coordinates:
        """The named composition, or else the only or unnamed one."""
        named = {recipe.name: recipe for recipe in self.coordinates}
        if composition is None and len(named) == 1:
            return self.coordinates[0]
        if (composition or "") not in named:
            raise Error(f"Pick one of {listing(named)}, with composition= or .recipe(name).")
        return named[composition or ""]

    def amalgamate(
        self, groups: Mapping[str, Sequence[str]], composition: str | None = None
    ) -> "Composition":
        """A coarser composition, in which each group of parts is added up to a new one.

        The new part stands where the first of its group did. The partition becomes the pivot one.

        Parameters
        ----------
        groups
            Each new part's name, with the parts that it adds up.
        composition
            Which one, if there are several.

        Returns
        -------
        Composition

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_composition().amalgamate({"active": ["MVPA", "LPA"]}).parts
        ('TST', 'WAKE', 'active', 'SB')
        """
        return attached("Composition.amalgamate")(self, groups, composition)

    def subset(
        self, parts: Sequence[str], total: float | None = None, composition: str | None = None
    ) -> "Composition":
        """The subcomposition of these parts, with the pivot partition.

        Parameters
        ----------
        parts
            Those to keep.
        total
            By default what they add up to on average, so that deltas keep their unit. Shares of 1
            or 100 stay so.
        composition
            Which one, if there are several.

        Returns
        -------
        Composition

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_composition().subset(["MVPA", "LPA", "SB"], total=100).total
        100.0
        """
        return attached("Composition.subset")(self, parts, total, composition)

    def raw_total(self, composition: str | None = None) -> pd.Series:
        """Each row's sum before closure, such as wear time. Formulas can use `raw_total`.

        Parameters
        ----------
        composition
            Which one, if there are several.

        Returns
        -------
        pandas.Series
            With the data's index.

        Examples
        --------
        >>> import pandas as pd
        >>> import multilevelcoda_pymc as mc
        >>> days = pd.DataFrame({"sit": [600, 500], "move": [260, 300]})
        >>> mc.complr(days, ["sit", "move"], total=840).raw_total().tolist()
        [860.0, 800.0]
        """
        recipe = self.recipe(composition)
        return pd.Series(recipe.raw_totals(self.data), self.data.index, name=recipe.total_column)

    def mean(
        self, by: str | None = None, composition: str | None = None
    ) -> pd.Series | pd.DataFrame:
        """The geometric mean of the clusters' compositions, or a row of them per group.

        With true zeros it is the arithmetic mean.

        Parameters
        ----------
        by
            A column whose groups each get a mean.
        composition
            Which one, if there are several.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Amounts that add up to the total.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_composition().mean().round().to_dict()
        {'TST': 425.0, 'WAKE': 55.0, 'MVPA': 52.0, 'LPA': 313.0, 'SB': 595.0}
        """
        recipe = self.recipe(composition)
        means = {
            group: describe.mean(rows, recipe)
            for group, rows in describe.row_groups(self.data, recipe, by)
        }
        return pd.DataFrame(means).T.rename_axis(by) if by else next(iter(means.values()))

    def variation(self, level: str = "aggregate", composition: str | None = None) -> pd.DataFrame:
        """The variance of every pair's log-ratio: over all rows, between clusters, or within.

        Parameters
        ----------
        level
            "aggregate", "between" or "within".
        composition
            Which one, if there are several.

        Returns
        -------
        pandas.DataFrame
            Parts by parts. A value near zero means that the two move together.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_composition().variation("within").loc["TST", "SB"].round(2).item()
        0.03
        """
        recipe = self.recipe(composition)
        describe.refuse_zeros(recipe)
        check_choice("level", level, ("aggregate", *recipe.levels))
        return describe.variation(describe.complete_rows(self.data, recipe), recipe, level)

    def summary(
        self, by: str | None = None, composition: str | None = None
    ) -> describe.Description:
        """Counts, means, variation, ICCs, the means' reliability and raw totals, by any group.

        Parameters
        ----------
        by
            A column whose groups are each described.
        composition
            Which one, if there are several.

        Returns
        -------
        Description
            It prints its tables, each of which is also an attribute, and `export` takes it.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_composition().summary().reliability.shape
        (1, 6)
        """
        return describe.description(self.data, self.recipe(composition), by)

    @shown_if_slow("Finding outliers")
    def outliers(self, quantile: float = 0.975, composition: str | None = None) -> pd.DataFrame:
        """Robust Mahalanobis distances of clusters and rows, flagged beyond a quantile.

        Parameters
        ----------
        quantile
            The share of clean data that stays unflagged.
        composition
            Which one, if there are several.

        Returns
        -------
        pandas.DataFrame
            A line for each cluster and each row, with the flag in `outlier`.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> list(mc.datasets.example_composition().outliers())
        ['level', 'ID', 'row', 'distance', 'cutoff', 'outlier']
        """
        recipe = self.recipe(composition)
        describe.refuse_zeros(recipe)
        return find_outliers(describe.complete_rows(self.data, recipe), recipe, quantile)

    def plot(
        self,
        kind: str = "ternary",
        parts: Corners = None,
        by: str | None = None,
        composition: str | None = None,
        labels: Mapping[str, str] | None = None,
        *,
        ax: Place = None,
    ) -> "Figure":
        """A picture of the compositions.

        Parameters
        ----------
        kind
            A "ternary" plot, geometric-mean "bars", a "variation" heat map or an "outliers" Q–Q
            plot.
        parts
            The ternary plot's corners: three parts, lists of parts to add, or a dict of named sums.
        by
            A column that splits the first two kinds.
        composition
            Which one, if there are several.
        labels
            New names for parts, levels and columns.
        ax
            Axes to draw in: one for each panel, or one to divide among them.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_composition().plot("bars", by="Female").savefig("bars.pdf")
        """
        return attached("Composition.plot")(self, kind, parts, by, composition, labels, ax)

    def __repr__(self) -> str:
        idvars = self.coordinates[0].idvars
        counts = [
            f"{len(clusters(self.data, idvars[: k + 1]).categories):,} {name}"
            for k, name in enumerate(idvars)
        ]
        lines = [
            f"Composition of {len(self.data):,} rows"
            + (f" in {', '.join(counts)} clusters" if counts else "")
        ]
        for recipe in self.coordinates:
            spans = [
                f"{names[0]} to {names[-1]}" if names[1:] else names[0]
                for names in recipe.keywords().values()
            ]
            off = rows_off_total(recipe.raw_totals(self.data), recipe.total)
            closed = f"; {off:,} rows were over 1% from it" if off else ""
            lines += [
                f"Parts: {shortened(recipe.parts)} (total {recipe.total:g}{closed})",
                f"Coordinates: {', '.join(spans)}",
            ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
