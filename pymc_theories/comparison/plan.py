"""Work out which evidences a comparison needs, and prepare each so that it cannot fail late."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np

from pymc_theories.comparison import checks, formula_notes, hierarchy, pooling
from pymc_theories.comparison.models import Group, Models, Watcher
from pymc_theories.comparison.pooling import CHOICES, Level, Pooling, Varying, ties_of
from pymc_theories.comparison.study import Study
from pymc_theories.density import sharing
from pymc_theories.density.expressions import untraced
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.validity import with_valid_parameters
from pymc_theories.engine.evidence import check_potential_names
from pymc_theories.errors import from_user, quoted, suggestion
from pymc_theories.estimators.linear.linear_model import LinearModel
from pymc_theories.theory import levels
from pymc_theories.theory.collapse import random_scales
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.hypotheses import Complement, Excluded, Hypothesis
from pymc_theories.theory.predictions import Absent, Agnostic, Exactly, Present
from pymc_theories.theory.rewrite import Adjust, Traced, condition, rewrite
from pymc_theories.theory.theory import (
    HOLDS,
    Key,
    Theory,
    key_text,
    missing_name,
    pointing_at,
    resolve,
)

MOST_HEDGES = 8
_NOTED_UNITS = 8
"""The units whose designs stand for a study's."""


@runtime_checkable
class StatesLinearModel(Protocol):
    """A builder that can also give its model as arrays, as `paradigms.Linear` does."""

    arbitrary_values: Mapping[str, float]
    """Values to simulate its improper variables at. No Bayes factor depends on them."""

    def linear_model(self, data: Any) -> LinearModel:
        """Give the model of one unit's data."""

    def notes(self, data: Any) -> list[str]:
        """Say what a reader of the result should know about the design."""


@dataclass(frozen=True)
class Run:
    """One theory's evidence, under definite predictions, in studies that are fitted together."""

    theory: Theory
    studies: tuple[Study, ...]
    settled: tuple[tuple[Key, bool], ...]
    """Predictions that bear on these studies and are overridden: True for present."""

    def predictions(self, study: Study) -> dict[str, Any]:
        """Give the predictions that hold in one of the studies."""
        changed = {key: Present() if present else Absent() for key, present in self.settled}
        keys = self.theory.keys_in(study.name)
        return {name: changed.get(key, self.theory.predictions[key]) for name, key in keys.items()}

    @property
    def is_reversed(self) -> bool:
        """Whether the theory's hypothesis gives way to its complement."""
        return any(key == self.theory.where for key, _ in self.settled)

    @contextmanager
    def blamed(self, group: Group | None) -> Iterator[None]:
        """Make an error about the input say which theory and unit it concerns."""
        try:
            yield
        except (ValueError, TypeError) as error:
            place = "" if group is None else f", {group.place}"
            if from_user(error):
                error.add_note(f"This happened under theory {self.theory.name!r}{place}.")
            else:
                error.args = (f"Theory {self.theory.name!r}{place}: {error}",)
            raise

    def stream(self) -> tuple[Any, ...]:
        """Name the run in a way that does not depend on the order of anything."""
        return self.theory.name, sorted((key_text(key), on) for key, on in self.settled)


@dataclass(frozen=True)
class Branch:
    """A theory with each of its hedges settled, and perhaps one commitment flipped."""

    theory: Theory
    flipped: Key | None
    log_prior: float
    settled: Mapping[Key, bool] = field(default_factory=dict)


def require_pooling(name: str, studies: Sequence[str], across: Pooling) -> None:
    """Refuse an effect that occurs in several studies, unless their pooling is stated."""
    if len(studies) > 1 and across is None:
        raise ValueError(
            f"{name!r} occurs in the studies {quoted(studies)}, so say how they are pooled: "
            f"{CHOICES}."
        )


