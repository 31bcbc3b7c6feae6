"""A survey's design: its strata, its sampling units, and the groups that lie within those."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import (
    Array,
    first_rows,
    is_constant_within,
    mean_reliability,
)
from multilevelcoda_pymc.columns.response import Outcome, read_weights
from multilevelcoda_pymc.data.frames import clusters, column, is_missing
from multilevelcoda_pymc.errors import DataError
from multilevelcoda_pymc.model.design import Design, Survey
from multilevelcoda_pymc.model.equation import Equation

type Ids = tuple[str, ...]


def learn_survey(
    design: Design, frame: pd.DataFrame, rows: pd.DataFrame, strata: Ids, units: Ids
) -> Survey:
    """Count each stratum's units in the whole `frame`, of which `rows` are fitted."""
    units = units or _outermost_group(design, rows, strata)
    known = np.ones(len(frame), dtype=bool)
    for name in (*strata, *units):
        clusters(rows, [name])  # Refuses a fitted row without a label.
        known &= ~is_missing(column(frame, name))
    counted = frame[known]
    stratum = stratum_labels(counted, strata)
    first = first_rows(unit_codes(counted, Survey(strata, units, {})))
    sizes = np.bincount(stratum.codes[first]).tolist()
    # A stratum without fitted rows adds nothing to the variance, so no degrees of freedom either.
    fitted = set(stratum_labels(rows, strata).categories)
    pairs = zip(stratum.categories, sizes, strict=True)
    survey = Survey(strata, units, {name: size for name, size in pairs if name in fitted})
    if survey.degrees_of_freedom < 1:
        raise DataError(
            "No stratum has two sampling units, so the design's variance cannot be estimated. "
            "Check that psu= names the units and strata= the strata, or leave out strata=."
        )
    return survey


def stratum_labels(rows: pd.DataFrame, strata: Ids) -> pd.Categorical:
    if strata:
        return clusters(rows, strata)
    return pd.Categorical.from_codes(np.zeros(len(rows), int), pd.Index([""]))


def unit_codes(rows: pd.DataFrame, survey: Survey) -> Array:
    """Each row's sampling unit. Their labels may repeat across strata."""
    if not survey.units:
        return np.arange(len(rows))
    return clusters(rows, (*survey.strata, *survey.units)).codes.astype(int)


def level_weights(design: Design, rows: pd.DataFrame, ids: pd.Categorical, weights: Array) -> Array:
    """Each group's survey weight. A group that crosses units was not sampled.

    Its rows' weights, over its own, add up to their effective number. With their plain mean,
    weights that vary within groups would inflate the group SD.
    """
    crosses = design.survey and not is_constant_within(unit_codes(rows, design.survey), ids.codes)
    if crosses or not design.has_survey_weights:
        return np.ones(len(ids.categories))
    if design.lacks_adjustment:
        return np.bincount(ids.codes, weights) / np.bincount(ids.codes)
    return np.bincount(ids.codes, weights**2) / np.bincount(ids.codes, weights)


def fitting_weights(
    design: Design, equation: Equation, rows: pd.DataFrame, outcome: Outcome, x: Array
) -> Array:
    """The rows' weights, lowered so that uneven ones do not make their group count for more.

    By `level_weights` a group counts as its mean weight times its rows' design effect. Where its
    mean is all noise, that is offset by its fewer effective rows. Where it is reliable, it is not.
    """
    weights = outcome.weights
    if design.survey is None:
        return weights
    units = unit_codes(rows, design.survey)
    groups = [clusters(rows, group.ids).codes for group in equation.main.groups]
    for codes in sorted(groups, key=np.max, reverse=True):
        if is_constant_within(units, codes) and not is_constant_within(weights, codes):
            values = np.nan_to_num(equation.family.pilot(outcome, equation.response))
            residuals = values - np.linalg.lstsq(x.T, values.T)[0].T @ x
            efficiency = np.bincount(codes, weights) ** 2 / np.bincount(codes, weights**2)
            efficiency /= np.bincount(codes)
            weights = weights * (1 - mean_reliability(residuals, codes) * (1 - efficiency))[codes]
    return weights / weights.mean()


def _outermost_group(design: Design, rows: pd.DataFrame, strata: Ids) -> Ids:
    """The ids of the groups that were sampled whole; none if the rows were."""
    candidates: Sequence[Ids] = design.groupings or ([design.idvars] if design.idvars else [])
    candidates = [*candidates, *filter(None, [design.equations[0].response.person])]
    stratum = stratum_labels(rows, strata).codes
    codes = {ids: clusters(rows, ids).codes for ids in candidates}
    codes = {
        ids: own
        for ids, own in codes.items()
        if is_constant_within(stratum, own) and own.max() >= stratum.max() + 1
    }
    outermost = [
        ids
        for ids, own in codes.items()
        if not any(
            other.max() < own.max() and is_constant_within(other, own) for other in codes.values()
        )
    ]
    weights = read_weights(design.equations[0].response, rows)

    def likelihood(ids: Ids) -> tuple[bool, bool, int]:
        """Of crossed groups, people carry the weights and occasions do not."""
        is_cluster = bool(set(ids) & set(design.idvars))
        return is_constant_within(weights, codes[ids]), is_cluster, int(codes[ids].max())

    return max(outermost, key=likelihood, default=())
