"""The unbounded coordinates in which the sampler moves the unknowns."""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine.traced import Traced
from multilevelcoda_pymc.graphs import Numbers, softplus
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.priors.batches import Batch, in_order
from multilevelcoda_pymc.priors.horseshoe import Shrunk
from multilevelcoda_pymc.priors.intervals import bounded, increasing
from multilevelcoda_pymc.priors.unknowns import Alike, Ordered, Spreads, Unknown, Values

_BEND = 3.0
_TAIL = 0.25
_MOST_DENSE = 2500  # values of one unknown


def spread_multiple(x: Numbers) -> tuple[Numbers, Numbers]:
    """Maps the real line to an SD of effects, in units near its posterior mode; with the log slope.

    It has a Gaussian tail towards zero, is linear around one, then exponential. A posterior that
    touches zero becomes bell-shaped, where a log would leave a long tail and a cliff that NUTS
    falls off, and the heavy tail left by few groups is still pulled in.
    """
    below = softplus(-x)
    inner = x - _TAIL * below**2
    above = softplus(inner)
    bent = above / _BEND
    slope = np.log((1 - 2 * _TAIL * below * np.expm1(-below)) * np.cosh(bent)) + inner - above
    return _BEND * np.sinh(bent), slope


@dataclass(frozen=True)
class Piece:
    unknown: Unknown
    batch: Batch
    span: slice
    units: Array | None  # what `spread_multiple` multiplies
    precision: Array  # what the data give each value, if it has a learned scale

    def __call__(self, x: Traced, values: Values) -> tuple[Numbers, Numbers]:
        """The batch's values, and the logs of their slopes."""
        if self.units is not None:
            units = x.changeable(self.units)
            multiple, slope = spread_multiple(x)
            return units * multiple, slope + np.log(units)
        if self.batch.spec.scaled_by:
            return self._shrunk(x, self.unknown.multiplier(self.batch, values))
        if isinstance(self.unknown, Ordered):
            return increasing(x)
        return bounded(x, *self.batch.spec.bounds)

    def _shrunk(self, x: Traced, multiplier: Numbers) -> tuple[Numbers, Numbers]:
        """Slopes times a learned scale: non-centred while it is small, and centred once large."""
        widths = multiplier * self.batch.arguments["sigma"]
        spread = widths / np.sqrt(1 + widths**2 * x.changeable(self.precision))
        if self.batch.spec.name == "StudentT":  # A slope far in the tail then follows the scale.
            return spread * np.sinh(x), np.log(spread * np.cosh(x))
        return spread * x, np.log(spread)


class Space:
    """`start` is a typical point, `scale` a guess at its doubt, and `names` each value's prior.

    The first `dense` coordinates are few enough to be whitened together.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._pieces: dict[str, list[Piece]] = {name: [] for name in model.unknowns}
        self.names: list[str] = []
        self.dense = 0
        starts = [np.zeros(0)]
        scales = [np.zeros(0)]
        for unknown in sorted(model.unknowns.values(), key=_is_numerous):
            for batch in unknown.batches(model.priors):
                start, scale = (x[: 0 if batch.is_constant else None] for x in unknown.start(batch))
                is_spread = isinstance(unknown, Spreads) and batch.spec.bounds == (0, np.inf)
                units = np.exp(start) if is_spread else None
                if is_spread or batch.spec.scaled_by:
                    start = np.zeros(len(start))
                    scale = np.ones(len(start))
                # Loadings have a saddle at zero.
                if batch.spec.scaled_by and _is_numerous(unknown):
                    start = np.random.default_rng(0).normal(0, 0.3, len(start))
                slots = [unknown.slot(k) for k in batch.positions[: len(start)]]
                span = slice(len(self.names), len(self.names) + len(start))
                precision = unknown.precision(batch.positions)
                self._pieces[unknown.name].append(Piece(unknown, batch, span, units, precision))
                self.names += [slot.name for slot in slots]
                self.dense += 0 if _is_numerous(unknown) else len(slots)
                starts.append(start)
                scales.append(scale)
        self.start = np.concatenate(starts)
        self.scale = np.concatenate(scales)

    def span(self, name: str) -> slice:
        """Where an unknown with one prior lies."""
        return self._pieces[name][0].span

    @property
    def horseshoes(self) -> list[Piece]:
        """Their `precision` may be changed in place."""
        return [p for own in self._pieces.values() for p in own if isinstance(p.unknown, Shrunk)]

    @property
    def spreads(self) -> list[tuple[slice, Array]]:
        """Where each batch of SDs lies, with its units, which may be changed in place."""
        pieces = (piece for own in self._pieces.values() for piece in own)
        return [(piece.span, piece.units) for piece in pieces if piece.units is not None]

    def __call__(self, point: Traced) -> tuple[dict[str, Numbers], Numbers]:
        """Each unknown's vector, and the point's log prior density."""
        values: dict[str, Numbers] = {}
        total: Numbers = np.zeros(())
        for name, pieces in self._pieces.items():
            parts: list[Numbers] = []
            for piece in pieces:
                if piece.batch.is_constant:
                    parts.append(point.lifted(piece.batch.arguments["value"]))
                else:
                    own, slopes = piece(point[piece.span], values)
                    parts.append(own)
                    total = total + slopes.sum()
            values[name] = in_order(parts, [piece.batch for piece in pieces])
            total = total + self._model.unknowns[name].log_prior(self._model.priors, values)
        return values, total


def _is_numerous(unknown: Unknown) -> bool:
    return isinstance(unknown, Alike) or len(unknown.slots) > _MOST_DENSE
