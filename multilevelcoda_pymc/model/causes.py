"""Which of a model's outcomes predict which on the same day."""

from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.columns.timeline import lagged_compositions
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.errors import FormulaError
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.equation import Equation


def between_columns(
    response: Response, recipes: Sequence[Coordinates], ids: Sequence[str]
) -> set[str]:
    """The columns that hold an outcome's cluster means, as `complr` and `center` name them."""
    if recipe := response.composition:
        days = [recipe, *(own for own, source in lagged_compositions(recipes) if source == recipe)]
        return {name for own in days for level in own.levels[:-1] for name in own.columns(level)}
    names = [name.text for node in response.values for name in node.names()]
    return {f"{name}_between{end}" for name in names for end in ("", *(f"_{x}" for x in ids))}


def outcome_columns(
    response: Response, recipes: Sequence[Coordinates], ids: Sequence[str]
) -> set[str]:
    """All the columns that hold an outcome, or a level of it, on its own day."""
    names = {name.text for node in response.values for name in node.names()}
    found = names | between_columns(response, recipes, ids)
    if recipe := response.composition:
        return found | {name for own in recipe.keywords().values() for name in own}
    return found | {f"{name}_within" for name in names}


def all_ids(design: Design) -> list[str]:
    series = design.timeline.ids if design.timeline else ()
    return sorted({*design.idvars, *series, *(name for ids in design.groupings for name in ids)})


def causes(design: Design) -> dict[str, set[str]]:
    """For each written equation, the others whose outcomes are among its predictors."""
    ids = all_ids(design)
    held = {e.name: outcome_columns(e.response, design.compositions, ids) for e in design.written}
    return {
        equation.name: {name for name in held if held[name] & equation.variables} - {equation.name}
        for equation in design.written
    }


def causal_order(design: Design) -> list[Equation]:
    """Each written equation after its causes."""
    try:
        return [design.equation(name) for name in TopologicalSorter(causes(design)).static_order()]
    except CycleError as error:
        raise FormulaError(
            f"The equations form a cycle on the same day: {' → '.join(error.args[1])}. Let one "
            "outcome act on the next day, with lag(x, time), or remove it from the predictors."
        ) from None


def descendants(parents: Mapping[str, Collection[str]], names: Collection[str]) -> set[str]:
    """These equations, and all that follow from them."""
    found = set(names)
    while new := {name for name, own in parents.items() if found.intersection(own)} - found:
        found |= new
    return found


def confounded_pairs(design: Design) -> list[tuple[str, str]]:
    """Outcomes whose cluster means predict another, and whose intercepts are linked to it too."""
    found = []
    ids = all_ids(design)
    for linked in design.linked:
        sets = {
            group.target.name: linked.sets[linked.span(group, True).start]
            for group in linked.members
            if group.target.is_main and not group.products[0].factors
        }
        found += [
            (cause.name, effect.name)
            for cause in design.written
            for effect in design.written
            if cause is not effect
            and sets.get(cause.name, -1) == sets.get(effect.name, -2) >= 0
            and between_columns(cause.response, design.compositions, ids) & effect.variables
        ]
    return found


def lag_sources(design: Design, equation: Equation) -> set[str]:
    """The equations of the single outcomes whose lags are among this one's predictors."""
    return {
        mean.equation
        for mean in design.latent_means
        for own in mean.dependences
        if not mean.is_composition and own.steps[0][0] in equation.variables
    }
