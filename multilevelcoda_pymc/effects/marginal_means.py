"""`marginal_means`: the expected outcome at chosen covariate values, and contrasts between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.columns.inverses import Inverse
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.effects.contrasts import link_name, ratio_scale
from multilevelcoda_pymc.effects.outcomes import labelled, stacked
from multilevelcoda_pymc.errors import ConvergenceWarning, Error, check_choice, warn
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.prediction.components import Regrouping, shared, summed
from multilevelcoda_pymc.prediction.counterfactual import average
from multilevelcoda_pymc.prediction.estimates import Estimates, check_size, crossed
from multilevelcoda_pymc.prediction.grids import (
    At,
    Level,
    balanced,
    balanced_factors,
    check_covariate,
    observed_values,
    reference_grid,
    sample_grid,
    scenarios,
)
from multilevelcoda_pymc.prediction.mean_shares import arithmetic_mean, geometric_mean
from multilevelcoda_pymc.prediction.measures import measure_of
from multilevelcoda_pymc.prediction.predict import expected_name, outcome_name
from multilevelcoda_pymc.prediction.risks import (
    SINCE_ENTRY,
    checked_times,
    risk,
    risk_name,
    standardised_over,
)
from multilevelcoda_pymc.prediction.surface import Surface, surface_of
from multilevelcoda_pymc.progress import shown_if_slow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_VALUES = 5


@dataclass(eq=False, repr=False)
class MarginalMeans(Estimates):
    """Adjusted means for each combination of the `by` variables."""

    component_name: str = "outcome"
    components: tuple[str, ...] = ()
    # What ratios are of, and the way there. Some links have none, so it is asked only for a ratio.
    original: Callable[[], tuple[str, Inverse] | None] | None = None

    def sum_parts(self, groups: Mapping[str, Sequence[str]]) -> "MarginalMeans":
        """Add a compositional outcome's parts together, draw by draw.

        Parameters
        ----------
        groups
            Each sum's name, with its parts.

        Returns
        -------
        MarginalMeans

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> m = mc.fit("ilr ~ (1|ID)", mc.datasets.example_composition(), random_seed=1)
        >>> means = mc.marginal_means(m).sum_parts({"in bed": ["TST", "WAKE"]})
        >>> means.summary()["part"].tolist()
        ['in bed', 'MVPA', 'LPA', 'SB']
        """
        return self._regrouped(summed(self.components, groups), self.quantity)

    def shares(self, parts: Sequence[str]) -> "MarginalMeans":
        """These parts as shares of their own sum.

        Parameters
        ----------
        parts
            Some of a compositional outcome's.

        Returns
        -------
        MarginalMeans

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> m = mc.fit("ilr ~ (1|ID)", mc.datasets.example_composition(), random_seed=1)
        >>> mc.marginal_means(m).shares(["MVPA", "LPA"]).summary()["mean"].sum().round(6).item()
        1.0
        """
        subject = self.quantity[0].lower() + self.quantity[1:]
        return self._regrouped(shared(self.components, parts), f"Share of the {subject}")

    def taken(self, rows: Array) -> Self:
        kept = super().taken(rows)
        if not self.components:
            return kept
        components = tuple(kept.keys[self.component_name].unique())
        return (
            kept
            if components == self.components
            else replace(kept, components=components, original=None)
        )

    def plot(
        self, ci_prob: float = 0.95, labels: GivenLabels = None, *, ax: Place = None
    ) -> "Figure":
        """The means against the first `by` variable, with a panel per part.

        Parameters
        ----------
        ci_prob
            The probability within the intervals.
        labels
            New names for parts, levels and columns.
        ax
            Axes to draw in: one for each panel, or one to divide among them.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.marginal_means(mc.datasets.example_fit(), "Female").plot().savefig("means.pdf")
        """
        return attached("MarginalMeans.plot")(self, ci_prob, labels, ax)

    def _regrouped(self, regrouping: Regrouping, quantity: str) -> "MarginalMeans":
        labels, apply = regrouping
        settings = self.keys[:: len(self.components)].drop(columns=self.component_name)
        keys = crossed(settings, {self.component_name: labels})
        return replace(
            self,
            keys=keys,
            values=self._by_component(apply),
            extra={name: np.full(len(keys), notes[0]) for name, notes in self.extra.items()},
            components=labels,
            quantity=quantity,
            original=None,
        )

    def _by_component(self, apply: Inverse) -> Array:
        count = self.values.shape[1]
        values = self.values.reshape(-1, len(self.components) or 1, count).swapaxes(0, 1)
        return apply(values).swapaxes(0, 1).reshape(-1, count)

    def _compared(self, is_ratio: bool) -> tuple[str, Array]:
        if is_ratio and self.original and (original := self.original()):
            name, undo = original
            return name, self._by_component(undo)
        return super()._compared(is_ratio)


@shown_if_slow("Averaging over the rows")
def marginal_means(
    m: Fit | Surface,
    by: str | Sequence[str] | At = None,
    at: At = None,
    scale: str = "response",
    *,
    ref: str = "sample",
    group_effects: str | None = None,
    weight: str = "equal",
    factors: str = "observed",
    mean: str | None = None,
    time: ArrayLike | None = None,
) -> MarginalMeans:
    """The expected outcome at each value of the `by` variables, adjusted for the rest.

    Every fitted row is predicted with `by` set, and the predictions are averaged within and then
    over clusters, with the model's weights.

    Parameters
    ----------
    m
        A fit.
    by
        Covariates, or a dict that gives their values. A factor takes all its levels, a number
        with up to five values those, and any other its mean and one SD either side.
    at
        Values for these or other covariates.
    ref
        "sample" averages over the fitted rows. "grandmean" predicts one typical row: numbers at
        their means, and a composition at its grand mean.
    group_effects
        "integrate" averages over the population of groups, and "zero" takes a typical one. By
        default the first for "sample", and the second for "grandmean".
    weight, factors
        As in `substitution`.
    mean
        For a composition: "geometric" averages log-ratios, and "arithmetic" amounts, residuals
        included. By default the one that the family models.
    time
        For times to an event: the risk within this long of entry, with each person counted once.
    scale
        "response" or "link".

    Returns
    -------
    MarginalMeans

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> means = mc.marginal_means(mc.datasets.example_fit(), "Female")
    >>> means.contrasts().summary()["contrast"].tolist()
    ['1 - 0']
    """
    if isinstance(m, Fit) and m.design.is_competing:
        ask = partial(marginal_means, ref=ref, group_effects=group_effects, weight=weight)
        each = [
            ask(own, by, at, scale, factors=factors, mean=mean, time=time) for own in m.outcomes
        ]
        return _by_cause(m, each, scale)
    check_choice("ref", ref, ("sample", "grandmean"))
    group_effects = group_effects or ("integrate" if ref == "sample" else "zero")
    check_choice("group_effects", group_effects, ("zero", "integrate"))
    surface = surface_of(m)
    scenarios(surface, at)
    given = {**(by if isinstance(by, Mapping) else {}), **(at or {})}
    names = tuple(dict.fromkeys([*column_names(by, "by"), *given]))
    settings = scenarios(
        surface,
        {
            name: given[name] if name in given else _default_values(surface, name, weight)
            for name in names
        },
    )
    times = checked_times(surface, time)
    if times and scale != "response":
        raise Error("time= gives risks, which have no other scale. Drop scale=.")
    measure = risk(surface, times) if times else measure_of(surface, scale)
    components = measure.components or (() if names else (surface.response.name,))
    check_size(len(settings) * (len(components) or 1) * surface.count, "Ask for fewer values.")
    kind = _kind_of_mean(surface, scale, mean)
    equal = balanced_factors(surface, factors, names)

    def averaged(own: Surface) -> Array:
        measure = risk(own, times) if times else measure_of(own, scale)
        finish: Inverse = np.asarray
        if kind == "geometric":
            measure, finish = geometric_mean(own)
        own = standardised_over(own, times, {name: [s[name] for s in settings] for name in names})
        if ref == "sample":
            grid = sample_grid(own, weight, [*names, *equal], merge=not measure.is_linear)
        else:
            grid = reference_grid(own, False, None, weight, [*names, *equal])
        grid = balanced(own, grid, equal)
        integrate = group_effects == "integrate"
        if kind == "arithmetic" or (scale == "response" and own.link.name == "softmax"):
            measure, integrate = arithmetic_mean(own, integrate, len(grid.weights))
        return np.vstack(
            [finish(average(own, grid.fixing(s), measure, integrate)) for s in settings]
        )

    versions = surface.imputations() if ref == "sample" else []
    values = np.hstack([averaged(own) for own in versions or [surface]])
    if (
        group_effects == "integrate"
        and surface.groupings
        and not (measure.is_linear or kind or times)
    ):
        _warn_of_heavy_tails(values)

    component_name = "part" if kind else "outcome"
    keys = crossed(
        pd.DataFrame(settings), {"time": times} if times else {component_name: components}
    )
    quantity = (
        f"{kind} mean {outcome_name(surface)}" if kind else f"expected {expected_name(surface)}"
    )
    if scale == "link":
        quantity = link_name(surface).removeprefix("the ")
    if times:
        return MarginalMeans(
            keys,
            values,
            surface.chains,
            _capital(risk_name(surface)),
            None,
            by=(*names, "time"),
            time_name=SINCE_ENTRY,
        )
    return MarginalMeans(
        keys,
        values,
        surface.chains,
        _capital(quantity),
        None,
        by=names,
        extra={"average": np.full(len(keys), kind)} if kind else {},
        component_name=component_name,
        components=components,
        original=partial(ratio_scale, surface, scale),
    )


def _by_cause(m: Fit, results: list[MarginalMeans], scale: str) -> MarginalMeans:
    whole = stacked(m, list(map(labelled, m.outcomes, results)))
    return replace(
        whole,
        by=(*whole.by, "outcome"),
        components=(),
        original=results[0].original if scale == "link" else None,
    )


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _kind_of_mean(surface: Surface, scale: str, mean: str | None) -> str:
    """Which mean of a composition is wanted; '' for any other quantity."""
    if surface.response.composition and scale == "response":
        family = surface.family
        kind = mean or ("geometric" if family.residuals and not family.is_counted else "arithmetic")
        check_choice("mean", kind, ("geometric", "arithmetic"))
        if kind == "geometric" and family.takes_zero_parts and not family.residuals:
            raise Error("Parts that can be zero have no geometric mean. Drop mean=.")
        return kind
    if mean is not None:
        raise Error("mean= is for the amounts of a compositional outcome. Drop it.")
    return ""


def _warn_of_heavy_tails(values: Array) -> None:
    """Under a log link, a group SD's rare large draws enter as exp(SD² / 2)."""
    lower, upper = np.quantile(values, [0.025, 0.975], axis=1)
    if (values.std(1) > upper - lower + 1e-9 * np.abs(upper)).any():
        warn(
            "There are too few groups to know their population's mean: a few draws dominate the "
            'columns "mean" and "sd", though the interval holds. Pass group_effects="zero" for a '
            "typical group.",
            ConvergenceWarning,
        )


def _default_values(surface: Surface, name: str, weight: str) -> list[Level]:
    check_covariate(surface, name)
    values = observed_values(surface, name)
    if name in surface.factors or len(values) <= _FEW_VALUES:
        return values
    column = surface.data[name].to_numpy()
    weights = sample_grid(surface, weight, (), merge=False).weights
    mean = np.average(column, weights=weights)
    spread = np.sqrt(np.average((column - mean) ** 2, weights=weights))
    return np.clip([mean - spread, mean, mean + spread], values[0], values[-1]).tolist()
