"""How each mediator is followed: the cheapest way that suits its use in later equations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from multilevelcoda_pymc.columns.inverses import untransformed
from multilevelcoda_pymc.effects.pathways import AVERAGED, DRAWN, SHIFTED, Columns, Pathways, Stage
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.model.matrices import stacked


def treated(
    mediators: Sequence[Stage],
    target: Stage,
    pathways: Pathways,
    held: Mapping[str, set[str]],
    varying: set[str],
    is_linear: bool,
) -> list[Stage]:
    """`held` has each outcome's columns, and `varying` all that the exposure changes."""
    found: list[Stage] = []
    linear = {target.equation.name} if is_linear else set()  # the stages whose η enters linearly
    for stage in reversed(mediators):
        equation = stage.equation
        if equation.family.takes_zero_parts:
            raise Error(
                f"Mediation shifts a composition's log-ratios, which {equation.family.name} lacks "
                "where parts are zero. Model one part's count or share as the mediator."
            )
        names = held[equation.name]
        users = [own for own in (*found, target) if names & own.equation.variables]
        is_additive = _is_additive(stage)
        is_straight = all(
            own.equation.name in linear and _is_straight(stage, own, pathways, names, is_additive)
            for own in users
        )
        # Then a row's own residual says how it would respond, and a common shift misses that.
        is_uneven = bool(equation.predictors[1:]) or any(
            varying & g.variables for g in equation.main.groups
        )
        treatment = AVERAGED if is_straight else DRAWN
        if is_additive and (is_straight or not is_uneven):
            treatment = SHIFTED
        elif is_additive and (equation.response.labels or len(names & set(pathways.observed)) > 1):
            raise Error(
                f"The mediator {equation.name} has levels or several parts, and a random slope or "
                'a formula for its spread. It must then enter linearly: pass scale="link", or '
                "remove that term."
            )
        if treatment == SHIFTED and is_straight:
            linear.add(equation.name)
        found.insert(0, replace(stage, treatment=treatment))
    return found


def _is_additive(stage: Stage) -> bool:
    response = stage.equation.response
    is_normal = stage.equation.family.is_normal and stage.equation.link.name == "identity"
    return bool(response.composition) or (is_normal and not response.is_censored)


def _is_straight(
    stage: Stage, user: Stage, pathways: Pathways, names: set[str], is_additive: bool
) -> bool:
    """Whether a later equation's columns are linear in a mediator: in its η, or else its value."""
    observed = pathways.observed
    node = stage.equation.response.values[0]
    is_coded = stage.equation.response.categories or names & (
        user.surface.factors | user.surface.stepped
    )
    if is_coded or (not is_additive and untransformed(node)[0] != node):
        return False
    if any(names & own.variables for own in user.equation.predictors[1:]):
        return False
    steps = np.random.default_rng(0).uniform(
        0.1, 0.3, (len(stage.equation.main.outcomes), 1, pathways.size)
    )

    def moved(size: float) -> Columns:
        if is_additive:
            return pathways.shifted(stage, size * steps, 0)
        numbers = (
            name
            for name in names & observed.keys()
            if not isinstance(observed[name], pd.Categorical)
        )
        return {name: observed[name] + size * steps[0] for name in numbers}

    encoded = (user.surface.predictors[0].encode(observed | moved(size)) for size in (0, 1, 2))
    here, middle, far = (
        stacked([*own.x, *(column for z in own.z for column in z), own.offset], (1, pathways.size))
        for own in encoded
    )
    return bool(np.allclose(here + far, 2 * middle, 1e-9, 1e-9 * np.abs(middle).max()))
