"""Write and read versioned netCDF files. docs/storage.md describes the format."""

import hashlib
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from pymc_theories import files
from pymc_theories.errors import DamagedFileError
from pymc_theories.files import PathLike

FORMAT_VERSION = 2
_STAMP = (files.KIND, "format_version", "checksum")


def write(tree: xr.DataTree, kind: str, path: PathLike) -> None:
    """Save a tree as a "comparison" or a "ledger", whole or not at all."""
    stamped = tree.copy()
    stamped.attrs = tree.attrs | dict(
        zip(_STAMP, (kind, FORMAT_VERSION, _checksum(tree)), strict=True)
    )
    # HDF5 wants a file with a name, which a killed writer would leave among the user's own.
    with TemporaryDirectory() as scratch:
        stamped.to_netcdf(encoded := Path(scratch, "tree.nc"), engine="h5netcdf")
        content = encoded.read_bytes()
    target = files.located(path) if kind == "ledger" else files.destination(path)
    files.sweep(target.parent)
    files.write(target, content)


def read(path: PathLike) -> tuple[str, xr.DataTree]:
    """Load a file whole, and say which kind it is."""
    name = str(path)
    with Path(path).expanduser().open("rb") as file:
        try:
            tree = xr.load_datatree(file, engine="h5netcdf")
        except Exception as error:  # HDF5 reports damage with errors of every type.
            raise DamagedFileError(
                f"{name!r} is damaged, or is not a netCDF file ({error}). Restore it from a copy."
            ) from error
    kind, version, checksum = (tree.attrs.pop(key, None) for key in _STAMP)
    if kind is None or version is None:
        raise DamagedFileError(f"{name!r} was not saved by pymc_theories. Open it with xarray.")
    if version not in range(1, FORMAT_VERSION + 1):
        raise DamagedFileError(
            f"{name!r} has format version {version}, which is newer than this release's "
            f"{FORMAT_VERSION}. Upgrade pymc_theories to open it."
        )
    if checksum != _checksum(tree):
        raise DamagedFileError(
            f"{name!r} is damaged or was edited: it fails its checksum. Restore it from a copy."
        )
    return str(kind), tree


def _checksum(tree: xr.DataTree) -> str:
    """Hash the values alone, which do not depend on how a library chooses to encode them."""
    found = hashlib.sha256()
    for node in sorted(tree.subtree, key=lambda node: node.path):
        attrs = sorted((key, str(value)) for key, value in node.attrs.items())
        found.update(json.dumps([node.path, attrs]).encode())
        variables = node.to_dataset(inherit=False).variables
        for name in sorted(variables, key=str):
            values = variables[name].to_numpy()
            found.update(json.dumps([name, values.shape]).encode())
            if values.size and values.dtype.kind in "biuf":
                for part in np.array_split(values.ravel(), values.size // 2**20 + 1):
                    found.update(part.astype("<f8").tobytes())
            elif values.size:
                found.update(json.dumps(values.tolist()).encode())
    return found.hexdigest()
