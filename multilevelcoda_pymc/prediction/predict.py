"""`Fit.predict`: draws for rows, made a block at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.arrays import Array, Seed, new_seed, threaded
from multilevelcoda_pymc.attached import attached
from multilevelcoda_pymc.columns.expressions import numeric
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.summary import describe
from multilevelcoda_pymc.model.binding import Data
from multilevelcoda_pymc.prediction.components import Regrouping, shared, summed
from multilevelcoda_pymc.prediction.estimates import check_size, crossed, labelled_draws
from multilevelcoda_pymc.prediction.measures import integrated, measure_of
from multilevelcoda_pymc.prediction.newdata import model_rows
from multilevelcoda_pymc.prediction.rows import RowEvaluator
from multilevelcoda_pymc.prediction.surface import Surface, surface_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Draws for each row. `summary` never holds them all at once."""

    compute: Callable[[Array], Array]  # row positions to (components, draws, rows)
    evaluator: RowEvaluator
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

        list(threaded(work, self.evaluator.blocks()))
        keys = crossed({"row": self.index.to_flat_index()}, {self.component_name: self.components})
        return keys.join(
            pd.DataFrame(table.reshape(-1, 4), columns=["mean", "sd", "lower", "upper"])
        )

    @cached_property
    def draws(self) -> xr.DataArray:
        """(chain, draw, row), and a dimension of components if there are several."""
        surface = self.evaluator.surface
        shape = (surface.count, len(self.index), len(self.components) or 1)
        check_size(int(np.prod(shape)), "Use .summary(), or predict fewer rows at a time.")
        values = np.empty(shape)

        def work(rows: Array) -> None:
            values[:, rows] = self.compute(rows).transpose(1, 2, 0)

        list(threaded(work, self.evaluator.blocks()))
        coords = {"row": self.index.to_flat_index().to_numpy()}
        if not self.components:
            return labelled_draws(values[..., 0], surface.chains, coords)
        return labelled_draws(
            values,
            surface.chains,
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
) -> Prediction:
    """See `Fit.predict`. `surface` stands in for the posterior's."""
    check_choice("kind", kind, ("expected", "linear", "predictive"))
    check_choice("group_effects", group_effects, ("fitted", "zero", "integrate"))
    model = surface or surface_of(m)
    family = model.family
    response = model.response
    is_random = kind == "predictive"
    counts = response.trials if is_random else None
    frame = (
        m.data
        if newdata is None
        else model_rows(model, newdata, {n.text for n in counts.names()} if counts else set())
    )
    seed = new_seed(random_seed)
    evaluator = RowEvaluator(m.equation, model, frame, seed, group_effects == "fitted")
    measure = measure_of(model, "link" if kind == "linear" else "response")
    trials = np.broadcast_to(numeric(counts, columns_of(frame)), len(frame)) if counts else None

    def expected(rows: Array) -> Array:
        if group_effects == "integrate":
            return integrated(model, measure, evaluator.etas(rows), evaluator.taken(rows))
        return measure.compute(evaluator.etas(rows))

    def predictive(rows: Array) -> Array:
        rng = np.random.default_rng([seed, int(rows[0])])
        etas = evaluator.etas(rows)
        if group_effects == "integrate":
            etas = evaluator.with_fresh_groups(etas, rows, rng)
        p = model.values(etas)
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
        evaluator,
        frame.index,
        components,
        name,
        quantity[0].upper() + quantity[1:],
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
