"""A plan under other priors or another pooling, made without running a user's code again."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, override

import numpy as np
import pymc as pm

from pymc_theories.comparison import widening
from pymc_theories.comparison.alternatives import Alternative, Way
from pymc_theories.comparison.models import Group, Models, Watcher
from pymc_theories.comparison.plan import Plan, Run
from pymc_theories.comparison.pooling import Correlated, Pooling, Shared, Tie, Varying, ties_of
from pymc_theories.comparison.study import Study
from pymc_theories.density.graph import ModelGraph
from pymc_theories.estimators.linear.linear_model import LinearModel
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.rewrite import Adjust, Traced
from pymc_theories.theory.theory import Theory

SPREAD_SHARE = 0.25
"""The scale of a default spread, as a share of the interquartile range of the effect's prior."""
_KINDS = {"independent": type(None), "shared": Shared, "varying": Varying}

type Ways = Mapping[str, Way]
"""The effects whose pooling changes at one level, and what it becomes."""


@dataclass(frozen=True)
class Change:
    """What an alternative does to a plan."""

    widths: Mapping[Study, Sequence[str]]
    within: Mapping[Study, Ways]
    across: Ways
    factor: float
    studies: Sequence[Study]
    """Those whose evidence it changes, and any that are fitted together with them."""

    @classmethod
    def of(
        cls, alternative: Alternative, plan: Plan, disputed: Mapping[Study, Sequence[str]]
    ) -> Change:
        """Work it out. It has no `studies` if the plan is that way already."""
        way, tied = alternative.way, ties_of(plan.across)
        widths = {x: names for x, names in disputed.items() if names and way is None}
        within: dict[Study, dict[str, Way]] = {}
        across: dict[str, Way] = {}
        holders: dict[str, list[Study]] = {}
        for study, names in disputed.items() if way else ():
            for name in (x for x in names if _graphs(plan, study, x)):
                holders.setdefault(name, []).append(study)
        for name, studies in holders.items() if way else ():
            assert way is not None
            own = {x: ties_of(x.pooling).get(name) for x in studies if len(x.units) > 1}
            if not alternative.across_studies:
                for study in (x for x in own if not isinstance(own[x], _KINDS[way])):
                    within.setdefault(study, {})[name] = way
                    if way == "independent" and name in tied:  # Its studies then share nothing.
                        across[name] = way
            elif len(studies) > 1 and not isinstance(tied.get(name), _KINDS[way]):
                across[name] = way
                for study in (x for x in own if own[x] is None and way != "independent"):
                    within.setdefault(study, {})[name] = "shared"
        touched = {*widths, *within, *(x for name in across for x in holders[name])}
        for scope in plan.scopes:
            if not touched.isdisjoint(scope) or (across and len(scope) > 1):
                touched.update(scope)
        touched |= {x for x in plan.studies if across and any(_graphs(plan, x, y) for y in tied)}
        studies = [study for study in plan.studies if study in touched]
        return cls(widths, within, across, alternative.factor, studies)


def _graphs(plan: Plan, study: Study, name: str) -> list[ModelGraph]:
    """List a study's models, as they were built, that have a free variable."""
    theories = sorted(plan.theories, key=lambda theory: theory.name)
    rivals = dict.fromkeys(plan.models(theory, study) for theory in theories)
    return [x.graph for models in rivals for _, x in models.unpooled if name in x.graph.latent]


