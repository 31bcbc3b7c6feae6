"""Link functions. Each inverse takes NumPy arrays and PyTensor tensors alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special


def namespace(x: Any) -> Any:
    """PyTensor for a tensor, NumPy for anything else."""
    return pt if isinstance(x, pt.TensorVariable) else np


def special_functions(x: Any) -> Any:
    """The module that has `erfc` and `gammaln` for `x`."""
    return pt if isinstance(x, pt.TensorVariable) else special


def digamma(x: Any) -> Any:
    """ψ(x) to 1e-13. PyTensor's own has a derivative that Numba cannot compile."""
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
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]


def log_softmax(x: Any) -> Any:
    """Over the first axis."""
    if namespace(x) is pt:
        return pt.special.log_softmax(x, axis=0)
    return special.log_softmax(x, axis=0)


def with_reference(eta: Any) -> Any:
    """The predictors of all categories, the first of which is fixed at zero."""
    return namespace(eta).concatenate([namespace(eta).zeros_like(eta[:1]), eta], axis=0)


LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda mu: mu, lambda eta: eta),
        Link("log", np.log, lambda eta: namespace(eta).exp(eta)),
        Link("inverse", np.reciprocal, lambda eta: 1 / eta),
        Link("logit", special.logit, lambda eta: 1 / (1 + namespace(eta).exp(-eta))),
        Link("probit", special.ndtri, lambda eta: special_functions(eta).erfc(-eta / 2**0.5) / 2),
        Link(
            "cloglog",
            lambda p: np.log(-np.log1p(-p)),
            lambda eta: -namespace(eta).expm1(-namespace(eta).exp(eta)),
        ),
        Link(
            "softmax",
            lambda p: np.log(p[1:] / p[0]),
            lambda eta: namespace(eta).exp(log_softmax(with_reference(eta))),
        ),
    )
}
PROBABILITY_LINKS = ("logit", "probit", "cloglog")
