"""The generative PyMC model. It is the plain statement of what the native backend samples."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.families.family import Given
from multilevelcoda_pymc.families.row_kinds import log_likelihood, row_kinds
from multilevelcoda_pymc.graphs import Numbers, Tensor, building_graphs
from multilevelcoda_pymc.model.attachment import IDENTITY, identity
from multilevelcoda_pymc.model.encoded import Block, EncodedEquation, EncodedPredictor
from multilevelcoda_pymc.model.fitted_state import FittedState
from multilevelcoda_pymc.model.mapped import Image, normal_effects
from multilevelcoda_pymc.model.matrices import linear_predictor
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.residuals import (
    NO_SPREAD,
    Arguments,
    conditioned,
    given_previous,
    normal_values,
)
from multilevelcoda_pymc.model.variables import (
    Coords,
    Variable,
    coords_of,
    derived,
    effect_coords,
    observed,
    reader,
    row_coords,
    split,
)
from multilevelcoda_pymc.priors.batches import batches
from multilevelcoda_pymc.priors.specs import SUPPORTS
from multilevelcoda_pymc.priors.unknowns import Alike, Priors, Simplex, Spreads, Unknown, Values
from multilevelcoda_pymc.terms.factors import labels_of
from multilevelcoda_pymc.terms.series import autoregressive
from multilevelcoda_pymc.terms.term import Reader


def generative_model(model: Model) -> pm.Model:
    with (
        building_graphs(),
        pm.Model(coords=row_coords(model), model=None) as built,
    ):
        pm.Data(IDENTITY, identity(model))
        variables: dict[str, Variable] = {}
        values: dict[str, Numbers] = {}
        for name, unknowns in model.variables.items():
            coords = coords_of(name, [label for unknown in unknowns for label in unknown.labels])
            variables[name] = Variable(
                _prior(name, unknowns, model.priors, values, _dims(coords)), coords
            )
            values |= split(unknowns, variables[name].values, values)
        for name, (value, coords) in derived(model, values).items():
            pm.Deterministic(name, value, dims=_dims(coords))
        for block in model.blocks:
            effects = _effects(block, *model.design.prior_of(block.term, values))
            variables[block.term.variable] = Variable(effects, effect_coords(block))
            values[block.term.variable] = block.term.to_fitted @ effects
        for encoded in model.encoded:
            _outcome(model, encoded, reader(variables), values)
    return built


def is_unchanged(built: pm.Model, model: Model) -> bool:
    """Whether it still has the variables and the data that it was made with."""
    fresh = generative_model(model)
    return set(built.named_vars) == set(fresh.named_vars) and all(
        np.array_equal(built[data.name].get_value(), data.get_value()) for data in fresh.data_vars
    )


def _dims(coords: Coords) -> tuple[str, ...]:
    pm.modelcontext(None).add_coords({dim: list(labels) for dim, labels in coords.items()})
    return tuple(coords)


def _prior(
    name: str, unknowns: Sequence[Unknown], priors: Priors, values: Values, dims: tuple[str, ...]
) -> Tensor:
    """One of PyMC's own distributions, where the priors are on the variable as it is reported."""
    first = unknowns[0]
    specs = [spec for unknown in unknowns for spec in unknown.specs(priors)]
    batch, *others = batches(specs)
    image = Image(unknowns, priors)
    if batch.is_constant and not others:
        return pm.Deterministic(name, image.typical(), dims=dims)
    if len(unknowns) == 1 and isinstance(first, Simplex):
        return pm.Dirichlet(name, np.full(len(first.labels), specs[0].args["alpha"]), dims=dims)
    is_plain = all(type(unknown) in (Unknown, Spreads, Alike) for unknown in unknowns)
    if (
        is_plain
        and not (others or batch.spec.scaled_by)
        and batch.spec.name not in (*SUPPORTS, "Wald")
    ):
        arguments = {key: x if dims else x[0] for key, x in batch.arguments.items()}
        return getattr(pm, batch.spec.name)(name, **arguments, dims=dims)
    variable, transform = image.variable(values)
    return pm.modelcontext(None).register_rv(variable, name, dims=dims, default_transform=transform)


