"""Outcomes from a formula and true parameter values, through the code that predicts from fits."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import keywords
from multilevelcoda_pymc.errors import Error, FormulaError, listing, nearest
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.registry import find_family
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.summary import parameter_names
from multilevelcoda_pymc.model.binding import (
    Formula,
    formula_text,
    left_side,
    with_independent_rows,
)
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.model import CENTRED, Model
from multilevelcoda_pymc.model.prior_draws import draw_from_priors
from multilevelcoda_pymc.model.specification import specify
from multilevelcoda_pymc.model.variables import posterior_dataset
from multilevelcoda_pymc.priors.choice import DOMAINS
from multilevelcoda_pymc.priors.correlations import correlations
from multilevelcoda_pymc.priors.specs import SLOPE_SCALE
from multilevelcoda_pymc.priors.unknowns import Simplex
from multilevelcoda_pymc.simplex.operations import checked_finite

type Truth = Mapping[str, ArrayLike]


def true_model(
    formula: Formula,
    comp: Composition,
    family: str | Family,
    link: str | None,
    truth: Truth,
    categories: Sequence[object] | None,
    follow_up: float | None,
    rng: np.random.Generator,
) -> Fit:
    """A `Fit` whose one draw is the truth, with group effects drawn from their distribution."""
    record = find_family(family)
    response = left_side(formula_text(formula), comp.coordinates)
    data = Composition(
        comp.data.assign(
            **_placeholders(response, record, len(comp.data), categories, follow_up, comp.data)
        ),
        comp.coordinates,
    )
    record = record.form_with(truth)
    model = specify(with_independent_rows(formula, "ID"), data, record, link)
    (equation,) = model.design.equations
    drawn = posterior_dataset(model, draw_from_priors(model, 1, rng), 1)
    own = {"sd", "cor"}
    own.update(term.variable for term in equation.effects)
    own.update(model.variables.keys() - {SLOPE_SCALE, f"{CENTRED}sd", f"{CENTRED}cor"})
    posterior = _filled(drawn.drop_vars([name for name in drawn if name not in own]), model, truth)
    _centre_shares(model, posterior)
    try:
        draws = Draws(equation, posterior)
        for term in equation.effects:
            factor = draws.factor(term)
            effects = posterior[term.variable].to_numpy()
            effects[0] = factor @ rng.standard_normal(effects.shape[1:])
            if term.size < len(term.effects):  # The slopes of shares have been centred.
                posterior["sd"].loc[..., term.labels] = np.linalg.norm(factor, axis=2)
                posterior["cor"].loc[..., term.pair_labels] = correlations(factor, term.sets)
        draws.parameters  # noqa: B018  Factorises the residual correlations.
    except np.linalg.LinAlgError:
        raise Error("The true correlations contradict each other. Make them smaller.") from None
    return Fit(model, xr.DataTree.from_dict({"posterior": posterior}), Settings(1, None, 1, 0))


def outcome_columns(
    model: Fit, follow_up: float | None, rng: np.random.Generator
) -> dict[str, object]:
    """New values of the columns on the left-hand side."""
    response = model.equation.response
    values = np.atleast_3d(model.predict(kind="predictive", random_seed=rng).draws.to_numpy()[0])[
        0
    ].T
    names = [node.text for node in response.values]
    if response.categories:
        return {
            names[0]: pd.Categorical.from_codes(
                values[0].astype(int),
                response.categories,
                ordered=model.equation.family.outcome == "ordinal",
            )
        }
    if (marker := response.event or response.status) and follow_up is not None:
        seen = values[0] <= follow_up
        return {
            names[0]: np.minimum(values[0], follow_up),
            marker.text: seen.astype(int) if response.event else np.where(seen, "none", "right"),
        }
    return dict(
        zip(names, values.astype(int) if model.equation.family.is_discrete else values, strict=True)
    )


def _placeholders(
    response: Response,
    family: Family,
    rows: int,
    categories: Sequence[object] | None,
    follow_up: float | None,
    frame: pd.DataFrame,
) -> dict[str, object]:
    """Outcomes that let the formula be bound. Nothing that is simulated depends on them."""
    marker = response.event or response.status
    if response.upper or any(
        node.kind != "name" for node in (*response.values, *filter(None, [marker]))
    ):
        raise FormulaError("To simulate, the left side must name plain columns, such as 'y ~ …'.")
    if (marker or family.has_baseline) and (follow_up is None or not follow_up > 0):
        raise Error("Give follow_up, the time at which observation ends.")
    if response.composition:
        return {}
    if taken := [node.text for node in response.values if node.text in frame]:
        raise Error(f"The outcome {listing(taken)} is also a simulated column. Rename it.")
    rng = np.random.default_rng(0)
    columns: dict[str, object] = {
        node.text: rng.uniform(0.1, 0.9, rows) for node in response.values
    }
    name = response.values[0].text
    if family.outcome in ("ordinal", "nominal"):
        if not categories:
            raise Error("Give the outcome's categories, such as categories=['low', 'mid', 'high'].")
        columns[name] = pd.Categorical.from_codes(
            np.arange(rows) % len(categories), list(categories), ordered=True
        )
    elif family.is_discrete:
        columns[name] = np.arange(rows) % 2
    elif follow_up:
        columns[name] = rng.permutation(np.linspace(0, follow_up, rows + 1)[1:])
    return columns | ({marker.text: 1 if response.event else "none"} if marker else {})


def members_of(key: str, posterior: xr.Dataset, model: Model) -> list[str]:
    """The parameters that a name in `truth` sets."""
    names = parameter_names(posterior)
    every = [name for own in names.values() for name in own]
    groups = {**keywords(model.design.compositions), **names}
    members = [key] if key in every else [name for name in groups.get(key, ()) if name in every]
    if not members:
        raise Error(f"The model has no parameter {key!r}. {nearest(key, every)}")
    return members


def _centre_shares(model: Model, posterior: xr.Dataset) -> None:
    """Restate the true coefficients as a fit does: shares' sum to zero, and η is the same."""
    (encoded,) = model.encoded
    for index, data in enumerate(encoded.predictors):
        linear = data.predictor.linear
        constraint = linear.free.constraint
        if constraint.shape[0] > constraint.shape[1]:
            true = Draws(encoded.equation, posterior).coefficients[index][:, 0, : len(constraint)]
            x = data.matrices.x[: len(constraint)].T
            excess = true - true @ constraint @ constraint.T
            moved = np.linalg.lstsq(x @ constraint, x @ excess.T)[0].T @ constraint.T
            restated = true - excess + moved
            restated[np.abs(restated) < 1e-10 * np.abs(restated).max()] = 0
            skipped = int(linear.target.has_thresholds)
            posterior["beta"].loc[..., list(linear.coefficient_labels)] = restated[
                :, skipped:
            ].ravel()
            if skipped:
                posterior["threshold"] -= restated[0, 0]


