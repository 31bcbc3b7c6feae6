"""A prior as plain data, and the places in a model that take one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import msgspec
import numpy as np
import pymc as pm
from pymc.distributions.continuous import BoundedContinuous, PositiveContinuous, UnitContinuous

CONSTANT = "Constant"
HORSESHOE = "Horseshoe"
SLOPE_SCALE = "slope_scale"
WIDTH = 2.5  # of a default prior, in the units that its parameter plausibly has
# PyMC's classes for these do not say where they lie.
SUPPORTS = {"ChiSquared": (0.0, np.inf), "LogitNormal": (0.0, 1.0), "VonMises": (-np.pi, np.pi)}


class PriorSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """A PyMC distribution's name and its arguments: a `bambi.Prior` that can be saved."""

    name: str
    args: dict[str, float]
    scaled_by: str = ""  # the name of a learned scale that multiplies the parameter

    @property
    def bounds(self) -> tuple[float, float]:
        """The ends of its support."""
        if self.name in SUPPORTS:
            return SUPPORTS[self.name]
        distribution = getattr(pm, self.name, object)
        if issubclass(distribution, PositiveContinuous):
            return (self.args.get("alpha", 0) if self.name == "Wald" else 0), np.inf
        if issubclass(distribution, UnitContinuous):
            return 0, 1
        if issubclass(distribution, BoundedContinuous):
            unit = self.name in ("Uniform", "Triangular")
            lower = self.args.get("m" if self.name == "Pareto" else "lower", 0 if unit else -np.inf)
            return lower, self.args.get("upper", 1 if unit else np.inf)
        return -np.inf, np.inf

    @property
    def is_proper(self) -> bool:
        return not self.name.endswith("Flat")

    def __str__(self) -> str:
        text = f"{self.name}({', '.join(f'{k}={v:.4g}' for k, v in self.args.items())})"
        return f"{text} * {self.scaled_by}" if self.scaled_by else text


class PriorLike(Protocol):
    """A `PriorSpec` or a `bambi.Prior`."""

    @property
    def name(self) -> str: ...

    @property
    def args(self) -> Mapping[str, float]: ...


type GivenPriors = Mapping[str, PriorLike | float]


def prior(name: str, **args: float) -> PriorSpec:
    """A default prior."""
    return PriorSpec(name, {key: float(value) for key, value in args.items()})


def half_t(scale: float) -> PriorSpec:
    """The default for standard deviations."""
    return prior("HalfStudentT", nu=3, sigma=WIDTH * scale)


@dataclass(frozen=True)
class Scale:
    """The outcome's rough size, from which default priors are set."""

    center: float = 0.0  # on the link scale
    spread: float = 1.0  # on the link scale
    sd: float = 1.0  # of the outcome itself
    residual: float = 1.0  # the SD left after least squares on the fixed terms


@dataclass(frozen=True)
class Slot:
    """One prior. `aliases` are the wider names that also set it, narrowest first."""

    name: str
    aliases: tuple[str, ...]
    domain: str  # real, positive, unit, signed, ordered, simplex, curve, correlation or sparse
    default: PriorLike
    typical: float = 0.0  # a starting value
    scale: float = 1.0  # how far from it a real value might plausibly lie
    precision: float = 0.0  # roughly, what the data give a coefficient
    is_symmetric: bool = False  # whether it must be a normal around zero