def _effects(block: Block, mean: Numbers | None, root: Numbers) -> Tensor:
    term = block.term
    factor = pt.as_tensor(root)
    variable, transform = normal_effects(
        factor, term.to_reported, term.to_fitted, block.levels, mean
    )
    dims = _dims(effect_coords(block))
    effects = pm.modelcontext(None).register_rv(
        variable, term.variable, dims=dims, default_transform=transform
    )
    if (block.weights != 1).any():  # A survey weight divides its group's variance.
        squares = (transform.forward(effects, factor) ** 2).sum(0)
        change = term.size * np.log(block.weights) - (block.weights - 1) * squares
        pm.Potential(f"{term.variable}_weights", change / 2, dims=dims[1])
    return effects


def _linear_predictor(name: str, own: EncodedPredictor, read: Reader, row: str) -> Tensor:
    """(outcomes, rows)."""
    predictor = own.predictor

    def columns(name: str, matrix: np.ndarray, labels: Sequence[str]) -> Tensor:
        return pm.Data(
            f"{name}_columns", matrix.T, dims=(row, *_dims({f"{name}_column": labels}))
        ).T

    labels = [*predictor.linear.labels, *labels_of(predictor.products)[predictor.linear.width :]]
    groups = []
    for group, z, ids in zip(predictor.groups, own.matrices.z, own.clusters, strict=True):
        index = pm.Data(f"{group.variable}_index", ids.codes.astype(int), dims=row)
        effects = read(group.variable).reshape((len(predictor.outcomes), len(z), -1))[..., index]
        is_intercept = len(z) == 1 and not group.products[0].factors
        groups.append(
            (effects, 1 if is_intercept else columns(group.variable, z, labels_of(group.products)))
        )
    groups += [(read(block.term.variable)[:, None], 1) for block in own.row_noise]
    offset = own.matrices.offset
    known = pm.Data(f"{name}_offset", np.array(offset), dims=row) if offset.any() else 0
    coefficients = pt.as_tensor(predictor.coefficients(read))
    return linear_predictor(coefficients, columns(name, own.matrices.x, labels), groups, known)


def _outcome(model: Model, encoded: EncodedEquation, read: Reader, values: Values) -> None:
    equation = encoded.equation
    family = equation.family
    outcome = encoded.outcome
    row = equation.variable("row")
    state = FittedState(model, read)
    shifts = state.shifts(encoded)
    shifts[0] = shifts[0] + state.series(encoded)
    inputs = [
        _linear_predictor(equation.variable(own.predictor.parameter.strip("()")), own, read, row)
        + (shift[:, 0] if shift.ndim else 0)
        for own, shift in zip(encoded.predictors, shifts, strict=True)
    ]
    for parameter in equation.parameters:
        if parameter.domain == "correlation":
            inputs.append(model.unknowns[equation.variable(parameter.name)].parameter(values))
        else:
            inputs.append(equation.read_parameter(parameter, read))
    if not equation.has_plain_residuals:
        inputs.append((state.carried if equation.residual_series else state.first_spreads)(encoded))

    def given(tensors: Sequence[Tensor], rows: np.ndarray | None = None, y: Tensor = None) -> Given:
        """With rows last. Those of some `rows` have an axis of one draw before that."""
        etas = [eta if rows is None else eta[:, None, rows] for eta in tensors[: len(shifts)]]
        others = {
            parameter.name: x[(..., *[None] * (int(x.ndim > 0) if rows is None else 2))]
            for parameter, x in zip(equation.parameters, tensors[len(etas) :], strict=False)
        }
        if not equation.has_plain_residuals:
            etas, others = _with_residuals(encoded, etas, others, tensors[-1], y)
        named = {own.parameter: eta for own, eta in zip(equation.predictors, etas, strict=True)}
        p = family.values(equation.link, equation.response, named, others)
        p.trials = outcome.y.sum(0) if family.is_counted else outcome.trials
        p.entry = outcome.entry
        return p

    def log_density(value: Tensor, *tensors: Tensor) -> Tensor:
        y = pt.atleast_2d(value.T).astype(float)
        total = pt.zeros(len(encoded.weights))
        for kind in row_kinds(outcome):
            data = kind.data(family, equation.response, outcome, y)
            own = log_likelihood(
                family,
                kind.name,
                {k: pt.as_tensor(x) for k, x in data.items()},
                given(tensors, kind.rows, y),
            )
            total = total[kind.rows].set(own[0])
        return pt.switch(pt.isnan(total), -np.inf, total)

    y, coords = observed(encoded)
    is_plain = not outcome.censoring.any() and equation.has_plain_residuals
    if family.distribution and is_plain and not _is_shaped(encoded):
        variable = family.distribution(given(inputs))
    else:
        variable = _custom(encoded, inputs, y, given, log_density)
    name = equation.variable("y")
    # PyMC would take the gaps in a composition for values to impute.
    known = pt.constant(y) if np.isnan(y).any() else y
    variable = pm.modelcontext(None).register_rv(
        variable, name, observed=known, dims=(row, *_dims(coords))
    )
    if (encoded.weights != 1).any():
        terms = log_density(pt.constant(y), *inputs)
        pm.Potential(equation.variable("weights"), (encoded.weights - 1) * terms, dims=row)


