"""Finding coordinates in which the posterior is nearly standard normal.

Only the sampler's speed depends on this: each step is an exact change of variables.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.conditioning import conditioners
from multilevelcoda_pymc.backends.native.density import Density, effects_of, sampled_blocks
from multilevelcoda_pymc.backends.native.marginal import noise_factor
from multilevelcoda_pymc.backends.native.rows import RowLikelihood
from multilevelcoda_pymc.backends.native.space import spread_multiple
from multilevelcoda_pymc.backends.protocol import UnavailableError
from multilevelcoda_pymc.errors import SamplingError
from multilevelcoda_pymc.model.encoded import EncodedPredictor
from multilevelcoda_pymc.model.variables import family_parameters
from multilevelcoda_pymc.priors.unknowns import Values

_ROUNDS = 15
_SETTLED = 0.5  # posterior SDs
_STEP = 1e-4
_JACOBIAN_ALLOWANCE = 10.0
_DAMPINGS = (1.0, 0.3, 0.1, 0.01, 0.0)

# A predictor, with the log-likelihood's curvature in its η, that η less any offset, and the slope.
type _Working = tuple[EncodedPredictor, Array, Array, Array]


def standardise(density: Density) -> None:
    """Move the density's origin to the posterior mode, and scale its axes by the curvature."""
    position = np.zeros(density.size)
    density.matrix /= np.sqrt(density.model.encoded[0].weights.sum())
    if not np.isfinite(density.program()(position)[0]):
        if density.has_value_at(position):
            raise UnavailableError("it finds no gradient for this model at its starting values")
        raise SamplingError(
            "The model gives the data zero probability at its starting values. Check that the "
            "priors allow plausible values, and that the link suits the family."
        )
    _condition(density, position)
    for _ in range(_ROUNDS):
        _whiten(density)
        position = _mode(density)
        dense = len(density.shift)
        moved = np.abs(position).max()
        density.shift += density.matrix @ position[:dense]
        position[:dense] = 0
        _condition(density, position)
        _recentre_spreads(density)
        if moved < _SETTLED:
            break
    _whiten(density)


def _averaged(density: Density) -> Callable[[Array], tuple[float, Array]]:
    """The log-density and its gradient, with the sampled effects one SD to either side.

    At their mode, effects can fit small groups exactly, and a residual scale would go to zero.
    """
    function = density.program()
    equations = density.model.design.equations
    if not (density.conditioners and any(own.family.parameters for own in equations)):
        return function
    signs = np.random.default_rng(0).choice([-1.0, 1.0], density.size)
    signs[: len(density.shift)] = 0

    def averaged(position: Array) -> tuple[float, Array]:
        values, gradients = function.over(position + np.array([signs, -signs]))
        # A link's range may end within one SD.
        return (values.mean(), gradients.mean(0)) if is_defined else function(position)

    is_defined = np.isfinite(function.over(np.array([signs, -signs]))[0]).all()
    return averaged


def _mode(density: Density) -> Array:
    function = _averaged(density)
    origin = np.zeros(density.size)
    baseline = function(origin)[0]

    def objective(position: Array) -> tuple[float, Array]:
        logp, gradient = function(position)
        # A modest penalty makes the line search back off; an infinite one would end it.
        return (baseline - logp, -gradient) if np.isfinite(logp) else (1e3, origin)

    options = {"maxiter": 60, "gtol": 0.02, "ftol": 0.0}
    return minimize(objective, origin, jac=True, method="L-BFGS-B", options=options).x


def _whiten(density: Density) -> None:
    function = _averaged(density)
    free = np.flatnonzero(np.diag(density.matrix))  # The others are held where they are.
    position = np.zeros(density.size)
    slope = np.nan_to_num(function(position)[1][free], posinf=0, neginf=0)
    curvature = np.eye(len(free))
    for row, k in enumerate(free):
        position[k] = _STEP
        logp, gradient = function(position)
        if np.isfinite(logp):
            curvature[row] = (slope - gradient[free]) / _STEP
        position[k] = 0
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    cells = np.ix_(free, free)
    root = density.matrix[cells] @ (vectors / np.sqrt(np.maximum(np.abs(values), 1e-4)))
    triangle = np.linalg.qr(root.T, mode="r").T
    density.matrix[...] = 0
    density.matrix[cells] = triangle * np.sign(np.diag(triangle))


def _recentre_spreads(density: Density) -> None:
    """Put each SD's current value at the same place on its transform."""
    for span, units in density.space.spreads:
        units *= spread_multiple(density.shift[span])[0] / spread_multiple(np.zeros(1))[0]
        density.shift[span] = 0


def _condition(density: Density, position: Array) -> None:
    """Standardise the sampled effects by the likelihood's curvature at this position."""
    if not density.conditioners:
        return
    values = {name: x[0] for name, x in density.values(position[None]).items()}
    factors = {block.term.variable: block.term.factor(values) for block in density.model.blocks}
    working = _working(density, values)
    # The new origin is a Newton step for the effects, which overshoots from a poor start. The
    # Jacobian changes too, so only a fall of many units per effect counts as overshooting.
    floor = density.program()(position)[0] - _JACOBIAN_ALLOWANCE * (
        density.size - len(density.shift)
    )
    for damping in _DAMPINGS:
        for own, weights, eta, score in working:
            target = np.einsum("den,en->dn", weights, eta) + damping * score
            density.condition(conditioners(own, weights, target, factors))
        if density.program()(np.zeros(density.size))[0] > floor:
            return


def _working(density: Density, values: Values) -> list[_Working]:
    model = density.model
    found: list[_Working] = []
    for encoded, likelihood in zip(model.encoded, density.likelihoods, strict=True):
        wanted = [k for k, own in enumerate(encoded.predictors) if sampled_blocks(encoded, own)]
        parameters = family_parameters(model, encoded, values)
        if wanted and isinstance(likelihood, RowLikelihood):
            etas = likelihood.etas([effects_of(model, own, values) for own in encoded.predictors])
            for k in wanted:
                own = encoded.predictors[k]
                score, weights = likelihood.derivatives(etas, parameters, k)
                found.append((own, weights, etas[k] - own.matrices.offset, score))
        elif wanted:
            noise = noise_factor(parameters)
            weights = np.linalg.inv(noise @ noise.T)[..., None] * encoded.weights
            found.append((encoded.main, weights, encoded.normal_response(), np.zeros(())))
    return found
