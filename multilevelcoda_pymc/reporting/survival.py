"""The report's parts for times to an event."""

import numpy as np

from multilevelcoda_pymc.columns.follow_up import people
from multilevelcoda_pymc.comparison.proportional_hazards import proportional_hazards
from multilevelcoda_pymc.effects.marginal_means import marginal_means
from multilevelcoda_pymc.effects.movable import Movable
from multilevelcoda_pymc.effects.substitution import substitution
from multilevelcoda_pymc.effects.time_varying import time_varying
from multilevelcoda_pymc.errors import Error, FeasibilityWarning, listing, silenced
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.plots.style import MAX_PANELS
from multilevelcoda_pymc.prediction.risks import FEW_BEYOND, reach, risk_name
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.reporting.results import move_table
from multilevelcoda_pymc.reporting.sections import Items, Labels, names_an_id
from multilevelcoda_pymc.terms.tilts import Strata

_CURVE_POINTS = 5
_MOST_CURVES = 6


def is_survival(surface: Surface) -> bool:
    """Whether its outcome is a time to an event, and not a measurement with a ceiling."""
    response = surface.response
    return (
        surface.family.has_baseline
        or (bool(surface.family.hazard) and response.is_censored)
        or bool(response.cause)
    )


def default_time(m: Fit) -> float:
    """A round time to which a good share of the people were followed."""
    outcome = m.encoded.outcome
    first, lengths = people(m.equation.response, outcome, m.data)
    common = np.quantile(lengths[lengths > 0], 0.75)
    if outcome.entry is not None:
        late = np.quantile(outcome.entry[first], 1 - FEW_BEYOND, method="higher")
        common = min(common, reach(outcome)[1] - late)
    unit = 10 ** np.floor(np.log10(common))
    return float(f"{np.floor(common / unit + 1e-9) * unit:.1g}")


def hazard_checks(m: Fit, surface: Surface, labels: Labels) -> Items:
    if m.equation.time_varying:
        yield "These hazard ratios were allowed to change over time."
        yield time_varying(m).plot(labels=labels)
    try:
        check = proportional_hazards(m)
    except Error as error:
        yield f"Proportional hazards were not checked. {error}"
        return
    summary = check.summary().set_index("term")
    is_shown = ~names_an_id(m, summary.index)
    flagged = summary.index[summary["flagged"] & is_shown]
    yield (
        f"The hazard ratios of {listing(flagged)} change over time (p < 0.05), so those given here "
        "are averages. Put such a term inside tv(…), or a factor inside strata(…)."
        if len(flagged)
        else "No hazard ratio was found to change over time (all p ≥ 0.05)."
    )
    yield f"{check.quantity}."
    yield summary.loc[is_shown, ["mean", "lower", "upper", "chi_square", "df", "p"]]
    if is_shown.all() and check.periods["term"].nunique() <= MAX_PANELS:
        yield check.plot(labels=labels)


def risks(
    m: Fit, surface: Surface, moves: list[tuple[Movable, float]], time: float, labels: Labels
) -> Items:
    strata = [
        term
        for term in (m.equation.tilt.terms if m.equation.tilt else ())
        if isinstance(term, Strata)
    ]
    by = [
        name
        for term in strata
        if term.width < _MOST_CURVES and len(term.variables) == 1
        for name in term.variables
    ]
    curve = marginal_means(surface, by, time=np.linspace(0, time, _CURVE_POINTS + 1))
    yield f"{curve.quantity} within {time:g} of entry, averaged over the people."
    yield curve.table()[(curve.keys["time"] == time).to_numpy()].set_axis(["estimate"], axis=1)
    yield curve.plot(labels=labels)
    for parts, delta in moves:
        with silenced(FeasibilityWarning):  # The table shows it.
            result = substitution(surface, delta, composition=parts.name or "ilr", time=time)
        result.quantity += f" within {time:g}"
        yield from move_table(result, parts, delta, labels)


def described(surface: Surface, time: float) -> str:
    return (
        f"The {risk_name(surface)} within {time:g} of entry was predicted for each person, before "
        "and after each move, and averaged over those who could make it. Proportional hazards were "
        "checked by a score test for a slope on log time."
    )
