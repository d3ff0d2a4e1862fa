"""Give a study more subjects, or more trials for each."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_theories.comparison import units
from pymc_theories.comparison.literature import StatesLiterature
from pymc_theories.comparison.study import WHOLE, Study
from pymc_theories.planning.balance import balanced_order, repeated_rows
from pymc_theories.planning.held_priors import derived

MOST_UNITS = 10_000
"""Each unit is built as a model of its own, at some milliseconds."""

type Rows = Mapping[Hashable, np.ndarray]
"""For each unit of a study, where its rows lie in the same unit of a larger one."""


def has_units(study: Study) -> bool:
    """Tell whether a study is split into units, even if it shows only one."""
    return study.by is not None or len(study.units) > 1 or study.pooling is not None


def with_units(study: Study, parts: Sequence[Any], origins: Sequence[Hashable]) -> Study:
    """Give a study other units, numbered from zero, which stand for its `origins` in turn."""
    if study.pooling is None or study.data is None:
        raise ValueError(
            f"To add units to study {study.name!r}, give it data and say how its units are pooled."
        )
    turns = {i: origins[i % len(origins)] for i in range(len(parts))}
    return derived(study, turns, data=dict(enumerate(parts)), by=None)


def check_units(count: int) -> None:
    """Refuse more units than can be built."""
    if count > MOST_UNITS:
        raise ValueError(f"A size of {count:,} units is above the limit of {MOST_UNITS:,}.")


def with_rows(study: Study, size: int) -> Study:
    """Repeat the rows of a study's one table in turn."""
    data = _tabular(study, study.units[WHOLE])
    data = taken(data, np.arange(size) % len(data))
    if isinstance(study.model, StatesLiterature):
        data = study.model.numbered(data)
    return derived(study, {WHOLE: WHOLE}, data=data)


def _tabular(study: Study, data: Any) -> Any:
    if not isinstance(data, pd.DataFrame | pd.Series | np.ndarray) or not data.ndim:
        raise TypeError(
            f"Study {study.name!r} has no table whose rows could grow. Pass a function from the "
            "size to a model."
        )
    return data


