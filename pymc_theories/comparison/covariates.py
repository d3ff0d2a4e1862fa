"""Read a covariate of the units, as a number or as a factor."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_theories.comparison import units
from pymc_theories.comparison.study import Study
from pymc_theories.errors import composed, fold, quoted

type Holder = tuple[Study, tuple[Hashable, ...]]
"""A study, and those of its units that must share one value of a covariate."""


@dataclass(frozen=True)
class Covariate:
    """A column's code for each holder, and its levels if it is a factor.

    A factor's codes are indicators of its later levels, less one over the number of levels. So each
    coefficient is a difference from the first level, and the group mean is that over the levels.
    """

    codes: Mapping[Holder, np.ndarray]
    levels: tuple[str, ...] = ()

    @classmethod
    def read(cls, name: str, holders: Sequence[Holder]) -> Covariate:
        """Read the one value that a column has throughout each holder."""
        columns = [pd.concat([_column(s, x, name) for x in labels]) for s, labels in holders]
        numbers = [pd.to_numeric(x.astype(object), errors="coerce").astype(float) for x in columns]
        if columns[0].dtype == "category" or all(x.isna().all() for x in numbers):
            return cls._factor(name, dict(zip(holders, columns, strict=True)))
        for holder, column, values in zip(holders, columns, numbers, strict=True):
            if values.nunique(dropna=False) != 1 or not np.isfinite(values.iloc[0]):
                raise _not_one(name, "number", holder, column)
        return cls({holder: x.to_numpy()[0] for holder, x in zip(holders, numbers, strict=True)})

    @classmethod
    def _factor(cls, name: str, columns: Mapping[Holder, pd.Series]) -> Covariate:
        keys, spellings = {}, list[str]()
        for holder, column in columns.items():
            labels = {fold(x) for x in column.unique()}
            if len(labels) != 1 or column.isna().any() or "" in labels:
                raise _not_one(name, "label", holder, column)
            keys[holder] = labels.pop()
            spellings.append(composed(str(column.iloc[0]).strip()))
        first = next(iter(columns.values()))
        stated = list(map(str, first.cat.categories)) if first.dtype == "category" else []
        # The commonest spelling names a level, and a categorical column gives the order.
        names: dict[str, str] = {}
        for label in [*stated, *pd.Series(sorted(spellings, reverse=True)).value_counts().index]:
            names.setdefault(fold(label), label)
        seen = set(keys.values())
        order = [x for x in (names if stated else sorted(names)) if x in seen or len(seen) < 2]
        if len(order) < 2:
            raise ValueError(
                f"The covariate {name!r} is {spellings[0]!r} throughout, so it has no effect to "
                "find. Leave it out, or make it a pd.Categorical that lists the other levels."
            )
        codes = np.eye(len(order))[:, 1:] - 1 / len(order)
        found = {holder: codes[order.index(key)] for holder, key in keys.items()}
        return cls(found, tuple(names[key] for key in order))


def has_column(study: Study, name: str) -> bool:
    """Tell whether a study's data hold a covariate."""
    try:
        _column(study, next(iter(study.units)), name)
    except ValueError:
        return False
    return True


def _column(study: Study, label: Hashable, name: str) -> pd.Series:
    data = study.units[label]
    if isinstance(data, pd.DataFrame):
        return units.column(data, name)
    if isinstance(data, Mapping) and name in data:
        return pd.Series(np.ravel(data[name]))
    raise ValueError(f"The data of {study.locate(label)} have no covariate {name!r}.")


def _not_one(name: str, kind: str, holder: Holder, column: pd.Series) -> ValueError:
    study, labels = holder
    where = study.locate(labels[0]) if len(labels) == 1 else f"study {study.name!r}"
    return ValueError(
        f"The covariate {name!r} must be one {kind} throughout {where}, but it holds "
        f"{quoted(column.unique().tolist(), 4)}. Give it a number in every row, or a label in "
        "every row. If some labels look like numbers, make the column a pd.Categorical."
    )
