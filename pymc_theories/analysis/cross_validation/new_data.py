"""Build the model of held-out data so that its parameters mean what the fitted ones do.

A builder sees only the data that it is given. It may number levels as they appear, or scale by a
mean, and then the same parameter means something else for other data. So the model of the new
rows is checked against that of the old and the new together.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pymc.model.core import BaseModel

from pymc_theories.analysis.cross_validation import splicing
from pymc_theories.comparison import posteriors
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.run_draws import RunDraws
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.comparison.study import Study, build_graph
from pymc_theories.comparison.totals import choose
from pymc_theories.comparison.units import with_parts
from pymc_theories.density import sharing
from pymc_theories.density.audit import audit
from pymc_theories.density.bambi_models import as_pymc
from pymc_theories.density.expressions import shape_of, sources
from pymc_theories.density.forward import Forward, Values
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template, exact_form
from pymc_theories.engine.prior_draws import check_visible
from pymc_theories.errors import fold, quoted
from pymc_theories.theory.theory import Theory

_CHECKED_DRAWS = 3
_ROUNDING = 1e-7
_FIX = (
    "Scale the predictors and code the levels before the data reach the builder, or label the "
    "levels with coords and dims; or pass a finished pm.Model of the new data that does so. "
    "Bambi centres its predictors unless it is given center_predictors=False."
)


class MismatchError(ValueError):
    """A model has free variables or levels that were not fitted."""


@dataclass(frozen=True)
class Reading:
    """One unit's model of some data, with its free variables traced to the fitted ones."""

    template: Template
    forward: Forward
    place: int
    origins: Mapping[str, tuple[str, Mapping[int, np.ndarray]]]
    """For each free variable, its fitted name, and by axis where its levels lie in that."""
    skipped: Mapping[str, int] = field(default_factory=dict)
    """How many observations of each variable come before those that are to be scored."""

    def graph(self) -> ModelGraph:
        """Give the model, with its data as constants."""
        return self.template.alone(self.place)

    def given(self, fitted: Mapping[str, Any], leading: int) -> dict[str, Any]:
        """Arrange fitted arrays or expressions, which have some `leading` axes, for this model."""
        found = {}
        for name, (origin, axes) in self.origins.items():
            found[name] = fitted[origin]
            for axis, places in axes.items():
                found[name] = found[name][(slice(None),) * (leading + axis) + (places,)]
        return found

    def terms(self, draws: Values, some: slice) -> dict[str, np.ndarray]:
        """Evaluate each variable's pointwise log likelihood at a range of the draws."""
        size = some.stop - some.start
        given = self.given({name: x[some] for name, x in draws.items()}, 1)
        found = self.forward.log_likelihood(self.place, size, given)
        return {n: x.reshape(size, -1)[:, self.skipped.get(n, 0) :] for n, x in found.items()}

    def log_likelihood(self, draws: Values, some: slice) -> np.ndarray:
        """Evaluate them all, as draws by observations."""
        return posteriors.flat(self.terms(draws, some))


class NewData:
    """Held-out data for some units of a fitted study."""

    def __init__(self, plan: Plan, study: Study, data: Any) -> None:
        if isinstance(data := as_pymc(data), BaseModel):
            _check_coding(plan, study, ModelGraph.of(data))
        self._plan, self._old, self._is_finished = plan, study, isinstance(data, BaseModel)
        self._new = (
            replace(study, model=data, data=None)
            if self._is_finished
            else replace(study, data=data)
        )
        known = list(study.units)
        self._labels = {x: known[choose("unit", x, known)] for x in self._new.units}
        self._models: dict[tuple[int, int], _Models] = {}

    def readings(self, theory: Theory, run_draws: RunDraws) -> dict[Unit, Reading]:
        """Give each unit's model of the new data, under the mechanism of one fitted run."""
        own = theory.mechanism(self._old.name)
        before, after = (x.model if own is None else own for x in (self._old, self._new))
        if not self._is_finished and (isinstance(after, BaseModel) or self._old.data is None):
            raise TypeError(
                f"Theory {theory.name!r} was fitted with a model that holds its own data, so it "
                "cannot read others. Give it a function from data to a model."
            )
        if self._is_finished and own is not None:
            if len({id(x.mechanism(self._old.name)) for x in self._plan.theories}) > 1:
                raise TypeError(
                    "The theories have mechanisms of their own, so one model of the new data "
                    "cannot serve them all. Give each a function from data to a model, and pass "
                    "the data."
                )
            after = self._new.model
        if (key := (id(before), id(after))) not in self._models:
            # The builder knows a varying effect by its own name, and means the unit's value.
            aliases = {level.tie.effect: level.value for level in self._plan.levels[self._old]}
            self._models[key] = _Models(self._old, self._new, self._labels, before, after, aliases)
        models, found = self._models[key], {}
        for label, old in self._labels.items():
            draws = run_draws.fits[self._old, old].draws
            reading = models.alone(label)
            if not self._is_finished and not splicing.is_one_record(self._new.units[label]):
                step = run_draws.settings.draws // _CHECKED_DRAWS
                reading = _Check(models, label, {n: x[::step] for n, x in draws.items()}).reading()
            found[self._old, old] = reading
        return found


