"""A figure's panels and the text around them, at the width of a journal's column or page."""

from collections.abc import Iterable, Mapping
from typing import cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.figure import Figure

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.plots.style import FONT, LETTERS_PER_INCH, wrap

COLUMN = 3.5  # inches
PAGE = 7.0
MAX_PANELS = 60
MANY_PANELS = 15  # beyond which parts share a panel, where they can
_LINE = 0.135

type Handles = Mapping[str, Artist | Container]


class Canvas:
    """`count` panels, each `height` inches, in a new figure or at the user's `place`."""

    def __init__(
        self,
        place: Place,
        count: int = 1,
        height: float = 0.0,
        columns: int = 0,
        *,
        sharex: bool = False,
        sharey: bool = False,
        is_wide: bool = False,
    ) -> None:
        if count > MAX_PANELS:
            raise Error(f"That would be {count} panels. Choose some rows first, with .select().")
        self._columns = columns or (2 if count == 4 else min(count, 3 if count < 10 else 4))
        rows = -(-count // self._columns)
        self._is_own = place is None
        if place is None:
            height = height or (
                2.3 if count == 1 else 1.9 if self._columns < 4 else 1.6 if rows < 4 else 1.2
            )
            size = (PAGE if self._columns > 1 or is_wide else COLUMN, rows * height)
            self.figure = plt.figure(figsize=size, dpi=150, layout="constrained")
            self.axes = [self.figure.add_subplot(rows, self._columns, k + 1) for k in range(count)]
        else:
            self.axes = _given(place, count, rows, self._columns)
            self.figure = cast(Figure, self.axes[0].get_figure(root=True))
        for k, ax in enumerate(self.axes):
            ax.tick_params(labelsize=FONT - 1)
            for axis in (ax.xaxis, ax.yaxis):
                axis.get_offset_text().set_fontsize(FONT - 1)
                axis.label.set_fontsize(FONT)
            if "top" in ax.spines:
                ax.spines[["top", "right"]].set_visible(False)
            if k and sharex:
                ax.sharex(self.axes[0])
            if k and sharey:
                ax.sharey(self.axes[0])
                ax.tick_params(labelleft=k % self._columns == 0)

    @property
    def width(self) -> float:
        """Of all the panels, in inches."""
        boxes = [ax.get_position() for ax in self.axes]
        share = 1 if self._is_own else max(b.x1 for b in boxes) - min(b.x0 for b in boxes)
        return share * self.figure.get_figwidth()

    @property
    def panel_width(self) -> float:
        return (self.width - 0.5) / self._columns - 0.3

    def title(self, ax: Axes, text: str, taken: float = 0.0) -> None:
        """`taken` inches of the width go to the rows' names."""
        room = self.panel_width + 0.2 - taken / self._columns
        ax.set_title(wrap(text, LETTERS_PER_INCH * room), fontsize=FONT)

    def grow(self, inches: float) -> None:
        if self._is_own:
            self.figure.set_figheight(self.figure.get_figheight() + inches)

    def finish(
        self,
        x: str = "",
        y: str = "",
        legend: Handles | None = None,
        title: str = "",
        notes: Iterable[str] = (),
    ) -> Figure:
        """Add the axes' labels, a legend with its `title`, and notes below."""
        below = wrap("\n".join(filter(None, [x, *notes])), LETTERS_PER_INCH * self.width)
        rows = -(-len(self.axes) // self._columns)
        lines = max(ax.get_title().count("\n") + 1 for ax in self.axes) - 1
        self.grow(_LINE * (below.count("\n") + 1) + rows * (_LINE * lines + self._foot()))
        if legend:
            self._legend(legend, title)
        if self._is_own:
            beside = wrap(y, LETTERS_PER_INCH * (self.figure.get_figheight() - 0.2))
            if below:
                self.figure.supxlabel(below, fontsize=FONT)
            if beside:
                self.figure.supylabel(beside, fontsize=FONT, multialignment="center")
        else:
            last = self.axes[-1 - (self._columns - 1) // 2]
            inches = self.axes[0].get_position().height * self.figure.get_figheight() * rows
            last.set_xlabel(below or last.get_xlabel())
            self.axes[(rows - 1) // 2 * self._columns].set_ylabel(
                wrap(y, LETTERS_PER_INCH * inches)
            )
        return self.figure

    def _foot(self) -> float:
        """The inches that a panel's own labels take below it, beyond one line."""
        ticks = self.axes[-1].get_xticklabels()
        texts = [tick.get_text().split("\n") for tick in ticks] or [[""]]
        if ticks and ticks[0].get_rotation():
            return max(len(line) for text in texts for line in text) / LETTERS_PER_INCH * 0.8
        return _LINE * (max(map(len, texts)) - 1 + 2 * self.axes[-1].get_xlabel().count("\n"))

    def _legend(self, handles: Handles, title: str) -> None:
        room = LETTERS_PER_INCH * self.width
        entries = [wrap(name, min(room - 8, 40)) for name in handles]
        longest = max(len(line) for entry in entries for line in entry.split("\n"))
        columns = int(np.clip(room // (longest + 6), 1, len(entries))) if self._is_own else 1
        # A label that starts with an underscore would be hidden, so the text is set afterwards.
        legend = (self.figure if self._is_own else self.axes[0]).legend(
            cast(list[Artist], list(handles.values())),
            ["entry"] * len(entries),
            title=wrap(title, room),
            loc="outside upper center" if self._is_own else "best",
            ncols=columns,
            frameon=False,
            fontsize=FONT - 1,
            title_fontsize=FONT - 1,
            columnspacing=1.2,
        )
        for text, entry in zip(legend.get_texts(), entries, strict=True):
            text.set_text(entry)
        tallest = max(entry.count("\n") + 1 for entry in entries)
        self.grow(0.1 + _LINE * (tallest * -(-len(entries) // columns) + bool(title)))


def _given(place: Place, count: int, rows: int, columns: int) -> list[Axes]:
    """One axes is divided among several panels, and becomes the first."""
    axes = list(np.ravel(np.array(place, object)))
    if not all(isinstance(ax, Axes) for ax in axes):
        raise Error("ax must be a matplotlib axes, or several: fig, ax = plt.subplots().")
    if len(axes) == count:
        return axes
    if len(axes) != 1 or (cell := axes[0].get_subplotspec()) is None:
        raise Error(
            f"This plot has {count} panels. Pass ax= that many, or one from plt.subplots()."
        )
    gaps = (
        {} if axes[0].get_figure(root=True).get_layout_engine() else {"wspace": 0.4, "hspace": 0.7}
    )
    grid = cell.subgridspec(rows, columns, **gaps)
    axes[0].set_subplotspec(grid[0])
    return [axes[0], *(axes[0].figure.add_subplot(grid[k]) for k in range(1, count))]
