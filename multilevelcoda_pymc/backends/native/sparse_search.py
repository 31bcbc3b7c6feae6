"""The search for a horseshoe's mode, by forward selection.

With more parts than rows the joint mode fits the data exactly, far from where the posterior lies.
So the scales are held small, and a slope is let go once the data clearly pull on it.
"""

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.density import Density
from multilevelcoda_pymc.backends.native.space import Piece

_STEP = 1e-4
_PROBED = 5  # slopes
_NEAR_THE_STRONGEST = 0.7


def hold_scales(density: Density) -> None:
    for k in _scale_coordinates(density):
        density.hold(k, density.shift[k])


def release_scales(density: Density) -> None:
    for k in _scale_coordinates(density):
        density.release(k)


def admit_slopes(density: Density) -> bool:
    """Widen the prior of the slopes that the data pull on most. Whether there were any."""
    found = False
    for piece in density.space.horseshoes:
        if not density.units[piece.span].any():
            continue
        values = {name: x[0] for name, x in density.values(np.zeros((1, density.size))).items()}
        widths = np.asarray(piece.unknown.multiplier(piece.batch, values))
        _reweigh(density, piece, widths)
        freedom = widths**2 * piece.precision
        slopes = density.program()(np.zeros(density.size))[1][piece.span]
        scores = np.abs(slopes + density.shift[piece.span] / (1 + freedom))
        pulls = scores * np.sqrt(1 + 1 / freedom) * (freedom < 1)
        by_chance = np.sqrt(2 * np.log(len(pulls)))
        is_admitted = pulls > max(by_chance, _NEAR_THE_STRONGEST * pulls.max())
        local = density.shift[density.space.span(piece.unknown.needs({})[-1])]
        local[is_admitted] += np.log((pulls / np.sqrt(freedom))[is_admitted])
        found |= bool(is_admitted.any())
    return found


def _reweigh(density: Density, piece: Piece, widths: Array) -> None:
    """Scale the guess at what the data say of each slope by the curvature along the freest."""
    freedom = widths**2 * piece.precision
    slopes = density.program()(np.zeros(density.size))[1].copy()
    ratios = []
    for k in np.argsort(-freedom)[:_PROBED]:
        place = piece.span.start + k
        moved = density.program()(_STEP * (np.arange(density.size) == place))[1]
        curvature = (slopes[place] - moved[place]) / _STEP
        ratios.append((curvature * (1 + freedom[k]) - 1) / freedom[k])
    ratio = np.clip(np.median(ratios), 0.1, 10)
    piece.precision[...] *= ratio
    density.shift[piece.span] *= np.sqrt((1 + ratio * freedom) / (1 + freedom))


def _scale_coordinates(density: Density) -> list[int]:
    space = density.space
    spans = [space.span(name) for piece in space.horseshoes for name in piece.unknown.needs({})]
    return [k for span in spans for k in range(span.start, span.stop)]
