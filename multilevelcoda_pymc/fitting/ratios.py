"""Which coefficients are logs of ratios."""

from collections.abc import Iterable

from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.equation import Equation

TIME_RATIO = "Time ratio"
_BY_LINK = {
    "logit": "Odds ratio",
    "softmax": "Odds ratio",
    "cloglog": "Hazard ratio",
    "log": "Ratio",
}


def ratio_kinds(design: Design, coefficients: Iterable[str]) -> dict[str, str]:
    """For each coefficient that has one, what its exponential is."""
    kinds = {
        f"{outcome}~" if outcome else "": _kind(equation, predictor.parameter)
        for equation in design.equations
        for predictor in equation.predictors
        for outcome in predictor.outcomes
    }
    owners = {x: max(filter(x.startswith, kinds), key=len, default=None) for x in coefficients}
    found = {name: kinds[own] for name, own in owners.items() if own is not None and kinds[own]}
    if not found:
        raise Error(
            "These coefficients are differences, so their exponentials mean nothing. Ratios need a "
            "log or logit link, a hazard, or the log of an outcome."
        )
    return found


def _kind(equation: Equation, parameter: str) -> str:
    family = equation.family
    if parameter != family.parent:
        links = (own.link.name for own in family.parameters if own.name == parameter)
        return _BY_LINK.get(next(links, ""), "")
    if family.exp_eta_name == "hazards":
        return "Hazard ratio"
    if equation.response.event and (family.hazard or family.models_logs):
        return TIME_RATIO
    is_logged = all(node.calls("log") for node in equation.response.values)
    return _BY_LINK.get(equation.link.name, "Ratio" if family.models_logs or is_logged else "")
