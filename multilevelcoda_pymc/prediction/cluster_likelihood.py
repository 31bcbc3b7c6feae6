"""The likelihood of whole clusters, with their own effects integrated out by quadrature."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from multilevelcoda_pymc.arrays import BLOCK_VALUES, Array, is_constant_within, threaded
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.encoded import Block
from multilevelcoda_pymc.model.likelihood import Likelihood
from multilevelcoda_pymc.model.matrices import predictor_draws
from multilevelcoda_pymc.model.residuals import given_previous, normal_values
from multilevelcoda_pymc.model.surveys import level_weights
from multilevelcoda_pymc.prediction.rows import RowEvaluator
from multilevelcoda_pymc.prediction.surface import surface_of
from multilevelcoda_pymc.quadrature import normal_nodes
from multilevelcoda_pymc.terms.series import LatentSeries, correlations

# Some rows' linear predictors and positions, to the sum of their log-likelihoods in each draw.
type _Sum = Callable[[list[Array], Array], Array]


def cluster_log_likelihood(m: Fit, ids: tuple[str, ...]) -> Iterator[tuple[Array, Array]]:
    """Blocks of cluster positions with their (draws, clusters) log-likelihoods."""
    design = m.model.design
    has_latent_series = any(own.has(LatentSeries) for own in design.equations)
    has_many_parts = any(own.low_rank for p in design.predictors for own in p.groups)
    if design.latent_means or design.linked or has_latent_series or has_many_parts:
        raise Error(
            f"LOO cannot leave out a whole {':'.join(ids)} that has latent means, a latent series "
            "or effects of several formulas or of many parts. Use mc.kfold with the same by=."
        )
    labels = clusters(m.data, ids).categories
    if not m.outcomes[1:]:
        yield from _of_equation(m, ids)
        return
    totals = np.zeros((m.outcomes[0].unadjusted.count, len(labels)))
    for own in m.outcomes:
        positions = labels.get_indexer(clusters(own.data, ids).categories)
        for units, values in _of_equation(own, ids):
            totals[:, positions[units]] += values
    yield np.arange(len(labels)), totals


def _of_equation(m: Fit, ids: tuple[str, ...]) -> Iterator[tuple[Array, Array]]:
    encoded = m.encoded
    surface = surface_of(m, m.unadjusted)
    members = clusters(m.data, ids)
    evaluator = RowEvaluator(m.equation, surface, m.data, 0)
    likelihood = Likelihood(m.equation, encoded.outcome)
    own = [
        (block, index, position)
        for index, predictor in enumerate(encoded.predictors)
        for position, block in enumerate(predictor.groups)
        if is_constant_within(members.codes, block.codes)
    ]
    if len(own) > 1 or any(block.codes.max() != members.codes.max() for block, *_ in own):
        raise Error(
            f"Other group effects lie within {':'.join(ids)}, so LOO cannot leave it out. Use "
            "mc.kfold with the same by=."
        )
    order = np.argsort(members.codes, kind="stable")
    ends = np.cumsum(np.bincount(members.codes))
    counts = level_weights(m.design, m.data, members, encoded.outcome.weights)
    weights = encoded.outcome.weights / counts[members.codes]

    if series := m.equation.residual_series:
        if (members.codes[encoded.near.before] != members.codes).any():
            raise Error(
                f"Series cross the levels of {':'.join(ids)}. Use mc.kfold with the same by=."
            )
        persistence = series.persistence(m.unadjusted.flat)
        values = normal_values(m.equation, encoded.outcome.y)

    def summed(etas: list[Array], rows: Array) -> Array:
        parameters = surface.parameters
        if series:
            carried = correlations(persistence, encoded.near.since[rows])
            near = replace(encoded.near, before=np.searchsorted(rows, encoded.near.before[rows]))
            etas, parameters = given_previous(etas, parameters, values[:, rows], carried, near)
        return likelihood(etas, parameters, rows) @ weights[rows]

    def work(cluster: int) -> Array:
        rows = order[ends[cluster - 1] if cluster else 0 : ends[cluster]]
        count = 1 if series else int(np.ceil(len(rows) * surface.count / BLOCK_VALUES))
        pieces = np.array_split(rows, count)
        if not own:
            return np.sum([summed(evaluator.etas(piece), piece) for piece in pieces], axis=0)
        return _integral(evaluator, summed, pieces, own[0], encoded.is_quadratic)

    for cluster, total in enumerate(threaded(work, range(len(ends)))):
        yield np.array([cluster]), counts[cluster] * total[:, None]


def _integral(
    evaluator: RowEvaluator,
    summed: _Sum,
    pieces: list[Array],
    place: tuple[Block, int, int],
    is_quadratic: bool,
) -> Array:
    """`place` has the block, its predictor, and its position among that one's groups."""
    block, index, position = place
    size = block.term.size
    predictor = evaluator.surface.predictors[index]
    factor = block.term.to_fitted @ np.asarray(predictor.groups[position].factor)[..., :size]
    effects = evaluator.effects(index, pieces[0][:1])[position]
    assert effects is not None
    drawn = effects[..., 0] @ block.term.to_fitted.T
    # The nodes follow each draw's conditional posterior. The data's information is what the
    # curvature of the log-likelihood gives, found by differences around the drawn effects.
    spread = drawn.std(0)

    def at(shifts: Array) -> Array:
        """The cluster's log-likelihood with its effects moved by (nodes, draws, effects)."""
        total = np.zeros(shifts.shape[:2])
        for rows in pieces:
            etas = evaluator.etas(rows)
            matrices = evaluator.matrices[index].take(rows)
            only = matrices.only_groups()
            for node, shift in enumerate(shifts @ block.term.to_reported.T):
                moved = [shift[..., None] if k == position else None for k in range(len(only.z))]
                eta = etas[index] + predictor_draws(predictor.coefficients[..., :0], only, moved)
                total[node] += summed([*etas[:index], eta, *etas[index + 1 :]], rows)
        return total

    first, second = np.tril_indices(size)
    axes = np.eye(size) * spread * 1e-2
    probes = np.vstack([np.zeros(size), axes, axes[first] + axes[second]])
    values = at(np.broadcast_to(probes[:, None], (len(probes), *drawn.shape)))
    # A draw at the edge of the link's range has no curvature there, and takes the prior's nodes.
    values[:, ~np.isfinite(values).all(0)] = 0
    single = values[1 : size + 1] - values[0]
    steps = np.diag(axes)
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
    nodes, weights = (np.zeros((1, size)), np.ones(1)) if is_quadratic else normal_nodes(size)
    standard = centre + root @ nodes[:, None, :, None]
    terms = (
        at((factor @ standard)[..., 0] - drawn)
        + ((nodes**2).sum(1)[:, None] - (standard**2).sum((2, 3))) / 2
    )
    return (
        np.logaddexp.reduce(terms + np.log(weights)[:, None], axis=0) + np.linalg.slogdet(root)[1]
    )
