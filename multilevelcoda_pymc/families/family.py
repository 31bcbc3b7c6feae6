"""The `Family` record.

Its functions take `p`, a namespace of the parameters by name, with `eta` (the main linear
predictor), `link`, `response` and, for counts out of a total, `trials`. Values are NumPy arrays or
PyTensor tensors that broadcast to (draws, rows); a vector's components come before those two axes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.links import LINKS, Link
from multilevelcoda_pymc.formula.design import Response
from multilevelcoda_pymc.formula.response import Outcome
from multilevelcoda_pymc.graphs import building_graphs

type Values = SimpleNamespace


class PriorSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """A PyMC distribution's name and its arguments: a `bambi.Prior` that can be saved."""

    name: str
    args: dict[str, float]
    scaled_by: str = ""  # the name of a learned scale that multiplies the parameter

    def __str__(self) -> str:
        text = f"{self.name}({', '.join(f'{k}={v:.4g}' for k, v in self.args.items())})"
        return f"{text} * {self.scaled_by}" if self.scaled_by else text


def prior(name: str, **args: float) -> PriorSpec:
    """A default prior."""
    return PriorSpec(name, {key: float(value) for key, value in args.items()})


def half_t(scale: float) -> PriorSpec:
    """The default for standard deviations."""
    return prior("HalfStudentT", nu=3, sigma=2.5 * scale)


@dataclass(frozen=True)
class Scale:
    """The outcome's rough size, from which default priors are set."""

    center: float = 0.0  # on the link scale
    spread: float = 1.0  # on the link scale
    sd: float = 1.0  # of the outcome itself
    residual: float = 1.0  # the SD left after least squares on the fixed terms


@dataclass(frozen=True)
class Parameter:
    """A parameter other than the one that the main formula predicts."""

    name: str
    prior: Callable[[Scale], Any]  # returns a `Prior`
    typical: Callable[[Scale], float] = lambda scale: 1.0
    domain: str = "positive"  # or unit, real, ordered, simplex, correlation
    labels: Callable[[Response], tuple[str, ...]] | None = None  # of a vector's components

    @property
    def link(self) -> Link:
        """The link used when the parameter has a formula of its own."""
        return LINKS[{"positive": "log", "unit": "logit"}.get(self.domain, "identity")]


@dataclass(frozen=True)
class Support:
    """The values that an outcome can take."""

    description: str
    contains: Callable[[Array], Array]


REAL = Support("a finite number", np.isfinite)
POSITIVE = Support("above zero", lambda y: y > 0)
NON_NEGATIVE = Support("zero or more", lambda y: y >= 0)
COUNT = Support("a whole number, zero or more", lambda y: (y >= 0) & (y % 1 == 0))


