"""Priors as PyMC variables.

Every number and every length is data, so models of the same structure share one compiled function.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.family import PriorSpec
from multilevelcoda_pymc.families.links import namespace
from multilevelcoda_pymc.model.default_priors import Slot
from multilevelcoda_pymc.model.layout import correlated_pairs
from multilevelcoda_pymc.model.priors import CONSTANT, bounds

_BEND = 3.0
_TAIL = 0.25


def spread_multiple(value: Any) -> tuple[Any, Any]:
    """Maps the real line to a group SD, in units near its posterior mode; with the log-Jacobian.

    It has a Gaussian tail towards zero, is linear around one, then exponential. A posterior that
    touches zero becomes bell-shaped, where a log would leave a long tail and a cliff that NUTS
    falls off, and the heavy tail left by few groups is still pulled in.
    """
    xp = namespace(value)
    softplus = pt.softplus if xp is pt else lambda x: np.logaddexp(0, x)
    below = softplus(-value)
    inner = value - _TAIL * below**2
    bent = softplus(inner) / _BEND
    slope = (
        xp.log1p(-2 * _TAIL * below * xp.expm1(-below)) - softplus(-inner) + xp.log(xp.cosh(bent))
    )
    return _BEND * xp.sinh(bent), slope


@dataclass
class Unknown:
    """A vector that the sampler moves, on its unconstrained scale."""

    value: Any
    start: Array
    scale: Array  # a first guess at its posterior SD, before allowing for the sample size
    unit: Any = None  # what `spread_multiple` multiplies, for a group SD
    is_latent: bool = False  # already close to standard normal
    names: Sequence[str] = ()  # of its values' priors, where each has one


def data(name: str, value: Any, static: Sequence[int] = ()) -> Any:
    """A data container. Axes listed in `static` are known to the compiler if they have length 1."""
    array = np.require(value, requirements=["C", "W"])
    shape = tuple(1 if k in static and n == 1 else None for k, n in enumerate(array.shape))
    variable = pytensor.shared(array, name, shape=shape, borrow=True)
    pm.modelcontext(None).register_data_var(variable)
    return variable


@dataclass
class Unknowns:
    """Creates the free variables of the model in context, and remembers them."""

    priors: Mapping[str, PriorSpec]
    created: list[Unknown] = field(default_factory=list)
    learned_scales: dict[str, Any] = field(default_factory=dict)

    def vector(self, name: str, slots: Sequence[Slot], is_spread: bool = False) -> Any:
        """Independent values, with one PyMC variable per distribution."""
        batches: dict[tuple[Any, ...], list[int]] = {}
        for position, slot in enumerate(slots):
            spec = self.priors[slot.name]
            ends = () if spec.name == CONSTANT else bounds(spec)
            key = (spec.name, spec.scaled_by, *ends, *sorted(spec.args))
            batches.setdefault(key, []).append(position)
        pieces = []
        for k, members in enumerate(batches.values()):
            own = [slots[i] for i in members]
            earlier = len(self.created)
            pieces.append(self._batch(f"{name}_{k}" if k else name, own, is_spread))
            for unknown in self.created[earlier:]:
                unknown.names = [slot.name for slot in own]
        if len(pieces) == 1:
            return pieces[0]
        order = np.argsort([position for members in batches.values() for position in members])
        return pt.concatenate(pieces)[data(f"{name}_order", order)]

    def ordered(self, name: str, slot: Slot, start: Array) -> Any:
        spec = self.priors[slot.name]
        arguments = _arguments(name, [spec] * len(start))
        variable = getattr(pm, spec.name)(
            name, **arguments, default_transform=transforms.ordered, initval=start
        )
        return self._keep(variable, np.append(start[0], np.log(np.diff(start))))

    def simplex(self, name: str, slot: Slot, size: int) -> Any:
        """Dirichlet weights, broken off a stick from the last, which so has its own axis."""
        shape, remaining = self.priors[slot.name].args["a"], np.arange(size - 1.0, 0, -1)
        shapes = (
            data(f"{name}_own", np.full(size - 1, shape)),
            data(f"{name}_rest", shape * remaining),
        )
        cuts = self._keep(pm.Beta(name, *shapes), -np.log(remaining))
        left = pt.exp(pt.cumsum(pt.concatenate([pt.zeros(1), pt.log1p(-cuts)])))
        return (left * pt.concatenate([cuts, pt.ones(1)]))[::-1]

    def correlation_factor(self, name: str, slot: Slot, sets: tuple[int, ...]) -> Any:
        """The Cholesky factor of LKJ correlations within each set, from partial correlations."""
        shapes = data(f"{name}_shape", partial_correlation_shapes(self.priors[slot.name], sets))
        partial = self._keep(pm.Beta(name, shapes, shapes), np.zeros(len(correlated_pairs(sets))))
        rows, columns = np.array(correlated_pairs(sets)).T
        identity = data(f"{name}_identity", np.eye(len(sets)))
        cells = data(f"{name}_rows", rows), data(f"{name}_columns", columns)
        matrix = pt.zeros_like(identity)[cells].set(2 * partial - 1)
        return cholesky_from_partials(matrix, identity)

    def latent(self, name: str, size: int) -> Any:
        """Flat values, whose density the caller adds."""
        variable = pm.Flat(name, shape=(data(f"{name}_size", [size])[0],))
        return self._keep(variable, np.zeros(size), is_latent=True)

    def _batch(self, name: str, slots: Sequence[Slot], is_spread: bool) -> Any:
        specs = [self.priors[slot.name] for slot in slots]
        arguments, typical = _arguments(name, specs), np.array([s.typical for s in slots], float)
        if specs[0].name == CONSTANT:
            return arguments["value"]
        distribution, (lower, upper) = getattr(pm, specs[0].name), bounds(specs[0])
        if specs[0].scaled_by:
            return self._shrunk(name, distribution.dist(**arguments), slots)
        if not arguments:
            arguments["shape"] = (data(f"{name}_size", [len(slots)])[0],)
        if np.isinf([lower, upper]).all():
            scale = np.array([slot.scale for slot in slots])
            return self._keep(distribution(name, **arguments), typical, scale)
        if (lower, upper) == (0, 1):
            arguments["default_transform"] = transforms.logodds
        elif specs[0].name == "Wald" and lower:
            arguments["default_transform"] = transforms.Interval(bounds_fn=lambda *x: (x[-1], None))
        if (lower, upper) != (0, np.inf) or slots[0].domain != "positive":
            return self._keep(distribution(name, **arguments), np.zeros(len(slots)))
        if is_spread:
            return self._spread(name, distribution.dist(**arguments), typical)
        return self._keep(
            distribution(name, **arguments, default_transform=transforms.log), np.log(typical)
        )

    def _shrunk(self, name: str, distribution: Any, slots: Sequence[Slot]) -> Any:
        """Slopes times a learned scale: non-centred while it is small, and centred once large."""
        specs = [self.priors[slot.name] for slot in slots]
        multiplier = self.learned_scales[specs[0].scaled_by]
        widths = data(f"{name}_width", [spec.args["sigma"] for spec in specs])
        precision = data(f"{name}_precision", [slot.precision for slot in slots])
        raw = self._keep(pm.Flat(f"{name}_raw", shape=widths.shape), np.zeros(len(slots)))
        spread = widths / pt.sqrt(1 + (multiplier * widths) ** 2 * precision)
        if specs[0].name == "StudentT":  # A slope far in the tail then follows the scale linearly.
            pm.Potential(f"{name}_tails", pt.log(pt.cosh(raw)))
            raw = pt.sinh(raw)
        density = pm.logp(distribution, spread * raw, warn_rvs=False)
        pm.Potential(f"{name}_prior", density + pt.log(spread))
        return multiplier * spread * raw

    def _spread(self, name: str, distribution: Any, typical: Array) -> Any:
        # Not a PyMC transform, because those cannot read data such as the unit.
        unit = data(f"{name}_unit", typical)
        raw = self._keep(pm.Flat(f"{name}_raw", shape=unit.shape), 0 * typical, unit=unit)
        multiple, slope = spread_multiple(raw)
        sd = pm.Deterministic(name, unit * multiple)
        pm.Potential(
            f"{name}_prior", pm.logp(distribution, sd, warn_rvs=False) + pt.log(unit) + slope
        )
        return sd

    def _keep(self, variable: Any, start: Array, scale: Array | None = None, **more: Any) -> Any:
        value = pm.modelcontext(None).rvs_to_values[variable]
        scale = np.ones(len(start)) if scale is None else scale
        self.created.append(Unknown(value, start, scale, **more))
        return variable


def partial_correlation_shapes(spec: PriorSpec, sets: tuple[int, ...]) -> Array:
    """Under LKJ(η), partial correlations are independent symmetric Betas with these shapes."""
    later = [sets[j + 1 :].count(sets[j]) for _, j in correlated_pairs(sets)]
    return spec.args["eta"] + (np.array(later) - 1) / 2


def cholesky_from_partials(partials: Any, identity: Any) -> Any:
    """The correlation factor whose partial correlations lie below the diagonal of `partials`."""
    xp = namespace(partials)
    used = xp.log1p(-(partials**2)) / 2
    return (partials + identity) * xp.exp(xp.cumsum(used, axis=-1) - used)


def _arguments(name: str, specs: Sequence[PriorSpec]) -> dict[str, Any]:
    return {
        key: data(f"{name}_{key}", [s.args[key] for s in specs]) for key in sorted(specs[0].args)
    }
