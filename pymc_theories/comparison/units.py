"""Split a study's table into units, reading it as people really save it."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.errors import SUMMARIES, composed, fold, quoted, suggestion


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Give headings and text one Unicode form and no stray spaces, and drop the empty rows."""
    table = table.rename(columns=_stripped)
    if table.index.dtype.kind == "O" and any(str(x) != composed(str(x)) for x in table.index):
        table = table.rename(index=composed)
    if table.columns.has_duplicates:
        twins = table.columns[table.columns.duplicated()]
        raise ValueError(
            f"The data have several columns named {quoted(twins)}. Rename or drop them."
        )
    for name in _text_columns(table):
        table[name] = table[name].map(_stripped)
        if (blank := table[name].map(lambda x: isinstance(x, str) and not x).astype(bool)).any():
            table[name] = table[name].mask(blank)
            # Cells of spaces alone may have been all that made a column of numbers text.
            with suppress(ValueError, TypeError):
                table[name] = pd.to_numeric(table[name])
    for name in table.select_dtypes("category"):
        if any(_stripped(x) != x for x in table[name].cat.categories):
            levels = list(dict.fromkeys(map(_stripped, table[name].cat.categories)))
            table[name] = pd.Categorical(
                table[name].astype(object).map(_stripped), levels, table[name].cat.ordered
            )
    empty = table.isna().all(axis=1)
    if empty.any():
        table = table[~empty].infer_objects()
        # The empty rows alone had turned columns of whole numbers into floats.
        whole = [
            n
            for n in table.select_dtypes("floating")
            if (table[n] % 1 == 0).all() and table[n].abs().max() < 2**53
        ]
        table = table.astype(dict.fromkeys(whole, np.int64))
    return table


def _stripped(value: Any) -> Any:
    return composed(value.strip()) if isinstance(value, str) else value


def _text_columns(table: pd.DataFrame) -> list[Hashable]:
    return [
        n
        for n in table
        if pd.api.types.is_object_dtype(table[n]) or isinstance(table[n].dtype, pd.StringDtype)
    ]


def suspects(table: pd.DataFrame, error: Exception) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each fault of a table that might cause a builder's error, and the table without it."""
    if isinstance(error, KeyError | AttributeError):
        asked = getattr(error, "name", None) or next(iter(error.args), None)
        for twin in (x for x in table if x != asked and fold(x) == fold(asked)):
            yield (
                f"It asks for the column {asked!r}, which the data spell {twin!r}. Rename it.",
                table.rename(columns={twin: asked}),
            )
    for name in _text_columns(table) if isinstance(error, TypeError) else ():
        cells = table[name].dropna()
        bad = cells[pd.to_numeric(cells, errors="coerce").isna()]
        if cells.astype(str).str.fullmatch(r"[\W\d]*\d[\W\d]*").mean() >= 0.5:
            held = f" Row {bad.index.tolist()[0]!r} holds {bad.iloc[0]!r}." if len(bad) else ""
            table = table.copy()
            table[name] = pd.to_numeric(table[name], errors="coerce").fillna(1)
            yield (
                f"The column {name!r} is text, not numbers.{held} Write a "
                "plain number in every cell, or convert it with pd.to_numeric.",
                table,
            )


def column(table: pd.DataFrame, name: Hashable) -> pd.Series:
    """Find a column or an index level by name, in any letter case."""
    known = [*table.columns, *(level for level in table.index.names if level is not None)]
    matches = [name] if name in known else [x for x in known if fold(x) == fold(name)]
    if len(matches) != 1:
        raise ValueError(f"The data have no column {name!r}. {suggestion(name, known)}")
    if matches[0] in table.columns:
        return table[matches[0]]
    return pd.Series(table.index.get_level_values(matches[0]), table.index).map(_stripped)


def split(table: pd.DataFrame, by: Hashable | Sequence[Hashable]) -> dict[Hashable, pd.DataFrame]:
    """Group a tidy table's rows by their unit label, in order of first appearance."""
    names = by if isinstance(by, list | tuple) else [by]
    columns = [_labels(column(table, name), name) for name in names]
    labels = (
        columns[0]
        if len(columns) == 1
        else [", ".join(map(str, row)) for row in zip(*columns, strict=True)]
    )
    codes, units = pd.factorize(np.array(labels, object))
    if len(columns) > 1 and len(units) < len(set(zip(*columns, strict=True))):
        raise ValueError(
            f"Labels in {quoted(names)} hold commas that make two units alike. Remove them."
        )
    return {unit: rows for unit, (_, rows) in zip(units, table.groupby(codes), strict=True)}


