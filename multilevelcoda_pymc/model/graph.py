"""The PyMC model of a problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.family import Parameter, PriorSpec
from multilevelcoda_pymc.families.strata import distinct, log_constant, log_likelihood, strata
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.model.conditioning import ordered_blocks, uninformed
from multilevelcoda_pymc.model.default_priors import (
    coefficient_slots,
    correlation_slot,
    learned_scale_slots,
    parameter_slots,
    sd_slots,
)
from multilevelcoda_pymc.model.layout import Block, correlated_pairs
from multilevelcoda_pymc.model.ops import ConditionalEffects, MarginalLikelihood
from multilevelcoda_pymc.model.pooling import pooled_data
from multilevelcoda_pymc.model.predictor import linear_predictor
from multilevelcoda_pymc.model.problem import Problem
from multilevelcoda_pymc.model.unknowns import Unknown, Unknowns, data


@dataclass
class Graph:
    """A model, what the sampler moves in it, and the values to read from it."""

    model: pm.Model
    unknowns: list[Unknown] = field(default_factory=list)  # latent ones last
    outputs: dict[str, tuple[Any, tuple[int, ...]]] = field(default_factory=dict)  # with shapes
    offsets: dict[int, Any] = field(default_factory=dict)  # their gradient is the score in η
    predictors: dict[int, Any] = field(default_factory=dict)


def build_graph(problem: Problem, priors: Mapping[str, PriorSpec]) -> Graph:
    """Group effects are integrated out where that is exact, and otherwise standardised."""
    layout = problem.layout
    # Only a link that can leave the parameter's range needs PyMC's checks.
    with (
        building_graphs(),
        pm.Model(check_bounds=layout.link.name != layout.family.links[0]) as model,
    ):
        builder = _Builder(problem, Unknowns(priors), Graph(model))
        builder.build()
    builder.graph.unknowns = sorted(builder.unknowns.created, key=lambda u: u.is_latent)
    return builder.graph


@dataclass
class _Builder:
    problem: Problem
    unknowns: Unknowns
    graph: Graph

    def build(self) -> None:
        problem = self.problem
        for k, slot in enumerate(learned_scale_slots(self.unknowns.priors)):
            scale = self.unknowns.vector(f"learned_scale{k}", [slot], is_spread=True)
            self.unknowns.learned_scales[slot.name] = self._output(slot.name, scale, 1)[0]
        factors = {block.variable: self._factor(block) for block in problem.layout.blocks}
        effects = [self._effects(index, factors) for index in range(len(problem.predictors))]
        others = {p.name: self._parameter(p) for p in problem.layout.parameters}
        if problem.is_integrated:
            pm.Potential("likelihood", self._marginal(effects[0][0], others, factors))
        else:
            etas = {
                predictor.parameter: self._predictor(index, *effects[index])
                for index, predictor in enumerate(problem.layout.design.predictors)
            }
            pm.Potential("likelihood", self._pointwise(etas, others))

    def _output(self, name: str, value: Any, *shape: int) -> Any:
        self.graph.outputs[name] = (value, shape)
        return value

    def _factor(self, block: Block) -> Any:
        """The root of a block's covariance."""
        name, size = block.variable, block.size
        sd = self.unknowns.vector(f"{name}_sd", list(sd_slots(self.problem, block)), is_spread=True)
        if correlated_pairs(block.fitted_sets):
            slot = correlation_slot(self.problem, block)
            shape = self.unknowns.correlation_factor(f"{name}_cor", slot, block.fitted_sets)
        else:
            shape = data(f"{name}_identity", np.eye(size))
        return self._output(f"{name}_factor", sd[:, None] * shape, size, size)

    def _effects(self, index: int, factors: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The coefficients of x, (outcomes, columns), and each sampled grouping's effects."""
        problem, outcomes = self.problem, len(self.problem.predictors[index].scales)
        slots = list(coefficient_slots(problem, index))
        pieces = [pt.zeros(1)] if problem.layout.has_thresholds(index) else []
        pieces += [self.unknowns.vector(f"beta{index}", slots)] if slots else []
        earlier = [pt.concatenate(pieces)]
        self._output(
            f"beta{index}", earlier[0], outcomes, len(problem.predictors[index].free.labels)
        )
        dense, grouped = [_by_outcome(earlier[0], outcomes)], {}
        for block in ordered_blocks(problem, index):
            if problem.is_integrated and not block.columns:
                continue
            effects = self._sampled(block, factors[block.variable], pt.concatenate(earlier))
            earlier.append(effects)
            if block.columns:
                dense.append(_by_outcome(effects, outcomes))
            else:
                grouped[block.variable] = effects
        return pt.concatenate(dense, axis=1), grouped

    def _sampled(self, block: Block, factor: Any, earlier: Any) -> Any:
        """A block's effects, flat."""
        name, size = block.variable, block.size
        levels = self.problem.predictors[block.predictor].level_count(block)
        known = {
            key: data(f"{name}_{key}", x) for key, x in uninformed(self.problem, block).items()
        }
        rotation = known.pop("rotation", None)
        z = self.unknowns.latent(f"{name}_z", size * levels)
        effects, density, *_ = ConditionalEffects()(factor, z, earlier, *known.values())
        pm.Potential(f"{name}_density", density[0])
        if rotation is not None:
            effects = (effects.reshape((-1, rotation.shape[0])) @ rotation).ravel()
        reported = effects
        if block.grouping is not None and self.problem.layout.design.response.has_survey_weights:
            spreads = self.problem.predictors[block.predictor].spreads(block.grouping)
            reported = effects * data(f"{name}_spreads", np.tile(spreads, size))
        self._output(name, reported, size, levels)
        return effects

    def _parameter(self, parameter: Parameter) -> Any:
        problem, name = self.problem, parameter.name
        slots = list(parameter_slots(problem, parameter))
        size = len(parameter.labels(problem.layout.design.response)) if parameter.labels else 1
        if parameter.domain == "correlation":
            return self._output(
                name, self.unknowns.correlation_factor(name, slots[0], (0,) * size), size, size
            )
        if parameter.domain == "ordered":
            shares = np.bincount(problem.outcome.y[0].astype(int), minlength=size + 1) + 0.5
            value = self.unknowns.ordered(
                name, slots[0], problem.layout.link.forward(shares.cumsum()[:-1] / shares.sum())
            )
        elif parameter.domain == "simplex":
            value = self.unknowns.simplex(name, slots[0], size)
        else:
            value = self.unknowns.vector(name, slots)
        return self._output(name, value, size)

    def _marginal(self, coefficients: Any, others: dict[str, Any], factors: dict[str, Any]) -> Any:
        problem, main = self.problem, self.problem.predictors[0]
        y = problem.normal_response()
        shape = others["rescor"] if "rescor" in others else np.ones((1, 1))
        noise = self._output("noise", others["sigma"][:, None] * shape, len(y), len(y))
        grouping: tuple[Array, ...] = ()
        if main.clusters:
            factor = factors[problem.layout.group_blocks(0)[0].variable]
            grouping = main.fitted_z(0), main.clusters[0].codes, main.level_weights[0]
        else:
            factor = data("no_factor", np.zeros((len(y), len(y))))
        xy = np.vstack([main.fitted_columns(), y])
        pooled = pooled_data(xy, len(y), problem.outcome.weights, *grouping)
        known = [data(name, values) for name, values in pooled.items()]
        return MarginalLikelihood()(coefficients, noise, factor, *known)[0][0]

    def _predictor(self, index: int, coefficients: Any, grouped: dict[str, Any]) -> Any:
        own = self.problem.predictors[index]
        outcomes, groups = len(own.scales), []
        blocks = self.problem.layout.group_blocks(index)
        for position, (block, ids) in enumerate(zip(blocks, own.clusters, strict=True)):
            z = data(f"{block.variable}_columns", own.fitted_z(position), static=[0])
            effects = grouped[block.variable].reshape((outcomes, z.type.shape[0] or z.shape[0], -1))
            groups.append(
                (effects[..., data(f"{block.variable}_codes", ids.codes.astype(np.uint32))], z)
            )
        offset = data(f"offset{index}", np.tile(own.matrices.offset, (outcomes, 1)), static=[0])
        eta = linear_predictor(
            coefficients, data(f"x{index}", own.fitted_columns()), groups, offset
        )
        if blocks or own.matrices.x.shape[0] > len(own.free.to_reported):
            self.graph.offsets[index], self.graph.predictors[index] = offset, eta
        return eta

    def _pointwise(self, etas: dict[str, Any], others: dict[str, Any]) -> Any:
        problem, layout = self.problem, self.problem.layout
        family, response = layout.family, layout.design.response
        shaped = {
            p.name: (others[p.name] if p.labels else others[p.name][0])[..., None, None]
            for p in layout.parameters
        }
        pieces, total = strata(family, response, problem.outcome), 0
        for stratum in pieces:
            kind = stratum.kind
            rows = data(f"{kind}_rows", stratum.rows) if len(pieces) > 1 else slice(None)
            own = {name: eta[:, rows][:, None] for name, eta in etas.items()}
            p = family.values(layout.link, response, own, shaped)
            pools = bool(family.log_constant) and len(etas) == len(pieces) == 1
            terms = log_likelihood(family, kind, _known(kind, stratum.data), p, not pools)
            if response.weights:
                terms = terms * data(f"{kind}_weights", problem.outcome.weights[stratum.rows])
            total = total + terms.sum()
            if pools:
                values, counts = distinct(stratum, problem.outcome.weights)
                total = (
                    total
                    + (
                        log_constant(family, _known("distinct", values), p) * data("counts", counts)
                    ).sum()
                )
        return total


def _known(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {key: data(f"{prefix}_{key}", x, static=[x.ndim - 2]) for key, x in arrays.items()}


def _by_outcome(flat: Any, outcomes: int) -> Any:
    return flat[None] if outcomes == 1 else flat.reshape((outcomes, -1))
