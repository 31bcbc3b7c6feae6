"""A fit's file: one netCDF tree of the draws, the model's rows, and its specification as JSON."""

import hashlib
import json
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.errors import Error, FileError
from multilevelcoda_pymc.files import write_file
from multilevelcoda_pymc.inference.specification import Specification

FORMAT = "multilevelcoda_pymc.fit"
# Version 2 only added fields, whose defaults describe a fit of version 1.
FORMAT_VERSION = 2
_ROWS = "model_rows"


def write_fit(
    path: str | PathLike[str], spec: Specification, rows: pd.DataFrame, idata: xr.DataTree
) -> None:
    """Write atomically: a failure leaves any earlier file as it was."""
    groups = {name: node.to_dataset() for name, node in idata.children.items()}
    lazy = [name for name, x in groups["posterior"].items() if "drawn_on_demand" in x.attrs]
    groups["posterior"] = groups["posterior"].drop_vars(lazy)
    groups[_ROWS] = _rows_dataset(rows)
    text = msgspec.json.encode(spec).decode()
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "package_version": version("multilevelcoda_pymc"),
        "specification": text,
        "checksum": _checksum(text, groups),
    }
    # HDF5 does not survive a failed write, so it writes to memory.
    write_file(path, bytes(tree.to_netcdf(engine="h5netcdf")))


def read_fit(path: str | PathLike[str]) -> tuple[Specification, pd.DataFrame, xr.DataTree]:
    """Read and check a file."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise FileError(f"There is no file {source}. Check the path.")
    try:
        with xr.open_datatree(source, engine="h5netcdf") as tree:
            attrs = dict(tree.attrs)
            _check_format(source, attrs)
            groups = {name: node.to_dataset().load() for name, node in tree.children.items()}
        if attrs["checksum"] != _checksum(attrs["specification"], groups):
            raise ValueError("its contents do not match its checksum")
        spec = msgspec.json.decode(attrs["specification"], type=Specification)
        rows = _rows_frame(groups.pop(_ROWS))
    except Error:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise FileError(
            f"{source} is damaged or is not a saved fit ({error}). Restore a copy, or refit."
        ) from None
    return spec, rows, xr.DataTree.from_dict(groups)


def _check_format(source: Path, attrs: dict[Any, Any]) -> None:
    if attrs.get("format") != FORMAT:
        raise FileError(f"{source} was not written by Fit.save. Try xarray.open_datatree instead.")
    if not 1 <= attrs["format_version"] <= FORMAT_VERSION:
        raise FileError(
            f"{source} has format version {attrs['format_version']}, and this release reads "
            f"up to version {FORMAT_VERSION}. Upgrade multilevelcoda_pymc."
        )


def _checksum(specification: str, groups: dict[str, xr.Dataset]) -> str:
    digest = hashlib.sha256(specification.encode())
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
    variables: dict[str, Any] = {"names": ("column", np.array(rows.columns, dtype=object))}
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
    def column(k: int) -> Any:
        if f"values_{k}" in dataset:
            return dataset[f"values_{k}"].to_numpy()
        labels = pd.Index(dataset[f"labels_{k}"].to_numpy().tolist(), dtype=object)
        return pd.Categorical.from_codes(dataset[f"codes_{k}"].to_numpy(), labels)

    columns = {name: column(k) for k, name in enumerate(dataset["names"].to_numpy().tolist())}
    return pd.DataFrame(columns, index=dataset["index"].to_numpy())
