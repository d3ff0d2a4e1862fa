"""Apply a set of predictions to a model's graph.

Values and distributions come first (`_set_priors`), then bounds (`_restrict`) and orders, then
`Agnostic` bets (`_hedge`), and last the joint restriction of ``where=``.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.expressions import shape_of, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import composed
from pymc_theories.theory import (
    collapse,
    confinement,
    effects,
    factors,
    g_prior,
    levels,
    priors,
    restrictions,
    switches,
)
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.equalities import Reach
from pymc_theories.theory.hypotheses import LABEL, Complement, Hypothesis, Where, asked
from pymc_theories.theory.likely import Likely
from pymc_theories.theory.predictions import (
    Absent,
    Agnostic,
    Decreasing,
    Exactly,
    Increasing,
    Negative,
    Positive,
    Prediction,
)

type Index = tuple[int, ...] | None
type Adjust = Callable[[ModelGraph, ModelGraph], ModelGraph]
"""Changes a graph whose distributions are set and not yet restricted, given the original."""


class UnknownNameError(KeyError):
    """A `where` function asked for a variable that this model lacks."""


class _Variables(Mapping[str, Variable]):
    """What a `where` function sees: the model's variables, and their elements, by key."""

    def __init__(self, graph: ModelGraph, original: ModelGraph) -> None:
        self._named, self._original = {**graph.latent, **graph.deterministics}, original
        self._spelt = {composed(name): name for name in self._named}

    def __getitem__(self, key: str) -> Variable:
        if (key := composed(key)) in self._spelt:
            return self._named[self._spelt[key]]
        if (found := levels.named(key, self._original)) and found.term.variable in self._named:
            return found.value(self._named)
        effect = effects.derived(key, self._original) or effects.find(key, self._original)
        if effect is None or effect.name not in self._named:
            raise UnknownNameError(key)
        return self._named[effect.name][effect.index]

    def levels(self, key: str) -> Variable:
        """Give a vector that is to be ordered, after any reference level at zero."""
        effect = effects.find(key, self._original)
        is_signed = effect and factors.has_reference_level(effect.name, self._original)
        return pt.concatenate([[0.0], self[key]]) if is_signed else self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)


def condition(where: Where, graph: ModelGraph, original: ModelGraph) -> Variable:
    """Build a `where` function's condition."""
    variables, advice = _Variables(graph, original), "such as (v['a'] > v['b']) & (v['b'] > 0)"
    try:
        result = asked(where, variables)
    except TypeError as error:
        error.add_note(f"where= gets symbolic variables. Join comparisons with & and |, {advice}.")
        raise
    parts = result if isinstance(result, list | tuple) else [result]
    if not all(isinstance(x, Variable) and x.type.dtype == "bool" for x in parts):
        raise TypeError(f"where= must return a comparison of variables, {advice}, not {result!r}.")
    return pt.concatenate([x.ravel() for x in parts])


@dataclass(frozen=True, eq=False)
class Traced:
    """A `where` function's condition as it was at one time, whatever its settings become."""

    stand_ins: Mapping[str, Variable]
    holds: Variable
    stated: Hypothesis | Complement | None
    """The `where` itself if it is all text, since that cannot change."""

    @classmethod
    def of(cls, where: Where, graph: ModelGraph) -> Traced:
        """Trace a function on a model's variables."""
        marked: dict[str, Variable] = {}

        class Marking(_Variables):
            def __getitem__(self, key: str) -> Variable:
                return marked.setdefault(composed(key), super().__getitem__(key).copy())

        holds = condition(lambda _: asked(where, Marking(graph, graph)), graph, graph)
        blanks = {x: x.type() for x in marked.values()}
        stand_ins = {key: blanks[x] for key, x in marked.items()}
        return cls(stand_ins, substitute([holds], blanks)[0], where if is_text(where) else None)  # type: ignore[arg-type]

    def __call__(self, variables: Mapping[str, Variable]) -> Variable:
        """Give the condition on other variables."""
        return substitute([self.holds], {x: variables[key] for key, x in self.stand_ins.items()})[0]


def is_text(where: Where | None) -> bool:
    """Tell whether a `where` is text, or the complement of nothing but texts."""
    if isinstance(where, Complement):
        return not any(x.functions for x in where.excluded)
    return isinstance(where, Hypothesis)


