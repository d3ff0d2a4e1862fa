"""Join, blend and relabel units' data, in whatever form a builder takes them."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_MOST_LEVELS = 50
"""A column with more distinct values is taken for a measurement, and not for a factor."""


def joined(first: Any, second: Any) -> Any:
    """Put the rows of one unit's data after another's."""
    if isinstance(first, pd.DataFrame | pd.Series):
        clash = first.index.isin(second.index).any() and first.index.dtype.kind == "i"
        return pd.concat([first, second], ignore_index=bool(clash))
    if isinstance(first, xr.Dataset | xr.DataArray):
        dim = max(first.dims, key=lambda x: (first.sizes[x] != second.sizes[x], first.sizes[x]))
        options: Any = {"data_vars": "minimal"} if isinstance(first, xr.Dataset) else {}
        return xr.concat(list[Any]((first, second)), dim, **options)
    if _has_parts(first):
        return _by_parts(joined, first, second)
    if not np.ndim(first):
        return first if first == second else np.array([first, second])
    axis = int(np.argmax(np.not_equal(np.shape(first), np.shape(second))))
    whole = (np.ma if np.ma.isMaskedArray(first) else np).concatenate([first, second], axis)
    return whole.tolist() if isinstance(first, list) else whole


def blended(first: Any, second: Any) -> Any:
    """Take the earlier half of the rows from one unit's data, and the rest from another's."""
    if _has_parts(first):
        return _by_parts(blended, first, second)
    if not np.ndim(first):
        return first
    return joined(first[: len(first) // 2], second[len(first) // 2 :]) if len(first) > 1 else first


def is_one_record(data: Any) -> bool:
    """Tell whether data are single values, such as a count and its trials, and have no rows."""
    return all(map(np.isscalar, data.values() if isinstance(data, Mapping) else [data]))


def rows(data: Any, chosen: np.ndarray) -> Any:
    """Select rows of a table, or of a mapping's columns."""
    if isinstance(data, Mapping):
        return {
            k: np.asarray(x)[chosen] if np.shape(x)[:1] == chosen.shape else x
            for k, x in data.items()
        }
    return data[chosen]


def factors(data: Any) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Yield the columns that have few distinct values."""
    if isinstance(data, pd.DataFrame | Mapping):
        for key in data:
            values = np.asarray(data[key])
            if values.ndim == 1 and len(levels(values)) <= _MOST_LEVELS:
                yield key, values


def levels(values: np.ndarray) -> list[Any]:
    """List a column's distinct values in order of appearance."""
    return pd.unique(values[pd.notna(values)]).tolist()


def _has_parts(data: Any) -> bool:
    is_mapping = isinstance(data, Mapping) and not isinstance(data, xr.Dataset)
    return is_mapping or (isinstance(data, tuple) and any(map(np.ndim, data)))


def _by_parts(combine: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    if isinstance(first, Mapping):
        return {key: combine(first[key], second[key]) for key in first}
    return getattr(first, "_make", tuple)(map(combine, first, second))
