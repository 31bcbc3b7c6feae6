"""The `Family` record.

Its functions take `p`, a namespace of the parameters by name, with `eta` (the main linear
predictor), `etas` (all of them), `link`, `response` and, for counts out of a total, `trials`. These
are NumPy arrays or PyTensor tensors that broadcast to (draws, rows); a vector's components come
before those two axes.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.families.links import LINKS, Link
from multilevelcoda_pymc.graphs import (
    Numbers,
    Tensor,
    building_graphs,
)
from multilevelcoda_pymc.priors.shapes import Shapes
from multilevelcoda_pymc.priors.specs import PriorLike, Scale

type Given = SimpleNamespace

LOW_RANK = "low rank"  # the domain of residuals that are a packed `PartNoise`
TILT = "(tilt)"  # the predictor through which strata and tv change a hazard's shape


@dataclass(frozen=True)
class Parameter:
    """A parameter other than the one that the main formula predicts.

    Parameters
    ----------
    name
        Its name in summaries and priors, and as the left side of a formula of its own.
    prior, typical
        From the outcome's scale, which has its `sd`, to the default prior; and to a starting value.
    domain
        "positive", "unit" or "real".

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.Parameter("psi", lambda scale: mc.Prior("Beta", alpha=1, beta=1), domain="unit").name
    'psi'
    """

    name: str
    prior: Callable[[Scale], PriorLike]
    typical: Callable[[Scale], float] = lambda scale: 1.0
    domain: str = "positive"  # or unit, real, ordered, simplex, curve, correlation
    labels: Callable[[Response], tuple[str, ...]] | None = None  # of a vector's components
    neutral: Callable[[Response], Array] | None = None  # its true value in a simulation, by default
    shapes: Callable[[Response], Array] | None = None  # of a curve's logs, (components, shapes)
    # Each component's rough value. A parameter that has this always has a predictor for each, by
    # default with the main formula's population terms.
    pilot: Callable[[Outcome], Array] | None = None

    @property
    def link(self) -> Link:
        """The link used when the parameter has a formula of its own."""
        return LINKS[{"positive": "log", "unit": "logit"}.get(self.domain, "identity")]


@dataclass(frozen=True)
class Hazard:
    """What a proportional hazard needs for delayed entry, strata and tv.

    The family's `prepare` then takes entries as a second row, and its likelihood is given survival
    until then. Strata and tv give `p.tilt`, the weights of their `shapes`' components.
    """

    shapes: Callable[[Response], Shapes]
    # From (times, rows) to a function that gives the cumulative hazard over exp(`log_hazard`).
    cumulative: Callable[[Array, Response], Callable[[Given], Array]]


@dataclass(frozen=True)
class Support:
    """The values that an outcome can take.

    Parameters
    ----------
    description, remedy
        What the values must be, and what to do otherwise, for the error message.
    contains
        From an array of outcomes to whether each is allowed.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.Support("above one", lambda y: y > 1).contains(2)
    True
    """

    description: str
    contains: Callable[[Array], Array]
    remedy: str = "Correct those rows, or choose another family."


REAL = Support("a finite number", np.isfinite)
POSITIVE = Support("above zero", lambda y: y > 0)
NON_NEGATIVE = Support("zero or more", lambda y: y >= 0)
COUNT = Support("a whole number, zero or more", lambda y: (y >= 0) & (y % 1 == 0))


@dataclass(frozen=True)
class Family:
    """An outcome distribution. `distribution` is enough; the other functions refine it.

    Parameters
    ----------
    name
        What summaries and saved fits call it.
    distribution
        From the parameters, as attributes of its argument, to a PyMC `.dist(...)`.
    parent, links
        The parameter that the main formula predicts, and its links, the default first.
    parameters
        A `Parameter` for each of the others.
    support
        The values that the outcome can take.
    mean
        From the parameters to the expected outcome, if that is not `parent`.

    Examples
    --------
    >>> import pymc as pm
    >>> import multilevelcoda_pymc as mc
    >>> spread = mc.Parameter("s", lambda scale: mc.Prior("HalfNormal", sigma=3 * scale.sd))
    >>> family = mc.Family("logistic", lambda p: pm.Logistic.dist(p.mu, p.s), parameters=(spread,))
    >>> mc.fit("BMI ~ 1", mc.datasets.load("cohort").dropna(), family).summary().index.tolist()
    ['Intercept', 's']
    """

    name: str
    distribution: Callable[[Given], Tensor] | None = None  # a PyMC `.dist(...)`
    parent: str = "mu"
    links: tuple[str, ...] = ("identity",)  # the default first
    parameters: tuple[Parameter, ...] = ()
    support: Support = REAL
    mean: Callable[[Given], Numbers] | None = None  # if it is not the parent parameter
    # continuous, binary, trials, ordinal, nominal, multivariate or composition
    outcome: str = "continuous"
    # Given on the parent parameter's scale, (outcomes, rows), from which priors are scaled.
    pilot: Callable[[Outcome, Response], Array] = lambda outcome, response: outcome.y
    # What the log-density takes as y, (components, rows), if not the values themselves.
    prepare: Callable[[Numbers, Response], Numbers] | None = None
    log_density: Callable[[Tensor, Given], Tensor] | None = None
    # A further term of the log-density that is free of η, and so is computed once per distinct y.
    log_constant: Callable[[Tensor, Given], Tensor] | None = None
    log_survival: Callable[[Tensor, Given], Tensor] | None = None  # allows censoring
    log_partial: Callable[[Tensor, Given], Tensor] | None = None  # allows compositions with gaps
    log_hazard: Callable[[Given], Numbers] | None = None  # up to a constant; allows hazard ratios
    random: Callable[[np.random.Generator, Given], Array] | None = None
    derived: Callable[[Given], Mapping[str, Numbers]] | None = None  # further reported quantities
    # For a composition: the expected log parts, if they are not those of the mean that η gives;
    expected_logs: Callable[[Given], Array] | None = None
    # and where that mean is geometric, log parts' residuals from (parts, nodes) standard normals.
    residuals: Callable[[Given, Array], Array] | None = None
    freeze: Callable[[Response, Outcome], Response] | None = None
    mean_name: str = ""  # what the expected value is, if not plainly the outcome's mean
    link_name: str = ""  # and what the linear predictor is
    is_normal: bool = False  # group effects can then be integrated out
    exp_eta_name: str = ""  # what the exponential of the linear predictor is
    # New outcomes in PyMC, with rows first, where no `distribution` has their density.
    simulator: Callable[[Given], Tensor] | None = None
    models_logs: bool = False  # whether η is the mean of the outcome's log
    atoms: tuple[float, ...] = ()  # the values that have a probability, where others have a density
    # Under a log link: the variance over the squared mean, apart from a count's 1 / mean.
    overdispersion: Callable[[Given], Array | float] | None = None
    # For a composition of independent gamma variables: their power, log scales and shapes.
    gamma_form: Callable[[Given], tuple[Array, Array, Array]] | None = None
    # Parameters that mean something else in another sample. Its times then need a follow-up.
    sample_specific: tuple[str, ...] = ()
    other_forms: tuple["Family", ...] = ()  # taken when a prior names a parameter of theirs
    description: str = ""  # for a report's methods, if its name and link do not say enough
    source: str = ""  # what to cite
    hazard: Hazard | None = None
    # If each row has normal residuals that the backends add to η: the likelihood without them.
    log_marginal: Callable[[Array, Given], Array] | None = None
    is_softmax: bool = True  # whether a composition's expected shares are the softmax of its logs

    @property
    def has_baseline(self) -> bool:
        """Whether it has a baseline hazard that is shaped by the sample's times."""
        return bool(self.sample_specific)

    def form_with(self, names: Collection[str]) -> "Family":
        """The form that has any of these parameters that this one lacks."""
        lacking = set(names) - {parameter.name for parameter in self.parameters}
        fitting = (f for f in self.other_forms if any(p.name in lacking for p in f.parameters))
        return next(fitting, self)

    @property
    def is_vector(self) -> bool:
        """Whether the parent parameter has several components."""
        return self.outcome in ("nominal", "multivariate", "composition")

    @property
    def is_counted(self) -> bool:
        """Whether it is of a composition of counts, whose sum is the trials."""
        return self.outcome == "composition" and self.is_discrete

    @property
    def takes_zero_parts(self) -> bool:
        return self.outcome == "composition" and (self.is_discrete or bool(self.atoms))

    @cached_property
    def is_discrete(self) -> bool:
        if self.support.contains is COUNT.contains or self.outcome in (
            "binary",
            "trials",
            "ordinal",
            "nominal",
        ):
            return True
        if self.distribution is None or self.is_vector:
            return False
        names = (self.parent, "eta", *(parameter.name for parameter in self.parameters))
        with building_graphs():
            values = {name: pt.dmatrix() for name in names}
            p = SimpleNamespace(**values, link=LINKS[self.links[0]], response=Response("y", ()))
            return np.dtype(self.distribution(p).dtype).kind in "iub"

    def values(
        self,
        link: Link,
        response: Response,
        etas: Mapping[str, Numbers],
        others: Mapping[str, Numbers],
    ) -> Given:
        """`p`, from linear predictors of shape (outcomes, draws, rows) and the other values."""
        eta = etas[self.parent] if self.is_vector else etas[self.parent][0]
        with np.errstate(over="ignore"):
            linked = {
                q.name: q.link.inverse(etas[q.name] if q.labels else etas[q.name][0])
                for q in self.parameters
                if q.name in etas
            }
            linked[self.parent] = link.inverse(eta)
        p = SimpleNamespace(**others, **linked, eta=eta, etas=etas, link=link, response=response)
        if self.hazard:
            p.tilt = etas.get(TILT)
            p.entry = None
        return p

    def expected(self, p: Given) -> Array:
        """The expected outcome, (components, draws, rows)."""
        mean = getattr(p, self.parent) if self.mean is None else self.mean(p)
        return mean if mean.ndim == 3 else mean[None]

    def components(self, response: Response) -> tuple[str, ...]:
        """The labels of `expected`'s components; none for a plain outcome."""
        if response.composition:
            return response.composition.parts
        return response.categories if self.outcome in ("ordinal", "nominal") else response.labels

    def logp(self, y: Tensor, p: Given) -> Tensor:
        """The log-density graph, (draws, rows), apart from any `log_constant`."""
        if self.log_density is not None:
            return self.log_density(y, p)
        assert self.distribution is not None
        return pm.logp(self.distribution(p), y)

    def draw(self, rng: np.random.Generator, p: Given) -> Array:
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
        if self.hazard and p.entry is not None:  # A very high hazard can round down to the entry.
            values = np.maximum(values, np.nextafter(p.entry, np.inf))
        return np.asarray(values if values.ndim == 3 else values[None], dtype=float)


def sampled(variable: Tensor, rng: np.random.Generator) -> Array:
    """One draw of a PyMC variable, by NumPy's generators, with nothing compiled."""
    with building_graphs():
        function = pm.compile(
            [], variable, random_seed=int(rng.integers(2**62)), mode="FAST_COMPILE"
        )
    return function()
