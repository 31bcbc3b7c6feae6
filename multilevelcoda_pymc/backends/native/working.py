"""Normal approximations to each predictor's likelihood, from which its effects are conditioned."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.conditioning import conditioners, ordered_blocks
from multilevelcoda_pymc.backends.native.density import (
    Density,
    effects_of,
    sampled_blocks,
    shifted_etas,
)
from multilevelcoda_pymc.backends.native.marginal import noise_factor
from multilevelcoda_pymc.backends.native.part_conditioning import PartConditioner, part_derivatives
from multilevelcoda_pymc.backends.native.rows import RowLikelihood
from multilevelcoda_pymc.model.encoded import EncodedEquation, EncodedPredictor
from multilevelcoda_pymc.model.fitted_state import FittedState
from multilevelcoda_pymc.model.sparse import by_level, whitening
from multilevelcoda_pymc.model.variables import family_parameters, reported_reader
from multilevelcoda_pymc.priors.unknowns import Values


@dataclass(frozen=True)
class Working:
    """Around `eta`, which has no offset, the log-likelihood has this slope and curvature."""

    predictor: EncodedPredictor
    weights: sparse.csr_array
    eta: Array
    score: Array
    update_series: Callable[[float], None] = lambda damping: None

    def condition(self, density: Density, values: Values, damping: float) -> None:
        """Standardise the effects around this share of a Newton step."""
        design = density.model.design
        blocks = ordered_blocks(self.predictor)
        factors = {b.term.variable: design.prior_of(b.term, values)[1] for b in blocks}
        target = self.weights @ self.eta.ravel() + damping * self.score.ravel()
        density.condition(conditioners(self.predictor, self.weights, target, factors))
        self.update_series(damping)


@dataclass(frozen=True)
class PartWorking:
    """The same for many log parts, with a weight for each in each row."""

    predictor: EncodedPredictor
    weights: Array
    logs: Array
    score: Array

    def condition(self, density: Density, values: Values, damping: float) -> None:
        weights = self.weights
        target = weights * self.logs + damping * self.score
        for block in reversed(ordered_blocks(self.predictor)):
            conditioner = density.conditioners[block.term.variable]
            assert isinstance(conditioner, PartConditioner)
            left = conditioner.update(weights, target, conditioner.form.spreads(values) ** 2)
            weights = weights * left
            target = target * left


def working_models(density: Density, values: Values) -> Iterator[Working | PartWorking]:
    model = density.model
    state = FittedState(model, reported_reader(model, values))
    for encoded, likelihood in density.likelihoods:
        if isinstance(likelihood, RowLikelihood):
            yield from _of_rows(density, encoded, likelihood, state, values)
        elif sampled_blocks(likelihood, encoded.main):
            noise = noise_factor(family_parameters(model, encoded, values))
            weights = by_level(np.linalg.inv(noise @ noise.T)[..., None] * encoded.weights)
            weights = _in_series(encoded, weights, state)
            yield Working(encoded.main, weights, encoded.normal_response(), np.zeros(()))


def _of_rows(
    density: Density,
    encoded: EncodedEquation,
    likelihood: RowLikelihood,
    state: FittedState,
    values: Values,
) -> Iterator[Working | PartWorking]:
    model = density.model
    parameters = family_parameters(model, encoded, values)
    linear = likelihood.etas([effects_of(model, own, values) for own in encoded.predictors])
    etas = shifted_etas(model, encoded, likelihood, values) if likelihood.is_whole else linear
    series = state.series(encoded)[:, 0] if encoded.main.shocks else 0
    etas = [etas[0] + series, *etas[1:]]
    for k, own in enumerate(encoded.predictors):
        if not (sampled_blocks(likelihood, own) or own.shocks):
            continue
        if form := own.predictor.linear.target.low_rank:
            score, each = part_derivatives(form, likelihood, etas, parameters, k)
            eta = linear[k] - own.matrices.offset
            logs = form.composition.to_logs @ eta if form.composition else eta
            yield PartWorking(own, each, logs, score)
            continue
        score, weights = likelihood.derivatives(etas, parameters, k)
        found = Working(own, by_level(weights), linear[k] - own.matrices.offset, score)
        if own.shocks:
            found = _with_series(
                density, encoded, found, np.einsum("ddn->dn", weights), etas[0], values
            )
            found = replace(found, eta=found.eta + series)
        elif k == 0 and encoded.equation.residual_series:
            response = encoded.normal_response() - etas[0] + linear[0]
            found = Working(own, _in_series(encoded, found.weights, state), response, np.zeros(()))
        yield found


def _in_series(
    encoded: EncodedEquation, weights: sparse.csr_array, state: FittedState
) -> sparse.csr_array:
    if not encoded.equation.residual_series:
        return weights
    one = whitening(state.carried(encoded)[0], encoded.near.before)
    every = sparse.kron(sparse.eye_array(len(encoded.main.scales)), one, format="csr")
    return (every.T @ weights @ every).tocsr()


def _with_series(
    density: Density,
    encoded: EncodedEquation,
    plain: Working,
    information: Array,
    eta: Array,
    values: Values,
) -> Working:
    conditioner = density.series[encoded.equation.name]
    spread = encoded.main.shocks[0].term.factor(values).item()
    carried = FittedState(density.model, reported_reader(density.model, values)).carried(encoded)[0]
    shares = conditioner.shrinkage(information, spread, carried)

    def update(damping: float) -> None:
        conditioner.update(information, information * eta + damping * plain.score, spread, carried)

    weights = (sparse.diags_array(np.tile(shares, len(eta))) @ plain.weights).tocsr()
    return Working(plain.predictor, weights, plain.eta, shares * plain.score, update)
