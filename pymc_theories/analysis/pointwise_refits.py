"""Fit a unit again with one observation more or fewer, where its draws cannot be reweighted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.analysis.pointwise import Pointwise
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling.joint import JointModel
from pymc_theories.comparison.derived import Derived
from pymc_theories.comparison.scores import Unit
from pymc_theories.density.audit import audit
from pymc_theories.density.expressions import shape_of, substitute
from pymc_theories.density.forward import pointwise_terms
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template
from pymc_theories.errors import InvalidModelError
from pymc_theories.estimators.base import Effort
from pymc_theories.evidence.fit import Problem
from pymc_theories.evidence.many import fit_many

_TOLERANCE = 0.02
_MOST_IN_ALL = 256
"""The refits of one run, over all its units. Beyond that the figure is marked instead."""
_MOST_PARAMETERS = 32
"""A larger model takes minutes for each refit."""
_FEW = 4
"""So many observations of a unit are refitted however many rows it has."""
_WORK = 2**21
"""More are refitted while their number, times the rows and the cubed dimension, is below this."""


@dataclass(frozen=True)
class Whole:
    """The one model that holds a unit, with the units that it is tied to if there are any."""

    graph: ModelGraph
    roles: Mapping[str, Any]
    called: Mapping[str, str]
    """The names that the unit's observed variables have in `graph`."""
    variables: Mapping[str, Variable]
    """The unit's free variables and Deterministics, as expressions of those of `graph`."""

    @classmethod
    def of(cls, derived: Derived, unit: Unit) -> "Whole":
        """Write out the model, with its data as constants."""
        prepared, (group, _, i) = derived.prepared, derived.places[unit]
        place = prepared.groups.index(group)
        if isinstance(prepared, Coupled):
            own = replace(group.template, graph=prepared.tied[place].graph).alone(i)
            joint = JointModel.of(prepared.tied)
            graph, roles, called = joint.template.graph, joint.roles, joint.names[unit]
        else:
            graph = own = replace(
                group.template, graph=prepared.problems[place].density.audit.graph
            ).alone(i)
            roles = dict.fromkeys(graph.potentials, "prior")
            called = {name: name for name in (*graph.latent, *graph.observed)}
        swaps = {rv: graph.latent[called[name]] for name, rv in own.latent.items()}
        named = {**own.latent, **own.deterministics}
        found = substitute(list(named.values()), {a: b for a, b in swaps.items() if a is not b})
        observed = {name: called[name] for name in own.observed}
        return cls(graph, roles, observed, dict(zip(named, found, strict=True)))


type Change = Callable[[Whole, Unit, Variable], ModelGraph]
"""Changes a model at the observation that an index picks. At an index of -1 it changes nothing."""


def refit(derived: Derived, found: Mapping[Unit, Pointwise], change: Change) -> None:
    """Settle the unsound observations by the ratio of two evidences, if they are few enough."""
    failed = {unit: at for unit, x in found.items() if len(at := np.flatnonzero(~x.sound))}
    if sum(map(len, failed.values())) > _MOST_IN_ALL or not all(
        len(at) <= _affordable(derived, unit) for unit, at in failed.items()
    ):
        return
    settings = derived.settings
    for unit, at in failed.items():
        whole, index = Whole.of(derived, unit), pytensor.shared(np.array(-1))
        graph = change(whole, unit, index)
        roles: Any = dict.fromkeys(graph.potentials, "likelihood") | dict(whole.roles)
        template = Template(graph, [index], [[np.array(i)] for i in (-1, *at)])
        rng = settings.stream(derived.run.stream(), unit[0].name, unit[1], "refit")
        try:
            problem = Problem(template, audit(graph, roles, improper=True))
        except InvalidModelError:  # An improper prior may need the observation that is left out.
            continue
        base, *fits = fit_many(
            problem, range(len(template)), rng, Effort(_TOLERANCE, settings.budget)
        )
        for i, fit in zip(at.tolist(), fits, strict=True):
            if base.doubt is None and fit.doubt is None:
                found[unit].settle(i, fit.log_evidence - base.log_evidence, fit.se, base.se)


def _affordable(derived: Derived, unit: Unit) -> float:
    """Give the most observations of a unit that are worth the wait."""
    prepared, units = derived.prepared, [unit]
    dim = prepared.problems[prepared.groups.index(derived.places[unit][0])].parts[0].dim
    if isinstance(prepared, Coupled):
        dim, units = prepared.dim, prepared.order
    if dim > _MOST_PARAMETERS:
        return 0
    rows = sum(x.size for own in units for x in derived.values("observed_data", own).values())
    return max(_WORK / rows / (dim + 2) ** 3, _FEW)


def without_one(whole: Whole, unit: Unit, index: Variable) -> ModelGraph:
    """Leave one of the unit's observations out of the likelihood."""
    graph, names = whole.graph, list(whole.called.values())
    terms = dict(zip(graph.observed, _terms(graph, graph.latent), strict=True))
    kept = [pt.where(chosen, 0.0, x) for chosen, x in _picked([terms[x] for x in names], index)]
    others = [name for name in graph.observed if name not in names]
    rest = replace(
        graph,
        observed={name: graph.observed[name] for name in others},
        values={name: graph.values[name] for name in others},
        potentials={**graph.potentials, **dict(zip(names, kept, strict=True))},
    )
    return rest.substitute({graph.observed[name]: graph.values[name] for name in names})


def with_one(
    whole: Whole,
    new: ModelGraph,
    given: Mapping[str, Variable],
    index: Variable,
    skipped: Mapping[str, int],
) -> ModelGraph:
    """Add one observation of another model, whose free variables are `given` by this one's.

    The first `skipped` observations of each variable are not counted.
    """
    terms = [
        x.ravel()[skipped.get(name, 0) :]
        for name, x in zip(new.observed, _terms(new, given), strict=True)
    ]
    added = {
        whole.graph.unused_name(f"held out {name}"): pt.where(chosen, x, 0.0).sum()
        for name, (chosen, x) in zip(new.observed, _picked(terms, index), strict=True)
    }
    return replace(whole.graph, potentials={**whole.graph.potentials, **added})


def _terms(graph: ModelGraph, given: Mapping[str, Variable]) -> list[Variable]:
    """Write the pointwise log likelihoods as expressions of random variables."""
    blanks = {name: graph.latent[name].type() for name in given}
    terms = pointwise_terms(graph, {graph.latent[name]: x for name, x in blanks.items()})
    return substitute(terms, {x: given[name] for name, x in blanks.items()})


def _picked(terms: Sequence[Variable], index: Variable) -> list[tuple[Variable, Variable]]:
    """Pair each term with a mask of the element that an index, over all their elements, picks."""
    pairs, start = [], 0
    for term in terms:
        shape = shape_of(term)
        size = int(np.prod(shape))
        pairs.append((pt.eq(np.arange(start, start + size).reshape(shape), index), term))
        start += size
    return pairs
