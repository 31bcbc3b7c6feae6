"""Refitting a model without some of its fixed terms, at the Laplace mode."""

from collections.abc import Collection

import numpy as np

from multilevelcoda_pymc.arrays import single_threaded_blas
from multilevelcoda_pymc.families.family import PriorSpec
from multilevelcoda_pymc.inference.density import Density
from multilevelcoda_pymc.inference.laplace import standardise
from multilevelcoda_pymc.inference.posterior import Draws, posterior_dataset
from multilevelcoda_pymc.inference.recovery import with_group_effects
from multilevelcoda_pymc.inference.specification import Specification
from multilevelcoda_pymc.model.centres import centred
from multilevelcoda_pymc.model.default_priors import coefficient_slots, sd_slots
from multilevelcoda_pymc.model.graph import build_graph
from multilevelcoda_pymc.model.priors import CONSTANT, bounds, resolve
from multilevelcoda_pymc.model.problem import Problem

_VANISHED = -8.0  # where `spread_multiple` leaves nothing of an SD


class Refits:
    """One compiled density serves every subset: what is left out is held at zero."""

    def __init__(self, spec: Specification, problem: Problem) -> None:
        layout = problem.layout
        main = problem.predictors[0]
        owners = main.free.terms[layout.has_thresholds(0) :] * len(main.scales)
        slots = zip(coefficient_slots(problem, 0), owners, strict=True)
        # The parameters that switch a term off, with that term's name and the value that does it.
        switches = {slot.name: (term.name, 0.0) for slot, term in slots if term.factors}
        self._problem = centred(problem, {*switches, *spec.own_priors})
        smooths = (block for block in layout.blocks if block.columns and block.predictor == 0)
        for block, term in zip(smooths, layout.design.predictors[0].smooths, strict=True):
            switches |= {slot.name: (term.name, _VANISHED) for slot in sd_slots(problem, block)}
        priors = resolve(self._problem, {})[0]
        for name in priors.keys() & set(spec.own_priors):
            if name not in switches or _is_unbounded(spec.priors[name]):
                priors[name] = spec.priors[name]
        self._density = Density(build_graph(self._problem, priors))
        unknowns = [unknown for unknown in self._density.graph.unknowns if not unknown.is_latent]
        names = [name for u in unknowns for name in u.names or [""] * len(u.start)]
        self._switches = [switches.get(name) for name in names]
        self._reset = self._density.checkpoint()

    def __call__(self, terms: Collection[str], with_effects: bool = False) -> Draws:
        """The mode, as one draw, with only these fixed terms and the intercept."""
        density = self._density
        self._reset()
        held = np.zeros(len(density.shift), dtype=bool)
        for k, switch in enumerate(self._switches):
            if switch and switch[0] not in terms:
                held[k] = True
                density.shift[k] = switch[1]
        density.matrix[held] = 0
        with single_threaded_blas():
            standardise(density, self._problem)
        values = density.outputs(np.zeros((1, density.size)), density.graph.outputs)
        posterior = posterior_dataset(self._problem, values, 1)
        if with_effects:
            posterior = with_group_effects(self._problem, posterior, 0)
        return Draws(self._problem.layout, posterior)


def _is_unbounded(spec: PriorSpec) -> bool:
    return spec.name != CONSTANT and bool(np.isinf(bounds(spec)).all())