class AlteredPlan(Plan):
    """A plan with one `Change`. Making it raises a ValueError if that has no meaning."""

    def __init__(self, base: Plan, change: Change) -> None:
        self._base, self._change = base, change
        self.originals = {copy.copy(study): study for study in base.studies}
        for study, original in self.originals.items():
            if original in change.within:
                pooling = self._repooled(study.pooling, change.within[original], [original])
                object.__setattr__(study, "pooling", pooling)
        across = self._repooled(base.across, change.across, base.studies)
        super().__init__(base.theories, list(self.originals), across, True, partial=True)

    def _repooled(self, pooling: Pooling, ways: Ways, studies: Sequence[Study]) -> Pooling:
        listed: Any = pooling if isinstance(pooling, list | tuple) else [pooling]
        found: list[Any] = [x for x in listed if isinstance(x, Shared | Varying)]
        found = [tie for tie in found if tie.effect not in ways]
        for together in (x for x in listed if isinstance(x, Correlated)):
            if len(left := [name for name in together.effects if name not in ways]) > 1:
                found.append(replace(together, effects=left))
        found += [self._tie(x, way, studies) for x, way in ways.items() if way != "independent"]
        return found or "independent"

    def _tie(self, name: str, way: Way, studies: Sequence[Study]) -> Tie:
        if way == "shared":
            return Shared(name)
        ordered = sorted(studies, key=lambda study: study.name)
        graph = next(x for study in ordered for x in _graphs(self._base, study, name))
        draws = widening.unconstrained_draws(graph, name, name)[1]
        spread = SPREAD_SHARE * np.median(np.ptp(np.quantile(draws, [0.25, 0.75], axis=0), axis=0))
        return Varying(name, pm.HalfNormal.dist(np.float64(f"{spread:.2g}")))

    def description(self) -> str:
        """Say what was changed, exactly enough to repeat it."""
        if self._change.widths:
            names = sorted({name for own in self._change.widths.values() for name in own})
            return f"the width of {', '.join(names)} times {self._change.factor:g}"

        def text(ways: Ways, pooling: Pooling) -> str:
            return ", ".join(str(ties_of(pooling).get(x, f"{x} independent")) for x in ways)

        parts = [
            f"{text(self._change.within[original], study.pooling)} in {study.name!r}"
            for study, original in self.originals.items()
            if original in self._change.within
        ]
        across = [f"{text(self._change.across, self.across)} across studies"]
        return "; ".join(parts + across * bool(self._change.across))

    @override
    def _build(self, study: Study, same_data: bool, watch: Watcher | None) -> None:
        original, made = self.originals[study], dict[Models, Models]()
        self._check_meanings(study, original)
        for theory in self.theories:
            if (built := self._base.models(theory, original)) not in made:
                made[built] = Models.pooled(
                    built.unpooled, built.observed, study, self.levels[study], self.studies
                )
            self._models[theory, study] = made[built]

    def _check_meanings(self, study: Study, original: Study) -> None:
        """Refuse a pooling that drops or redefines a variable which a theory speaks of."""
        before, after = (
            {
                (name, level.across_studies)
                for level in levels
                if isinstance(level.tie, Varying)
                for name in (*level.common()[1:], level.value)
            }
            for levels in (self._base.levels[original], self.levels[study])
        )
        changed = {name for name, _ in before ^ after}
        for theory in self.theories if changed else ():
            traced = (x for g, x in self._base.conditions[theory].items() if g.study is original)
            keys = [*theory.keys_in(study.name), *(key for x in traced for key in x.stand_ins)]
            for key in (x for x in keys if x.partition("[")[0].strip() in changed):
                raise ValueError(
                    f"theory {theory.name!r} speaks of {key!r}, which needs the stated pooling"
                )

    @override
    def _where_restricted(self, theory: Theory) -> dict[Group, Traced]:
        traced = self._base.conditions[theory].items()
        by_unit = {(group.study, label): x for group, x in traced for label in group.labels}
        return {
            group: by_unit[unit]
            for group in self.groups(theory, self.studies)
            if (unit := (self.originals[group.study], group.labels[0])) in by_unit
        }

    def _widened(self, study: Study) -> Sequence[str]:
        return self._change.widths.get(self.originals[study], ())

    @override
    def _adjustment(self, group: Group, stated: Mapping[Effect, Any]) -> Adjust | None:
        names, factor = self._widened(group.study), self._change.factor
        return partial(widening.widened, names=names, stated=list(stated), factor=factor)

    @override
    def linear_models(self, run: Run) -> tuple[dict[Hashable, LinearModel], frozenset[str]] | None:
        if (found := super().linear_models(run)) is None:
            return None
        names, factor = self._widened(run.studies[0]), self._change.factor
        models = {
            label: replace(
                model,
                terms=[
                    replace(x, scale=x.scale * factor ** (x.name in names)) for x in model.terms
                ],
            )
            for label, model in found[0].items()
        }
        terms = {term.name for model in models.values() for term in model.terms}
        return (models, found[1]) if terms.issuperset(names) else None
