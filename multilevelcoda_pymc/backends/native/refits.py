"""Refitting a model without some of its population terms, at the Laplace mode."""

from collections.abc import Collection

import numpy as np

from multilevelcoda_pymc.arrays import single_threaded_blas
from multilevelcoda_pymc.backends.native.density import Density
from multilevelcoda_pymc.backends.native.laplace import standardise
from multilevelcoda_pymc.backends.native.recovery import with_group_effects
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import posterior_dataset
from multilevelcoda_pymc.priors.specs import CONSTANT, PriorSpec

_VANISHED = -8.0  # where `spread_multiple` leaves nothing of an SD


class Refits:
    """One recorded density serves every subset: what is left out is held at zero."""

    def __init__(self, model: Model) -> None:
        (encoded,) = model.encoded
        main = encoded.main
        linear = main.predictor.linear
        owners = linear.free.products[linear.target.has_thresholds :] * len(main.scales)
        slots = model.unknowns[linear.name].slots if owners else ()
        # The parameters that switch a term off, with that term's name and the value that does it.
        switches = {s.name: (p.name, 0.0) for s, p in zip(slots, owners, strict=True) if p.factors}
        centred = model.centred({*switches, *model.spec.own_priors})
        for term in (block.term for block in main.smooths):
            slots = model.unknowns[term.unknown_names[0]].slots
            switches |= {slot.name: (term.products[0].name, _VANISHED) for slot in slots}
        kept = {
            name: model.priors[name]
            for name in centred.priors.keys() & set(model.spec.own_priors)
            if name not in switches or _is_unbounded(model.priors[name])
        }
        self._density = Density(centred.with_priors(kept))
        self._switches = [switches.get(name) for name in self._density.space.names]
        self._reset = self._density.checkpoint()

    def __call__(self, terms: Collection[str], with_effects: bool = False) -> Draws:
        """The mode, as one draw, with only these population terms and the intercept."""
        density = self._density
        model = density.model
        self._reset()
        for k, switch in enumerate(self._switches):
            if switch and switch[0] not in terms:
                density.hold(k, switch[1])
        with single_threaded_blas():
            standardise(density)
        posterior = posterior_dataset(model, density.values(np.zeros((1, density.size))), 1)
        if with_effects:
            posterior = with_group_effects(model, posterior, 0)
        return Draws(model.design.equations[0], posterior)


def _is_unbounded(spec: PriorSpec) -> bool:
    return spec.name != CONSTANT and bool(np.isinf(spec.bounds).all())
