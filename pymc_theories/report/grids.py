"""A table as rows of text, cut into parts that fit on paper."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from pymc_theories.display import cell_text, cut_text, with_errors
from pymc_theories.report.blocks import ALL_ROWS
from pymc_theories.report.lettering import one_line

LONGEST_WORD = 14
"""A longer word may be broken to fit its column."""
_LONGEST_NUMBER = 24
_GAP = 1.5
"""The space between columns. Like every width here, it is counted in digits."""
_PROSE_PER_LINE = 6
"""A column of prose is wide enough for its longest cell to take about so many lines."""
_WIDEST_PROSE = 30


@dataclass(frozen=True)
class Column:
    """A heading and its cells. A key is a column of the index."""

    heading: str
    cells: list[str]
    is_key: bool
    is_numeric: bool

    def bounds(self, width: Callable[[str], float]) -> tuple[float, float]:
        """Give the least width that reads well, and the width at which nothing wraps."""
        texts = {self.heading, *self.cells}
        most = max(1, *map(width, texts))
        words = (width(word[:LONGEST_WORD]) for text in texts for word in text.split())
        least = max([*words, min(most / _PROSE_PER_LINE, _WIDEST_PROSE)])
        if self.is_numeric:
            least = max([least, *(min(width(x), _LONGEST_NUMBER) for x in self.cells)])
        return least, most


@dataclass(frozen=True)
class Grid:
    """Columns of plain text, and a note if rows were left out."""

    columns: Sequence[Column]
    note: str = ""

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """Round a table, with each error beside its value."""
        head = frame.head(ALL_ROWS)
        text, index = with_errors(head), head.index
        numeric = {name for name, kind in head.dtypes.items() if kind.kind in "iuf"}
        keys = [
            Column(_label(name), [*map(_label, index.get_level_values(i))], True, False)
            for i, name in enumerate(index.names)
        ]
        values = [
            Column(_label(name), [*map(one_line, cells)], False, name in numeric)
            for name, cells in text.items()
        ]
        return cls([*keys, *values], cut_text(frame, ALL_ROWS))

    @property
    def rows(self) -> Iterator[tuple[str, ...]]:
        """The cells, row by row."""
        return zip(*(column.cells for column in self.columns), strict=True)

    def parts(
        self, room: float, width: Callable[[str], float] = len
    ) -> Iterator[tuple[Grid, np.ndarray]]:
        """Split it into tables that each repeat the keys. Give each one's widths too."""
        least, most = np.array([column.bounds(width) for column in self.columns]).T
        keys = [i for i, column in enumerate(self.columns) if column.is_key]
        parts: list[list[int]] = [[]]
        for i in range(len(keys), len(self.columns)):
            if parts[-1] and (least[[*keys, *parts[-1], i]] + _GAP).sum() > room:
                parts.append([])
            parts[-1].append(i)
        for own in ([*keys, *part] for part in parts):
            widths = _shared_out(room - _GAP * len(own), least[own], most[own])
            yield Grid([self.columns[i] for i in own]), widths


def _label(name: object) -> str:
    return "" if name is None else one_line(cell_text(name))


def _shared_out(room: float, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Give each column its least width, and share what is left among those that would wrap."""
    if most.sum() <= room:
        return most
    if least.sum() >= room:
        return least * room / least.sum()
    return least + (most - least) * (room - least.sum()) / (most - least).sum()
