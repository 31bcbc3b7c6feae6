"""Normal equations with random intercepts of one grouping, all integrated out together.

Latent means and correlated intercepts tie the equations only through their cluster means. If the
means' slopes are the same in every row, those are one multivariate normal.
"""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import (
    Array,
    blocks,
    first_rows,
    group_sums,
    threaded,
    triangular_factor,
)
from multilevelcoda_pymc.backends.native.normals import (
    log_determinant,
    normal_log_density,
    whitener,
)
from multilevelcoda_pymc.backends.native.statistics import compressed
from multilevelcoda_pymc.data.frames import clusters, combinations
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.design import LatentMean
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.latent_columns import Slope
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import family_parameters, reported_reader
from multilevelcoda_pymc.priors.unknowns import Values
from multilevelcoda_pymc.terms.linked import Linked


def is_stacked(model: Model) -> bool:
    design = model.design
    if not all(map(design.is_tied, design.equations)) or len(design.groupings) != 1:
        return False
    sources = {mean.equation for mean in design.latent_means}
    for encoded in model.encoded:
        equation = encoded.equation
        groups = equation.main.groups
        if (
            not (encoded.is_quadratic and equation.has_plain_residuals and groups)
            or encoded.main.smooths
        ):
            return False
        if any(product.factors for product in groups[0].products):
            return False
        slopes = model.latent.slopes(equation, equation.main) if sources else []
        if not all(slope.is_constant for slope in slopes) or (slopes and equation.name in sources):
            return False
    codes = clusters(model.rows, design.groupings[0]).codes
    return all(
        np.array_equal(model.latent.clusters[own].codes, codes) for own in design.latent_means
    )


@dataclass(frozen=True)
class _Part:
    """One equation. Its cluster means, times the root of their rows, are a span of the columns."""

    encoded: EncodedEquation
    place: Array  # (all outcomes, its outcomes)
    within: Array  # a root of the cross-products that the cluster means leave
    span: slice
    # For each latent mean: how [x, offset] follow it, and the span of its typical row.
    latent: list[tuple[LatentMean, Array, slice]]


