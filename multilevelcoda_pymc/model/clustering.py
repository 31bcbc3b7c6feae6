"""Refusing models that take a cluster's repeated rows for independent ones by oversight."""

from itertools import product

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import first_rows, is_constant_within
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import DataError, FormulaError
from multilevelcoda_pymc.formula.syntax import quoted
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.surveys import unit_codes
from multilevelcoda_pymc.terms.group import Group

_CHANCE_REPEATS = 20  # A few repeats of a count or a rating can agree by chance.


def check_clusters(model: Model) -> None:
    """Refuse group terms that the data cannot inform, and a missing one for the `idvar`."""
    for encoded in model.encoded:
        own = Model(model.spec, encoded.equation.own_rows(model.rows), model.encoded)
        _check_equation(own, encoded)


def _check_equation(model: Model, encoded: EncodedEquation) -> None:
    design = model.design
    for own in encoded.predictors:
        for group in own.predictor.groups:
            _check_levels(model, encoded, group.ids, clusters(model.rows, group.ids))
    for level, names in product(design.levels, design.groupings):
        count = len(clusters(model.rows, level.ids).categories)
        if names[-1] == level.ids[-1] and len(clusters(model.rows, names).categories) > count:
            raise FormulaError(
                f"Labels of {names[-1]} are used again in other {names[0]} levels. Write "
                f"by={':'.join(map(quoted, names))}."
            )
    if person := encoded.equation.response.person:
        ids = clusters(model.rows, person)
        if not _is_allowed_for(model, encoded, ids):
            name = ":".join(map(quoted, person))
            raise FormulaError(
                f"Events recur within {name}, but the formula treats them as independent, so its "
                f"intervals would be too narrow. Add (1|{name}); or (0|{name}) if that is meant."
            )
    # The innermost clusters that have several rows.
    for depth in range(len(design.idvars), 0, -1):
        ids = clusters(model.rows, design.idvars[:depth])
        if len(ids.categories) < len(ids):
            if len(ids.categories) > 1 and not _is_allowed_for(model, encoded, ids):
                _refuse_independence(model, encoded, design.idvars[:depth], ids)
            return


def _check_levels(
    model: Model, encoded: EncodedEquation, names: tuple[str, ...], ids: pd.Categorical
) -> None:
    name = ":".join(names)
    family = encoded.equation.family
    count = len(ids.categories)
    if count < 2:
        raise DataError(f"{name} has only one level in the rows used. Remove its group term.")
    if encoded.equation.is_implied and (count == len(ids) or _never_changes(encoded, ids)):
        raise DataError(
            f"Latent means need compositions that vary within {name}, to tell a cluster's mean "
            'from its rows. Use center="geometric".'
        )
    has_residuals = family.is_normal or family.log_marginal or encoded.equation.low_rank
    if count == encoded.outcome.weights.sum().round() and has_residuals:
        raise DataError(
            f"Every level of {name} has one row, so its effects cannot be told from the residuals. "
            "Remove its group term, or group by a column whose values repeat."
        )
    if _never_changes(encoded, ids):
        raise DataError(f"{_repeated_outcome(model, encoded, names)}, and remove its group term.")


def _is_allowed_for(model: Model, encoded: EncodedEquation, ids: pd.Categorical) -> bool:
    design = model.design
    main = encoded.equation.main
    if design.survey and is_constant_within(unit_codes(model.rows, design.survey), ids.codes):
        return True
    # The likelihood of a person's start-stop rows is a product, unless events recur.
    person = encoded.equation.response.person
    is_person = person and is_constant_within(clusters(model.rows, person).codes, ids.codes)
    if is_person and np.bincount(ids.codes, encoded.outcome.censoring != 1).max() <= 1:
        return True
    grouped = [group.ids for group in main.groups if _lets_levels_differ(group)]
    fixed = [(name,) for name in sorted(design.factor_variables & main.variables)]
    for names in (*grouped, *main.ungrouped, *fixed):
        codes = clusters(model.rows, names).codes
        if is_constant_within(codes, ids.codes) and is_constant_within(ids.codes, codes):
            return True
    return False


def _lets_levels_differ(group: Group) -> bool:
    """Slopes alone leave a cluster's rows as good as independent."""
    return any(
        all(not factor.is_measured for factor in product.factors) for product in group.products
    )


def _refuse_independence(
    model: Model, encoded: EncodedEquation, names: tuple[str, ...], ids: pd.Categorical
) -> None:
    design = model.design
    term = "/".join(map(quoted, names))
    meant = f"(0|{':'.join(map(quoted, names))})"
    if _never_changes(encoded, ids):
        raise DataError(
            f"{_repeated_outcome(model, encoded, names)}. If they are meant, add {meant}."
        )
    if encoded.equation.response.composition or _has_between_coordinates(design, encoded.equation):
        raise FormulaError(
            f"The {len(ids):,} rows are repeated measures of {len(ids.categories):,} "
            f"{names[-1]} clusters, but the formula treats them as independent, so its intervals "
            f"would be too narrow. Add (1|{term}) to it; or {meant} if that is meant."
        )


def _has_between_coordinates(design: Design, equation: Equation) -> bool:
    if any(equation.variables.intersection(own.mean_columns) for own in design.levels):
        return True
    return any(
        equation.variables.intersection(recipe.columns(level))
        for recipe in design.compositions
        for level in ("aggregate", *recipe.levels[:-1])
    )


def _never_changes(encoded: EncodedEquation, ids: pd.Categorical) -> bool:
    y = encoded.outcome.y
    if encoded.equation.response.composition:
        y = y / np.nansum(y, axis=0)
    is_coarse = encoded.equation.family.is_discrete or (np.nan_to_num(y) % 1 == 0).all()
    enough = _CHANCE_REPEATS if is_coarse else 1
    if len(ids) - len(ids.categories) < enough:
        return False
    return np.allclose(y, y[:, first_rows(ids.codes)[ids.codes]], rtol=1e-12, atol=0)


def _repeated_outcome(model: Model, encoded: EncodedEquation, names: tuple[str, ...]) -> str:
    name = ":".join(names)
    frame = "comp.data" if model.design.compositions else "data"
    return (
        f"{encoded.equation.response.name} never changes within a level of {name}, so the "
        f"repeated rows add nothing. Keep one row per {name} with "
        f"subset=~{frame}.duplicated({list(names)})"
    )
