"""Independent draws from the priors, in the form of the graph's outputs."""

from collections.abc import Iterable, Mapping

import numpy as np
import pymc as pm

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.families.family import PriorSpec, sampled
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.model.default_priors import (
    Slot,
    coefficient_slots,
    correlation_slot,
    learned_scale_slots,
    parameter_slots,
    sd_slots,
)
from multilevelcoda_pymc.model.layout import correlated_pairs
from multilevelcoda_pymc.model.priors import CONSTANT
from multilevelcoda_pymc.model.problem import Problem
from multilevelcoda_pymc.model.unknowns import cholesky_from_partials, partial_correlation_shapes


def draw_from_priors(
    problem: Problem, priors: Mapping[str, PriorSpec], count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """`count` draws of every parameter and group effect."""
    layout = problem.layout
    values: dict[str, Array] = {}

    def independent(slots: Iterable[Slot]) -> Array:
        columns = [
            _draw(slot.name, priors[slot.name], count, rng)
            * np.ravel(values.get(priors[slot.name].scaled_by, 1.0))
            for slot in slots
        ]
        return np.reshape(columns, (-1, count)).T

    def correlation(slot: Slot, sets: tuple[int, ...]) -> Array:
        partials = np.zeros((count, len(sets), len(sets)))
        if pairs := correlated_pairs(sets):
            shapes = partial_correlation_shapes(priors[slot.name], sets)
            partials[:, *np.array(pairs).T] = 2 * rng.beta(shapes, shapes, (count, len(pairs))) - 1
        return cholesky_from_partials(partials, np.eye(len(sets)))

    for slot in learned_scale_slots(priors):
        values[slot.name] = independent([slot])
    for index, data in enumerate(problem.predictors):
        flat = np.pad(
            independent(coefficient_slots(problem, index)),
            ((0, 0), (int(layout.has_thresholds(index)), 0)),
        )
        values[f"beta{index}"] = flat.reshape(count, len(data.scales), -1)
    for block in layout.blocks:
        factor = independent(sd_slots(problem, block))[..., None] * correlation(
            correlation_slot(problem, block), block.fitted_sets
        )
        levels = problem.predictors[block.predictor].level_count(block)
        values[f"{block.variable}_factor"] = factor
        values[block.variable] = factor @ rng.standard_normal((count, block.size, levels))
    for parameter in layout.parameters:
        slots = list(parameter_slots(problem, parameter))
        size = len(parameter.labels(layout.design.response)) if parameter.labels else 1
        if parameter.domain == "correlation":
            values[parameter.name] = correlation(slots[0], (0,) * size)
        elif parameter.domain == "simplex":
            values[parameter.name] = rng.dirichlet([priors[slots[0].name].args["a"]] * size, count)
        elif parameter.domain == "ordered":
            values[parameter.name] = np.sort(independent(slots * size))
        else:
            values[parameter.name] = independent(slots)
    return values


def _draw(name: str, spec: PriorSpec, count: int, rng: np.random.Generator) -> Array:
    if spec.name == CONSTANT:
        return np.full(count, spec.args["value"])
    if spec.name.endswith("Flat"):
        raise Error(f"The prior for {name} is improper, so it cannot be drawn from. Replace it.")
    with building_graphs():
        return sampled(getattr(pm, spec.name).dist(**spec.args, size=count), rng)
