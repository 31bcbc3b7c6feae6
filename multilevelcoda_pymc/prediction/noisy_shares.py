"""Expected shares, where they are a softmax of η plus noise that is the same for all rows.

The average over the noise's nodes is then two matrix products.
"""

from collections.abc import Callable

import numpy as np

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.families.many_parts import part_noise
from multilevelcoda_pymc.model.matrices import Matrices
from multilevelcoda_pymc.prediction.group_noise import group_root
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.priors.low_rank import PartNoise
from multilevelcoda_pymc.quadrature import normal_nodes, quasi_random_nodes, stratified_nodes
from multilevelcoda_pymc.simplex.operations import close_logs

_MOST_NODES = 1024
_REACH = 1.5
_NODE_BUDGET = 2**16  # nodes × rows × parts, for each draw
_MOST_KEPT = 40_000_000  # values of the noise; more are made again for each block of rows
_NODE_SETS = 64


def averaged_shares(
    surface: Surface, with_groups: bool, least: int
) -> Callable[[list[Array]], Array]:
    """A function of the predictors' η. It takes about `least` nodes, if that is more than usual."""
    recipe = surface.response.composition
    to_logs = log_axes(surface)
    total = recipe.total if recipe else 1.0
    if surface.response.rank:
        factors, weights = _of_many_parts(surface, with_groups)
    else:
        noise, weights = _noise(surface, to_logs, with_groups, least)
        factors = close_logs(noise, axis=0).transpose(1, 0, 2).copy().__getitem__

    def compute(etas: list[Array]) -> Array:
        shares = close_logs(np.tensordot(to_logs, etas[0], 1), axis=0).transpose(1, 2, 0).copy()
        for span in blocks(len(shares), max(shares.shape[1:]) * len(weights), 2**15):
            own = factors(span)
            sums = shares[span] @ own
            sums += 1e-300
            shares[span] *= np.divide(weights, sums, out=sums) @ own.mT
        return total * shares.transpose(2, 0, 1)

    return compute


def log_axes(surface: Surface) -> Array:
    """From the main predictor's outcomes to the logs of parts or of categories' chances."""
    recipe = surface.response.composition
    return recipe.to_logs if recipe else np.eye(len(surface.predictors[0].coefficients) + 1)[:, 1:]


def affordable_nodes(surface: Surface, rows: int) -> int:
    return min(_MOST_NODES, _NODE_BUDGET // (max(rows, 8) * len(log_axes(surface))))


def _of_many_parts(surface: Surface, with_groups: bool) -> tuple[Callable[[slice], Array], Array]:
    """For a span of draws, exp of the noise: (draws, parts, nodes). With the nodes' weights."""
    main = surface.predictors[0]
    p = surface.values([own.coefficients[..., :1] for own in surface.predictors])
    sources = [g.factor for g in main.groups if with_groups and isinstance(g.factor, PartNoise)]
    residuals = surface.family.residuals
    if hasattr(p, "spread"):
        sources.append(part_noise(p))
        residuals = None
    parts = len(log_axes(surface))
    empty = np.zeros((surface.count, parts, 0))
    noise = PartNoise(
        np.sqrt(sum((own.own**2 for own in sources), start=empty.sum(2))),
        np.concatenate([empty, *(own.loadings for own in sources)], axis=2),
    )
    # Neighbouring draws take different nodes, so the nodes' error is noise and not a bias.
    count = int(np.clip(4 * len(surface.data), 256, 512))
    sets = stratified_nodes(_NODE_SETS, noise.normals + parts * bool(residuals), count)

    def factors(span: slice) -> Array:
        nodes = sets[np.arange(span.start, span.stop) % _NODE_SETS]
        logs = noise[span].scaled(nodes[:, : noise.normals])
        if residuals:
            own = {name: x[..., span, :] for name, x in surface.parameters.items()}
            etas = [x.coefficients[:, span, :1] for x in surface.predictors]
            logs += residuals(surface.values(etas, own), nodes[0, noise.normals :]).swapaxes(0, 1)
        return np.exp(logs.clip(-300, 300, out=logs), out=logs)

    weights = np.full(count, 1 / count)
    if surface.count * parts * count > _MOST_KEPT:
        return factors, weights
    kept = np.empty((surface.count, parts, count))
    for span in blocks(surface.count, parts * count, 2**16):
        kept[span] = factors(span)
    return kept.__getitem__, weights


def _noise(surface: Surface, to_logs: Array, with_groups: bool, least: int) -> tuple[Array, Array]:
    """What groups and residuals add to the log parts, (parts, draws, nodes); the nodes' weights."""
    parts, outcomes = to_logs.shape
    p = surface.values([surface.predictors[0].coefficients[..., :1]])
    residuals = surface.family.residuals
    main = surface.predictors[0]
    probe = Matrices.of(main.encode(surface.first_row), 1)
    roots = [group_root([main], [probe])[:, :, 0]] if with_groups else []
    if residuals and (surface.family.is_normal or surface.family.log_marginal):
        roots.append(np.tensordot(np.linalg.pinv(to_logs), residuals(p, np.eye(parts)), 1))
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
