"""Refusing models that take a cluster's repeated rows for independent ones by oversight."""

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import first_rows, is_constant_within
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import DataError, FormulaError
from multilevelcoda_pymc.formula.design import Design, Grouping
from multilevelcoda_pymc.formula.encodings import Indicators, Shares
from multilevelcoda_pymc.formula.surveys import unit_codes
from multilevelcoda_pymc.formula.syntax import quoted
from multilevelcoda_pymc.model.problem import Problem

_CHANCE_REPEATS = 20  # A few repeats of a count or a rating can agree by chance.


def check_clusters(problem: Problem) -> None:
    """Refuse group terms that the data cannot inform, and a missing one for the `idvar`."""
    design = problem.layout.design
    for predictor, data in zip(design.predictors, problem.predictors, strict=True):
        for grouping, ids in zip(predictor.groupings, data.clusters, strict=True):
            _check_levels(problem, grouping.ids, ids)
    # The innermost clusters that have several rows.
    for depth in range(len(design.idvars), 0, -1):
        ids = clusters(problem.rows, design.idvars[:depth])
        if len(ids.categories) < len(ids):
            if len(ids.categories) > 1 and not _is_allowed_for(problem, ids):
                _refuse_independence(problem, design.idvars[:depth], ids)
            return


def _check_levels(problem: Problem, names: tuple[str, ...], ids: pd.Categorical) -> None:
    name = ":".join(names)
    count = len(ids.categories)
    if count < 2:
        raise DataError(f"{name} has only one level in the rows used. Remove its group term.")
    if count == problem.outcome.weights.sum().round() and problem.layout.family.is_normal:
        raise DataError(
            f"Every level of {name} has one row, so its effects cannot be told from the residuals. "
            "Remove its group term, or group by a column whose values repeat."
        )
    if _never_changes(problem, ids):
        raise DataError(f"{_repeated_outcome(problem, names)}, and remove its group term.")


def _is_allowed_for(problem: Problem, ids: pd.Categorical) -> bool:
    design = problem.layout.design
    main = design.predictors[0]
    if design.survey and is_constant_within(unit_codes(problem.rows, design.survey), ids.codes):
        return True
    grouped = [grouping.ids for grouping in main.groupings if _lets_levels_differ(grouping)]
    fixed = [(name,) for name in sorted(design.factor_variables & main.variables)]
    for names in (*grouped, *main.ungrouped, *fixed):
        codes = clusters(problem.rows, names).codes
        if is_constant_within(codes, ids.codes) and is_constant_within(ids.codes, codes):
            return True
    return False


def _lets_levels_differ(grouping: Grouping) -> bool:
    """Slopes alone leave a cluster's rows as good as independent."""
    return any(
        all(isinstance(factor, Indicators | Shares) for factor in term.factors)
        for term in grouping.terms
    )


def _refuse_independence(problem: Problem, names: tuple[str, ...], ids: pd.Categorical) -> None:
    design = problem.layout.design
    term = "/".join(map(quoted, names))
    meant = f"(0|{':'.join(map(quoted, names))})"
    if _never_changes(problem, ids):
        raise DataError(f"{_repeated_outcome(problem, names)}. If they are meant, add {meant}.")
    if design.response.composition or _has_between_coordinates(design):
        raise FormulaError(
            f"The {len(ids):,} rows are repeated measures of {len(ids.categories):,} "
            f"{names[-1]} clusters, but the formula treats them as independent, so its intervals "
            f"would be too narrow. Add (1|{term}) to it; or {meant} if that is meant."
        )


def _has_between_coordinates(design: Design) -> bool:
    return any(
        design.variables.intersection(recipe.columns(level))
        for recipe in design.compositions
        for level in ("aggregate", *recipe.levels[:-1])
    )


def _never_changes(problem: Problem, ids: pd.Categorical) -> bool:
    y = problem.outcome.y
    if problem.layout.design.response.composition:
        y = y / np.nansum(y, axis=0)
    is_coarse = problem.layout.family.is_discrete or (np.nan_to_num(y) % 1 == 0).all()
    enough = _CHANCE_REPEATS if is_coarse else 1
    if len(ids) - len(ids.categories) < enough:
        return False
    return np.allclose(y, y[:, first_rows(ids.codes)[ids.codes]], rtol=1e-12, atol=0)


def _repeated_outcome(problem: Problem, names: tuple[str, ...]) -> str:
    name = ":".join(names)
    frame = "comp.data" if problem.layout.design.compositions else "data"
    return (
        f"{problem.layout.design.response.name} never changes within a level of {name}, so the "
        f"repeated rows add nothing. Keep one row per {name} with "
        f"subset=~{frame}.duplicated({list(names)})"
    )
