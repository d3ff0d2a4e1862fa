"""Arrange draws for ArviZ: gathered over a study's units, and mixed over branches."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import xarray as xr

from pymc_theories.density.forward import Values
from pymc_theories.density.graph import ModelGraph
from pymc_theories.engine import trees
from pymc_theories.estimators.base import resample

POSITION = "__position__"
"""The dim that gives each unit's place among all the units."""
_SAMPLE = ("chain", "draw")


def texts(values: Iterable[Any]) -> np.ndarray:
    """Make an array of strings whose size does not depend on the longest."""
    return np.array(list(values), object)


def stacked(
    values: Mapping[int, Values],
    graph: ModelGraph,
    shared: Collection[str] = (),
    drawn: bool = True,
) -> xr.Dataset:
    """Stack the values of units, keyed by position. Shorter units are padded with NaN."""
    arrays, units = {}, list(values.values())
    for name in units[0]:
        shapes = np.array([unit[name].shape for unit in units], int)
        if (shapes == shapes[0]).all():
            arrays[name] = np.stack([unit[name] for unit in units])
            continue
        arrays[name] = np.full((len(units), *shapes.max(0)), np.nan)
        for row, unit in zip(arrays[name], units, strict=True):
            row[tuple(map(slice, unit[name].shape))] = unit[name]
    first = trees.dataset(
        {n: x[0] for n, x in arrays.items()}, graph, trees.CHAINS if drawn else None
    )
    variables = {
        name: (
            (POSITION, *x.dims),
            arrays[str(name)].reshape(len(units), *x.shape),
            {"shared": int(name in shared), "type": units[0][str(name)].dtype.name},
        )
        for name, x in first.data_vars.items()
    }
    coords = {
        dim: x.values if x.dtype.kind in "biuf" else texts(map(str, x.to_index()))
        for dim, x in first.coords.items()
    }
    return xr.Dataset(variables, {**coords, POSITION: list(values)})


def escaped(draws: xr.Dataset) -> xr.Dataset:
    """Change the names that could not stand in a netCDF file."""
    return _renamed(draws, lambda name: quote(name, safe=" |:[](),"))


def restored(draws: xr.Dataset) -> xr.Dataset:
    """Undo `escaped`."""
    return _renamed(draws, unquote)


def _renamed(dataset: xr.Dataset, change: Any) -> xr.Dataset:
    names = {x: change(x) for x in {*dataset.variables, *dataset.dims} if change(x) != x}
    return dataset.rename(names) if names else dataset


def joined(parts: Sequence[xr.Dataset], positions: Sequence[int]) -> xr.Dataset:
    """Join units of several structures. A variable that a unit lacks is NaN there."""
    if len(parts) == 1:
        return parts[0].sel({POSITION: list(positions)})
    names = dict.fromkeys(name for part in parts for name in part.data_vars)
    variables = [
        xr.concat([x[name] for x in parts if name in x], POSITION, join="outer") for name in names
    ]
    aligned = xr.align(*variables, join="outer")
    return xr.Dataset(dict(zip(names, aligned, strict=True))).reindex({POSITION: list(positions)})


def flat(values: Values) -> np.ndarray:
    """Lay all the variables out as draws by elements."""
    return np.hstack([x.reshape(len(x), -1) for x in values.values()])


def picks(shares: np.ndarray, draws: int) -> np.ndarray:
    """Assign each draw to a branch, in proportion to the branches' probabilities."""
    rng = np.random.default_rng(0)
    return rng.permutation(resample(shares, draws, rng))


def interleaved(parts: Sequence[np.ndarray], shares: np.ndarray) -> np.ndarray:
    """Mix the branches' arrays of draws, in proportion to their probabilities."""
    stack = np.stack(parts)
    return stack[picks(shares, stack.shape[1]), np.arange(stack.shape[1])]


def mixed(parts: Sequence[xr.Dataset], source: np.ndarray) -> xr.Dataset:
    """Take each draw from the part that `source` names. Keep the variables that all parts have."""
    names = [
        name
        for name, x in parts[0].data_vars.items()
        if all(name in part and part[name].sizes == x.sizes for part in parts)
    ]
    result = parts[0].drop_vars([name for name in parts[0].data_vars if name not in names])
    index = xr.DataArray(source.reshape(trees.CHAINS, -1), dims=_SAMPLE)
    for i, part in enumerate(parts[1:], 1):
        for name in (name for name in names if "draw" in part[name].dims):
            shared = min(result[name].attrs["shared"], part[name].attrs["shared"])
            result[name] = result[name].where(index != i, part[name]).assign_attrs(shared=shared)
    return result


def by_unit(draws: xr.Dataset, labels: Sequence[Any]) -> xr.Dataset:
    """Give parameters a dim of units, unless they are shared or there is one unit only."""
    variables = {}
    for name, x in draws.data_vars.items():
        if len(labels) == 1 or x.attrs["shared"]:
            filled = x.notnull().to_numpy().reshape(len(labels), -1).any(1)
            x = x.isel({POSITION: filled.argmax()}, drop=True)
        variables[name] = x.drop_attrs().transpose(*_SAMPLE, ...).copy()
    result = xr.Dataset(variables, {dim: draws[dim] for dim in _SAMPLE if dim in draws.coords})
    if POSITION not in result.dims:
        return result
    dim = "unit"
    while dim in result.variables or dim in result.dims:
        dim += "_"
    return result.assign_coords({POSITION: list(labels)}).rename({POSITION: dim})


def by_observation(draws: xr.Dataset, labels: Sequence[Any]) -> xr.Dataset:
    """Lay the observations of several units end to end, with each one's unit as a coordinate."""
    variables = {}
    for name, x in draws.data_vars.items():
        lead = [dim for dim in _SAMPLE if dim in x.dims]
        dtype, x = x.attrs["type"], x.drop_attrs().transpose(*lead, POSITION, ...)
        own = x.dims[len(lead) :]
        if len(labels) == 1:
            x = x.isel({POSITION: 0}, drop=True).copy()
            for dim in own[1:]:
                x = x.dropna(dim, how="all")
        else:
            flat = x.to_numpy().reshape(*x.shape[: len(lead)], -1)
            real = ~np.isnan(flat).all(tuple(range(len(lead))))
            suffix = "" if len(draws.data_vars) == 1 else f"_{name}"
            dim, units = f"observation{suffix}", np.repeat(labels, flat.shape[-1] // len(labels))
            coords = {dim: np.arange(real.sum()), f"unit{suffix}": (dim, units[real])}
            x = xr.DataArray(flat[..., real], {**{d: x[d] for d in lead}, **coords}, (*lead, dim))
        variables[name] = x if x.isnull().any() else x.astype(dtype)
    return xr.Dataset(variables)
