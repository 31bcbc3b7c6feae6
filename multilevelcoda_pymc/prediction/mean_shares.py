"""The mean of a composition, or of category probabilities, over a population."""

from collections.abc import Callable

import numpy as np

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.model.matrices import Matrices
from multilevelcoda_pymc.prediction.measures import Measure, group_root, measure_of
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.quadrature import normal_nodes, quasi_random_nodes
from multilevelcoda_pymc.simplex.operations import close_logs

_MOST_NODES = 1024
_REACH = 1.5
_NODE_BUDGET = 2**16  # nodes × rows × parts, for each draw


def geometric_mean(surface: Surface) -> tuple[Measure, Callable[[Array], Array]]:
    """The expected log-ratios, and what takes their average to amounts."""
    recipe = surface.response.composition
    assert recipe is not None
    if (expected_logs := surface.family.expected_logs) is None:
        return measure_of(surface, "link"), lambda z: recipe.inverse(z.T).T
    measure = Measure(lambda etas: expected_logs(surface.values(etas)), recipe.parts, False)
    return measure, lambda logs: close_logs(logs, recipe.total, axis=0)


def arithmetic_mean(surface: Surface, integrate: bool, rows: int) -> tuple[Measure, bool]:
    """The expected shares, and whether group effects remain to be integrated out of them.

    Shares are a softmax of η plus noise. Where the noise is the same for all rows, the average over
    its nodes is two matrix products.
    """
    main = surface.predictors[0]
    plain = measure_of(surface, "response")
    outcomes = len(main.coefficients)
    recipe = surface.response.composition
    to_logs = recipe.contrasts if recipe else np.eye(outcomes + 1)[:, 1:]
    probe = main.encode(surface.first_row)
    has_slopes = any(np.ndim(column) for z in probe.z for column in z)
    others_vary = any(predictor.groups for predictor in surface.predictors[1:])
    is_varying = bool(main.groups) or main.series is not None
    takes_groups = integrate and is_varying and not (has_slopes or others_vary)
    residuals = surface.family.residuals
    if not takes_groups and residuals is None:
        return plain, integrate
    remains = integrate and not takes_groups and is_varying
    root = group_root([main], [Matrices.of(probe, 1)])[:, :, 0] if takes_groups else None
    least = 0 if remains else min(_MOST_NODES, _NODE_BUDGET // (max(rows, 8) * len(to_logs)))
    noise, weights = _noise(surface, to_logs, root, least)
    factors = close_logs(noise, axis=0).transpose(1, 0, 2).copy()
    total = recipe.total if recipe else 1.0

    def compute(etas: list[Array]) -> Array:
        shares = close_logs(np.tensordot(to_logs, etas[0], 1), axis=0).transpose(1, 2, 0).copy()
        for span in blocks(len(shares), shares.shape[1] * len(weights), 2**15):
            sums = shares[span] @ factors[span]
            sums += 1e-300
            shares[span] *= np.divide(weights, sums, out=sums) @ factors[span].mT
        return total * shares.transpose(2, 0, 1)

    return Measure(compute, plain.components, False, rows_at_once=64), remains


def _noise(surface: Surface, to_logs: Array, root: Array | None, least: int) -> tuple[Array, Array]:
    """What groups and residuals add to the log parts, (parts, draws, nodes); the nodes' weights."""
    parts, outcomes = to_logs.shape
    p = surface.values([surface.predictors[0].coefficients[..., :1]])
    residuals = surface.family.residuals
    roots = [] if root is None else [root]
    if residuals and surface.family.is_normal:
        roots.append(np.tensordot(to_logs.T, residuals(p, np.eye(parts)), 1))
        residuals = None
    normal = outcomes * bool(roots)
    if residuals:
        nodes, weights = quasi_random_nodes(normal + parts, max(least, _MOST_NODES // 2))
    elif normal > 2:
        nodes, weights = quasi_random_nodes(normal, least, _REACH)
    else:
        nodes, weights = normal_nodes(normal)
    noise = residuals(p, nodes.T[normal:]) if residuals else np.zeros(())
    if roots:
        loadings = np.concatenate(roots, axis=2).transpose(1, 0, 2)
        # The widest directions take the first axes, where the nodes are best.
        axes = np.linalg.eigh((loadings @ loadings.mT).mean(0))[1][:, ::-1]
        turned = np.linalg.qr((axes.T @ loadings).mT, mode="r").mT
        turned *= np.sign(np.einsum("sii->si", turned))[:, None]
        noise = noise + (to_logs @ axes @ turned @ nodes.T[:normal]).transpose(1, 0, 2)
    return noise, weights
