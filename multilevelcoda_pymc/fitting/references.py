"""The rows that substitutions and marginal means start from, in models with latent means."""

import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.fitted_state import FittedState
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import mean_reader
from multilevelcoda_pymc.terms.first_rows import FirstRows


def reference_rows(model: Model, equation: Equation, posterior: xr.Dataset) -> pd.DataFrame:
    """Clusters are at their posterior mean composition, and the outcome was at its mean before."""
    rows = equation.own_rows(model.rows)
    if not model.design.latent_means:
        return rows
    state = FittedState(model, mean_reader(posterior))
    positions = np.flatnonzero(equation.has_rows(model.rows))
    changed: dict[str, np.ndarray] = {}
    for mean in model.design.latent_means:
        departures = model.latent.departures(mean, positions, state)
        for dependence, departure in zip(mean.dependences, departures, strict=True):
            for name, sign, gate in dependence.steps:
                values = changed.get(name, rows[name].to_numpy())
                values = values + sign * departure[0] * (rows[gate].to_numpy() if gate else 1)
                changed[name] = 0 * values if gate and mean.equation == equation.name else values
    if first := equation.term(FirstRows):
        changed[first.column] = np.zeros(len(rows))
    return rows.assign(**changed)
