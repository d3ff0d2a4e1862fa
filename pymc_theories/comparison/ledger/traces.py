"""What a ledger keeps of a study's data, by which to know them again."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.checkpoint import digest
from pymc_theories.comparison import hashing, outlines, posteriors
from pymc_theories.comparison.ledger import overlap
from pymc_theories.comparison.study import Study
from pymc_theories.density.expressions import sample
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import fold
from pymc_theories.theory.theory import Mechanism

_PARTS = {"observed": float, "recorded": float, "rows": np.int64, "orders": np.int64}
_DECIMALS = 15, 3, 2, 1


@dataclass(frozen=True)
class UnitTrace:
    """One unit's part of a `Trace`."""

    parts: Mapping[str, np.ndarray]
    contents: str
    outline: str

    @classmethod
    def of(
        cls, study: Study, mechanism: Mechanism, label: Hashable, graph: ModelGraph
    ) -> UnitTrace:
        """Read a unit's data, and the values that its model observes."""
        by = [fold(x) for x in (study.by if isinstance(study.by, list | tuple) else [study.by])]
        data, values = study.units[label], _flat(sample(list(graph.values.values())))
        table = _table(data, by)
        rows = np.empty(0, np.int64) if table is None else _row_hashes(table)
        columns = [] if table is None else _numeric_columns(table)
        if not len(values) and len(columns) == 1:  # A Potential hides the observations.
            values = _flat(columns)
        columns = [x for x in columns if len(x) == len(values) and np.isfinite(x).all()]
        recorded = _recorded(values, columns)
        if (measurements := getattr(mechanism, "_measurements", None)) is not None:
            recorded = measurements(data)  # A paradigm that observes only their statistic.
        found = values, recorded, rows, _orders(values, columns)
        parts = dict(zip(_PARTS, found, strict=True))
        if table is not None and isinstance(data, pd.DataFrame):
            cells = sorted(_cells(table, "{:.10g}".format))
            return cls(parts, digest(np.sort(rows).tolist()), digest(cells))
        whole = graph.variables() if data is None else data
        contents = hashing.of_object([rows if len(rows) else whole, overlap.significant(values)])
        return cls(parts, contents, outlines.of_object(whole))


@dataclass(frozen=True)
class Trace:
    """A study's observed values, and hashes of its table. Each list has an array for each unit."""

    name: str
    labels: Sequence[str]
    observed: Sequence[np.ndarray]
    recorded: Sequence[np.ndarray] = ()
    """The outcomes as the data have them, where the builder rescales or transforms them."""
    rows: Sequence[np.ndarray] = ()
    """A hash of each row of the table."""
    orders: Sequence[np.ndarray] = ()
    """Hashes of the outcomes when they are sorted by each column that tells the rows apart."""
    contents: str = ""
    """A hash of all the data."""
    outlines: Sequence[str] = ()
    """The hashes that a log of format 1 has: of all the data, and then of each unit's."""

    @classmethod
    def of(
        cls, study: Study, mechanism: Mechanism, seen: Mapping[Hashable, UnitTrace] | None = None
    ) -> Trace:
        """Join the units' traces. The model of any that was not `seen` already is built here."""
        units = [
            (seen or {}).get(label)
            or UnitTrace.of(study, mechanism, label, study.build(mechanism, label))
            for label in study.units
        ]
        outlined = [unit.outline for unit in units]
        return cls(
            study.name,
            list(map(str, study.units)),
            **{name: [unit.parts[name] for unit in units] for name in _PARTS},
            contents=digest(sorted(unit.contents for unit in units)),
            outlines=[digest(sorted(outlined)), *outlined],
        )

    @classmethod
    def of_record(cls, name: str, record: xr.DataTree) -> Trace:
        """Recover a study's observed values from a comparison, if the ledger has nothing better."""
        studies = [
            record[f"studies/{i}"].to_dataset() for i in range(len(record["studies"].children))
        ]
        i = [x.attrs["name"] for x in studies].index(name)
        labels = [str(x) for x in studies[i]["unit"].values]
        start, found = sum(x.sizes["unit"] for x in studies[:i]), dict[str, np.ndarray]()
        # These are thinned in a large study, and the first theory's stand for all.
        shown = record[f"predictive/{i}"].to_dataset().isel(theory=0)
        for label, values in shown["observed"].to_series().groupby(shown["unit"].values):
            found[str(label)] = _flat([values.to_numpy()])
        stored = record.children.get("observed_data")
        for node in [] if stored is None else [x.to_dataset() for x in stored.leaves]:
            for j, position in enumerate(node[posteriors.POSITION].values - start):
                if 0 <= position < len(labels):
                    found[labels[position]] = _flat(x.values[j] for x in node.data_vars.values())
        return cls(name, labels, [found.get(label, np.empty(0)) for label in labels])

    @classmethod
    def of_dataset(cls, stored: xr.Dataset) -> Trace:
        """Read what `to_dataset` wrote."""
        parts: dict[str, Any] = {
            name: np.split(stored[name].values, np.cumsum(stored[f"{name}_count"].values)[:-1])
            for name in _PARTS
        }
        labels = stored["unit"].values.tolist()
        return cls(stored.attrs["name"], labels, **parts, contents=stored.attrs["contents"])

    def to_dataset(self) -> xr.Dataset:
        """Lay the trace out for a file."""
        arrays: dict[str, Any] = {}
        for name, dtype in _PARTS.items():
            units = getattr(self, name)
            arrays[name] = f"{name}_value", np.concatenate(units).astype(dtype)
            arrays[f"{name}_count"] = "unit", list(map(len, units))
        attrs = {"name": self.name, "contents": self.contents}
        return xr.Dataset(arrays, {"unit": posteriors.texts(self.labels)}, attrs)

    def place(self, unit: int | None) -> str:
        """Say which data are meant, for a message."""
        is_part = unit is not None and len(self.labels) > 1
        label = self.labels[unit or 0]
        shown = label if label.isdecimal() else repr(label)
        return f"unit {shown} of " * is_part + f"study {self.name!r}"


