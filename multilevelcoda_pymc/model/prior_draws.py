"""Independent draws from a model's priors."""

from collections.abc import Mapping

import numpy as np
import pymc as pm

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.families.family import sampled
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.parameters import family_unknowns
from multilevelcoda_pymc.priors.specs import CONSTANT, PriorSpec
from multilevelcoda_pymc.priors.unknowns import Ordered, Unknown
from multilevelcoda_pymc.terms.linked import Linked


def draw_from_priors(model: Model, count: int, rng: np.random.Generator) -> dict[str, Array]:
    """`count` draws of every unknown and every block's effects."""
    for name, spec in model.priors.items():
        if not spec.is_proper:
            raise Error(
                f"The prior for {name} is improper, so it cannot be drawn from. Replace it."
            )
    values: dict[str, Array] = {}

    def draw(unknown: Unknown) -> None:
        specs = unknown.specs(model.priors)
        vector = np.column_stack([_draw(spec, values, count, rng) for spec in specs])
        values[unknown.name] = np.sort(vector) if isinstance(unknown, Ordered) else vector

    # The example data depend on this order.
    last = {unknown.name for own in model.encoded for unknown in family_unknowns(own)}
    for unknown in model.unknowns.values():
        if unknown.name not in last:
            draw(unknown)
    levels = {block.term.variable: block.levels for block in model.blocks}
    for term in model.design.covariances:
        members = term.members if isinstance(term, Linked) else (term,)
        normals = rng.standard_normal((count, term.size, levels[members[0].variable]))
        pieces = np.split(
            term.factor(values) @ normals, np.cumsum([m.size for m in members])[:-1], 1
        )
        values |= {member.variable: own for member, own in zip(members, pieces, strict=True)}
    for unknown in model.unknowns.values():
        if unknown.name in last:
            draw(unknown)
    return values


def _draw(
    spec: PriorSpec, values: Mapping[str, Array], count: int, rng: np.random.Generator
) -> Array:
    if spec.name == CONSTANT:
        return np.full(count, spec.args["value"])
    with building_graphs():
        drawn = sampled(getattr(pm, spec.name).dist(**spec.args, size=count), rng)
    return drawn * values[spec.scaled_by][:, 0] if spec.scaled_by else drawn