class StackedStatistics:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._ids = clusters(model.rows, model.design.groupings[0])
        self._columns = np.zeros((0, len(self._ids.categories)))
        sizes = [len(encoded.main.scales) for encoded in model.encoded]
        places = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
        self._parts = {
            encoded.equation.name: self._part(encoded, place.copy())
            for encoded, place in zip(model.encoded, places, strict=True)
        }
        self._roots = np.repeat([np.sqrt(self._counts(own)) for own in model.encoded], sizes, 0)
        self._kinds = combinations(self._roots, self._roots.shape[1])
        self._kind_roots = self._roots[:, first_rows(self._kinds)]
        pooled, _, kinds = compressed(
            self._columns.T[:, None], self._kinds, np.ones(len(self._kinds))
        )
        self._pooled = np.ascontiguousarray(pooled[:, 0].T)
        self._pooled_kinds = kinds
        self._sizes = np.bincount(self._kinds) * 1.0

    def log_likelihood(self, values: Values) -> Numbers:
        to_residuals, loadings, factor = self._structure(values)
        read = reported_reader(self._model, values)
        total: Numbers = np.zeros(())
        noise: Numbers = np.zeros(())
        for part in self._parts.values():
            own = self._noise(part, values)
            coefficients = part.encoded.equation.main.coefficients(read)
            residuals = np.concatenate([-coefficients, np.eye(len(own))], axis=1) @ part.within
            count = np.array([len(part.encoded.weights) - len(self._kinds)], float)
            total = total + normal_log_density(own[..., None], residuals, count)
            noise = noise + part.place @ own @ part.place.T
        root = loadings @ factor
        scales = self._kind_roots[:, None] * self._kind_roots
        whiten = whitener((root @ root.T)[..., None] * scales + noise[..., None])
        white = np.einsum(
            "ijg,jg->ig", whiten[..., self._pooled_kinds], to_residuals @ self._pooled
        )
        constant = self._roots.size * np.log(2 * np.pi)
        return total + log_determinant(whiten) @ self._sizes - ((white**2).sum() + constant) / 2

    def effects(self, values: dict[str, Array], seed: int) -> dict[str, Array]:
        """Each block's, given these draws of the unknowns."""
        to_residuals, loadings, factor = self._structure(values)
        precision = sum(
            own.place @ np.linalg.inv(self._noise(own, values)) @ own.place.T
            for own in self._parts.values()
        )
        loadings = loadings @ factor
        weighed = loadings.mT @ precision
        count, size, _ = factor.shape
        order = np.argsort(self._kinds, kind="stable")
        ends = np.cumsum([0, *self._sizes], dtype=int)
        pulled = self._roots[:, order]
        columns = self._columns[:, order]
        groups = [part.encoded.main.groups[0] for part in self._parts.values()]
        found = {b.term.variable: np.empty((count, b.term.size, b.levels)) for b in groups}
        places = np.argsort(order)
        levels = [places[self._ids.categories.get_indexer(list(b.level_labels))] for b in groups]

        def fill(draws: slice) -> None:
            rng = np.random.default_rng([seed, draws.start])
            pairs = weighed[draws, :, None] * loadings[draws].mT[:, None]
            whiten = whitener(pairs @ self._kind_roots**2 + np.eye(size)[..., None])
            whiten = np.ascontiguousarray(whiten.transpose(3, 0, 1, 2))
            residuals = (to_residuals[draws].reshape(-1, len(columns)) @ columns).reshape(
                -1, *pulled.shape
            )
            residuals *= pulled
            values = rng.standard_normal(residuals.shape)
            # Clusters of one kind share their conditional covariance.
            for own, start, stop in zip(whiten, ends, ends[1:], strict=False):
                standard = (
                    own @ weighed[draws] @ residuals[..., start:stop] + values[..., start:stop]
                )
                values[..., start:stop] = factor[draws] @ own.mT @ standard
            for block, part, own in zip(groups, self._parts.values(), levels, strict=True):
                found[block.term.variable][draws] = values[:, part.place.argmax(0)].take(own, -1)

        list(threaded(fill, blocks(count, self._roots.size, 2**18)))
        return found

    def _structure(self, values: Values) -> tuple[Numbers, Numbers, Numbers]:
        """From columns to residuals; their loadings on the effects; and the effects' root."""
        read = reported_reader(self._model, values)
        picks = np.eye(len(self._columns))
        size = len(self._roots)
        to_residuals: Numbers = np.zeros(())
        loadings: Numbers = np.eye(size)

        def applied(name: str, sign: int, span: slice) -> Numbers:
            coefficients = self._parts[name].encoded.equation.main.coefficients(read)
            width = coefficients.shape[-1]
            return sign * coefficients @ picks[span][:width] + picks[span][width:]

        for name, part in self._parts.items():
            own = applied(name, -1, part.span)
            for mean, steps, span in part.latent:
                slopes = part.encoded.equation.main.coefficients(read) @ steps[:-1] + steps[-1]
                own = own - slopes @ applied(mean.equation, 1, span)
                loadings = loadings + part.place @ slopes @ self._parts[mean.equation].place.T
            to_residuals = to_residuals + part.place @ own
        places = {p.encoded.main.groups[0].term.variable: p.place for p in self._parts.values()}
        factor: Numbers = np.zeros(())
        for term in self._model.design.covariances:
            members = term.members if isinstance(term, Linked) else (term,)
            place = np.hstack([places[member.variable] for member in members])
            factor = factor + place @ term.factor(values) @ place.T
        return to_residuals, loadings, factor

    def _noise(self, part: _Part, values: Values) -> Numbers:
        parameters = family_parameters(self._model, part.encoded, values)
        sigma = parameters["sigma"]
        sigma = sigma if part.encoded.equation.family.is_vector else sigma[..., None]
        root = sigma[..., None] * parameters.get("rescor", 1.0)
        return root @ root.mT

    def _codes(self, encoded: EncodedEquation) -> Array:
        return self._ids.codes[encoded.equation.has_rows(self._model.rows)]

    def _counts(self, encoded: EncodedEquation) -> Array:
        return np.bincount(self._codes(encoded), minlength=self._columns.shape[1])

    def _part(self, encoded: EncodedEquation, place: Array) -> _Part:
        codes = self._codes(encoded)
        counts = self._counts(encoded)

        def added(columns: Array) -> slice:
            self._columns = np.vstack([self._columns, columns * np.sqrt(counts)])
            return slice(len(self._columns) - len(columns), len(self._columns))

        xy = np.vstack([encoded.main.matrices.x, encoded.normal_response()])
        means = group_sums(xy, codes, len(counts)) / np.maximum(counts, 1)
        within = np.ascontiguousarray(triangular_factor(xy - means[:, codes], encoded.weights).T)
        span = added(means)
        slopes: list[Slope] = []
        if self._model.design.latent_means:
            slopes = self._model.latent.slopes(encoded.equation, encoded.equation.main)
        latent = []
        first = first_rows(self._ids.codes)
        for mean in dict.fromkeys(slope.mean for slope in slopes):
            size = len(self._model.design.equation(mean.equation).main.outcomes)
            steps = np.zeros((len(encoded.main.matrices.x) + 1, size))
            for slope in (slope for slope in slopes if slope.mean == mean):
                steps[:, slope.dependence.component] = np.append(slope.steps.x, slope.steps.offset)
            own = self._model.latent.clusters[mean]
            typical = own.typical.take(own.codes[first])
            observed = np.zeros((size, len(first)))
            for each in mean.dependences:
                observed[each.component] = self._model.latent.observed(each)[
                    own.rows[own.codes[first]]
                ]
            latent.append((mean, steps, added(np.vstack([typical.x, typical.offset - observed]))))
        return _Part(encoded, place, within, span, latent)
