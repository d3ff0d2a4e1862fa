"""What cross-validation leaves out at a time: a row, a unit, or a group inside one model."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pymc_theories.analysis.dependence import rows_by_level
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.scores import Unit
from pymc_theories.density.forward import Forward
from pymc_theories.errors import suggestion
from pymc_theories.theory.theory import Theory


@dataclass(frozen=True)
class Partition:
    """The parts into which the observations are split.

    Attributes
    ----------
    name
        "row", "unit", or the column or dim that names the groups.
    codes
        For groups, the number of each observation's group, under each theory's mechanism.
    """

    name: Hashable
    description: str
    codes: Mapping[tuple[Theory, Unit], np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, name: Hashable) -> Partition:
        """Read the `leave_out` argument, and refuse one that names no grouping of the data."""
        if not isinstance(name, str | int):
            raise TypeError(f"leave_out takes 'row', 'unit', a column or a dim, not {name!r}.")
        if name == "row":
            return cls(name, "one row at a time")
        if name == "unit" or all(study.by in (name, [name]) for study in plan.studies):
            if sum(len(study.units) for study in plan.studies) == 1:
                raise ValueError(
                    "There is only one unit, so none can be left out. For subjects inside one "
                    "model, give leave_out the column or the dim that names them."
                )
            return cls("unit", "one unit at a time, and predicts it as a new one")
        codes: dict[tuple[Theory, Unit], np.ndarray] = {}
        known = dict[Group, dict[Unit, np.ndarray]]()
        for theory in plan.theories:
            for group in plan.groups(theory, plan.studies):
                if group not in known:
                    known[group] = dict(_codes(group, name))
                codes |= {(theory, unit): x for unit, x in known[group].items()}
        if not any(x.any() for x in codes.values()):
            raise ValueError(
                f"{name!r} has only one level in each unit, so it groups nothing inside a model. "
                "Pass leave_out='unit', or another column."
            )
        within = " within one unit" * any(len(study.units) > 1 for study in plan.studies)
        text = f"one level of {name!r}{within} at a time, with its own effects integrated out"
        return cls(name, text, codes)


def _codes(group: Group, name: Hashable) -> Iterator[tuple[Unit, np.ndarray]]:
    study, graph = group.study, group.template.graph
    forward = Forward(group.template, graph)
    dims = list(dict.fromkeys(dim for own in graph.dims.values() for dim in own))
    for i, label in enumerate(group.labels):
        data, observed = study.units[label], forward.observed(i)
        columns = list(data) if isinstance(data, pd.DataFrame) else []
        if name in columns:
            codes = _by_column(study.locate(label), data, name, observed)
        elif name in dims:
            codes = _by_dim(group, i, str(name), observed)
        else:
            raise ValueError(
                f"leave_out takes 'row', 'unit', a column or a dim, and {study.locate(label)} has "
                f"no column or dim {name!r}. {suggestion(name, ['row', 'unit', *columns, *dims])}"
            )
        yield (study, label), np.unique(codes, return_inverse=True)[1]


def _by_column(
    place: str, data: pd.DataFrame, name: Hashable, observed: Mapping[str, np.ndarray]
) -> np.ndarray:
    codes = pd.factorize(data[name])[0]
    if (codes < 0).any():
        raise ValueError(f"The column {name!r} of {place} has gaps. Give every row a group.")
    for variable, values in observed.items():
        if values.shape[:1] != codes.shape or not _follows_rows(data.drop(columns=name), values):
            raise ValueError(
                f"The values of {variable!r} do not follow a column of {place} row for row, so "
                f"{name!r} cannot group them. Have the builder keep the rows and their order, or "
                "give leave_out a dim of the model."
            )
    return np.concatenate([np.repeat(codes, x[0].size) for x in observed.values()])


def _follows_rows(data: pd.DataFrame, values: np.ndarray) -> bool:
    """Tell whether observations are a monotone function of some column, or code its labels."""
    first = values.reshape(len(values), -1)[:, 0].astype(float)
    for _, column in data.items():
        is_numeric = pd.api.types.is_numeric_dtype(column)
        key = column.to_numpy(float) if is_numeric else pd.factorize(column)[0]
        order = np.argsort(key, kind="stable")
        steps, is_tie = np.diff(first[order]), np.diff(key[order]) == 0
        # Labels that never repeat would fit any order.
        is_orderly = (steps >= 0).all() or (steps <= 0).all() if is_numeric else is_tie.mean() > 0.5
        if is_orderly and not steps[is_tie].any():
            return True
    return False


def _by_dim(group: Group, unit: int, dim: str, observed: Mapping[str, np.ndarray]) -> np.ndarray:
    dims = group.template.graph.dims
    if all(dim in dims.get(name, ()) for name in observed):
        places = [np.indices(x.shape)[dims[name].index(dim)] for name, x in observed.items()]
        return np.concatenate([x.ravel() for x in places])
    links = rows_by_level(group, unit, dim)
    if (links.sum(0) != 1).any():
        raise ValueError(
            f"In {group.study.locate(group.labels[unit])}, some observations depend on no level "
            f"of the dim {dim!r}, or on several, so it does not group them. Give the Study a "
            "builder and a table, and leave_out the column that names the groups."
        )
    return links.argmax(0)
