"""Which parts are zero or missing together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import first_rows
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.data.frames import Frame, as_pandas, column_names, combinations
from multilevelcoda_pymc.data.parts import read_parts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class ZeroPatterns:
    """Made by `zero_patterns`."""

    parts: tuple[str, ...]
    _table: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """A line per pattern, commonest first: each part's state, then `rows` and `percent`.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> import pandas as pd
        >>> import multilevelcoda_pymc as mc
        >>> days = pd.DataFrame({"sit": [600, 500], "run": [0, 0]})
        >>> mc.zero_patterns(days, ["sit", "run"]).summary()
                sit   run  rows  percent
        0  observed  zero     2    100.0
        """
        return self._table.copy()

    def plot(self, labels: Mapping[str, str] | None = None, *, ax: Place = None) -> "Figure":
        """The commonest patterns beside their counts.

        Parameters
        ----------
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
        >>> people = mc.datasets.load("cohort")
        >>> mc.zero_patterns(people, ["SB", "LPA", "MVPA"]).plot().savefig("zeros.pdf")
        """
        return attached("ZeroPatterns.plot")(self, labels, ax)

    def __repr__(self) -> str:
        return self._table.to_string(index=False, max_rows=40, float_format="{:.1f}".format)

    def _repr_html_(self) -> str:
        return self._table.to_html(index=False, max_rows=40, float_format="{:.1f}".format)


def zero_patterns(data: Frame, parts: Sequence[str]) -> ZeroPatterns:
    """Count the rows with each combination of observed, zero and missing parts.

    Parameters
    ----------
    data, parts
        A frame, and its part columns.

    Returns
    -------
    ZeroPatterns
        With `.summary()` and `.plot()`.

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> days = pd.DataFrame({"sit": [600, 500, 700], "run": [0, 30, 0]})
    >>> mc.zero_patterns(days, ["sit", "run"]).summary()["rows"].tolist()
    [2, 1]
    """
    names = column_names(parts, "parts")
    values = read_parts(as_pandas(data), names)
    states = (values == 0) + 2 * np.isnan(values)
    codes = combinations(states.T, len(states))
    counts = np.bincount(codes)
    order = np.argsort(-counts, kind="stable")
    cells = np.array(["observed", "zero", "missing"])[states[first_rows(codes)[order]]]
    sizes = pd.DataFrame({"rows": counts[order], "percent": 100 * counts[order] / len(codes)})
    return ZeroPatterns(names, pd.concat([pd.DataFrame(cells, columns=list(names)), sizes], axis=1))
