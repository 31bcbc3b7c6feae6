"""Which slopes are too many for the data, and so share a prior scale that is learned.

Each weak prior alone is harmless. Dozens of them together insist on an outcome that is almost
perfectly predictable, and few events cannot talk them out of it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.priors.specs import SLOPE_SCALE
from multilevelcoda_pymc.terms.factors import Indicators, Product
from multilevelcoda_pymc.terms.origins import block_codes

_MANY = 10  # columns
# Shrinking biases a real effect, and leaves a confounder half adjusted for. So it starts only
# where maximum likelihood itself goes wrong: under this many events a column.
_EVENTS_IN_A_BLOCK = 5
_EVENTS_OTHERWISE = 2


def shared_scales(
    products: Sequence[Product], events: float, words: Mapping[str, str], equation: str
) -> list[str]:
    """For the product of each column, the name of its learned scale, or ''."""
    names = np.full(len(products), "", dtype=object)
    slopes = sum(bool(product.factors) for product in products)
    if slopes <= _MANY:
        return names.tolist()
    # A factor's contrasts would be shrunk towards whichever level happens to come first.
    shrinkable = np.array(
        [
            bool(product.factors)
            and not any(isinstance(f, Indicators) and len(f.labels) > 1 for f in product.factors)
            for product in products
        ]
    )
    codes = block_codes(products, words)
    sizes = np.bincount(codes)[codes]
    is_large = shrinkable & (sizes > _MANY)
    is_crowded = events < _EVENTS_OTHERWISE * slopes
    prefix = f"{equation}~" if equation else ""
    for k in np.flatnonzero(is_large & (is_crowded | (events < _EVENTS_IN_A_BLOCK * sizes))):
        name = products[int(np.argmax(codes == codes[k]))].name
        names[k] = f"{SLOPE_SCALE}({prefix}{words.get(name, name)})"
    if is_crowded and (shrinkable & ~is_large).sum() > _MANY:
        names[shrinkable & ~is_large] = f"{SLOPE_SCALE}({prefix}common)"
    return names.tolist()


def orthogonalised(root: Array, combinations: Array) -> Array:
    """Combinations of columns with these cross-products, each less the earlier ones.

    One scale for those shrinks every direction by the same share. For the plain coordinates it
    would crush the effects of steady parts, such as sleep, beside erratic ones.
    """
    triangle = np.linalg.qr(root @ combinations, mode="r")
    return combinations @ np.linalg.inv(triangle / np.diag(triangle)[:, None])
