"""The report's adjusted means, pivots and substitutions."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations

import numpy as np

from multilevelcoda_pymc.arrays import is_constant_within
from multilevelcoda_pymc.data.frames import cluster_ids, clusters
from multilevelcoda_pymc.data.frames import combinations as cells
from multilevelcoda_pymc.effects.marginal_means import marginal_means
from multilevelcoda_pymc.effects.mediation import mediation
from multilevelcoda_pymc.effects.movable import Movable, part_positions
from multilevelcoda_pymc.effects.pivots import pivot_coord
from multilevelcoda_pymc.effects.substitution import Substitution, substitution
from multilevelcoda_pymc.errors import Error, FeasibilityWarning, silenced
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.plots.style import MAX_PANELS
from multilevelcoda_pymc.prediction.differences import Comparable
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.grids import covariates, reference_grid
from multilevelcoda_pymc.prediction.hazards import has_hazard_ratios
from multilevelcoda_pymc.prediction.interval_text import UNSUPPORTED, UNSUPPORTED_NOTE
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.reporting.sections import Items, Labels, id_columns
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.tilts import Stratum

_MOST_PLOTTED_PARTS = 8
_MOST_TABULATED_PARTS = 20
_MOST_LEVELS = 12
_MOST_PAIRED_LEVELS = 4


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


def adjusted_means(surface: Surface, sets: list[tuple[str, ...]], labels: Labels) -> Items:
    for names in sets:
        if _has_hazards(surface) and surface.family.has_baseline:
            ratios: Comparable = marginal_means(surface, names, scale="link")
            for name, kind in zip(names, ("Hazard ratio", "Ratio of hazard ratios"), strict=False):
                ratios = _contrasts(surface, ratios, name, "ratio")
                ratios.quantity = f"{kind} by {name}"
                yield from _estimates(ratios, labels)
            continue
        means = marginal_means(surface, names)
        yield from _estimates(means, labels)
        changes = _contrasts(surface, means, names[0])
        yield from _estimates(changes, labels, with_plot=False)
        if len(names) > 1:
            gaps = _contrasts(surface, changes, names[1])
            gaps.quantity = (
                f"Difference in change: how the difference by {names[0]} differs by {names[1]}"
            )
            yield from _estimates(gaps, labels, with_plot=False)


def pivots(m: Fit, movables: list[Movable], labels: Labels) -> Items:
    for parts in movables:
        if parts.recipe:
            yield from _which(parts)
            yield from _estimates(
                pivot_coord(m, composition=parts.name or "ilr").readable(), labels
            )


def substitutions(surface: Surface, parts: Movable, delta: float, labels: Labels) -> Items:
    contrast = "hazard_ratio" if _has_hazards(surface) else "difference"
    # One effect instead of one per category.
    scale = "link" if surface.family.outcome == "ordinal" else "response"
    is_plotted = len(parts.parts) <= _MOST_PLOTTED_PARTS
    chosen = chosen_parts(surface, parts)
    if chosen:
        yield f"Moves are shown among the {len(chosen)} parts with the strongest pivots."
    with silenced(FeasibilityWarning):  # The table and plots show it.
        result = substitution(
            surface,
            delta * np.arange(16) / 5 if is_plotted else delta,
            scale=scale,
            composition=parts.name or "ilr",
            contrast=contrast,
            parts=chosen,
        )
    yield from move_table(result, parts, delta, labels)
    if (
        is_plotted
        and len(result.keys.drop(columns=["from_part", "to_part", "delta"]).drop_duplicates())
        <= MAX_PANELS
    ):
        yield from (result.plot(part, labels=labels) for part in parts.parts)


def chosen_parts(surface: Surface, parts: Movable) -> list[str]:
    """Those to show moves among; none, if there is room for all."""
    if len(parts.parts) <= _MOST_TABULATED_PARTS or not parts.recipe:
        return []
    strongest = pivot_coord(surface, composition=parts.name or "ilr").ranked(_MOST_PLOTTED_PARTS)
    return list(strongest.keys["part"].unique())


def default_delta(surface: Surface, parts: Movable) -> float:
    """Ten minutes' share of a day; among many parts, half of the smallest that is shown."""
    delta = parts.total / 144
    if chosen := chosen_parts(surface, parts):
        usual = parts.amounts(reference_grid(surface, False))[0]
        delta = min(delta, usual[part_positions(parts.parts, chosen)].min() / 2)
    return float(f"{delta:.1g}")


def move_table(result: Substitution, parts: Movable, delta: float, labels: Labels) -> Items:
    yield from _which(parts)
    table = result.table(delta, labels=labels)
    caption = (
        f"{result.quantity} when {delta:g} (of {parts.total:g}) moves from the column's part to "
        f"the row's part. A star marks a 95% interval that excludes {result.null:g}."
    )
    if any(UNSUPPORTED in cell for cell in table.to_numpy().ravel()):
        caption += f" {UNSUPPORTED}: {UNSUPPORTED_NOTE}."
    yield caption
    yield table


def mediated(m: Fit, exposure: str | Mapping[str, float], labels: Labels) -> Items:
    found = mediation(m, exposure)
    yield (
        f"The effects of {exposure}, directly and through the other outcomes. They are causal only "
        "if nothing unmodelled confounds exposure, mediators and outcome."
    )
    yield from _estimates(found, labels)
    with suppress(Error):  # Only some mediations can be split.
        yield from _estimates(found.by_part(), labels)


def described(surface: Surface, has_means: bool, has_moves: bool) -> list[str]:
    """How these results were computed, for the methods paragraph."""
    weighted = "weighted " if surface.response.weights else ""
    sentences = []
    if has_means and not surface.family.has_baseline:
        sentence = f"Adjusted means are {weighted}averages over the fitted rows"
        if surface.groupings or surface.idvars:
            sentence += ", with each cluster counting once"
        if surface.groupings:
            sentence += ", and over the population of groups"
        sentences.append(f"{sentence}.")
    if has_moves:
        names = set(covariates(surface))
        settings = {
            "group effects at zero": surface.groupings,
            "numeric covariates at their means": names - surface.factors,
            "factors averaged with their frequencies": names & surface.factors,
        }
        held = [phrase for phrase, applies in settings.items() if applies]
        sentences.append(
            f"Substitution effects were evaluated at the {weighted}mean composition"
            + (f", with {' and '.join(held)}." if held else ".")
        )
    return sentences


def _which(parts: Movable) -> Items:
    if parts.base:
        yield "These moves take place between the baseline and a later wave."
    elif parts.recipe and parts.recipe.lag_means:
        yield "These moves take place on the day before."
    elif parts.name:
        yield f"These moves are in the composition {parts.name}."


def _has_hazards(surface: Surface) -> bool:
    response = surface.response
    return has_hazard_ratios(surface) and (response.is_censored or surface.family.has_baseline)


def _contrasts(
    surface: Surface, means: Comparable, name: str, kind: str = "difference"
) -> Comparable:
    """From the first value; or all pairs of a few levels, whose first may be no baseline."""
    values = means.keys[name]
    has_few_levels = name in surface.factors and values.nunique() <= _MOST_PAIRED_LEVELS
    return means.contrasts(name, None if has_few_levels else values.iloc[0], kind)


def _estimates(result: Estimates, labels: Labels, with_plot: bool = True) -> Items:
    yield f"{result.quantity}."
    yield result.table().set_axis(["estimate"], axis=1)
    if with_plot and len(getattr(result, "components", ())) <= MAX_PANELS:
        yield result.plot(labels=labels)