def _check_coding(plan: Plan, study: Study, new: ModelGraph) -> None:
    """Refuse a Bambi model of new data whose coefficients do not mean what the fitted ones do."""
    groups = (group for theory in plan.theories for group in plan.groups(theory, [study]))
    for old in (group.template.graph.formula for group in groups if new.formula.terms):
        pairs = ((x, old.term(x.variable)) for x in new.formula.terms)
        is_recoded = any(y and x.references != y.references for x, y in pairs)
        if old.is_relative or new.formula.is_relative or is_recoded:
            raise ValueError(
                "A Bambi model of the new data centres, scales or codes its predictors by those "
                "data, so the fitted coefficients do not apply. Give both models "
                "center_predictors=False, predictors that are scaled already, and the same levels."
            )


class _Models:
    """One mechanism's models of the old data, the new, and splices of the two."""

    def __init__(
        self,
        old: Study,
        new: Study,
        labels: Mapping[Hashable, Hashable],
        before: Any,
        after: Any,
        aliases: Mapping[str, str],
    ) -> None:
        self.mechanism, self.locate, self._aliases = after, new.locate, aliases
        self.data = {x: (old.units[labels[x]], new.units[x]) for x in labels}
        self._fitted = {x: old.build(before, labels[x]) for x in labels}
        self._graphs = {x: new.build(after, x) for x in labels}
        self._splices: dict[Hashable, dict[Hashable, Reading | Exception]] = {}
        self._alone = self._read(self._graphs)
        for found in {id(x.template): x.template for x in map(self.alone, labels)}.values():
            check_visible(audit(found.graph, new.potentials, improper=True))

    def alone(self, label: Hashable) -> Reading:
        """Give the model of a unit's new data by themselves."""
        return _raised(self._alone[label])

    @cached_property
    def fitted(self) -> dict[Hashable, Any]:
        """Each unit's model of its old data."""
        return self._read(self._fitted)

    def spliced(self, label: Hashable, splice: Callable[[Any, Any], Any]) -> Reading | Exception:
        """Give the model of some splice of a unit's old and new data, or why there is none."""
        if splice not in self._splices:
            built = {x: self.attempt(splice, x) for x in self.data}
            graphs = {x: graph for x, graph in built.items() if isinstance(graph, ModelGraph)}
            self._splices[splice] = built | self._read(graphs)  # type: ignore[assignment]
        return self._splices[splice][label]

    def attempt(self, splice: Callable[[Any, Any], Any], label: Hashable) -> ModelGraph | Exception:
        """Build a model of data that the user never gave, which a builder is free to refuse."""
        try:
            graph = build_graph(self.mechanism, splice(*self.data[label]))
            for rv in graph.observed.values():
                shape_of(rv)
        except Exception as error:  # It becomes the cause of our refusal, if no other check serves.
            return error
        return graph

    def _read(self, graphs: Mapping[Hashable, ModelGraph]) -> dict[Hashable, Reading | Exception]:
        labels, found = list(graphs), dict[Hashable, Reading | Exception]()
        for units, shared in sharing.group(graphs.values()):
            forward = Forward(shared, shared.graph)
            for place, label in enumerate(labels[i] for i in units):
                try:
                    found[label] = Reading(
                        shared, forward, place, self._origins(graphs[label], label)
                    )
                except MismatchError as error:
                    found[label] = error
        return found

    def _origins(self, graph: ModelGraph, label: Hashable) -> dict[str, Any]:
        fitted, found = self._fitted[label], {}
        used = set(sources(graph.observed.values(), stop=set(graph.latent.values())))
        for name, rv in ((name, rv) for name, rv in graph.latent.items() if rv in used):
            start = f"The held-out data of {self.locate(label)} need {name!r}"
            if name not in fitted.latent:
                raise MismatchError(f"{start}, which was not fitted. Use the same free variables.")
            shape, axes = list(shape_of(fitted.latent[name])), {}
            for axis, (ours, theirs) in enumerate(
                zip(_labels(graph, name), _labels(fitted, name), strict=False)
            ):
                if ours is not None and theirs is not None and ours != theirs:
                    axes[axis], shape[axis] = _places(ours, theirs, start), len(ours)
            if tuple(shape) != shape_of(rv):
                raise MismatchError(
                    f"{start} in a shape that was not fitted. Give the model the same free "
                    "variables for both sets of data, and label their levels with coords and dims."
                )
            found[name] = self._aliases.get(name, name), axes
        return found


