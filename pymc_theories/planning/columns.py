"""Tell a design's conditions from its other columns, by rebuilding its models on changed ones."""

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.comparison.study import Study, build_graph
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import exact_form
from pymc_theories.planning import feedback
from pymc_theories.theory.theory import Mechanism, Theory


class _Role(Enum):
    CONDITION = auto()
    OUTCOME = auto()
    UNREAD = auto()


def mechanisms_of(study: Study, theories: Sequence[Theory]) -> list[Mechanism]:
    """List the distinct mechanisms that some theories use in a study."""
    found: Any = (theory.mechanism(study.name) or study.model for theory in theories)
    return list({id(x): x for x in found if x}.values())


def incidental(study: Study, theories: Sequence[Theory]) -> list[Hashable]:
    """Name the columns that are no part of the design: outcomes, and those that nothing reads."""
    parts, mechanisms = list(study.units.values()), mechanisms_of(study, theories)
    if not all(isinstance(x, pd.DataFrame) for x in parts):
        return []
    label = max(study.units, key=lambda x: len(study.units[x]))
    data, whole = study.units[label], pd.concat(parts, ignore_index=True)
    for mechanism in mechanisms:
        study.build(mechanism, label)  # Raises any fault of the builder, with its place.
    graphs = [(x, build_graph(x, data)) for x in mechanisms]
    has_simulator = any(getattr(x, "simulate", None) for x in (study, *theories, *mechanisms))
    found = []
    for name in data:
        if not (changes := list(_changes(data[name], whole[name]))):
            continue
        roles = {_role(x, graph, data, name, changes) for x, graph in graphs}
        # A simulator may read any column, and a pooling one that is constant within a unit.
        may_be_read = has_simulator or data[name].astype(str).nunique() < 2
        if _Role.OUTCOME in roles or (roles == {_Role.UNREAD} and not may_be_read):
            found.append(name)
    return found


def _changes(column: pd.Series, whole: pd.Series) -> Iterator[np.ndarray]:
    """Yield the column with every other value set to an extreme, which changes their counts."""
    levels = whole.dropna().to_numpy()
    if not len(levels):
        return
    order = np.argsort(levels if levels.dtype.kind in "biuf" else [str(x) for x in levels])
    values, known = column.to_numpy(), np.flatnonzero(column.notna())
    for start, end in ((0, 0), (1, -1), (0, -1)):
        changed, rows, level = values.copy(), known[start::2], levels[order[end]]
        if any(str(x) != str(level) for x in values[rows]):
            changed[rows] = np.repeat(levels[order[[end]]], len(rows))
            yield changed


def _role(
    mechanism: Mechanism,
    graph: ModelGraph,
    data: pd.DataFrame,
    name: Hashable,
    changes: Sequence[np.ndarray],
) -> _Role:
    role, form = _Role.UNREAD, exact_form(graph.variables())
    for changed in changes:
        other = feedback.rebuilt(mechanism, data, name, changed)
        if isinstance(other, Exception):
            role = _Role.CONDITION
        elif exact_form(other.variables()) != form:
            if feedback.is_outcome(mechanism, data, name, changed, (graph, other)):
                return _Role.OUTCOME
            role = _Role.CONDITION
    return role
