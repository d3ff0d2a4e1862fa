"""A study: data, the model that analyses them, and how its units are pooled."""

import copy
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import pandas as pd
from pymc.model.core import BaseModel

from pymc_theories.comparison import hashing, units
from pymc_theories.comparison.pooling import CHOICES, Pooling, pooling_text, ties_of
from pymc_theories.comparison.snapshots import Copies, snapshot
from pymc_theories.density.audit import Potentials
from pymc_theories.density.bambi_models import as_pymc
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import exact_form
from pymc_theories.engine.methods import Method, check_settings
from pymc_theories.errors import check_name, composed, quoted
from pymc_theories.theory.theory import Mechanism, Simulator, detach

WHOLE = "all"
"""The label of a study's only unit."""


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Data, the model that analyses them, and how the study's units are pooled.

    Parameters
    ----------
    name : str
    model : pymc.Model, bambi.Model or callable, optional
        A model that holds its data, or a function from one unit's data to a model. It may be left
        out when every theory brings a mechanism of its own.
    data : DataFrame, mapping or anything, optional
        A mapping is read as unit label to that unit's data. A DataFrame loses its empty rows and
        the stray spaces in its text. The study keeps a copy, so later changes do not reach it.
        A study that is only to be registered in a `Ledger` needs none.
    by : str or list of str, optional
        The column that splits a DataFrame into units, such as subjects or sites.
    pooling : "independent", Shared, Varying or a list of them
        Required when there are several units. Parameters that it does not name stay independent.
    null : mapping, optional
        The value of each effect when it is absent, where that is not 0.
    method : str, optional
        This study's method, in place of the comparison's.
    potentials : {"likelihood", "prior"} or mapping, optional
        What the model's Potentials are.
    simulate : callable, optional
        ``simulate(data, parameters, rng)`` returns one unit's data with new outcomes, given a value
        for each of the model's variables. A model whose next trial depends on its own earlier
        outcomes needs one to be simulated.

    Attributes
    ----------
    units : mapping
        From each unit's label to a fresh copy of its data, in the order given.
    """

    name: str
    model: Mechanism | None = None
    data: Any = None
    _: KW_ONLY
    by: Hashable | Sequence[Hashable] | None = None
    pooling: Pooling = None
    null: Mapping[str, Any] | None = None
    method: Method | None = None
    potentials: Potentials = None
    simulate: Simulator | None = None
    units: Copies = field(init=False)
    _respellings: Mapping[Hashable, Mapping[str, str]] = field(init=False)
    _is_ascii: bool = field(init=False)
    _held: str | None = field(init=False)
    """What a finished model's ``pm.Data`` held when the study was made."""
    _spellings: dict[int, tuple[Any, dict[str, str]]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        check_name("study", self.name)
        ties_of(self.pooling)
        check_settings(self.method or "auto")
        if not (self.null is None or isinstance(self.null, Mapping)):
            raise TypeError("null maps each effect to its value when absent, such as {'p': 0.5}.")
        if isinstance(self.model, pd.DataFrame):
            raise TypeError("Study takes its model before its data: Study(name, model, data).")
        for name in ("name", "by", "null", "potentials"):
            object.__setattr__(self, name, composed(snapshot(getattr(self, name))))
        object.__setattr__(self, "data", snapshot(self.data))
        object.__setattr__(self, "pooling", copy.copy(self.pooling))
        object.__setattr__(self, "model", as_pymc(self.model))
        is_finished = isinstance(self.model, BaseModel)
        detach(self.model)
        held = hashing.of_object(self.model.data_vars) if is_finished else None  # type: ignore[union-attr]
        object.__setattr__(self, "_held", held)
        data = units.tidy(self.data) if isinstance(self.data, pd.DataFrame) else self.data
        object.__setattr__(
            self, "_respellings", units.respellings(data) if isinstance(data, pd.DataFrame) else {}
        )
        parts = self._split(data)
        object.__setattr__(self, "units", Copies(parts))
        tables = [data] if isinstance(data, pd.DataFrame) else parts.values()
        is_ascii = all(units.is_ascii(x) for x in tables if isinstance(x, pd.DataFrame))
        object.__setattr__(self, "_is_ascii", is_ascii)
        empty = [label for label, part in parts.items() if _is_empty(part)]
        if not self.units or empty:
            which = f"unit {quoted(empty)} of " if len(self.units) > 1 else ""
            raise ValueError(
                f"There are no data in {which}study {self.name!r}. Check how they were selected."
            )
        if len(self.units) > 1 and self.pooling in (None, [], ()):
            raise ValueError(
                f"Study {self.name!r} has {len(self.units)} units ({quoted(self.units, 3)}), so "
                f"say how they are pooled: {CHOICES}."
            )
        if self.model is not None:
            self._check_mechanism(self.model)

    def _split(self, data: Any) -> dict[Hashable, Any]:
        if self.by is not None and data is not None:
            if not isinstance(data, pd.DataFrame):
                raise TypeError(f"by= splits a DataFrame, but the data are {type(data).__name__}.")
            return units.split(data, self.by)
        if not isinstance(data, Mapping) or hasattr(data, "data_vars"):
            return {WHOLE: data}
        labels = units.plain_labels(data)
        if len(set(labels)) < len(labels) or any(x is None or x != x or x == "" for x in data):
            raise ValueError(f"Each unit needs a label of its own, but they are {quoted(data)}.")
        parts = (units.tidy(x) if isinstance(x, pd.DataFrame) else x for x in data.values())
        return dict(zip(labels, parts, strict=True))

    def _check_mechanism(self, mechanism: Mechanism) -> None:
        needs_builder = len(self.units) > 1 or (self.data is not None and mechanism is self.model)
        if needs_builder and (isinstance(mechanism, BaseModel) or not callable(mechanism)):
            raise TypeError(
                f"Study {self.name!r} has data, so its model must be a function from data to a "
                f"pm.Model, not a {type(mechanism).__name__}."
            )

    def __repr__(self) -> str:
        pooled = f", pooling: {pooling_text(self.pooling)}" if self.pooling else ""
        return f"Study {self.name!r}: {len(self.units)} unit{'s' * (len(self.units) > 1)}{pooled}"

    def locate(self, label: Hashable) -> str:
        """Say which unit is meant, for a message."""
        return f"unit {label!r} of " * (len(self.units) > 1) + f"study {self.name!r}"

    def build(self, mechanism: Mechanism, label: Hashable) -> ModelGraph:
        """Build one unit's model."""
        self._check_mechanism(mechanism)
        data = self.units[label]
        if (
            isinstance(data, pd.DataFrame)
            and not self._is_ascii
            and (spellings := self._spelt_by(mechanism))
        ):
            data = units.respelt(data, spellings)
        try:
            graph = build_graph(mechanism, data)
        except Exception as error:
            if isinstance(data, pd.DataFrame) and (fault := _proven_fault(mechanism, data, error)):
                raise ValueError(
                    f"The model for {self.locate(label)} failed with {error!r}. {fault}"
                ) from error
            error.add_note(f"This happened while building the model for {self.locate(label)}.")
            raise
        for name, changes in self._respellings.items():
            # Whether 'a' and 'A' are one label is anyone's guess, so refuse where it matters.
            if found := [x for x in changes if name in data and (data[name] == x).any()]:
                merged = build_graph(mechanism, data.replace({name: changes}))
                if exact_form(merged.variables()) != exact_form(graph.variables()):
                    raise ValueError(
                        f"The column {name!r} holds both {found[0]!r} and {changes[found[0]]!r}, "
                        f"and the model for {self.locate(label)} tells them apart. Spell the "
                        "label one way, or make the column categorical if they do differ."
                    )
        return graph

    def _spelt_by(self, mechanism: Mechanism) -> dict[str, str]:
        """Map each label that a builder writes in another Unicode form to that form."""
        if self._spellings.get(id(mechanism), [None])[0] is not mechanism:
            texts = hashing.texts_in(mechanism)
            found = {composed(x): x for x in texts if composed(x) not in texts}
            self._spellings[id(mechanism)] = mechanism, found
        return self._spellings[id(mechanism)][1]


def _is_empty(data: Any) -> bool:
    return not data if isinstance(data, list | tuple) else getattr(data, "shape", ())[:1] == (0,)


def _proven_fault(mechanism: Mechanism, table: pd.DataFrame, error: Exception) -> str | None:
    """Name a fault of the table, if the builder that raised an error succeeds without it."""
    for fault, corrected in units.suspects(table, error):
        with suppress(Exception):  # The caller then raises the builder's first error.
            build_graph(mechanism, corrected)
            return fault
    return None


def build_graph(mechanism: Mechanism | Callable[..., Any], data: Any) -> ModelGraph:
    """Build a model for some data, and read it."""
    if isinstance(mechanism, BaseModel) or not callable(mechanism):
        model = mechanism
    elif data is None and not any(
        p.default is p.empty for p in inspect.signature(mechanism).parameters.values()
    ):
        model = mechanism()  # type: ignore[call-arg]
    else:
        # A builder may change the data that it is given, and the next one must not see that.
        model = mechanism(snapshot(data))
    graph = ModelGraph.of(model)
    for labels in graph.coords.values():
        composed(dict.fromkeys(labels or ()))  # Refuses one label that was made into two levels.
    return replace(graph, **{name: composed(part) for name, part in vars(graph).items()})


def as_study(design: Any, label: Hashable) -> Study:
    """Read a design: a Study, or a model whose observed values only give shapes."""
    return design if isinstance(design, Study) else Study(str(label), design)