def _labels(graph: ModelGraph, name: str) -> list[tuple[Any, ...] | None]:
    return [graph.coords.get(dim) for dim in graph.dims.get(name, ())]


def _places(wanted: tuple[Any, ...], known: tuple[Any, ...], start: str) -> np.ndarray:
    """Find where each level stands among those that were fitted."""
    places: dict[Any, int] = {fold(x): i for i, x in enumerate(known)}
    places = places if len(places) == len(known) else {}
    places |= {x: i for i, x in enumerate(known)}
    if len(set(known)) < len(known):
        raise MismatchError(f"{start} by its labels, but those repeat. Give each level its own.")
    if unseen := [x for x in wanted if x not in places and fold(x) not in places]:
        raise MismatchError(
            f"{start} at the level {quoted(unseen)}, which was not fitted. The levels are "
            f"{quoted(known)}. Drop those rows, or add them to the study."
        )
    return np.array([places[x if x in places else fold(x)] for x in wanted])


def _raised(found: Reading | Exception) -> Reading:
    if isinstance(found, Exception):
        raise found
    return found


def _swapped(old: Any, new: Any) -> Any:
    return splicing.joined(new, old)


def _doubled(old: Any, new: Any) -> Any:
    return splicing.joined(old, old)


@dataclass(frozen=True)
class _Completed:
    """Adds to the new rows the old ones that have a level of some column which they lack."""

    key: Hashable

    def __call__(self, old: Any, new: Any) -> Any:
        is_lacking = ~pd.Series(old[self.key]).isin(new[self.key]).to_numpy()
        return splicing.joined(new, splicing.rows(old, is_lacking))


