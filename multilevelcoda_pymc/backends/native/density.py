"""A model's log-density, in coordinates that can be shifted and whitened."""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.backends.native.conditioning import Conditioner, ordered_blocks
from multilevelcoda_pymc.backends.native.engine.program import Program
from multilevelcoda_pymc.backends.native.engine.traced import Traced
from multilevelcoda_pymc.backends.native.integration import integration
from multilevelcoda_pymc.backends.native.marginal import (
    Marginal,
)
from multilevelcoda_pymc.backends.native.part_conditioning import PartConditioner
from multilevelcoda_pymc.backends.native.rows import Effects, RowLikelihood
from multilevelcoda_pymc.backends.native.series_conditioning import SeriesConditioner
from multilevelcoda_pymc.backends.native.space import Space
from multilevelcoda_pymc.backends.native.stacked import StackedStatistics, is_stacked
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.encoded import Block, EncodedEquation, EncodedPredictor
from multilevelcoda_pymc.model.fitted_state import FittedState
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.residuals import conditioned, given_previous, normal_values
from multilevelcoda_pymc.model.variables import (
    family_parameters,
    fixed_coefficients,
    reported_reader,
)
from multilevelcoda_pymc.priors.unknowns import Values

type Likelihood = RowLikelihood | Marginal


class Density:
    """The sampler's view of a model.

    The first coordinates are the unknowns', at `shift + moved(position)`. The others belong to
    the effects that are not integrated out. The arrays here are changed in place.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.space = Space(model)
        self.shift = self.space.start.copy()
        self.matrix = np.diag(self.space.scale[: self.space.dense])  # triangular
        self.scales = self.space.scale[self.space.dense :].copy()  # of the further unknowns
        self._stacked = StackedStatistics(model) if is_stacked(model) else None
        self.likelihoods = (
            [] if self._stacked else [(e, _likelihood(model, e)) for e in model.encoded]
        )
        self.conditioners: dict[str, Conditioner | PartConditioner] = {
            block.term.variable: PartConditioner(own, block)
            if block.term.low_rank
            else Conditioner.uninformed(block)
            for encoded, likelihood in self.likelihoods
            for own in encoded.predictors
            for block in sampled_blocks(likelihood, own)
        }
        self.series = {
            encoded.equation.name: SeriesConditioner.uninformed(
                encoded.near, len(encoded.main.scales)
            )
            for encoded in model.encoded
            if encoded.main.shocks
        }
        self.size = len(self.shift) + sum(own.size for own in self._every_conditioner)
        self._programs: dict[str, Program] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    @property
    def _every_conditioner(self) -> list[Conditioner | PartConditioner | SeriesConditioner]:
        return [*self.conditioners.values(), *self.series.values()]

    @property
    def _outer(self) -> list[tuple[EncodedEquation, Marginal, Block]]:
        return [
            (encoded, own, own.plan.outer)
            for encoded, own in self.likelihoods
            if isinstance(own, Marginal) and own.plan.outer
        ]

    @property
    def units(self) -> Array:
        """The diagonal of `moved`. It is zero for an unknown that is held where it is."""
        return np.append(np.diag(self.matrix), self.scales)

    def moved(self, position: Numbers) -> Numbers:
        """How far a position takes the unknowns from `shift`."""
        known = position.changeable if isinstance(position, Traced) else np.asarray
        dense = len(self.matrix)
        pieces = [known(self.matrix) @ position[:dense]]
        if len(self.scales):
            pieces.append(known(self.scales) * position[dense : len(self.shift)])
        return np.concatenate(pieces)

    def hold(self, coordinate: int, value: float) -> None:
        self.shift[coordinate] = value
        self._set_unit(coordinate, 0.0)

    def release(self, coordinate: int) -> None:
        self._set_unit(coordinate, 1.0)

    def _set_unit(self, coordinate: int, unit: float) -> None:
        if coordinate < len(self.matrix):
            self.matrix[coordinate] = 0
            self.matrix[coordinate, coordinate] = unit
        else:
            self.scales[coordinate - len(self.matrix)] = unit

    def program(self) -> Program:
        """From a position to the log-density and its gradient."""
        if "density" not in self._programs:
            self._programs["density"] = Program.with_gradient(self._log_density, self.size)
        return self._programs["density"]

    def values(self, positions: Array, rng: np.random.Generator | None = None) -> dict[str, Array]:
        """The unknowns and the sampled effects at each of the (count, size) positions.

        Outer effects that were integrated out are at their conditional means, or drawn by `rng`.
        """
        count = sum(block.term.size * block.levels for _, _, block in self._outer)
        if "values" not in self._programs:
            self._programs["values"] = Program(self._flat_values, self.size + count)
        shape = len(positions), count
        normals = rng.standard_normal(shape) if rng else np.zeros(shape)
        flat = self._programs["values"].over(np.hstack([positions, normals]))[1]
        pieces = np.split(flat, np.cumsum([prod(shape) for shape in self._shapes.values()])[:-1], 1)
        return {
            name: piece.reshape(len(flat), *shape)
            for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)
        }

    def has_value_at(self, position: Array) -> bool:
        """Whether the log-density is finite, whatever its gradient is."""
        program = Program(lambda x: (self._log_density(x), np.zeros(1)), self.size)
        return bool(np.isfinite(program(position)[0]))

    def log_densities(self, positions: Array) -> Array:
        program = self.program()
        spans = blocks(len(positions), self.size + len(self.model.rows))
        return np.concatenate(list(threaded(lambda span: program.over(positions[span])[0], spans)))

    def condition(self, conditioners: Mapping[str, Conditioner]) -> None:
        for name, new in conditioners.items():
            old = self.conditioners.get(name)
            if isinstance(old, Conditioner) and not old.take_over(new):
                self.conditioners[name] = new
                self._programs.clear()

    def checkpoint(self) -> Callable[[], None]:
        """A function that brings back the present coordinates, with no conditioning."""
        arrays = [self.shift, self.matrix, self.scales, *(units for _, units in self.space.spreads)]
        arrays += [piece.precision for piece in self.space.horseshoes]
        saved = [array.copy() for array in arrays]

        def restore() -> None:
            for array, values in zip(arrays, saved, strict=True):
                array[...] = values
            for conditioner in self._every_conditioner:
                conditioner.clear()

        return restore

    def _values(
        self, position: Traced
    ) -> tuple[dict[str, Numbers], Numbers, dict[str, list[Numbers]]]:
        """With their log prior density in these coordinates, and the η of whole equations."""
        start = len(self.shift)
        values, total = self.space(position.changeable(self.shift) + self.moved(position))
        for encoded, likelihood in self.likelihoods:
            for own in encoded.predictors:
                earlier = [fixed_coefficients(self.model, own, values)]
                for block in sampled_blocks(likelihood, own):
                    conditioner = self.conditioners[block.term.variable]
                    z = position[start : start + conditioner.size]
                    start += len(z)
                    if isinstance(conditioner, PartConditioner):
                        effects, density = conditioner(values, z, earlier)
                    else:
                        prior = self.model.design.prior_of(block.term, values)
                        effects, density = conditioner(*prior, z, earlier)
                    earlier.append(effects)
                    values[block.term.variable] = effects * block.spreads
                    total = total + density
        etas = {}
        state = FittedState(self.model, reported_reader(self.model, values))
        for encoded, likelihood in self.likelihoods:
            if isinstance(likelihood, RowLikelihood) and likelihood.is_whole:
                etas[encoded.equation.name] = whole = shifted_etas(
                    self.model, encoded, likelihood, values
                )
                for block in encoded.main.shocks:
                    z = position[start : start + block.levels]
                    start += len(z)
                    series, shocks, density = self.series[encoded.equation.name](
                        block.term.factor(values), state.carried(encoded), whole[0], z
                    )
                    whole[0] = whole[0] + series
                    values[block.term.variable] = shocks.reshape((1, block.levels))
                    total = total + density
        return values, total, etas

    def _flat_values(self, position: Traced) -> tuple[float, Numbers]:
        values = self._values(position[: self.size])[0]
        start = self.size
        for encoded, likelihood, block in self._outer:
            normals = position[start : start + block.term.size * block.levels]
            start += len(normals)
            coefficients = _coefficients(self.model, encoded.main, values)
            values[block.term.variable] = likelihood.outer_effects(coefficients, values, normals)
        self._shapes = {name: own.shape for name, own in values.items()}
        return 0.0, np.concatenate([own.ravel() for own in values.values()])

    def _log_density(self, position: Traced) -> Numbers:
        values, total, etas = self._values(position)
        if self._stacked:
            return total + self._stacked.log_likelihood(values)
        for encoded, likelihood in self.likelihoods:
            parameters = family_parameters(self.model, encoded, values)
            if not isinstance(likelihood, RowLikelihood):
                total = total + likelihood(_coefficients(self.model, encoded.main, values), values)
            elif likelihood.is_whole:
                arguments = self._with_residuals(encoded, etas[encoded.equation.name], values)
                total = total + likelihood.at(*arguments)
            else:
                effects = [effects_of(self.model, own, values) for own in encoded.predictors]
                total = total + likelihood(position.tape, effects, parameters)
        return total

    def _with_residuals(
        self, encoded: EncodedEquation, etas: list[Numbers], values: Values
    ) -> tuple[list[Numbers], list[Numbers]]:
        equation = encoded.equation
        state = FittedState(self.model, reported_reader(self.model, values))
        given = family_parameters(self.model, encoded, values)
        parameters = {name: x[..., None, None] for name, x in given.items()}
        etas = [eta[:, None] for eta in etas]
        if equation.residual_series:
            y = normal_values(equation, encoded.outcome.y)
            etas, parameters = given_previous(
                etas, parameters, y, state.carried(encoded), encoded.near
            )
        elif not equation.has_plain_residuals:
            etas, parameters = conditioned(
                etas, parameters, np.zeros(()), state.first_spreads(encoded)
            )
        return [eta[:, 0] for eta in etas], list(parameters.values())


def _likelihood(model: Model, encoded: EncodedEquation) -> Likelihood:
    plan = integration(model.design, encoded)
    if plan and not (marginal := Marginal(model, encoded, plan)).is_fragile:
        return marginal
    has_latent_columns = not model.design.latent_columns.isdisjoint(encoded.equation.variables)
    return RowLikelihood(encoded, has_latent_columns or encoded.neighbours is not None)


def sampled_blocks(likelihood: Likelihood, own: EncodedPredictor) -> list[Block]:
    if isinstance(likelihood, RowLikelihood):
        return ordered_blocks(own)
    return [*own.smooths, *likelihood.plan.sampled]


def shifted_etas(
    model: Model, encoded: EncodedEquation, likelihood: RowLikelihood, values: Values
) -> list[Numbers]:
    """With what latent means add, and without any latent series."""
    etas = likelihood.etas([effects_of(model, own, values) for own in encoded.predictors])
    shifts = FittedState(model, reported_reader(model, values)).shifts(encoded)
    return [
        eta + shift[:, 0] if shift.ndim else eta for eta, shift in zip(etas, shifts, strict=True)
    ]


def effects_of(model: Model, own: EncodedPredictor, values: Values) -> Effects:
    return _coefficients(model, own, values), [values[b.term.variable].ravel() for b in own.indexed]


def _coefficients(model: Model, own: EncodedPredictor, values: Values) -> Numbers:
    """Of the predictor's `fitted_columns`."""
    smooths = [values[block.term.variable] for block in own.smooths]
    return np.concatenate([fixed_coefficients(model, own, values), *smooths], axis=1)
