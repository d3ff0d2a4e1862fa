"""Fit theories to many simulated data sets, which are just more units of the same graphs."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph import Variable

from pymc_theories.comparison.conjugate_runs import Conjugate
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling.joint import JointModel
from pymc_theories.comparison.coupling.passes import one_pass
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.run_fits import Settings
from pymc_theories.comparison.run_fitter import Prepared, RunFitter
from pymc_theories.comparison.study import Study
from pymc_theories.density.expressions import shape_of
from pymc_theories.density.forward import Forward, Values
from pymc_theories.density.graph import PRIOR_SUFFIX
from pymc_theories.engine.batched_fits import MOST_DIMENSIONS, fit_many, gaussian_hyperparameters
from pymc_theories.engine.conjugate import conjugate_fits
from pymc_theories.engine.fit import Fit
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.estimators.base import Effort
from pymc_theories.planning.simulation import Drawn

_MOST_JOINED = 200
"""The joint graph has a copy of each unit's, and beyond this it takes too long to build."""
_PROBED_UNITS = 3
"""The units whose joint model shows whether that of them all would be Gaussian."""


def is_small(run: Coupled) -> bool:
    """Tell whether coupled units are few enough in parameters to be fitted as one batched model."""
    own = sum(len(p.density) * (p.density.dim - len(p.density.given)) for p in run.problems)
    return run.shared.density.dim + own <= MOST_DIMENSIONS and len(run.order) <= _MOST_JOINED


def _is_gaussian(run: Coupled) -> bool:
    """Tell whether the units' own variables are Gaussian, given a few that they share."""
    if len(run.order) > _MOST_JOINED or run.restricts_units:
        return False
    some = [(g.study, label) for g in run.groups for label in g.labels[:_PROBED_UNITS]]
    model = JointModel.of(run.tied, some)
    found = gaussian_hyperparameters(model.problem())
    return found is not None and {*found} <= run.places.keys()


def with_slots(group: Group, study: Study, outcomes: bool, pinned: Collection[str]) -> Group:
    """Make a study's observed values, and any `pinned` parameters, inputs of the template."""
    if group.study is not study:
        return group
    template, graph, slots = group.template, group.template.graph, dict[str, Variable]()
    reader = Forward(template, graph)
    real = [reader.observed(i) if outcomes else {} for i in range(len(template))]
    for name, first in real[0].items():
        lengths = map(set, zip(*(unit[name].shape for unit in real), strict=True))
        slots[name] = pytensor.shared(
            first, shape=tuple(x.pop() if len(x) == 1 else None for x in lengths)
        )
    graph = replace(graph, values={**graph.values, **slots})
    for name in (name for name in pinned if name in graph.latent):
        rv = graph.latent[name]
        start = reader.draw([name], 0, 1, {}, np.random.default_rng(0))[name][0]
        slots[name] = pytensor.shared(np.asarray(start), shape=shape_of(rv))
        # A value tells of its parents, and the prior is normalised again given it.
        told = (
            {f"{name}{PRIOR_SUFFIX}": pm.logp(rv, slots[name]).sum()} if graph.parents(rv) else {}
        )
        graph = replace(graph, potentials={**graph.potentials, **told}).redefine(name, slots[name])
        graph = replace(
            graph, deterministics={k: x for k, x in graph.deterministics.items() if k != name}
        )
    rows = [
        [*row, *(own.get(name, slot.get_value()) for name, slot in slots.items())]
        for row, own in zip(template.data, real, strict=True)
    ]
    opened = replace(template, graph=graph, inputs=[*template.inputs, *slots.values()], data=rows)
    return replace(group, template=opened, slots=list(slots))


@dataclass(frozen=True)
class SimulatedEvidence:
    """One run's results for many simulations."""

    log_evidence: np.ndarray
    """Simulations by the study's units. The last unit holds all of it where they are coupled."""
    doubtful: np.ndarray
    draws: Sequence[dict[Hashable, Values]]
    """For each simulation, each unit's posterior draws of the variables that were asked for."""