def _filled(posterior: xr.Dataset, model: Model, truth: Truth) -> xr.Dataset:
    (equation,) = model.design.equations
    names = parameter_names(posterior)
    sets = {key: members_of(key, posterior, model) for key in truth}
    given: dict[str, float] = {}
    # Narrow names win.
    for key in sorted(truth, key=lambda key: (-len(sets[key]), sets[key] == [key])):
        members = sets[key]
        numbers = checked_finite(truth[key], f"true values of {key}")
        if numbers.shape not in ((), (len(members),)):
            raise Error(f"Give {key!r} one value, or {len(members)}: {listing(members)}.")
        given |= dict(zip(members, np.broadcast_to(numbers, len(members)).tolist(), strict=True))
    domains = {"sd": "positive"} | {p.name: p.domain for p in equation.parameters}
    neutral = {p.name: p.neutral(equation.response) for p in equation.parameters if p.neutral}
    for variable, unknowns in model.variables.items():
        if all(isinstance(unknown, Simplex) for unknown in unknowns):
            domains[variable] = "unit"
            equal = [np.full(len(u.labels), 1 / len(u.labels)) for u in unknowns]
            neutral.setdefault(variable, np.concatenate(equal))
    for variable, own in names.items():
        default = 0.0 if variable in ("beta", "cor", "rescor") else np.nan
        defaults = neutral.get(variable, np.full(len(own), default))
        values = np.array(
            [given.get(name, value) for name, value in zip(own, defaults, strict=True)]
        )
        if absent := [name for name, value in zip(own, values, strict=True) if np.isnan(value)]:
            raise Error(
                f"truth lacks {listing(absent)}. Only coefficients and correlations default to 0."
            )
        lowest, highest = DOMAINS.get(domains.get(variable, ""), (-np.inf, np.inf))
        if (
            values.min() < lowest
            or values.max() > highest
            or (domains.get(variable) == "ordered" and (np.diff(values) <= 0).any())
        ):
            raise Error(
                f"The true {variable} is out of range or out of order: {listing(values.tolist())}."
            )
        for unknown in model.variables.get(variable, ()):
            own_values = pd.Series(values, own).get([f"{variable}({x})" for x in unknown.labels])
            if isinstance(unknown, Simplex) and not np.isclose(own_values.sum(), 1):
                raise Error(f"The true values of {unknown.name} must add up to one.")
        posterior[variable] = posterior[variable].copy(
            data=values.reshape(posterior[variable].shape)
        )
    return posterior
