"""The report's pivots, substitutions and mediation."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.effects.contrasts import link_name
from multilevelcoda_pymc.effects.mediation import mediation
from multilevelcoda_pymc.effects.movable import Movable
from multilevelcoda_pymc.effects.pivots import pivot_coord
from multilevelcoda_pymc.effects.substitution import MOVE, Substitution, substitution
from multilevelcoda_pymc.errors import Error, FeasibilityWarning, silenced
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.io.rounding import p_value
from multilevelcoda_pymc.labels import Labels
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.grids import covariates, reference_grid
from multilevelcoda_pymc.prediction.hazards import has_hazard_ratios
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.questions.joint_test import joint_test
from multilevelcoda_pymc.reporting.findings import (
    Subject,
    by_clarity,
    clearest_move,
    move_sentence,
)
from multilevelcoda_pymc.reporting.items import Exhibit, Finding, Items, Wording

CURVE_STEPS = np.arange(16) / 5  # in deltas
_MOST_PLOTTED_PARTS = 8
_MOST_TABULATED_PARTS = 12
_MOST_FOREST_ROWS = 120


@dataclass(frozen=True)
class Moves:
    """What is shown of one composition."""

    parts: Movable
    delta: float
    among: list[str]  # none, if there is room for all the parts
    pair: tuple[str, str]  # the giver and receiver that the findings tell of
    is_chosen: bool  # by the user, and not by the results
    unit: str

    @classmethod
    def of(
        cls,
        surface: Surface,
        parts: Movable,
        delta: float | None,
        pair: tuple[str, str] | None,
        wording: Wording,
    ) -> "Moves":
        usual = pd.Series(parts.amounts(reference_grid(surface, False)).mean(0), parts.parts)
        pair = pair if pair and set(pair) <= set(parts.parts) else None
        among = []
        if len(parts.parts) > _MOST_TABULATED_PARTS and parts.recipe:
            pivots = pivot_coord(surface, composition=parts.name or "ilr")
            among = list(
                dict.fromkeys([*(pair or ()), *pivots.ranked(_MOST_PLOTTED_PARTS).keys["part"]])
            )
        # Ten minutes' share of a day; among many parts, half of the smallest that is shown.
        delta = delta or float(f"{min([parts.total / 144, *usual[among] / 2]):.1g}")
        unit = next((wording.units[x] for x in parts.parts if x in wording.units), "")
        moves = cls(parts, delta, among, pair or ("", ""), pair is not None, unit)
        return moves if pair else replace(moves, pair=clearest_move(moves.effects(surface), usual))

    def effects(
        self, surface: Surface, steps: ArrayLike = 1, time: float | None = None
    ) -> Substitution:
        with silenced(FeasibilityWarning):  # Tables and plots show it.
            result = substitution(
                surface,
                self.delta * np.asarray(steps),
                # One effect instead of one per category.
                scale="link" if surface.family.outcome == "ordinal" else "response",
                composition=self.parts.name or "ilr",
                contrast="hazard_ratio" if has_hazards(surface) and not time else "difference",
                time=time,
                parts=self.among,
            )
        return replace(result, unit=self.unit)

    def sentences(
        self,
        surface: Surface,
        result: Substitution,
        subject: Callable[[str], Subject],
        names: Labels,
    ) -> list[str]:
        """One for each level; of several parts or categories, about the clearest."""
        own = result.select(from_part=self.pair[0], to_part=self.pair[1])
        summary = own.summary()
        if "outcome" in summary and len(clear := by_clarity(own)):
            summary = summary[summary["outcome"] == clear["outcome"].iloc[0]]
        return [
            move_sentence(result, row, surface.idvars, subject(row.get("outcome", "")), names)
            for _, row in summary.iterrows()
        ]


def pivots(m: Fit, every: list[Moves], wording: Wording) -> Items:
    for parts in (own.parts for own in every if own.parts.recipe):
        result = pivot_coord(m, composition=parts.name or "ilr").readable()
        yield f"A pivot coefficient sets one part against all the others. {_which(parts)}".strip()
        yield from estimates(result, wording)


def substitutions(m: Fit, surface: Surface, moves: Moves, wording: Wording) -> Items:
    parts = moves.parts
    result = moves.effects(surface)
    names = wording.names

    def subject(component: str) -> Subject:
        if has_hazards(surface):
            event = surface.response.cause or surface.response.event
            return Subject(f"the hazard of {names(event) if event else 'the event'}")
        if surface.family.outcome == "ordinal":
            return Subject(names(link_name(surface)))
        return Subject.of(surface, component, wording)

    sentences = moves.sentences(surface, result, subject, names)
    told = [_which(parts), *sentences, *_whole(m, moves, result)]
    yield Finding(" ".join(filter(None, told)))
    if context := _which(parts):
        yield context
    if moves.among:
        yield f"Moves are shown among the {len(moves.among)} parts with the strongest pivots."
    yield Exhibit.of(result.table())
    strips = len(result.keys.drop(columns=list(MOVE)).drop_duplicates())
    if strips <= _MOST_PLOTTED_PARTS and len(result.parts) > 2:
        caption = f"{result.quantity} for every move of {result.amount(moves.delta)}"
        yield Exhibit(caption, result.plot(kind="heatmap", labels=wording.labels))
    if strips <= _MOST_PLOTTED_PARTS:
        receiver = moves.pair[1]
        is_small = strips * (len(result.parts) - 1) <= _MOST_PLOTTED_PARTS
        curves = replace(moves, among=moves.among if is_small else list(moves.pair))
        figure = curves.effects(surface, CURVE_STEPS).plot(
            receiver, kind="curves", labels=wording.labels
        )
        yield Exhibit(f"{result.quantity} with more {receiver}, by the amount moved", figure)


def _whole(m: Fit, moves: Moves, result: Substitution) -> Iterator[str]:
    """One pair was picked from many, so say what holds for them all."""
    pairs = len(result.parts) * (len(result.parts) - 1) // 2
    if pairs > 1 and not moves.is_chosen:
        yield f"This pair was picked as the clearest of {pairs}, so it may look too strong."
    tests = []
    recipe = moves.parts.recipe
    for level in moves.parts.levels if recipe and pairs > 1 else ():
        with suppress(Error):  # Not every model has such a term.
            assert recipe is not None
            p = p_value(joint_test(m, recipe.keyword(level)).extra["p"].item())
            place = "" if level == "aggregate" else f" {level.replace('_', ' ')}"
            tests.append(f"p {'< ' + p[1:] if p[0] == '<' else '= ' + p}{place}")
    if tests:
        yield f"A joint test of the whole composition gives {' and '.join(tests)}."


def mediated(m: Fit, exposure: str | Mapping[str, float], wording: Wording) -> Items:
    found = mediation(m, exposure)
    summary = found.summary()
    names = wording.names
    for _, row in summary[summary["effect"] == "indirect"][:3].iterrows():
        place = "".join(f", {names(row[key])}" for key in found.keys if key != "effect")
        outcome = found.quantity.removeprefix("Difference in ")
        subject = Subject(names(outcome), wording.units.get(outcome, ""))
        yield Finding(
            f"Through the mediators of {names(exposure)}{place}, {subject.was(row, found.null)}."
        )
    yield (
        f"The effects of {exposure}, directly and through the other outcomes. They are causal only "
        "if nothing unmodelled confounds exposure, mediators and outcome."
    )
    yield from estimates(found, wording)
    with suppress(Error):  # Only some mediations can be split.
        yield from estimates(found.by_part(), wording)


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


def _which(parts: Movable) -> str:
    if parts.base:
        return "These moves take place between the baseline and a later wave."
    if parts.recipe and parts.recipe.lag_means:
        return "These moves take place on the day before."
    return (
        f"These moves are in the composition {parts.name}." if parts.name and parts.recipe else ""
    )


def has_hazards(surface: Surface) -> bool:
    response = surface.response
    return has_hazard_ratios(surface) and (response.is_censored or surface.family.has_baseline)


def estimates(
    result: Estimates, wording: Wording, detail: str = "", with_plot: bool = True
) -> Items:
    """A table, and a figure if there is more than one estimate."""
    caption = result.quantity + detail
    yield Exhibit(caption, result.table().set_axis(["Estimate"], axis=1))
    if with_plot and 1 < len(result.keys) <= _MOST_FOREST_ROWS:
        yield Exhibit(caption, result.plot(labels=wording.labels))
