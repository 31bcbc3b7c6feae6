"""What all figures share: colours, marks and labels.

Series differ by their dashes, markers or hatching too, so they can be told apart in grey.
"""

import textwrap
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import Locator, MaxNLocator, NullLocator, StrMethodFormatter
from numpy.typing import ArrayLike

from multilevelcoda_pymc.labels import Labels

FONT = 8  # points
LETTERS_PER_INCH = 15
CURVE_POINTS = 4  # from which values along a number are joined up
_MOST_UNEQUAL = 4
_NAME_WIDTH = 24  # letters
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----")


class Names(Labels):
    def _shown(self, text: str) -> str:
        return text.replace("$", r"\$")  # A pair of dollars would be read as mathematics.


def colour(k: int) -> str:
    return _COLOURS[k % len(_COLOURS)]


def dashes(k: int) -> str:
    return _DASHES[(k + k // len(_COLOURS)) % len(_DASHES)]


def marker(k: int) -> str:
    return _MARKERS[k % len(_MARKERS)]


def hatch(k: int) -> str:
    return _HATCHES[k % len(_HATCHES)]


def wrap(text: str, letters: float = _NAME_WIDTH) -> str:
    width = max(int(letters), 8)
    return "\n".join(textwrap.fill(x, width) for x in text.split("\n"))


def row_height(names: Sequence[str]) -> float:
    """In inches, for rows with these wrapped names."""
    return 0.06 + 0.125 * max(name.count("\n") + 1 for name in names)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """From the top down."""
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)


def name_columns(ax: Axes, names: Sequence[str], inches: float) -> None:
    """Upright if they fit this width, and otherwise turned."""
    room = inches * LETTERS_PER_INCH / len(names)
    if max(len(word) for name in names for word in name.split() or [""]) < room - 1:
        ax.set_xticks(range(len(names)), [wrap(name, room - 1) for name in names])
    else:
        lines = 2 if room > 4.5 else 1
        shown = [wrap(name, max(_NAME_WIDTH, 1.3 * len(name) / lines)) for name in names]
        ax.set_xticks(range(len(names)), shown, rotation=90)


def comparable(summaries: Sequence[pd.DataFrame]) -> bool:
    """Whether panels can share an axis without flattening the smallest one's intervals."""
    widths = [own["upper"].max() - own["lower"].min() for own in summaries]
    return not max(widths) > _MOST_UNEQUAL * min(widths)


def ribbon(ax: Axes, x: ArrayLike, estimates: pd.DataFrame, series: int) -> Artist:
    """A curve of the `mean`, between `lower` and `upper`. Returns a legend handle."""
    mean, lower, upper = estimates[["mean", "lower", "upper"]].to_numpy().T
    ax.fill_between(x, lower, upper, color=colour(series), alpha=0.18, linewidth=0)
    return ax.plot(x, mean, color=colour(series), linestyle=dashes(series), linewidth=1.3)[0]


def reference_line(draw: Callable[..., Artist], value: float | None) -> None:
    """`draw` is an axis's axhline or axvline."""
    if value is not None:
        draw(value, color="0.35", linewidth=0.7, zorder=0)


def effect_axis(ax: Axes, which: str, null: float | None) -> None:
    """Mark no effect on the "x" or "y" axis. Ratios get a log scale."""
    axis: Axis = getattr(ax, f"{which}axis")
    reference_line(ax.axvline if which == "x" else ax.axhline, null)
    if null == 1:
        getattr(ax, f"set_{which}scale")("log")
        axis.set(major_locator=RatioTicks(), minor_locator=NullLocator())
        axis.set_major_formatter(StrMethodFormatter("{x:.5g}"))
    else:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


class RatioTicks(Locator):
    """Round numbers on a log scale, however narrow its range."""

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        return self.tick_values(*self.axis.get_view_interval())

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        if vmax < 4 * vmin:
            return MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(vmin, vmax)
        powers = 10.0 ** np.arange(np.floor(np.log10(vmin)), np.ceil(np.log10(vmax)) + 1)
        if vmax < 60 * vmin:
            return np.outer(powers, [1, 2, 5]).ravel().tolist()
        return powers[np.log10(powers).round() % (1 + len(powers) // 6) == 0].tolist()
