"""The outcome's rough size on the link scale, and its worth, from which default priors are set."""

import numpy as np

from multilevelcoda_pymc.arrays import Array, triangular_factor
from multilevelcoda_pymc.columns.response import Outcome
from multilevelcoda_pymc.errors import DataError
from multilevelcoda_pymc.families.links import PROBABILITY_LINKS
from multilevelcoda_pymc.families.registry import check_variation
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.priors.specs import Scale


def outcome_scales(equation: Equation, outcome: Outcome, x: Array, offset: Array) -> list[Scale]:
    """One for each outcome. `x` holds the free fixed columns."""
    family = equation.family
    link = equation.link
    response = equation.response
    values = family.pilot(outcome, response)
    if outcome.entry is None:
        check_variation(response, values if response.composition else np.nan_to_num(outcome.y))
    weights = outcome.weights / outcome.weights.sum()
    if family.outcome == "ordinal":
        return [Scale()]
    means = values @ weights
    shift = offset @ weights
    if family.takes_zero_parts:  # The pilot's own spread says little.
        return [Scale(center - shift, residual=0.5) for center in means]
    if link.name in (*PROBABILITY_LINKS, "softmax"):
        return [Scale(center - shift) for center in link.forward(np.clip(means, 1e-9, 1 - 1e-9))]
    if link.name != "identity":
        if means[0] <= 0:
            raise DataError(f"The {link.name} link needs {response.name} to average above zero.")
        if link.name == "inverse":
            return [
                Scale(1 / means[0] - shift, 1 / means[0], float(values.std()), float(values.std()))
            ]
        center = np.log(means[0] / (np.exp(offset - shift) @ weights)) - shift
        return [Scale(center, 1.0, float(values.std()), float(values.std()))]
    values = values - offset
    spreads = np.sqrt((values - (means - shift)[:, None]) ** 2 @ weights)
    factor = triangular_factor(np.vstack([x, values]), weights)
    residuals = np.linalg.norm(factor[len(x) :, len(x) :], axis=0)
    if family.is_normal and (residuals <= 1e-10 * spreads).any():
        raise DataError(
            f"The predictors determine {response.name} exactly, which leaves no residual to "
            "model. Remove the predictor that it was computed from, or add rows."
        )
    if response.composition:  # One scale for all coordinates, so that no partition is favoured.
        spreads, residuals = (np.full(len(s), np.sqrt(np.mean(s**2))) for s in (spreads, residuals))
    return [
        Scale(mean - shift, spread, spread, max(residual, 1e-10 * spread))
        for mean, spread, residual in zip(means, spreads, residuals, strict=True)
    ]


def events(equation: Equation, outcome: Outcome) -> float:
    """What the data are worth, in events of a binary outcome. A measured value is worth two."""
    family = equation.family
    y = outcome.y[0]
    weights = outcome.weights
    if family.outcome == "trials" and outcome.trials is not None:
        return float(min(y @ weights, (outcome.trials - y) @ weights))
    if family.outcome in ("binary", "ordinal", "nominal"):
        minority = weights.sum() - np.bincount(y.astype(int), weights).max()
        return float(minority / len(equation.main.outcomes))
    if family.is_discrete and not family.is_counted:
        return float(np.minimum(np.abs(y), 2) @ weights)
    return float(2 * weights[outcome.censoring != 1].sum() / (1 + outcome.censoring.any()))
