"""Read tables and names as people save them: tidy what is plain, refuse what is ambiguous."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.errors import SUMMARIES, fold, quoted, suggestion

_UNIT_HEADING = re.compile(r"(sub|subj|subject|participant|unit|id|index)s?[ _.-]?(id|no|number)?")
_NO_HEADING = re.compile(r"(unnamed: \d+|nan|none)?")


def locate(names: Iterable[Hashable], known: Iterable[Hashable], what: str) -> list[int]:
    """Return where each name stands in `known`; `what` says what it is, for the error."""
    known = list(known)
    exact = {label: i for i, label in enumerate(known)}
    folded: dict[str, list[int]] = {}
    for i, label in enumerate(known):
        folded.setdefault(fold(label), []).append(i)
    found: dict[int, Hashable] = {}
    for name in names:
        matches = [exact[name]] if name in exact else folded.get(fold(name), [])
        if len(matches) != 1:
            raise ValueError(f"Unknown {what}: {name!r}. {suggestion(name, known)}")
        if matches[0] in found:
            raise ValueError(f"Repeated {what}: {known[matches[0]]!r}. Name it once.")
        found[matches[0]] = name
    return list(found)


def arrange(names: Iterable[Hashable], known: Iterable[Hashable], what: str) -> np.ndarray:
    """Return the order that puts `names` as in `known`, which they must cover exactly."""
    known = list(known)
    found = locate(names, known, what)
    if missing := sorted(set(range(len(known))) - set(found)):
        raise ValueError(f"Missing {what}: {quoted(known[i] for i in missing)}. Name every one.")
    return np.argsort(found)


def read_table(table: Any, name: str) -> pd.DataFrame:
    """Return a table as floats, with one row for each unit and its labels in the index.

    Wholly empty rows and columns go. Other empty cells become NaN, for the caller to judge.
    """
    if np.ndim(table) > 2 or isinstance(table, str) or not isinstance(table, Iterable):
        raise ValueError(f"`{name}` must be a DataFrame or a 2-D array with a row for each unit.")
    frame = pd.DataFrame(table).rename(index=_strip, columns=_strip)
    frame = frame.apply(lambda c: c if c.dtype.kind in "fiub" else c.astype(object).map(_tidy))
    frame = frame.dropna(how="all").dropna(how="all", axis=1)
    _refuse_repeats(frame.columns, f"`{name}` has more than one column")

    numbers = frame.apply(pd.to_numeric, errors="coerce").astype(float)
    labels = [c for c in frame if _holds_labels(c, frame[c], numbers[c])]
    # A saved index ("Unnamed: 0") gives way to a column of real labels.
    named = [c for c in labels if not _NO_HEADING.fullmatch(fold(c))] or labels
    if len(named) > 1:
        raise ValueError(
            f"`{name}` has several columns that are not numbers: {quoted(named)}. Keep one as the "
            "units' labels. Drop the others, pivot a long table, or code categories as numbers."
        )
    numbers, text = numbers.drop(columns=labels), frame.drop(columns=labels)
    if named:
        numbers.index = pd.Index(frame[named[0]].map(_whole), name=named[0])
    for row, column in np.argwhere(numbers.isna().to_numpy(bool) & text.notna().to_numpy(bool))[:1]:
        raise ValueError(
            f"`{name}` holds {text.iat[row, column]!r} {cell(numbers, row, column)}. Write a plain "
            "number there, with a decimal point and no thousands separator."
        )
    numbers = numbers.dropna(how="all")
    if numbers.empty:
        raise ValueError(f"`{name}` holds no numbers. Give it one row for each unit.")
    if named:
        fault = f"The column {named[0]!r} of `{name}` was read as labels, but has several rows"
        _refuse_repeats(numbers.index.dropna(), fault, "Label units once; code groups as numbers.")
    elif numbers.index.dtype.kind != "i":  # integers repeat harmlessly in concatenated frames
        _refuse_repeats(numbers.index, f"`{name}` has more than one row")
    for label in numbers.index:
        if fold(label) in SUMMARIES:
            raise ValueError(f"The row {label!r} of `{name}` looks like a summary. Drop it.")
    return numbers


def align_rows(
    table: pd.DataFrame, units: pd.Index, name: str, by_label: bool = True
) -> pd.DataFrame:
    """Match rows to units: by label where both have labels, else by position."""
    labelled = _is_labelled(table.index) and _is_labelled(units)
    if by_label and labelled and not table.index.equals(units):
        table = table.iloc[arrange(table.index, units, f"unit in `{name}`")]
    elif len(table) != len(units):
        raise ValueError(f"`{name}` has {len(table)} rows for {len(units)} units. Give one each.")
    elif by_label and table.index.is_unique and set(table.index) == set(units):
        table = table.loc[units]
    return table.set_axis(units)


def require(table: pd.DataFrame, valid: np.ndarray, name: str, remedy: str) -> None:
    """Raise an error that names the first cell that is not valid."""
    for row, column in np.argwhere(~valid)[:1]:
        value = table.iat[row, column]
        fault = "has no value" if np.isnan(value) else f"holds {value}"
        raise ValueError(f"`{name}` {fault} {cell(table, row, column)}. {remedy}")


def cell(table: pd.DataFrame, row: int, column: int) -> str:
    """Say where a cell is, for a message."""
    return f"in row {table.index.tolist()[row]!r}, column {table.columns.tolist()[column]!r}"


def _strip(label: Any) -> Any:
    return label.strip() if isinstance(label, str) else label


def _tidy(value: Any) -> Any:
    if isinstance(value, pd.Timestamp):  # would otherwise be read as a huge number
        return str(value)
    if not isinstance(value, str):
        return value
    return np.nan if fold(value) in ("", "nan", "na", "n/a") else value.strip().replace("−", "-")


def _whole(label: Any) -> Any:
    # An empty row turns a column of subject numbers into floats.
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _is_labelled(index: pd.Index) -> bool:
    return index.dtype.kind != "i" or index.name is not None


def _holds_labels(heading: Hashable, cells: pd.Series, numbers: pd.Series) -> bool:
    if numbers.isna().all():
        # "-12,5" is a number in another convention, and must not pass for a label.
        return not cells.dropna().astype(str).str.fullmatch(r"[-+]?\d[\d.,' ]*").any()
    headed = _UNIT_HEADING.fullmatch(fold(heading)) or _NO_HEADING.fullmatch(fold(heading))
    return bool(headed) and bool(
        (numbers.dropna() >= 0).all() and (numbers.dropna() % 1 == 0).all()
    )


def _refuse_repeats(
    labels: pd.Index, fault: str, remedy: str = "Rename or drop the repeats."
) -> None:
    folded = pd.Index([fold(label) for label in labels])
    if folded.has_duplicates:
        twins = labels[folded == folded[folded.duplicated()][0]].tolist()
        raise ValueError(f"{fault} by one name: {quoted(twins, 3)}. {remedy}")