def rewrite(
    original: ModelGraph,
    predictions: Mapping[Effect, Any],
    where: Where | None = None,
    null: Mapping[Effect, Any] | None = None,
    reach: Reach | None = None,
    adjust: Adjust | None = None,
) -> ModelGraph:
    """Give each effect the prior that is predicted for it."""
    by_name: dict[str, dict[Index, Any]] = {}
    for effect, prediction in predictions.items():
        own = prediction.prior(effect, original) if isinstance(prediction, Likely) else prediction
        by_name.setdefault(effect.name, {})[effect.index] = own
    graph = g_prior.conditioned(original, {name: x.get(None) for name, x in by_name.items()})
    hyperpriors, later = priors.Hyperpriors(), []
    # Values and distributions come first, since they decide whose parents are still random.
    for name in (name for name in original.latent if name in by_name):
        shape = shape_of(original.latent[name])
        nulls = null_values(null or {}, name, shape)
        graph, rest, kept = _set_priors(graph, name, by_name[name], nulls, hyperpriors)
        later.append((name, nulls, rest, kept))
    graph = graph if adjust is None else adjust(graph, original)
    if any(isinstance(x, Absent | Exactly) for x in predictions.values()):
        graph = collapse.without_zero_scales(graph)
        graph = switches.decided(
            graph, [x for x in by_name if original.latent[x].dtype.startswith("int")]
        )
    for name, nulls, rest, kept in later:
        stated, whole = by_name[name], by_name[name].get(None)
        is_order, rises = isinstance(whole, Increasing | Decreasing), isinstance(whole, Increasing)
        # An order that starts from a reference level at zero gives every other level its sign.
        is_signed = is_order and factors.has_reference_level(name, original)
        if is_signed:
            stated = stated | {None: Positive() if rises else Negative()}
        if rest is not None:
            graph = _restrict(graph, name, stated, nulls.shape, rest, kept, reach or {})
        if is_signed and (0,) in stated:
            first = {**graph.latent, **graph.deterministics}[name][0]
            graph = restrictions.require(graph, name, first > 0 if rises else first < 0)
        if is_order and not (is_signed and nulls.size == 1):
            graph = restrictions.order(graph, name, rises)
        graph = _hedge(graph, name, by_name[name], nulls)
    if any(isinstance(x, Agnostic) for x in predictions.values()):
        graph = collapse.without_zero_scales(graph)
    if where is not None:
        holds = condition(where, graph, original)
        if any(x.endswith("_present") and x not in original.latent for x in graph.parents(holds)):
            raise ValueError(
                "where= restricts an effect that is Agnostic, which one model cannot hold without "
                "changing the odds of the bet. Use compare, or apply each branch as a theory."
            )
        where = where.stated or where if isinstance(where, Traced) else where
        if isinstance(where, Hypothesis | Complement):
            with levels.explained(where.effects, original):
                graph = where.restrict(graph, _Variables(graph, original), reach or {})
        else:
            graph = restrictions.require(graph, LABEL, holds)
    return _without_orphans(graph, original)


