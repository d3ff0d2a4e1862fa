"""Name the arrays in a study's models after the columns of its table, and tabulate them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from pymc_theories.comparison.models import Group
from pymc_theories.comparison.study import Study
from pymc_theories.density.notation import observed_leaf
from pymc_theories.density.notation_terms import identifier, numbers, unused_names
from pymc_theories.density.template import value_of

MOST_NUMBERS = 5000
"""A study whose arrays hold more numbers than this has none of them listed."""
MOST_LABELS = 12
"""More labels than this are listed in a table, and not in the text."""
_LISTED = "listed with the data"
_GLANCE = 64
"""So many rows are tried first, so that a column which differs costs little however long it is."""

type ByUnit = dict[Hashable, np.ndarray]


def columns_of(data: Any) -> dict[str, pd.Series]:
    """Give the columns of one unit's data, if it has any."""
    if isinstance(data, pd.DataFrame):
        return {str(name): column for name, column in data.items()}
    items = data.items() if isinstance(data, Mapping) else ()
    return {
        str(name): pd.Series(x)
        for name, x in items
        if isinstance(x, np.ndarray | pd.Series) and x.ndim == 1
    }


class Arrays:
    """A study's named arrays. In any one unit a name means the same in every model."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.values: dict[str, ByUnit] = {}
        self._listings: dict[str, pd.DataFrame] = {}

    def claim(self, name: str, values: ByUnit) -> bool:
        """Record some values under a name, unless it has others."""
        known = self.values.setdefault(name, {})
        if not all(_same(known[unit], x) for unit, x in values.items() if unit in known):
            return False
        # Whole numbers may serve as indices, which floats cannot.
        known |= {u: x for u, x in values.items() if u not in known or x.dtype.kind in "iu"}
        return True

    def listing(self, subject: str, labels: Mapping[Any, Any]) -> str:
        """Say which label each number stands for, or name the table that does."""
        if len(labels) <= MOST_LABELS:
            return ", ".join(f"{numbers(code)} is {str(x)!r}" for code, x in labels.items())
        table = pd.DataFrame(
            {"label": list(map(str, labels.values()))}, pd.Index(labels, name="code")
        )
        captions = chain([stem := f"Labels of {subject}"], unused_names(f"{stem} ", ()))
        caption = next(x for x in captions if self._listings.setdefault(x, table).equals(table))
        return f"see the table {caption!r}"

    def tables(self) -> dict[str, pd.DataFrame]:
        """Put arrays of the same lengths side by side, unless they hold too many numbers."""
        every, shelves = list(self.study.units), dict[Hashable, dict[str, ByUnit]]()
        for name, values in self.values.items():
            units = tuple(x for x in every if x in values)
            first = values[units[0]]
            is_common = len(units) == len(every) and all(_same(first, x) for x in values.values())
            own: ByUnit = {None: first} if is_common else {x: values[x] for x in units}
            shapes = tuple((unit, x.shape[:1]) for unit, x in own.items())
            shelves.setdefault(shapes, {})[name] = own
        sizes = (
            x.size for shelf in shelves.values() for own in shelf.values() for x in own.values()
        )
        if sum(sizes) > MOST_NUMBERS:
            return {}
        found = {}
        for shelf in shelves.values():
            is_common = None in next(iter(shelf.values())) and len(every) > 1
            caption = f"Values of {', '.join(shelf)}" + ", alike in every unit" * is_common
            found[caption] = _table(shelf)
        return found | self._listings


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    # A mask and an index of zeros and ones select different things.
    return a is b or ((a.dtype == bool) == (b.dtype == bool) and np.array_equal(a, b, True))


def _table(shelf: Mapping[str, ByUnit]) -> pd.DataFrame:
    rows: dict[tuple[Any, ...], dict[str, Any]] = {}
    for name, values in shelf.items():
        for unit, array in values.items():
            for index in np.ndindex(array.shape):
                column = f"{name}[:, {', '.join(map(str, index[1:]))}]" if index[1:] else name
                place = (*[str(unit)] * (unit is not None), *index[:1])
                rows.setdefault(place, {})[column] = array[index].item()
    unit, array = next(iter(next(iter(shelf.values())).items()))
    levels = ["unit"] * (unit is not None) + ["row"] * bool(array.ndim)
    if not levels:
        return pd.DataFrame(list(rows.values()), pd.Index(["all"], name="unit"))
    return pd.DataFrame(list(rows.values()), index_of(list(rows), levels))


def index_of(places: Sequence[Sequence[Any]], levels: Sequence[str]) -> pd.Index:
    """Make a table's index from the labels of each row."""
    if len(levels) > 1:
        return pd.MultiIndex.from_tuples(list(map(tuple, places)), names=levels)
    return pd.Index([x for [x] in places], name=levels[0])


