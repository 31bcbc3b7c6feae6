"""The mean, SD and extremes of many columns of draws, without sorting them all."""

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.native.engine.loops import kernel_loop
from multilevelcoda_pymc.backends.native.engine.program import Callback

_PILOT = 256  # draws, from which the bounds of the tails are guessed
_SAFETY = 3.0  # standard errors


def extremes(values: Array, count: int) -> tuple[Array, Array, Array]:
    """Of (draws, columns): the means, the SDs, and the `count` least and greatest, in order."""
    draws, columns = values.shape
    pilot = np.sort(np.ascontiguousarray(values[:: max(1, draws // _PILOT)].T))
    expected = count / draws * pilot.shape[1]
    rank = min(int(expected + _SAFETY * np.sqrt(expected) + 1), pilot.shape[1] // 2)
    room = int(2 * (rank + _SAFETY * np.sqrt(rank)) * draws / pilot.shape[1]) + 2 * kernels.TILE
    figures = np.zeros((5, columns))
    figures[:2] = pilot[:, rank], pilot[:, -1 - rank]
    low, high, found, sums, squares = figures
    tails = np.repeat(low[:, None], room, axis=1)
    operands = np.ascontiguousarray(values, float), figures, tails, np.array([draws, columns, room])
    Callback(kernel_loop(kernels.gather_tails).address)(*(x.ctypes.data for x in operands), 0)
    tails.sort()
    ends = np.hstack([tails[:, :count], tails[:, -count:]])
    is_whole = (ends[:, count - 1] < low) & (ends[:, count] > high) & (found < room - kernels.TILE)
    if not is_whole.all():  # A bound was guessed wrongly, or values are tied or not finite.
        ordered = np.sort(values[:, ~is_whole].T)
        ends[~is_whole] = np.hstack([ordered[:, :count], ordered[:, -count:]])
    variances = np.maximum(squares - sums**2 / draws, 0) / (draws - 1)
    return low + sums / draws, np.sqrt(variances), ends
