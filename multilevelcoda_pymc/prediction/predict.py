"""`Fit.predict`: draws for rows, made a block at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.arrays import Array, Seed, blocks, new_seed, threaded
from multilevelcoda_pymc.attached import attached
from multilevelcoda_pymc.columns.expressions import numeric
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.summary import describe
from multilevelcoda_pymc.model.binding import Data
from multilevelcoda_pymc.prediction.components import Regrouping, shared, summed
from multilevelcoda_pymc.prediction.context import evaluator_for
from multilevelcoda_pymc.prediction.estimates import check_size, crossed, labelled_draws
from multilevelcoda_pymc.prediction.measures import integrated, measure_of
from multilevelcoda_pymc.prediction.new_series import typed_rows
from multilevelcoda_pymc.prediction.surface import Surface, surface_of
from multilevelcoda_pymc.terms.first_rows import FirstRows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_ROWS = 10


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

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """A line per `row` (its index label) and component: `mean`, `sd`, `lower`, `upper`."""
        table = np.empty((len(self.index), len(self.components) or 1, 4))

        def work(rows: Array) -> None:
            found = describe(np.ascontiguousarray(self.compute(rows).transpose(2, 0, 1)), ci_prob)
            table[rows] = np.stack(list(found.values()), axis=-1)

        list(threaded(work, self.blocks()))
        keys = crossed({"row": self.index.to_flat_index()}, {self.component_name: self.components})
        return keys.join(
            pd.DataFrame(table.reshape(-1, 4), columns=["mean", "sd", "lower", "upper"])
        )

    @cached_property
    def draws(self) -> xr.DataArray:
        """(chain, draw, row), and a dimension of components if there are several."""
        shape = (self.count, len(self.index), len(self.components) or 1)
        check_size(int(np.prod(shape)), "Use .summary(), or predict fewer rows at a time.")
        values = np.empty(shape)

        def work(rows: Array) -> None:
            values[:, rows] = self.compute(rows).transpose(1, 2, 0)

        list(threaded(work, self.blocks()))
        coords = {"row": self.index.to_flat_index().to_numpy()}
        if not self.components:
            return labelled_draws(values[..., 0], self.chains, coords)
        return labelled_draws(
            values,
            self.chains,
            coords | {self.component_name: np.array(self.components, object)},
        )

    def sum_parts(self, groups: Mapping[str, Sequence[str]]) -> "Prediction":
        """Add parts together: `{"sleep": ["TST", "WAKE"]}`."""
        return self._regrouped(summed(self.components, groups), self.quantity)

    def shares(self, parts: Sequence[str]) -> "Prediction":
        """These parts as shares of their own sum."""
        return self._regrouped(shared(self.components, parts), "Share")

    def plot(self, ci_prob: float = 0.95) -> "Figure":
        """The rows' intervals, in order of their means."""
        return attached("Prediction.plot")(self, ci_prob)

    def __repr__(self) -> str:
        count = len(self.index)
        means = self.compute(np.arange(min(count, _SHOWN_ROWS))).mean(1).T
        table = pd.DataFrame(means, self.index[:_SHOWN_ROWS], list(self.components or ["mean"]))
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
) -> Prediction:
    """See `Fit.predict`. `surface` stands in for the posterior's."""
    check_choice("kind", kind, ("expected", "linear", "predictive"))
    check_choice("group_effects", group_effects, ("fitted", "zero", "integrate"))
    seed = new_seed(random_seed)
    if m.outcomes[1:]:
        return _together(
            m,
            [predict(own, newdata, kind, group_effects, seed) for own in m.outcomes],
            newdata is None,
        )
    model = surface or surface_of(m)
    family = model.family
    response = model.response
    is_random = kind == "predictive"
    counts = response.trials if is_random else None
    also = {name.text for name in counts.names()} if counts else set()
    frame = None if newdata is None else typed_rows(m, model, newdata, also)
    evaluator = evaluator_for(m, model, frame, seed, group_effects == "fitted", with_neighbours)
    measure = measure_of(model, "link" if kind == "linear" else "response")
    columns = columns_of(m.data if frame is None else frame)
    trials = np.broadcast_to(numeric(counts, columns), evaluator.size) if counts else None
    if (
        group_effects == "integrate"
        and m.equation.has(FirstRows)
        and (is_random or not measure.is_linear)
    ):
        raise Error("A lagged outcome is centred on its cluster's mean. Predict new ids instead.")
    own_stream = [m.model.design.equations.index(m.equation)] if m.equation.name else []

    def expected(rows: Array) -> Array:
        etas, parameters = evaluator.arguments(rows)
        if group_effects == "integrate":
            return integrated(model, measure, etas, evaluator.taken(rows))
        return etas[0] if measure.is_linear else family.expected(model.values(etas, parameters))

    def predictive(rows: Array) -> Array:
        rng = np.random.default_rng([seed, int(rows[0]), *own_stream])
        etas, parameters = evaluator.arguments(rows, is_drawn=True)
        if group_effects == "integrate":
            etas = evaluator.with_fresh_groups(etas, rows, rng)
        p = model.values(etas, parameters)
        p.trials = None if trials is None else trials[rows]
        return family.draw(rng, p)

    components = measure.components
    if is_random and family.outcome in ("ordinal", "nominal"):
        components = ()  # The draws are positions among the categories.
    name = "part" if response.composition and kind != "linear" else "outcome"
    quantity = {"linear": "Linear predictor", "predictive": f"New {outcome_name(model)}"}.get(
        kind, expected_name(model)
    )
    return Prediction(
        predictive if is_random else expected,
        evaluator.blocks,
        model.chains,
        model.count,
        m.data.index if frame is None else frame.index,
        components,
        name,
        quantity[0].upper() + quantity[1:],
    )


def _together(m: Fit, predictions: list[Prediction], is_fitted: bool) -> Prediction:
    """The outcomes as components. Each is NaN in the fitted rows that its equation lacks."""
    index = m.data.index if is_fitted else predictions[0].index
    first = predictions[0]
    members = [
        own.has_rows[m.has_rows] if is_fitted else np.ones(len(index), bool) for own in m.outcomes
    ]
    positions = [own.cumsum() - 1 for own in members]
    labels = [
        outcome_labels(own, p.components) for own, p in zip(m.outcomes, predictions, strict=True)
    ]

    def compute(rows: Array) -> Array:
        pieces = [np.full((len(own), first.count, len(rows)), np.nan) for own in labels]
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
        quantity="Each outcome",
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


def outcome_name(surface: Surface) -> str:
    """What to call the outcome in a sentence."""
    if surface.response.composition:
        return "amount"
    return "outcome" if surface.response.labels else surface.response.name


def expected_name(surface: Surface) -> str:
    """What the expected outcome is, such as 'probability of High'."""
    kind = surface.family.mean_name
    name = outcome_name(surface)
    categories = surface.response.categories
    if surface.response.composition:
        return f"{kind} {name}".strip()
    if surface.family.outcome == "binary" and categories:
        name = f"{name} = {categories[1]}"
    return f"{kind} of {name}" if kind else name
