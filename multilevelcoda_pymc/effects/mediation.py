"""`mediation`: how much of an exposure's effect runs through a joint model's other outcomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.effects.mediation_study import MediationStudy
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.estimates import Estimates, pooled, same_keys
from multilevelcoda_pymc.prediction.surface import checked_fit
from multilevelcoda_pymc.progress import shown_if_slow

_EFFECTS = ("total", "direct", "indirect")


@dataclass(eq=False, repr=False)
class Mediation(Estimates):
    """The total, direct and indirect effect."""

    _parts: Callable[[], Estimates] | None = None

    @shown_if_slow("Following each part")
    def by_part(self) -> Estimates:
        """The indirect effect through each part: its centred log's change, times its slope.

        Returns
        -------
        Estimates
            They add up to the indirect effect.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> formulas = ["ilr ~ Female + (1|ID)", "Stress ~ Female + ilr + (1|ID)"]
        >>> m = mc.fit(formulas, mc.datasets.example_composition(), random_seed=1)
        >>> mc.mediation(m, "Female").by_part().summary()["part"].tolist()
        ['TST', 'WAKE', 'MVPA', 'LPA', 'SB']
        """
        assert self._parts is not None
        return self._parts()


@shown_if_slow("Following the mediators")
def mediation(
    m: Fit,
    exposure: str | Mapping[str, float],
    outcome: str | None = None,
    scale: str = "response",
    *,
    composition: str | None = None,
) -> Mediation:
    """Natural direct and indirect effects on the same day, averaged over the fitted rows.

    Y(x, M(x′)) is the outcome under exposure x, with the mediators as under x′. The direct effect
    is Y(1, M(0)) − Y(0, M(0)), and the indirect one Y(1, M(1)) − Y(1, M(0)). They are causal
    only if nothing unmodelled confounds the exposure, the mediators and the outcome.

    Parameters
    ----------
    m
        A fit of several formulas. The mediators are all the outcomes between exposure and outcome.
    exposure
        A column, or a move such as {"SB": -10, "MVPA": 10}. A two-valued column goes from low to
        high, a factor from its reference, and a number up by one. `x` also names `x_between` and
        `x_within`. If it varies at several levels, each has its own rows.
    outcome
        By default the last one that another outcome predicts.
    scale, composition
        As in `substitution`.

    Returns
    -------
    Mediation
        With a column `effect`, and `.by_part()` if a composition mediates.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> formulas = ["ilr ~ Female + (1|ID)", "Stress ~ Female + ilr + (1|ID)"]
    >>> m = mc.fit(formulas, mc.datasets.example_composition(), random_seed=1)
    >>> mc.mediation(m, "Female").summary()["effect"].tolist()
    ['total', 'direct', 'indirect']
    """
    versions = checked_fit(m).each_imputation or [m]
    studies = [MediationStudy(own, exposure, outcome, scale, composition) for own in versions]
    return Mediation(
        same_keys([study.keys({"effect": _EFFECTS}) for study in studies]),
        np.hstack(list(map(_effects, studies))),
        m.idata["posterior"].sizes["chain"],
        studies[0].quantity,
        _parts=lambda: pooled([study.by_part() for study in studies]),
    )


def _effects(study: MediationStudy) -> Array:
    values = []
    for own in study.exposures:
        start, direct, total = study.outcomes(own, lambda _, exposed: iter([exposed]))
        values.append(np.stack([total - start, direct - start, total - direct], axis=1))
    return np.reshape(values, (-1, study.target.surface.count))
