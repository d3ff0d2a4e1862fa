"""Draw what each theory predicts of a design: its effects, and its observations."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.comparison.models import Group
from pymc_theories.errors import suggestion
from pymc_theories.planning.batches import Arrays, Request, joined
from pymc_theories.planning.experiment import Experiment, Simulated
from pymc_theories.theory import effects

EFFECT, OBSERVATION, CONDITION, SUMMARY = "effect", "observation", "condition", "summary"
MOST_OBSERVATIONS = 200
"""Of a larger study, this many are followed one by one. The summaries take in all of them."""
_MOST_EFFECTS = 32
_MOST_VALUES = 2**22
"""The simulated observations of a chunk."""
_PROBES = 4

type Outcomes = dict[str, dict[Hashable, np.ndarray]]
"""By variable and unit, with the simulations along the first axis."""


@dataclass(frozen=True, eq=False)
class Predicted:
    """The job of simulating a design without fitting it. Each key is ``"<kind> <label>"``."""

    experiment: Experiment
    by: Sequence[str]
    """The columns whose values make a condition."""
    only_effects: bool = False

    def request(self, draws: int) -> Request:
        """Ask for simulations under every theory."""
        experiment = self.experiment
        source = experiment.sources[experiment.theories[0]][0]
        size = sum(
            x.size for unit in experiment.study.units for x in source.observed(unit).values()
        )
        names = [theory.name for theory in experiment.theories]
        return Request(self, "predicted", names, draws, max(_MOST_VALUES // max(size, 1), 1))

    def __call__(self, theory: int, size: int, rng: np.random.Generator) -> Arrays:
        """Run one chunk."""
        parts = self.experiment.simulate(self.experiment.theories[theory], size, rng)
        found = joined(
            [
                dict(self._effects(x)) | dict(() if self.only_effects else self._observations(x))
                for x in parts
            ]
        )
        # The branches of a hedge come one after another, and the draws are later split in two.
        return {key: x[rng.permutation(len(x))] for key, x in found.items()}

    def _group(self, theory: Any, unit: Hashable) -> Group:
        groups = self.experiment.plan.groups(theory, [self.experiment.study])
        return next(group for group in groups if unit in group.labels)

    @cached_property
    def _disputed(self) -> list[str]:
        """The keys that any theory speaks of in this study."""
        plan, study = self.experiment.plan, self.experiment.study
        keys = [key for theory in plan.theories for key in theory.keys_in(study.name)]
        traced = (x for theory in plan.theories for x in plan.conditions[theory].values())
        return list(dict.fromkeys([*keys, *(key for x in traced for key in x.stand_ins)]))

    def _effects(self, simulated: Simulated) -> Iterator[tuple[str, np.ndarray]]:
        """Give the disputed effects of the first unit, or of the group where they are pooled."""
        unit = next(iter(self.experiment.study.units))
        graph, drawn = self._group(simulated.theory, unit).template.graph, simulated.drawn[unit]
        for key in self._disputed:
            if key in graph.deterministics:
                effect: effects.Effect | None = effects.Effect(key)
            else:
                effect = effects.derived(key, graph) or effects.find(key, graph)
            if effect is None or isinstance(effect, effects.Implied) or effect.name not in drawn:
                continue
            values = drawn[effect.name]
            indices = [effect.index] if effect.index else np.ndindex(values.shape[1:])
            for index, _ in zip(indices, range(_MOST_EFFECTS), strict=False):
                label = effects.element_key(effect.name, index, graph) if index else effect.name
                yield f"{EFFECT} {label}", values[:, *index].astype(float)

    @cached_property
    def _changed(self) -> list[Hashable]:
        """In closed loop, the numeric parts of the data that some theory's simulator writes."""
        experiment, rng = self.experiment, np.random.default_rng(0)
        real = {unit: _parts(data) for unit, data in experiment.study.units.items()}
        probes = (x for t in experiment.theories for x in experiment.simulate(t, _PROBES, rng))
        changed, unusable = dict[Hashable, None](), set()
        for unit, data in (pair for x in probes for row in x.tables or () for pair in row.items()):
            for name, x in _parts(data).items():
                old = real[unit].get(name)
                if old is None or old.shape != x.shape:
                    unusable.add(name)
                elif not np.array_equal(old, x, equal_nan=True):
                    changed[name] = None
        return [name for name in changed if name not in unusable]

    def _outcomes(self, simulated: Simulated) -> Outcomes:
        experiment, found = self.experiment, dict[str, dict[Hashable, np.ndarray]]()
        if simulated.tables is None:
            first = experiment.theories[0]
            for unit, values in experiment.renamed(simulated, first).items():
                for name in experiment.sources[first][0].observed(unit):
                    found.setdefault(name, {})[unit] = values[name].astype(float)
            return found
        for unit in experiment.study.units:
            rows = [_parts(table[unit]) for table in simulated.tables]
            for part in (part for part in self._changed if part in rows[0]):
                found.setdefault(str(part), {})[unit] = np.stack([row[part] for row in rows])
        return found

    def _observations(self, simulated: Simulated) -> Iterator[tuple[str, np.ndarray]]:
        outcomes = self._outcomes(simulated)
        for name, units in outcomes.items():
            flat = np.hstack([x.reshape(len(x), -1) for x in units.values()])
            if flat.shape[1] > 1:
                yield f"{SUMMARY} the mean of {name}", np.nanmean(flat, 1)
                yield f"{SUMMARY} the spread of {name}", np.nanstd(flat, 1)
            if flat.shape[1] > len(units) > 1:
                means = [np.nanmean(x.reshape(len(x), -1), 1) for x in units.values()]
                yield f"{SUMMARY} the spread of the units' means of {name}", np.nanstd(means, 0)
            if self.by:
                codes, conditions = pd.factorize(self._conditions(name, units))
                for i, condition in enumerate(conditions):
                    mean = np.nanmean(flat[:, codes == i], 1)
                    yield f"{CONDITION} the mean of {name} where {condition}", mean
                continue
            starts = np.cumsum([0, *(x[0].size for x in units.values())])
            count = min(flat.shape[1], max(MOST_OBSERVATIONS // len(outcomes), 1))
            for place in np.linspace(0, flat.shape[1] - 1, count).round().astype(int):
                position = np.searchsorted(starts, place, "right") - 1
                unit = list(units)[position]
                index = np.unravel_index(place - starts[position], units[unit].shape[1:])
                yield f"{OBSERVATION} {self._label(name, unit, index)}", flat[:, place].copy()

    def _label(self, name: str, unit: Hashable, index: tuple[Any, ...]) -> str:
        group = self._group(self.experiment.theories[0], unit)
        graph, labels = group.template.graph, list(index)
        # A template has the labels of only one of its units.
        for axis, dim in enumerate(graph.dims.get(name, ()) if len(group.labels) == 1 else ()):
            own = graph.coords.get(dim) or ()
            if axis < len(index) and index[axis] < len(own) == len(set(map(str, own))):
                labels[axis] = own[index[axis]]
        text = f"{name}[{', '.join(map(str, labels))}]" if labels else name
        return f"{text} of unit {unit}" if len(self.experiment.study.units) > 1 else text

    def _conditions(self, name: str, units: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """Name the condition of each of a variable's observations."""
        found: list[str] = []
        for unit, x in units.items():
            data, columns = self.experiment.study.units[unit], []
            known = list(data.keys()) if isinstance(data, pd.DataFrame | Mapping) else []
            for column in self.by:
                if column not in known:
                    advice = suggestion(column, known) if known else "Give the Study a table."
                    raise ValueError(f"by= names {column!r}, which the data lack. {advice}")
                if (values := np.asarray(data[column])).shape not in ((), x.shape[1:]):
                    raise ValueError(
                        f"{name!r} has shape {x.shape[1:]} and the column {column!r} has shape "
                        f"{values.shape}, so its observations have no conditions. Leave out by=."
                    )
                own = np.broadcast_to(values, x.shape[1:]).ravel()
                columns.append([f"{column} = {str(value).strip()}" for value in own])
            found += map(", ".join, zip(*columns, strict=True))
        return np.array(found, object)


def _parts(data: Any) -> dict[Hashable, np.ndarray]:
    """Give the columns of a unit's data that hold numbers."""
    if isinstance(data, pd.DataFrame | Mapping):
        parts = dict(data.items())
    else:
        parts = dict(enumerate(data)) if isinstance(data, tuple) else {"outcome": data}
    arrays = {name: np.asarray(x) for name, x in parts.items()}
    return {name: x.astype(float) for name, x in arrays.items() if x.dtype.kind in "biuf"}
