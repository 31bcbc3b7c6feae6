"""`build`: a checked model that has not been sampled."""

from collections.abc import Mapping
from functools import cached_property

import pymc as pm
import xarray as xr

from multilevelcoda_pymc.arrays import Seed, new_seed
from multilevelcoda_pymc.backends.protocol import ATTACHED, Run, Settings
from multilevelcoda_pymc.columns.selection import Selection, Subset
from multilevelcoda_pymc.errors import DataError, Error
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.sampling import finished, sample_posterior
from multilevelcoda_pymc.model.attachment import check_identity, checked_posterior, plain_statistics
from multilevelcoda_pymc.model.binding import Data, Formula
from multilevelcoda_pymc.model.generative import generative_model, is_unchanged
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.ranks import Rank
from multilevelcoda_pymc.model.specification import Families, Links, specify
from multilevelcoda_pymc.priors.choice import PriorTable
from multilevelcoda_pymc.priors.specs import GivenPriors


class BuiltModel:
    """A model and its rows, made by `build`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.data = model.rows

    @cached_property
    def pymc_model(self) -> pm.Model:
        """The generative model, to inspect, extend and sample as you like."""
        return generative_model(self.model)

    @property
    def priors(self) -> PriorTable:
        """The priors in force."""
        return PriorTable(self.model.priors)

    def fit(
        self,
        draws: int = 1000,
        chains: int = 4,
        random_seed: Seed = None,
        progressbar: bool = True,
        *,
        tune: int | None = None,
        target_accept: float | None = None,
        cores: int | None = None,
        backend: str = "auto",
        sampler_kwargs: Mapping[str, object] | None = None,
    ) -> Fit:
        """Sample the model as it was built.

        Parameters
        ----------
        draws, chains, random_seed, progressbar, tune, target_accept, cores, backend, sampler_kwargs
            As in `mc.fit`.

        Returns
        -------
        Fit

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> built = mc.build("Stress ~ wilr + (1|ID)", mc.datasets.example_composition())
        >>> built.fit(random_seed=1).idata.posterior.sizes["draw"]
        1000
        """
        if "pymc_model" in vars(self) and not is_unchanged(self.pymc_model, self.model):
            raise Error(
                "pymc_model has been added to or given other data, and fit would leave that out. "
                "Sample it with pm.sample, and pass the result to attach."
            )
        settings = Settings(draws, tune, chains, new_seed(random_seed), target_accept, backend)
        settings.check()
        return sample_posterior(self.model, settings, cores, progressbar, sampler_kwargs).warned()

    def attach(self, idata: xr.DataTree, random_seed: Seed = None) -> Fit:
        """A `Fit` from draws of `pymc_model`, or of a model that extends it.

        Variables that you added stay in its `idata`. Analyses use the equations as they were
        built, on the rows as they were given.

        Parameters
        ----------
        idata
            The draws, such as the result of `pm.sample`.
        random_seed
            For a survey's adjustment.

        Returns
        -------
        Fit

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> m = mc.datasets.example_fit()
        >>> built = mc.build(m.formula, mc.datasets.example_composition())
        >>> built.attach(m.idata).formula
        'Stress ~ bilr + wilr + Female + (1|ID)'
        """
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata:
            raise DataError("attach takes the result of pm.sample: a DataTree with a posterior.")
        posterior = checked_posterior(self.model, idata["posterior"].to_dataset())
        check_identity(self.model, idata)
        statistics = plain_statistics(idata, posterior)
        sizes = posterior.sizes
        tune = idata["posterior"].attrs.get("tuning_steps")
        settings = Settings(
            sizes["draw"], tune and int(tune), sizes["chain"], new_seed(random_seed), None, ATTACHED
        )
        if settings.draws < 4:
            raise DataError(f"There are only {settings.draws} draws a chain. Sample 4 or more.")
        return finished(self.model, Run(posterior, statistics, settings)).warned()

    def __repr__(self) -> str:
        return (
            f"Formula: {self.model.design.formula}\n"
            f"Family:  {self.model.design.families}\n"
            f"Data:    {len(self.data):,} rows, not yet sampled\n\n{self.priors}"
        )


def build(
    formula: Formula,
    data: Data,
    family: Families = "gaussian",
    link: Links = None,
    priors: GivenPriors | None = None,
    *,
    weights: str | None = None,
    frequency_weights: str | None = None,
    strata: str | None = None,
    psu: str | None = None,
    subset: Subset = None,
    rank: Rank = None,
) -> BuiltModel:
    """Check a model against its data and set its priors, without sampling.

    Parameters
    ----------
    formula, data, family, link, priors, weights, frequency_weights, strata, psu, subset, rank
        As in `fit`.

    Returns
    -------
    BuiltModel
        With `.pymc_model`, `.priors`, `.fit(…)` and `.attach(idata)`.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> built = mc.build("Stress ~ wilr + (1|ID)", mc.datasets.example_composition())
    >>> "beta" in built.pymc_model.named_vars
    True
    """
    selection = Selection.of(weights, frequency_weights, strata, psu, subset)
    return BuiltModel(specify(formula, data, family, link, priors, selection, rank))