class GroupData:
    """Names the leaves of one group's graph. `notes` says what each name stands for."""

    def __init__(self, arrays: Arrays, group: Group) -> None:
        self._arrays, self._group = arrays, group
        graph = group.template.graph
        self.inputs = {x: i for i, x in enumerate(group.template.inputs)}
        self._observed = {observed_leaf(x) for x in graph.values.values()}
        self._tables = [arrays.study.units.original(label) for label in group.labels]
        self._first = columns_of(self._tables[0])
        self._variables = {*graph.latent, *graph.deterministics}
        self._variables |= {n for n, x in graph.values.items() if observed_leaf(x) is None}
        self.taken = {*self._variables, *graph.observed, *graph.data, *self._first}
        self._names: dict[Variable, str] = {}
        self._joined: dict[str, pd.Series | None] = {}
        self.notes: dict[str, str] = {}

    @cached_property
    def _lengths(self) -> set[int]:
        """The lengths that mark an array as being about the observations."""
        seen = (value_of(x).shape[:1] for x in self._observed if x is not None)
        return {*map(len, self._first.values()), *chain.from_iterable(seen)}

    def values(self, leaf: Variable) -> ByUnit:
        """Give a leaf's value in each unit."""
        if leaf not in self.inputs:
            return dict.fromkeys(self._group.labels, np.asarray(value_of(leaf)))
        own = (np.asarray(row[self.inputs[leaf]]) for row in self._group.template.data)
        return dict(zip(self._group.labels, own, strict=True))

    def holds(self, leaf: Variable) -> bool:
        """Tell whether a leaf is data, and not a setting of the model."""
        if leaf in self.inputs or leaf in self._observed:
            return True
        value = np.asarray(value_of(leaf))
        if value.size == 1 and not value.any():
            return False
        return bool(value.ndim) and (
            leaf.name is not None or bool(self._lengths & {*value.shape[:1]})
        )

    def name(self, leaf: Variable, hint: str | None = None) -> str:
        """Name a leaf, and record its values."""
        if leaf not in self._names:
            values = self.values(leaf)
            for name, note in self._candidates(values, hint or leaf.name):
                if name not in self._variables and self._arrays.claim(name, values):
                    self._names[leaf] = name
                    self.notes.setdefault(name, note)
                    break
        return self._names[leaf]

    def _candidates(self, values: ByUnit, hint: str | None) -> Iterator[tuple[str, str]]:
        """Yield names for an array, best first, each with what it would say of the array."""
        first = next(iter(values.values()))
        names = sorted(self._first, key=lambda name: name != hint) if first.ndim < 2 else []
        for name in (name for name in names if self._equals(name, values)):
            yield name, "as in the table" + ", one value a unit" * (not first.ndim)
            if (other := f"{name}_column") not in self.taken:
                yield other, f"the column {name!r}"
        for name in (x for x in names if first.ndim and f"{x}_code" not in self.taken):
            if labels := self._codes(name, values):
                listing = self._arrays.listing(name, labels)
                yield f"{name}_code", f"the column {name!r} in codes: {listing}"
        # The name of a column would be false of anything else.
        if hint and hint not in self._first:
            yield hint, _LISTED
        yield from (
            (name, _LISTED) for name in unused_names(f"{hint}_" if hint else "x", self.taken)
        )

    def _column(self, name: str, values: ByUnit) -> pd.Series | None:
        """Join a column over the units, if in each it is as long as the array."""
        if name not in self._joined:
            parts = [self._first[name], *(_own_column(x, name) for x in self._tables[1:])]
            is_whole = all(x is not None for x in parts)
            self._joined[name] = (
                pd.concat(parts, keys=range(len(parts)))
                if is_whole and parts[1:]
                else parts[0]
                if is_whole
                else None
            )
            self._sizes[name] = [len(x) for x in parts if x is not None]
        fits = all(
            not x.ndim or len(x) == n
            for x, n in zip(values.values(), self._sizes[name], strict=False)
        )
        return self._joined[name] if fits else None

    @cached_property
    def _sizes(self) -> dict[str, list[int]]:
        return {}

    def _equals(self, name: str, values: ByUnit) -> bool:
        def agree(column: pd.Series, array: np.ndarray) -> bool:
            own = column.to_numpy(float, na_value=np.nan)
            return np.shape(array) in ((), own.shape) and bool((own == array).all())

        column, first = self._first[name], next(iter(values.values()))
        if column.dtype.kind not in "biuf" or not agree(
            column.iloc[:_GLANCE], first[:_GLANCE] if first.ndim else first
        ):
            return False
        if (whole := self._column(name, values)) is None or whole.dtype.kind not in "biuf":
            return False
        parts = zip(values.values(), self._sizes[name], strict=True)
        return agree(whole, np.concatenate([np.broadcast_to(x, n) for x, n in parts]))

    def _codes(self, name: str, values: ByUnit) -> dict[Any, Any] | None:
        """Map an array's numbers to a column's labels, if they stand for each other one to one."""
        column, first = self._first[name], next(iter(values.values()))
        if len(column) != len(first) or not _paired(column.iloc[:_GLANCE], first[:_GLANCE]):
            return None
        if (whole := self._column(name, values)) is None:
            return None
        labels = _paired(whole, np.concatenate(list(values.values())))
        # A column whose labels all differ pairs off with any measurement.
        is_counted = (
            labels and column.dtype.kind not in "biuf" and [*labels] == [*range(len(labels))]
        )
        return (
            labels
            if labels and len(labels) > 1 and (is_counted or 2 * len(labels) <= len(whole))
            else None
        )

    def legend(self) -> list[str]:
        """Say what each of the names that have been given stands for."""
        kinds: dict[str, list[str]] = {}
        for name, note in self.notes.items():
            kinds.setdefault(note, []).append(identifier(name))
        return [f"# {', '.join(names)}: {note}" for note, names in kinds.items()]


def _own_column(data: Any, name: str) -> pd.Series | None:
    if isinstance(data, pd.DataFrame) and data.columns.is_unique and name in data:
        return data[name]
    return columns_of(data).get(name)


def _paired(column: pd.Series, array: np.ndarray) -> dict[Any, Any] | None:
    try:
        codes, labels = pd.factorize(column)
    except TypeError:  # Its cells hold lists.
        return None
    if (codes < 0).any():
        return None
    own = np.empty(len(labels), array.dtype)
    own[codes] = array
    if len(np.unique(own)) < len(own) or not np.array_equal(own[codes], array):
        return None
    order = np.argsort(own)
    return dict(zip(own[order].tolist(), labels[order], strict=True))
