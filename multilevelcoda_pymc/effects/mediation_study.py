"""Setting up a mediation, and averaging its outcomes over the rows and the population."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.frames import cluster_ids
from multilevelcoda_pymc.data.occasions import series_codes
from multilevelcoda_pymc.effects.contrasts import comparison
from multilevelcoda_pymc.effects.exposures import Exposure, changes, level_columns, moves
from multilevelcoda_pymc.effects.pathways import (
    DRAWN,
    SHIFTED,
    Columns,
    Pathways,
    Population,
    Stage,
)
from multilevelcoda_pymc.effects.treatments import treated
from multilevelcoda_pymc.errors import Error, FeasibilityWarning, listing, warn
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.structure import confounding
from multilevelcoda_pymc.model.causes import (
    all_ids,
    between_columns,
    causal_order,
    causes,
    confounded_pairs,
    descendants,
    outcome_columns,
)
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.prediction.estimates import Estimates, crossed
from multilevelcoda_pymc.prediction.grids import Grid
from multilevelcoda_pymc.prediction.measures import measure_of
from multilevelcoda_pymc.prediction.surface import surface_of
from multilevelcoda_pymc.terms.factors import Indicators

_NODES = 4000  # rows times passes, at least, where group effects matter
_DRAWN = 16_000  # and where a mediator is drawn

# The mediators' columns without and with the exposure, to some more sets of them.
type _Blends = Callable[[Columns, Columns], Iterator[Columns]]


class MediationStudy:
    def __init__(
        self,
        m: Fit,
        exposure: str | Mapping[str, float],
        outcome: str | None,
        scale: str,
        composition: str | None,
    ) -> None:
        design = m.model.design
        last = m.outcome(_last_outcome(design) if outcome is None else outcome)
        parents = causes(design)
        order = causal_order(design)
        earlier = [own for own in order if last.equation.name in descendants(parents, [own.name])]
        stages = [Stage(own, surface_of(m.outcome(own.name))) for own in earlier]
        self.target = stages[-1]
        self._ids = cluster_ids(last.data, design.idvars, design.groupings)
        rows = last.reference_rows
        rows = rows[np.all([own.has_rows(rows) for own in earlier], axis=0)]
        self._observed = columns_of(rows)
        self._clusters = series_codes(rows, self._ids)
        self._weights = 1 / np.bincount(self._clusters)[self._clusters]
        self._has_levels = _has_levels(design, stages, self._ids)
        self.exposures = self._exposures(m, stages, rows, exposure, composition)
        moved = {name for own in self.exposures for name in own.after}
        held = {
            e.name: outcome_columns(e.response, design.compositions, all_ids(design))
            for e in earlier
        }
        self._mediators = _mediators(design, stages, moved, held)
        self._scale = scale
        self._measure = measure_of(self.target.surface, scale)
        if self._measure.rivals:
            raise Error('Mediation follows one cause\'s hazard. Pass scale="link".')
        self.quantity = comparison(self.target.surface, scale, "difference").quantity
        self._varying = moved.union(*(held[own.equation.name] for own in self._mediators))
        self._pathways = Pathways(rows, self._observed, self._ids)
        self._mediators = treated(
            self._mediators,
            self.target,
            self._pathways,
            held,
            self._varying,
            self._measure.is_linear,
        )

    def keys(self, last: Mapping[str, tuple[str, ...]]) -> pd.DataFrame:
        labels = pd.DataFrame([own.labels for own in self.exposures])
        return crossed(
            labels, {"outcome": self._measure.components if self._has_components else ()}, last
        )

    @property
    def _has_components(self) -> bool:
        return len(self._measure.components) > 1

    def outcomes(self, exposure: Exposure, blends: _Blends) -> Array:
        """Y(0, M(0)), Y(1, M(0)), then Y(1, ·) for each blend: (sets, components, draws)."""
        weights = self._weights * exposure.possible
        if not weights.all():
            share = weights.sum() / self._weights.sum()
            if not share:
                raise Error("Nobody has enough of a part to make this move. Make it smaller.")
            warn(
                f"Only {share:.1%} can make this move, and the effects are theirs.",
                FeasibilityWarning,
            )
        weights = weights / weights.sum()
        stages = [*self._mediators, self.target]
        # Cluster means of a mediator need effects that the cluster's rows share.
        is_shared = self._has_levels and exposure.depth < len(self._ids)
        units = self._clusters if is_shared else np.arange(len(weights))
        populations = [
            Population(stages, weights, units, number) for number in self._passes(len(weights))
        ]

        def work(draws: slice) -> Array:
            *mediators, target = (stage.for_draws(draws) for stage in stages)
            measure = measure_of(target.surface, self._scale).on(self._observed)
            found = []
            for population in populations:
                without, exposed = (
                    self._pathways.mediators(
                        mediators, own, exposure.depth, population, draws.start
                    )
                    for own in (exposure.before, exposure.after)
                )
                after = (exposure.after | own for own in (without, *blends(without, exposed)))
                found.append(
                    [
                        measure.compute(population.etas(target, self._observed | own)) @ weights
                        for own in (exposure.before | without, *after)
                    ]
                )
            return np.mean(found, axis=0)

        spans = blocks(self.target.surface.count, len(weights), 2**16)
        return np.concatenate(list(threaded(work, spans)), axis=2)

    def by_part(self) -> Estimates:
        recipe = self._mediators[0].equation.response.composition
        if recipe is None or self._mediators[1:]:
            raise Error("by_part needs a composition as the only mediator.")
        if not self._measure.is_linear:
            raise Error('The parts add up only on a linear scale. Pass mediation scale="link".')

        def blends(without: Columns, exposed: Columns) -> Iterator[Columns]:
            for direction, to_log in zip(recipe.contrasts, recipe.to_logs, strict=True):
                blend: Columns = {}
                for names in (own for own in recipe.keywords().values() if own[0] in exposed):
                    start = np.array(
                        [(self._observed | without)[x] + 0 * exposed[x] for x in names]
                    )
                    step = np.tensordot(to_log, np.array([exposed[x] for x in names]) - start, 1)
                    blend |= {x: start[k] + direction[k] * step for k, x in enumerate(names)}
                yield blend
            yield exposed

        values = []
        for exposure in self.exposures:
            found = self.outcomes(exposure, blends)
            *parts, whole = found[2:] - found[1]
            if not np.allclose(np.sum(parts, axis=0), whole, 1e-6, 1e-9 * np.abs(found).max()):
                raise Error("The parts add up only if the outcome is linear in the coordinates.")
            values.append(np.stack(parts, axis=1))
        surface = self.target.surface
        quantity = f"{self.quantity} through each part"
        return Estimates(
            self.keys({"part": recipe.parts}),
            np.reshape(values, (-1, surface.count)),
            surface.chains,
            quantity,
        )

    def _exposures(
        self,
        m: Fit,
        stages: list[Stage],
        rows: pd.DataFrame,
        exposure: str | Mapping[str, float],
        composition: str | None,
    ) -> list[Exposure]:
        surface = replace(
            self.target.surface,
            data=rows,
            variables=set().union(*(own.surface.variables for own in stages)),
            factors=set().union(*(own.surface.factors for own in stages)),
            shares=tuple(dict.fromkeys(x for own in stages for x in own.surface.shares)),
        )
        grid = Grid(self._observed, self._weights, {})
        if not isinstance(exposure, str):
            return moves(surface, grid, exposure, composition, self._ids)
        coded = (own for own in m.design.factors() if isinstance(own, Indicators))
        reference = next((own.levels[0] for own in coded if own.inputs[0].text == exposure), None)
        return changes(surface, grid, exposure, self._ids, self._has_levels, reference)

    def _passes(self, rows: int) -> list[int | None]:
        """One with no group effects, if those cancel."""
        stages = [*self._mediators, self.target]
        drawn = [own for own in self._mediators if own.treatment != SHIFTED]
        if any(own.treatment == DRAWN for own in drawn):
            return list(range(2 * max(2, -(-_DRAWN // rows // 2))))
        groups = [group for own in stages for p in own.equation.predictors for group in p.groups]
        has_slopes = any(self._varying & group.variables for group in groups)
        is_bent = drawn or not self._measure.is_linear
        has_effects = any(own.equation.effects for own in stages)
        return (
            list(range(2 * -(-_NODES // rows // 2)))
            if has_slopes or (is_bent and has_effects)
            else [None]
        )


def _last_outcome(design: Design) -> str:
    parents = causes(design)
    ends = [own.name for own in causal_order(design) if parents[own.name]]
    if not ends:
        raise Error(
            "Mediation needs a fit of several formulas, in which one outcome predicts another on "
            "the same day: ['ilr ~ arm + (1|ID)', 'y ~ arm + bilr + wilr + (1|ID)']."
        )
    return ends[-1]


def _mediators(
    design: Design, stages: list[Stage], moved: set[str], held: Mapping[str, set[str]]
) -> list[Stage]:
    """The stages before the last that the moved columns reach, and are not themselves."""
    reached = descendants(
        causes(design), [s.equation.name for s in stages if moved & s.equation.variables]
    )
    found = [
        s for s in stages[:-1] if s.equation.name in reached and not moved & held[s.equation.name]
    ]
    if not found:
        raise Error(
            f"No outcome lies between the exposure and {stages[-1].equation.name}. Add the "
            "exposure to the mediator's formula, and the mediator to the outcome's."
        )
    for cause, effect in confounded_pairs(design):
        if {cause, effect} <= held.keys():
            raise Error(confounding(cause, effect))
    for stage in (own for own in found if own.equation.response.composition):
        if plain := sorted(stage.equation.response.variables & design.variables):
            raise Error(f"Mediation follows coordinates, so remove the parts {listing(plain)}.")
    return found


def _has_levels(design: Design, stages: list[Stage], ids: tuple[str, ...]) -> bool:
    """Whether any earlier outcome's between or within part is a predictor."""
    split: set[str] = set()
    for response in (own.equation.response for own in stages[:-1]):
        split |= between_columns(response, design.compositions, ids)
        split.update(response.composition.columns("within") if response.composition else ())
        split.update(level_columns(name, ids)[-1] for name in response.variables)
    return any(split & own.equation.variables for own in stages)
