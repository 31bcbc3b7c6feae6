"""A covariance of many parts: each one's own noise, and a few factors that they share.

Its priors treat all log parts alike, so neither their order nor a partition matters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.specs import Slot, half_t, prior
from multilevelcoda_pymc.priors.unknowns import Alike, Spreads, Unknown, Values

PART_SD = "part_sd"
RESIDUAL = "residual"
_VARIABLES = ("own_sd", "shared_sd", "latent_log_ratio", "latent_loading")
_TELLING = 0.2  # what a level says of a loading, beside one whose factors are known
_UNEVENNESS = 0.6  # the prior SD of the log of a part's own SD, around their geometric mean


@dataclass(frozen=True)
class PartNoise:
    """Of the log parts, with any draws first."""

    own: Numbers  # (…, parts): the SD of each one's own noise
    loadings: Numbers  # (…, parts, rank)

    @classmethod
    def unpacked(cls, packed: Array, parts: int) -> "PartNoise":
        """From a family's parameter, (parts · (1 + rank), draws, 1)."""
        values = packed[..., 0].T.reshape(-1, len(packed) // parts, parts)
        return cls(values[:, 0], values[:, 1:].mT)

    @property
    def normals(self) -> int:
        """How many standard normals make one draw of it."""
        return sum(self.loadings.shape[-2:])

    def __getitem__(self, draws: slice) -> "PartNoise":
        return PartNoise(self.own[draws], self.loadings[draws])

    def scaled(self, normals: Array) -> Array:
        """From (…, normals, count) to (…, parts, count)."""
        rank = self.loadings.shape[-1]
        return self.loadings @ normals[..., :rank, :] + self.own[..., None] * normals[..., rank:, :]


class LowRank(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """With a `composition`, it is that of the coordinates. Without, the parts are the outcomes."""

    name: str
    parts: tuple[str, ...]
    rank: int
    composition: Coordinates | None = None

    @cached_property
    def contrasts(self) -> Array:
        return self.composition.contrasts if self.composition else np.eye(len(self.parts))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{part}~{self.name}" for part in self.parts)

    @cached_property
    def _labels(self) -> list[tuple[str, ...]]:
        loadings = tuple(f"{label},{k + 1}" for k in range(self.rank) for label in self.labels)
        return [(self.name,), (self.name,), self.labels, loadings]

    @property
    def _names(self) -> list[str]:
        return [f"{variable}({self.name})" for variable in _VARIABLES]

    def unknowns(self, size: float, levels: int, aliases: Sequence[str]) -> list[Unknown]:
        """For so many `levels` of noise, whose SD might plausibly have this `size`."""
        own, shared, ratios, loadings = self._names
        loading = size / np.sqrt(self.rank)
        standard = replace(prior("Normal", mu=0, sigma=1), scaled_by=shared)
        uneven = prior("Normal", mu=0, sigma=_UNEVENNESS)
        slots = [
            Slot(own, ("own_sd", *aliases), "positive", half_t(size), size / 3),
            Slot(shared, ("shared_sd", *aliases), "positive", half_t(loading), loading / 3),
            Slot(ratios, (), "real", uneven, scale=(_UNEVENNESS**-2 + levels) ** -0.5),
            Slot(loadings, (), "real", standard, precision=_TELLING * levels / size**2),
        ]
        kinds = (Spreads, Spreads, Alike, Alike)
        pieces = zip(kinds, _VARIABLES, self._labels, slots, strict=True)
        return [
            kind(slot.name, variable, labels, (slot,)) for kind, variable, labels, slot in pieces
        ]

    def noise(self, values: Values) -> PartNoise:
        scale, _, ratios, loadings = (values[name] for name in self._names)
        size = len(self.parts)
        own = scale[..., 0, None] * namespace(ratios).exp(ratios - ratios.sum(-1)[..., None] / size)
        return PartNoise(own, loadings.reshape((*loadings.shape[:-1], self.rank, size)).mT)

    def values(self, read: Callable[[str, Sequence[str]], Numbers]) -> Values:
        """Its unknowns, from a posterior's variables."""
        return dict(zip(self._names, map(read, _VARIABLES, self._labels), strict=True))

    def packed(self, values: Values) -> Numbers:
        """As a family's parameter: the own SDs, then each factor's loadings."""
        own = self.noise(values).own
        return namespace(own).concatenate([own, values[self._names[-1]]], axis=-1)

    def root(self, values: Values) -> Numbers:
        """The Cholesky factor of the outcomes' covariance."""
        noise = self.noise(values)
        own = self.contrasts.T * noise.own[..., None, :]
        shared = self.contrasts.T @ noise.loadings
        return namespace(own).linalg.cholesky(own @ own.mT + shared @ shared.mT)

    def spreads(self, values: Values) -> Numbers:
        """Each part's SD: in a composition, that of its centred log."""
        noise = self.noise(values)
        own = noise.own**2
        loadings = noise.loadings
        if self.composition:
            size = len(self.parts)
            own = own * (1 - 2 / size) + own.sum(-1)[..., None] / size**2
            loadings = loadings - loadings.sum(-2)[..., None, :] / size
        return namespace(own).sqrt(own + (loadings**2).sum(-1))


def affordable_rank(wanted: int, levels: int) -> int:
    """A factor takes about five levels to tell from chance."""
    return min(wanted, max(1, levels // 5))
