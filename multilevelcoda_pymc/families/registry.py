"""Finding a family by name, and checking that it suits the outcome."""

import copyreg
from collections.abc import Callable
from dataclasses import fields

import numpy as np
import pandas as pd

from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.errors import DataError, Error, FormulaError, check_choice, listing
from multilevelcoda_pymc.families.categories import CATEGORICAL, CUMULATIVE
from multilevelcoda_pymc.families.continuous import CONTINUOUS
from multilevelcoda_pymc.families.counted import COUNTED, LOW_RANK_COUNTS
from multilevelcoda_pymc.families.counts import COUNTS
from multilevelcoda_pymc.families.cox import COX
from multilevelcoda_pymc.families.family import Family, Parameter
from multilevelcoda_pymc.families.hurdle_dirichlet import HURDLE_DIRICHLET
from multilevelcoda_pymc.families.hurdles import HURDLES
from multilevelcoda_pymc.families.links import LINKS
from multilevelcoda_pymc.families.many_parts import LOW_RANK_NORMAL
from multilevelcoda_pymc.families.multivariate import (
    DIRICHLET,
    LOGISTIC_NORMAL,
    MULTIVARIATE_NORMAL,
    SGB_FAMILY,
    SGB_GIVEN_A,
)
from multilevelcoda_pymc.families.ordered_beta import ORDERED_BETA
from multilevelcoda_pymc.families.weibull import WEIBULL

_NAMED = (
    *CONTINUOUS,
    ORDERED_BETA,
    WEIBULL,
    *COUNTS,
    *HURDLES,
    CUMULATIVE,
    CATEGORICAL,
    COX,
    DIRICHLET,
    SGB_FAMILY,
    HURDLE_DIRICHLET,
    *COUNTED,
)
_VARIANTS = (MULTIVARIATE_NORMAL, LOGISTIC_NORMAL, SGB_GIVEN_A, LOW_RANK_NORMAL, LOW_RANK_COUNTS)
_BUILT_IN = {family.name: family for family in (*_NAMED, *_VARIANTS)}
_REGISTERED: dict[str, Family] = {}


def is_built_in(family: Family) -> bool:
    return _BUILT_IN.get(family.name) is family


def register_family(family: Family) -> None:
    """Make a family of your own known by name, to `fit` and to `load`.

    Parameters
    ----------
    family
        Its name must not be that of another family.

    Returns
    -------
    None

    Examples
    --------
    >>> import pymc as pm
    >>> import multilevelcoda_pymc as mc
    >>> mc.register_family(mc.Family("unit_laplace", lambda p: pm.Laplace.dist(p.mu, 1)))
    """
    if is_built_in(family):
        return
    if family.name in _BUILT_IN:
        raise Error(f"{family.name!r} is a built-in family. Give yours another name.")
    if family.distribution is None and (family.log_density is None or family.random is None):
        raise Error("A family needs a distribution, or else both log_density and random.")
    for link in family.links:
        check_choice("links", link, list(LINKS))
    _REGISTERED[family.name] = family


def find_family(family: str | Family) -> Family:
    """The record with this name."""
    if isinstance(family, Family):
        register_family(family)
        return family
    if not isinstance(family, str) or family not in _BUILT_IN | _REGISTERED:
        raise Error(
            f"The family {family!r} is unknown. Choose from "
            f"{listing([*(f.name for f in _NAMED), *_REGISTERED], 40)}, or pass your own "
            "mc.Family to mc.register_family first."
        )
    return (_BUILT_IN | _REGISTERED)[family]


def _for_another_process(family: Family) -> tuple[Callable[..., Family], tuple[object, ...]]:
    """A built-in family is sent by its name, and a user's as it is."""
    if is_built_in(family):
        return find_family, (family.name,)
    return Family, tuple(getattr(family, field.name) for field in fields(family))


def _parameter_of(family: Family, position: int) -> Parameter:
    return family.parameters[position]


