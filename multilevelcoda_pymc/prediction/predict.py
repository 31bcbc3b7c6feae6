"""`Fit.predict`: draws for rows, made a block at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, product
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array, Seed, blocks, new_seed, threaded
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.columns.expressions import Columns, numeric
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.summary import Rope, describe, evidence
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.model.binding import Data
from multilevelcoda_pymc.prediction.components import Regrouping, shared, summed
from multilevelcoda_pymc.prediction.context import evaluator_for
from multilevelcoda_pymc.prediction.estimates import Estimates, check_size, crossed, labelled_draws
from multilevelcoda_pymc.prediction.hazards import entries
from multilevelcoda_pymc.prediction.measures import integrated, measure_of
from multilevelcoda_pymc.prediction.new_series import typed_rows
from multilevelcoda_pymc.prediction.newdata import row_totals
from multilevelcoda_pymc.prediction.risks import (
    check_reach,
    checked_times,
    of_people,
    risk,
    risk_name,
)
from multilevelcoda_pymc.prediction.surface import Surface, surface_of
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.terms.first_rows import FirstRows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_ROWS = 10
_FEWEST_RUNS = 16
_LONGEST_RUN = 40  # blocks


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Draws for each row. `summary` never holds them all at once."""

    compute: Callable[[Array], Array]  # row positions to (components, draws, rows)
    blocks: Callable[[], Iterable[Array]]
    chains: int
    count: int  # of draws
    index: pd.Index
    components: tuple[str, ...]
    component_name: str
    quantity: str
    times: tuple[float, ...] = ()  # of each component

    @property
    def axes(self) -> dict[str, Sequence[object]]:
        """What tells a row's values apart."""
        every = {self.component_name: self.components, "time": self.times}
        return {name: labels for name, labels in every.items() if labels}

    @property
    def _sizes(self) -> list[int]:
        return [len(labels) for labels in self.axes.values()]

    def summary(self, ci_prob: float = 0.95, rope: Rope = None) -> pd.DataFrame:
        """A line per `row` (its index label) and component: `mean`, `sd`, `lower`, `upper`."""
        names = ["mean", "sd", "lower", "upper", *evidence(np.zeros(1), 0.0, rope)]
        table = np.empty((len(self.index), prod(self._sizes), len(names)))

        def work(rows: Array) -> None:
            for k, values in enumerate(self.compute(rows)):
                found = describe(values.T, ci_prob) | evidence(values.T, 0.0, rope)
                table[rows, k] = np.stack(list(found.values()), axis=-1)

        self._for_each_block(work)
        return self._keys().join(pd.DataFrame(table.reshape(-1, len(names)), columns=names))

    @cached_property
    def draws(self) -> xr.DataArray:
        """(chain, draw, row), and a dimension of components if there are several."""
        shape = (self.count, len(self.index), prod(self._sizes))
        check_size(int(np.prod(shape)), "Use .summary(), or predict fewer rows at a time.")
        values = np.empty(shape)

        def work(rows: Array) -> None:
            values[:, rows] = self.compute(rows).transpose(1, 2, 0)

        self._for_each_block(work)
        coords = {"row": self.index.to_flat_index().to_numpy()}
        coords |= {
            name: np.array(x, float if name == "time" else object) for name, x in self.axes.items()
        }
        return labelled_draws(values.reshape(*shape[:2], *self._sizes), self.chains, coords)

    def sum_parts(self, groups: Mapping[str, Sequence[str]]) -> "Prediction":
        """Add parts together: `{"sleep": ["TST", "WAKE"]}`."""
        return self._regrouped(summed(self.components, groups), self.quantity)

    def shares(self, parts: Sequence[str]) -> "Prediction":
        """These parts as shares of their own sum."""
        return self._regrouped(shared(self.components, parts), "Share")

    def table(
        self, ci_prob: float = 0.95, digits: int | None = None, labels: GivenLabels = None
    ) -> pd.DataFrame:
        """As `Estimates.table`."""
        return self._estimates().table(ci_prob, digits, labels)

    def contrasts(
        self, variable: str = "row", reference: object = None, contrast: str | None = None
    ) -> Estimates:
        """Between rows, or along another column, as in `Estimates.contrasts`."""
        return self._estimates().contrasts(variable, reference, contrast)

    def plot(
        self, ci_prob: float = 0.95, labels: GivenLabels = None, *, ax: Place = None
    ) -> "Figure":
        """The rows' intervals, in order of their means."""
        return attached("Prediction.plot")(self, ci_prob, labels, ax)

    @shown_if_slow("Predicting")
    def _for_each_block(self, work: Callable[[Array], None]) -> None:
        """A thread takes neighbouring blocks, which share the effects that are drawn on demand."""
        every = list(self.blocks())
        runs = list(batched(every, int(np.clip(len(every) // _FEWEST_RUNS, 1, _LONGEST_RUN))))
        list(threaded(lambda run: list(map(work, run)), runs))

    def _keys(self) -> pd.DataFrame:
        axes = ({name: labels} for name, labels in self.axes.items())
        return crossed({"row": self.index.to_flat_index()}, *axes)

    def _estimates(self) -> Estimates:
        if not self.index.is_unique:
            raise Error("Rows are told apart by their index, which repeats. Reset it first.")
        values = self.draws.to_numpy().reshape(self.count, -1).T
        return Estimates(self._keys(), values, self.chains, self.quantity, None)

    def __repr__(self) -> str:
        count = len(self.index)
        means = self.compute(np.arange(min(count, _SHOWN_ROWS))).mean(1).T
        names = [", ".join(map(label, own)) or "mean" for own in product(*self.axes.values())]
        table = pd.DataFrame(means, self.index[:_SHOWN_ROWS], names)
        return (
            f"{self.quantity} for {count:,} rows; .summary() has "
            f"intervals\n{table.to_string(float_format='{:.4g}'.format)}"
        )

    def _regrouped(self, regrouping: Regrouping, quantity: str) -> "Prediction":
        labels, apply = regrouping
        return replace(
            self,
            compute=lambda rows: apply(self.compute(rows)),
            components=labels,
            quantity=quantity,
        )


def predict(
    m: Fit,
    newdata: Data | None,
    kind: str,
    group_effects: str,
    random_seed: Seed,
    surface: Surface | None = None,
    with_neighbours: bool = True,
    time: ArrayLike | None = None,
) -> Prediction:
    """See `Fit.predict`. `surface` stands in for the posterior's."""
    check_choice("kind", kind, ("expected", "linear", "predictive"))
    check_choice("group_effects", group_effects, ("fitted", "zero", "integrate"))
    seed = new_seed(random_seed)
    if m.outcomes[1:]:
        return _together(
            m,
            [predict(own, newdata, kind, group_effects, seed, time=time) for own in m.outcomes],
            newdata is None,
        )
    if newdata is None and surface is None and m.each_imputation:
        fits = enumerate(m.each_imputation)
        return _pooled(
            [predict(own, None, kind, group_effects, seed + k, time=time) for k, own in fits]
        )
    model = surface or surface_of(m)
    family = model.family
    response = model.response
    is_random = kind == "predictive"
    counts = response.trials if is_random else None
    needed = filter(None, [counts, response.entry if kind != "linear" else None])
    also = {name.text for node in needed for name in node.names()}
    times = checked_times(model, time)
    if times and kind != "expected":
        raise Error("time= gives an expected risk. Leave out kind=, or time=.")
    frame = None if newdata is None else typed_rows(m, model, newdata, also)
    if times and frame is None and response.person:
        frame = of_people(model).data
    if kind != "linear":
        check_reach(model, m.data if frame is None else frame, times)
    evaluator = evaluator_for(m, model, frame, seed, group_effects == "fitted", with_neighbours)
    measure = (
        risk(model, times)
        if times
        else measure_of(model, "link" if kind == "linear" else "response")
    )
    rivals = [
        evaluator_for(own, other, frame, seed, group_effects == "fitted")
        for own, other in zip(m.rivals, model.rivals, strict=True)
        if measure.rivals
    ]
    columns = columns_of(m.data if frame is None else frame)
    trials = np.broadcast_to(numeric(counts, columns), evaluator.size) if counts else None
    if is_random and family.is_counted:
        trials = row_totals(response, m.data if newdata is None else newdata)
    if (
        group_effects == "integrate"
        and m.equation.has(FirstRows)
        and (is_random or not measure.is_linear)
    ):
        raise Error("A lagged outcome is centred on its cluster's mean. Predict new ids instead.")
    own_stream = [m.model.design.equations.index(m.equation)] if m.equation.name else []

    def taken(rows: Array) -> Columns:
        return {name: values[rows] for name, values in columns.items()}

    def expected(rows: Array) -> Array:
        etas, parameters = evaluator.arguments(rows)
        etas += [eta for rival in rivals for eta in rival.arguments(rows)[0]]
        own = measure.on(taken(rows)) if measure.for_rows else measure
        if group_effects == "integrate":
            matrices = [x for each in (evaluator, *rivals) for x in each.taken(rows)]
            return integrated(model, own, etas, matrices)
        if measure.is_linear or measure.for_rows or family.log_marginal:
            return own.compute(etas)
        return family.expected(model.values(etas, parameters))

    def predictive(rows: Array) -> Array:
        rng = np.random.default_rng([seed, int(rows[0]), *own_stream])
        etas, parameters = evaluator.arguments(rows, is_drawn=True)
        if group_effects == "integrate":
            etas = evaluator.with_fresh_groups(etas, rows, rng)
        p = model.values(etas, parameters)
        p.trials = None if trials is None else trials[rows]
        p.entry = entries(response, taken(rows)) if response.entry else None
        return family.draw(rng, p)

    components = () if times else measure.components
    if is_random and family.outcome in ("ordinal", "nominal"):
        components = ()  # The draws are positions among the categories.
    name = "part" if response.composition and kind != "linear" else "outcome"
    quantity = {
        "linear": "Linear predictor",
        "predictive": "New count" if family.is_counted else f"New {outcome_name(model)}",
    }.get(kind, risk_name(model) if times else expected_name(model))
    return Prediction(
        predictive if is_random else expected,
        evaluator.blocks,
        model.chains,
        model.count,
        m.data.index if frame is None else frame.index,
        components,
        name,
        quantity[0].upper() + quantity[1:],
        times,
    )


def _pooled(predictions: list[Prediction]) -> Prediction:
    """Each imputation's rows with its own draws."""
    return replace(
        predictions[0],
        compute=lambda rows: np.concatenate([own.compute(rows) for own in predictions], axis=1),
        blocks=lambda: (
            rows
            for block in predictions[0].blocks()
            for rows in np.array_split(block, min(len(block), len(predictions)))
        ),
        chains=sum(own.chains for own in predictions),
        count=sum(own.count for own in predictions),
    )


def _together(m: Fit, predictions: list[Prediction], is_fitted: bool) -> Prediction:
    """The outcomes as components. Each is NaN in the fitted rows that its equation lacks."""
    first = predictions[0]
    is_fitted = is_fitted and not m.design.is_competing
    index = m.data.index if is_fitted else first.index
    each = len(first.times) or 1
    members = [
        own.has_rows[m.has_rows] if is_fitted else np.ones(len(index), bool) for own in m.outcomes
    ]
    positions = [own.cumsum() - 1 for own in members]
    labels = [
        outcome_labels(own, p.components) for own, p in zip(m.outcomes, predictions, strict=True)
    ]

    def compute(rows: Array) -> Array:
        pieces = [np.full((each * len(own), first.count, len(rows)), np.nan) for own in labels]
        for piece, own, has, at in zip(pieces, predictions, members, positions, strict=True):
            if has[rows].any():
                piece[..., has[rows]] = own.compute(at[rows[has[rows]]])
        return np.concatenate(pieces)

    components = tuple(label for own in labels for label in own)
    return replace(
        first,
        compute=compute,
        blocks=lambda: (
            np.arange(span.start, span.stop)
            for span in blocks(len(index), first.count * len(components), 2**20)
        ),
        index=index,
        components=components,
        component_name="outcome",
        quantity=common_quantity([own.quantity for own in predictions], m)
        if m.design.is_competing
        else "Each outcome",
    )


def outcome_labels(m: Fit, components: Sequence[str]) -> list[str]:
    """What to call one equation's components among those of others."""
    response = m.equation.response
    if response.labels:
        return list(components)
    is_plain = list(components) in ([], [response.name])
    return (
        [response.name]
        if is_plain
        else [f"{response.name}[{x}]" if "[" not in x else x for x in components]
    )


def common_quantity(quantities: Sequence[str], m: Fit) -> str:
    """What to call results that were each of one of its outcomes."""
    if len(set(quantities)) == 1:
        return quantities[0]
    if m.design.is_competing:
        before, _, after = quantities[0].rpartition(f" {m.design.equations[0].name}")
        return f"{before} each cause{after}"
    kind = " ".join(quantities[0].split()[:2])
    endings = (" (SDs)", " per unit of pivot coordinate")
    return f"{kind} each outcome{next(filter(quantities[0].endswith, endings), '')}"


def outcome_name(surface: Surface) -> str:
    """What to call the outcome in a sentence."""
    if recipe := surface.response.composition:
        return {1.0: "share", 24.0: "hours", 1440.0: "minutes"}.get(recipe.total, "amount")
    return "outcome" if surface.response.labels else surface.response.name


def expected_name(surface: Surface) -> str:
    """What the expected outcome is, such as 'probability of High'."""
    kind = surface.family.mean_name
    name = outcome_name(surface)
    categories = surface.response.categories
    if surface.rivals:
        return f"time lost to {surface.response.cause}"
    if surface.is_cohort:
        return f"restricted mean of {name}"
    if surface.response.composition:
        return f"{kind} {name}".strip()
    if surface.family.outcome == "binary" and categories:
        name = f"{name} = {categories[1]}"
    return f"{kind} of {name}" if kind else name