def _is_shaped(encoded: EncodedEquation) -> bool:
    """Whether rows differ in their hazard's shape, or in when it starts."""
    return encoded.outcome.entry is not None or encoded.equation.tilt is not None


def _with_residuals(
    encoded: EncodedEquation,
    etas: list[Tensor],
    parameters: dict[str, Tensor],
    by_row: Tensor,
    y: Tensor | None,
) -> Arguments:
    """Given the rows before, in `y`. Without it, new residuals are drawn into η."""
    equation = encoded.equation
    if y is None:
        noise = pm.Normal.dist(shape=encoded.normal_response().shape)
        if "rescor" in parameters:
            noise = parameters["rescor"][..., 0] @ noise
        noise = (
            autoregressive(noise, by_row, encoded.near)
            if equation.residual_series
            else noise * by_row
        )
        return conditioned(etas, parameters, noise, np.array(NO_SPREAD))
    if equation.residual_series:
        return given_previous(etas, parameters, normal_values(equation, y), by_row, encoded.near)
    return conditioned(etas, parameters, np.zeros(()), by_row)


def _custom(
    encoded: EncodedEquation,
    inputs: Sequence[Tensor],
    y: np.ndarray,
    given: Callable[..., Given],
    log_density: Callable[..., Tensor],
) -> Tensor:
    """For censored rows, and for families that PyMC lacks. New outcomes are not censored."""
    family = encoded.equation.family
    generator = family.simulator or family.distribution
    axes = ",".join(
        f"({','.join(f'a{k}_{j}' for j in range(x.ndim))})" for k, x in enumerate(inputs)
    )
    name = family.name.title().replace("_", "")
    if generator and not _is_shaped(encoded):
        signature = f"{axes}->({'part' * (y.ndim - 1)})"
        return pm.CustomDist.dist(
            *inputs,
            dist=lambda *x: generator(given(x[:-1])),
            signature=signature,
            logp=log_density,
            class_name=name,
        )

    def random(*arrays: np.ndarray, rng: np.random.Generator, size: object) -> np.ndarray:
        return family.draw(rng, given(arrays[:-1], np.arange(len(y))))[:, 0].T.reshape(y.shape)

    return pm.CustomDist.dist(
        *inputs,
        np.zeros(y[0].size),  # only to tell PyMC how many parts there are
        random=random,
        logp=lambda *x: log_density(*x[:-1]),
        signature=f"{axes},(part)->(a0_1{',part' * (y.ndim - 1)})",
        dtype=str(y.dtype),
        class_name=name,
    )
