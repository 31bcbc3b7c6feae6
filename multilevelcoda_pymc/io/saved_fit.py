"""A fit's file: one netCDF tree of the draws, the model's rows, and the model as JSON."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.errors import Error, FileError, FormulaError
from multilevelcoda_pymc.files import write_file
from multilevelcoda_pymc.io.format_1 import migrated, with_centres
from multilevelcoda_pymc.io.schema import from_json, to_json
from multilevelcoda_pymc.model.model import Model

FORMAT = "multilevelcoda_pymc.fit"
FORMAT_VERSION = 2
_ROWS = "model_rows"


def write_fit(
    path: str | PathLike[str],
    model: Model,
    idata: xr.DataTree,
    settings: Settings,
    imputations: int,
) -> None:
    """Write atomically: a failure leaves any earlier file as it was."""
    groups = {name: node.to_dataset() for name, node in idata.children.items()}
    lazy = [name for name, x in groups["posterior"].items() if "drawn_on_demand" in x.attrs]
    groups["posterior"] = groups["posterior"].drop_vars(lazy)
    groups[_ROWS] = _rows_dataset(model.rows)
    text = to_json(model.spec, settings, imputations)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "package_version": version("multilevelcoda_pymc"),
        "model": text,
        "checksum": _checksum(text, groups),
    }
    # HDF5 does not survive a failed write, so it writes to memory.
    write_file(path, bytes(tree.to_netcdf(engine="h5netcdf")))


def read_fit(path: str | PathLike[str]) -> tuple[Model, xr.DataTree, Settings, int]:
    """Read and check a file."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise FileError(f"There is no file {source}. Check the path.")
    try:
        with xr.open_datatree(source, engine="h5netcdf") as tree:
            attrs = dict(tree.attrs)
            _check_format(source, attrs)
            groups = {name: node.to_dataset().load() for name, node in tree.children.items()}
        is_old = attrs["format_version"] == 1
        text = attrs["specification" if is_old else "model"]
        if attrs["checksum"] != _checksum(text, groups):
            raise ValueError("its contents do not match its checksum")
        rows = _rows_frame(groups.pop(_ROWS))
        spec, settings, imputations = from_json(
            migrated(text) if is_old else msgspec.json.decode(text)
        )
        model = Model(with_centres(spec, rows) if is_old else spec, rows)
    except FormulaError as error:
        raise FileError(f"{source} is damaged ({error}). Restore a copy, or refit.") from None
    except Error:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise FileError(
            f"{source} is damaged or is not a saved fit ({error}). Restore a copy, or refit."
        ) from None
    return model, xr.DataTree.from_dict(groups), settings, imputations


def _check_format(source: Path, attrs: Mapping[Hashable, str | int]) -> None:
    if attrs.get("format") != FORMAT:
        raise FileError(f"{source} was not written by Fit.save. Try xarray.open_datatree instead.")
    if not 1 <= int(attrs["format_version"]) <= FORMAT_VERSION:
        raise FileError(
            f"{source} has format version {attrs['format_version']}, and this release reads "
            f"up to version {FORMAT_VERSION}. Upgrade multilevelcoda_pymc."
        )


def _checksum(text: str, groups: dict[str, xr.Dataset]) -> str:
    digest = hashlib.sha256(text.encode())
    for group in sorted(groups):
        for name in sorted(groups[group].variables, key=str):
            values = groups[group].variables[name].to_numpy()
            if values.dtype.kind in "biuf":
                digest.update(np.ascontiguousarray(values, dtype="<f8").data)
            else:
                digest.update(json.dumps([str(value) for value in values.ravel()]).encode())
    return digest.hexdigest()


def _rows_dataset(rows: pd.DataFrame) -> xr.Dataset:
    """Columns are numbered, because netCDF restricts variable names and users' are free."""
    variables: dict[str, tuple[str, Array]] = {
        "names": ("column", np.array(rows.columns, dtype=object))
    }
    for k, (_, values) in enumerate(rows.items()):
        if values.dtype == "category":
            variables[f"codes_{k}"] = ("row", values.cat.codes.to_numpy())
            variables[f"labels_{k}"] = (f"label_{k}", np.array(values.cat.categories, dtype=object))
        else:
            variables[f"values_{k}"] = ("row", values.to_numpy())
    index = rows.index
    variables["index"] = (
        "row",
        index.to_numpy()
        if index.dtype.kind == "i"
        else np.array([str(i) for i in index], dtype=object),
    )
    return xr.Dataset(variables)


def _rows_frame(dataset: xr.Dataset) -> pd.DataFrame:
    def column(k: int) -> Array | pd.Categorical:
        if f"values_{k}" in dataset:
            return dataset[f"values_{k}"].to_numpy()
        labels = pd.Index(dataset[f"labels_{k}"].to_numpy().tolist(), dtype=object)
        return pd.Categorical.from_codes(dataset[f"codes_{k}"].to_numpy(), labels)

    columns = {name: column(k) for k, name in enumerate(dataset["names"].to_numpy().tolist())}
    return pd.DataFrame(columns, index=dataset["index"].to_numpy())