@dataclass(frozen=True)
class Family:
    """An outcome distribution. `distribution` is enough; the other functions refine it."""

    name: str
    distribution: Callable[[Values], Any] | None = None  # a PyMC `.dist(...)`
    parent: str = "mu"
    links: tuple[str, ...] = ("identity",)  # the default first
    parameters: tuple[Parameter, ...] = ()
    support: Support = REAL
    mean: Callable[[Values], Any] | None = None  # if it is not the parent parameter
    # continuous, binary, trials, ordinal, nominal, multivariate or composition
    outcome: str = "continuous"
    # Values on the parent parameter's scale, (outcomes, rows), from which priors are scaled.
    pilot: Callable[[Outcome, Response], Array] = lambda outcome, response: outcome.y
    # What the log-density takes as y, (components, rows), if not the values themselves.
    prepare: Callable[[Array, Response], Array] | None = None
    log_density: Callable[[Any, Values], Any] | None = None
    # A further term of the log-density that is free of η, and so is computed once per distinct y.
    log_constant: Callable[[Any, Values], Any] | None = None
    log_survival: Callable[[Any, Values], Any] | None = None  # allows censoring
    log_partial: Callable[[Any, Values], Any] | None = None  # allows compositions with gaps
    log_hazard: Callable[[Values], Any] | None = None  # up to a constant; allows hazard ratios
    random: Callable[[np.random.Generator, Values], Array] | None = None
    derived: Callable[[Values], Mapping[str, Any]] | None = None  # further reported quantities
    # For a composition: the expected log parts, if they are not those of the mean that η gives;
    expected_logs: Callable[[Values], Array] | None = None
    # and where that mean is geometric, log parts' residuals from (parts, nodes) standard normals.
    residuals: Callable[[Values, Array], Array] | None = None
    freeze: Callable[[Response, Outcome], Response] | None = None
    mean_name: str = ""  # what the expected value is, if not plainly the outcome's mean
    link_name: str = ""  # and what the linear predictor is
    exp_eta_name: str = ""  # and its exponential
    is_normal: bool = False  # group effects can then be integrated out

    @property
    def is_vector(self) -> bool:
        """Whether the parent parameter has several components."""
        return self.outcome in ("nominal", "multivariate", "composition")

    @cached_property
    def is_discrete(self) -> bool:
        if self.support is COUNT or self.outcome in ("binary", "trials", "ordinal", "nominal"):
            return True
        if self.distribution is None or self.is_vector:
            return False
        names = (self.parent, "eta", *(parameter.name for parameter in self.parameters))
        with building_graphs():
            values = {name: pt.dmatrix() for name in names}
            p = SimpleNamespace(**values, link=LINKS[self.links[0]], response=Response("y", ()))
            return np.dtype(self.distribution(p).dtype).kind in "iub"

    def values(
        self, link: Link, response: Response, etas: Mapping[str, Any], others: Mapping[str, Any]
    ) -> Values:
        """`p`, from linear predictors of shape (outcomes, draws, rows) and the other values."""
        eta = etas[self.parent] if self.is_vector else etas[self.parent][0]
        with np.errstate(over="ignore"):
            linked = {
                q.name: q.link.inverse(etas[q.name][0]) for q in self.parameters if q.name in etas
            }
            linked[self.parent] = link.inverse(eta)
        return SimpleNamespace(**others, **linked, eta=eta, link=link, response=response)

    def expected(self, p: Values) -> Array:
        """The expected outcome, (components, draws, rows)."""
        mean = getattr(p, self.parent) if self.mean is None else self.mean(p)
        return mean if mean.ndim == 3 else mean[None]

    def components(self, response: Response) -> tuple[str, ...]:
        """The labels of `expected`'s components; none for a plain outcome."""
        if response.composition:
            return response.composition.parts
        return response.categories if self.outcome in ("ordinal", "nominal") else response.labels

    def logp(self, y: Any, p: Values) -> Any:
        """The log-density graph, (draws, rows), apart from any `log_constant`."""
        if self.log_density is not None:
            return self.log_density(y, p)
        assert self.distribution is not None
        return pm.logp(self.distribution(p), y)

    def draw(self, rng: np.random.Generator, p: Values) -> Array:
        """New outcomes, (components, draws, rows)."""
        if self.random is not None:
            values = self.random(rng, p)
        else:
            assert self.distribution is not None
            with building_graphs():
                # As shared variables, the arrays are not hashed and compared by graph rewrites.
                arrays = {
                    k: pytensor.shared(np.broadcast_to(v, p.eta.shape), borrow=True)
                    for k, v in vars(p).items()
                    if isinstance(v, np.ndarray)
                }
                variable = self.distribution(SimpleNamespace(**vars(p) | arrays))
            values = sampled(variable, rng)
        return np.asarray(values if values.ndim == 3 else values[None], dtype=float)


def sampled(variable: Any, rng: np.random.Generator) -> Array:
    """One draw of a PyMC variable, by NumPy's generators, with nothing compiled."""
    with building_graphs():
        function = pm.compile(
            [], variable, random_seed=int(rng.integers(2**62)), mode="FAST_COMPILE"
        )
    return function()
