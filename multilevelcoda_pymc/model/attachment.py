"""Taking in draws of the generative model, whoever made them."""

import zlib

import numpy as np
import xarray as xr

from multilevelcoda_pymc.errors import DataError, listing
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import (
    AUXILIARY,
    SAMPLE,
    Coords,
    coords_of,
    effect_coords,
    posterior_dataset,
    restored,
)

IDENTITY = "model_id"


def identity(model: Model) -> float:
    """A digest of the families, priors and outcomes, which `pm.sample` passes on with its draws."""
    kinds = [(own.family.name, own.link.name) for own in model.design.equations]
    priors = [f"{name} ~ {spec}" for name, spec in model.priors.items()]
    outcomes = [own.outcome.y.astype(np.float32).tobytes() for own in model.encoded]
    return float(zlib.crc32(b"".join([repr((kinds, priors)).encode(), *outcomes])))


def check_identity(model: Model, idata: xr.DataTree) -> None:
    known = idata["constant_data"].get(IDENTITY) if "constant_data" in idata else None
    if known is not None and known.item() != identity(model):
        raise DataError(
            "The draws are of another model: its family, priors or outcomes differ. Build the "
            "model with the same arguments and data as they were."
        )


def checked_posterior(model: Model, posterior: xr.Dataset) -> xr.Dataset:
    """Labelled and ordered as any fit's. Further variables are kept, but out of the summary."""
    expected = {
        name: coords_of(name, [label for unknown in unknowns for label in unknown.labels])
        for name, unknowns in model.variables.items()
    }
    expected |= {block.term.variable: effect_coords(block) for block in model.blocks}
    if absent := [name for name in expected if name not in posterior]:
        raise DataError(
            f"The posterior lacks {listing(absent)}. Pass the draws of this model's pymc_model, "
            "with all its variables. To fix a parameter, give priors= a number for it."
        )
    free = xr.Dataset(
        {name: _aligned(posterior[name], coords) for name, coords in expected.items()}
    )
    own = posterior_dataset(model, restored(model, free), free.sizes["chain"])
    for name, variable in free.items():  # The very draws, and not their round trip.
        own[name] = variable.dims, variable.to_numpy(), own[name].attrs if name in own else {}
    labels = {
        dim: np.array(x, dtype=object)
        for block in model.blocks
        for dim, x in effect_coords(block).items()
    }
    own = own.assign_coords(labels)
    others = posterior.drop_vars([name for name in own if name in posterior])
    others = others.assign_coords({dim: own[dim] for dim in SAMPLE})
    for name, variable in others.items():
        shared = {dim: own[dim].to_numpy() for dim in variable.dims[2:] if dim in own.indexes}
        own[name] = variable.sel(shared).assign_attrs({AUXILIARY: 1})
    return own


def _aligned(variable: xr.DataArray, coords: Coords) -> xr.DataArray:
    name = variable.name
    if set(variable.dims) != {*SAMPLE, *coords}:
        raise DataError(
            f"{name!r} has the dimensions {listing(variable.dims)}, not "
            f"{listing([*SAMPLE, *coords])}. Pass the draws of this model's pymc_model."
        )
    for dim, labels in coords.items():
        if differing := sorted(set(labels) ^ set(map(str, variable[dim].to_numpy()))):
            raise DataError(
                f"The draws are of another model: only one of them has {listing(differing)} in "
                f"{name!r}. Build the model from the same formula and data as they were."
            )
    if not np.isfinite(variable).all():
        raise DataError(f"Some draws of {name!r} are not finite. Sample again, to the end.")
    positions = {
        dim: variable.indexes[dim].get_indexer(list(labels)) for dim, labels in coords.items()
    }
    return variable.transpose(*SAMPLE, *coords).isel(positions).astype(float)


def plain_statistics(idata: xr.DataTree, posterior: xr.Dataset) -> xr.Dataset:
    """The sampler's numbers for each draw, without its messages."""
    given = idata["sample_stats"].to_dataset() if "sample_stats" in idata else xr.Dataset()
    numbers = {
        name: (SAMPLE, x.transpose(*SAMPLE).to_numpy())
        for name, x in given.items()
        if set(x.dims) == set(SAMPLE) and x.dtype.kind in "biuf"
    }
    attrs = {
        key: given.attrs[key] for key in given.attrs.keys() & {"inference_library", "target_accept"}
    }
    return xr.Dataset(numbers, {dim: posterior[dim] for dim in SAMPLE}, attrs)
