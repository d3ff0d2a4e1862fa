"""Copies of a user's data, so that no later change to them can reach a result."""

import copy
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pickle import PicklingError
from typing import Any

import pandas as pd


def snapshot(data: Any, memo: dict[int, Any] | None = None) -> Any:
    """Copy data to any depth. What cannot be copied, such as an open file, stays shared."""
    memo = {} if memo is None else memo
    if id(data) not in memo:
        # Keeping the original alive, as deepcopy does, stops another object from taking its id.
        memo.setdefault(id(memo), []).append(data)
        memo[id(data)] = _copied(data, memo)
    return memo[id(data)]


def _copied(data: Any, memo: dict[int, Any]) -> Any:
    # pandas' own deep copy shares the lists and arrays in its cells.
    if isinstance(data, pd.Series):
        is_nested = data.dtype == object and not all(isinstance(x, Hashable) for x in data)
        return data.map(lambda cell: snapshot(cell, memo)) if is_nested else data.copy()
    if isinstance(data, pd.DataFrame):
        table = data.copy()
        for i in (i for i, dtype in enumerate(data.dtypes) if pd.api.types.is_object_dtype(dtype)):
            table.isetitem(i, _copied(data.iloc[:, i], memo))
        return table
    if type(data) in (list, tuple):
        return type(data)(snapshot(x, memo) for x in data)
    if type(data) is dict:
        return {key: snapshot(x, memo) for key, x in data.items()}
    try:
        return copy.deepcopy(data)
    except TypeError, ValueError, RuntimeError, PicklingError, copy.Error:
        if isinstance(data, Mapping):
            return _copied(dict(data), memo)
        if not is_dataclass(data):
            return data
        copied = copy.copy(data)
        for part in fields(copied):
            object.__setattr__(copied, part.name, snapshot(getattr(data, part.name), memo))
        return copied


class Copies(Mapping[Hashable, Any]):
    """A mapping that hands out a fresh copy of a value each time it is asked."""

    def __init__(self, values: Mapping[Hashable, Any]) -> None:
        self._values = values

    def __getitem__(self, key: Hashable) -> Any:
        return snapshot(self._values[key])

    def original(self, key: Hashable) -> Any:
        """Give a value without the cost of a copy, to a caller that only reads it."""
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)
