"""Recording a gradient, by pulling it back from a total through each array's parents."""

from collections import defaultdict
from collections.abc import Callable
from heapq import heappop, heappush
from typing import cast

import numpy as np

from multilevelcoda_pymc.backends.native.engine import graphs  # noqa: F401  It registers itself.
from multilevelcoda_pymc.backends.native.engine.operations import broadcast_to
from multilevelcoda_pymc.backends.native.engine.tape import Cells, Run, Tape
from multilevelcoda_pymc.backends.native.engine.traced import Product, Share, Traced
from multilevelcoda_pymc.graphs import Numbers

_BLOCK = 1024  # rows, whose intermediate values stay in the processor's cache


def gradient(total: Traced, source: Traced) -> Traced:
    """Of a single number, in the program's argument."""
    for _, shares in _pulled_back(total, source.number):
        return _combined(source, shares)
    return source.filled(0.0, source.shape)


def blocking(rows: int) -> tuple[int, int]:
    """How many blocks of how many rows cover these. The last may need padding."""
    repeats = -(-rows // _BLOCK)
    return repeats, -(-rows // repeats)


def summed_by_block(tape: Tape, rows: int, function: Callable[[], Numbers]) -> Numbers:
    """The number that `function` sums from arrays with `rows` last, found a block at a time.

    Each block's gradient is taken at once. `rows` must be a whole number of blocks.
    """
    repeats, width = blocking(rows)
    if repeats == 1:
        return function()
    first = next(tape.numbers)

    tape.runs.append(Run([], repeats, width))
    value = cast(Traced, function())
    found: list[tuple[Traced, list[Share]]] = [
        (value, [Product(value)]),
        *_pulled_back(value, first),
    ]
    repeated = tape.runs.pop()
    sums = [tape.zeros(x.shape) for x, _ in found]

    tape.runs.append(repeated)
    for (_, shares), running in zip(found, sums, strict=True):
        _add(shares, running)
    tape.runs.append(Run())
    parents = [
        (x, lambda g, running=running: Product(Traced(tape, running), g))
        for (x, _), running in zip(found[1:], sums[1:], strict=True)
    ]
    return Traced(tape, sums[0], parents)


def _pulled_back(total: Traced, newest: int) -> list[tuple[Traced, list[Share]]]:
    """The shares of the total's gradient that reach the arrays numbered up to `newest`."""
    shares: dict[int, list[Share]] = defaultdict(list)
    shares[total.number].append(Product(total.lifted(1.0)))
    waiting = [(-total.number, total)]
    while waiting and waiting[0][1].number > newest:
        node = heappop(waiting)[1]
        g = _combined(node, shares.pop(node.number))
        for parent, pullback in node.parents:
            if parent.number not in shares:
                heappush(waiting, (-parent.number, parent))
            shares[parent.number].append(pullback(g))
    return [(x, shares[x.number]) for _, x in waiting]


def _combined(node: Traced, shares: list[Share]) -> Traced:
    """One gradient of the node's shape."""
    running = None
    others = []
    for share in shares:
        if isinstance(share, Product):
            factor = node.lifted(share.b)
            if np.broadcast_shapes(share.a.shape, factor.shape, node.shape) == node.shape:
                if running is None:
                    running = share.a * factor
                else:
                    running = (
                        running - share.a if factor.uniform == -1 else running + share.a * factor
                    )
                continue
        others.append(share)
    if running is not None and not others:
        return broadcast_to(running, node.shape)
    total = node.tape.zeros(node.shape)
    _add(others, total)
    summed = Traced(node.tape, total)
    return summed if running is None else summed + running


def _add(shares: list[Share], total: Cells) -> None:
    for share in shares:
        if isinstance(share, Product):
            share.a.tape.add_product(share.a.cells, share.a.lifted(share.b).cells, total)
        else:
            share(total)
