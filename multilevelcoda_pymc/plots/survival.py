"""Checks of a model of times to an event."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, ScalarFormatter
from scipy import special

from multilevelcoda_pymc.arrays import Seed, generator
from multilevelcoda_pymc.attached import Place
from multilevelcoda_pymc.comparison.kaplan_meier import curves
from multilevelcoda_pymc.comparison.proportional_hazards import ProportionalHazards
from multilevelcoda_pymc.data.frames import column, labelled
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.plots.canvas import Canvas, Handles
from multilevelcoda_pymc.plots.style import Names, colour, dashes
from multilevelcoda_pymc.prediction.surface import checked_fit
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.terms.tilts import strata_of

_MOST_GROUPS = 6
_THIRDS = ("Lowest third", "Middle third", "Highest third")


@shown_if_slow("Simulating outcomes")
def plot_survival(
    m: Fit,
    by: str | None = None,
    draws: int = 10,
    random_seed: Seed = None,
    labels: GivenLabels = None,
    *,
    ax: Place = None,
) -> Figure:
    """Kaplan–Meier curves against the model's replications, for the same people at risk.

    Competing causes have a panel of cumulative incidence each.

    Parameters
    ----------
    m
        A fit of times to an event.
    by
        The column whose values, or thirds, get a curve each. By default the strata, or else thirds
        of the predicted risk.
    draws
        Replications per chain.
    random_seed
        Makes the result reproducible.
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
    >>> people = mc.datasets.load("cohort").assign(Died=lambda x: x["Cause"] != "alive")
    >>> m = mc.fit("censored(Years, event=Died) ~ Age + Sex", people, "cox", random_seed=1)
    >>> mc.plot_survival(m, by="Sex").savefig("survival.pdf")
    """
    fits = [
        own
        for own in checked_fit(m).outcomes
        if own.equation.response.is_censored or own.equation.family.hazard
    ]
    if not fits or any(own.encoded.outcome.censoring.max() > 1 for own in fits):
        raise Error("This plot is for times to an event that are exact or right-censored.")
    names = Names(labels)
    rng = generator(random_seed)
    canvas = Canvas(ax, len(fits), 2.5)
    handles = {}
    for panel, whole in zip(canvas.axes, fits, strict=True):
        own = (whole.each_imputation or [whole])[0]
        title, groups = _groups(own, by)
        for k, group in enumerate(groups.categories):
            found = curves(own, np.flatnonzero(groups.codes == k), draws, rng)
            shown = np.vstack([found.replicated, found.observed])
            shown = shown if own.rivals else 1 - shown
            panel.plot(found.times, shown[:-1].T, color=colour(k), alpha=0.15, linewidth=0.7)
            line = panel.plot(
                found.times, shown[-1], color=colour(k), linestyle=dashes(k), linewidth=1.5
            )
            handles[names(group or "Observed")] = line[0]
        canvas.title(panel, names(own.equation.name))
        panel.set_xlabel(names(str(own.equation.response.values[0])))
    handles["Replicated"] = Line2D([], [], color="0.6", linewidth=0.7)
    label = "Cumulative incidence" if fits[0].rivals else "Share without the event"
    return canvas.finish(y=label, legend=handles, title=names.sentence(title))


def _groups(m: Fit, by: str | None) -> tuple[str, pd.Categorical]:
    strata = strata_of(m.equation.main.linear, m.data)
    if by is None and 1 < len(strata.categories) <= _MOST_GROUPS:
        return "Stratum", strata
    if by is None:
        eta = m.arrays().coefficients[0][0].mean(0) @ m.encoded.main.matrices.x
        return "Predicted risk", _thirds(eta if m.equation.family.has_baseline else -eta)
    values = column(m.data, by)
    if values.nunique() <= _MOST_GROUPS:
        return by, labelled(values, sort=True)
    if values.dtype == "category":
        raise Error(f"{by} has over {_MOST_GROUPS} levels. Plot by another column.")
    return by, _thirds(values.to_numpy())


def _thirds(values: np.ndarray) -> pd.Categorical:
    codes = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
    present = np.unique(codes)
    names = {1: [""], 2: ["Lower", "Higher"], 3: _THIRDS}[len(present)]
    return pd.Categorical.from_codes(np.searchsorted(present, codes), pd.Index(names))


def plot_proportional_hazards(
    result: ProportionalHazards, ci_prob: float, labels: GivenLabels, place: Place
) -> Figure:
    names = Names(labels)
    keys = list(result.keys)
    tests = result.summary(ci_prob).set_index(keys)
    facets = list(result.periods.groupby(keys, sort=False))
    canvas = Canvas(place, len(facets))
    for ax, (key, facet) in zip(canvas.axes, facets, strict=True):
        test = tests.loc[key if key[1:] else key[0]]
        reach = special.ndtri((1 + ci_prob) / 2) * facet["sd"]
        points = ax.errorbar(
            facet["time"], facet["mean"], reach, fmt="o", color="0.25", markersize=3, linewidth=1
        )
        (line,) = ax.plot(facet["time"], facet["line"], color=colour(0))
        constant = ax.axhline(
            facet["average"].iloc[0], color=colour(1), linestyle="--", linewidth=1
        )
        ax.set_xscale("log")
        ax.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
        ax.set_xticks(
            [float(f"{x:.2g}") for x in np.geomspace(facet["time"].min(), facet["time"].max(), 4)]
        )
        verdict = "p < 0.001" if test["p"] < 0.001 else f"p = {test['p']:.2g}"
        flag = ", flagged" if test["flagged"] else ""
        canvas.title(ax, f"{': '.join(map(names, key))}\n{verdict}{flag}")
    handles: Handles = {
        "In each period": points,
        "Slope on log time": line,
        "As fitted": constant,
    }
    label = f"Log hazard ratio ({100 * ci_prob:g}% interval)"
    return canvas.finish(f"{names(result.scale_name)} (log scale)", label, handles)
