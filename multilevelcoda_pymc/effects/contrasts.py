"""Differences and ratios: how the outcome after a move is compared with that before."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.inverses import Inverse, untransformed
from multilevelcoda_pymc.columns.response import read_outcome
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.prediction.counterfactual import Contrast
from multilevelcoda_pymc.prediction.hazards import has_hazard_ratios
from multilevelcoda_pymc.prediction.measures import Measure, measure_of
from multilevelcoda_pymc.prediction.predict import expected_name
from multilevelcoda_pymc.prediction.risks import log_hazard_at, risk, risk_name
from multilevelcoda_pymc.prediction.surface import Surface

_RATIO_NAMES = {"odds": "Odds ratio", "hazards": "Hazard ratio"}


@dataclass(frozen=True)
class Comparison:
    """How the outcome after a move is compared with the outcome before it."""

    measure: Measure
    compare: Callable[[Contrast], Array]
    quantity: str
    null: float
    needs_baseline: bool = False


def comparison(
    surface: Surface,
    scale: str,
    kind: str,
    standardize: bool = False,
    times: tuple[float, ...] = (),
) -> Comparison:
    """A difference, ratio, odds ratio or hazard ratio, on the response or the link scale."""
    check_choice("contrast", kind, ("difference", "ratio", "odds_ratio", "hazard_ratio"))
    if times:
        return _at_times(surface, scale, kind, standardize, times)
    measure = measure_of(surface, scale)
    family = surface.family
    name = expected_name(surface)
    if standardize and (kind, scale) != ("difference", "response"):
        raise Error("standardize=True applies to differences on the response scale. Drop it.")
    if kind == "difference":
        unit = _outcome_sd(surface)[:, None, None] if standardize else 1.0
        if scale == "link" and not measure_of(surface, "response").is_linear:
            name = link_name(surface)
        return Comparison(
            measure,
            lambda c: c.difference / unit,
            f"Difference in {name}" + (" (SDs)" if standardize else ""),
            0.0,
        )
    if kind == "hazard_ratio":
        if (log_hazard := family.log_hazard) is None or not has_hazard_ratios(surface):
            raise Error("Hazard ratios need the cox or weibull family, with one formula.")
        is_linear = family.exp_eta_name == "hazards"
        measure = Measure(lambda etas: log_hazard(surface.values(etas))[None], (), is_linear)
        return Comparison(measure, lambda c: np.exp(c.difference), _hazard_ratio_name(surface), 1.0)
    if scale == "link":
        subject = _exp_eta_name(surface, needs_odds=kind == "odds_ratio")
        label = _RATIO_NAMES.get(subject, f"Ratio of {name}")
        return Comparison(measure, lambda c: np.exp(c.difference), label, 1.0)
    if kind == "ratio":
        name, undo = original_scale(surface)
        return Comparison(
            measure,
            lambda c: undo(c.baseline + c.difference) / undo(c.baseline),
            f"Ratio of {name}",
            1.0,
            True,
        )
    if family.mean_name != "probability":
        raise Error(f"Odds need probabilities, which the {family.name} family does not predict.")
    return Comparison(measure, _odds_ratio, "Odds ratio", 1.0, True)


def _at_times(
    surface: Surface, scale: str, kind: str, standardize: bool, times: tuple[float, ...]
) -> Comparison:
    if standardize or scale != "response":
        raise Error("time= gives risks, which take neither scale= nor standardize=. Drop those.")
    if kind == "hazard_ratio":
        if not surface.family.hazard:
            raise Error("Hazard ratios need the cox or weibull family.")
        return Comparison(
            log_hazard_at(surface, times), lambda c: np.exp(c.difference), "Hazard ratio", 1.0
        )
    if kind != "difference" and not min(times):
        raise Error("Every risk is zero at time 0, so it has no ratio. Start later.")
    measure = risk(surface, times)
    if kind == "difference":
        return Comparison(
            measure, lambda c: c.difference, f"Difference in {risk_name(surface)}", 0.0
        )
    if kind == "ratio":
        return Comparison(measure, _ratio, f"Ratio of {risk_name(surface)}", 1.0, True)
    return Comparison(measure, _odds_ratio, "Odds ratio", 1.0, True)


def _hazard_ratio_name(surface: Surface) -> str:
    varies = surface.draws and surface.draws.equation.time_varying
    return "Average hazard ratio" if varies else "Hazard ratio"


def _odds_ratio(found: Contrast) -> Array:
    return _ratio(found) * (1 - found.baseline) / (1 - found.baseline - found.difference)


def link_name(surface: Surface) -> str:
    """What the linear predictor is, such as 'log odds of High'."""
    family = surface.family
    name = surface.response.name
    if family.link_name:
        return family.link_name
    if surface.link.name == "logit" and family.outcome in ("binary", "trials"):
        return f"log odds of {expected_name(surface).removeprefix('probability of ')}"
    if surface.link.name == "log":
        return f"log of expected {expected_name(surface)}"
    return f"the linear predictor of {name}"


def ratio_scale(surface: Surface, scale: str) -> tuple[str, Inverse] | None:
    """What a ratio of values on this scale is of, and the way there; None if of themselves."""
    if scale == "response" or measure_of(surface, "response").is_linear:
        name, undo = original_scale(surface)
        return None if undo is np.asarray else (name, undo)
    return _exp_eta_name(surface), np.exp


def original_scale(surface: Surface) -> tuple[str, Inverse]:
    """The outcome before any transform in the formula, and the way back from (components, …).

    A ratio of logs means nothing. Back on the outcome's scale, it is a ratio of geometric means.
    """
    response = surface.response
    nodes, inverses = zip(*map(untransformed, response.values), strict=True)
    is_measured = surface.family.outcome in ("continuous", "multivariate")
    if nodes == response.values or not is_measured:
        return expected_name(surface), np.asarray

    def undo(values: Array) -> Array:
        return np.array([inverse(own) for inverse, own in zip(inverses, values, strict=True)])

    return "outcome" if response.labels else str(nodes[0]), undo


def _exp_eta_name(surface: Surface, needs_odds: bool = False) -> str:
    """What the exponential of the linear predictor is."""
    link = surface.link.name
    by_link = {"logit": "odds", "softmax": "odds", "log": f"expected {expected_name(surface)}"}
    subject = surface.family.exp_eta_name or by_link.get(link)
    if subject is None or (needs_odds and subject != "odds"):
        raise Error(f"The {link} link gives no such ratio. Use scale='response'.")
    return subject


def _ratio(found: Contrast) -> Array:
    return 1 + found.difference / found.baseline


def _outcome_sd(surface: Surface) -> Array:
    if surface.family.outcome in ("ordinal", "nominal", "trials"):
        raise Error(f"The {surface.family.name} family's outcome has no SD. Drop standardize=True.")
    y = read_outcome(surface.response, surface.data).y
    if recipe := surface.response.composition:
        y = y * recipe.total / y.sum(0)
    whole = ~np.isnan(y).any(0)
    weights = surface.weights[whole]
    variance = np.diag(np.atleast_2d(np.cov(y[:, whole], aweights=weights, ddof=0)))
    return np.sqrt(variance * weights.sum() / (weights.sum() - 1))
