"""`pool`: the fits of several imputations as one posterior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from msgspec.structs import replace

from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.inference.fitted import Fit


def pool(fits: Sequence[Fit]) -> Fit:
    """One `Fit` whose chains are those of all the fits, which is the mixture of their posteriors.

    References use the imputations' average coordinates. R-hat is judged within each imputation.
    """
    fits = list(fits) if np.iterable(fits) else []
    if len(fits) < 2 or not all(isinstance(m, Fit) and m.spec.imputations == 1 for m in fits):
        raise Error("Pass a list of two or more results of mc.fit, one for each imputation.")
    first = fits[0]
    for other in fits[1:]:
        if _outline(other) != _outline(first) or not other.data.index.equals(first.data.index):
            raise Error(
                "Pooled fits must share their formula, family, rows and number of draws. Terms "
                "that learn from imputed values (poly, bs, s, scale, center) differ between "
                "imputations: write them out, as in x + I(x**2)."
            )
    groups = {"observed_data": first.idata["observed_data"].to_dataset()}
    for name in ("posterior", "sample_stats"):
        joined = xr.concat([m.idata[name].to_dataset() for m in fits], "chain", join="exact")
        groups[name] = joined.assign_coords(chain=np.arange(joined.sizes["chain"]))
    for variable in groups["posterior"].values():
        variable.attrs.pop("drawn_on_demand", None)
    data = first.data.copy()
    for name in data.select_dtypes("number"):
        if not all(m.data[name].equals(data[name]) for m in fits):
            data[name] = np.mean([m.data[name] for m in fits], axis=0)
    return Fit(replace(first.spec, imputations=len(fits)), data, xr.DataTree.from_dict(groups))


def _outline(m: Fit) -> tuple[Any, ...]:
    design, sizes = m.spec.design, dict(m.idata["posterior"].sizes)
    return (
        design.predictors,
        design.compositions,
        design.response.name,
        m.spec.family,
        m.spec.link,
        sizes,
    )
