"""From the real line to an interval, and back."""

import numpy as np

from multilevelcoda_pymc.graphs import Numbers, namespace, softplus, special_functions


def bounded(x: Numbers, lower: float, upper: float) -> tuple[Numbers, Numbers]:
    """The values within the bounds, and the logs of their slopes in x."""
    xp = namespace(x)
    if np.isfinite([lower, upper]).all():
        width = upper - lower
        return lower + width * special_functions(x).expit(x), np.log(width) + x - 2 * softplus(x)
    if np.isfinite(lower):
        return lower + xp.exp(x), x
    if np.isfinite(upper):
        return upper - xp.exp(x), x
    return x, xp.zeros_like(x)


def unbounded(values: Numbers, lower: float, upper: float) -> Numbers:
    """The reverse. A value that has been rounded to its bound stays finite."""
    xp = namespace(values)
    ends = [(values - lower, 1, lower), (upper - values, -1, upper)]
    logs = [sign * xp.log(xp.maximum(gap, 1e-300)) for gap, sign, end in ends if np.isfinite(end)]
    if len(logs) == 2:
        return xp.clip(logs[0] + logs[1], -30, 30)
    return values if not logs else logs[0] * (1 if np.isfinite(lower) else -1)


def increasing(x: Numbers) -> tuple[Numbers, Numbers]:
    """The first value and the logs of the gaps, as sorted values; and the logs of their slopes."""
    xp = namespace(x)
    steps = xp.concatenate([x[..., :1], xp.exp(x[..., 1:])], axis=-1)
    return xp.cumsum(steps, axis=-1), x[..., 1:]


def log_gaps(values: Numbers) -> Numbers:
    """The reverse."""
    xp = namespace(values)
    return xp.concatenate([values[..., :1], xp.log(values[..., 1:] - values[..., :-1])], axis=-1)
