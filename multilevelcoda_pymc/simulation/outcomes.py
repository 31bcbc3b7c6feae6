"""Outcomes from a formula and true parameter values, through the code that predicts from fits."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import keywords
from multilevelcoda_pymc.errors import DataWarning, Error, FormulaError, listing, nearest, silenced
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.summary import parameter_names
from multilevelcoda_pymc.formula.syntax import lag_name
from multilevelcoda_pymc.model.binding import (
    Formula,
    formula_text,
    with_independent_rows,
    written_equations,
)
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.model import CENTRED, Model
from multilevelcoda_pymc.model.prior_draws import draw_from_priors
from multilevelcoda_pymc.model.specification import Families, Links, chosen_kinds, specify
from multilevelcoda_pymc.model.variables import posterior_dataset
from multilevelcoda_pymc.priors.choice import DOMAINS
from multilevelcoda_pymc.priors.correlations import correlations
from multilevelcoda_pymc.priors.shapes import Curve
from multilevelcoda_pymc.priors.specs import SLOPE_SCALE
from multilevelcoda_pymc.priors.unknowns import Simplex
from multilevelcoda_pymc.simplex.operations import checked_finite
from multilevelcoda_pymc.simulation.follow_up import (
    named_causes,
    set_hazard_level,
    time_placeholders,
)
from multilevelcoda_pymc.simulation.generation import with_levels
from multilevelcoda_pymc.terms.first_rows import RATIO, SLOPES, FirstRows
from multilevelcoda_pymc.terms.linked import Linked
from multilevelcoda_pymc.terms.row_noise import RowNoise
from multilevelcoda_pymc.terms.tilts import BENDS, Strata, TimeVarying

type Truth = Mapping[str, ArrayLike]


def true_model(
    formula: Formula,
    comp: Composition,
    family: Families,
    link: Links,
    truth: Truth,
    categories: Sequence[object] | None,
    follow_up: float | None,
    rng: np.random.Generator,
) -> Fit:
    """A `Fit` whose one draw is the truth, with group effects drawn from their distribution."""
    kinds = chosen_kinds(family, link, truth)
    frame = comp.data
    for k, own in enumerate(written_equations(formula_text(formula), kinds, comp.coordinates)):
        columns = _placeholders(own.response, own.family, k, categories, follow_up, frame, truth)
        frame = with_levels(frame.assign(**columns), own.outcomes.intersection(columns))
    families, links = [own for own, _ in kinds], [own.name for _, own in kinds]
    with silenced(DataWarning):  # The days before a study begins may lack their lags.
        data = Composition(frame, comp.coordinates)
        model = specify(with_independent_rows(formula, "ID"), data, families, links, rank="full")
    drawn = posterior_dataset(model, draw_from_priors(model, 1, rng), 1)
    names = {"sd", "cor", *(block.term.variable for block in model.blocks)}
    names.update(model.variables.keys() - {SLOPE_SCALE, f"{CENTRED}sd", f"{CENTRED}cor"})
    posterior = _filled(
        drawn.drop_vars([name for name in drawn if name not in names]), model, truth
    )
    for encoded in model.encoded:
        _centre_shares(encoded, posterior)
        _start_stationary(encoded.equation, posterior)
    try:
        _draw_effects(model, posterior, rng)
    except np.linalg.LinAlgError:
        raise Error("The true correlations contradict each other. Make them smaller.") from None
    if BENDS in posterior:
        posterior[BENDS] = xr.zeros_like(posterior[BENDS])
    if follow_up:
        set_hazard_level(_as_fit(model, posterior), posterior, follow_up)
    return _as_fit(model, posterior)


def _as_fit(model: Model, posterior: xr.Dataset) -> Fit:
    return Fit(model, xr.DataTree.from_dict({"posterior": posterior}), Settings(1, None, 1, 0))


def _draw_effects(model: Model, posterior: xr.Dataset, rng: np.random.Generator) -> None:
    for equation in model.design.equations:
        Draws(equation, posterior).parameters  # noqa: B018  Factorises the residual correlations.
    draws = Draws(model.design.equations[0], posterior)
    for term in (own for own in model.design.covariances if not isinstance(own, RowNoise)):
        members = term.members if isinstance(term, Linked) else (term,)
        factor = draws.factor(term)
        levels = posterior[members[0].variable].shape[-1]
        effects = factor @ rng.standard_normal((1, len(term.effects), levels))
        pieces = np.split(effects, np.cumsum([len(own.effects) for own in members]), axis=1)
        for member, piece in zip(members, pieces, strict=False):
            posterior[member.variable].to_numpy()[0] = piece
        if term.size < len(term.effects):  # The slopes of shares have been centred.
            posterior["sd"].loc[..., term.labels] = np.linalg.norm(factor, axis=2)
            posterior["cor"].loc[..., term.pair_labels] = correlations(factor, term.sets)


def _start_stationary(equation: Equation, posterior: xr.Dataset) -> None:
    """A series' first row has about the variance that its outcome's lag leads to."""
    if (first := equation.term(FirstRows)) is None:
        return
    slopes = Draws(equation, posterior).coefficients[0][:, 0]
    labels = equation.main.linear.labels
    response = equation.response
    names = (
        response.labels if response.composition else [next(x.names()).text for x in response.values]
    )
    own = [
        slopes[k, labels.index(label)]
        for k, name in enumerate(names)
        for label in {lag_name(name), lag_name(name.replace("ilr", "wilr"))}.intersection(labels)
    ]
    if np.abs(own).max(initial=0) >= 1:
        raise Error(f"The true lag of {response.name} must lie between -1 and 1.")
    posterior[RATIO].loc[..., first.ratio_label] = 1 / np.sqrt(
        1 - np.sum(np.square(own)) / len(names)
    )
    if SLOPES in posterior:
        posterior[SLOPES] = xr.zeros_like(posterior[SLOPES])


def _placeholders(
    response: Response,
    family: Family,
    seed: int,
    categories: Sequence[object] | None,
    follow_up: float | None,
    frame: pd.DataFrame,
    truth: Truth,
) -> dict[str, object]:
    """Outcomes that let the formula be bound. Nothing that is simulated depends on them."""
    marker = response.event or response.status
    if response.upper or any(
        node.kind != "name" for node in (*response.values, *filter(None, [marker, response.entry]))
    ):
        raise FormulaError("To simulate, the left side must name plain columns, such as 'y ~ …'.")
    if (marker or family.has_baseline) and (follow_up is None or not follow_up > 0):
        raise Error("Give follow_up, the time at which observation ends.")
    if recipe := response.composition:
        amounts = frame[list(recipe.parts)].to_numpy()
        return (
            dict(zip(recipe.parts, _whole(amounts, recipe.total).T, strict=True))
            if family.is_counted
            else {}
        )
    if taken := [node.text for node in response.values if node.text in frame]:
        raise Error(f"The outcome {listing(taken)} is also a simulated column. Rename it.")
    rng = np.random.default_rng(seed)
    rows = len(frame)
    columns: dict[str, object] = {
        node.text: rng.uniform(0.1, 0.9, rows) for node in response.values
    }
    name = response.values[0].text
    if family.outcome in ("ordinal", "nominal"):
        if not categories:
            raise Error("Give the outcome's categories, such as categories=['low', 'mid', 'high'].")
        columns[name] = pd.Categorical.from_codes(
            rng.permutation(rows) % len(categories), list(categories), ordered=True
        )
    elif family.is_discrete:
        columns[name] = rng.permutation(rows) % 2
    elif follow_up:
        causes = named_causes(response, categories, truth)
        columns |= time_placeholders(response, family, causes, follow_up, frame, rng)
    return columns


def _whole(amounts: Array, total: float) -> Array:
    """Counts that add up to the total, in which every part occurs."""
    if total < 2 or total % 1:
        raise Error(
            f"Counts need a whole total, not {total:g}. Let mean= add up to the number counted."
        )
    return np.random.default_rng(0).multinomial(
        int(total), np.full(amounts.shape, 1 / amounts.shape[1])
    )


def members_of(key: str, posterior: xr.Dataset, model: Model) -> list[str]:
    """The parameters that a name in `truth` sets."""
    names = parameter_names(posterior)
    every = [name for own in names.values() for name in own]
    words = keywords(model.design.compositions)
    sides = product(*(words.get(side, (side,)) for side in key.split("~")))
    members = (
        [key] if key in every else names.get(key) or [x for x in map("~".join, sides) if x in every]
    )
    if not members:
        raise Error(f"The model has no parameter {key!r}. {nearest(key, every)}")
    return members


def _centre_shares(encoded: EncodedEquation, posterior: xr.Dataset) -> None:
    """Restate the true coefficients as a fit does: shares' sum to zero, and η is the same."""
    for index, data in enumerate(encoded.predictors):
        linear = data.predictor.linear
        constraint = linear.free.constraint
        if linear.width > constraint.shape[1]:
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
    parameters = [(own, p) for own in model.design.equations for p in own.parameters]
    domains = {"sd": "positive", "ar": "signed"} | {p.name: p.domain for _, p in parameters}
    neutral: dict[str, Array] = {}
    for own_equation, p in parameters:
        if p.neutral:
            neutral[p.name] = np.append(neutral.get(p.name, []), p.neutral(own_equation.response))
    for variable, unknowns in model.variables.items():
        if all(isinstance(unknown, Simplex | Curve) for unknown in unknowns):
            domains[variable] = "unit"
            equal = [np.full(len(u.labels), 1 / len(u.labels)) for u in unknowns]
            neutral.setdefault(variable, np.concatenate(equal))
    for variable, own in names.items():
        default = (
            0.0
            if variable in ("beta", "cor", "rescor", Strata.variable, TimeVarying.variable)
            else np.nan
        )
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
            or (variable == "ar" and np.abs(values).max() == 1)
            or (domains.get(variable) == "ordered" and (np.diff(values) <= 0).any())
        ):
            raise Error(
                f"The true {variable} is out of range or out of order: {listing(values.tolist())}."
            )
        for unknown in model.variables.get(variable, ()):
            own_values = pd.Series(values, own).get([f"{variable}({x})" for x in unknown.labels])
            if isinstance(unknown, Simplex | Curve) and not np.isclose(own_values.sum(), 1):
                raise Error(f"The true values of {unknown.name} must add up to one.")
        posterior[variable] = posterior[variable].copy(
            data=values.reshape(posterior[variable].shape)
        )
    return posterior
