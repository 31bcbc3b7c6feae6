"""Normal residuals that are not alike and independent: a series, or rows with no previous value.

Each row then has its family's density, with a shifted η and a scaled `sigma`. Arrays are
(outcomes, draws, rows), and a row's `mean` and `spread` are in units of `sigma`.
"""

from collections.abc import Mapping, Sequence

from multilevelcoda_pymc.data.occasions import Neighbours
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.model.equation import Equation

NO_SPREAD = 1e-12  # for a residual that is already in η

type Arguments = tuple[list[Numbers], dict[str, Numbers]]


def normal_values(equation: Equation, y: Numbers) -> Numbers:
    """The outcomes on the scale where they are normal: (outcomes, rows)."""
    family = equation.family
    if family.prepare:
        return family.prepare(y, equation.response)
    return namespace(y).log(y) if family.models_logs else y


def residual_scale(etas: Sequence[Numbers], parameters: Mapping[str, Numbers]) -> Numbers:
    """`sigma`, which is the only parameter of a normal family that can have a formula."""
    return namespace(etas[1]).exp(etas[1]) if etas[1:] else parameters["sigma"]


def conditioned(
    etas: Sequence[Numbers], parameters: Mapping[str, Numbers], mean: Numbers, spread: Numbers
) -> Arguments:
    main = etas[0] + residual_scale(etas, parameters) * mean
    if etas[1:]:
        return [main, etas[1] + namespace(spread).log(spread)], dict(parameters)
    return [main], {**parameters, "sigma": parameters["sigma"] * spread}


def given_previous(
    etas: Sequence[Numbers],
    parameters: Mapping[str, Numbers],
    values: Numbers,
    carried: Numbers,
    near: Neighbours,
) -> Arguments:
    """For all the rows of a series. `carried` is each one's correlation with the row before."""
    standard = (values[:, None] - etas[0]) / residual_scale(etas, parameters)
    spread = namespace(carried).sqrt(1 - carried**2)
    return conditioned(etas, parameters, carried * standard[..., near.before], spread)
