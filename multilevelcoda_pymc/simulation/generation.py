"""Drawing a true model's outcomes: each after its causes, and day by day where there are lags."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array, new_seed
from multilevelcoda_pymc.columns.typed import typed_frame
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import Error, listing
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.causes import between_columns, causal_order, causes, descendants
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.prediction.predict import predict
from multilevelcoda_pymc.simulation.follow_up import observed
from multilevelcoda_pymc.terms.series import Autoregression

SEEN = "(seen)"  # the column that marks the rows that the study will have


def with_levels(
    frame: pd.DataFrame, names: Collection[str], seen: Array | None = None
) -> pd.DataFrame:
    """With `x_between` and `x_within`, as `center` will make them from the seen rows."""
    seen = frame[SEEN].to_numpy() if seen is None else seen
    added: dict[str, pd.Series] = {}
    for name in (name for name in names if frame[name].dtype.kind in "if"):
        means = (
            frame[name].where(seen).groupby(frame["ID"], observed=True).transform("mean").fillna(0)
        )
        added |= {f"{name}_between": means, f"{name}_within": frame[name] - means}
    return frame.assign(**added)


def coordinates(recipe: Coordinates, frame: pd.DataFrame, seen: Array) -> dict[str, Array]:
    """With the means of the seen rows; for a cluster that has none, of all its rows."""
    parts = frame[list(recipe.parts)].to_numpy()
    codes = clusters(frame, recipe.idvars).codes
    counted = seen | (np.bincount(codes, seen) == 0)[codes]
    means = recipe.cluster_means(frame, np.where(counted[:, None], parts, np.nan))
    return recipe.split(recipe.forward(parts), means)


def generated(
    true: Fit, frame: pd.DataFrame, follow_up: float | None, rng: np.random.Generator
) -> tuple[Fit, pd.DataFrame]:
    """The true model on its new rows, and the frame with the outcomes."""
    design = true.model.design
    gates = design.timeline.gates(design.compositions) if design.timeline else {}
    lagging = [own.name for own in design.equations if gates.keys() & own.variables]
    daily = descendants(causes(design), lagging)
    order = causal_order(design)
    # The first of some competing causes draws for them all.
    order = [
        e
        for k, e in enumerate(order)
        if not any(e is x for a in order[:k] for x in design.rivals(a))
    ]
    given = frame
    for equation in (own for own in order if own.name in daily):
        means = between_columns(equation.response, design.compositions, ["ID"])
        if held := sorted(means & design.variables - design.latent_columns):
            raise Error(f"{listing(held)} would hold days that it also helps to cause. Remove it.")
    days = [(e, None) for e in order if e.name not in daily]
    days += [(e, day) for day in np.unique(frame["Time"]) for e in order if e.name in daily]
    # A series of residuals must be the same one on every day.
    seeds = {
        own.name: new_seed(rng) for own in order if own.name in daily and own.has(Autoregression)
    }
    frame = frame.copy()
    for equation, day in days:
        own = next(fit for fit in true.outcomes if fit.equation.name == equation.name)
        seed = seeds.get(equation.name, rng)
        if follow_up is not None and equation.response.is_censored:
            times = np.vstack([_drawn(cause, seed) for cause in (own, *own.rivals)])
            columns, takes_place = observed(own, times, given, follow_up)
            frame.loc[own.data.index[~takes_place], SEEN] = False
        else:
            columns = _outcomes(own, _drawn(own, seed))
        drawn = pd.DataFrame(columns, own.data.index)
        for name, values in drawn.items():
            if name in frame and day is not None:
                frame[name] = frame[name].mask(
                    (frame["Time"] == day) & frame.index.isin(drawn.index), values
                )
            else:
                frame[name] = values.reindex(frame.index, method="bfill").ffill()
        if len(days) > 1:
            true = Fit(_updated(true.model, equation, frame), true.idata, true.settings)
    return true, frame


def _drawn(true: Fit, seed: int | np.random.Generator) -> Array:
    """New outcomes: (components, rows)."""
    draws = predict(true, None, "predictive", "fitted", seed, with_neighbours=False).draws
    return np.atleast_3d(draws.to_numpy()[0])[0].T


def _outcomes(true: Fit, values: Array) -> dict[str, object]:
    """As the columns on the left-hand side."""
    response = true.equation.response
    family = true.equation.family
    names = [node.text for node in response.values]
    if response.categories:
        is_ordered = family.outcome == "ordinal"
        return {
            names[0]: pd.Categorical.from_codes(
                values[0].astype(int), response.categories, is_ordered
            )
        }
    return dict(zip(names, values.astype(int) if family.is_discrete else values, strict=True))


def _updated(model: Model, equation: Equation, frame: pd.DataFrame) -> Model:
    """With one equation's outcomes from the frame, and the columns that follow from them."""
    design = model.design
    own = frame.loc[model.rows.index]
    seen = own[SEEN].to_numpy()
    names = sorted(equation.response.variables)
    columns = dict(with_levels(typed_frame(own, names, ["ID"], ()), names, seen).items())
    if recipe := equation.response.composition:
        columns |= coordinates(recipe, own, seen)
    rows = model.rows.assign(**{name: x for name, x in columns.items() if name in model.rows})
    if design.timeline:
        kept = [
            r for r in design.compositions if not r.lag_means or r.name in design.timeline.modelled
        ]
        rows = replace(design.timeline, covariates=()).with_lags(rows, kept)
    return Model(model.spec, rows)
