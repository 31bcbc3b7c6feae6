"""The report's parts for times to an event."""

import numpy as np

from multilevelcoda_pymc.columns.follow_up import people
from multilevelcoda_pymc.comparison.proportional_hazards import proportional_hazards
from multilevelcoda_pymc.effects.marginal_means import marginal_means
from multilevelcoda_pymc.effects.time_varying import time_varying
from multilevelcoda_pymc.errors import Error, listing
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.plots.canvas import MAX_PANELS
from multilevelcoda_pymc.prediction.risks import FEW_BEYOND, reach, risk_name
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.reporting.findings import Subject
from multilevelcoda_pymc.reporting.items import Exhibit, Finding, Items, Wording
from multilevelcoda_pymc.reporting.results import Moves
from multilevelcoda_pymc.reporting.sections import names_an_id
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


def hazard_checks(m: Fit, surface: Surface, wording: Wording) -> Items:
    if m.equation.time_varying:
        figure = time_varying(m).plot(labels=wording.labels)
        yield Exhibit("The hazard ratios that were allowed to change over time", figure)
    try:
        check = proportional_hazards(m)
    except Error as error:
        yield f"Proportional hazards were not checked. {error}"
        return
    summary = check.summary().set_index("term")
    is_shown = ~names_an_id(m, summary.index)
    flagged = summary.index[summary["flagged"] & is_shown]
    verdict = (
        f"The hazard ratios of {listing(flagged)} change over time (p < 0.05), so those given here "
        "are averages. Put such a term inside tv(…), or a factor inside strata(…)."
        if len(flagged)
        else "No hazard ratio was found to change over time (all p ≥ 0.05)."
    )
    yield verdict
    if len(flagged):
        yield Finding(
            "Some hazard ratios change over time (see Diagnostics), so they are averages."
        )
    yield Exhibit(check.quantity, summary.loc[is_shown].drop(columns="flagged"))
    if is_shown.all() and check.periods["term"].nunique() <= MAX_PANELS:
        yield Exhibit("Log hazard ratios over time", check.plot(labels=wording.labels))


def risks(m: Fit, surface: Surface, moves: list[Moves], time: float, wording: Wording) -> Items:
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
    names = wording.names
    clock = str(surface.response.values[0])
    within = f"within {time:g} {wording.units.get(clock, f'units of {names(clock)}')} of entry"
    last = curve.select(time=time)
    caption = f"{curve.quantity} {within}, averaged over the people"
    yield Exhibit(caption, last.table().set_axis(["Estimate"], axis=1))
    yield Exhibit(
        f"{curve.quantity} over time, averaged over the people", curve.plot(labels=wording.labels)
    )
    subject = Subject.of_chance(f"{names(risk_name(surface))} {within}")
    for own in moves:
        result = own.effects(surface, time=time)
        yield Finding(" ".join(own.sentences(surface, result, lambda _: subject, names)))
        result.quantity += f" {within}"
        yield Exhibit.of(result.table().droplevel("time"))


def described(surface: Surface, time: float) -> str:
    return (
        f"The {risk_name(surface)} within {time:g} of entry was predicted for each person, before "
        "and after each move, and averaged over those who could make it. Proportional hazards were "
        "checked by a score test for a slope on log time."
    )
