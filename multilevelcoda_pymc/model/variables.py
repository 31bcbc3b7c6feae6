"""Between a model's unknowns and the labelled variables of its posterior."""

from collections.abc import Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import xarray as xr

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.many_parts import SPREAD
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.model.encoded import Block, EncodedEquation, EncodedPredictor
from multilevelcoda_pymc.model.model import CENTRED, Model
from multilevelcoda_pymc.priors.correlations import correlations
from multilevelcoda_pymc.priors.low_rank import PART_SD
from multilevelcoda_pymc.priors.specs import SLOPE_SCALE
from multilevelcoda_pymc.priors.unknowns import Unknown, Values
from multilevelcoda_pymc.terms import first_rows
from multilevelcoda_pymc.terms.horseshoe import PART_BETA, Horseshoe
from multilevelcoda_pymc.terms.row_noise import RowNoise
from multilevelcoda_pymc.terms.term import Reader
from multilevelcoda_pymc.terms.tilts import BENDS

SAMPLE = ("chain", "draw")
AUXILIARY = "auxiliary"  # an attribute of the variables that summaries leave out
_NUISANCE = ("latent_", first_rows.SLOPES, first_rows.RATIO, BENDS)
_FIRST = ("beta", PART_BETA, "tv", SLOPE_SCALE, "sd", "cor")

type Coords = dict[str, Sequence[str]]


class Variable(NamedTuple):
    values: Numbers  # with any draws first
    coords: Coords


def coords_of(name: str, labels: Sequence[str]) -> Coords:
    return {"coefficient" if name == "beta" else f"{name}_of": labels} if labels else {}


def row_coords(model: Model) -> dict[str, Array]:
    """Each equation's rows, by their positions among the rows of all that were written."""
    design = model.design
    written = np.any([equation.has_rows(model.rows) for equation in design.written], axis=0)
    return {
        own.variable("row"): np.flatnonzero(own.has_rows(model.rows)[written | own.is_implied])
        for own in design.equations
    }


def effect_coords(block: Block) -> Coords:
    name = block.term.variable
    return {f"{name}_of": block.term.labels, f"{name}_level": block.level_labels}


def joined(unknowns: Sequence[Unknown], values: Values) -> Variable:
    """The variable in which these unknowns are reported end to end."""
    pieces = [unknown.reported(values) for unknown in unknowns]
    labels = [label for unknown in unknowns for label in unknown.labels]
    whole = namespace(*pieces).concatenate(pieces, axis=-1)
    return Variable(whole if labels else whole[..., 0], coords_of(unknowns[0].variable, labels))


def split(unknowns: Sequence[Unknown], variable: Numbers, values: Values) -> dict[str, Numbers]:
    """The reverse. `values` holds the unknowns that these need."""
    vectors = {}
    start = 0
    for unknown in unknowns:
        stop = start + len(unknown.labels)
        own = variable[..., start:stop] if unknown.labels else variable[..., None]
        vectors[unknown.name] = unknown.restored(own, values)
        start = stop
    return vectors


def derived(model: Model, values: Values) -> dict[str, Variable]:
    """The variables that have no priors of their own."""
    found: dict[str, Variable] = {}
    if model.has_moved_effects:
        terms = [t for t in model.design.covariances if not (t.low_rank or isinstance(t, RowNoise))]
        factors = [term.to_reported @ term.factor(values) for term in terms]
        xp = namespace(*factors)
        spreads = xp.sqrt(xp.concatenate([(factor**2).sum(-1) for factor in factors], axis=-1))
        found["sd"] = Variable(spreads, coords_of("sd", [x for t in terms for x in t.labels]))
        if labels := [label for term in terms for label in term.pair_labels]:
            pairs = [correlations(f, t.sets) for f, t in zip(factors, terms, strict=True)]
            found["cor"] = Variable(xp.concatenate(pairs, axis=-1), coords_of("cor", labels))
    terms_of = (term for predictor in model.design.predictors for term in predictor.terms)
    if sparse := [term for term in terms_of if isinstance(term, Horseshoe)]:
        slopes = [term.reported(reported_reader(model, values)) for term in sparse]
        labels = [label for term in sparse for label in term.labels]
        found[PART_BETA] = Variable(
            namespace(*slopes).concatenate(slopes, axis=-1), coords_of(PART_BETA, labels)
        )
    if forms := model.design.low_ranks:
        each = [own.spreads(values) for own in forms]
        labels = [label for own in forms for label in own.labels]
        found[PART_SD] = Variable(
            namespace(*each).concatenate(each, axis=-1), coords_of(PART_SD, labels)
        )
    for encoded in model.encoded:
        equation = encoded.equation
        if equation.family.derived:
            given = {name: x.T for name, x in family_parameters(model, encoded, values).items()}
            draws = min(x.ndim for x in given.values())
            parts = equation.family.components(equation.response)
            for name, x in equation.family.derived(SimpleNamespace(**given)).items():
                own = equation.variable(name)
                found.setdefault(
                    own, Variable(x.T, coords_of(own, parts if x.ndim > draws else ()))
                )
    return {name: variable for name, variable in found.items() if name not in model.variables}


def family_parameters(model: Model, encoded: EncodedEquation, values: Values) -> dict[str, Numbers]:
    """Those without a formula, as they go with the centred columns."""
    if form := encoded.equation.low_rank:
        return {SPREAD.name: form.packed(values)}
    found = {}
    for parameter in encoded.equation.parameters:
        own = model.unknowns[encoded.equation.variable(parameter.name)].parameter(values)
        found[parameter.name] = own if parameter.labels else own[..., 0]
    return found


