"""Every place that takes a prior, with its default.

A slope's scale is 2.5 outcome SDs over the column's SD given the other columns. No least-squares
slope can exceed one such unit, so the default never fights the data, whatever the units. Under
other likelihoods a few outlying rows could own that SD, so it is also taken over typical rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.family import Parameter, PriorSpec, half_t, prior
from multilevelcoda_pymc.formula.bind import keywords
from multilevelcoda_pymc.formula.design import Design, Term, labels_of
from multilevelcoda_pymc.formula.encodings import Indicators
from multilevelcoda_pymc.formula.identification import constrained
from multilevelcoda_pymc.formula.origins import block_codes
from multilevelcoda_pymc.model.layout import Block, correlated_pairs, qualified
from multilevelcoda_pymc.model.problem import Problem
from multilevelcoda_pymc.model.shrinkage import SLOPE_SCALE, events, shared_scales

_WIDTH = 2.5
_JOINT_SPREAD = 0.6  # in s: what the slopes of one learned scale are expected to add to η together
_RAREST_SPREAD = 0.25  # Off the identity scale, a rare category must not get a near-flat prior.


@dataclass(frozen=True)
class Slot:
    """One prior. `aliases` are the wider names that also set it, narrowest first."""

    name: str
    aliases: tuple[str, ...]
    domain: str
    default: Any
    typical: float  # a starting value
    scale: float = 1.0  # how far from it a real value might plausibly lie
    precision: float = 0.0  # roughly, what the data give a coefficient


def all_slots(problem: Problem) -> Iterator[Slot]:
    for index in range(len(problem.predictors)):
        yield from coefficient_slots(problem, index)
    for block in problem.layout.blocks:
        yield from sd_slots(problem, block)
        if correlated_pairs(block.fitted_sets):
            yield correlation_slot(problem, block)
    for parameter in problem.layout.parameters:
        yield from parameter_slots(problem, parameter)


def coefficient_slots(problem: Problem, index: int) -> Iterator[Slot]:
    """One per free column, outcome by outcome."""
    layout, data = problem.layout, problem.predictors[index]
    predictor, free = layout.design.predictors[index], data.free
    plain = [label for term in predictor.terms for label in term.labels]
    names = dict(zip(plain, layout.column_labels(predictor), strict=True))
    words = keywords(layout.design.compositions)
    units = np.max([_pooled(1 / own, free.terms, layout.design) for own in free.spreads], axis=0)
    codes = block_codes(free.terms, layout.design)
    alone = np.bincount(codes)[codes] == 1
    learned = [""] * len(units) if index else shared_scales(problem)
    information = events(problem) / 2 if any(learned) else 0.0
    for outcome, scale in zip(predictor.outcomes, data.scales, strict=True):
        for k, (term, label, unit) in enumerate(zip(free.terms, free.labels, units, strict=True)):
            if not term.factors and layout.has_thresholds(index):
                continue
            label = names.get(label, label) if term.factors else label
            if (index or layout.link.name != "identity") and _is_categorical(term):
                unit = min(unit, 1 / _RAREST_SPREAD)
            center, width = (0.0 if term.factors else scale.center), scale.spread * unit
            if not predictor.has_intercept:  # The slopes must then carry the outcome's level too.
                width = np.hypot(scale.spread, scale.center) * unit
            wider = [label] if label.startswith("`") and label != term.name else [label, term.name]
            if len(term.factors) == 2:
                wider.append(":".join(reversed(term.name.split(":"))))
            wider += [word for word, columns in words.items() if label in columns]
            aliases = [qualified(outcome, name) for name in wider]
            if index == 0:
                aliases += [*wider, *(["common"] if term.factors else [])]
            default = prior("Normal", mu=center, sigma=_WIDTH * width)
            if learned[k] and alone[k]:  # Heavy tails let one strong covariate stand out.
                default = prior("StudentT", nu=3, mu=0, sigma=_WIDTH * width)
            default = replace(default, scaled_by=learned[k])
            precision = information / width**2
            yield Slot(aliases[0], tuple(aliases[1:]), "real", default, center, width, precision)


def learned_scale_slots(priors: Mapping[str, PriorSpec]) -> Iterator[Slot]:
    """One for each scale that these priors share."""
    names = [spec.scaled_by for spec in priors.values() if spec.scaled_by]
    for name in dict.fromkeys(names):
        size = _JOINT_SPREAD / (_WIDTH * np.sqrt(names.count(name)))
        default = prior("HalfStudentT", nu=3, sigma=size)
        yield Slot(name, (SLOPE_SCALE,), "positive", default, size / 3)


def sd_slots(problem: Problem, block: Block) -> Iterator[Slot]:
    design, data = problem.layout.design, problem.predictors[block.predictor]
    predictor = design.predictors[block.predictor]
    if block.columns:
        names = effects = [block.name]
        units = np.array([1 / np.sqrt(data.matrices.x[block.columns].var(1).sum())])
    else:
        position = block.grouping or 0
        grouping = predictor.groupings[position]
        _, terms, labels = constrained(grouping.terms, grouping.has_intercept)
        if not grouping.to_reported:
            terms = [term for term in grouping.terms for _ in term.labels]
            labels = labels_of(grouping.terms)
        sizes = [
            _size(z, data.typical, not _is_categorical(term))
            for z, term in zip(data.free_z(position), terms, strict=True)
        ]
        names = [f"{term.name}|{block.name}" for term in terms]
        effects = [f"{label}|{block.name}" for label in labels]
        units = 1 / _pooled(np.array(sizes), terms, design)
    for outcome, scale in zip(predictor.outcomes, data.scales, strict=True):
        for effect, name, unit in zip(effects, names, units, strict=True):
            label = qualified(outcome, effect)
            wider = [label, qualified(outcome, name), *([name] if block.predictor == 0 else [])]
            aliases = [f"sd({text})" for text in wider[1:]]
            if not block.columns:
                aliases += [text.replace("Intercept|", "1|") for text in wider]
                aliases += [f"sd({block.name})", "group_specific"]
            size = scale.spread * unit
            yield Slot(f"sd({label})", (*aliases, "sd"), "positive", half_t(size), size / 3)


def correlation_slot(problem: Problem, block: Block) -> Slot:
    parameter = problem.layout.design.predictors[block.predictor].parameter
    name = qualified(parameter if block.predictor else "", block.name)
    return Slot(f"cor({name})", ("cor",), "correlation", prior("LKJCorr", eta=1), 0.0)


def parameter_slots(problem: Problem, parameter: Parameter) -> Iterator[Slot]:
    """One per component, or one in all where the components are constrained together."""
    name, scales = parameter.name, problem.predictors[0].scales
    separate = parameter.domain in ("positive", "unit", "real")
    labels = problem.layout.components(parameter) if separate else []
    for k, label in enumerate([f"{name}({label})" for label in labels] or [name]):
        scale = scales[min(k, len(scales) - 1)]
        yield Slot(
            label, (name,), parameter.domain, parameter.prior(scale), parameter.typical(scale)
        )


def _size(column: Array, weights: Array, centred: bool) -> float:
    deviations = column - np.average(column, weights=weights) if centred else column
    spread, size = (np.sqrt(np.average(x**2, weights=weights)) for x in (deviations, column))
    return float(spread if spread > 1e-12 * size else size or 1.0)


def _is_categorical(term: Term) -> bool:
    return all(isinstance(factor, Indicators) for factor in term.factors)


def _pooled(units: Array, terms: Sequence[Term], design: Design) -> Array:
    """The root mean square over each term, taking a level's coordinates as one term."""
    codes = block_codes(terms, design)
    return np.sqrt(np.bincount(codes, units**2) / np.bincount(codes))[codes]
