"""The likelihood of whole clusters, with their own effects integrated out by quadrature."""

from collections.abc import Iterator

import numpy as np

from multilevelcoda_pymc.arrays import BLOCK_VALUES, Array, first_rows, threaded
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.prediction.likelihood import Likelihood
from multilevelcoda_pymc.prediction.measures import normal_nodes, predictor_draws
from multilevelcoda_pymc.prediction.rows import RowEvaluator
from multilevelcoda_pymc.prediction.surface import surface_of


def cluster_log_likelihood(m: Fit, ids: tuple[str, ...]) -> Iterator[tuple[Array, Array]]:
    """Blocks of cluster positions with their (draws, clusters) log-likelihoods."""
    surface, members = surface_of(m), clusters(m.data, ids)
    evaluator, likelihood = (
        RowEvaluator(m.layout.design, surface, m.data, 0),
        Likelihood(surface, m.data),
    )
    own = [
        (i, k)
        for i, p in enumerate(surface.predictors)
        for k, g in enumerate(p.groups)
        if _lies_within(m, g.ids, members.codes)
    ]
    if len(own) > 1 or any(surface.predictors[i].groups[k].ids != ids for i, k in own):
        raise Error(
            f"Other group effects lie within {':'.join(ids)}, so LOO cannot leave it out. Use "
            "mc.kfold with the same by=."
        )
    order, ends = np.argsort(members.codes, kind="stable"), np.cumsum(np.bincount(members.codes))

    def work(cluster: int) -> Array:
        rows = order[ends[cluster - 1] if cluster else 0 : ends[cluster]]
        pieces = np.array_split(rows, int(np.ceil(len(rows) * surface.count / BLOCK_VALUES)))
        if not own:
            return np.sum([likelihood(evaluator.etas(p), p).sum(1) for p in pieces], axis=0)
        return _integral(evaluator, likelihood, pieces, *own[0])

    for cluster, values in enumerate(threaded(work, range(len(ends)))):
        yield np.array([cluster]), values[:, None]


def _lies_within(m: Fit, ids: tuple[str, ...], outer: Array) -> bool:
    codes = clusters(m.data, ids).codes
    return bool((outer[first_rows(codes)][codes] == outer).all())


def _integral(
    evaluator: RowEvaluator, likelihood: Likelihood, pieces: list[Array], index: int, position: int
) -> Array:
    predictor = evaluator.surface.predictors[index]
    factor, effects = (
        predictor.groups[position].factor,
        evaluator.effects(index, pieces[0][:1])[position],
    )
    assert effects is not None
    drawn, size = effects[..., 0], effects.shape[1]
    # The nodes follow each draw's conditional posterior. The data's information is what the
    # curvature of the log-likelihood gives, found by differences around the drawn effects.
    spread = drawn.std(0)

    def at(shifts: Array) -> Array:
        """The cluster's log-likelihood with its effects moved by (nodes, draws, effects)."""
        total = np.zeros(shifts.shape[:2])
        for rows in pieces:
            etas, matrices = evaluator.etas(rows), evaluator.matrices[index].take(rows)
            only = matrices.only_groups()
            for node, shift in enumerate(shifts):
                moved = [shift[..., None] if k == position else None for k in range(len(only.z))]
                eta = etas[index] + predictor_draws(predictor.coefficients[..., :0], only, moved)
                total[node] += likelihood([*etas[:index], eta, *etas[index + 1 :]], rows).sum(1)
        return total

    first, second = np.tril_indices(size)
    axes = np.eye(size) * spread * 1e-2
    probes = np.vstack([np.zeros(size), axes, axes[first] + axes[second]])
    values = at(np.broadcast_to(probes[:, None], (len(probes), *drawn.shape)))
    single, steps = values[1 : size + 1] - values[0], np.diag(axes)
    information = np.zeros(factor.shape)
    bends = (values[size + 1 :] - values[0] - single[first] - single[second]).T / (
        steps[first] * steps[second]
    )
    information[:, first, second] = information[:, second, first] = -bends
    slope = single.T / steps + np.diagonal(information, axis1=1, axis2=2) * steps / 2
    roots, vectors = np.linalg.eigh(information)
    information = (vectors * np.maximum(roots, 0)[:, None]) @ vectors.mT
    precision = np.eye(size) + factor.mT @ information @ factor
    centre = np.linalg.solve(
        precision, factor.mT @ (slope[..., None] + information @ drawn[..., None])
    )
    root = np.linalg.inv(np.linalg.cholesky(precision)).mT
    nodes, weights = _nodes(size, evaluator)
    standard = centre + root @ nodes[:, None, :, None]
    terms = (
        at((factor @ standard)[..., 0] - drawn)
        + ((nodes**2).sum(1)[:, None] - (standard**2).sum((2, 3))) / 2
    )
    return (
        np.logaddexp.reduce(terms + np.log(weights)[:, None], axis=0) + np.linalg.slogdet(root)[1]
    )


def _nodes(size: int, evaluator: RowEvaluator) -> tuple[Array, Array]:
    surface = evaluator.surface
    is_quadratic = (
        surface.family.is_normal
        and surface.link.name == "identity"
        and len(surface.predictors) == 1
    )
    if is_quadratic and not (surface.response.status or surface.response.event):
        return np.zeros((1, size)), np.ones(1)  # One node is then exact.
    return normal_nodes(size)
