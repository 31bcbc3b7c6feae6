"""`proportional_hazards`: whether hazard ratios hold over time, by a score test."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from multilevelcoda_pymc.arrays import Array, first_rows, group_sums
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.columns.risk_sets import PartialLikelihood
from multilevelcoda_pymc.errors import Error, check_probability
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.survey.adjustment import design_variance
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.model.surveys import stratum_labels, unit_codes
from multilevelcoda_pymc.prediction.checks import thinned
from multilevelcoda_pymc.prediction.context import evaluator_for
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.hazards import has_hazard_ratios, log_hazard_scale
from multilevelcoda_pymc.prediction.surface import checked_fit, surface_of
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.terms.tilts import Stratum, strata_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWS = 25  # per chain, over which each row's log hazard is averaged
_EVENTS_PER_PERIOD = 25
_MOST_PERIODS = 8


@dataclass(eq=False, repr=False)
class ProportionalHazards(Estimates):
    """The draws are of each slope's large-sample distribution, and no posterior."""

    # By coefficient and period: the log hazard ratio's `mean` and `sd`, its `average` and `line`.
    periods: pd.DataFrame = field(default_factory=pd.DataFrame)
    scale_name: str = ""

    def plot(
        self, ci_prob: float = 0.95, labels: GivenLabels = None, *, ax: Place = None
    ) -> "Figure":
        """Each coefficient in periods with equally many events, and its slope on log time.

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
        >>> people = mc.datasets.load("cohort").assign(Died=lambda x: x["Cause"] != "alive")
        >>> m = mc.fit("censored(Years, event=Died) ~ Age + Sex", people, "cox", random_seed=1)
        >>> mc.proportional_hazards(m).plot().savefig("hazards.pdf")
        """
        return attached("ProportionalHazards.plot")(self, ci_prob, labels, ax)

    def _compared(self, is_ratio: bool) -> tuple[str, Array]:
        raise Error("These slopes were estimated one by one, so they have no contrasts. Fit tv(x).")

    def _caption(self) -> str:
        return f"{self.quantity} (estimates and 95% intervals)"


@shown_if_slow("Checking the hazards")
def proportional_hazards(m: Fit, level: float = 0.05) -> ProportionalHazards:
    """Check whether each coefficient of a `cox` or `weibull` fit stays the same over time.

    There is a row per coefficient, and one per whole term. `mean` is the slope of the log hazard
    ratio on log time; for a whole term, that of its coefficients' length. `chi_square`, `df` and
    `p` are the score test's, and a row is `flagged` if `p` is below `level`. A survey's design and
    any imputations are allowed for. Terms inside `tv` or `strata` are not tested.

    Parameters
    ----------
    m
        A fit of times to an event.
    level
        The p-value below which a row is flagged.

    Returns
    -------
    ProportionalHazards

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> people = mc.datasets.load("cohort").assign(Died=lambda x: x["Cause"] != "alive")
    >>> m = mc.fit("censored(Years, event=Died) ~ Age + Sex", people, "cox", random_seed=1)
    >>> mc.proportional_hazards(m).summary()["term"].unique().tolist()
    ['Age', 'Sex[male]', 'Sex']
    """
    check_probability("level", level)
    fits = [own for own in checked_fit(m).outcomes if has_hazard_ratios(surface_of(own))]
    if not fits:
        raise Error("proportional_hazards needs the cox or weibull family, with one formula.")
    tables = []
    periods = []
    for own in fits:
        checks = [_Check(each) for each in own.each_imputation or [own]]
        labels = {"outcome": own.equation.name} if m.outcomes[1:] else {}
        tables += [
            labels | _tested(name, columns, checks) for name, columns in checks[0].terms.items()
        ]
        periods += [labels | row for check in checks for row in check.periods()]
    if not tables:
        raise Error("The model has no coefficient outside tv and strata to check.")

    table = pd.DataFrame(tables)
    sizes = m.idata["posterior"].sizes
    count = sizes["chain"] * sizes["draw"]
    levels = (np.random.default_rng(0).permutation(count) + 0.5) / count
    values = table[["slope"]].to_numpy() + table[["sd"]].to_numpy() * stats.t.ppf(
        levels, _degrees(m)
    )
    extra = {name: table[name].to_numpy() for name in ("chi_square", "df", "p")}
    keys = [name for name in ("outcome", "term") if name in table]
    return ProportionalHazards(
        table[keys],
        values,
        sizes["chain"],
        "Slope of the log hazard ratio on log time",
        extra=extra | {"flagged": extra["p"] < level},
        periods=pd.DataFrame(periods).groupby([*keys, "time"], sort=False).mean().reset_index(),
        scale_name=str(fits[0].equation.response.values[0]),
    )


