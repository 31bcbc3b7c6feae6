"""`marginal_means`: the expected outcome at chosen covariate values, and contrasts between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from multilevelcoda_pymc.data.frames import column_names, label
from multilevelcoda_pymc.errors import Error, check_choice, nearest
from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.prediction.components import Regrouping, shared, summed
from multilevelcoda_pymc.prediction.counterfactual import average
from multilevelcoda_pymc.prediction.estimates import Estimates, check_size, crossed
from multilevelcoda_pymc.prediction.grids import observed_values, reference_grid, scenarios
from multilevelcoda_pymc.prediction.measures import measure_of
from multilevelcoda_pymc.prediction.predict import expected_name
from multilevelcoda_pymc.prediction.surface import Surface, surface_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_VALUES = 5


@dataclass(eq=False, repr=False)
class MarginalMeans(Estimates):
    """Adjusted means for each combination of the `by` variables."""

    by: tuple[str, ...] = ()
    component_name: str = "outcome"
    components: tuple[str, ...] = ()

    def contrasts(
        self, variable: str | None = None, reference: Any = None, contrast: str = "difference"
    ) -> Estimates:
        """Each value of `variable` less each earlier one, or less `reference`.

        `variable` defaults to the first of `by`; the others are held at each of their values.
        `contrast="ratio"` divides instead.
        """
        check_choice("contrast", contrast, ("difference", "ratio"))
        name = variable or next(iter(self.by), "")
        if name not in self.by:
            raise Error(f"Contrasts need one of the by variables. {nearest(name, self.by)}")
        codes, values = pd.factorize(self.keys[name])
        levels = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
        pairs = list(combinations(range(len(levels)), 2))
        if reference is not None:
            if label(reference) not in (known := list(map(label, values))):
                raise Error(
                    f"{name} was not evaluated at {reference!r}. {nearest(reference, known)}"
                )
            base = known.index(label(reference))
            pairs = [(base, k) for k in range(len(levels)) if k != base]
        if not pairs:
            raise Error(f"{name} was evaluated at one value only. Give it two or more.")
        check_size(len(pairs) * self.values.size // len(levels), "Pass a reference value.")
        operate, sign = (np.subtract, "-") if contrast == "difference" else (np.divide, "/")
        names = [f"{levels[b]} {sign} {levels[a]}" for a, b in pairs]
        keys = crossed({"contrast": names}, self.keys[codes == 0].drop(columns=name))
        draws = np.vstack(
            [operate(self.values[codes == b], self.values[codes == a]) for a, b in pairs]
        )
        subject = self.quantity[0].lower() + self.quantity[1:]
        quantity = f"{'Difference in' if sign == '-' else 'Ratio of'} {subject} by {name}"
        return Estimates(keys, draws, self.chains, quantity, float(contrast == "ratio"))

    def sum_parts(self, groups: Mapping[str, Sequence[str]]) -> "MarginalMeans":
        """Add parts together: `{"sleep": ["TST", "WAKE"]}`."""
        return self._regrouped(summed(self.components, groups), self.quantity)

    def shares(self, parts: Sequence[str]) -> "MarginalMeans":
        """These parts as shares of their own sum."""
        return self._regrouped(shared(self.components, parts), "Share")

    def plot(self, ci_prob: float = 0.95, labels: Mapping[str, str] | None = None) -> "Figure":
        """The means against the first `by` variable, with a panel per part."""
        from multilevelcoda_pymc.plots.means import plot_means

        return plot_means(self, ci_prob, labels)

    def _regrouped(self, regrouping: Regrouping, quantity: str) -> "MarginalMeans":
        labels, apply = regrouping
        size, count = len(self.components), self.values.shape[1]
        values = apply(self.values.reshape(-1, size, count).swapaxes(0, 1)).swapaxes(0, 1)
        keys = crossed(
            self.keys[::size].drop(columns=self.component_name), {self.component_name: labels}
        )
        return replace(
            self, keys=keys, values=values.reshape(-1, count), components=labels, quantity=quantity
        )


def marginal_means(
    m: Fit | Surface,
    by: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    *,
    group_effects: str = "zero",
    weight: str = "equal",
) -> MarginalMeans:
    """The expected outcome at each value of the `by` variables, adjusted for the rest.

    Other numbers sit at their means, factors are averaged over with their observed frequencies,
    and a composition among the predictors is at its grand mean.

    Parameters
    ----------
    by
        Covariates, or a dict that gives their values. A factor takes all its levels, a number
        with up to five values those, and any other its mean and one SD either side.
    at
        Values for these or other covariates.
    group_effects
        "zero" for a typical group, or "integrate" for the average over all groups.
    """
    check_choice("group_effects", group_effects, ("zero", "integrate"))
    check_choice("weight", weight, ("equal", "proportional"))
    surface = surface_of(m)
    scenarios(surface, at)
    given = {**(by if isinstance(by, Mapping) else {}), **(at or {})}
    names = tuple(dict.fromkeys([*column_names(by, "by"), *given]))
    settings = scenarios(
        surface,
        {name: given[name] if name in given else _default_values(surface, name) for name in names},
    )
    grid, measure = reference_grid(surface, False, None, weight, names), measure_of(surface, scale)
    values = np.vstack(
        [average(surface, grid.fixing(s), measure, group_effects == "integrate") for s in settings]
    )
    component_name = "part" if surface.response.composition and scale == "response" else "outcome"
    components = measure.components or (() if names else (surface.response.name,))
    keys = crossed(pd.DataFrame(settings), {component_name: components})
    quantity = f"Expected {expected_name(surface)}" if scale == "response" else "Linear predictor"
    return MarginalMeans(
        keys, values, surface.chains, quantity, None, {}, names, component_name, components
    )


def _default_values(surface: Surface, name: str) -> list[Any]:
    values = observed_values(surface, name)
    if name in surface.factors or len(values) <= _FEW_VALUES:
        return values
    column = surface.data[name].to_numpy()
    mean = np.average(column, weights=surface.weights)
    spread = np.sqrt(np.average((column - mean) ** 2, weights=surface.weights))
    return np.clip([mean - spread, mean, mean + spread], values[0], values[-1]).tolist()
