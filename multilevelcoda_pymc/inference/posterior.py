"""The posterior as labelled variables, and back as the arrays that prediction uses."""

from collections.abc import Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.formula.design import labels_of
from multilevelcoda_pymc.model.layout import Block, Layout, correlated_pairs
from multilevelcoda_pymc.model.problem import Problem
from multilevelcoda_pymc.model.shrinkage import SLOPE_SCALE

SAMPLE = ("chain", "draw")


def posterior_dataset(problem: Problem, values: Mapping[str, Array], chains: int) -> xr.Dataset:
    """Label a graph's outputs, whose first axis runs over chains and draws."""
    layout, count = problem.layout, len(values["beta0"])
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(count // chains)}

    def add(name: str, draws: Array, **labels: Any) -> None:
        if draws.size:
            variables[name] = ((*SAMPLE, *labels), draws.reshape(chains, -1, *draws.shape[1:]))
            coords.update(
                {dim: np.array(list(names), dtype=object) for dim, names in labels.items()}
            )

    reported = [
        values[f"beta{k}"] @ data.free.to_reported.T for k, data in enumerate(problem.predictors)
    ]
    names = [name for k in range(len(reported)) for name in layout.coefficients(k)]
    shown = [b[..., layout.has_thresholds(k) :].reshape(count, -1) for k, b in enumerate(reported)]
    add("beta", np.hstack(shown), coefficient=names)
    if learned := [name for name in values if name.startswith(f"{SLOPE_SCALE}(")]:
        labels = {f"{SLOPE_SCALE}_of": [name[len(SLOPE_SCALE) + 1 : -1] for name in learned]}
        add(SLOPE_SCALE, np.hstack([values[name] for name in learned]), **labels)
    if blocks := layout.blocks:
        factors = [block.to_reported @ values[f"{block.variable}_factor"] for block in blocks]
        add(
            "sd",
            np.hstack([np.linalg.norm(f, axis=2) for f in factors]),
            sd_of=[x for b in blocks for x in b.labels],
        )
        cors = [correlations(f, block.sets) for f, block in zip(factors, blocks, strict=True)]
        add("cor", np.hstack(cors), cor_of=[x for b in blocks for x in b.pair_labels])
    for parameter in layout.parameters:
        name, draws = parameter.name, values[parameter.name]
        if parameter.domain == "correlation":
            draws = correlations(draws, (0,) * draws.shape[1])
        if parameter.domain == "ordered":
            draws = draws - reported[0][:, 0, :1]
        if parameter.labels:
            add(name, draws, **{f"{name}_of": layout.components(parameter)})
        else:
            add(name, draws[:, 0])
    if layout.family.derived:
        given = {
            p.name: values[p.name].T if p.labels else values[p.name][:, 0]
            for p in layout.parameters
        }
        parts = layout.family.components(layout.design.response)
        for name, draws in layout.family.derived(SimpleNamespace(**given)).items():
            add(name, draws.T, **({f"{name}_of": parts} if draws.ndim > 1 else {}))
    for block in blocks:
        if block.variable in values:
            effects = values[block.variable]
            reported_effects = effects if block.is_as_reported else block.to_reported @ effects
            add(block.variable, reported_effects, **effect_coords(problem, block))
    return xr.Dataset(variables, coords)


def effect_coords(problem: Problem, block: Block) -> dict[str, Any]:
    """The two labelled dimensions of a block's effects."""
    data = problem.predictors[block.predictor]
    levels = (
        [str(k + 1) for k in range(data.level_count(block))]
        if block.grouping is None
        else data.clusters[block.grouping].categories
    )
    return {
        f"{block.variable}_of": np.array(block.labels, dtype=object),
        f"{block.variable}_level": np.array(levels, dtype=object),
    }


class Draws:
    """Arrays with chains and draws folded into one axis."""

    def __init__(self, layout: Layout, dataset: xr.Dataset) -> None:
        self.layout, self.dataset = layout, dataset
        self.chains = dataset.sizes["chain"]
        self.count = self.chains * dataset.sizes["draw"]

    def flat(self, name: str, labels: list[str] | None = None) -> Array:
        """A variable, or the labelled components of it: (draws, …)."""
        variable = self.dataset[name]
        values = variable.to_numpy().reshape(self.count, *variable.shape[2:])
        return (
            values
            if labels is None
            else values[:, self.dataset.indexes[variable.dims[2]].get_indexer(labels)]
        )

    @cached_property
    def coefficients(self) -> list[Array]:
        """Per predictor, those of every column of x: (outcomes, draws, columns)."""
        found = []
        for index, predictor in enumerate(self.layout.design.predictors):
            fixed = np.zeros((self.count, len(predictor.outcomes), len(labels_of(predictor.terms))))
            if labels := self.layout.coefficients(index):
                shown = self.flat("beta", labels).reshape(*fixed.shape[:2], -1)
                fixed[..., self.layout.has_thresholds(index) :] = shown
            smooths = [
                self.flat(b.variable)
                for b in self.layout.blocks
                if b.predictor == index and b.columns
            ]
            found.append(
                np.ascontiguousarray(np.concatenate([fixed, *smooths], axis=2).transpose(1, 0, 2))
            )
        return found

    @cached_property
    def parameters(self) -> dict[str, Array]:
        """The family's other parameters: components first, then (draws, 1)."""
        found = {}
        for parameter in self.layout.parameters:
            values = self.flat(parameter.name)
            if parameter.domain == "correlation":
                values = _cholesky(values, (0,) * len(self.layout.design.response.labels))
            found[parameter.name] = np.ascontiguousarray(np.moveaxis(values, 0, -1)[..., None])
        return found

    def factor(self, block: Block) -> Array:
        """A root of a block's covariance: (draws, effects, effects)."""
        root = block.to_reported @ self.fitted_factor(block)
        return np.pad(root, ((0, 0), (0, 0), (0, len(block.effects) - block.size)))

    def fitted_factor(self, block: Block) -> Array:
        """The same for the effects as they were fitted: (draws, size, size)."""
        pairs = (
            self.flat("cor", block.pair_labels) if block.pair_labels else np.zeros((self.count, 0))
        )
        spreads = self.flat("sd", block.labels)[..., None]
        if block.is_as_reported:
            return spreads * _cholesky(pairs, block.sets)
        # Far from the origin the reported correlations are ±1 to many digits, so they are taken
        # back to the centre before they are factorised.
        covariance = spreads * _correlation_matrix(pairs, block.sets) * spreads.mT
        return _symmetric_root(block.to_fitted @ covariance @ block.to_fitted.T)

    def noise(self) -> Array:
        """The root of a normal model's residual covariance: (draws, outcomes, outcomes)."""
        sigma = self.flat("sigma").reshape(self.count, -1, 1)
        return (
            sigma * np.moveaxis(self.parameters["rescor"][..., 0], -1, 0)
            if "rescor" in self.parameters
            else sigma
        )

    def effects(self, block: Block, levels: Array) -> Array:
        """A block's effects at these level positions: (draws, effects, levels)."""
        return (
            self.dataset.variables[block.variable][..., levels]
            .to_numpy()
            .reshape(self.count, len(block.effects), -1)
        )

    def level_positions(self, block: Block, labels: Any) -> Array:
        """Where these levels are among the fitted ones; -1 for a new one."""
        return self.dataset.indexes[f"{block.variable}_level"].get_indexer(labels)


def correlations(factor: Array, sets: tuple[int, ...]) -> Array:
    """The free correlations of a covariance with this root: (draws, pairs)."""
    unit = factor / np.linalg.norm(factor, axis=2, keepdims=True)
    rows, columns = np.array(correlated_pairs(sets), dtype=int).reshape(-1, 2).T
    return (unit @ unit.transpose(0, 2, 1))[:, rows, columns]


def _correlation_matrix(pairs: Array, sets: tuple[int, ...]) -> Array:
    rows, columns = np.array(correlated_pairs(sets), dtype=int).reshape(-1, 2).T
    matrix = np.tile(np.eye(len(sets)), (len(pairs), 1, 1))
    matrix[:, rows, columns] = matrix[:, columns, rows] = pairs
    return matrix


def _cholesky(pairs: Array, sets: tuple[int, ...]) -> Array:
    # Rounding must not make it singular.
    return np.linalg.cholesky(_correlation_matrix(pairs * (1 - 1e-14), sets))


def _symmetric_root(covariance: Array) -> Array:
    spreads = np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)))[..., None] + 1e-150
    values, vectors = np.linalg.eigh(covariance / spreads / spreads.mT)
    if values.min() < -0.01:
        raise np.linalg.LinAlgError("The correlations contradict each other")
    return spreads * (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT
