"""Prepare and fit the runs that some branches need."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import partial
from itertools import batched, chain
from typing import Any

import numpy as np

from pymc_theories.comparison.conjugate_runs import Conjugate
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling import tying
from pymc_theories.comparison.coupling.tying import Tied
from pymc_theories.comparison.independent import Independent
from pymc_theories.comparison.models import SWEEP, Group, collector_paused
from pymc_theories.comparison.plan import Branch, Plan, Run
from pymc_theories.comparison.run_fits import Rounds, RunFits, Settings, Unit
from pymc_theories.comparison.totals import Total
from pymc_theories.comparison.workers import Advance, Workers
from pymc_theories.density.audit import Audit, Prior, audit
from pymc_theories.density.forward import Forward
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import traced_transform
from pymc_theories.engine.normaliser import improper_potentials
from pymc_theories.errors import InvalidModelError, from_user, quoted
from pymc_theories.progress import progress_bar
from pymc_theories.theory.predictions import describe_draw
from pymc_theories.theory.theory import Theory

type Prepared = Independent | Coupled | Conjugate
type Place = tuple[Group, Forward, int]


class RunFitter:
    """A plan, and the runs of it that have been fitted so far."""

    def __init__(
        self, plan: Plan, settings: Settings, adapt: Callable[[Group], Group] = lambda group: group
    ) -> None:
        self.plan, self.settings, self._adapt = plan, settings, adapt
        self.branches = [branch for theory in plan.theories for branch in plan.branches(theory)]
        self._stated: dict[Theory, list[int]] = {}
        for i, branch in enumerate(self.branches):
            self._stated.setdefault(branch.theory, []).append(i)
        self.prepared: dict[Run, Prepared] = {}
        self.results: dict[Run, RunFits] = {}
        self.uses: dict[int, list[Run]] = {}
        """The runs of each branch that is fitted. A flip that has no meaning uses none."""
        self._built: set[Group] = set()
        self._places: dict[tuple[Group, ...], dict[Unit, Place]] = {}
        self._improper: dict[Hashable, tuple[str, dict[str, Hashable]]] = {}

    def prepare_theories(self, theories: Collection[Theory]) -> None:
        """Prepare some theories as they are stated, for the next `execute`."""
        for some in batched(theories, SWEEP, strict=False):
            with collector_paused():
                self.uses |= self.check_theories(some)

    def check_theories(self, theories: Collection[Theory]) -> dict[int, list[Run]]:
        """Raise any fault of the input that bears on some theories. List their branches' runs."""
        return {
            i: [self.prepare(run) for run in self.plan.runs(self.branches[i])]
            for theory in theories
            for i in self._stated[theory]
        }

    def runs_of(self, theory: Theory) -> list[Run]:
        """List the runs that a theory's evidence is made of."""
        return list(dict.fromkeys(run for i in self._stated[theory] for run in self.uses[i]))

    def as_built(self, run: Run) -> dict[Unit, Place]:
        """Give each unit's group before a theory rewrites it, its simulator, and its place."""
        if (groups := tuple(self.plan.groups(run.theory, run.studies))) not in self._places:
            self._places[groups] = places_of((g, g.template.graph) for g in groups)
        return self._places[groups]

    def mixture(self, theory: Theory, totals: Mapping[Run, Any]) -> tuple[float, float]:
        """Give a theory's log evidence and its error, from those of its runs."""
        values, errors = np.transpose(list(totals.values()))
        uses = np.array([[run in self.uses[i] for run in totals] for i in self._stated[theory]])
        priors = np.array([self.branches[i].log_prior for i in self._stated[theory]])
        found = Total.of_mixture(priors + np.where(uses, values, 0).sum(1), uses, errors)
        return found.value, found.se

    def prepare_flips(self) -> None:
        """Prepare every theory with each commitment flipped, reusing runs of the same model."""
        if not any(branch.flipped for branch in self.branches):
            self.branches += [x for t in self.plan.theories for x in self.plan.branches(t, True)]
        by_name = sorted(self.prepared, key=lambda run: repr(run.stream()), reverse=True)
        known = {self.plan.content(run): run for run in by_name}
        for i, branch in sorted(enumerate(self.branches), key=lambda item: item[1].theory.name):
            if i not in self.uses:
                self.uses[i] = self._flip(branch, known)

    def _flip(self, branch: Branch, known: dict[Hashable, Run]) -> list[Run]:
        runs = []
        for run in self.plan.runs(branch):
            content = self.plan.content(run)
            try:
                if content not in known:
                    _check_room(self.prepared[self.prepare(run)])
                    known[content] = run
            except ValueError as error:
                self.prepared.pop(run, None)
                if from_user(error):
                    raise
                return []  # For example, the null value lies outside the prior's support.
            runs.append(run if run in self.prepared else known[content])
        return runs

    def prepare(self, run: Run) -> Run:
        """Make a run ready to fit, and raise any fault of the input that bears on it."""
        if run not in self.prepared:
            prepared: Prepared
            is_auto = self.settings.method_in(run.studies[0]) == "auto"
            if is_auto and (linear := self.plan.linear_models(run)):
                prepared = Conjugate(run, *linear, partial(self._in_full, run))  # type: ignore[arg-type]
            else:
                prepared = self._in_full(run)
            self._check_improper(prepared)
            self.prepared[run] = prepared
        return run

    def _in_full(self, run: Run) -> Independent | Coupled:
        """Rewrite and audit a run's graphs."""
        groups, tied = [*map(self._adapt, self.plan.rewritten(run))], []
        units = sum(len(study.units) for study in run.studies)
        for group in groups:
            stack = self.plan.levels[group.study]
            with run.blamed(group):
                tied += [Tied.of(group, stack, units)] if stack or len(run.studies) > 1 else []
        if tied:
            tied.sort(key=lambda part: part.group.study.name)
            with run.blamed(None):
                tying.check_alike(tied)
        if any(part.keys for part in tied):
            return Coupled.of(run, tied, self.settings)
        return Independent.prepare(run, groups, self.settings.method)

    def _check_improper(self, prepared: Prepared) -> None:
        """Refuse an improper prior unless every theory has it, so that its constant cancels."""
        run, name = prepared.run, prepared.run.theory.name
        if isinstance(prepared, Conjugate):  # Its improper priors are those of the model as built.
            groups = [g for g in self.plan.groups(run.theory, run.studies) if g not in self._built]
            audits = [audit(g.template.graph, None, improper=True) for g in groups]
            self._built.update(groups)
        else:
            groups, audits = list(prepared.groups), [p.density.audit for p in prepared.problems]
        found: dict[Hashable, dict[str, Hashable]] = {
            (g.study, label): _improper(checked)
            for g, checked in zip(groups, audits, strict=True)
            for label in g.labels
        }
        found[run.studies, None] = (
            _improper(prepared.shared.density.audit) if isinstance(prepared, Coupled) else {}
        )
        for unit, priors in found.items():
            other, expected = self._improper.setdefault(unit, (name, priors))
            if priors != expected:
                names = sorted({key for key, _ in priors.items() ^ expected.items()})
                raise InvalidModelError(
                    f"{quoted(names)} has an improper prior that is not the same under theories "
                    f"{other!r} and {name!r}, so its arbitrary constant would not cancel. Give it "
                    "a proper prior."
                )

    @property
    def is_improper(self) -> bool:
        """Whether the evidences hold an arbitrary constant, which is the same for every theory."""
        return any(priors for _, priors in self._improper.values())

    def execute(self, label: str, workers: Workers, progressbar: bool) -> None:
        """Fit the runs that are prepared and not yet fitted."""
        waiting = [
            run
            for run in dict.fromkeys(r for runs in self.uses.values() for r in runs)
            if run not in self.results
        ]
        total = sum(len(study.units) for run in waiting for study in run.studies)
        work = {run: self.prepared[run].execute(self.settings) for run in waiting}
        with progress_bar(label, total, progressbar and bool(waiting)) as advance:
            self.results |= drive(work, workers, advance)


def places_of(graphs: Iterable[tuple[Group, ModelGraph]]) -> dict[Unit, Place]:
    """Give each unit its group, a simulator of that group's graph, and its place in them."""
    found: dict[Unit, Place] = {}
    for group, graph in graphs:
        forward = Forward(group.template, graph)
        found |= {(group.study, x): (group, forward, i) for i, x in enumerate(group.labels)}
    return found


def _check_room(prepared: Prepared) -> None:
    """Refuse a prior that its restrictions leave no mass, without the long search of a fit."""
    if isinstance(prepared, Conjugate):
        return
    for problem in [prepared.shared] if isinstance(prepared, Coupled) else prepared.problems:
        if problem.prior is not None:
            unit = problem.prior.take([0])
            with np.errstate(all="ignore"):
                points = unit.evaluate(unit.draw([np.random.default_rng(0)], 2**15))
            if not np.isfinite(points.density).any():
                raise InvalidModelError("The restrictions leave the prior no mass.")


def drive(
    work: Mapping[Run, Rounds[RunFits]], workers: Workers, advance: Advance
) -> dict[Run, RunFits]:
    """Carry some runs through their rounds, side by side."""
    rounds, finished = {run: next(steps) for run, steps in work.items()}, {}
    while rounds:
        results = iter(workers.map(chain(*rounds.values()), advance))
        for run, tasks in list(rounds.items()):
            try:
                rounds[run] = work[run].send([next(results) for _ in tasks])
            except StopIteration as end:
                finished[run] = end.value
                del rounds[run]
    return {run: finished[run] for run in work}


def _improper(checked: Audit) -> dict[str, Hashable]:
    """Describe each improper prior, and each Potential that shapes one."""
    graph, found = checked.graph, dict[str, Any]()
    names = {rv: name for name, rv in graph.latent.items()}
    for site in (site for site in checked.sites if site.prior is Prior.IMPROPER):
        transform = graph.transforms.get(site.name)
        found[site.name] = (
            type(site.rv.owner.op),
            site.shape,
            transform and traced_transform(transform, site.rv),
        )
    return found | {
        name: describe_draw(graph.potentials[name], names) for name in improper_potentials(checked)
    }
