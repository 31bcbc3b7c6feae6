"""`time_varying`: the coefficients inside `tv`, over time."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.effects.outcomes import labelled, stacked
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.families.events import event_quantiles
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.estimates import Estimates, crossed
from multilevelcoda_pymc.prediction.hazards import log_hazards
from multilevelcoda_pymc.prediction.risks import MAX_TIMES
from multilevelcoda_pymc.prediction.surface import checked_fit, surface_of
from multilevelcoda_pymc.simplex.operations import checked_finite
from multilevelcoda_pymc.terms.factors import labels_of

_POINTS = 25
_NUDGE = 1e-3  # of a column's SD


def time_varying(m: Fit, time: ArrayLike | None = None) -> Estimates:
    """The log hazard ratio of each coefficient inside `tv`, at each `time`.

    Parameters
    ----------
    m
        A fit with a `tv` term.
    time
        Times on the model's own scale, such as age. By default they span the middle 95% of the
        events.

    Returns
    -------
    Estimates
        Its `.plot()` draws the curves.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> people = mc.datasets.load("cohort").assign(Died=lambda x: x["Cause"] != "alive")[:600]
    >>> m = mc.fit("censored(Years, event=Died) ~ tv(Age)", people, "cox", random_seed=1)
    >>> mc.time_varying(m, [2, 10]).summary()["time"].tolist()
    [2.0, 10.0]
    """
    fits = [own for own in checked_fit(m).outcomes if own.equation.time_varying]
    if not fits:
        raise Error("No coefficient varies with time. Write tv(x) in a cox or weibull formula.")
    results = [_of_equation(own, time) for own in fits]
    return stacked(m, list(map(labelled, fits, results))) if m.outcomes[1:] else results[0]


def _of_equation(m: Fit, time: ArrayLike | None) -> Estimates:
    equation = m.equation
    outcome = m.encoded.outcome
    first = 0 if outcome.entry is None else outcome.entry.min()
    last = outcome.last_seen.max()
    if time is None:
        early, late = event_quantiles(equation.response, outcome, [0.025, 0.975])
        time = np.linspace(early, late, _POINTS)
    times = pd.unique(checked_finite(time, "times").ravel())
    if not 0 < len(times) <= MAX_TIMES or times.min() < first or times.max() > last:
        raise Error(
            f"Give 1 to {MAX_TIMES:,} times within the follow-up, {first:.4g} to {last:.4g}."
        )

    surface = surface_of(m)
    log_hazard = log_hazards(surface, times[:, None])
    tilted = m.encoded.predictors[-1]
    known = [label for product in equation.main.products for label in product.labels]
    columns = labels_of(tilted.predictor.products)
    names = [label for term in equation.time_varying for label in labels_of(term.products)]
    values = []
    for name in names:
        step = _NUDGE / tilted.matrices.x[columns.index(name)].std() * np.array([-0.5, 0.5])
        etas = [np.zeros((len(own.coefficients), surface.count, 2)) for own in surface.predictors]
        etas[0] += surface.predictors[0].coefficients[..., known.index(name), None] * step
        etas[-1] += surface.predictors[-1].coefficients[..., columns.index(name), None] * step
        values.append(np.diff(log_hazard(etas))[..., 0] / np.diff(step))
    keys = crossed(pd.DataFrame({"term": names}), {"time": times})
    scale_name = str(equation.response.values[0])
    return Estimates(
        keys, np.vstack(values), surface.chains, "Log hazard ratio", time_name=scale_name
    )
