"""A model's log-density, in coordinates that can be shifted and whitened."""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.backends.native.conditioning import Conditioner, ordered_blocks
from multilevelcoda_pymc.backends.native.engine.program import Program
from multilevelcoda_pymc.backends.native.engine.traced import Traced
from multilevelcoda_pymc.backends.native.marginal import (
    is_integrated,
    marginal_log_likelihood,
    noise_factor,
    statistics_of,
)
from multilevelcoda_pymc.backends.native.rows import Effects, RowLikelihood
from multilevelcoda_pymc.backends.native.space import Space
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.encoded import Block, EncodedEquation, EncodedPredictor
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import family_parameters, fixed_coefficients
from multilevelcoda_pymc.priors.unknowns import Values


class Density:
    """The sampler's view of a model.

    The first coordinates are the unknowns', at `shift + matrix @ position`. The others belong to
    the effects that are not integrated out. The arrays here are changed in place.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.space = Space(model)
        self.shift = self.space.start.copy()
        self.matrix = np.diag(self.space.scale)  # triangular
        self.likelihoods = [
            statistics_of(encoded) if is_integrated(encoded) else RowLikelihood(encoded)
            for encoded in model.encoded
        ]
        self.conditioners = {
            block.term.variable: Conditioner.uninformed(block)
            for encoded in model.encoded
            for own in encoded.predictors
            for block in sampled_blocks(encoded, own)
        }
        self.size = len(self.shift) + sum(own.target.size for own in self.conditioners.values())
        self._programs: dict[str, Program] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def program(self) -> Program:
        """From a position to the log-density and its gradient."""
        if "density" not in self._programs:
            self._programs["density"] = Program.with_gradient(self._log_density, self.size)
        return self._programs["density"]

    def values(self, positions: Array) -> dict[str, Array]:
        """The unknowns and the sampled effects at each of the (count, size) positions."""
        if "values" not in self._programs:
            self._programs["values"] = Program(self._flat_values, self.size)
        flat = self._programs["values"].over(positions)[1]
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
            if name in self.conditioners and not self.conditioners[name].take_over(new):
                self.conditioners[name] = new
                self._programs.clear()

    def checkpoint(self) -> Callable[[], None]:
        """A function that brings back the present coordinates, with no conditioning."""
        arrays = [self.shift, self.matrix, *(units for _, units in self.space.spreads)]
        saved = [array.copy() for array in arrays]

        def restore() -> None:
            for array, values in zip(arrays, saved, strict=True):
                array[...] = values
            for conditioner in self.conditioners.values():
                conditioner.clear()

        return restore

    def _values(self, position: Traced) -> tuple[dict[str, Numbers], Numbers]:
        """With their log prior density in these coordinates."""
        start = len(self.shift)
        point = (
            position.changeable(self.shift) + position.changeable(self.matrix) @ position[:start]
        )
        values, total = self.space(point)
        for encoded in self.model.encoded:
            for own in encoded.predictors:
                earlier = [fixed_coefficients(self.model, own, values)]
                for block in sampled_blocks(encoded, own):
                    conditioner = self.conditioners[block.term.variable]
                    z = position[start : start + conditioner.target.size]
                    start += len(z)
                    effects, density = conditioner(block.term.factor(values), z, earlier)
                    earlier.append(effects)
                    values[block.term.variable] = effects * block.spreads
                    total = total + density
        return values, total

    def _flat_values(self, position: Traced) -> tuple[float, Numbers]:
        values = self._values(position)[0]
        self._shapes = {name: own.shape for name, own in values.items()}
        return 0.0, np.concatenate([own.ravel() for own in values.values()])

    def _log_density(self, position: Traced) -> Numbers:
        values, total = self._values(position)
        for encoded, likelihood in zip(self.model.encoded, self.likelihoods, strict=True):
            parameters = family_parameters(self.model, encoded, values)
            if isinstance(likelihood, RowLikelihood):
                effects = [effects_of(self.model, own, values) for own in encoded.predictors]
                total = total + likelihood(position.tape, effects, parameters)
            else:
                coefficients = _coefficients(self.model, encoded.main, values)
                factors = [block.term.factor(values) for block in encoded.main.groups]
                noise = noise_factor(parameters)
                total = total + marginal_log_likelihood(likelihood, coefficients, noise, *factors)
        return total


def sampled_blocks(encoded: EncodedEquation, own: EncodedPredictor) -> list[Block]:
    return own.smooths if is_integrated(encoded) else ordered_blocks(own)


def effects_of(model: Model, own: EncodedPredictor, values: Values) -> Effects:
    return _coefficients(model, own, values), [values[b.term.variable].ravel() for b in own.groups]


def _coefficients(model: Model, own: EncodedPredictor, values: Values) -> Numbers:
    """Of the predictor's `fitted_columns`."""
    smooths = [values[block.term.variable] for block in own.smooths]
    return np.concatenate([fixed_coefficients(model, own, values), *smooths], axis=1)