def _labels(values: pd.Series, name: Hashable) -> np.ndarray:
    if values.isna().any():
        raise ValueError(
            f"The unit label {name!r} is missing in row {quoted(values.index[values.isna()], 5)}. "
            "Fill it in, or drop those rows."
        )
    codes, found = pd.factorize(values)
    labels = plain_labels(found)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return np.array(labels, object)[codes]
    if len(labels) > 2 and fold(labels[-1]) in SUMMARIES:
        raise ValueError(
            f"The last unit in {name!r} is {labels[-1]!r}, which looks like a summary of the "
            "others. Drop its rows, or make the column categorical if it is a unit."
        )
    if twins := _variants(labels):
        raise ValueError(
            f"The unit labels {quoted(twins)} in {name!r} differ only in letter case or spacing. "
            "Spell each unit one way, or make the column categorical if they are different units."
        )
    return np.array(labels, object)[codes]


def plain_labels(labels: Any) -> list[Any]:
    """Make labels all numbers or all text, so that any file can hold them."""
    plain = [x.item() if isinstance(x, np.number | np.bool_) else _stripped(x) for x in labels]
    plain = [int(x) if isinstance(x, float) and x.is_integer() else x for x in plain]
    if all(type(x) in (int, float) and abs(x) < 2**53 for x in plain):
        return plain
    return composed([", ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in plain])


def _variants(values: Any) -> list[str]:
    """Find the first set of texts that differ only in letter case or spacing."""
    spellings: dict[str, dict[str, None]] = {}
    for value in values:
        if isinstance(value, str):
            spellings.setdefault(fold(value), {})[value] = None
    return next((list(found) for found in spellings.values() if len(found) > 1), [])


def is_ascii(table: pd.DataFrame) -> bool:
    """Tell whether a table's headings and labels can be written in one way only."""
    columns = [table.columns, table.index, *(x for _, x in table.items())]
    texts = (x for column in columns if column.dtype.kind == "O" for x in column.tolist())
    return all(x.isascii() for x in texts if isinstance(x, str))


def respelt(table: pd.DataFrame, spellings: Mapping[str, str]) -> pd.DataFrame:
    """Write some of a table's headings and labels otherwise."""
    table = table.rename(columns=spellings, index=spellings)
    for name in _text_columns(table):
        table[name] = table[name].replace(spellings)
    for name in table.select_dtypes("category"):
        table[name] = table[name].cat.rename_categories(spellings)
    return table


def respellings(table: pd.DataFrame) -> dict[Hashable, dict[str, str]]:
    """Map, for each text column, the rarer spellings of a label to its commonest."""
    found = {}
    for name in _text_columns(table):
        texts = table[name][table[name].map(lambda x: isinstance(x, str)).astype(bool)]
        commonest: dict[str, str] = {}
        changes = {
            x: commonest[fold(x)]
            for x in texts.value_counts().index
            if commonest.setdefault(fold(x), x) != x
        }
        if changes:
            found[name] = changes
    return found


def with_parts(data: Any, parts: Mapping[Hashable, Any]) -> Any:
    """Copy data with some of their parts replaced."""
    if None in parts:
        return pd.Series(parts[None], data.index) if isinstance(data, pd.Series) else parts[None]
    changed: Any = (
        list(data)
        if isinstance(data, tuple)
        else dict(data)
        if isinstance(data, Mapping)
        else copy.copy(data)
    )
    for key, values in parts.items():
        if isinstance(dtype := getattr(data[key], "dtype", None), pd.CategoricalDtype):
            # A simulated outcome may be one that never occurred.
            new = pd.Index(pd.unique(values)).dropna().difference(dtype.categories)
            known = dtype.categories.append(new) if len(new) else dtype.categories
            values = pd.Categorical(values, known, dtype.ordered)
        changed[key] = values
    return tuple(changed) if isinstance(data, tuple) else changed
