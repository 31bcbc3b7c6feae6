"""The unknowns of an equation: its terms', and its family's parameters that have no formula."""

import numpy as np

from multilevelcoda_pymc.families.family import Parameter
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.priors.correlations import Correlations
from multilevelcoda_pymc.priors.specs import Slot
from multilevelcoda_pymc.priors.unknowns import Coefficients, Ordered, Simplex, Unknown


def term_unknowns(encoded: EncodedEquation) -> list[Unknown]:
    return [
        unknown
        for own in encoded.predictors
        for term in own.predictor.terms
        for unknown in term.unknowns(own.sample_for(term))
    ]


def family_unknowns(encoded: EncodedEquation) -> list[Unknown]:
    return [_unknown(encoded, parameter) for parameter in encoded.equation.parameters]


def _unknown(encoded: EncodedEquation, parameter: Parameter) -> Unknown:
    equation = encoded.equation
    name = equation.variable(parameter.name)
    labels = equation.components(parameter)
    given = name, name, labels, _slots(encoded, parameter)
    if parameter.domain == "correlation":
        return Correlations(*given, (0,) * len(equation.response.labels))
    if parameter.domain == "simplex":
        return Simplex(*given)
    if parameter.domain == "ordered":
        counts = np.bincount(encoded.outcome.y[0].astype(int), minlength=len(labels) + 1) + 0.5
        linear = equation.main.linear
        own = linear.unknowns(encoded.main.sample_for(linear))
        slopes = next((unknown for unknown in own if isinstance(unknown, Coefficients)), None)
        return Ordered(*given, equation.link.forward(counts.cumsum()[:-1] / counts.sum()), slopes)
    return Unknown(*given)


def _slots(encoded: EncodedEquation, parameter: Parameter) -> tuple[Slot, ...]:
    """One per component, or one in all where the components are constrained together."""
    name = encoded.equation.variable(parameter.name)
    is_separate = parameter.domain in ("positive", "unit", "real")
    components = encoded.equation.components(parameter) if is_separate else ()
    slots = []
    for k, label in enumerate([f"{name}({label})" for label in components] or [name]):
        scale = encoded.main.scales[min(k, len(encoded.main.scales) - 1)]
        aliases = (name, parameter.name)
        slots.append(
            Slot(label, aliases, parameter.domain, parameter.prior(scale), parameter.typical(scale))
        )
    return tuple(slots)