def null_values(null: Mapping[Effect, Any], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Give the value of each element of a variable when it is absent."""
    values = priors.broadcast(null.get(Effect(name), 0.0), shape, name).copy()
    for effect, value in null.items():
        if effect.name == name and effect.index is not None:
            values[effect.index] = value
    return values


def _set_priors(
    graph: ModelGraph,
    name: str,
    stated: Mapping[Index, Any],
    nulls: np.ndarray,
    hyperpriors: priors.Hyperpriors,
) -> tuple[ModelGraph, str | None, np.ndarray]:
    """Apply values and distributions. Also name what is left free, as `priors.carve` does."""
    whole, shape = stated.get(None), nulls.shape
    elements = {index: p for index, p in stated.items() if index is not None}
    if isinstance(whole, Absent | Exactly):
        value = nulls if isinstance(whole, Absent) else priors.broadcast(whole.value, shape, name)
        if not elements:
            return priors.fix(graph, name, value), None, np.empty(0, int)
        elements = {index: Exactly(value[index]) for index in np.ndindex(shape)} | elements
    elif whole is not None and not isinstance(whole, Prediction):
        graph = priors.replace_prior(graph, name, whole, hyperpriors)
        if elements and name not in graph.latent:
            raise ValueError(
                f"The prior predicted for {name!r} has no separate elements to predict."
            )

    pieces: dict[tuple[int, ...], Variable] = {}
    for index, prediction in elements.items():
        label, mask = effects.element_key(name, index, graph), np.zeros(shape, bool)
        mask[index] = True
        if isinstance(prediction, Increasing | Decreasing):
            raise ValueError(f"An order needs a vector, but {label!r} is one element.")
        if isinstance(prediction, Absent | Exactly):
            given = nulls[index] if isinstance(prediction, Absent) else prediction.value
            value = priors.broadcast(given, (), label)
            priors.check_value(graph, name, mask * value, mask, label)
            pieces[index] = pt.constant(value)
        elif not isinstance(prediction, Prediction):
            # ArviZ labels the element itself "name[label]", so its variable needs another name.
            own = graph.unused_name(f"{name}_{label[len(name) + 1 : -1].replace('/', '_')}")
            pieces[index], added = hyperpriors.realise(graph, prediction, own, ())
            priors.check_prior(graph, name, pieces[index], mask, label, prediction)
            graph = replace(
                priors.with_added(graph, added, own), latent={**graph.latent, **added.latent}
            )
    return priors.carve(graph, name, pieces) if pieces else (graph, name, np.arange(nulls.size))


def _restrict(
    graph: ModelGraph,
    name: str,
    stated: Mapping[Index, Any],
    shape: tuple[int, ...],
    rest: str,
    kept: np.ndarray,
    reach: Reach,
) -> ModelGraph:
    lower, upper, outside = np.full(shape, -np.inf), np.full(shape, np.inf), np.zeros(shape, bool)
    whole_numbers = rest in graph.latent and is_discrete(graph.latent[rest])
    # A sign excludes zero, which matters only where the prior can have mass on it.
    is_smooth = rest in graph.latent and not restrictions.may_have_atom(graph.latent[rest])
    least = 1.0 if whole_numbers else 0.0 if is_smooth else np.finfo(float).tiny
    for index in sorted(stated, key=lambda index: index is not None):
        prediction, place = stated[index], index or ...
        is_stated = isinstance(prediction, Prediction)
        ends = (is_stated and prediction.bounds(least)) or (-np.inf, np.inf)
        lower[place], upper[place] = (
            priors.broadcast(x, () if index else shape, name) for x in ends
        )
        outside[place] = is_stated and prediction.is_outside
    if np.isinf(lower).all() and np.isinf(upper).all() and not outside.any():
        return graph
    # A barrier alone could not find a narrow window, and only a plain prior can be truncated.
    has_window = np.isfinite(upper - lower).any() and not outside.any()
    is_hard = has_window and not (rest in graph.latent and restrictions.is_plain(graph, rest))
    if is_hard and (narrowed := confinement.intervals(graph, name, lower, upper, reach)):
        return narrowed
    if rest not in graph.latent:
        variable = graph.deterministics[name]
        return restrictions.require_region(graph, name, variable, lower, upper, outside)
    if whole_numbers:
        lower, upper = np.ceil(lower), np.floor(upper)
    own = shape_of(graph.latent[rest])
    lower, upper, outside = (x.ravel()[kept].reshape(own) for x in (lower, upper, outside))
    return restrictions.restrict(graph, rest, lower, upper, outside, name)


def _hedge(
    graph: ModelGraph, name: str, stated: Mapping[Index, Any], nulls: np.ndarray
) -> ModelGraph:
    """Turn each `Agnostic` into a coin that chooses between the effect and its null value."""
    for index, prediction in stated.items():
        if isinstance(prediction, Agnostic):
            mask = np.zeros(nulls.shape, bool)
            mask[index or ...] = True
            for other in stated.keys() - {None} if index is None else ():
                mask[other] = False
            if name in graph.latent:
                priors.check_value(graph, name, nulls, mask, name)
            coin = pm.Bernoulli.dist(np.float64(prediction.probability))
            graph = replace(
                graph, latent={**graph.latent, graph.unused_name(f"{name}_present"): coin}
            )
            graph = priors.wrap(
                graph,
                name,
                graph.unused_name(f"{name}_if_present"),
                partial(_nulled, pt.eq(coin, 0) & mask, nulls),
            )
    return graph


def _nulled(off: Variable, nulls: np.ndarray, x: Variable) -> Variable:
    return pt.where(off, nulls.astype(x.dtype), x)


def _without_orphans(graph: ModelGraph, original: ModelGraph) -> ModelGraph:
    """Drop the hyperpriors that served only a prior which is now gone."""
    was_parent = set(original.parents(*original.latent.values()))
    if not was_parent:
        return graph
    roots = [rv for name, rv in graph.latent.items() if name not in was_parent]
    roots += [
        graph.deterministics[name] for name in original.latent if name in graph.deterministics
    ]
    needed = set(ancestors([*roots, *graph.observed.values(), *graph.potentials.values()]))
    orphans = {name: rv for name, rv in graph.latent.items() if rv not in needed}
    gone = set(orphans.values())
    return replace(
        graph,
        latent={name: rv for name, rv in graph.latent.items() if name not in orphans},
        deterministics={
            n: x for n, x in graph.deterministics.items() if gone.isdisjoint(ancestors([x]))
        },
        transforms={name: x for name, x in graph.transforms.items() if name not in orphans},
    )
