"""Refusing the terms that cannot go together."""

import pandas as pd

from multilevelcoda_pymc.arrays import is_constant_within
from multilevelcoda_pymc.data.occasions import series_codes
from multilevelcoda_pymc.errors import DataError, FormulaError
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.surveys import unit_codes
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.series import Autoregression


def check_combination(design: Design, rows: pd.DataFrame, has_survey_labels: bool) -> None:
    is_sampled = has_survey_labels or design.has_survey_weights
    has_several = bool(design.equations[1:]) and not design.is_competing
    for equation in design.equations:
        has_series = equation.has(Autoregression)
        first = equation.term(FirstRows)
        if has_series and first:
            raise FormulaError(
                f"ar and the lag of {equation.response.name} describe the same persistence, and "
                "the data cannot tell them apart. Keep one."
            )
        if (has_series or first or has_several) and equation.response.frequency_weights:
            raise FormulaError(
                "A row with a frequency weight is several rows at one time, which a series, latent "
                "means or several outcomes cannot have. Give each observation its own row."
            )
        if equation.family.log_marginal and (is_sampled or has_series or equation.response.weights):
            raise FormulaError(
                "Each row of a logistic normal multinomial has residuals of its own, which leave "
                "no room for weights, a survey's design or ar. Use family='dirichlet_multinomial'."
            )
        sparse = (own for p in equation.predictors for own in p.products if own.is_sparse)
        is_latent = any(r.center == "latent" or r.lag_means for r in design.compositions)
        if any(sparse) and (is_sampled or is_latent):
            raise FormulaError(
                "A horseshoe's posterior is far from normal and its columns must be known, so it "
                "takes no survey weights or design, latent means or lag(…) of the parts. Drop one."
            )
        if first and design.timeline:
            own = equation.own_rows(rows)
            has_previous = pd.Series(own[first.column].to_numpy() == 0)
            longest = has_previous.groupby(series_codes(own, design.timeline.ids)).sum().max()
            if longest < 1 + bool(equation.main.groups):
                raise DataError(
                    f"The series are too short for the lag of {equation.response.name}: it takes "
                    "two pairs of consecutive rows in a cluster to tell it from the cluster's mean."
                )
        is_plain = equation.residual_series and not equation.predictors[1:]
        if is_sampled and (first or has_several or design.linked or (has_series and not is_plain)):
            raise FormulaError(
                "The survey adjustment covers one outcome, with ar only for normal residuals of "
                "one sigma. It does not yet cover latent means or series, lagged outcomes or "
                "(1|p|ID). Drop the design, or those terms."
            )


def check_series_in_units(design: Design, rows: pd.DataFrame) -> None:
    if design.survey and design.timeline and design.equations[0].residual_series:
        series = series_codes(rows, design.timeline.ids)
        if not is_constant_within(unit_codes(rows, design.survey), series):
            raise DataError(
                "A series spans several sampling units. Pass psu= the people, or above."
            )