def _flat(arrays: Iterable[np.ndarray]) -> np.ndarray:
    values = np.concatenate([np.empty(0), *map(np.ravel, arrays)])
    return values[np.isfinite(values)]


def _table(data: Any, by: Sequence[str]) -> pd.DataFrame | None:
    """Give data as rows, if they are a table, an array or some columns of one length."""
    if isinstance(data, pd.DataFrame):
        return data[sorted((x for x in data if fold(x) not in by), key=fold)]
    if isinstance(data, np.ndarray | pd.Series | xr.DataArray) and data.ndim in (1, 2):
        return pd.DataFrame(np.asarray(data))
    if isinstance(data, Mapping | tuple):
        named = (
            dict(enumerate(data))
            if isinstance(data, tuple)
            else {**data, **getattr(data, "coords", {})}
        )
        is_array = (isinstance(x, np.ndarray | pd.Series | xr.DataArray) for x in named.values())
        if all(is_array) and len({x.shape for x in named.values()}) == 1:
            return pd.DataFrame({x: np.ravel(named[x]) for x in sorted(named, key=fold)})
    return None


def _numeric_columns(table: pd.DataFrame) -> list[np.ndarray]:
    return [x.to_numpy(float, na_value=np.nan) for _, x in table.items() if x.dtype.kind in "iuf"]


def _cells(table: pd.DataFrame, number: Any) -> list[Any]:
    """Write each cell in a form that survives a trip through a CSV file."""
    cells = table.astype(object).map(
        lambda x: (
            number(float(x) + 0.0) if isinstance(x, int | float | np.number | np.bool_) else fold(x)
        )
    )
    return cells.to_numpy().tolist()


def _short_hash(value: Any) -> int:
    """Hash to 48 bits, which a file's checksum covers exactly."""
    return int.from_bytes(hashlib.sha256(repr(value).encode()).digest()[:6])


def _row_hashes(table: pd.DataFrame) -> np.ndarray:
    with np.errstate(over="ignore"):
        rows = _cells(table, lambda x: float(np.float32(x)))
    return np.array(list(map(_short_hash, rows)), np.int64)


def _recorded(values: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """Find the column of which the observed values are a rising or a falling function."""
    if len(np.unique(values)) > 2 and not any(np.array_equal(x, values) for x in columns):
        codes = np.unique_inverse(values).inverse_indices
        for column in columns if overlap.information(codes) else ():
            own = np.unique_inverse(column).inverse_indices
            if (own == codes).all() or (own == codes.max() - codes).all():
                return column
    return np.empty(0)


def _orders(values: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    codes, found = np.unique_inverse(values).inverse_indices, set()
    for column in (np.round(x, n) for x in columns for n in _DECIMALS):
        if 2 * len(np.unique(column)) > len(column):
            ordered = codes[np.lexsort([codes, column])]
            if overlap.information(ordered) > overlap.SURPRISE:
                found.add(_short_hash(overlap.significant(np.unique(values))[ordered].tolist()))
    return np.array(sorted(found), np.int64)
