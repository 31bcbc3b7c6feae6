"""Finding coordinates in which the posterior is nearly standard normal.

Only the sampler's speed depends on this: each step is an exact change of variables.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.density import Density
from multilevelcoda_pymc.backends.native.space import spread_multiple
from multilevelcoda_pymc.backends.native.sparse_search import (
    admit_slopes,
    hold_scales,
    release_scales,
)
from multilevelcoda_pymc.backends.native.working import working_models
from multilevelcoda_pymc.backends.protocol import UnavailableError
from multilevelcoda_pymc.errors import SamplingError

_ROUNDS = 15
_SETTLED = 0.5  # posterior SDs
_FAR = 3.0  # from a starting value, on the unbounded scale
_STEP = 1e-4
_JACOBIAN_ALLOWANCE = 10.0
_DAMPINGS = (1.0, 0.3, 0.1, 0.01, 0.0)


type _Function = Callable[[Array], tuple[float, Array]]
type _Objective = Callable[[Density], _Function]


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
    hold_scales(density)
    _find_mode(density)
    release_scales(density)


def _find_mode(density: Density) -> None:
    position = np.zeros(density.size)
    restart = density.checkpoint()
    is_settled = _search(density, Density.program)
    distances = np.abs(density.shift - density.space.start) / density.space.scale
    is_far = distances[np.flatnonzero(np.diag(density.matrix))].max(initial=0) > _FAR
    has_scale = any(own.family.parameters for own in density.model.design.equations)
    if (is_settled and not is_far) or not has_scale or density.size == len(density.shift):
        return
    # At their mode, effects can fit small groups exactly, and a residual scale then goes to zero.
    height = _averaged(density)(position)[0]
    restart()
    _search(density, _averaged)
    if _averaged(density)(position)[0] < height:
        restart()
        _search(density, Density.program)


def _search(density: Density, objective: _Objective) -> bool:
    """Whether it settled."""
    _condition(density, np.zeros(density.size))
    for _ in range(_ROUNDS):
        _whiten(density, objective(density))
        position = _mode(objective(density), density.size)
        moved = np.abs(position).max()
        density.shift += density.moved(position)
        position[: len(density.shift)] = 0
        _condition(density, position)
        _recentre_spreads(density)
        if admit_slopes(density):
            moved = np.inf
        if moved < _SETTLED:
            break
    _whiten(density, objective(density))
    return moved < _SETTLED


def _averaged(density: Density) -> _Function:
    """The log-density and its gradient, with the sampled effects one SD to either side."""
    function = density.program()
    signs = np.random.default_rng(0).choice([-1.0, 1.0], density.size)
    signs[: len(density.shift)] = 0

    def averaged(position: Array) -> tuple[float, Array]:
        values, gradients = function.over(position + np.array([signs, -signs]))
        return values.mean(), gradients.mean(0)

    # A link's range may end within one SD.
    return averaged if np.isfinite(averaged(0 * signs)[0]) else function


def _mode(function: _Function, size: int) -> Array:
    origin = np.zeros(size)
    baseline = function(origin)[0]

    def objective(position: Array) -> tuple[float, Array]:
        logp, gradient = function(position)
        # A modest penalty makes the line search back off; an infinite one would end it.
        return (baseline - logp, -gradient) if np.isfinite(logp) else (1e3, origin)

    options = {"maxiter": 60, "gtol": 0.02, "ftol": 0.0}
    return minimize(objective, origin, jac=True, method="L-BFGS-B", options=options).x


def _whiten(density: Density, function: _Function) -> None:
    free = np.flatnonzero(np.diag(density.matrix))  # The others are held, or follow these.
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
    root = density.matrix[:, free] @ (vectors / np.sqrt(np.maximum(np.abs(values), 1e-4)))
    turn, triangle = np.linalg.qr(root[free].T)
    signs = np.sign(np.diag(triangle))
    density.matrix[...] = 0
    density.matrix[:, free] = root @ turn * signs
    density.matrix[np.ix_(free, free)] = triangle.T * signs


def _recentre_spreads(density: Density) -> None:
    """Put each SD's current value at the same place on its transform."""
    for span, units in density.space.spreads:
        units *= spread_multiple(density.shift[span])[0] / spread_multiple(np.zeros(1))[0]
        density.shift[span] = 0


def _condition(density: Density, position: Array) -> None:
    """Standardise the sampled effects by the likelihood's curvature at this position."""
    if density.size == len(density.shift):
        return
    values = {name: x[0] for name, x in density.values(position[None]).items()}
    working = list(working_models(density, values))
    # The new origin is a Newton step for the effects, which overshoots from a poor start. The
    # Jacobian changes too, so only a fall of many units per effect counts as overshooting.
    floor = density.program()(position)[0] - _JACOBIAN_ALLOWANCE * (
        density.size - len(density.shift)
    )
    for damping in _DAMPINGS:
        for own in working:
            own.condition(density, values, damping)
        if density.program()(np.zeros(density.size))[0] > floor:
            return
