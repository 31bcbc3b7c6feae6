"""The report's adjusted means, and their contrasts."""

import re
from dataclasses import replace
from itertools import combinations, product

from multilevelcoda_pymc.arrays import is_constant_within
from multilevelcoda_pymc.data.frames import cluster_ids, clusters
from multilevelcoda_pymc.data.frames import combinations as cells
from multilevelcoda_pymc.effects.marginal_means import MarginalMeans, marginal_means
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.ratios import TIME_RATIO
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.grids import covariates
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.reporting.findings import (
    Subject,
    by_clarity,
    level_text,
)
from multilevelcoda_pymc.reporting.items import Finding, Items, Wording
from multilevelcoda_pymc.reporting.results import estimates, has_hazards
from multilevelcoda_pymc.reporting.sections import id_columns
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.tilts import Stratum

_MOST_LEVELS = 12
_MOST_PAIRED_LEVELS = 4
_MOST_TOLD = 6  # sentences
_REFERENCE = re.compile(r"(?i)pre|baseline|before|control|placebo|usual( care)?|wait-?list")


def adjusted_sets(m: Fit, surface: Surface, has_moves: bool) -> list[tuple[str, ...]]:
    """The covariates to show means by: pairs that interact, and any others one at a time."""
    first = m.equation.term(FirstRows)
    names = [
        name
        for name in covariates(surface)
        if name not in id_columns(m)
        and name not in m.design.latent_columns
        and not (first and name == first.column)
        and (name not in surface.factors or surface.data[name].nunique() <= _MOST_LEVELS)
    ]
    terms = [term.variables for p in m.design.predictors for term in p.products]
    names = [name for name in names if any(name in own for own in terms)]  # Not offsets.
    strata = (f for p in m.equation.main.products for f in p.factors if isinstance(f, Stratum))
    stratifying = {name.text for factor in strata for name in factor.inputs[0].names()}
    names = [name for name in names if name not in stratifying]
    ids = cluster_ids(m.data, surface.idvars, surface.groupings)

    def is_fixed_per_cluster(name: str) -> bool:
        codes = cells([m.data[name]], len(m.data))
        return bool(ids) and is_constant_within(codes, clusters(m.data, ids).codes)

    pairs = [
        tuple(sorted(pair, key=is_fixed_per_cluster))  # What changes within a cluster is first.
        for pair in combinations(names, 2)
        if any(set(pair) <= own for own in terms)
    ]
    if has_moves and not surface.response.composition:
        return pairs
    return [*pairs, *((name,) for name in names if not any(name in pair for pair in pairs))]


def arm(m: Fit, surface: Surface) -> str | None:
    """The groups whose changes the model compares, if it does."""
    second = (names[1] for names in adjusted_sets(m, surface, True) if names[1:])
    return next((name for name in second if m.data[name].nunique() <= _MOST_PAIRED_LEVELS), None)


def ratio_name(surface: Surface) -> str:
    """What compares times to an event, whose means would lie beyond the follow-up."""
    if not has_hazards(surface):
        return ""
    return "Hazard ratio" if surface.family.has_baseline else TIME_RATIO


def adjusted_means(surface: Surface, sets: list[tuple[str, ...]], wording: Wording) -> Items:
    ratio = ratio_name(surface)
    # Where covariates interact, as arm and wave do, the others are there for adjustment.
    told = [names for names in sets if len(names) == len(sets[0])][:_MOST_TOLD]
    for names in sets:
        means = marginal_means(surface, names, scale="link" if ratio else "response")
        if names in told:
            yield from _told(surface, means, names, _MOST_TOLD // len(told), wording)
        if ratio:
            ratios: Estimates = means
            for name, kind in zip(names, (ratio, f"Ratio of {ratio.lower()}s"), strict=False):
                ratios = _contrasts(surface, ratios, name, "ratio")
                ratios.quantity = f"{kind} by {name}"
                yield from estimates(ratios, wording)
            continue
        yield from estimates(means, wording, f" by {' and '.join(names)}, adjusted")
        changes = _contrasts(surface, means, names[0])
        yield from estimates(changes, wording, with_plot=False)
        if len(names) > 1:
            gaps = _contrasts(surface, changes, names[1])
            gaps.quantity = "Difference in change"
            yield from estimates(
                gaps, wording, f": how the difference by {names[0]} differs by {names[1]}"
            )


def _told(
    surface: Surface, means: MarginalMeans, by: tuple[str, ...], most: int, wording: Wording
) -> Items:
    """Each value against the first; or with two covariates, how that differs by the second."""
    ratio = ratio_name(surface)
    names = wording.names
    for pairs in product(*(_pairs(surface, means, name) for name in by)):
        found: Estimates = means
        for name, (first, other) in zip(by, pairs, strict=True):
            found = found.select(**{name: [first, other]})
            found = found.contrasts(name, first, "ratio" if ratio else "difference")
        (start, end), *arms = ([level_text(x, names) for x in pair] for pair in pairs)
        opening = f"At {end} against {start} of {names(by[0])}"
        for control, treated in arms:
            opening = f"From {start} to {end} ({names(by[0])}), "
            opening += f"in {treated} against {control} ({names(by[1])})"
        clauses = []
        for _, row in by_clarity(found)[:most].sort_index().iterrows():
            subject = Subject.of(surface, row.get(means.component_name, ""), wording)
            if ratio:
                subject = Subject("the mean time" if ratio == TIME_RATIO else "the hazard")
            change = replace(subject, name=f"the change in {subject.name}") if arms else subject
            clauses.append(change.was(row, found.null))
        others = f" Of {len(found.keys)} estimates, that is what was clearest."
        yield Finding(f"{opening}, {'; '.join(clauses)}.{others * (len(found.keys) > most)}")


def _pairs(surface: Surface, means: Estimates, name: str) -> list[tuple[object, object]]:
    """Each level with the one that it is compared with; or a number's two ends."""
    values = means.keys[name].unique().tolist()
    if name not in surface.factors:
        return [(values[0], values[-1])]
    first = _reference(values)
    return [(first, value) for value in values if value != first]


def _reference(values: list[object]) -> object:
    """The first, unless another is named as a baseline or a control, as "pre" is beside "post"."""
    return next((x for x in values if _REFERENCE.fullmatch(str(x))), values[0])


def _contrasts(
    surface: Surface, means: Estimates, name: str, kind: str = "difference"
) -> Estimates:
    """From the first value; or all pairs of a few levels, whose first may be no baseline."""
    values = means.keys[name].unique().tolist()
    first = _reference(values)
    has_few_levels = name in surface.factors and len(values) <= _MOST_PAIRED_LEVELS
    return means.contrasts(name, None if has_few_levels and first == values[0] else first, kind)
