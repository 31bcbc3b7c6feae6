"""Outcomes from a formula and true parameter values, through the code that predicts from fits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.errors import Error, FormulaError, listing, nearest
from multilevelcoda_pymc.families.cox import constant_baseline
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.registry import find_family
from multilevelcoda_pymc.formula.bind import (
    formula_text,
    keywords,
    left_side,
    with_independent_rows,
)
from multilevelcoda_pymc.formula.design import Response
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.inference.nuts import Settings
from multilevelcoda_pymc.inference.posterior import Draws, correlations, posterior_dataset
from multilevelcoda_pymc.inference.specification import specify
from multilevelcoda_pymc.inference.summary import parameter_names
from multilevelcoda_pymc.model.prior_draws import draw_from_priors
from multilevelcoda_pymc.model.priors import DOMAINS
from multilevelcoda_pymc.model.problem import Problem
from multilevelcoda_pymc.simplex.operations import checked_finite


def true_model(
    formula: Any,
    comp: Composition,
    family: str | Family,
    link: str | None,
    truth: Mapping[str, Any],
    categories: Sequence[Any] | None,
    follow_up: float | None,
    rng: np.random.Generator,
) -> Fit:
    """A `Fit` whose one draw is the truth, with group effects drawn from their distribution."""
    record, response = find_family(family), left_side(formula_text(formula), comp.coordinates)
    data = Composition(
        comp.data.assign(
            **_placeholders(response, record, len(comp.data), categories, follow_up, comp.data)
        ),
        comp.coordinates,
    )
    fixed = {"a": truth["a"]} if record.name == "sgb" and "a" in truth else None
    spec, problem = specify(
        with_independent_rows(formula, "ID"), data, Settings(4, 20, 1, 0), record, link, fixed
    )
    layout, posterior = (
        problem.layout,
        posterior_dataset(problem, draw_from_priors(problem, spec.priors, 1, rng), 1),
    )
    own = {
        "beta",
        "sd",
        "cor",
        *(p.name for p in layout.parameters),
        *(b.variable for b in layout.blocks),
    }
    posterior = _filled(
        posterior.drop_vars([name for name in posterior if name not in own]), problem, truth
    )
    _centre_shares(problem, posterior)
    try:
        draws = Draws(layout, posterior)
        for block in layout.blocks:
            factor = draws.factor(block)
            effects = posterior[block.variable].to_numpy()
            effects[0] = factor @ rng.standard_normal(effects.shape[1:])
            if block.size < len(block.effects):  # The slopes of shares have been centred.
                posterior["sd"].loc[..., block.labels] = np.linalg.norm(factor, axis=2)
                posterior["cor"].loc[..., block.pair_labels] = correlations(factor, block.sets)
        draws.parameters  # noqa: B018  Factorises the residual correlations.
    except np.linalg.LinAlgError:
        raise Error("The true correlations contradict each other. Make them smaller.") from None
    return Fit(spec, problem.rows, xr.DataTree.from_dict({"posterior": posterior}), problem)


def outcome_columns(
    model: Fit, follow_up: float | None, rng: np.random.Generator
) -> dict[str, Any]:
    """New values of the columns on the left-hand side."""
    response = model.layout.design.response
    values = np.atleast_3d(model.predict(kind="predictive", random_seed=rng).draws.to_numpy()[0])[
        0
    ].T
    names = [node.text for node in response.values]
    if response.categories:
        return {
            names[0]: pd.Categorical.from_codes(
                values[0].astype(int),
                response.categories,
                ordered=model.layout.family.outcome == "ordinal",
            )
        }
    if (marker := response.event or response.status) and follow_up is not None:
        seen = values[0] <= follow_up
        return {
            names[0]: np.minimum(values[0], follow_up),
            marker.text: seen.astype(int) if response.event else np.where(seen, "none", "right"),
        }
    return dict(
        zip(names, values.astype(int) if model.layout.family.is_discrete else values, strict=True)
    )


def _placeholders(
    response: Response,
    family: Family,
    rows: int,
    categories: Sequence[Any] | None,
    follow_up: float | None,
    frame: pd.DataFrame,
) -> dict[str, Any]:
    """Outcomes that let the formula be bound. Nothing that is simulated depends on them."""
    marker = response.event or response.status
    if response.upper or any(
        node.kind != "name" for node in (*response.values, *filter(None, [marker]))
    ):
        raise FormulaError("To simulate, the left side must name plain columns, such as 'y ~ …'.")
    if (marker or family.name == "cox") and (follow_up is None or not follow_up > 0):
        raise Error("Give follow_up, the time at which observation ends.")
    if response.composition:
        return {}
    if taken := [node.text for node in response.values if node.text in frame]:
        raise Error(f"The outcome {listing(taken)} is also a simulated column. Rename it.")
    rng = np.random.default_rng(0)
    columns: dict[str, Any] = {node.text: rng.uniform(0.1, 0.9, rows) for node in response.values}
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


def members_of(key: str, posterior: xr.Dataset, problem: Problem) -> list[str]:
    """The parameters that a name in `truth` sets."""
    names = parameter_names(posterior)
    every = [name for own in names.values() for name in own]
    groups = {**keywords(problem.layout.design.compositions), **names}
    members = [key] if key in every else [name for name in groups.get(key, ()) if name in every]
    if not members:
        raise Error(f"The model has no parameter {key!r}. {nearest(key, every)}")
    return members


def _centre_shares(problem: Problem, posterior: xr.Dataset) -> None:
    """Restate the true coefficients as a fit does: shares' sum to zero, and η is the same."""
    layout = problem.layout
    for index, data in enumerate(problem.predictors):
        constraint = data.free.constraint
        if constraint.shape[0] > constraint.shape[1]:
            true = Draws(layout, posterior).coefficients[index][:, 0, : len(constraint)]
            x = data.matrices.x[: len(constraint)].T
            excess = true - true @ constraint @ constraint.T
            moved = np.linalg.lstsq(x @ constraint, x @ excess.T)[0].T @ constraint.T
            restated = true - excess + moved
            restated[np.abs(restated) < 1e-10 * np.abs(restated).max()] = 0
            skipped = int(layout.has_thresholds(index))
            posterior["beta"].loc[..., layout.coefficients(index)] = restated[:, skipped:].ravel()
            if skipped:
                posterior["threshold"] -= restated[0, 0]


def _filled(posterior: xr.Dataset, problem: Problem, truth: Mapping[str, Any]) -> xr.Dataset:
    layout, names = problem.layout, parameter_names(posterior)
    sets = {key: members_of(key, posterior, problem) for key in truth}
    given: dict[str, float] = {}
    # Narrow names win.
    for key in sorted(truth, key=lambda key: (-len(sets[key]), sets[key] == [key])):
        members = sets[key]
        numbers = checked_finite(truth[key], f"true values of {key}")
        if numbers.shape not in ((), (len(members),)):
            raise Error(f"Give {key!r} one value, or {len(members)}: {listing(members)}.")
        given |= dict(zip(members, np.broadcast_to(numbers, len(members)).tolist(), strict=True))
    domains = {"sd": "positive"} | {p.name: p.domain for p in layout.parameters}
    for variable, own in names.items():
        default = 0.0 if variable in ("beta", "cor", "rescor") else np.nan
        defaults = (
            constant_baseline(layout.design.response)
            if variable == "baseline"
            else [default] * len(own)
        )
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
        posterior[variable] = posterior[variable].copy(
            data=values.reshape(posterior[variable].shape)
        )
    return posterior
