"""What a report is made of."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from multilevelcoda_pymc.io.rounding import TITLE
from multilevelcoda_pymc.labels import Labels


@dataclass(frozen=True)
class Exhibit:
    """A numbered table or figure."""

    caption: str
    content: pd.DataFrame | Figure

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Exhibit":
        return cls(table.attrs[TITLE], table)


@dataclass(frozen=True)
class Finding:
    """Sentences for the top of the page, with the user's labels already in them."""

    text: str


type Item = str | Exhibit | Finding
type Items = Iterator[Item]


@dataclass(frozen=True)
class Wording:
    """The user's names for things, and the units of outcomes."""

    labels: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def names(self) -> Labels:
        return Labels(self.labels)