def reader(variables: Mapping[str, Variable]) -> Reader:
    def read(variable: str, labels: Sequence[str] | None = None) -> Numbers:
        if labels is not None and not labels:
            return np.zeros(0)
        values, coords = variables[variable]
        if labels is None:
            return values
        (known,) = coords.values()
        position = {label: k for k, label in enumerate(known)}
        wanted = [position[label] for label in labels]
        return values if wanted == list(range(len(position))) else values[..., wanted]

    return read


def mean_reader(posterior: xr.Dataset) -> Reader:
    """Of a posterior's means."""

    @cache
    def averaged(name: str) -> Variable:
        variable = posterior[name]
        coords: Coords = {str(dim): list(posterior.indexes[dim]) for dim in variable.dims[2:3]}
        return Variable(np.asarray(variable.to_numpy().mean((0, 1))), coords)

    def read(variable: str, labels: Sequence[str] | None = None) -> Numbers:
        is_wanted = labels is None or len(labels)
        return reader({variable: averaged(variable)} if is_wanted else {})(variable, labels)

    return read


def reported_reader(model: Model, values: Values) -> Reader:
    """Of the unknowns, and of whichever effects are among the values."""
    terms = {block.term.variable: block.term for block in model.blocks}

    def read(variable: str, labels: Sequence[str] | None = None) -> Numbers:
        if term := terms.get(variable):
            return values[variable] if term.is_as_reported else term.to_reported @ values[variable]
        if labels is not None and not labels:
            return np.zeros(0)
        return reader({variable: joined(model.variables[variable], values)})(variable, labels)

    return read


def fixed_coefficients(model: Model, own: EncodedPredictor, values: Values) -> Numbers:
    """Of a predictor's `fixed_columns`: (…, outcomes, columns)."""
    name = own.predictor.linear.name
    pieces = [model.unknowns[name].parameter(values)] if name in model.unknowns else []
    pieces += [term.coefficients(reported_reader(model, values)) for term in own.other_terms]
    if not pieces:  # Thresholds stand for a lone intercept.
        return np.zeros((*next(iter(values.values())).shape[:-1], 1, 1))
    return np.concatenate(pieces, axis=-1)


def posterior_dataset(model: Model, values: Mapping[str, Array], chains: int) -> xr.Dataset:
    """Label draws of the unknowns, and of whichever effects are among the values."""
    found = {name: joined(own, values) for name, own in model.variables.items()}
    found |= derived(model, values)
    found = {name: found[name] for name in _FIRST if name in found} | found
    draws = len(next(iter(values.values()))) // chains
    coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
    variables = {}
    for name, (x, own) in found.items():
        attrs = {AUXILIARY: 1} if name.startswith((CENTRED, *_NUISANCE)) else {}
        variables[name] = (*SAMPLE, *own), x.reshape(chains, draws, *x.shape[1:]), attrs
        coords |= {dim: np.array(labels, dtype=object) for dim, labels in own.items()}
    posterior = xr.Dataset(variables, coords)
    for block in (own for own in model.blocks if own.term.variable in values):
        posterior = with_effects(posterior, block, as_reported(block, values[block.term.variable]))
    return posterior


def as_reported(block: Block, effects: Array) -> Array:
    return effects if block.term.is_as_reported else block.term.to_reported @ effects


def with_effects(posterior: xr.Dataset, block: Block, effects: Array) -> xr.Dataset:
    """From reported effects, (draws, effects, levels), which are not copied."""
    name = block.term.variable
    coords = {dim: np.array(labels, dtype=object) for dim, labels in effect_coords(block).items()}
    shaped = effects.reshape(posterior.sizes["chain"], -1, *effects.shape[1:])
    attrs = {AUXILIARY: 1} if name.startswith(_NUISANCE) else {}
    return posterior.assign({name: ((*SAMPLE, *coords), shaped, attrs)}).assign_coords(coords)


def restored(model: Model, posterior: xr.Dataset, blocks: Sequence[Block] = ()) -> dict[str, Array]:
    """The reverse, with the effects of these blocks. Chains and draws become one axis."""

    def flat(name: str) -> Array:
        return posterior[name].to_numpy().reshape(-1, *posterior[name].shape[2:])

    values: dict[str, Array] = {}
    for name, unknowns in model.variables.items():
        values |= split(unknowns, flat(name), values)
    return values | {b.term.variable: b.term.to_fitted @ flat(b.term.variable) for b in blocks}


def observed(encoded: EncodedEquation) -> Variable:
    """The outcome as a user knows it, with rows first."""
    family = encoded.equation.family
    response = encoded.equation.response
    y = encoded.outcome.y
    if response.composition and not family.is_discrete:
        # A row with gaps has no known sum, so its other parts stay as they were recorded.
        sums = y.sum(0)
        y = y * np.where(np.isnan(sums), 1, response.composition.total / sums)
    if family.outcome in ("multivariate", "composition"):
        dim = encoded.equation.variable("part" if response.composition else "outcome")
        return Variable(
            y.T.astype(int) if family.is_discrete else y.T, {dim: family.components(response)}
        )
    return Variable(y[0].astype(int) if family.is_discrete else y[0], {})
