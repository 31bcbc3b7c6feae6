"""The regularised horseshoe (Piironen and Vehtari 2017): a few large values among many small."""

import numbers
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.batches import Batch
from multilevelcoda_pymc.priors.specs import HORSESHOE, GivenPriors, PriorSpec, Slot, prior
from multilevelcoda_pymc.priors.unknowns import Alike, Priors, Spreads, Unknown, Values

RAW = "latent_sparse"
_USUAL_COUNT = 5
_SLAB = 2.0  # in the units of a slope that explains one SD; it is a t with four degrees of freedom


@dataclass(frozen=True, eq=False)
class Shrunk(Alike):
    """Normal values, each with an SD of its own."""

    scales: tuple[str, ...]  # the names of the global scale, the slab's variance and the local ones
    precisions: Array  # roughly, what the data give each

    def specs(self, priors: Priors) -> list[PriorSpec]:
        standard = replace(prior("Normal", mu=0, sigma=1), scaled_by=HORSESHOE)
        return [standard] * len(self.labels)

    def needs(self, priors: Priors) -> list[str]:
        return list(self.scales)

    def precision(self, positions: list[int]) -> Array:
        return self.precisions[positions]

    def multiplier(self, batch: Batch, values: Values) -> Numbers:
        overall, slab, local = (values[name] for name in self.scales)
        wide = overall[..., 0, None] * local
        return wide / namespace(wide).sqrt(1 + wide**2 / slab[..., 0, None])


def horseshoe_unknowns(
    slot: Slot, labels: tuple[str, ...], share: float, variances: Array
) -> list[Unknown]:
    """`slot` has a slope's plausible size and its precision; `share` of them may be large."""
    error = slot.precision**-0.5
    usual = error * share / (1 - share)
    slab = (_SLAB * slot.scale) ** 2
    variables = ("horseshoe_scale", "latent_slab", "latent_local_scale")
    names = tuple(f"{variable}({slot.name})" for variable in variables)
    priors = [
        (Spreads, (slot.name,), prior("HalfCauchy", beta=usual), usual),
        (Unknown, (slot.name,), prior("InverseGamma", alpha=2, beta=2 * slab), slab),
        (Alike, labels, prior("HalfCauchy", beta=1), 1.0),
    ]
    scales = [
        kind(name, variable, own, (Slot(name, (variable,), "positive", spec, typical),))
        for name, variable, (kind, own, spec, typical) in zip(names, variables, priors, strict=True)
    ]
    precisions = slot.precision * variances / variances.mean()
    return [*scales, Shrunk(f"{RAW}({slot.name})", RAW, labels, (slot,), names, precisions)]


def wanted_horseshoes(priors: GivenPriors) -> dict[str, float | None]:
    """The names that were given this prior, each with any `expected` count."""
    found = {}
    for name, given in priors.items():
        if getattr(given, "name", "") == HORSESHOE:
            arguments = dict(getattr(given, "args", {}))
            expected = np.asarray(arguments.pop("expected", None)).tolist()
            found["".join(str(name).split())] = expected
            if arguments or not isinstance(expected, numbers.Real | None):
                raise Error("A horseshoe takes one number: mc.Prior('Horseshoe', expected=5).")
    return found


def expected_count(given: float | None, parts: int) -> float:
    if given is None:
        return min(_USUAL_COUNT, parts / 2)
    if not 0 < given < parts:
        raise Error(f"A horseshoe's expected= must lie between 0 and the {parts:,} parts.")
    return float(given)
