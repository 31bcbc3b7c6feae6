"""The linear predictor, for the graph and for NumPy alike."""

from collections.abc import Iterable
from typing import Any


def linear_predictor(
    coefficients: Any, x: Any, groups: Iterable[tuple[Any, Any]], offset: Any
) -> Any:
    """η, of shape (outcomes, rows). With draws, they are folded into the outcomes' axis.

    `coefficients` is (outcomes, columns) and `x` (columns, rows). Each grouping gives the effects
    of each row's group, (outcomes, effects, rows), and its z, (effects, rows).
    """
    eta = coefficients @ x + offset
    for effects, z in groups:
        eta = eta + (effects * z).sum(1)
    return eta
