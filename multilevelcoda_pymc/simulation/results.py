"""What a simulation study found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.labels import GivenLabels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """`fits` has a line per replication, and `estimates` one per replication and quantity."""

    designs: pd.DataFrame
    fits: pd.DataFrame  # design, replication, failed, problem
    estimates: pd.DataFrame  # design, replication, quantity, truth, mean, lower, upper

    def summary(self) -> pd.DataFrame:
        """Per design and quantity: bias, coverage, interval width and power, each with its `_se`.

        Power is the share of intervals that exclude zero. Fits that failed a convergence check are
        included, and counted in `unconverged`; those that gave no result are counted in `failed`.
        """
        e = self.estimates
        measures = pd.DataFrame(
            {
                "bias": e["mean"] - e["truth"],
                "coverage": (e["lower"] <= e["truth"]) & (e["truth"] <= e["upper"]),
                "width": e["upper"] - e["lower"],
                "power": (e["lower"] > 0) | (e["upper"] < 0),
            }
        ).astype(float)
        groups = measures.assign(truth=e["truth"]).groupby([e["design"], e["quantity"]], sort=False)
        table = groups[["truth"]].mean()
        for name in measures:
            table[name] = groups[name].mean()
            table[f"{name}_se"] = groups[name].sem()
        troubles = self.fits.assign(unconverged=(self.fits["problem"] != "") & ~self.fits["failed"])
        counts = troubles.groupby("design")[["failed", "unconverged"]].sum()
        table = table.assign(replications=groups.size()).reset_index("quantity")
        return self.designs.join(table).join(counts).reset_index(drop=True)

    def plot(
        self,
        quantities: str | Sequence[str] | None = None,
        measure: str = "power",
        *,
        labels: GivenLabels = None,
        ax: Place = None,
    ) -> "Figure":
        """Curves of "power", "coverage", "bias" or "width" along the grid's first setting."""
        return attached("Study.plot")(self, quantities, measure, labels, ax)

    def __repr__(self) -> str:
        return self.summary().to_string(index=False, max_rows=40, float_format="{:.3g}".format)

    def _repr_html_(self) -> str:
        return self.summary().to_html(index=False, max_rows=40, float_format="{:.3g}".format)