@dataclass(frozen=True)
class _Check:
    """Compares a unit's models by their pointwise log likelihoods at a few posterior draws."""

    models: _Models
    label: Hashable
    draws: Values

    def reading(self) -> Reading:
        """Choose the model that gives the new rows the fitted meaning, or refuse."""
        alone, fitted = self.models.alone(self.label), self.models.fitted[self.label]
        both = self._splice(splicing.joined)
        if isinstance(both, MismatchError):
            raise both
        old, new, whole = self._values(fitted), self._values(alone), self._values(both)
        if _same(whole, np.hstack([old, new])):
            return alone
        if isinstance(both, Reading) and _holds(whole, old):
            if _same(self._spliced(_doubled), np.hstack([old, old])):
                # Rows stand by themselves, and the old ones have fixed the codes of the levels.
                if (rest := self._after(both, fitted)) is not None:
                    return rest
            elif _holds(self._spliced(_swapped), new) and not self._codes_by_order(whole, new):
                return alone  # Rows depend on earlier ones, and the new ones start afresh.
        elif 0 < whole.shape[1] < old.shape[1] + new.shape[1] - 1 or whole.shape == old.shape:
            # The builder pools rows into cells, which a splice cannot leave as they were.
            if self._stands_alone(whole, new) and not self._codes_by_order(whole, new):
                return alone
        elif self._has_same_design(fitted, alone):
            return alone
        start = f"The held-out data of {self.models.locate(self.label)} cannot be scored"
        if isinstance(both, Exception):
            raise ValueError(
                f"{start}: the builder fails on the old and new rows together ({both!r}), so "
                "nothing shows that it reads them alike. Let it take any number of rows, or pass "
                "a finished pm.Model of the new data."
            ) from both
        raise ValueError(
            f"{start}: the builder scales or codes by the data that it is given, so the fitted "
            f"parameters mean something else for them. {_FIX}"
        )

    def _terms(self, reading: Reading) -> dict[str, np.ndarray]:
        return reading.terms(self.draws, slice(0, _CHECKED_DRAWS))

    def _values(self, reading: Reading | Exception) -> np.ndarray:
        if isinstance(reading, Exception):
            return np.empty((_CHECKED_DRAWS, 0))
        return posteriors.flat(self._terms(reading))

    def _spliced(self, splice: Callable[[Any, Any], Any]) -> np.ndarray:
        return self._values(self._splice(splice))

    def _splice(self, splice: Callable[[Any, Any], Any]) -> Reading | Exception:
        if isinstance(found := self.models.spliced(self.label, splice), Reading):
            try:
                self._terms(found)
            except (ValueError, IndexError) as error:  # The builder has arrays of a fixed length.
                return error
        return found

    def _stands_alone(self, whole: np.ndarray, new: np.ndarray) -> bool:
        """Tell whether the new cells are all the cells, or read alike once the rest are added."""
        keys = (key for key, _ in splicing.factors(self.models.data[self.label][0]))
        completed = (self._spliced(_Completed(key)) for key in keys)
        return whole.shape == new.shape or any(
            x.size > new.size and _holds(x, new) for x in completed
        )

    def _after(self, both: Reading, fitted: Reading) -> Reading | None:
        """Skip the old observations, if they come first."""
        whole, old = self._terms(both), self._terms(fitted)
        if all(n in whole and _close(whole[n][:, : x.shape[1]], x) for n, x in old.items()):
            return replace(both, skipped={name: x.shape[1] for name, x in old.items()})
        return None

    def _has_same_design(self, fitted: Reading, alone: Reading) -> bool:
        """Tell whether only the outcomes differ, and each is read without regard to the others."""
        blend = self._splice(splicing.blended)
        if isinstance(blend, Exception):
            return False
        old, new, between = (x.forward.observed(x.place) for x in (fitted, alone, blend))
        shapes = [{name: x.shape for name, x in own.items()} for own in (old, new, between)]
        if not shapes[0] == shapes[1] == shapes[2] or not all(
            (np.isclose(x, old[name]) | np.isclose(x, new[name])).all()
            for name, x in between.items()
        ):
            return False
        crossed = Template.of(replace(alone.graph(), values=fitted.graph().values))
        reading = replace(alone, template=crossed, forward=Forward(crossed, crossed.graph), place=0)
        return _close(self._values(reading), self._values(fitted))

    def _codes_by_order(self, whole: np.ndarray, values: np.ndarray) -> bool:
        """Tell whether the builder numbers levels as they appear, and their order has changed."""
        if _holds(whole, values[:, values.shape[1] // 2 :]):
            return False  # Once their history has faded, the new rows read as after the old.
        old, new = self.models.data[self.label]
        for key, column in splicing.factors(new):
            ours, theirs = splicing.levels(column), splicing.levels(np.asarray(old[key]))
            if ours == theirs[: len(ours)] or len(theirs) < 2:
                continue
            known = list(dict.fromkeys([*theirs, *ours]))
            renamed = pd.Series(column).map(dict(zip(known, [*known[1:], known[0]], strict=True)))
            patterns = (
                np.resize(np.array(x, column.dtype), len(column)) for x in (known, known[:1])
            )
            same = self._form(key, column)
            # Other names leave the model as it was, though another pattern does not.
            if self._form(key, renamed.to_numpy()) == same and any(
                self._form(key, x) != same for x in patterns
            ):
                return True
        return False

    def _form(self, key: Hashable, column: np.ndarray) -> Any:
        """Describe the model of the new data, with one column replaced."""
        graph = self.models.attempt(lambda _, new: with_parts(new, {key: column}), self.label)
        if isinstance(graph, Exception):
            return graph
        labels = [_labels(graph, name) for name in graph.latent]
        return exact_form([*graph.observed.values(), *graph.values.values()]), labels


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, _ROUNDING, _ROUNDING, True)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether each draw has the same values in both, in any order."""
    return _close(np.sort(first), np.sort(second))


def _holds(whole: np.ndarray, part: np.ndarray) -> bool:
    """Tell whether each draw's values in `part` are all among those in `whole`."""
    if not whole.size:
        return False
    for ordered, wanted in zip(np.sort(whole), part, strict=True):
        floor = wanted - _ROUNDING * np.nan_to_num(abs(wanted), posinf=0.0) / 2 - _ROUNDING / 2
        if not _close(ordered[np.searchsorted(ordered, floor).clip(max=len(ordered) - 1)], wanted):
            return False
    return True
