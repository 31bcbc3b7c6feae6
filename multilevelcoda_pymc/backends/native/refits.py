"""Refitting a model without some of its population terms, at the Laplace mode."""

from collections.abc import Collection

import numpy as np
from scipy.linalg import qr

from multilevelcoda_pymc.arrays import Array, single_threaded_blas
from multilevelcoda_pymc.backends.native.density import Density
from multilevelcoda_pymc.backends.native.laplace import standardise
from multilevelcoda_pymc.backends.native.recovery import with_group_effects
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import posterior_dataset
from multilevelcoda_pymc.priors.specs import CONSTANT, PriorSpec
from multilevelcoda_pymc.terms.factors import Product
from multilevelcoda_pymc.terms.horseshoe import Horseshoe

_VANISHED = -8.0  # where `spread_multiple` leaves nothing of an SD


class Refits:
    """One recorded density serves every subset: what is left out is held at zero.

    Terms are left out of the formulas of these `parameters`.
    """

    def __init__(self, model: Model, parameters: Collection[str]) -> None:
        (encoded,) = model.encoded
        predictors = [own for own in encoded.predictors if own.predictor.parameter in parameters]
        # The parameters that switch a term off, with that term and the value that does it.
        switches: dict[str, tuple[Product, float]] = {}
        for linear in (own.predictor.linear for own in predictors):
            owners = linear.free.products[linear.target.has_thresholds :] * len(
                linear.target.outcomes
            )
            slots = model.unknowns[linear.name].slots if owners else ()
            switches |= {s.name: (p, 0.0) for s, p in zip(slots, owners, strict=True) if p.factors}
        centred = model.centred({*switches, *model.spec.own_priors})
        for own in predictors:
            for term in (block.term for block in own.smooths):
                slots = model.unknowns[term.unknown_names[0]].slots
                switches |= {slot.name: (term.products[0], _VANISHED) for slot in slots}
            for sparse in (term for term in own.predictor.terms if isinstance(term, Horseshoe)):
                switches[sparse.name] = sparse.products[0], 0.0
        kept = {
            name: model.priors[name]
            for name in centred.priors.keys() & set(model.spec.own_priors)
            if name not in switches or _is_unbounded(model.priors[name])
        }
        self._density = Density(centred.with_priors(kept))
        names = np.array(self._density.space.names)
        self._switches = [(np.flatnonzero(names == name), *own) for name, own in switches.items()]
        self._reset = self._density.checkpoint()

    def __call__(self, terms: Collection[str], with_effects: bool = False) -> Draws:
        """The mode, as one draw, with only these terms, or classes of shares, and the intercept."""
        density = self._density
        model = density.model
        self._reset()
        for places, product, value in self._switches:
            if product.name in terms:
                continue
            classes = [k for k, label in enumerate(product.labels) if label in terms]
            scale = density.units[places].mean() if len(places) else 0
            for k in places.tolist():
                density.hold(k, value)
            if classes and product.is_constrained:
                _free(
                    density, places, scale * product.factors[0].constraint[classes[: len(places)]].T
                )
        with single_threaded_blas():
            standardise(density)
        posterior = posterior_dataset(model, density.values(np.zeros((1, density.size))), 1)
        if with_effects:
            posterior = with_group_effects(model, posterior, 0)
        return Draws(model.design.equations[0], posterior)


def _free(density: Density, places: Array, directions: Array) -> None:
    """Let held coordinates move along these (places, count) directions only."""
    leading = qr(directions.T, pivoting=True)[2][: directions.shape[1]]
    axes = directions @ np.linalg.inv(directions[leading]) * np.abs(directions).max()
    density.matrix[np.ix_(places, places[leading])] = axes


def _is_unbounded(spec: PriorSpec) -> bool:
    return spec.name != CONSTANT and bool(np.isinf(spec.bounds).all())
