"""`e_value`: how strong a confounder would have to be to explain a ratio away."""

import re

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.ratios import TIME_RATIO
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.interval_text import point_estimates
from multilevelcoda_pymc.questions.coefficients import coefficients


def e_value(result: Estimates | Fit, rare: bool = False, ci_prob: float = 0.95) -> pd.DataFrame:
    """The least risk ratio that a confounder needs, with both exposure and outcome, to explain it.

    For a risk ratio r above 1, it is r + √(r (r − 1)) (VanderWeele and Ding). Odds and hazard
    ratios are first taken to the risk ratios that they approximate.

    Parameters
    ----------
    result
        Ratios, such as those of `substitution(contrast="hazard_ratio")`; or a fit, for its slopes.
    rare
        Whether under about 15% have the outcome. Odds and hazard ratios then count as risk ratios.
        Otherwise they count for less, which is the cautious reading.
    ci_prob
        The probability within the interval.

    Returns
    -------
    pandas.DataFrame
        The summary with `e_value`, for the estimate, and `e_value_limit`, for the end of the
        interval that is nearer to 1. That is 1 if the interval holds 1.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> ratios = mc.substitution(mc.datasets.example_fit(), 10, contrast="ratio")
    >>> bool((mc.e_value(ratios)["e_value"] >= 1).all())
    True
    """
    ratios = coefficients(result, exponentiate=True) if isinstance(result, Fit) else result
    if not isinstance(ratios, Estimates) or ratios.null != 1:
        raise Error('E-values are for ratios. Ask for contrast="ratio" or "hazard_ratio" first.')
    if ratios.quantity == TIME_RATIO:
        raise Error('A ratio of times has no E-value. Use a result with contrast="hazard_ratio".')
    summary = ratios.summary(ci_prob)
    kind = re.search(r"(odds|hazard) ratio|ratio of (odds|hazard)", ratios.quantity.lower())
    name = "" if rare or not kind else kind[1] or kind[2]
    mean, lower, upper = (
        _as_risk_ratio(x.to_numpy(), name)
        for x in (point_estimates(summary), summary["lower"], summary["upper"])
    )
    return summary.assign(
        e_value=_strength(mean), e_value_limit=_strength(np.clip(1, lower, upper))
    )


def _as_risk_ratio(ratio: Array, kind: str) -> Array:
    if kind == "hazard":
        return (1 - 0.5 ** np.sqrt(ratio)) / (1 - 0.5 ** np.sqrt(1 / ratio))
    return np.sqrt(ratio) if kind == "odds" else ratio


def _strength(ratio: Array) -> Array:
    above = np.maximum(ratio, 1 / ratio)
    return above + np.sqrt(above * (above - 1))
