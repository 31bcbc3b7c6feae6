"""The unknowns of an equation: its terms', and its family's parameters that have no formula."""

from dataclasses import replace

import numpy as np

from multilevelcoda_pymc.families.family import Parameter
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.priors.correlations import Correlations
from multilevelcoda_pymc.priors.shapes import Curve
from multilevelcoda_pymc.priors.specs import Slot
from multilevelcoda_pymc.priors.unknowns import Coefficients, Ordered, Simplex, Unknown


def term_unknowns(encoded: EncodedEquation) -> list[Unknown]:
    return [
        _unaliased(unknown) if encoded.equation.is_implied else unknown
        for own in encoded.predictors
        for term in own.predictor.terms
        for unknown in term.unknowns(own.sample_for(term))
    ]


def family_unknowns(encoded: EncodedEquation) -> list[Unknown]:
    if form := encoded.equation.low_rank:
        return form.unknowns(encoded.main.scales[0].residual, len(encoded.weights), ("sigma",))
    found = [_unknown(encoded, parameter) for parameter in encoded.equation.parameters]
    return list(map(_unaliased, found)) if encoded.equation.is_implied else found


def _unaliased(unknown: Unknown) -> Unknown:
    """A prior on 'sd' or 'common' is in the outcome's units, and not meant for the composition."""
    return replace(unknown, slots=tuple(replace(slot, aliases=()) for slot in unknown.slots))


def _unknown(encoded: EncodedEquation, parameter: Parameter) -> Unknown:
    equation = encoded.equation
    name = equation.variable(parameter.name)
    variable, labels = equation.place(parameter)
    given = name, variable, labels, _slots(encoded, parameter)
    if parameter.domain == "correlation":
        return Correlations(*given, (0,) * len(equation.response.labels))
    if parameter.domain == "simplex":
        return Simplex(*given)
    if parameter.domain == "curve":
        assert parameter.neutral and parameter.shapes
        response = equation.response
        return Curve(*given, np.log(parameter.neutral(response)), parameter.shapes(response))
    if parameter.domain == "ordered" and equation.family.outcome != "ordinal":
        steps = np.linspace(-2, 2, len(labels))
        return Ordered(*given, encoded.main.scales[0].center + steps, None)
    if parameter.domain == "ordered":
        counts = np.bincount(encoded.outcome.y[0].astype(int), minlength=len(labels) + 1) + 0.5
        linear = equation.main.linear
        own = linear.unknowns(encoded.main.sample_for(linear))
        slopes = next((unknown for unknown in own if isinstance(unknown, Coefficients)), None)
        return Ordered(*given, equation.link.forward(counts.cumsum()[:-1] / counts.sum()), slopes)
    return Unknown(*given)


def _slots(encoded: EncodedEquation, parameter: Parameter) -> tuple[Slot, ...]:
    """One per component, or one in all where the components are constrained together."""
    name, labels = encoded.equation.place(parameter)
    is_separate = parameter.domain in ("positive", "unit", "real")
    owner = encoded.equation.name
    whole = f"{name}({owner})" if owner else name
    components = labels if is_separate else ()
    slots = []
    for k, label in enumerate([f"{name}({label})" for label in components] or [whole]):
        scale = encoded.main.scales[min(k, len(encoded.main.scales) - 1)]
        aliases = (whole, name)
        slots.append(
            Slot(label, aliases, parameter.domain, parameter.prior(scale), parameter.typical(scale))
        )
    return tuple(slots)
