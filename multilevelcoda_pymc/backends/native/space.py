"""The unbounded coordinates in which the sampler moves the unknowns."""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine.traced import Traced
from multilevelcoda_pymc.graphs import Numbers, softplus
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.priors.batches import Batch, in_order
from multilevelcoda_pymc.priors.intervals import bounded, increasing
from multilevelcoda_pymc.priors.unknowns import Ordered, Spreads, Unknown, Values

_BEND = 3.0
_TAIL = 0.25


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
class _Piece:
    unknown: Unknown
    batch: Batch
    span: slice
    units: Array | None  # what `spread_multiple` multiplies

    def __call__(self, x: Traced, values: Values) -> tuple[Numbers, Numbers]:
        """The batch's values, and the logs of their slopes."""
        if self.units is not None:
            units = x.changeable(self.units)
            multiple, slope = spread_multiple(x)
            return units * multiple, slope + np.log(units)
        if self.batch.spec.scaled_by:
            return self._shrunk(x, values[self.batch.spec.scaled_by])
        if isinstance(self.unknown, Ordered):
            return increasing(x)
        return bounded(x, *self.batch.spec.bounds)

    def _shrunk(self, x: Numbers, multiplier: Numbers) -> tuple[Numbers, Numbers]:
        """Slopes times a learned scale: non-centred while it is small, and centred once large."""
        precision = np.array([self.unknown.slots[k].precision for k in self.batch.positions])
        widths = multiplier * self.batch.arguments["sigma"]
        spread = widths / np.sqrt(1 + widths**2 * precision)
        if self.batch.spec.name == "StudentT":  # A slope far in the tail then follows the scale.
            return spread * np.sinh(x), np.log(spread * np.cosh(x))
        return spread * x, np.log(spread)


class Space:
    """`start` is a typical point, `scale` a guess at its doubt, and `names` each value's prior."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._pieces: dict[str, list[_Piece]] = {}
        self.names: list[str] = []
        starts = [np.zeros(0)]
        scales = [np.zeros(0)]
        for unknown in model.unknowns.values():
            self._pieces[unknown.name] = []
            for batch in unknown.batches(model.priors):
                start, scale = (x[: 0 if batch.is_constant else None] for x in unknown.start(batch))
                is_spread = isinstance(unknown, Spreads) and batch.spec.bounds == (0, np.inf)
                units = np.exp(start) if is_spread else None
                if is_spread or batch.spec.scaled_by:
                    start = np.zeros(len(start))
                    scale = np.ones(len(start))
                span = slice(len(self.names), len(self.names) + len(start))
                self._pieces[unknown.name].append(_Piece(unknown, batch, span, units))
                slots = unknown.slots
                self.names += [
                    slots[min(k, len(slots) - 1)].name for k in batch.positions[: len(start)]
                ]
                starts.append(start)
                scales.append(scale)
        self.start = np.concatenate(starts)
        self.scale = np.concatenate(scales)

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
