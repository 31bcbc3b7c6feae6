"""A fit's parameters as a result like any other."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.ratios import ratio_kinds
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.surface import checked_fit


def coefficients(m: Fit, exponentiate: bool = False) -> Estimates:
    """The population-level slopes, for `select`, `contrasts`, tables and forest plots.

    Parameters
    ----------
    m
        A fit.
    exponentiate
        Give those that are logs of odds, hazard or rate ratios as such, and leave out the others.
        Tables and plots then show medians, since a ratio has a long tail.

    Returns
    -------
    Estimates
        With the column `parameter`. Intercepts are left out, unless there is nothing else.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.coefficients(mc.datasets.example_fit()).select(parameter="Female").table().shape
    (1, 1)
    """
    every = checked_fit(m).coefficient_names
    names = [name for name in every if name.rpartition("~")[2] != "Intercept"] or every
    chains = m.idata["posterior"].sizes["chain"]
    if not exponentiate:
        return Estimates(
            pd.DataFrame({"parameter": names}), draws_of(m, names), chains, "Coefficient"
        )
    kinds = ratio_kinds(m.design, names)
    quantity, *others = set(kinds.values())
    keys = pd.DataFrame({"parameter": list(kinds)})
    ratios = np.exp(draws_of(m, list(kinds)))
    medians = {"median": np.median(ratios, axis=1)}
    return Estimates(keys, ratios, chains, "Ratio" if others else quantity, 1.0, medians)


def draws_of(m: Fit, names: Sequence[str]) -> Array:
    """(names, draws)."""
    draws = m.draws.sel(parameter=list(names)).to_numpy()
    return draws.reshape(draws.shape[0] * draws.shape[1], len(names)).T
