"""Fit a unit again with one observation more or fewer, where its draws cannot be reweighted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.analysis.cross_validation.pointwise import Pointwise
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling import passes
from pymc_theories.comparison.run_draws import RunDraws
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.density.audit import audit
from pymc_theories.density.expressions import shape_of, substitute
from pymc_theories.density.forward import pointwise_terms
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template
from pymc_theories.engine.batched_fits import fit_many
from pymc_theories.engine.fit import Fit
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.errors import InvalidModelError
from pymc_theories.estimators.base import Effort

_TOLERANCE = 0.02
_FEW = 4
"""So many observations are refitted however many rows, or tied units, there are."""
_MOST_IN_ALL = 1024
"""The refits of a run's independent units. Beyond that the figure is marked instead."""
_MOST_PARAMETERS = 32
"""A unit with more may take minutes for each refit."""
_MOST_QUICK, _QUICK_SECONDS = 16, 60.0
"""So many refits are made whatever the size, if as many first fits took so few nominal seconds."""
_WORK = 2**21
"""Bounds a unit's refits, times its rows, times its cubed dimension."""
_TIED_WORK = 512
"""Bounds the refits of tied units, times their number, since each refit takes them all."""

type Change = Callable[[ModelGraph, Unit, Variable], ModelGraph]
"""Changes a unit's model at the observation that an index picks, or at none for an index of -1."""


def refit(run_draws: RunDraws, found: Mapping[Unit, Pointwise], change: Change) -> None:
    """Settle the unsound observations by the ratio of two evidences, if they are few enough."""
    failed = {unit: at for unit, x in found.items() if (at := np.flatnonzero(~x.sound).tolist())}
    if not failed or not (
        _are_quick(run_draws, failed) or _is_affordable(run_draws, found, failed)
    ):
        return
    prepared, settings = run_draws.prepared, run_draws.settings
    whole = (
        passes.evidence_of(prepared, settings, prepared.order)
        if isinstance(prepared, Coupled)
        else None
    )
    for unit, at in failed.items():
        try:
            problem = _changed(run_draws, unit, at, change)
        except InvalidModelError:  # An improper prior may need the observation that is left out.
            continue
        if whole is None:
            rng = settings.stream(run_draws.run.stream(), unit[0].name, unit[1], "refit")
            effort = Effort(_TOLERANCE, settings.budget)
            base, *fits = fit_many(problem, range(len(at) + 1), rng, effort)
        else:
            base, fits = whole, _among_tied(run_draws, unit, problem)
        for i, fit in zip(at, fits, strict=True):
            if base.doubt is None and fit.doubt is None:
                found[unit].settle(i, fit.log_evidence - base.log_evidence, fit.se, base.se)


def _are_quick(run_draws: RunDraws, failed: Mapping[Unit, Sequence[int]]) -> bool:
    if isinstance(run_draws.prepared, Coupled) or sum(map(len, failed.values())) > _MOST_QUICK:
        return False
    seconds = sum(
        len(at)
        * run_draws.fits[unit].diagnostics.get("evaluations", np.inf)
        * run_draws.problem(unit).parts[0].cost.point
        for unit, at in failed.items()
    )
    return seconds <= _QUICK_SECONDS


def _is_affordable(
    run_draws: RunDraws, found: Mapping[Unit, Pointwise], failed: Mapping[Unit, Sequence[int]]
) -> bool:
    count = sum(map(len, failed.values()))
    if isinstance(run_draws.prepared, Coupled) and count > max(
        _TIED_WORK / len(run_draws.fits), _FEW
    ):
        return False
    for unit, at in failed.items():
        dim = run_draws.problem(unit).parts[0].dim
        rows = max(run_draws.rows(unit), len(found[unit].value))
        if dim > _MOST_PARAMETERS or len(at) > max(_WORK / rows / (dim + 2) ** 3, _FEW):
            return False
    return count <= _MOST_IN_ALL


def _changed(run_draws: RunDraws, unit: Unit, at: Sequence[int], change: Change) -> EvidenceProblem:
    """Prepare a unit's density as it is, and then as it is changed at each observation."""
    density, index = run_draws.problem(unit).density, pytensor.shared(np.array(-1))
    own = replace(density.template, graph=density.audit.graph).alone(run_draws.places[unit][2])
    graph = change(own, unit, index)
    roles: Any = {x: "prior" if x in own.potentials else "likelihood" for x in graph.potentials}
    template = Template(graph, [index], [[np.array(i)] for i in (-1, *at)])
    checked = audit(graph, roles, given=density.typical, improper=True)
    return EvidenceProblem(template, checked, "auto", density.typical)


def _among_tied(run_draws: RunDraws, unit: Unit, problem: EvidenceProblem) -> list[Fit]:
    """Fit the tied units with each changed version of one of them in its place."""
    model, group = run_draws.prepared, run_draws.places[unit][0]
    assert isinstance(model, Coupled)
    labels = [(unit[1], "changed", i) for i in range(len(problem.density))]
    part = replace(model.tied[model.groups.index(group)], group=replace(group, labels=labels))
    wider = replace(model, tied=[*model.tied, part], problems=[*model.problems, problem])
    others = [x for x in model.order if x != unit]
    return [
        passes.evidence_of(wider, run_draws.settings, [*others, (unit[0], x)]) for x in labels[1:]
    ]


def without_one(
    codes: Mapping[Unit, np.ndarray | None], graph: ModelGraph, unit: Unit, index: Variable
) -> ModelGraph:
    """Leave one observation out of the likelihood, or all that have one of the unit's codes."""
    picked = _picked(_terms(graph, graph.latent), index, codes[unit])
    kept = [pt.where(chosen, 0.0, x) for chosen, x in picked]
    potentials = {**graph.potentials, **dict(zip(graph.observed, kept, strict=True))}
    rest = replace(graph, observed={}, values={}, potentials=potentials)
    return rest.substitute({rv: graph.values[name] for name, rv in graph.observed.items()})


def with_one(
    graph: ModelGraph,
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
        graph.unused_name(f"held out {name}"): pt.where(chosen, x, 0.0).sum()
        for name, (chosen, x) in zip(new.observed, _picked(terms, index), strict=True)
    }
    return replace(graph, potentials={**graph.potentials, **added})


def _terms(graph: ModelGraph, given: Mapping[str, Variable]) -> list[Variable]:
    """Write the pointwise log likelihoods as expressions of random variables."""
    blanks = {name: graph.latent[name].type() for name in given}
    terms = pointwise_terms(graph, {graph.latent[name]: x for name, x in blanks.items()})
    return substitute(terms, {x: given[name] for name, x in blanks.items()})


def _picked(
    terms: Sequence[Variable], index: Variable, codes: np.ndarray | None = None
) -> list[tuple[Variable, Variable]]:
    """Pair each term with a mask of the element that an index, over all their elements, picks."""
    pairs, start = [], 0
    for term in terms:
        shape = shape_of(term)
        size = int(np.prod(shape))
        own = np.arange(start, start + size) if codes is None else codes[start : start + size]
        pairs.append((pt.eq(own.reshape(shape), index), term))
        start += size
    return pairs
