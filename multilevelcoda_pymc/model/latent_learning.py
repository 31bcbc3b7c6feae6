"""Finding a model's latent means, and the columns that depend on them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import is_constant_within
from multilevelcoda_pymc.columns.timeline import gate, observed_mean
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.occasions import series_codes
from multilevelcoda_pymc.errors import FormulaError, listing
from multilevelcoda_pymc.formula.syntax import lag_name
from multilevelcoda_pymc.model.design import Dependence, Design, LatentMean
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.matrices import Matrices, matrices
from multilevelcoda_pymc.terms.factors import labels_of
from multilevelcoda_pymc.terms.first_rows import FirstRows


def latent_compositions(design: Design) -> list[Coordinates]:
    """Those whose cluster means are unknowns, and matter.

    In a model of dynamics, a modelled composition's always are: observed ones hold future days.
    """
    gates = design.timeline.gates(design.compositions) if design.timeline else {}
    found = []
    for recipe in design.compositions:
        days = _days(design, recipe)
        columns = {name for own in days for level in own.levels for name in own.columns(level)}
        own = [e for e in design.written if e.response.composition == recipe]
        is_dynamic = any(gates.keys() & (columns | equation.variables) for equation in own)
        is_shift = any(map(recipe.is_shift_of, design.compositions))
        if (
            (recipe.center == "latent" or is_dynamic)
            and columns & design.variables
            and not is_shift
        ):
            found.append(recipe)
    return found


def learn_latent_means(design: Design, rows: pd.DataFrame) -> tuple[LatentMean, ...]:
    means = (*_of_compositions(design, rows), *_of_lagged_outcomes(design, rows))
    steps = (step for mean in means for own in mean.dependences for step in own.steps)
    latent = sorted({column for column, _, _ in steps})
    for equation in design.equations if means else ():
        _refuse_curves(equation, equation.own_rows(rows), latent)
    return means


def _days(design: Design, recipe: Coordinates) -> list[Coordinates]:
    return [recipe, *(own for own in design.compositions if own.is_shift_of(recipe))]


def _of_compositions(design: Design, rows: pd.DataFrame) -> Iterator[LatentMean]:
    latent = latent_compositions(design)
    written = [equation.response.composition for equation in design.written]
    for source in design.equations:
        recipes = [
            r
            for r in latent
            if r == source.response.composition or (source.is_implied and r not in written)
        ]
        for recipe in recipes:
            _check_source(source, recipe, rows)
        components = [(own, k) for own in recipes for k in range(len(own.columns("aggregate")))]
        for depth in range(len(design.idvars) if recipes else 0):
            dependences = tuple(
                _dependence(design, recipe, k, depth, component, set(rows))
                for component, (recipe, k) in enumerate(components)
            )
            ids = design.idvars[: depth + 1]
            yield LatentMean(
                source.name, ids, _typical(design, source, ids, rows), dependences, True
            )


def _dependence(
    design: Design, recipe: Coordinates, k: int, depth: int, component: int, present: set[str]
) -> Dependence:
    """Of a composition's k-th coordinate: its level rises, and the one below falls."""
    gates = design.timeline.gates(design.compositions) if design.timeline else {}
    pairs = [
        (own.columns(recipe.levels[depth + inner])[k], sign)
        for own in _days(design, recipe)
        for inner, sign in enumerate((1.0, -1.0))
    ]
    steps = tuple((name, sign, gates.get(name, "")) for name, sign in pairs if name in present)
    observed = tuple(recipe.columns(level)[k] for level in recipe.levels[: depth + 1])
    return Dependence(component, observed, steps)


def _check_source(source: Equation, recipe: Coordinates, rows: pd.DataFrame) -> None:
    own = source.own_rows(rows)
    grouped = [series_codes(own, g.ids) for g in source.main.groups if not g.products[0].factors]
    levels = [series_codes(own, recipe.idvars[: k + 1]) for k in range(len(recipe.idvars))]
    has_groups = all(any(np.array_equal(a, b) for a in grouped) for b in levels)
    has_levels = any(source.variables.intersection(recipe.columns(x)) for x in recipe.levels)
    if not has_groups or has_levels:
        raise FormulaError(
            f"The latent means of {source.response.name} come from its own equation. Give that "
            f"(1|{'/'.join(recipe.idvars)}), and none of its own coordinates as predictors."
        )


def _of_lagged_outcomes(design: Design, rows: pd.DataFrame) -> Iterator[LatentMean]:
    if design.timeline is None:
        return
    ids = design.timeline.ids
    lagged = {own.column for own in design.timeline.outcomes}
    for equation in design.written:
        dependences = tuple(
            Dependence(k, (observed_mean(name),), ((lag_name(name), -1.0, gate(name)),))
            for k, node in enumerate(equation.response.values)
            for name in lagged.intersection(n.text for n in node.names())
        )
        if dependences:
            typical = _typical(design, equation, ids, rows)
            yield LatentMean(equation.name, ids, typical, dependences, False)


def _typical(
    design: Design, equation: Equation, ids: tuple[str, ...], rows: pd.DataFrame
) -> tuple[float | None, ...]:
    """Before a typical day, outcomes were at their means. Crossed groups add nothing to it."""
    own = equation.own_rows(rows)
    main = equation.main
    codes = series_codes(own, ids)
    passing = set(design.timeline.gates(design.compositions) if design.timeline else ())
    passing.update(term.column for term in main.terms if isinstance(term, FirstRows))
    is_zero = [not p.variables.isdisjoint(passing) for p in main.products for _ in p.labels]
    for group in main.groups:
        crosses = not is_constant_within(series_codes(own, group.ids), codes)
        is_zero += [
            crosses or not p.variables.isdisjoint(passing) for p in group.products for _ in p.labels
        ]
    return tuple(
        0.0 if zero else None if is_constant_within(values, codes) else float(values.mean())
        for values, zero in zip(matrices(main, own).joined(), [*is_zero, False], strict=True)
    )


def _refuse_curves(equation: Equation, rows: pd.DataFrame, latent: list[str]) -> None:
    columns = columns_of(rows)
    names = [name for name in latent if name in equation.variables]
    steps = np.random.default_rng(0).normal(size=len(names))
    for predictor in equation.predictors if names else ():
        down, here, up = (
            Matrices.of(
                predictor.encode(
                    columns | {x: columns[x] + sign * h for x, h in zip(names, steps, strict=True)}
                ),
                len(rows),
            ).joined()
            for sign in (-1, 0, 1)
        )
        is_straight = np.isclose((down + up) / 2, here, 1e-7, 1e-9 * np.abs(here).max()).all(1)
        if not is_straight.all():
            labels = np.array([*labels_of(list(predictor.all_products())), "the offset"])
            raise FormulaError(
                f"Latent means and lagged outcomes must enter linearly, and "
                f"{listing(labels[~is_straight].tolist(), 3)} bends or multiplies them. Remove "
                "that; or, for a composition, use observed means."
            )
