"""Join, blend and relabel units' data, in whatever form a builder takes them."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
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
    is_record = is_dataclass(data) or isinstance(data, SimpleNamespace)
    return is_mapping or is_record or (isinstance(data, tuple) and any(map(np.ndim, data)))


def _by_parts(combine: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    ours, theirs = _parts(first), _parts(second)
    lengths = {key: (len(x), len(theirs[key])) for key, x in ours.items() if _has_rows(x)}
    longest = max((own for own, _ in lengths.values()), default=0)
    parts = {
        key: x if _are_labels(x, theirs[key]) and len(x) < longest else combine(x, theirs[key])
        for key, x in ours.items()
    }
    # A number that counts the rows in both, as N does in data for Stan, goes on counting them.
    columns = {pair: key for key, pair in lengths.items()}
    for key, x in ours.items():
        if isinstance(x, int | np.integer) and (x, theirs[key]) in columns:
            parts[key] = len(parts[columns[int(x), theirs[key]]])
    if isinstance(first, Mapping):
        return parts
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(parts.values())
    record = copy.copy(first)
    for key, x in parts.items():
        object.__setattr__(record, key, x)
    return record


def _parts(data: Any) -> Mapping[Any, Any]:
    if isinstance(data, Mapping):
        return data
    if is_dataclass(data):
        return {x.name: getattr(data, x.name) for x in fields(data)}
    return dict(enumerate(data)) if isinstance(data, tuple) else vars(data)


def _has_rows(part: Any) -> bool:
    return isinstance(part, list) or bool(getattr(part, "ndim", 0))


def _are_labels(first: Any, second: Any) -> bool:
    """Tell whether two parts are one list of the names of some levels."""
    is_text = _has_rows(first) and np.ndim(first) == 1 and all(isinstance(x, str) for x in first)
    return is_text and list(first) == list(second) and len(set(first)) == len(first)
