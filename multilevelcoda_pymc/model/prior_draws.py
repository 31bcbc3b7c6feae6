"""Independent draws from a model's priors."""

import numpy as np
import pymc as pm

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.families.family import sampled
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.parameters import family_unknowns
from multilevelcoda_pymc.priors.specs import CONSTANT, PriorSpec
from multilevelcoda_pymc.priors.unknowns import Alike, Ordered, Unknown
from multilevelcoda_pymc.terms.effects import NormalEffects
from multilevelcoda_pymc.terms.linked import Linked
from multilevelcoda_pymc.terms.row_noise import RowNoise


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
        if isinstance(unknown, Alike):
            vector = _draw(specs[0], (count, len(specs)), rng)
        else:
            vector = np.column_stack([_draw(spec, count, rng) for spec in specs])
        for batch in unknown.batches(model.priors):
            vector[:, batch.positions] *= unknown.multiplier(batch, values)
        values[unknown.name] = np.sort(vector) if isinstance(unknown, Ordered) else vector

    # The example data depend on this order.
    last = {unknown.name for own in model.encoded for unknown in family_unknowns(own)}
    for unknown in model.unknowns.values():
        if unknown.name not in last:
            draw(unknown)
    levels = {block.term.variable: block.levels for block in model.blocks}

    def draw_effects(term: NormalEffects) -> None:
        members = term.members if isinstance(term, Linked) else (term,)
        normals = rng.standard_normal((count, term.size, levels[members[0].variable]))
        pieces = np.split(
            term.factor(values) @ normals, np.cumsum([m.size for m in members])[:-1], 1
        )
        values.update(zip((member.variable for member in members), pieces, strict=True))

    for term in model.design.covariances:
        if not isinstance(term, RowNoise):
            draw_effects(term)
    for unknown in model.unknowns.values():
        if unknown.name in last:
            draw(unknown)
    for term in model.design.covariances:
        if isinstance(term, RowNoise):
            draw_effects(term)
    return values


def _draw(spec: PriorSpec, size: int | tuple[int, int], rng: np.random.Generator) -> Array:
    if spec.name == CONSTANT:
        return np.full(size, spec.args["value"])
    with building_graphs():
        return sampled(getattr(pm, spec.name).dist(**spec.args, size=size), rng)
