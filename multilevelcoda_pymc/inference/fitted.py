"""The `Fit`: a model, the rows it was fitted on, and its posterior."""

import html
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from multilevelcoda_pymc.arrays import Seed
from multilevelcoda_pymc.errors import FileError, listing
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.fingerprint import fingerprint
from multilevelcoda_pymc.inference.posterior import Draws
from multilevelcoda_pymc.inference.recovery import with_group_effects
from multilevelcoda_pymc.inference.specification import Specification
from multilevelcoda_pymc.inference.storage import read_fit, write_fit
from multilevelcoda_pymc.inference.summary import (
    convergence_problems,
    describe,
    diagnostics,
    parameter_draws,
)
from multilevelcoda_pymc.model.graph import build_graph
from multilevelcoda_pymc.model.priors import Priors
from multilevelcoda_pymc.model.problem import Problem, pose

if TYPE_CHECKING:
    from matplotlib.figure import Figure


UNADJUSTED = "unadjusted_posterior"  # the sampler's own draws, where a survey design moved them
_FEWEST_DEGREES = 3  # Below this, a t distribution has no variance.


class Fit:
    """A fitted model, made by `fit` or `load`.

    `idata` is the ArviZ DataTree, and `data` holds the rows and columns that the model used.
    """

    def __init__(
        self,
        spec: Specification,
        data: pd.DataFrame,
        idata: xr.DataTree,
        problem: Problem | None = None,
        family: Family | None = None,
    ) -> None:
        self.spec, self.data, self.idata = spec, data, idata
        self.layout = problem.layout if problem else spec.layout(family)
        if problem:
            self.problem = problem

    @cached_property
    def problem(self) -> Problem:
        return pose(self.layout, self.data)

    @cached_property
    def pymc_model(self) -> pm.Model:
        """The model's PyMC graph. Group effects are integrated out of it or non-centred."""
        return build_graph(self.problem, self.spec.priors).model

    @property
    def formula(self) -> str:
        return self.spec.design.formula

    @property
    def priors(self) -> Priors:
        """The priors in force."""
        return Priors(self.spec.priors)

    @property
    def draws(self) -> xr.DataArray:
        """The draws behind `summary`: (chain, draw, parameter)."""
        return parameter_draws(self.idata["posterior"].to_dataset())

    def arrays(self, group: str = "posterior") -> Draws:
        return Draws(self.layout, self.idata[group].to_dataset())

    @cached_property
    def unadjusted(self) -> Draws:
        """The draws as they were sampled. Only those are a posterior, as likelihoods need."""
        sampled = with_group_effects(self.problem, self._sampled, self.spec.settings.seed)
        return Draws(self.layout, sampled)

    @property
    def _sampled(self) -> xr.Dataset:
        return self.idata[UNADJUSTED if UNADJUSTED in self.idata else "posterior"].to_dataset()

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """A row per parameter: mean, SD, equal-tailed interval, R-hat and effective sizes."""
        draws = self.draws
        table = describe(draws.to_numpy().reshape(-1, draws.sizes["parameter"]).T, ci_prob)
        return pd.DataFrame(table, draws.indexes["parameter"]).join(self._diagnostics)

    def convergence_problems(self) -> list[str]:
        return convergence_problems(self._diagnostics, self.idata["sample_stats"].to_dataset())

    def problems(self) -> list[str]:
        """Failed convergence checks and other reasons to doubt the fit, each with what to do."""
        design = self.spec.design
        found = self.convergence_problems()
        if self.spec.separated:
            found.append(
                f"Separation: {listing(self.spec.separated, 5)} can predict some rows perfectly, "
                "so only the priors limit the size of those coefficients. Merge rare categories, "
                "or drop the term."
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
        return found

    def plot(self, ci_prob: float = 0.95) -> "Figure":
        """A forest plot of the parameters."""
        from multilevelcoda_pymc.plots.forest import plot_parameters

        return plot_parameters(self, ci_prob)

    def predict(
        self,
        newdata: Any = None,
        kind: str = "expected",
        group_effects: str = "fitted",
        random_seed: Seed = None,
    ) -> Any:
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
        """
        from multilevelcoda_pymc.prediction.predict import predict

        return predict(self, newdata, kind, group_effects, random_seed)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file. It holds the participant-level rows that the model used."""
        write_fit(path, self.spec, self.data, self.idata)

    def __repr__(self) -> str:
        return "\n".join([*self.heading(), "", self._table().to_string()])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape('\n'.join(self.heading()))}</pre>{self._table().to_html()}"

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        # Imputations differ on purpose, so each is checked on its own.
        draws = parameter_draws(self._sampled)
        runs = np.split(np.arange(draws.sizes["chain"]), self.spec.imputations)
        tables = np.array([diagnostics(draws[chains]) for chains in runs])
        combined = {
            "r_hat": tables[..., 0].max(0),
            "ess_bulk": tables[..., 1].sum(0),
            "ess_tail": tables[..., 2].sum(0),
        }
        return pd.DataFrame(combined, draws.indexes["parameter"])

    def _table(self) -> pd.DataFrame:
        formats = {"r_hat": "{:.2f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}"}
        return self.summary().apply(
            lambda column: column.map(formats.get(column.name, "{:#.3g}").format)
        )

    def heading(self) -> list[str]:
        """Lines on the formula, family, data and draws, then any convergence problems."""
        spec, sizes = self.spec, self.idata["posterior"].sizes
        rows = f"{len(self.data):,} rows"
        if spec.subset:
            rows += f" with {spec.subset}"
        if spec.dropped_rows:
            rows += f" ({spec.dropped_rows:,} dropped for missing values)"
        for block in self.layout.blocks:
            if block.grouping is not None:
                rows += f", {sizes[f'{block.variable}_level']:,} levels of {block.name}"
        lines = [
            f"Formula: {self.formula}",
            f"Family:  {spec.family} ({spec.link} link)",
            f"Data:    {rows}",
            f"Draws:   {sizes['chain']} chains of {sizes['draw']:,}; 95% intervals",
        ]
        if survey := spec.design.survey:
            lines.append(f"Design:  adjusted for {survey}")
        if spec.imputations > 1:
            lines.append(f"Pooled:  {spec.imputations} imputations")
        return [*lines, *(f"Warning: {problem}" for problem in self.problems())]


def load(path: str | PathLike[str]) -> Fit:
    """Open a fit written by `Fit.save`. Nothing in the file is executed."""
    result = Fit(*read_fit(path))
    saved = result.spec.family_fingerprint
    found = fingerprint(result.layout.family, result.spec.link) if saved else ()
    if len(found) != len(saved) or not np.allclose(found, saved, rtol=1e-6):
        raise FileError(
            f"{path} was fitted with another family named {result.spec.family!r} than the one now "
            "registered. Pass its own to mc.register_family first."
        )
    posterior = result.idata["posterior"].to_dataset()
    if any(block.variable not in posterior for block in result.layout.blocks):
        result.idata["posterior"] = with_group_effects(
            result.problem, posterior, result.spec.settings.seed
        )
    return result
