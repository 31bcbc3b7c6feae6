"""What prediction needs from a fitted model, whoever fitted it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.columns.response import Response, read_weights
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.families.family import TILT, Family, Given
from multilevelcoda_pymc.families.links import Link
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.priors.low_rank import PartNoise
from multilevelcoda_pymc.terms.group import Group
from multilevelcoda_pymc.terms.levels import AmountTerms, amount_terms
from multilevelcoda_pymc.terms.linked import Linked
from multilevelcoda_pymc.terms.series import LatentSeries
from multilevelcoda_pymc.terms.term import Encoded


@dataclass(frozen=True)
class GroupDraws:
    """One grouping's effects, ordered outcome by outcome."""

    ids: tuple[str, ...]
    positions: Callable[[pd.Index | Array], Array]  # level labels to positions, -1 for a new level
    effects: Callable[[Array], Array]  # positions to (draws, effects, levels)
    # Loadings on standard normals, (draws, effects, normals), which one `stream`'s groups share.
    factor: Array | PartNoise
    stream: tuple[int, ...] = ()
    contrasts: Array | None = None  # from the parts of a `PartNoise` to the effects

    @property
    def normals(self) -> int:
        return self.factor.normals if isinstance(self.factor, PartNoise) else self.factor.shape[2]

    def scaled(self, normals: Array) -> Array:
        """The effects of new groups: from (…, normals, count) to (draws, effects, count)."""
        if isinstance(self.factor, PartNoise):
            assert self.contrasts is not None
            return self.contrasts.T @ self.factor.scaled(normals)
        return self.factor @ normals


@dataclass(frozen=True)
class PredictorDraws:
    """One linear predictor."""

    parameter: str
    outcomes: tuple[str, ...]
    encode: Callable[[Columns], Encoded]
    coefficients: Array  # (outcomes, draws, columns)
    groups: list[GroupDraws]
    series: Array | None = None  # the SD of any latent series, (draws,)


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    """A model's response as a function of its columns, for every posterior draw."""

    data: pd.DataFrame
    compositions: tuple[Coordinates, ...]
    shares: tuple[AmountTerms, ...]
    variables: set[str]
    factors: set[str]
    response: Response
    family: Family
    link: Link
    predictors: list[PredictorDraws]
    parameters: dict[str, Array]
    chains: int
    stepped: frozenset[str] = frozenset()  # numbers that references treat like factors
    draws: Draws | None = None  # if it is of a `Fit`
    rivals: tuple["Surface", ...] = ()  # of the competing causes
    rows_are_people: bool = False  # who then count once each, whatever cluster they are in
    imputations: Callable[[], list["Surface"]] = list  # each with its own rows and draws

    @property
    def is_cohort(self) -> bool:
        """Whether what a row can expect takes more than its family's plain mean."""
        is_tilted = any(own.parameter == TILT for own in self.predictors)
        return bool(self.response.entry or self.rivals or is_tilted)

    @property
    def count(self) -> int:
        return self.predictors[0].coefficients.shape[1]

    @property
    def idvars(self) -> tuple[str, ...]:
        split = (own.ids for terms in self.shares for own in terms.levels)
        return next(filter(None, [*(own.idvars for own in self.compositions[:1]), *split]), ())

    @cached_property
    def weights(self) -> Array:
        return read_weights(self.response, self.data)

    @property
    def first_row(self) -> Columns:
        return columns_of(self.data.iloc[:1])

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        return sorted({group.ids for predictor in self.predictors for group in predictor.groups})

    def values(self, etas: list[Array], parameters: dict[str, Array] | None = None) -> Given:
        """The family's parameters, from each predictor's (outcomes, draws, rows) values."""
        named = {p.parameter: eta for p, eta in zip(self.predictors, etas, strict=True)}
        return self.family.values(self.link, self.response, named, parameters or self.parameters)

    def __repr__(self) -> str:
        return f"A {self.family.name} model of {self.response.name}, ready for substitution"


def surface_of(m: Fit | Surface, draws: Draws | None = None) -> Surface:
    """The surface of a fit's posterior, or of other draws of its parameters."""
    if isinstance(m, Surface):
        return m
    own = _alone(m, draws or checked_fit(m).arrays())
    assert own.draws is not None
    posterior = own.draws.dataset
    return replace(
        own,
        rivals=tuple(_alone(rival, Draws(rival.equation, posterior)) for rival in m.rivals),
        imputations=list if draws else lambda: list(map(surface_of, m.each_imputation)),
    )


def _alone(m: Fit, draws: Draws) -> Surface:
    design = m.design
    equation = m.equation
    series = equation.term(LatentSeries)
    entry = equation.response.entry
    predictors = [
        PredictorDraws(
            predictor.parameter,
            predictor.outcomes,
            predictor.encode,
            coefficients,
            [group_draws(m.model.design, draws, group) for group in predictor.groups],
            draws.flat("sd", series.labels)[:, 0]
            if series and predictor is equation.main
            else None,
        )
        for predictor, coefficients in zip(equation.predictors, draws.coefficients, strict=True)
    ]
    return Surface(
        m.reference_rows,
        design.compositions,
        amount_terms(design.factors()),
        design.variables | {x.text for x in (entry.names() if entry else ())},
        design.factor_variables | {v for v in design.variables if m.data[v].dtype == "category"},
        equation.response,
        equation.family,
        equation.link,
        predictors,
        draws.parameters,
        draws.chains,
        frozenset(design.stepped_variables),
        draws,
    )


def group_draws(design: Design, draws: Draws, group: Group) -> GroupDraws:
    whole = design.covariance_of(group)
    form = group.low_rank
    factor: Array | PartNoise = form.noise(form.values(draws.flat)) if form else draws.factor(whole)
    if isinstance(whole, Linked):
        factor = np.asarray(factor)[:, whole.span(group, is_reported=True)]
    first = whole.members[0] if isinstance(whole, Linked) else group
    places = {
        own.variable: (index, k)
        for index, predictor in enumerate(design.predictors)
        for k, own in enumerate(predictor.groups)
    }
    positions = partial(draws.level_positions, group)
    return GroupDraws(
        group.ids,
        positions,
        partial(draws.effects, group),
        factor,
        places[first.variable],
        form.contrasts if form else None,
    )


def checked_fit(m: object) -> Fit:
    """Refuse anything but a `Fit`."""
    if not isinstance(m, Fit):
        raise Error(
            f"Expected the result of mc.fit or mc.load, not {type(m).__name__}. A model from "
            "mc.from_bambi works with substitution, reallocate, pivot_coord and marginal_means."
        )
    return m
