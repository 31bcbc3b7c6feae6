"""Link functions. Each inverse takes NumPy arrays and PyTensor tensors alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from scipy import special

from multilevelcoda_pymc.graphs import Numbers, namespace, special_functions


def digamma(x: Numbers) -> Numbers:
    """ψ(x) to 1e-13. Unlike PyTensor's own, it has a derivative in plain arithmetic."""
    if namespace(x) is np:
        return special.psi(x)
    shifted = x + 10
    w = 1 / shifted**2
    series = w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w / 132))))
    return pt.log(shifted) - 0.5 / shifted - series - (1 / (x[..., None] + np.arange(10.0))).sum(-1)


@dataclass(frozen=True)
class Link:
    """`forward` takes a parameter to the linear predictor's scale, and `inverse` back."""

    name: str
    forward: Callable[[Numbers], Numbers]
    inverse: Callable[[Numbers], Numbers]

    def __reduce__(self) -> tuple[Callable[[str], "Link"], tuple[str]]:
        return _named, (self.name,)  # Other processes have their own.


def _named(name: str) -> Link:
    return LINKS[name]


def log_softmax(x: Numbers) -> Numbers:
    """Over the first axis."""
    if namespace(x) is pt:
        return pt.special.log_softmax(x, axis=0)
    return special.log_softmax(x, axis=0)


def with_reference(eta: Numbers) -> Numbers:
    """The predictors of all categories, the first of which is fixed at zero."""
    return namespace(eta).concatenate([namespace(eta).zeros_like(eta[:1]), eta], axis=0)


def _expit(eta: Numbers) -> Numbers:
    """SciPy's is slower, and PyTensor's has a gradient that is finite everywhere."""
    return pt.sigmoid(eta) if namespace(eta) is pt else 1 / (1 + np.exp(-eta))


def _extreme_value(eta: Numbers) -> Numbers:
    """Above 4 it is 1 to the last digit, and overflow would leave it no gradient."""
    xp = namespace(eta)
    return -xp.expm1(-xp.exp(xp.minimum(eta, 4.0)))


LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda mu: mu, lambda eta: eta),
        Link("log", np.log, lambda eta: namespace(eta).exp(eta)),
        Link("inverse", np.reciprocal, lambda eta: 1 / eta),
        Link("logit", special.logit, _expit),
        Link("probit", special.ndtri, lambda eta: special_functions(eta).erfc(-eta / 2**0.5) / 2),
        Link("cloglog", lambda p: np.log(-np.log1p(-p)), _extreme_value),
        Link(
            "softmax",
            lambda p: np.log(p[1:] / p[0]),
            lambda eta: namespace(eta).exp(log_softmax(with_reference(eta))),
        ),
    )
}
PROBABILITY_LINKS = ("logit", "probit", "cloglog")
