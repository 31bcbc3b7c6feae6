"""The `Fit`: a model, the rows it was fitted on, and its posterior."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Seed
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.backends.native import with_group_effects
from multilevelcoda_pymc.backends.protocol import ATTACHED, Settings
from multilevelcoda_pymc.columns.response import count_events, read_outcome
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import ConvergenceWarning, Error, check_choice, listing, warn
from multilevelcoda_pymc.fitting.occurrence import occurrence_problems
from multilevelcoda_pymc.fitting.pooling import (
    IMPUTED,
    UNADJUSTED,
    combined_r_hat,
    missing_information,
    unpooled,
)
from multilevelcoda_pymc.fitting.ratios import ratio_kinds
from multilevelcoda_pymc.fitting.references import reference_rows
from multilevelcoda_pymc.fitting.structure import structural_problems
from multilevelcoda_pymc.fitting.summary import (
    Rope,
    convergence_problems,
    describe,
    diagnostics,
    evidence,
    parameter_draws,
    parameter_names,
)
from multilevelcoda_pymc.io.rounding import rounded
from multilevelcoda_pymc.io.saved_fit import read_fit, write_fit
from multilevelcoda_pymc.labels import GivenLabels
from multilevelcoda_pymc.model.binding import Data
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.generative import generative_model
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.priors.choice import PriorTable
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.terms.horseshoe import PART_BETA

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Rows(Protocol):
    """What `predict` returns."""

    @property
    def draws(self) -> xr.DataArray: ...

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame: ...

    def table(self, ci_prob: float = 0.95) -> pd.DataFrame: ...

    def plot(
        self, ci_prob: float = 0.95, labels: GivenLabels = None, *, ax: Place = None
    ) -> "Figure": ...

    def sum_parts(self, groups: Mapping[str, Sequence[str]]) -> Self: ...

    def shares(self, parts: Sequence[str]) -> Self: ...


_FEWEST_DEGREES = 3  # Below this, a t distribution has no variance.


class Fit:
    """A fitted model, made by `fit` or `load`.

    `idata` is the ArviZ DataTree, and `data` holds the rows and columns that the model used.
    """

    def __init__(
        self,
        model: Model,
        idata: xr.DataTree,
        settings: Settings,
        imputations: int = 1,
        equations: Sequence[Equation] = (),
    ) -> None:
        self.model = model
        self.spec = model.spec
        # Analyses see only these equations.
        self.design = replace(model.design, equations=tuple(equations or model.design.written))
        self.has_rows = np.any([own.has_rows(model.rows) for own in self.design.equations], axis=0)
        self.data = model.rows if self.has_rows.all() else model.rows[self.has_rows]
        self.idata = idata
        self.settings = settings
        self.imputations = imputations  # how many fits' chains were pooled

    def outcome(self, name: str) -> "Fit":
        """The same fit, for analyses of one of its outcomes.

        Parameters
        ----------
        name
            An equation's left side, or a competing cause.

        Returns
        -------
        Fit

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> comp = mc.datasets.example_composition()
        >>> both = mc.fit(["SB ~ Female + (1|ID)", "Stress ~ SB + (1|ID)"], comp.data)
        >>> len(mc.marginal_means(both.outcome("SB"), "Female").summary())
        2
        """
        fits = {own.equation.response.name: own for own in self.outcomes}
        check_choice("outcome", name, list(fits))
        return fits[name]

    @cached_property
    def outcomes(self) -> list["Fit"]:
        """One for each equation."""
        equations = self.design.equations
        if len(equations) == 1:
            return [self]
        return [
            Fit(self.model, self.idata, self.settings, self.imputations, [own]) for own in equations
        ]

    @property
    def rivals(self) -> list["Fit"]:
        """Of the causes that compete with its own."""
        others = self.model.design.rivals(self.equation)
        return [
            Fit(self.model, self.idata, self.settings, self.imputations, [own]) for own in others
        ]

    @cached_property
    def each_imputation(self) -> list["Fit"]:
        """The fits that were pooled, each with its own rows and chains; none for any other fit."""
        if IMPUTED not in self.idata:
            return []
        return [
            Fit(Model(self.spec, rows), tree, self.settings, 1, self.design.equations)
            for rows, tree in unpooled(self.model.rows, self.idata, self.imputations)
        ]

    @property
    def equation(self) -> Equation:
        first, *others = self.design.equations
        if others:
            names = listing(own.name for own in self.design.equations)
            raise Error(
                f"This takes one of the outcomes {names}. Pass m.outcome({others[-1].name!r})."
            )
        return first

    @property
    def encoded(self) -> EncodedEquation:
        return next(own for own in self.model.encoded if own.equation.name == self.equation.name)

    @cached_property
    def reference_rows(self) -> pd.DataFrame:
        """The rows that questions start from."""
        return reference_rows(self.model, self.equation, self.idata["posterior"].to_dataset())

    @cached_property
    def pymc_model(self) -> pm.Model:
        """The generative PyMC model. Its variables are those of `idata`."""
        return generative_model(self.model)

    def refittable(self, purpose: str) -> Model:
        """The model, unless the draws may be of one that the user added to."""
        if self.settings.backend == ATTACHED:
            raise Error(
                f"{purpose} refits the model, and would leave out whatever was added to it before "
                "attach. Use the result of mc.fit, or compare attached fits with mc.loo."
            )
        return self.model

    @property
    def formula(self) -> str:
        return self.design.formula

    @property
    def priors(self) -> PriorTable:
        """The priors in force."""
        return PriorTable(self.spec.priors)

    @property
    def draws(self) -> xr.DataArray:
        """The draws behind `summary`: (chain, draw, parameter)."""
        return parameter_draws(self.idata["posterior"].to_dataset())

    def arrays(self, group: str = "posterior") -> Draws:
        return Draws(self.equation, self.idata[group].to_dataset())

    @cached_property
    def unadjusted(self) -> Draws:
        """The draws as they were sampled. Only those are a posterior, as likelihoods need."""
        return Draws(self.equation, self.sampled_posterior)

    @cached_property
    def sampled_posterior(self) -> xr.Dataset:
        return with_group_effects(self.model, self._sampled, self.settings.seed)

    @property
    def _sampled(self) -> xr.Dataset:
        return self.idata[UNADJUSTED if UNADJUSTED in self.idata else "posterior"].to_dataset()

    def summary(
        self, ci_prob: float = 0.95, rope: Rope = None, exponentiate: bool = False
    ) -> pd.DataFrame:
        """A row per parameter.

        Parameters
        ----------
        ci_prob
            The probability within the equal-tailed interval.
        rope
            A region of practical equivalence, which adds `pd` and `in_rope`.
        exponentiate
            Give coefficients as odds, hazard or rate ratios. The column `exponentiated` marks them,
            and `median` is added, since a long tail can carry a ratio's mean past 1.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower`, `upper`, R-hat and effective sizes. A pooled fit adds `fmi`, the
            fraction of missing information.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_fit().summary().index[:3].tolist()
        ['Intercept', 'bilr1', 'bilr2']
        """
        draws = self.draws
        names = draws.indexes["parameter"]
        values = draws.to_numpy().reshape(-1, len(names)).T.copy()
        is_ratio = names.isin(
            ratio_kinds(self.design, self.coefficient_names) if exponentiate else []
        )
        values[is_ratio] = np.exp(values[is_ratio])
        table = describe(values, ci_prob) | evidence(values, 1.0 * is_ratio[:, None], rope)
        summary = pd.DataFrame(table, names).join(self._diagnostics)
        if exponentiate:
            summary.insert(1, "median", np.median(values, axis=1))
            summary["exponentiated"] = is_ratio
        if self.imputations > 1:
            summary["fmi"] = missing_information(
                draws, self.imputations, summary["ess_bulk"].to_numpy()
            )
        return summary

    def convergence_problems(self) -> list[str]:
        """Divergences, a high R-hat or a low effective sample size, each with what to do.

        Returns
        -------
        list of str
            Empty if the sampler did well. `problems` includes these.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_fit().convergence_problems()
        []
        """
        return convergence_problems(self._diagnostics, self.idata["sample_stats"].to_dataset())

    def problems(self) -> list[str]:
        """Failed convergence checks and other reasons to doubt the fit, each with what to do.

        Returns
        -------
        list of str
            Empty if nothing was found.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_fit().problems()
        []
        """
        design = self.design
        found = self.convergence_problems()
        has_converged = not found
        found += (
            x for own in self.outcomes for x in occurrence_problems(own.encoded, has_converged)
        )
        if self.spec.separated:
            found.append(
                f"Separation: {listing(self.spec.separated, 5)} can predict some rows perfectly, "
                "so only the priors limit the size of those coefficients. Merge rare categories, "
                "or drop the term."
            )
        if self.spec.left_out:
            found.append(
                f"The imputation left out {'; '.join(self.spec.left_out)}. Effects of the filled "
                "values, and those adjusted for them, may be biased."
            )
        if design.lacks_adjustment:
            found.append(
                "This weighted fit was saved by version 0.1, whose intervals ignore the survey "
                "design and are too narrow. Refit it to adjust them."
            )
        if design.survey and design.survey.degrees_of_freedom < _FEWEST_DEGREES:
            found.append(
                f"The design has only {design.survey.degrees_of_freedom} degrees of freedom, so "
                "means and SDs are unstable. Pass psu= the units that were sampled."
            )
        return found + self._structural_problems

    @cached_property
    def _structural_problems(self) -> list[str]:
        return list(structural_problems(self.model, self.idata["posterior"].to_dataset()))

    def warned(self) -> Self:
        """The same fit, after a warning for each of its problems."""
        for message in self.problems():
            warn(message, ConvergenceWarning)
        return self

    @property
    def coefficient_names(self) -> list[str]:
        """The parameters that are population-level coefficients."""
        names = parameter_names(self.idata["posterior"].to_dataset())
        return [*names.get("beta", ()), *names.get(PART_BETA, ())]

    def table(
        self,
        ci_prob: float = 0.95,
        digits: int | None = None,
        labels: GivenLabels = None,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """The coefficients as a paper prints them, with the size of the sample.

        Parameters
        ----------
        ci_prob, digits, labels, exponentiate
            As in `mc.table`, which sets several fits side by side.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.export(mc.datasets.example_fit().table(), "coefficients.docx")
        """
        return attached("table")(
            {"Estimate": self}, ci_prob, digits, labels, exponentiate=exponentiate
        )

    def plot(
        self, ci_prob: float = 0.95, labels: GivenLabels = None, *, ax: Place = None
    ) -> "Figure":
        """A forest plot of the parameters.

        Parameters
        ----------
        ci_prob, labels, ax
            The intervals' probability, new names, and axes to draw in.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> figure = mc.datasets.example_fit().plot()
        """
        return attached("Fit.plot")(self, ci_prob, labels, ax)

    def predict(
        self,
        newdata: Data | None = None,
        kind: str = "expected",
        group_effects: str = "fitted",
        random_seed: Seed = None,
        *,
        time: ArrayLike | None = None,
    ) -> Rows:
        """Predict each row of `newdata`, or of the fitted data.

        Parameters
        ----------
        newdata
            A frame with the raw parts and the covariates. A fitted id keeps its fitted mean
            composition; a new id gets the mean of its new rows; without an id column, each row
            is its own mean.
        kind
            "expected" value, "linear" predictor, or "predictive" draws of new outcomes.
        group_effects
            "fitted" uses a known group's own effects and draws a new group's; a missing id column
            means none. "zero" leaves them out, and "integrate" averages over new groups.
        time
            For times to an event: the risk within this long of each row's entry. Of fitted
            start-stop rows, each person's first is predicted.
        random_seed
            Makes the result reproducible.

        Returns
        -------
        Rows
            Estimates with a row for each of the data's. `.summary()` works in blocks, so any number
            fits in memory.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> days = mc.datasets.load("sleep_wake")
        >>> len(mc.datasets.example_fit().predict(days.head()).summary())
        5
        """
        return attached("Fit.predict")(self, newdata, kind, group_effects, random_seed, time=time)

    @shown_if_slow("Saving")
    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file. It holds the participant-level rows that the model used.

        Parameters
        ----------
        path
            The file, usually ending in .nc. An existing one is replaced only once the new one is
            whole.

        Returns
        -------
        None

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.datasets.example_fit().save("stress.nc")
        """
        write_fit(path, self.model, self.idata, self.settings, self.imputations)

    def __repr__(self) -> str:
        return "\n".join([*self.heading(), "", self._table().to_string()])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape('\n'.join(self.heading()))}</pre>{self._table().to_html()}"

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        # Imputations differ on purpose, so each is checked on its own.
        draws = parameter_draws(self._sampled)
        runs = np.split(np.arange(draws.sizes["chain"]), self.imputations)
        tables = np.array([diagnostics(draws[chains]) for chains in runs])
        combined = {
            "r_hat": combined_r_hat(tables[..., 0]),
            "ess_bulk": tables[..., 1].sum(0),
            "ess_tail": tables[..., 2].sum(0),
        }
        return pd.DataFrame(combined, draws.indexes["parameter"])

    def _table(self) -> pd.DataFrame:
        return rounded(self.summary())

    def heading(self) -> list[str]:
        """Lines on the formula, family, data and draws, then any convergence problems."""
        spec = self.spec
        sizes = self.idata["posterior"].sizes
        rows = f"{len(self.data):,} rows"
        if spec.subset:
            rows += f" with {spec.subset}"
        if spec.dropped_rows:
            rows += f" ({spec.dropped_rows:,} dropped for missing values)"
        groups = (group for predictor in self.design.predictors for group in predictor.groups)
        counts = (f", {sizes[f'{own.variable}_level']:,} levels of {own.name}" for own in groups)
        rows += "".join(dict.fromkeys(counts))
        lines = [
            f"Formula: {self.formula}",
            f"Family:  {self.design.families}",
            f"Data:    {rows}",
            f"Draws:   {sizes['chain']} chains of {sizes['draw']:,}; 95% intervals",
        ]
        if self.design.equations[0].response.event:
            lines.append(f"Events:  {self._events()}")
        if rounding := self.design.equations[0].response.rounding:
            lines.append(f"Times:   read as {rounding}; to change that, see rounded= in censored")
        if self.design.equations[1:] and not self.design.is_competing:
            own_rows = (f"{len(own.data):,} for {own.equation.name}" for own in self.outcomes)
            lines.append(f"Rows:    {', '.join(own_rows)}")
        if any(mean.is_composition for mean in self.design.latent_means):
            lines.append("Means:   each cluster's mean composition is latent")
        if survey := self.design.survey:
            lines.append(f"Design:  adjusted for {survey}")
        if self.imputations > 1:
            lines.append(f"Pooled:  {self.imputations} imputations")
        return [*lines, *(f"Warning: {problem}" for problem in self.problems())]

    def _events(self) -> str:
        counts = []
        for own in (own for own in self.outcomes if own.equation.response.event):
            seen = count_events(
                own.equation.response, read_outcome(own.equation.response, own.data)
            )
            counts.append(f"{seen:,.0f} {own.equation.name}".strip())
        text = ", ".join(counts)
        if person := self.design.equations[0].response.person:
            count = len(clusters(self.outcomes[0].data, person).categories)
            text += f" among {count:,} people ({':'.join(person)})"
        return text


@shown_if_slow("Loading")
def load(path: str | PathLike[str]) -> Fit:
    """Open a fit written by `Fit.save`. Nothing in the file is executed.

    Parameters
    ----------
    path
        The file, from this release or an earlier one.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.datasets.example_fit().save("stress.nc")
    >>> mc.load("stress.nc").formula
    'Stress ~ bilr + wilr + Female + (1|ID)'
    """
    model, idata, settings, imputations = read_fit(path)
    idata["posterior"] = with_group_effects(model, idata["posterior"].to_dataset(), settings.seed)
    return Fit(model, idata, settings, imputations)