class Scorer:
    """The runs that hold one study, ready to take other values in its slots."""

    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        study: Study,
        outcomes: bool = True,
        pinned: Collection[str] = (),
    ) -> None:
        self.fitter = RunFitter(
            plan, settings, partial(with_slots, study=study, outcomes=outcomes, pinned=pinned)
        )
        self._study, self._joint = study, dict[Prepared, tuple[JointModel, EvidenceProblem]]()
        self._has_outcomes, self._is_joined = outcomes, dict[Coupled, bool]()
        self._is_pinned = bool(pinned)
        self._positions = {label: i for i, label in enumerate(study.units)}
        self.branches = {
            theory: [
                (self.fitter.branches[i].log_prior, self.fitter.prepared[run])
                for i, runs in self.fitter.check_theories([theory]).items()
                for run in runs
                if study in run.studies
            ]
            for theory in plan.theories
        }

    def is_joined(self, run: Coupled) -> bool:
        """Tell whether coupled units are fitted as one model, for many simulations at once."""
        if run not in self._is_joined:
            self._is_joined[run] = is_small(run) or (self._has_outcomes and _is_gaussian(run))
        return self._is_joined[run]

    def score(
        self,
        prepared: Prepared,
        values: Drawn,
        size: int,
        rng: np.random.Generator,
        keep: Collection[str] = (),
    ) -> SimulatedEvidence:
        """Fit one run to `size` simulations."""
        shape = size, len(self._positions)
        result = SimulatedEvidence(
            np.zeros(shape), np.zeros(shape, bool), [{} for _ in range(size)]
        )
        if isinstance(prepared, Coupled):
            fits = self._coupled(prepared, values, size, rng, keep)
            result.log_evidence[:, -1], result.doubtful[:, -1] = zip(
                *((fit.log_evidence, fit.doubt is not None) for fit, _ in fits), strict=True
            )
            return replace(result, draws=[draws for _, draws in fits])
        settings = self.fitter.settings
        effort = Effort(settings.share(1), settings.budget)
        if isinstance(prepared, Conjugate) and not self._is_pinned:
            for label, i in self._positions.items():
                target = prepared.of_outcomes(label, self._outcomes(prepared, label, values))
                for s, fit in enumerate(conjugate_fits(target, effort, rng, keep)):
                    result.log_evidence[s, i], result.doubtful[s, i] = (
                        fit.log_evidence,
                        bool(fit.doubt),
                    )
                    result.draws[s][label] = fit.draws
            return result
        for group, problem in zip(prepared.groups, prepared.problems, strict=True):
            # The units of an earlier study have no slots, so one fit of each serves.
            pairs = [
                (s, i)
                for s in range(size if group.study is self._study else 1)
                for i in range(len(group.labels))
            ]
            many = problem.with_data(
                [_row(group, i, values, s) for s, i in pairs], [i for _, i in pairs]
            )
            names = [name for name in keep if name in group.template.graph.latent]
            fits_found = fit_many(many, range(len(pairs)), rng, effort, names)
            for (s, i), fit in zip(pairs, fits_found, strict=True):
                is_new = group.study is self._study
                place = (s, self._positions[group.labels[i]]) if is_new else (slice(None), 0)
                result.log_evidence[place] += fit.log_evidence
                result.doubtful[place] |= fit.doubt is not None
                if is_new:
                    result.draws[s][group.labels[i]] = fit.draws
        return result

    def _outcomes(self, prepared: Conjugate, label: Hashable, values: Drawn) -> np.ndarray:
        if not self._has_outcomes:
            return prepared.models[label].outcomes
        [name] = self.fitter.as_built(prepared.run)[self._study, label][0].template.graph.observed
        return values[label][name]

    def _coupled(
        self,
        prepared: Coupled,
        values: Drawn,
        size: int,
        rng: np.random.Generator,
        keep: Collection[str],
    ) -> list[tuple[Fit, dict[Hashable, Values]]]:
        settings = self.fitter.settings
        effort = Effort(settings.share(len(prepared.order)), settings.budget)
        if not self.is_joined(prepared):
            return [self._nested(prepared, values, s, rng, effort) for s in range(size)]
        if prepared not in self._joint:
            model = JointModel.of(prepared.tied)
            self._joint[prepared] = model, model.problem()
        model, problem = self._joint[prepared]
        called = {
            label: {
                name: x
                for name, x in model.names[self._study, label].items()
                if name in keep and x in model.template.graph.latent
            }
            for label in self._positions
        }
        rows = [[values[label][name][s] for label, name in model.slots] for s in range(size)]
        kept = list({x: None for names in called.values() for x in names.values()})

        def apart(chosen: Sequence[int]) -> dict[int, Fit]:
            # A large joint graph repays its many nodes only over a batch of simulations.
            found = {}
            for s in chosen:
                fit, draws = self._nested(prepared, values, s, rng, effort)
                own = {x: draws[k][n] for k in draws for n, x in called[k].items()}
                found[s] = replace(fit, draws=own)
            return found

        many, in_full = problem.with_data(rows, [0] * size), None if is_small(prepared) else apart
        return [
            (
                fit,
                {
                    k: {n: fit.draws[x] for n, x in names.items() if fit.draws}
                    for k, names in called.items()
                },
            )
            for fit in fit_many(many, range(size), rng, effort, kept, in_full)
        ]

    def _nested(
        self, prepared: Coupled, values: Drawn, row: int, rng: np.random.Generator, effort: Effort
    ) -> tuple[Fit, dict[Hashable, Values]]:
        problems = [
            problem.with_data(
                [_row(group, i, values, row) for i in range(len(group.labels))],
                range(len(group.labels)),
            )
            for group, problem in zip(prepared.groups, prepared.problems, strict=True)
        ]
        fit, draws = one_pass(replace(prepared, problems=problems), rng, effort)
        return fit, {x: d for (study, x), d in draws.items() if study is self._study}


def _row(group: Group, unit: int, values: Drawn, simulation: int) -> list[np.ndarray]:
    row = group.template.data[unit]
    new = (values[group.labels[unit]][name][simulation] for name in group.slots)
    return [*row[: len(row) - len(group.slots)], *map(np.asarray, new)]
