"""The `Composition`: a frame with its coordinates."""

from dataclasses import dataclass

import pandas as pd

from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import clusters


@dataclass(frozen=True, eq=False, repr=False)
class Composition:
    """A frame with log-ratio coordinates, made by `complr`."""

    data: pd.DataFrame
    coordinates: tuple[Coordinates, ...]

    def __repr__(self) -> str:
        return f"Composition of {len(self.data):,} rows {len(clusters(self.data, []))}"