def _parameter_for_another_process(
    parameter: Parameter,
) -> tuple[Callable[..., Parameter], tuple[object, ...]]:
    for family in _BUILT_IN.values():
        if parameter in family.parameters:
            return _parameter_of, (family, family.parameters.index(parameter))
    return Parameter, tuple(getattr(parameter, field.name) for field in fields(parameter))


copyreg.pickle(Family, _for_another_process)
copyreg.pickle(Parameter, _parameter_for_another_process)


def variant(family: Family, response: Response) -> Family:
    """The form of the family that this left-hand side calls for."""
    if family.name == "gaussian" and response.labels:
        family = LOGISTIC_NORMAL if response.composition else MULTIVARIATE_NORMAL

    if response.rank:
        family = _BUILT_IN.get(f"{family.name}_of_low_rank", family)
    name = f"The {family.name} family"
    if family.outcome == "composition" and not response.composition:
        raise FormulaError(f"{name} is for compositions. Write 'ilr ~ …' on mc.complr's result.")
    if response.labels and family.outcome not in ("composition", "multivariate"):
        allowed = listing(f.name for f in _NAMED if f.outcome == "composition")
        raise FormulaError(f"{name} takes one outcome. Use gaussian; or for ilr, one of {allowed}.")
    if (family.outcome == "trials") != bool(response.trials):
        raise FormulaError("p(successes, trials) ~ … must be used together with a binomial family.")
    if response.entry and family.hazard is None:
        allowed = listing(f.name for f in _NAMED if f.hazard)
        raise FormulaError(
            f"{name} has no hazard to enter late. With entry=, use one of {allowed}."
        )
    if response.is_censored and family.log_survival is None:
        allowed = listing(f.name for f in _NAMED if f.log_survival)
        raise FormulaError(f"{name} cannot be censored. Use one of {allowed}.")
    return family


def check_outcome(family: Family, response: Response, outcome: Outcome, rows: pd.DataFrame) -> None:
    """Refuse values that the family gives no probability to."""
    name = response.values[0] if response.cause else response.name
    name = "every part" if response.composition else name
    refuse_rows(
        rows,
        ~family.support.contains(outcome.y).all(0),
        f"For the {family.name} family {name} must be {family.support.description}, but is not",
        family.support.remedy,
    )
    if family.is_discrete:
        problem = f"For the {family.name} family {response.name} must be a whole number, but is not"
        remedy = "Correct those rows, or choose another family."
        refuse_rows(rows, (outcome.y % 1 != 0).any(0), problem, remedy)
    if response.composition and family.takes_zero_parts:
        check_occurrence(response, outcome, rows)
    if outcome.trials is not None:
        bad = (outcome.y[0] > outcome.trials) | (outcome.trials % 1 != 0)
        problem = f"{response.trials} is not a whole number at least as large as {response.name}"
        refuse_rows(rows, bad, problem, "The form is p(successes, trials).")


def check_occurrence(response: Response, outcome: Outcome, rows: pd.DataFrame) -> None:
    """Refuse a row with nothing in it, and a part that is never there."""
    assert response.composition
    is_there = outcome.y > 0
    refuse_rows(rows, ~is_there.any(0), "Every part is zero", "Remove those rows.")
    if absent := np.array(response.composition.parts)[~is_there.any(1)].tolist():
        raise DataError(
            f"{listing(absent)} never occurs in the {len(rows):,} rows used, so nothing is known "
            "of its share. Leave it out with comp.subset, or merge it with comp.amalgamate."
        )


def check_variation(response: Response, values: np.ndarray) -> None:
    """Refuse an outcome that is the same in every row."""
    if (np.ptp(values, axis=1) <= 1e-13 * np.abs(values).max(1)).any():
        raise DataError(
            f"The outcome {response.name} is the same in all {values.shape[1]:,} rows used, so "
            "there is nothing to explain. Check the column."
        )
