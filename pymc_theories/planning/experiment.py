"""A study that has not been run: simulate it under one theory, and score every theory on that."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling.joint_prior import next_anchors
from pymc_theories.comparison.plan import Plan, StatesLinearModel
from pymc_theories.comparison.pooling import Pooling, pooling_text, ties_of
from pymc_theories.comparison.run_fits import Settings
from pymc_theories.comparison.study import Study
from pymc_theories.density.forward import Values
from pymc_theories.engine.prior_draws import check_proper
from pymc_theories.errors import InvalidModelError
from pymc_theories.planning.design_priors import DesignPrior, Pilot, Stated
from pymc_theories.planning.feedback import pairing
from pymc_theories.planning.held_priors import derived
from pymc_theories.planning.scoring import Scorer, SimulatedEvidence
from pymc_theories.planning.simulation import Drawn, Loops, Source
from pymc_theories.theory.predictions import Exactly
from pymc_theories.theory.theory import Key, Theory


@dataclass(frozen=True)
class Past:
    """What earlier studies say about each branch of each theory, keyed by the theory's name."""

    log_weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The branches' log probabilities within their theory."""
    studies: Sequence[Study] = ()
    """The earlier studies that a new one may be tied to, and below what is needed for that."""
    across: Pooling = None
    log_evidence: Mapping[str, np.ndarray] = field(default_factory=dict)
    draws: Mapping[str, Sequence[Values]] = field(default_factory=dict)


@dataclass(frozen=True)
class Simulated:
    """Some simulations from one branch."""

    theory: Theory
    branch: int
    size: int
    drawn: Drawn
    tables: Sequence[Mapping[Hashable, Any]] | None
    """In closed loop, each simulation's data for each unit."""


