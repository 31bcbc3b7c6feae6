"""The mode of a weighted posterior, with its curvature and the units' scores there."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg, sparse

from multilevelcoda_pymc.arrays import Array, matrix_function
from multilevelcoda_pymc.errors import SamplingError
from multilevelcoda_pymc.fitting.survey.unconstrained import Unconstrained
from multilevelcoda_pymc.fitting.survey.unit_likelihood import Evaluation, UnitLikelihood
from multilevelcoda_pymc.model.encoded import Block
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.sparse import effects_design
from multilevelcoda_pymc.model.variables import fixed_coefficients

_STEP = 0.02  # posterior SDs
_NEAR = 0.25  # posterior SDs, within which the curvature is taken to be the mode's
_SETTLED = 1e-3
_ROUNDS = 40


@dataclass(frozen=True)
class Mode:
    """In coordinates where a point is `origin + axes @ position`."""

    position: Array
    curvature: Array  # H, of likelihood and prior
    prior_curvature: Array  # P
    scores: Array  # (units, size)
    evaluation: Evaluation
    effect_slopes: Array  # (size, effects): how the groups' conditional means follow the position


class WeightedPosterior:
    """The log-posterior in coordinates where the draws are roughly standard normal."""

    def __init__(
        self, model: Model, space: Unconstrained, units: Array, kept: Sequence[Block]
    ) -> None:
        (encoded,) = model.encoded
        self._model = model
        self._kept = [(own, [b for b in own.blocks if b in kept]) for own in encoded.predictors]
        self.space = space
        self.likelihood = UnitLikelihood(model, units, [b for b in model.blocks if b not in kept])
        self.origin = space.draws.mean(0)
        self._linear = space.linear
        count = len(space.draws)
        spreads = space.draws.std(0)
        standard = ((space.draws - self.origin) / spreads)[:, : self._linear]
        ridge = 1e-10 if count > 4 * self._linear else 0.1
        root = np.linalg.cholesky(standard.T @ standard / count + ridge * np.eye(self._linear))
        self.axes = spreads[:, None] * linalg.block_diag(root, np.eye(len(spreads) - self._linear))
        self._design = sparse.block_diag([effects_design(*own) for own in self._kept], format="csr")
        self._offsets = np.array([p.matrices.offset for p in encoded.predictors for _ in p.scales])
        self._units = np.tile(units, len(self._offsets))

    def mode(self) -> Mode:
        """By Newton's method, from the draws' mean."""
        position = np.zeros(len(self.origin))
        measured = np.full(len(position), np.inf)
        here = self._evaluate(position)
        if not np.isfinite(here.totals).all():
            raise SamplingError(
                "The weighted likelihood is undefined at the draws' mean, so they cannot be "
                "adjusted for the design. Use the family's default link."
            )
        for _ in range(_ROUNDS):
            sides = [
                [self._evaluate(position + sign * axis) for sign in (1, -1)]
                for axis in _STEP * np.eye(len(position))[self._linear :]
            ]
            scores = self._scores(position, here, sides)
            height, pull, prior_curvature = self._prior(position)
            if np.abs(position - measured).max() > _NEAR:
                measured = position
                information, effect_slopes = self._information(position, here, sides)
                curvature = matrix_function(
                    information + prior_curvature, lambda x: np.maximum(np.abs(x), 1e-3)
                )
            from_bounds = self._from_bounds(position, scores.sum(0))
            found = Mode(
                position, curvature, prior_curvature + from_bounds, scores, here, effect_slopes
            )
            step = np.linalg.solve(curvature, scores.sum(0) + pull)
            # An SD or a shape changes by a factor of e at most.
            step /= np.abs(self.axes @ step)[self._linear :].max(initial=1.0)
            floor = here.totals.sum() + height - 0.5  # The slopes are not exactly the totals'.
            while np.abs(step).max() > _SETTLED:
                here = self._evaluate(position + step)
                if here.totals.sum() + self._prior(position + step)[0] > floor:
                    break
                step /= 2
            else:
                break
            position = position + step
        return found

    def _evaluate(self, position: Array) -> Evaluation:
        values = self.space.values((self.origin + self.axes @ position)[None])
        eta = self._design @ self._coefficients(values)[0]
        return self.likelihood(eta.reshape(self._offsets.shape) + self._offsets, values)

    def _coefficients(self, values: dict[str, Array]) -> Array:
        """Of the columns of the design, at each of some points."""
        pieces = []
        for own, kept in self._kept:
            pieces.append(fixed_coefficients(self._model, own, values))
            pieces += [values[block.term.variable] for block in kept]
        return np.hstack([piece.reshape(len(piece), -1) for piece in pieces])

    def _jacobian(self, position: Array) -> Array:
        """Of those coefficients in the position's linear part: (coefficients, linear)."""
        steps = _STEP * self.axes.T[: self._linear]
        point = self.origin + self.axes @ position
        if not self._linear:
            return np.zeros((self._design.shape[1], 0))
        up, down = (self._coefficients(self.space.values(point + s)) for s in (steps, -steps))
        return (up - down).T / (2 * _STEP)

    def _scores(self, position: Array, here: Evaluation, sides: list[list[Evaluation]]) -> Array:
        cells = self._units, np.arange(len(self._units))
        linear = (sparse.csr_array((here.slopes.ravel(), cells)) @ self._design).toarray()
        others = [(up.totals - down.totals) / (2 * _STEP) for up, down in sides]
        return np.column_stack([linear @ self._jacobian(position), *others])

    def _prior(self, position: Array) -> tuple[float, Array, Array]:
        """Its log-density, gradient and curvature."""
        steps = _STEP * np.linalg.norm(self.axes, axis=1)
        point = self.origin + self.axes @ position
        down, here, up = self.space.log_priors(point + np.outer([-1, 0, 1], steps))
        bends = np.maximum(2 * here - up - down, 0) / steps**2
        return here.sum(), (up - down) / (2 * steps) @ self.axes, self.axes.T * bends @ self.axes

    def _from_bounds(self, position: Array, score: Array) -> Array:
        """The curvature that a value pressed against its bound owes to its transform.

        It does not come from the units, so it counts as the prior's. Otherwise the interval of an
        SD near zero would collapse.
        """
        slopes = np.linalg.solve(self.axes.T, score)
        bends = np.maximum(-slopes * self.space.bends(self.origin + self.axes @ position), 0)
        return self.axes.T * bends @ self.axes

    def _information(
        self, position: Array, here: Evaluation, sides: list[list[Evaluation]]
    ) -> tuple[Array, Array]:
        """The likelihood's curvature, and the slopes of the groups' conditional means."""
        size = len(position)
        linear = self._linear
        axes = _STEP * np.eye(size)

        jacobian = self._jacobian(position)
        is_fixed = np.allclose(
            jacobian, self._jacobian(position + 0.1), 1e-7, 1e-9 * np.abs(jacobian).max(initial=0)
        )

        def gradient(at: Array, found: Evaluation) -> Array:
            return (
                found.slopes.ravel() @ self._design @ (jacobian if is_fixed else self._jacobian(at))
            )

        bends = np.zeros((size, size))
        effects = np.zeros((size, len(here.effects)))
        slope = gradient(position, here)
        for k in range(linear):
            moved = self._evaluate(position + axes[k] / 10)
            bends[k, :linear] = (gradient(position + axes[k] / 10, moved) - slope) * 10 / _STEP
            effects[k] = (moved.effects - here.effects) * 10 / _STEP
        rises = np.zeros(size)
        for k, (up, down) in enumerate(sides, linear):
            across = (gradient(position + axes[k], up) - gradient(position - axes[k], down)) / (
                2 * _STEP
            )
            bends[k, :linear] = bends[:linear, k] = across
            rises[k] = (up.totals - here.totals).sum()
            bends[k, k] = (rises[k] + (down.totals - here.totals).sum()) / _STEP**2
            effects[k] = (up.effects - down.effects) / (2 * _STEP)
        for j, k in combinations(range(linear, size), 2):
            rise = (self._evaluate(position + axes[j] + axes[k]).totals - here.totals).sum()
            bends[j, k] = bends[k, j] = (rise - rises[j] - rises[k]) / _STEP**2
        return -(bends + bends.T) / 2, effects
