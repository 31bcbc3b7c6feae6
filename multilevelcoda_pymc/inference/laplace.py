"""Finding coordinates in which the posterior is nearly standard normal.

Only the sampler's speed depends on this: each step is an exact change of variables.
"""

import numpy as np
from scipy.optimize import minimize

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import SamplingError
from multilevelcoda_pymc.inference.density import Density
from multilevelcoda_pymc.model.conditioning import conditioning, positive_part
from multilevelcoda_pymc.model.problem import Problem
from multilevelcoda_pymc.model.unknowns import spread_multiple

_ROUNDS = 15
_SETTLED = 0.5  # posterior SDs
_STEP = 1e-4
_JACOBIAN_ALLOWANCE = 10.0
_DAMPINGS = (1.0, 0.3, 0.1, 0.01, 0.0)


def standardise(density: Density, problem: Problem) -> None:
    """Move the density's origin to the posterior mode, and scale its axes by the curvature."""
    position = np.zeros(density.size)
    density.matrix /= np.sqrt(problem.outcome.weights.sum())
    if not np.isfinite(density.function()(position)[0]):
        raise SamplingError(
            "The model gives the data zero probability at its starting values. Check that the "
            "priors allow plausible values, and that the link suits the family."
        )
    _condition(density, problem, position)
    for _ in range(_ROUNDS):
        _whiten(density)
        position = _mode(density)
        dense = len(density.shift)
        moved = np.abs(position).max()
        density.shift = density.shift + density.matrix @ position[:dense]
        position[:dense] = 0
        _condition(density, problem, position)
        _recentre_spreads(density)
        if moved < _SETTLED:
            break
    _whiten(density)


def _mode(density: Density) -> Array:
    function, origin = density.function(), np.zeros(density.size)
    baseline = function(origin)[0]

    def objective(position: Array) -> tuple[float, Array]:
        logp, gradient = function(position)
        # A modest penalty makes the line search back off; an infinite one would end it.
        return (baseline - logp if np.isfinite(logp) else 1e3), -gradient

    options = {"maxiter": 60, "gtol": 0.02, "ftol": 0.0}
    return minimize(objective, origin, jac=True, method="L-BFGS-B", options=options).x


def _whiten(density: Density) -> None:
    function = density.function()
    free = np.flatnonzero(np.diag(density.matrix))  # The others are held where they are.
    position = np.zeros(density.size)
    slope = function(position)[1][free]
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
    density.matrix = np.zeros(density.matrix.shape)
    density.matrix[cells] = triangle * np.sign(np.diag(triangle))


def _recentre_spreads(density: Density) -> None:
    """Put each group SD's current value at the same place on its transform."""
    for unknown, start, stop in zip(
        density.graph.unknowns, density.cuts, density.cuts[1:], strict=False
    ):
        if unknown.unit is not None:
            ratio = spread_multiple(density.shift[start:stop])[0] / spread_multiple(0.0)[0]
            unknown.unit.set_value(unknown.unit.get_value() * ratio)
            density.shift[start:stop] = 0


def _condition(density: Density, problem: Problem, position: Array) -> None:
    """Standardise the sampled effects by the likelihood's curvature at this position."""
    model, blocks = density.graph.model, problem.layout.blocks
    if density.size == len(density.shift):
        return
    at = {name: x[0] for name, x in density.outputs(position[None], density.shapes).items()}
    factors = {block.variable: at[f"{block.variable}_factor"] for block in blocks}
    if problem.is_integrated:
        weights = np.linalg.inv(at["noise"] @ at["noise"].T)[..., None] * problem.outcome.weights
        working = {0: (weights, problem.normal_response(), np.zeros(()))}
    else:
        working = {k: _working(density, problem, position, k, at) for k in density.graph.offsets}
    # The new origin is a Newton step for the effects, which overshoots from a poor start. The
    # Jacobian changes too, so only a fall of many units per effect counts as overshooting.
    floor = at["logp"] - _JACOBIAN_ALLOWANCE * (density.size - len(density.shift))
    for damping in _DAMPINGS:
        for index, (weights, eta, score) in working.items():
            target = np.einsum("den,en->dn", weights, eta) + damping * score
            for variable, values in conditioning(problem, index, weights, target, factors).items():
                for key, value in values.items():
                    if (name := f"{variable}_{key}") in model.named_vars:
                        model[name].set_value(np.ascontiguousarray(value), borrow=True)
        logp = density.function()(np.zeros(density.size))[0]
        if logp > floor:
            return


def _working(
    density: Density, problem: Problem, position: Array, index: int, at: dict[str, Array]
) -> tuple[Array, Array, Array]:
    """The log-likelihood's curvature in η (by nudging each outcome's offset), η, and its slope."""
    container, name = density.graph.offsets[index], f"score{index}"
    offset, slopes = container.get_value(), []
    for outcome, scale in enumerate(problem.predictors[index].scales):
        nudged, step = offset.copy(), 1e-6 * scale.spread
        nudged[outcome] += step
        container.set_value(nudged, borrow=True)
        slopes.append((at[name] - density.outputs(position[None], [name])[name][0]) / step)
    container.set_value(offset, borrow=True)
    weights = positive_part(np.nan_to_num(np.array(slopes)))
    return weights, at[f"eta{index}"] - offset, at[name]
