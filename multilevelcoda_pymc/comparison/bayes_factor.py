"""`bayes_factor`: the evidence for one model over another."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Seed, generator
from multilevelcoda_pymc.backends.native import log_evidence
from multilevelcoda_pymc.comparison.comparability import (
    check_comparable,
    outcome_signature,
    single_fit,
)
from multilevelcoda_pymc.errors import ConvergenceWarning, Error, listing, warn
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.priors.specs import PriorSpec

_LARGE_ERROR = 0.3


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """Of the first model over the second. `error` is the Monte Carlo SE of `log_bf`."""

    log_bf: float
    error: float
    log_evidence: tuple[float, float]

    @property
    def bf(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bf))

    def summary(self) -> pd.DataFrame:
        """The Bayes factor as a table.

        Returns
        -------
        pandas.DataFrame
            One row, with its log and that log's Monte Carlo error.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> m = mc.datasets.example_fit()
        >>> list(mc.bayes_factor(m, m, random_seed=1).summary())
        ['bf', 'log_bf', 'error']
        """
        return pd.DataFrame({"bf": [self.bf], "log_bf": self.log_bf, "error": self.error})

    def __repr__(self) -> str:
        return (
            f"Bayes factor for the first model over the second: {self.bf:.3g} (log "
            f"{self.log_bf:.3f} ± {self.error:.3f})"
        )


def bayes_factor(
    m1: Fit, m0: Fit, random_seed: Seed = None, progressbar: bool = True
) -> BayesFactor:
    """The ratio of two models' marginal likelihoods, by bridge sampling.

    Parameters that only one model has need priors of your own, since vague defaults would decide
    the answer. Those that both leave at the default take the larger model's, so that they cancel.

    Parameters
    ----------
    m1, m0
        Fits of the same outcome and rows.
    random_seed
        Makes the result reproducible.
    progressbar
        Whether to show progress.

    Returns
    -------
    BayesFactor
        Of `m1` over `m0`, with `log_bf` and its Monte Carlo `error`.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> comp = mc.datasets.example_composition()
    >>> priors = {"wilr": mc.Prior("Normal", mu=0, sigma=1)}
    >>> full = mc.fit("Stress ~ wilr + (1|ID)", comp, priors=priors, random_seed=1)
    >>> null = mc.fit("Stress ~ (1|ID)", comp, random_seed=1)
    >>> bool(mc.bayes_factor(full, null, random_seed=1).log_bf > 0)
    True
    """
    check_comparable(
        {"m1": outcome_signature(single_fit(m1)), "m0": outcome_signature(single_fit(m0))}
    )
    if any(m.design.is_sampled for m in (m1, m0)):
        raise Error("A survey design gives no true likelihood, so no Bayes factor. Use mc.compare.")
    if (
        len(
            {
                tuple(e.response.name for e in m.model.design.equations if e.is_implied)
                for m in (m1, m0)
            }
        )
        > 1
    ):
        raise Error("Latent means model the parts too, so both models need them. Use mc.compare.")
    common = _common_defaults(m1, m0)
    rng = generator(random_seed)
    (first, error1), (second, error0) = (
        log_evidence(m.refittable("bayes_factor").with_priors(common), m.settings, rng, progressbar)
        for m in (m1, m0)
    )
    error = float(np.hypot(error1, error0))
    if not error < _LARGE_ERROR:
        warn(
            f"The log Bayes factor is imprecise (± {error:.2f}). Refit with more draws.",
            ConvergenceWarning,
        )
    return BayesFactor(first - second, error, (first, second))


def _common_defaults(m1: Fit, m0: Fit) -> dict[str, PriorSpec]:
    learned = {spec.scaled_by for m in (m1, m0) for spec in m.spec.priors.values()} - {""}
    defaults = [
        [name for name in m.spec.priors if name not in {*m.spec.own_priors, *learned}]
        for m in (m1, m0)
    ]
    scales = [[(e.link.name, e.family.models_logs) for e in m.design.equations] for m in (m1, m0)]
    alike = scales[0] == scales[1]
    common = [name for name in defaults[0] if alike and name in defaults[1]]
    if tested := [name for names in defaults for name in names if name not in common]:
        raise Error(
            "A Bayes factor depends on the priors of what it tests, and "
            f"{listing(dict.fromkeys(tested))} "
            "have vague defaults. Refit with priors that describe plausible values, such as "
            f"priors={{{tested[0]!r}: mc.Prior(...)}}."
        )
    if improper := [n for m in (m1, m0) for n, p in m.spec.priors.items() if not p.is_proper]:
        raise Error(f"The priors of {listing(improper)} are improper. Refit with proper ones.")
    larger = max(m1, m0, key=lambda m: (len(m.spec.priors), m.formula))
    return {
        name: larger.spec.priors[name]
        for name in (*common, *learned.intersection(larger.spec.priors))
    }
