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

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> truth = {"wilr": [0.5], "sd": 1, "sigma": 1}
        >>> design = {"mean": {"sleep": 8, "wake": 16}, "between": 0.02, "within": 0.04}
        >>> design |= {"grid": {"clusters": [20, 80]}, "replications": 2}
        >>> study = mc.simulation_study("y ~ wilr + (1|ID)", truth, **design)
        >>> {"bias", "coverage", "power"} <= set(study.summary())
        True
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
        """Curves along the grid's first setting.

        Parameters
        ----------
        quantities
            Names in the summary's column `quantity`.
        measure
            "power", "coverage", "bias" or "width".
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
        >>> truth = {"wilr": [0.5], "sd": 1, "sigma": 1}
        >>> design = {"mean": {"sleep": 8, "wake": 16}, "between": 0.02, "within": 0.04}
        >>> design |= {"grid": {"clusters": [20, 80]}, "replications": 2}
        >>> study = mc.simulation_study("y ~ wilr + (1|ID)", truth, **design)
        >>> study.plot("wilr1").savefig("power.pdf")
        """
        return attached("Study.plot")(self, quantities, measure, labels, ax)

    def __repr__(self) -> str:
        return self.summary().to_string(index=False, max_rows=40, float_format="{:.3g}".format)

    def _repr_html_(self) -> str:
        return self.summary().to_html(index=False, max_rows=40, float_format="{:.3g}".format)
