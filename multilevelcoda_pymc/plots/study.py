"""Power curves, and a study's other measures."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.errors import Error, check_choice, nearest
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas
from multilevelcoda_pymc.plots.style import (
    Names,
    colour,
    dashes,
    marker,
    reference_line,
)
from multilevelcoda_pymc.simulation.results import Study

_SHOWN = 9


def plot_study(
    study: Study,
    quantities: str | Sequence[str] | None,
    measure: str,
    labels: GivenLabels,
    place: Place,
) -> Figure:
    check_choice("measure", measure, ("power", "coverage", "bias", "width"))
    summary = study.summary().dropna(subset="quantity")
    names = Names(labels)
    summary[list(study.designs)] = summary[list(study.designs)].map(
        lambda x: x if isinstance(x, int | float) else str(x)
    )
    along, *rest = list(study.designs) or ["replications"]
    # By default, the effects that there are to detect.
    effects = summary[
        (summary["truth"] != 0) & ~summary["quantity"].str.contains(r"Intercept|^sd\(|^sigma")
    ]
    chosen = (
        column_names(quantities, "quantities")
        or (effects if len(effects) else summary)["quantity"].unique()[:_SHOWN]
    )
    canvas = Canvas(place, len(chosen), sharey=measure in ("power", "coverage"))
    handles = {}
    for ax, quantity in zip(canvas.axes, chosen, strict=True):
        own = summary[summary["quantity"] == quantity]
        if own.empty:
            raise Error(
                f"The study has no quantity {quantity!r}. {nearest(quantity, summary['quantity'])}"
            )
        for k, (settings, curve) in enumerate(
            own.groupby(rest, sort=False) if rest else [((), own)]
        ):
            line = ax.errorbar(
                curve[along],
                curve[measure],
                1.96 * curve[f"{measure}_se"],
                color=colour(k),
                linestyle=dashes(k),
                marker=marker(k),
                markersize=4,
            )
            handles[", ".join(map(names.setting, rest, settings))] = line
        reference_line(ax.axhline, {"power": 0.8, "bias": 0.0}.get(measure))
        canvas.title(ax, names(quantity))
        if measure == "power":
            ax.set_ylim(0, 1.03)
    label = f"{measure.capitalize()} (± 1.96 Monte Carlo SE)"
    return canvas.finish(names(along), label, handles if rest else None)