def taken(data: Any, rows: np.ndarray) -> Any:
    """Select rows of a table or an array."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[rows].reset_index(drop=True)
    return np.asarray(data)[rows]


@dataclass(frozen=True, eq=False)
class Subjects:
    """The subjects of a design, as patterns for those of larger and smaller ones.

    Attributes
    ----------
    by
        The column that tells them apart, if they share one table and one model.
    patterns
        Each one's data, in an order that keeps between-subject conditions balanced.
    incidental
        The columns that have no say in the balance, such as outcomes.
    renewed
        The columns, nested in the subjects, in which new subjects get new labels.
    labels
        Each pattern's unit, where the subjects are units.
    """

    study: Study
    by: Hashable | None
    patterns: Sequence[Any]
    incidental: Sequence[Hashable] = ()
    renewed: Sequence[Hashable] = ()
    labels: Sequence[Hashable] = ()
    _chosen: dict[int, list[np.ndarray]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, study: Study, by: Hashable | None, incidental: Sequence[Hashable] = ()) -> Self:
        """Read a study's units, or the subjects within its one table."""
        if by is None:
            parts = list(study.units.values())
        elif has_units(study):
            raise ValueError(
                f"The subjects of study {study.name!r} are its units already. Leave by= out: it "
                "is for subjects that share one model."
            )
        elif isinstance(table := study.units[WHOLE], pd.DataFrame):
            if isinstance(by, list | tuple):
                raise TypeError(f"by= takes the one column that labels the subjects, not {by!r}.")
            parts = list(units.split(table, by).values())
        else:
            raise TypeError(
                f"by={by!r} names a column, but study {study.name!r} has no DataFrame. Give it a "
                "builder and its table: Study(name, build, table)."
            )
        order = balanced_order(_conditions(_traits(parts), incidental), len(parts))
        labels = [] if by is not None else [list(study.units)[i] for i in order]
        return cls(study, by, [parts[i] for i in order], incidental, labels=labels)

    @property
    def trials(self) -> int:
        """The mean number of rows that a subject has, or 1 where the data are no table."""
        lengths = [getattr(x, "shape", ())[:1] or (1,) for x in self.patterns]
        return round(float(np.mean(lengths)))

    def grown(self, subjects: int, trials: int | None) -> Study:
        """Make the study with so many subjects and trials. Without `trials`, each keeps its own."""
        own = [
            x if trials is None else taken(x, rows)
            for x, rows in zip(self.patterns, self._rows(trials), strict=True)
        ]
        parts = [own[i % len(own)] for i in range(subjects)]
        if self.by is None:
            return with_units(self.study, parts, self.labels)
        table = pd.concat(parts, ignore_index=True)
        place = np.repeat(np.arange(subjects), [len(x) for x in parts])
        for name in self.renewed:
            table[name] = _renewed(self.study.units[WHOLE][name], table[name], place // len(own))
        table[self.by] = _new_labels(self.study.units[WHOLE][self.by], place)
        return derived(self.study, {WHOLE: WHOLE}, data=table)

    def within(self, small: tuple[int, int | None], large: tuple[int, int | None]) -> Rows | None:
        """Find one design's rows in another, if each subject's trials are its first there."""
        pairs = list(zip(self._rows(small[1]), self._rows(large[1]), strict=True))
        if not all(np.array_equal(a, b[: len(a)]) for a, b in pairs):
            return None
        if self.by is None:
            is_cut = small[1] != large[1]
            return {i: np.arange(small[1] or 0) for i in range(small[0] * is_cut)}
        few, many = np.array([[len(x) for x in pairs[i % len(pairs)]] for i in range(small[0])]).T
        starts = np.cumsum(many) - many
        return {WHOLE: np.concatenate([x + np.arange(n) for x, n in zip(starts, few, strict=True)])}

    def _rows(self, trials: int | None) -> list[np.ndarray]:
        if trials is None:
            return [np.arange(len(x) if self.by is not None else 0) for x in self.patterns]
        if trials not in self._chosen:
            tables = (_conditions(_tabular(self.study, x), self.incidental) for x in self.patterns)
            self._chosen[trials] = [repeated_rows(x, trials) for x in tables]
        return self._chosen[trials]

    @property
    def nested(self) -> list[Hashable]:
        """The other columns whose values no two subjects share, such as labels of sessions."""
        table = self.study.units[WHOLE]
        return [
            name
            for name in table
            if name != self.by and name not in self.incidental and len(self.patterns) > 1
            if (table[self.by].groupby(table[name].astype(str)).nunique() <= 1).all()
        ]


def _conditions(data: Any, incidental: Sequence[Hashable]) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        return pd.DataFrame(index=range(len(data)))
    return data.drop(columns=list(incidental), errors="ignore")


def _renewed(given: pd.Series, old: pd.Series, repeat: np.ndarray) -> Any:
    """Give each repeat of the given subjects labels of its own, of the old ones' kind."""
    labels = old.astype(str) + [f" ({x + 1})" for x in repeat]
    values = old.cat.categories if isinstance(old.dtype, pd.CategoricalDtype) else old
    is_number = values.dtype.kind in "iuf"
    return _new_labels(given, pd.factorize(labels)[0]) if is_number else _like(old, labels)


def _traits(parts: Sequence[Any]) -> pd.DataFrame:
    """Tabulate the columns that are constant within each subject, and are not mere labels."""
    if not all(isinstance(x, pd.DataFrame) for x in parts):
        return pd.DataFrame(index=range(len(parts)))
    table = pd.concat(parts, keys=range(len(parts)))
    groups = table.astype(str).groupby(level=0)
    firsts = table.groupby(level=0).head(1).loc[:, (groups.nunique() <= 1).all().to_numpy()]
    is_label = [x.dtype.kind != "f" and x.astype(str).is_unique for _, x in firsts.items()]
    return firsts.loc[:, ~np.array(is_label, bool)].reset_index(drop=True)


def _new_labels(old: pd.Series, place: np.ndarray) -> Any:
    """Label the subjects in the old labels' manner, so that a builder can read them as it did."""
    values = old.cat.categories if isinstance(old.dtype, pd.CategoricalDtype) else old
    if values.dtype.kind in "iuf":
        return _like(old, place + np.asarray(values).min().item())
    return _like(old, [f"subject {i + 1:0{len(str(MOST_UNITS))}}" for i in place])


def _like(old: pd.Series, labels: Any) -> Any:
    return pd.Categorical(labels) if isinstance(old.dtype, pd.CategoricalDtype) else labels