class _Check:
    """One data set's scores for a slope on log time, given the coefficients themselves."""

    def __init__(self, m: Fit) -> None:
        self._m = m
        self.degrees = _degrees(m)
        outcome = m.encoded.outcome
        if outcome.censoring.max() > 1:
            raise Error("This check needs each event's time. Compare a fit with tv(x) by mc.loo.")
        surface = surface_of(m, thinned(m, _DRAWS))
        evaluator = evaluator_for(m, surface)
        scale = log_hazard_scale(surface)
        log_hazards = np.empty(len(m.data))
        for rows in evaluator.blocks():
            log_hazards[rows] = (scale[:, None] * evaluator.arguments(rows)[0][0][0]).mean(0)
        self.coefficients = scale @ surface.predictors[0].coefficients[0] / len(scale)

        x = m.encoded.main.matrices.x
        x = x - x.mean(1, keepdims=True)
        self._units = np.where(x.std(1) > 0, x.std(1), 1)
        self._likelihood = PartialLikelihood(
            outcome,
            strata_of(m.equation.main.linear, m.data).codes,
            x / self._units[:, None],
            log_hazards,
        )
        self._times = outcome.y[0, outcome.censoring == 0]
        self._earliest = self._times[self._times > 0].min() / 2
        self._centre = np.log(np.maximum(self._times, self._earliest)).mean()
        self.terms, varying = self._terms()

        # The coefficients, and the slopes that tv already allows, are estimated too.
        size = len(x)
        blocks = [self._likelihood.information(partial(self._log_time, power=k)) for k in range(3)]
        whole = np.block([blocks[:2], blocks[1:]])
        scores = np.vstack(
            [self._likelihood.scores(np.ones_like), self._likelihood.scores(self._log_time)]
        )
        others = [*range(size), *(size + k for k in varying)]
        inverse = np.linalg.pinv(whole[np.ix_(others, others)], 1e-10, hermitian=True)
        slopes = whole[size:, others] @ inverse
        self._information = whole[size:, size:] - slopes @ whole[others, size:]
        scores = scores[size:] - slopes @ scores[others]
        self._score = scores.sum(1)
        self._variance = self._design_variance(scores) if m.design.survey else self._information

    def slopes(self, columns: list[int]) -> tuple[Array, Array]:
        """If only these coefficients had one: the estimates and their covariance, per SD."""
        cells = np.ix_(columns, columns)
        inverse = np.linalg.pinv(self._information[cells], 1e-10, hermitian=True)
        return inverse @ self._score[columns], inverse @ self._variance[cells] @ inverse

    def units(self, columns: list[int]) -> Array:
        return self._units[columns]

    def periods(self) -> Iterator[dict[str, object]]:
        count = int(np.clip(len(self._times) // _EVENTS_PER_PERIOD, 2, _MOST_PERIODS))
        cuts = np.unique(np.quantile(self._times, np.arange(1, count) / count))
        places = np.searchsorted(cuts, self._times)
        for period in np.unique(places).tolist():

            def is_inside(times: Array, period: int = period) -> Array:
                return 1.0 * (np.searchsorted(cuts, times) == period)

            scores = self._likelihood.scores(is_inside)
            information = np.diag(self._likelihood.information(is_inside)).clip(1e-12)
            variance = (
                np.diag(self._design_variance(scores)) if self._m.design.survey else information
            )
            log_time = self._log_time(self._times[places == period]).mean()
            for name, (k, *others) in self.terms.items():
                if not others and name in self._m.equation.main.linear.labels:
                    unit = self._units[k]
                    yield {
                        "term": name,
                        "time": np.exp(log_time + self._centre),
                        "mean": self.coefficients[k] + scores[k].sum() / information[k] / unit,
                        "sd": np.sqrt(variance[k]) / information[k] / unit,
                        "average": self.coefficients[k],
                        "line": self.coefficients[k] + self.slopes([k])[0][0] / unit * log_time,
                    }

    def _log_time(self, times: Array, power: int = 1) -> Array:
        return (np.log(np.maximum(times, self._earliest)) - self._centre) ** power

    def _terms(self) -> tuple[dict[str, list[int]], list[int]]:
        """The columns of each coefficient and whole term to test, and those inside tv."""
        equation = self._m.equation
        linear = equation.main.linear
        varying = {term.name for term in equation.time_varying}
        owners = [product for product in linear.products for _ in product.labels]
        whole: dict[str, list[int]] = {}
        for k, product in enumerate(owners):
            if not all(isinstance(factor, Stratum) for factor in product.factors):
                whole.setdefault(product.name, []).append(k)
        terms: dict[str, list[int]] = {}
        for name, columns in whole.items():
            if name not in varying:
                terms |= {linear.labels[k]: [k] for k in columns} | {name: columns}
        return terms, [k for name in varying for k in whole[name]]

    def _design_variance(self, scores: Array) -> Array:
        survey = self._m.design.survey
        assert survey is not None
        units = unit_codes(self._m.data, survey)
        strata = stratum_labels(self._m.data, survey.strata)[first_rows(units)]
        return design_variance(group_sums(scores, units, units.max() + 1).T, strata, survey)


def _tested(name: str, columns: list[int], checks: list[_Check]) -> dict[str, object]:
    """By Rubin's rules, if there are several data sets."""
    units = checks[0].units(columns)
    ratios = [units / check.units(columns) for check in checks]
    found = [check.slopes(columns) for check in checks]
    slopes = np.array([slope * ratio for (slope, _), ratio in zip(found, ratios, strict=True)])
    covariance = np.mean(
        [own * np.outer(x, x) for (_, own), x in zip(found, ratios, strict=True)], 0
    )
    if checks[1:]:
        covariance = covariance + (1 + 1 / len(checks)) * np.cov(slopes.T)
    slope = slopes.mean(0)
    df = max(int(np.linalg.matrix_rank(covariance, hermitian=True, rtol=1e-9)), 1)
    chi_square = slope @ np.linalg.pinv(covariance, 1e-9, hermitian=True) @ slope
    degrees = checks[0].degrees
    left = max(degrees - df + 1, 1)
    direction = (
        np.mean([check.coefficients[columns] for check in checks], 0) if columns[1:] else np.ones(1)
    )
    direction = direction / np.linalg.norm(direction) / units
    return {
        "term": name,
        "slope": direction @ slope,
        "sd": np.sqrt(direction @ covariance @ direction),
        "chi_square": chi_square,
        "df": df,
        "p": stats.f.sf(chi_square / df * left / degrees, df, left),
    }


def _degrees(m: Fit) -> float:
    return m.design.survey.degrees_of_freedom if m.design.survey else 1e9
