"""What cross-validation leaves out at a time: a row, a unit, or a group inside one model."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from pymc_theories.analysis.maximum_likelihood.dependence import rows_by_level
from pymc_theories.analysis.missing import as_written
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.comparison.study import build_graph
from pymc_theories.density.expressions import sample
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import suggestion
from pymc_theories.theory.theory import Theory

_SHUFFLES = 3
"""One shuffle of a few binary outcomes could leave them as they were."""

type _Build = Callable[[pd.DataFrame], ModelGraph]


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
                    known[group] = dict(_codes(theory, group, name))
                codes |= {(theory, unit): x for unit, x in known[group].items()}
        if not any(x.any() for x in codes.values()):
            raise ValueError(
                f"{name!r} has only one level in each unit, so it groups nothing inside a model. "
                "Pass leave_out='unit', or another column."
            )
        within = " within one unit" * any(len(study.units) > 1 for study in plan.studies)
        text = f"one level of {name!r}{within} at a time, with its own effects integrated out"
        return cls(name, text, codes)


def _codes(theory: Theory, group: Group, name: Hashable) -> Iterator[tuple[Unit, np.ndarray]]:
    study, graph = group.study, group.template.graph
    own = theory.mechanism(study.name)
    build = partial(build_graph, study.model if own is None else own)
    dims = list(dict.fromkeys(dim for own in graph.dims.values() for dim in own))
    for i, label in enumerate(group.labels):
        data, observed = study.units[label], _outcomes(group.template.alone(i))
        columns = list(data) if isinstance(data, pd.DataFrame) else []
        if name in columns:
            codes = _by_column(study.locate(label), data, name, observed, build)
        elif name in dims:
            codes = _by_dim(group, i, str(name), observed)
        else:
            raise ValueError(
                f"leave_out takes 'row', 'unit', a column or a dim, and {study.locate(label)} has "
                f"no column or dim {name!r}. {suggestion(name, ['row', 'unit', *columns, *dims])}"
            )
        yield (study, label), np.unique(codes, return_inverse=True)[1]


def _outcomes(graph: ModelGraph) -> dict[str, np.ndarray]:
    """Give the observed variables as the model was given them, with NaN in their gaps."""
    found = {}
    for name, [values] in zip(graph.values, sample(list(graph.values.values())), strict=True):
        written, is_seen = as_written(graph, name, values.shape)
        found[written] = np.full(is_seen.shape, np.nan)
        found[written][is_seen] = values.ravel()
    return found


def _by_column(
    place: str,
    data: pd.DataFrame,
    name: Hashable,
    observed: Mapping[str, np.ndarray],
    build: _Build,
) -> np.ndarray:
    codes, found = pd.factorize(data[name])[0], []
    if (codes < 0).any():
        raise ValueError(f"The column {name!r} of {place} has gaps. Give every row a group.")
    for variable, values in observed.items():
        for kept in _kept_rows(data, values):
            if _follows_column(data[kept].drop(columns=name), values) or _follows_shuffles(
                data, kept, variable, values, build
            ):
                found.append(np.repeat(codes[kept], values[0].size)[~np.isnan(values.ravel())])
                break
        else:
            raise ValueError(
                f"The values of {variable!r} do not follow the table of {place} row for row, so "
                f"{name!r} cannot group them. Have the builder keep the rows and their order, or "
                "give leave_out a dim of the model."
            )
    return np.concatenate(found)


def _kept_rows(data: pd.DataFrame, values: np.ndarray) -> list[np.ndarray]:
    """List the sets of rows that could have given some values: all, or those without gaps."""
    full = data.notna().to_numpy()
    masks = np.unique([np.ones(len(data), bool), full.all(1), *full.T], axis=0)
    return [mask for mask in masks if values.shape[:1] == (mask.sum(),)]


def _follows_shuffles(
    data: pd.DataFrame, kept: np.ndarray, variable: str, values: np.ndarray, build: _Build
) -> bool:
    """Tell whether the observations move with their rows, however they are computed from them."""
    rng, places = np.random.default_rng(0), kept.cumsum() - 1
    for order in (rng.permutation(len(data)) for _ in range(_SHUFFLES)):
        try:
            with warnings.catch_warnings(action="ignore"):  # They were given for the real table.
                moved = _outcomes(build(data.iloc[order].set_axis(data.index)))[variable]
        except Exception:  # A builder that needs its order tells nothing this way.
            return False
        expected = values[places[order[kept[order]]]]
        if moved.shape != expected.shape or not np.allclose(moved, expected, 1e-9, 1e-12, True):
            return False
    return True


def _follows_column(data: pd.DataFrame, values: np.ndarray) -> bool:
    """Tell whether observations are a monotone function of some column, or code its labels."""
    first = values.reshape(len(values), -1)[:, 0]
    data, first = data[~np.isnan(first)], first[~np.isnan(first)]
    for _, column in data.items():
        is_numeric = pd.api.types.is_numeric_dtype(column)
        key = column.to_numpy(float, na_value=np.nan) if is_numeric else pd.factorize(column)[0]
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
        pairs = zip(places, observed.values(), strict=True)
        return np.concatenate([x[~np.isnan(values)] for x, values in pairs])
    links = rows_by_level(group, unit, dim)
    if (links.sum(0) != 1).any():
        raise ValueError(
            f"In {group.study.locate(group.labels[unit])}, some observations depend on no level "
            f"of the dim {dim!r}, or on several, so it does not group them. Give the Study a "
            "builder and a table, and leave_out the column that names the groups."
        )
    return links.argmax(0)