@dataclass(frozen=True, eq=False)
class Experiment:
    """Theories and a study whose observed values only give shapes."""

    theories: Sequence[Theory]
    study: Study
    tolerance: float
    budget: float | None
    same_data: bool = False
    past: Past = field(default_factory=Past)
    partial: bool = False
    design_priors: Mapping[str, DesignPrior] = field(default_factory=dict)
    """What some theories' data are simulated from, in place of their own priors."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def _plan(self, study: Study) -> Plan:
        studies = [*self.past.studies, study]
        return Plan(self.theories, studies, self.past.across, self.same_data, self.partial)

    @cached_property
    def plan(self) -> Plan:
        """The study's models, checked against the theories."""
        return self._plan(self.study)

    @cached_property
    def _settings(self) -> Settings:
        units = sum(len(study.units) for study in (*self.past.studies, self.study))
        return Settings("auto", self.tolerance, self.budget, 0, units)

    @cached_property
    def scorer(self) -> Scorer:
        """The study's runs."""
        return Scorer(self.plan, self._settings, self.study)

    @cached_property
    def _pinned(self) -> dict[tuple[str, ...], Scorer]:
        return {}

    @cached_property
    def loops(self) -> Loops:
        """How the data are simulated."""
        return Loops(self.theories, self.study)

    @cached_property
    def sources(self) -> dict[Theory, list[Source]]:
        """Each branch as a source of data. Making them raises any fault of the input."""
        found = {}
        for theory, branches in self.scorer.branches.items():
            for _, prepared in branches:
                for problem in [*prepared.problems, *[getattr(prepared, "shared", None)]]:
                    if (
                        problem is not None
                        and self.origin is self
                        and theory.name not in self.design_priors
                    ):
                        check_proper(problem.density.audit)
            found[theory] = [
                Source(self.plan, prepared, self.study, self.loops) for _, prepared in branches
            ]
        return found

    @cached_property
    def origin(self) -> Experiment:
        """The same study under the theories as its data are simulated."""
        theories = [self._as_simulated(theory) for theory in self.theories]
        if theories == list(self.theories):
            return self
        return replace(self, theories=theories, design_priors={})

    def _as_simulated(self, theory: Theory) -> Theory:
        """Put in a design prior, and values for improper variables that no result depends on."""
        if isinstance(prior := self.design_priors.get(theory.name), Stated):
            theory = prior.theory
        mechanism, name = self.plan.mechanism(theory, self.study), self.study.name
        if not isinstance(mechanism, StatesLinearModel):
            return theory
        values: dict[Key, Any] = {
            (name, key): Exactly(x)
            for key, x in mechanism.arbitrary_values.items()
            if key not in theory.keys_in(name)
        }
        return replace(theory, predictions={**theory.predictions, **values}) if values else theory

    @cached_property
    def _populations(self) -> dict[tuple[Theory, int], Values]:
        """For each branch that a pilot leaves possible, its draws of the group-level variables."""
        found = {}
        for theory, branches in self.scorer.branches.items():
            if isinstance(pilot := self.design_priors.get(theory.name), Pilot):
                is_apart = len(self.study.units) > 1 and not ties_of(self.study.pooling)
                own = pooling_text(self.study.pooling) if ties_of(self.study.pooling) else ""
                if is_apart or own != pilot.pooling:
                    raise ValueError(
                        f"The pilot is pooled as: {pilot.pooling or 'one model'}; and the design "
                        f"as: {pooling_text(self.study.pooling) or 'one model'}. Pool them alike."
                    )
                for i in np.flatnonzero(np.isfinite(pilot.log_weights)).tolist():
                    found[theory, i] = pilot.population(i, self.plan, branches[i][1], self.study)
        return found

    def check_design_priors(self) -> None:
        """Raise any fault of the design priors, before any simulation."""
        _ = self.origin.sources, self._populations
        for theory, branches in zip(
            self.theories, self.origin.scorer.branches.values(), strict=True
        ):
            if isinstance(prior := self.design_priors.get(theory.name), Stated):
                prior.check_agrees(theory, self.study, branches)

    @property
    def is_closed(self) -> bool:
        """Whether every simulation must be built into models of its own."""
        return any(self.loops.simulators.values()) or None in self._pairings.values()

    @property
    def is_coupled(self) -> bool:
        """Whether some theory ties the units together."""
        return any(
            isinstance(x, Coupled)
            for branches in self.scorer.branches.values()
            for _, x in branches
        )

    def log_weights(self, theory: Theory) -> np.ndarray:
        """Give the log probabilities of a theory's branches."""
        return self.past.log_weights.get(
            theory.name, np.array([x for x, _ in self.scorer.branches[theory]])
        )

    def simulate(self, theory: Theory, size: int, rng: np.random.Generator) -> list[Simulated]:
        """Simulate the whole study `size` times. A hedge is settled once for each."""
        prior = self.design_priors.get(theory.name)
        simulated = self.origin.theories[self.theories.index(theory)]
        if self.origin is not self and not isinstance(prior, Pilot):
            return [
                replace(x, theory=theory, branch=self._branch_like(theory, x))
                for x in self.origin.simulate(simulated, size, rng)
            ]
        log_weights = prior.log_weights if isinstance(prior, Pilot) else self.log_weights(theory)
        counts = rng.multinomial(size, np.exp(log_weights))
        return [self._simulate(theory, int(i), int(counts[i]), rng) for i in np.flatnonzero(counts)]

    def _branch_like(self, theory: Theory, simulated: Simulated) -> int:
        """Find the branch that settles the hedges alike. A stated effect counts as present."""
        settled = {*self.origin.scorer.branches[simulated.theory][simulated.branch][1].run.settled}
        runs = (prepared.run for _, prepared in self.scorer.branches[theory])
        return next((i for i, run in enumerate(runs) if settled <= {*run.settled}), 0)

    def _simulate(
        self, theory: Theory, branch: int, size: int, rng: np.random.Generator
    ) -> Simulated:
        prepared, source = self.scorer.branches[theory][branch][1], self.sources[theory][branch]
        anchors: Mapping[Any, Values]
        if (known := self._populations.get((theory, branch))) is not None:
            rows = rng.integers(len(next(iter(known.values()), [0])), size=size)
            common = {name: x[rows] for name, x in known.items()}
            anchors = {(self.study, label): common for label in self.study.units}
        elif isinstance(prepared, Coupled) and len(prepared.run.studies) > 1:
            known = self.past.draws[theory.name][branch]
            rows = rng.integers(len(next(iter(known.values()), [0])), size=size)
            anchors = next_anchors(
                prepared, {name: x[rows] for name, x in known.items()}, size, rng
            )
        else:
            anchors = prepared.prior_anchors(size, rng)
        drawn = source.draw(
            {label: anchors[self.study, label] for label in self.study.units}, size, rng
        )
        tables = list(source.tables(drawn, size, rng)) if self.is_closed else None
        return Simulated(theory, branch, size, drawn, tables)

    def score(
        self, simulated: Simulated, rng: np.random.Generator, keep: Sequence[str] = ()
    ) -> dict[Theory, list[SimulatedEvidence]]:
        """Fit every branch of every theory. Keep some draws of the theory that made the data."""
        wanted = [
            (t, i)
            for t in sorted(self.theories, key=lambda t: t.name)
            for i in range(len(self.log_weights(t)))
        ]
        found = dict(zip(wanted, self._score(simulated, wanted, rng, keep, ()), strict=True))
        return {t: [found[t, i] for i in range(len(self.log_weights(t)))] for t in self.theories}

    def score_given(
        self, simulated: Simulated, pinned: tuple[str, ...], rng: np.random.Generator
    ) -> SimulatedEvidence:
        """Fit the branch that made the data, with some parameters at their true values."""
        return self._score(simulated, [(simulated.theory, simulated.branch)], rng, (), pinned)[0]

    def running(self, scored: Mapping[Theory, Sequence[SimulatedEvidence]]) -> np.ndarray:
        """Mix each theory's branches after each unit. Give simulations by units by theories."""
        totals = []
        for theory in self.theories:
            weights = self.log_weights(theory)
            if len(self.scorer.branches[theory][0][1].run.studies) > 1:
                weights = weights - self.past.log_evidence[theory.name]
            sums = np.cumsum([x.log_evidence for x in scored[theory]], -1)
            totals.append(
                logsumexp(np.where(np.isnan(sums), -np.inf, sums) + weights[:, None, None], axis=0)
            )
        return np.stack(totals, -1)

    def _score(
        self,
        simulated: Simulated,
        wanted: Sequence[tuple[Theory, int]],
        rng: np.random.Generator,
        keep: Sequence[str],
        pinned: tuple[str, ...],
    ) -> list[SimulatedEvidence]:
        def by(scorer: Scorer, values: Any, size: int) -> list[SimulatedEvidence]:
            return [
                scorer.score(
                    scorer.branches[t][i][1],
                    values(t),
                    size,
                    rng,
                    keep if t is simulated.theory else (),
                )
                for t, i in wanted
            ]

        if simulated.tables is None:
            if pinned and pinned not in self._pinned:
                self._pinned[pinned] = Scorer(self.plan, self._settings, self.study, True, pinned)
            return by(
                self._pinned.get(pinned, self.scorer),
                lambda t: self.renamed(simulated, t),
                simulated.size,
            )
        # Independent units of all the simulations go into one study, so that they are batched.
        is_apart = bool(self.plan.levels[self.study])
        parts, labels = [], list(self.study.units)
        for rows in np.split(np.arange(simulated.size), simulated.size if is_apart else 1):
            pairs = [(row, label) for row in rows.tolist() for label in labels]
            data = {i: simulated.tables[row][label] for i, (row, label) in enumerate(pairs)}
            study = derived(
                self.study,
                {i: label for i, (_, label) in enumerate(pairs)},
                data=data,
                by=None,
                pooling=self.study.pooling or "independent",
            )
            values = {
                i: {n: x[row : row + 1] for n, x in simulated.drawn[label].items()}
                for i, (row, label) in enumerate(pairs)
            }
            scorer = Scorer(self._plan(study), self._settings, study, False, pinned)
            parts.append(
                [_regrouped(x, labels) for x in by(scorer, lambda t, values=values: values, 1)]
            )
        return [
            SimulatedEvidence(
                np.vstack([x.log_evidence for x in own]),
                np.vstack([x.doubtful for x in own]),
                [d for x in own for d in x.draws],
            )
            for own in zip(*parts, strict=True)
        ]

    def renamed(self, simulated: Simulated, theory: Theory) -> Drawn:
        """Give simulated observations the names that another theory's mechanism has for them."""
        if self.loops.mechanisms[theory] is self.loops.mechanisms[simulated.theory]:
            return simulated.drawn
        pairs, ours = self._pairings[simulated.theory, theory] or {}, self.sources[theory][0]
        return {
            label: {
                name: values[pairs[name]].astype(x.dtype)
                for name, x in ours.observed(label).items()
            }
            for label, values in simulated.drawn.items()
        }

    @cached_property
    def _pairings(self) -> dict[tuple[Theory, Theory], dict[str, str] | None]:
        mechanisms = self.loops.mechanisms
        found = {
            (a, b): pairing(self.study, mechanisms[a], mechanisms[b])
            for a, b in permutations(self.theories, 2)
            if mechanisms[a] is not mechanisms[b]
        }
        for a, b in (
            key for key, pairs in found.items() if pairs is None and self.study.data is None
        ):
            raise InvalidModelError(
                f"The observations of {a.name!r} cannot be matched with those of {b.name!r}. Give "
                "them the same names and order in both models."
            )
        return found


def _regrouped(scored: SimulatedEvidence, labels: Sequence[Hashable]) -> SimulatedEvidence:
    """Undo the numbering of several simulations' units as those of one study."""
    evidence = scored.log_evidence.reshape(-1, len(labels))
    draws = [
        {x: scored.draws[0].get(row * len(labels) + i, {}) for i, x in enumerate(labels)}
        for row in range(len(evidence))
    ]
    return SimulatedEvidence(evidence, scored.doubtful.reshape(evidence.shape), draws)
