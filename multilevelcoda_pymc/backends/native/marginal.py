"""The normal log-likelihood with group effects integrated out.

Write a group's z matrix as QR. Then Qᵀ(residuals) is normal with covariance noise + RΣRᵀ, and what
Q leaves over is plain noise. Nothing cancels, however large the group effects are.
"""

import numpy as np

from multilevelcoda_pymc.backends.native.integration import Integration
from multilevelcoda_pymc.backends.native.nesting import Nesting
from multilevelcoda_pymc.backends.native.normals import (
    conditional_effects,
    conditional_normal,
    log_determinant,
    normal_log_density,
)
from multilevelcoda_pymc.backends.native.serial import SerialStatistics
from multilevelcoda_pymc.backends.native.statistics import (
    Statistics,
    group_covariances,
    sufficient_statistics,
)
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import family_parameters, reported_reader
from multilevelcoda_pymc.priors.unknowns import Values

_FINEST = 1e-4  # of the outcome's SD


class Marginal:
    """An equation's log-likelihood, given its unknowns and the effects that are sampled."""

    def __init__(self, model: Model, encoded: EncodedEquation, plan: Integration) -> None:
        self._model = model
        self._encoded = encoded
        self.plan = plan
        columns = [encoded.main.fitted_columns(), *plan.sampled_columns()]
        xy = np.vstack([*columns, encoded.normal_response()])
        inner = [plan.inner] if plan.inner else []
        grouping = [(own.shared_columns, own.codes.astype(int), own.weights) for own in inner]
        self._statistics = (
            SerialStatistics(xy, encoded.weights, encoded.near, *grouping)
            if encoded.equation.residual_series
            else sufficient_statistics(xy, encoded.weights, *grouping)
        )
        self._spreads = xy[-len(encoded.main.scales) :].std(1)
        if plan.inner and plan.outer:
            self._nesting = Nesting.of(xy, encoded.weights, plan.inner, plan.outer)

    @property
    def is_fragile(self) -> bool:
        """Whether the residuals are so small that sampled groups could not be standardised."""
        if not (self.plan.sampled and isinstance(self._statistics, Statistics)):
            return False
        left = np.diag(self._statistics.within)[-len(self._spreads) :]
        return bool((left**2 < (_FINEST * self._spreads) ** 2 * self._encoded.weights.sum()).any())

    def __call__(self, coefficients: Numbers, values: Values) -> Numbers:
        """`coefficients` are those of the predictor's `fitted_columns`."""
        arguments = self._arguments(coefficients, values)
        if isinstance(self._statistics, SerialStatistics):
            assert self._encoded.equation.residual_series
            read = reported_reader(self._model, values)
            persistence = self._encoded.equation.residual_series.persistence(read)
            return self._statistics.log_likelihood(persistence, *arguments)
        total = marginal_log_likelihood(self._statistics, *arguments)
        if not self.plan.outer:
            return total
        factor = self.plan.outer.term.factor(values)
        centre, whiten = conditional_normal(factor, *self._quadratic(*arguments))
        return total + (centre**2).sum() / 2 + log_determinant(whiten).sum()

    def outer_effects(self, coefficients: Numbers, values: Values, normals: Numbers) -> Numbers:
        """From their conditional posterior, as the image of these standard normals."""
        assert self.plan.outer
        factor = self.plan.outer.term.factor(values)
        information, pull = self._quadratic(*self._arguments(coefficients, values))
        return (
            factor @ conditional_effects(factor, information, pull, normals.reshape(pull.shape))[0]
        )

    def _arguments(self, coefficients: Numbers, values: Values) -> list[Numbers]:
        """The coefficients of all the columns; the roots of the noise and of any inner effects."""
        effects = [
            values[own.term.variable].reshape((len(coefficients), -1)) for own in self.plan.sampled
        ]
        return [
            np.concatenate([coefficients, *effects], axis=1),
            noise_factor(family_parameters(self._model, self._encoded, values)),
            *([self.plan.inner.term.factor(values)] if self.plan.inner else []),
        ]

    def _quadratic(
        self, coefficients: Numbers, noise: Numbers, factor: Numbers
    ) -> tuple[Numbers, Numbers]:
        return self._nesting.quadratic(_to_residuals(coefficients), noise @ noise.T, factor)


def _to_residuals(coefficients: Numbers) -> Numbers:
    """From [x, y]."""
    return np.concatenate([-coefficients, np.eye(len(coefficients))], axis=1)


def noise_factor(parameters: dict[str, Numbers]) -> Numbers:
    """The root of the residuals' covariance."""
    return parameters["sigma"].reshape((-1, 1)) * parameters.get("rescor", 1.0)


def marginal_log_likelihood(
    data: Statistics, coefficients: Numbers, noise: Numbers, factor: Numbers | None = None
) -> Numbers:
    """`noise` and `factor` are roots of the covariances of residuals and of group effects."""
    outcomes = len(noise)
    to_residuals = _to_residuals(coefficients)
    residual = noise @ noise.T
    total = normal_log_density(residual[..., None], to_residuals @ data.within, data.within_count)
    if factor is None:
        return total

    data, firm = data.split
    effects, _, groups = data.roots.shape
    size = outcomes * effects
    if firm:
        noises = residual[:, None, :, None, None] * firm.variances[:, None]
        spread = (factor @ factor.T)[..., None] + noises.reshape((size, size, -1))
        errors = (to_residuals @ firm.values).reshape((size, -1))
        total = total + normal_log_density(spread, errors, firm.counts) + outcomes * firm.log_volume
    if not groups:
        return total
    residuals = (to_residuals @ data.between).reshape((size, groups))
    covariance = group_covariances(data.roots, residual, factor)
    return total + normal_log_density(covariance, residuals, data.counts)
