"""A model: equations, priors and rows. It is all that a backend needs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.encoded import Block, EncodedEquation, encode
from multilevelcoda_pymc.model.latent_columns import LatentColumns
from multilevelcoda_pymc.model.parameters import family_unknowns, term_unknowns
from multilevelcoda_pymc.priors.choice import learned_scales, resolve
from multilevelcoda_pymc.priors.specs import GivenPriors, PriorSpec, Slot
from multilevelcoda_pymc.priors.unknowns import Unknown

CENTRED = "centred_"  # marks the SDs and correlations of effects as they are fitted


@dataclass(frozen=True)
class Specification:
    """Everything about a model except its rows."""

    design: Design
    priors: dict[str, PriorSpec]
    own_priors: tuple[str, ...] = ()  # the names of those that the user set
    dropped_rows: int = 0
    subset: str = ""  # the condition that chose the rows
    separated: tuple[str, ...] = ()  # the columns that the likelihood does not bound
    left_out: tuple[str, ...] = ()  # what it has and an imputation lacked, each with the remedy
    flow: Flow = field(default_factory=Flow)  # of rows, from the first step of preparation


class Model:
    def __init__(
        self, spec: Specification, rows: pd.DataFrame, encoded: Sequence[EncodedEquation] = ()
    ) -> None:
        self.spec = spec
        self.design = spec.design
        self.priors = spec.priors
        self.rows = rows
        if encoded:
            self.encoded = list(encoded)

    @cached_property
    def encoded(self) -> list[EncodedEquation]:
        return [encode(self.design, equation, self.rows) for equation in self.design.equations]

    @property
    def blocks(self) -> list[Block]:
        return [block for encoded in self.encoded for block in encoded.blocks]

    @cached_property
    def latent(self) -> LatentColumns:
        members = {own.name: own.has_rows(self.rows) for own in self.design.equations}
        return LatentColumns(self.design, self.rows, members)

    @cached_property
    def has_moved_effects(self) -> bool:
        """Whether any effects' priors are not on the SDs and correlations that are reported."""
        return not all(block.term.is_as_reported for block in self.blocks)

    @cached_property
    def unknowns(self) -> dict[str, Unknown]:
        """By name, each after those that it needs."""
        found = [*learned_scales(self.priors), *_unknowns(self.design, self.encoded)]
        found = [unknown.under(self.priors) for unknown in found]
        moved = ("sd", "cor") if self.has_moved_effects else ()
        return {
            u.name: replace(u, variable=CENTRED + u.variable) if u.variable in moved else u
            for u in found
        }

    @cached_property
    def variables(self) -> dict[str, list[Unknown]]:
        """The unknowns that lie end to end in each of the posterior's free variables."""
        grouped: dict[str, list[Unknown]] = {}
        for unknown in self.unknowns.values():
            grouped.setdefault(unknown.variable, []).append(unknown)
        return grouped

    def with_priors(self, priors: Mapping[str, PriorSpec]) -> "Model":
        return Model(replace(self.spec, priors=self.priors | dict(priors)), self.rows, self.encoded)

    def centred(self, own_priors: Collection[str]) -> "Model":
        """With these priors' parameters left as written, and the defaults that follow from that."""
        encoded = [own.centred(own_priors) for own in self.encoded]
        design = replace(self.design, equations=tuple(own.equation for own in encoded))
        priors = resolve(_slots(design, encoded), {})[0]
        return Model(replace(self.spec, design=design, priors=priors), self.rows, encoded)

    def given(self, priors: GivenPriors) -> "Model":
        """With these priors in place of the defaults, and centred for them."""
        model = self.centred(())
        specs, own = (
            resolve(_slots(model.design, model.encoded), priors) if priors else (model.priors, [])
        )
        if replaced := [name for name in own if specs[name] != model.priors[name]]:
            model = self.centred(replaced)
            specs, own = resolve(_slots(model.design, model.encoded), priors)
        return Model(
            replace(model.spec, priors=specs, own_priors=tuple(own)), self.rows, model.encoded
        )

    def restricted(self, kept: Array) -> "Model":
        """The same model on some of the rows."""
        if self.design.equations[1:] or self.design.latent_means:
            # The rows stay, since they are other rows' past, and inform latent means.
            marks = {
                e.row_marker: 1.0 * (e.has_rows(self.rows) & kept) for e in self.design.written
            }
            return Model(self.spec, self.rows.assign(**marks))
        rows = self.rows[kept]
        return Model(
            self.spec, rows, [own.restricted(self.design, rows, kept) for own in self.encoded]
        )


def _unknowns(design: Design, encoded: Sequence[EncodedEquation]) -> list[Unknown]:
    of_terms = [unknown for own in encoded for unknown in term_unknowns(own)]
    of_terms.sort(key=lambda unknown: unknown.variable != "beta")
    shared = [own.correlations(name) for own in design.linked for name in own.unknown_names]
    return [*of_terms, *shared, *(unknown for own in encoded for unknown in family_unknowns(own))]


def _slots(design: Design, encoded: Sequence[EncodedEquation]) -> list[Slot]:
    return [slot for unknown in _unknowns(design, encoded) for slot in unknown.slots]
