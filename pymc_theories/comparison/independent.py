"""Fit a run whose units share nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fits import Rounds, RunFits, Settings, Unit, kept_names
from pymc_theories.comparison.workers import Advance, Task
from pymc_theories.density.audit import Audit, audit
from pymc_theories.density.forward import Values
from pymc_theories.engine.fit import Fit, recorder
from pymc_theories.engine.prior_draws import restricted_draws
from pymc_theories.engine.problem import GAPS, EvidenceProblem
from pymc_theories.errors import InvalidModelError
from pymc_theories.estimators.base import Effort

_HARD_BATCH = 8


def checked_problem(
    group: Group, checked: Audit, method: str, typical: dict[str, np.ndarray] | None = None
) -> EvidenceProblem:
    """Prepare a group's density, and refuse a unit whose predictors have gaps."""
    problem = EvidenceProblem(group.template, checked, method, typical)
    if (unit := problem.unit_with_gaps()) is not None:
        raise InvalidModelError(f"The model for {group.study.locate(group.labels[unit])} {GAPS}")
    return problem


@dataclass(frozen=True, eq=False)
class Independent:
    """A run that is ready to fit, unit by unit."""

    run: Run
    groups: Sequence[Group]
    problems: Sequence[EvidenceProblem]

    @classmethod
    def prepare(cls, run: Run, groups: Sequence[Group], method: str) -> Independent:
        """Audit and build each group's density."""
        problems = []
        for group in groups:
            with run.blamed(group):
                checked = audit(group.template.graph, group.study.potentials, improper=True)
                problems.append(checked_problem(group, checked, group.study.method or method))
        return cls(run, groups, problems)

    def execute(self, settings: Settings) -> Rounds[RunFits]:
        """Fit every unit.

        All first get an equal share of the tolerance and a few cheap attempts. The hard ones then
        escalate, each by itself, with whatever error the easy ones left unused.
        """
        count = sum(len(group.labels) for group in self.groups)
        everyone = [range(len(group.labels)) for group in self.groups]
        tolerance, exhaustive = settings.share(1), count == 1
        fits = yield from self._fit(everyone, settings, tolerance, exhaustive)
        hard = [
            [
                i
                for i, label in enumerate(group.labels)
                if _is_unfinished(
                    fits[group.study, label], settings.method_in(group.study), tolerance
                )
            ]
            for group in self.groups
        ]
        if not exhaustive and (left := sum(map(len, hard))):
            used = sum(fit.se**2 for fit in fits.values() if fit.held_to(tolerance).doubt is None)
            tolerance = float(np.sqrt((settings.share(count) ** 2 - used) / left))
            fits |= yield from self._fit(hard, settings, tolerance, True)
        if not np.hypot.reduce([fit.se for fit in fits.values()]) <= settings.share(count):
            fits = {unit: fit.held_to(tolerance) for unit, fit in fits.items()}

        fits = {
            (study, label): fits[study, label]
            for study in self.run.studies
            for label in study.units
        }
        own = np.array([(fit.log_evidence, fit.se) for fit in fits.values()])
        return RunFits(fits, np.sqrt(np.cumsum(own[:, 1] ** 2)), own)

    def prior_anchors(
        self, size: int, rng: np.random.Generator, alike: bool = False
    ) -> dict[Unit, Values]:
        """Draw for each unit the variables that cannot be drawn forwards.

        With `alike`, units that have the same prior get the same draws.
        """
        found: dict[Unit, Values] = {}
        for group, problem in zip(self.groups, self.problems, strict=True):
            graph = group.template.graph
            same = alike and not group.template.varies(
                [*graph.latent.values(), *graph.potentials.values()]
            )
            for i, label in enumerate(group.labels):
                first = found.get((group.study, group.labels[0])) if same else None
                found[group.study, label] = (
                    restricted_draws(problem, i, size, rng) if first is None else first
                )
        return found

    def _fit(
        self,
        chosen: Sequence[Sequence[int]],
        settings: Settings,
        tolerance: float,
        exhaustive: bool,
    ) -> Rounds[dict[Unit, Fit]]:
        tasks, order = [], []
        for group, problem, units in zip(self.groups, self.problems, chosen, strict=True):
            study, stream = group.study, (self.run.stream(), group.study.name)
            job = _UnitsJob(
                problem,
                kept_names(group),
                settings,
                settings.method_in(study),
                tolerance,
                exhaustive,
            )
            # Hard units go in small batches, so that an executor can spread them.
            for batch in problem.batches(units):
                for some in batched(batch, _HARD_BATCH if exhaustive else len(batch), strict=False):
                    names = [(*stream, group.labels[i], exhaustive) for i in some]
                    tasks.append(Task(job, (list(some), names), (names, tolerance)))
                    order += [(study, group.labels[i]) for i in some]
        results = yield tasks
        return dict(zip(order, (Fit(**fit) for fits in results for fit in fits), strict=True))


def _is_unfinished(fit: Fit, method: str, tolerance: float) -> bool:
    return method == "auto" and fit.held_to(tolerance).doubt is not None


@dataclass(frozen=True, eq=False)
class _UnitsJob:
    """The job of fitting batches of one group's units."""

    problem: EvidenceProblem
    kept: list[str]
    settings: Settings
    method: str
    tolerance: float
    exhaustive: bool

    def __call__(
        self, units: list[int], names: list[Any], advance: Advance
    ) -> list[dict[str, Any]]:
        settings = self.settings
        fits = self.problem.fit(
            units,
            [settings.stream(*name) for name in names],
            self.method,
            Effort(self.tolerance, settings.budget),
            recorder(self.kept),
            settings.draws,
            total_units=settings.units,
            theories=settings.theories,
            exhaustive=self.exhaustive,
        )
        advance(
            sum(self.exhaustive or not _is_unfinished(f, self.method, self.tolerance) for f in fits)
        )
        return [vars(fit) for fit in fits]
