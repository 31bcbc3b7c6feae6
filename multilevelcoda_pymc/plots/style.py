"""What all figures share: panels, colours and labels."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, cast

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from multilevelcoda_pymc.errors import Error

MAX_PANELS = 60
MANY_PANELS = 15  # beyond which parts share a panel, where they can
CURVE_POINTS = 4  # from which values along a number are joined up
_MOST_UNEQUAL = 4
_LETTERS_PER_INCH = 12
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v")


def colour(k: int) -> str:
    return _COLOURS[k % len(_COLOURS)]


type Sharing = bool | Literal["row", "col"]


def dashes(k: int) -> str:
    """Line styles and markers repeat the colours' message in black and white."""
    return _DASHES[(k + k // len(_COLOURS)) % len(_DASHES)]


def marker(k: int) -> str:
    return _MARKERS[k % len(_MARKERS)]


def panels(
    rows: int,
    columns: int,
    width: float,
    height: float,
    margin: float = 1.0,
    sharex: Sharing = False,
    sharey: Sharing = False,
) -> tuple[Figure, np.ndarray]:
    """A grid of axes, each about `width` by `height` inches."""
    if rows * columns > MAX_PANELS:
        raise Error(f"That would be {rows * columns} panels. Plot fewer values at a time.")
    size = (columns * width + margin, rows * height + 0.6)
    figure, axes = plt.subplots(
        rows,
        columns,
        figsize=size,
        squeeze=False,
        layout="constrained",
        sharex=sharex,
        sharey=sharey,
    )
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    return figure, axes


def wrapped(
    count: int,
    width: float = 2.7,
    height: float = 2.4,
    sharex: Sharing = False,
    sharey: Sharing = False,
) -> tuple[Figure, list[Axes]]:
    """`count` axes in rows of up to three, or two by two for four."""
    columns = 2 if count == 4 else min(count, 3)
    size = (4.2, 3.0) if count == 1 else (width, height)
    figure, axes = panels(
        int(np.ceil(count / columns)), columns, *size, sharex=sharex, sharey=sharey
    )
    for ax in axes.flat[count:]:
        ax.remove()
    return figure, list(axes.flat[:count])


def comparable(summary: pd.DataFrame) -> bool:
    """Whether levels can share an axis without flattening the smaller one's intervals."""
    reach = summary.groupby("level").agg({"lower": "min", "upper": "max"})
    widths = reach["upper"] - reach["lower"]
    return not widths.max() > _MOST_UNEQUAL * widths.min()


def label_estimates(figure: Figure, quantity: str, ci_prob: float) -> None:
    """On the vertical axis, in lines that fit the figure's height."""
    lines = textwrap.wrap(quantity, int(_LETTERS_PER_INCH * figure.get_figheight()))
    text = "\n".join([*lines, f"({100 * ci_prob:g}% interval)"])
    figure.supylabel(text, fontsize=10, multialignment="center")


def make_room_for_legend(figure: Figure, entries: Iterable[str]) -> None:
    longest = max(map(len, entries), default=0)
    figure.set_figwidth(figure.get_figwidth() + 0.4 + longest / _LETTERS_PER_INCH)


def legend(figure: Figure, handles: Mapping[str, Artist | Container], title: str = "") -> None:
    figure.legend(
        cast(list[Artist], list(handles.values())),
        list(handles),
        title=title,
        loc="outside right center",
        frameon=False,
        fontsize=9,
        alignment="left",
    )


def ribbon(ax: Axes, x: ArrayLike, estimates: pd.DataFrame, series: int) -> Artist:
    """A curve of the `mean`, between `lower` and `upper`. Returns a legend handle."""
    mean, lower, upper = estimates[["mean", "lower", "upper"]].to_numpy().T
    ax.fill_between(x, lower, upper, color=colour(series), alpha=0.18, linewidth=0)
    return ax.plot(x, mean, color=colour(series), linestyle=dashes(series))[0]


def reference_line(draw: Callable[..., Artist], value: float | None) -> None:
    """`draw` is an axis's axhline or axvline."""
    if value is not None:
        draw(value, color="0.35", linewidth=0.7, zorder=0)


def mark_unsupported(
    ax: Axes, x: ArrayLike, y: ArrayLike, outside: pd.Series, series: int, size: float
) -> None:
    """Hollow circles over the estimates of moves that leave the data."""
    if outside.any():
        points = (np.asarray(values)[outside.to_numpy()] for values in (x, y))
        ax.plot(*points, "o", color=colour(series), markerfacecolor="white", markersize=size)


class Names:
    """Turns values into the text shown, with the user's replacements."""

    def __init__(self, labels: Mapping[str, str] | None = None) -> None:
        self._labels: dict[object, str] = dict((labels or {}).items())

    def __call__(self, value: object) -> str:
        text = (
            f"{value:.4g}"
            if isinstance(value, float) and not value.is_integer()
            else str(value).removesuffix(".0")
        )
        return _literal(self._labels.get(value, self._labels.get(text, text)))

    def level(self, level: str) -> str:
        kind, _, idvar = level.partition("_")
        return (
            self(level) if level in self._labels else f"{kind.capitalize()} {self(idvar)}".strip()
        )

    def setting(self, name: str, value: object) -> str:
        """A key of a result, as a panel's title or a legend's entry."""
        if name == "level":
            return self.level(str(value))
        if name in ("to_part", "from_part"):
            return f"{'More' if name == 'to_part' else 'Less'} {self(value)}"
        plain = ("part", "outcome", "term", "move", "contrast", "predictor", "parameter")
        return self(value) if name in plain else f"{self(name)} = {self(value)}"

    def sentence(self, text: str) -> str:
        for old, new in self._labels.items():
            text = re.sub(
                rf"(?<!\w){re.escape(str(old))}(?!\w)", str(new).replace("\\", r"\\"), text
            )
        return _literal(text)


def _literal(text: str) -> str:
    return str(text).replace("$", r"\$")  # A pair of dollars would be read as mathematics.