class Plan:
    """The models of every study under every theory's mechanism, checked against the theories.

    With `partial`, a prediction may await a study that is yet to come. The models of an `earlier`
    plan are used again where they fit, and `watch` sees those that are built.
    """

    def __init__(
        self,
        theories: Any,
        studies: Any,
        across: Pooling,
        same_data: bool,
        partial: bool = False,
        earlier: Plan | None = None,
        watch: Watcher | None = None,
    ) -> None:
        self.theories = checks.as_list(theories, Theory, "theories")
        self.studies = checks.as_list(studies, Study, "studies")
        self.across, self._partial = across, partial
        ties = ties_of(across)
        within = {study: ties_of(study.pooling) for study in self.studies}
        nested = {
            name for own in within.values() for name, tie in own.items() if isinstance(tie, Varying)
        }
        self.levels = {study: pooling.levels(within[study], ties, nested) for study in self.studies}
        self._check_study_names()
        checks.check_own_data(self.studies)
        self._models: dict[tuple[Theory, Study], Models] = {}
        for study in self.studies:
            if earlier is not None and earlier._serves(self, study):
                self._models |= {(x, study): earlier._models[x, study] for x in self.theories}
            else:
                self._build(study, same_data, watch)
        self._linear: dict[Models, dict[Hashable, LinearModel] | None] = {}
        self.tested: dict[Theory, dict[Key, list[Study]]] = {}
        # Thousands of theories may speak of the same effects in the same models.
        found: dict[Hashable, dict[Key, list[Study]]] = {}
        for theory in self.theories:
            alike = *theory.predictions, *(self._models[theory, x] for x in self.studies)
            found[alike] = self.tested[theory] = found.get(alike) or self._where_tested(theory)
        self.conditions = {theory: self._where_restricted(theory) for theory in self.theories}
        for theory in (x for x in self.theories if isinstance(x.where, Hypothesis)):
            places = list(dict.fromkeys(group.study for group in self.conditions[theory]))
            self.tested[theory] = self.tested[theory] | {str(theory.where): places}
        self.scopes = self._scopes()
        for study in self.studies:
            self._check_terms(study)

    def groups(self, theory: Theory, studies: Sequence[Study]) -> list[Group]:
        """List the groups of units that a theory's mechanisms make of some studies."""
        return [group for study in studies for group in self._models[theory, study].groups]

    def models(self, theory: Theory, study: Study) -> Models:
        """Give a study's units under a theory's mechanism."""
        return self._models[theory, study]

    def mechanism(self, theory: Theory, study: Study) -> Any:
        """Give the model, or the builder, that a theory has in a study."""
        return study.model if (own := theory.mechanism(study.name)) is None else own

    def notes(self, study: Study) -> list[str]:
        """Gather what a study's mechanisms have to say about its design, for the verdict."""
        mechanisms = {id(x): x for x in (self.mechanism(t, study) for t in self.theories)}
        found = (
            note
            for mechanism in mechanisms.values()
            if isinstance(mechanism, StatesLinearModel)
            for label in itertools.islice(study.units, _NOTED_UNITS)
            for note in mechanism.notes(study.units[label])
        )
        return list(dict.fromkeys([*found, *self.formula_notes(study)]))

    def signatures(self, study: Study) -> list[float]:
        """Sum up the data of the linear models that have been made of a study's first unit."""
        built = dict.fromkeys(self._models[theory, study] for theory in self.theories)
        return [next(iter(x.values())).signature for x in map(self._linear.get, built) if x]

    def formula_notes(self, study: Study) -> list[str]:
        """Gather the notes on those of a study's models that came from Bambi."""
        built = {theory: self._models[theory, study] for theory in self.theories}
        rivals = [[g.template.graph for g in x.groups] for x in dict.fromkeys(built.values())]
        if not any(graph.formula.terms for graphs in rivals for graph in graphs):
            return []
        uses = [
            formula_notes.Use(
                group.template.graph,
                Run(theory, (study,), ()).predictions(study),
                getattr(self.conditions[theory].get(group), "stand_ins", ()),
            )
            for theory, models in built.items()
            for group in models.groups
        ]
        return formula_notes.notes(uses, rivals, [level.tie.effect for level in self.levels[study]])

    def linear_models(self, run: Run) -> tuple[dict[Hashable, LinearModel], frozenset[str]] | None:
        """Give a run's units as arrays, and its absent terms, if it only keeps or drops terms."""
        [study, *others], theory = run.studies, run.theory
        if others or self.levels[study] or study.null or theory.where is not None:
            return None
        if (built := self._models[theory, study]) not in self._linear:
            mechanism = self.mechanism(theory, study)
            self._linear[built] = (
                {label: mechanism.linear_model(data) for label, data in study.units.items()}
                if isinstance(mechanism, StatesLinearModel)
                else None
            )
        if (models := self._linear[built]) is None:
            return None
        stated = run.predictions(study)
        terms = {term.name for term in next(iter(models.values())).terms}
        if not all(type(x) in (Present, Absent) and name in terms for name, x in stated.items()):
            return None
        return models, frozenset(name for name, x in stated.items() if type(x) is Absent)

    def _check_study_names(self) -> None:
        names = [study.name for study in self.studies]
        for theory in self.theories:
            scopes = [key[0] for key in theory.predictions if not isinstance(key, str)]
            named = [*scopes, *(theory.model if isinstance(theory.model, Mapping) else ())]
            others = [name for name in names if name not in named]
            for name in named:
                if name not in names and (not self._partial or checks.is_respelling(name, others)):
                    raise ValueError(
                        f"Theory {theory.name!r} names the study {name!r}, which is not here. "
                        f"{suggestion(name, names)}"
                    )

    def _check_terms(self, study: Study) -> None:
        """Let each theory check its models, and check predictions about Bambi's terms."""
        spoken: dict[Group, list[str]] = {}
        for run in (Run(theory, (study,), ()) for theory in self.theories):
            for group in self.groups(run.theory, [study]):
                run.theory.check(group.template.graph, study.null or {}, study.name)
                if group.template.graph.formula.terms:
                    spoken.setdefault(group, []).extend(stated := run.predictions(study))
                    with run.blamed(group):
                        levels.check(stated, study.null or (), group.template.graph)
        for group, keys in spoken.items():
            levels.check_spellings(dict.fromkeys(keys), group.template.graph)

    def _serves(self, other: Plan, study: Study) -> bool:
        """Tell whether a study's models here are those that another plan would build."""
        levels = other.levels[study]
        # A covariate across studies takes its coding from all of them.
        is_coded_apart = other.studies == self.studies or not any(
            x.across_studies and isinstance(x.tie, Varying) and x.tie.covariates for x in levels
        )
        is_alike = other.theories == self.theories and self.levels.get(study) == levels
        return is_alike and is_coded_apart

    def _build(self, study: Study, same_data: bool, watch: Watcher | None) -> None:
        users: dict[int, list[Theory]] = {}
        mechanisms = {}
        for theory in sorted(self.theories, key=lambda theory: theory.name):
            if (mechanism := self.mechanism(theory, study)) is None:
                raise ValueError(
                    f"Study {study.name!r} has no model, and theory {theory.name!r} brings none."
                )
            mechanisms[id(mechanism)] = mechanism
            users.setdefault(id(mechanism), []).append(theory)
        rivals = {}
        for identity, theories in users.items():
            models = Models.build(
                study, mechanisms[identity], self.levels[study], len(users) > 1, self.studies, watch
            )
            self._models |= {(theory, study): models for theory in theories}
            rivals[theories[0].name] = models
        if len(rivals) > 1:
            checks.check_same_data(study, rivals, same_data)
        groups = [group for models in rivals.values() for group in models.groups]
        check_potential_names(
            study.potentials, {n for g in groups for n in g.template.graph.potentials}
        )
        for what, names in (("null", study.null or {}), ("pooling", ties_of(study.pooling))):
            for name in names:
                checks.holders(name, groups, names, f"The {what} of study {study.name!r}")
                if what == "pooling" and not any(name in g.template.graph.latent for g in groups):
                    raise ValueError(f"pooling ties whole variables, and {name!r} is one element.")

    def _where_tested(self, theory: Theory) -> dict[Key, list[Study]]:
        """Find the studies in which each prediction bears on some unit."""
        tested = {}
        for key in theory.predictions:
            name = key if isinstance(key, str) else key[1]
            studies = [s for s in self.studies if theory.keys_in(s.name).get(name) == key]
            spoken = {x if isinstance(x, str) else x[1] for x in theory.predictions}
            optional = not studies or (self._partial and isinstance(key, str))
            found = checks.holders(
                name, self.groups(theory, studies), spoken, f"Theory {theory.name!r}", optional
            )
            tested[key] = list(dict.fromkeys(group.study for group in found))
            require_pooling(name, [study.name for study in tested[key]], self.across)
        return tested

    def _where_restricted(self, theory: Theory) -> dict[Group, Traced]:
        """Trace the theory's `where` in the groups that have every variable which it needs."""
        if theory.where is None:
            return {}
        groups, who = self.groups(theory, self.studies), f"The where= of theory {theory.name!r}"
        lacking = {g: missing_name(theory.where, g.template.graph) for g in groups}
        found = {g: Traced.of(theory.where, g.template.graph) for g in groups if not lacking[g]}
        asked = list(dict.fromkeys(key for x in found.values() for key in x.stand_ins))
        for name in filter(None, lacking.values()):
            own = [g for g in groups if lacking[g] == name]
            try:
                checks.holders(name, own, asked, who, bool(found) or self._partial)
            except ValueError as error:
                error.args = (f"{error}{pointing_at(theory.where, name)}",)
                raise
        # Each hypothesis holds where its own variables are, so a complement denies it there.
        for group in (g for g in groups if lacking[g] and isinstance(theory.where, Complement)):
            graph, every = group.template.graph, cast(Complement, theory.where).excluded
            if here := tuple(x for x in every if missing_name(Complement((x,)), graph) is None):
                found[group] = Traced.of(Complement(here), graph)
        for name in dict.fromkeys(key for x in found.values() for key in x.stand_ins):
            studies = (g.study.name for g, x in found.items() if name in x.stand_ins)
            require_pooling(name, list(dict.fromkeys(studies)), self.across)
        return found

    def _scopes(self) -> list[tuple[Study, ...]]:
        """Gather the studies that a tie joins. Each of the others stands alone."""
        tied: set[Study] = set()
        groups = [*dict.fromkeys(g for x in self.theories for g in self.groups(x, self.studies))]
        ties = ties_of(self.across)
        for name in ties:
            for group in checks.holders(name, groups, ties, "pooling", self._partial):
                if name not in group.template.graph.latent:
                    raise ValueError(f"pooling ties whole variables, and {name!r} is one element.")
                if len(group.study.units) > 1 and name not in ties_of(group.study.pooling):
                    raise ValueError(
                        f"{name!r} is pooled across studies, but the units of study "
                        f"{group.study.name!r} each draw their own. Give that study "
                        f"Shared({name!r}) or Varying({name!r}, sd=...)."
                    )
                tied.add(group.study)
        joined = [tuple(study for study in self.studies if study in tied)] if tied else []
        return joined + [(study,) for study in self.studies if study not in tied]

    def stance(self, theory: Theory, key: Key) -> str:
        """Say whether a prediction makes its effect "present" or "absent", or is "agnostic"."""
        if key == theory.where:
            return HOLDS
        prediction = theory.predictions[key]
        if isinstance(prediction, Exactly):
            name = key if isinstance(key, str) else key[1]
            nulls = [
                (s.null or {}).get(name, (s.null or {}).get(name.partition("[")[0], 0))
                for s in self.tested[theory][key]
            ]
            at_null = all(
                np.size(x) in (1, np.size(prediction.value))
                and np.all(np.equal(x, prediction.value))
                for x in nulls or [0]
            )
            return "absent" if at_null else "present"
        return {Absent: "absent", Agnostic: "agnostic"}.get(type(prediction), "present")

    def branches(self, theory: Theory, flipped: bool = False) -> list[Branch]:
        """List a theory's branches as it is stated, or else with each commitment `flipped`."""
        stances = {
            key: self.stance(theory, key) for key in sorted(self.tested[theory], key=key_text)
        }
        hedges = [key for key, stance in stances.items() if stance == "agnostic"]
        if len(hedges) > MOST_HEDGES:
            raise ValueError(
                f"Theory {theory.name!r} is Agnostic on {len(hedges)} effects, and each doubles "
                f"the work. The limit is {MOST_HEDGES}; to score more combinations, use "
                "pmt.search_effects."
            )
        chances = np.array([theory.predictions[key].probability for key in hedges])
        ways = [
            (
                float(np.log(np.where(on, chances, 1 - chances)).sum()),
                dict(zip(hedges, on, strict=True)),
            )
            for on in itertools.product((True, False), repeat=len(hedges))
        ]
        if not flipped:
            return [Branch(theory, None, *way) for way in ways]
        return [
            Branch(theory, key, log_prior, settled | {key: stance == "absent"})
            for key, stance in stances.items()
            if key not in hedges
            for log_prior, settled in ways
        ]

    def runs(self, branch: Branch) -> list[Run]:
        """List the runs whose evidences add up to a branch's."""
        tested = self.tested[branch.theory]
        return [
            Run(
                branch.theory,
                scope,
                tuple((k, on) for k, on in branch.settled.items() if set(scope) & set(tested[k])),
            )
            for scope in self.scopes
        ]

    def content(self, run: Run) -> Hashable:
        """Describe what a run fits, so that runs of different theories can be matched."""
        parts = []
        for study in run.studies:
            keys, tested = run.theory.keys_in(study.name), self.tested[run.theory]
            stated = {n: x for n, x in run.predictions(study).items() if study in tested[keys[n]]}
            # Present() is the same as silence, except on an element of a predicted vector.
            said = frozenset(
                (n, x if hasattr(x, "__dataclass_fields__") else id(x))
                for n, x in stated.items()
                if not isinstance(x, Present) or "[" in n
            )
            parts.append((id(self._models[run.theory, study]), said))
        return tuple(parts), run.theory.where, run.is_reversed

    def rewritten(self, run: Run) -> list[Group]:
        """Give the run's groups the theory's priors."""
        found = []
        for group in self.groups(run.theory, run.studies):
            with run.blamed(group), untraced():
                found += [
                    replace(x, template=with_valid_parameters(x.template, x.study.potentials))
                    for x in self._rewrite(run, group, self.levels[group.study])
                ]
        return found

    def _adjustment(self, group: Group, stated: Mapping[Effect, Any]) -> Adjust | None:
        """Give any further change to a group's priors. A plan as it is stated makes none."""
        return None

    def _rewrite(self, run: Run, group: Group, stack: Sequence[Level]) -> list[Group]:
        shared = group.template
        stated, null = (
            resolve(run.predictions(group.study), shared.graph),
            resolve(group.study.null or {}, shared.graph),
        )
        where = self.conditions[run.theory].get(group)
        if where is not None and run.is_reversed:
            where = replace(where, stated=Complement((Excluded(where.stated),)))  # type: ignore[arg-type]
        reach = {name: 1 + x.across_studies for x in reversed(stack) for name in x.common()}

        def apply(graph: ModelGraph) -> ModelGraph:
            found = rewrite(graph, stated, where, null, reach, self._adjustment(group, stated))
            return hierarchy.without_zero_spread(found, stack)

        changed = [
            shared.graph.latent[e.name] for e, x in stated.items() if not isinstance(x, Present)
        ]
        if any(isinstance(x, Absent | Exactly | Agnostic) for x in stated.values()):
            changed += random_scales(shared.graph)
        if where is not None and where.stated is not None:
            changed.append(condition(where, shared.graph, shared.graph))
        if not shared.varies(changed):
            return [replace(group, template=replace(shared, graph=apply(shared.graph)))]
        # The prior that a prediction must fit differs between units, so each is rewritten alone.
        parts = sharing.group(apply(shared.alone(unit)) for unit in range(len(shared)))
        return [
            replace(group, labels=[group.labels[i] for i in units], template=part)
            for units, part in parts
        ]
