"""Read a paradigm's columns from a table as people save it, and name what is wrong with them."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pymc_theories.errors import fold, quoted, suggestion

_ANSWERS = {
    **dict.fromkeys(["1", "true", "yes", "correct"], 1),
    **dict.fromkeys(["0", "false", "no", "incorrect"], 0),
}
_SUMMARIES = "total", "totals", "grand total", "sum", "mean", "overall", "pooled"
_FREQUENCIES = "count", "counts", "freq", "frequency", "n"
ROUNDING = 1e-12
"""Values that differ by less than this share of their size are taken to be the same."""


class Table:
    """A DataFrame without its empty rows. Headings and labels match in any case and spacing."""

    def __init__(self, data: pd.DataFrame) -> None:
        if not isinstance(data, pd.DataFrame):
            raise TypeError(f"A paradigm takes a pandas DataFrame, not {type(data).__name__}.")
        is_empty = np.ones(len(data), bool)
        for _, column in data.items():
            is_empty[is_empty] = _blank(column[is_empty])
        self.frame, self._is_empty = data[~is_empty], is_empty
        if self.frame.empty:
            raise ValueError("The table has no rows. Check how the data were selected.")
        first = [] if _is_numeric(column := self.frame.iloc[:, 0]) else _each(fold, column).tolist()
        for word in _SUMMARIES:
            if first.count(word) == 1:
                remedy = "That row looks like a summary of others. Drop it, or else relabel it."
                self._refuse(column, first.index(word), remedy)

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: np.ndarray) -> Table:
        """Select the rows in which a column matters, so that it may be empty in the others."""
        part = copy.copy(self)
        part.frame = self.frame[rows]
        return part

    def heading(self, name: Hashable) -> Hashable | None:
        """Find how the table spells a column's name."""
        matches = [x for x in self.frame.columns if x == name]
        matches = matches or [x for x in self.frame.columns if _bare(x) == _bare(name)]
        if len(matches) > 1:
            raise ValueError(f"The columns {quoted(matches)} could each be {name!r}. Keep one.")
        return matches[0] if matches else None

    def frequencies(self, *used: Hashable) -> list[Hashable]:
        """List the columns, apart from some that are in use, which are headed as counts are."""
        names = {*_FREQUENCIES} - {*map(_bare, used)}
        return [x for x in self.frame.columns if _bare(x) in names]

    def cells(self, name: Hashable) -> np.ndarray:
        """Read a column that has no gaps."""
        return self._column(name).to_numpy(object)

    def _column(self, name: Hashable) -> pd.Series:
        if (heading := self.heading(name)) is None:
            raise ValueError(f"The table has no column {name!r}. {self._why_missing(name)}")
        if (gaps := _blank(column := self.frame[heading])).any():
            rows = quoted(self.frame.index[gaps], 5)
            raise ValueError(
                f"The column {name!r} has no value in row {rows}. Fill it in, or drop those rows."
            )
        return column

    def _why_missing(self, name: Hashable) -> str:
        for separator in ";\t":
            if any(separator in str(heading) for heading in self.frame.columns):
                return f"Its file is divided by {separator!r}, so read it with sep={separator!r}."
        top = [*self.frame.index[:5], *self.frame[:5].to_numpy(object).ravel()]
        if any(isinstance(cell, str) and _bare(cell) == _bare(name) for cell in top):
            return "Its headings seem to lie further down, so read the file with skiprows=."
        hint = suggestion(name, self.frame.columns)
        return f"{hint} Rename the column, or give its name when making the paradigm."

    def require(self, name: Hashable, valid: np.ndarray, remedy: str) -> None:
        """Refuse a column, quoting its first cell that is not `valid`."""
        if not valid.all():
            self._refuse(self.frame[self.heading(name)], int(valid.argmin()), remedy)

    @staticmethod
    def _refuse(column: pd.Series, row: int, remedy: str) -> NoReturn:
        value, label = column.tolist()[row], column.index.tolist()[row]
        raise ValueError(f"The column {column.name!r} holds {value!r} in row {label!r}. {remedy}")

    def numbers(self, name: Hashable) -> np.ndarray:
        """Read finite numbers."""
        column = self._column(name)
        values = np.array(column if _is_numeric(column) else _each(_number, column), float)
        remedy = "Write a finite number, with a decimal point and no unit or thousands separator."
        self.require(name, np.isfinite(values), remedy)
        return values

    def positive(self, name: Hashable) -> np.ndarray:
        """Read numbers above zero."""
        values = self.numbers(name)
        self.require(name, values > 0, "It must be above zero.")
        return values

    def counts(self, name: Hashable, least: int = 0) -> np.ndarray:
        """Read whole numbers."""
        values = self.numbers(name)
        valid = (values % 1 == 0) & (values >= least)
        self.require(name, valid, f"It must be a whole number, {least} or more.")
        return values.astype(np.int64)

    def answers(self, name: Hashable, hint: str = "") -> np.ndarray:
        """Read answers of two kinds as 1 and 0."""
        remedy = f"Write 1 or 0, true or false, yes or no, or correct or incorrect. {hint}"
        return self._coded(name, _ANSWERS, remedy.strip())

    def codes(self, name: Hashable, labels: Sequence[Hashable], argument: str) -> np.ndarray:
        """Read labels as their positions in `labels`, which came from `argument`."""
        remedy = f"Its labels must be among {argument}={tuple(labels)!r}, so list them there."
        return self._coded(name, {label_key(label): i for i, label in enumerate(labels)}, remedy)

    def _coded(self, name: Hashable, known: Mapping[str, int], remedy: str) -> np.ndarray:
        codes = _each(lambda x: known.get(label_key(x), -1), self._column(name)).astype(np.int64)
        self.require(name, codes >= 0, remedy)
        return codes

    def groups(self, name: Hashable) -> np.ndarray:
        """Code a column's labels as 0, 1, ... in order of appearance."""
        return pd.factorize(_each(label_key, self._column(name)))[0]

    def labels(self, name: Hashable) -> list[Hashable]:
        """List a column's labels, each once, in an order that does not depend on the rows'."""
        spelt = {label_key(x): x for x in pd.unique(self.cells(name))[::-1]}
        return [spelt[key] for key in sorted(spelt)]

    def aligned(self, columns: Mapping[Any, np.ndarray]) -> dict[Hashable, Any]:
        """Give new columns the headings and the empty rows of the table that was read."""
        places, rows = np.flatnonzero(~self._is_empty), range(len(self._is_empty))
        return {
            self.heading(name) or name: (
                pd.Series(x, places).reindex(rows).to_numpy() if len(places) < len(rows) else x
            )
            for name, x in columns.items()
        }

    def replaced(self, columns: Mapping[Any, Any]) -> pd.DataFrame:
        """Copy the table, with some columns replaced or added."""
        frame = self.frame.copy()
        for name, values in columns.items():
            heading = self.heading(name)
            frame[name if heading is None else heading] = values
        return frame


def _bare(heading: Hashable) -> str:
    return fold(heading).replace(" ", "").replace("_", "")


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def _each(function: Callable[[Any], Any], column: pd.Series) -> np.ndarray:
    """Apply a function to every cell, but only once to each value of a column of one type."""
    if column.dtype == object:  # Its cells may be anything, even lists.
        return np.array([function(cell) for cell in column.to_numpy()])
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return np.array([function(cell) for cell in distinct])[codes]


def _blank(column: pd.Series) -> np.ndarray:
    gaps = column.isna().to_numpy()
    if _is_numeric(column):
        return gaps
    return gaps | _each(lambda x: isinstance(x, str) and not x.strip(), column).astype(bool)


def _number(cell: Any) -> float:
    try:
        return float(cell.replace("−", "-") if isinstance(cell, str) else cell)
    except TypeError, ValueError:
        return np.nan


def label_key(label: Any) -> str:
    """Spell a label one way. An empty row turns the label 1 into 1.0, and a stray word into '1'."""
    number = _number(label) if "_" not in str(label) else np.nan
    return f"{number + 0.0:.15g}" if np.isfinite(number) else fold(label)
