"""Fit a run that only keeps or drops the terms of a linear model, with no graph of its own."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pymc_theories.comparison.independent import Independent
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fits import Rounds, RunFits, Settings, Unit
from pymc_theories.comparison.workers import Advance, Task
from pymc_theories.density.forward import Values
from pymc_theories.engine.conjugate import DeferredDraws, conjugate_fit
from pymc_theories.engine.fit import Fit
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.estimators.base import Effort
from pymc_theories.estimators.linear.collapsed import Collapsed
from pymc_theories.estimators.linear.linear_model import LinearModel


@dataclass(frozen=True, eq=False)
class Conjugate:
    """A run of independent units, each a `LinearModel` without its `absent` terms.

    Whatever needs the run's own graph, such as a prediction or a criterion, makes it on first use.
    """

    run: Run
    models: Mapping[Hashable, LinearModel]
    absent: frozenset[str]
    prepare: Callable[[], Independent]

    @cached_property
    def _in_full(self) -> Independent:
        return self.prepare()

    @property
    def groups(self) -> Sequence[Group]:
        """The groups of units, under the theory's priors."""
        return self._in_full.groups

    @property
    def problems(self) -> Sequence[EvidenceProblem]:
        """Each group's density."""
        return self._in_full.problems

    def prior_anchors(
        self, size: int, rng: np.random.Generator, alike: bool = False
    ) -> dict[Unit, Values]:
        """Draw for each unit the variables that cannot be drawn forwards."""
        return self._in_full.prior_anchors(size, rng, alike)

    def execute(self, settings: Settings) -> Rounds[RunFits]:
        """Fit every unit."""
        [study] = self.run.studies
        if settings.method_in(study) != "auto":
            return (yield from self._in_full.execute(settings))
        names = {label: (self.run.stream(), study.name, label) for label in self.models}
        results = yield [
            Task(_fit, (self.models[label], self.absent, settings, name), name)
            for label, name in names.items()
        ]
        fits = {}
        for (label, name), (fit, points) in zip(names.items(), results, strict=True):
            target = partial(collapsed, self.models[label], self.absent)
            draws = DeferredDraws(target, points, settings.draws, partial(settings.stream, name))
            fits[study, label] = Fit(**fit | {"draws": draws})
        own = np.array([(fit.log_evidence, fit.se) for fit in fits.values()])
        return RunFits(fits, np.sqrt(np.cumsum(own[:, 1] ** 2)), own)

    def of_outcomes(self, label: Hashable, outcomes: np.ndarray) -> Collapsed:
        """Give a unit's density for other outcomes, which lie in rows."""
        return collapsed(replace(self.models[label], outcomes=outcomes), self.absent)


def interleaved(draws: Mapping[int, Any], source: np.ndarray) -> Values:
    """Take each draw from the sub-model that `source` names, and make no more than those.

    Keep the variables that they all have. A draw that names none of them is left at zero.
    """
    parts = {i: own.some(np.count_nonzero(source == i)) for i, own in draws.items()}
    found = {}
    for name, first in next(iter(parts.values())).items():
        if all(name in part for part in parts.values()):
            found[name] = np.zeros((len(source), *first.shape[1:]))
            for i, part in parts.items():
                found[name][source == i] = part[name]
    return found


def collapsed(model: LinearModel, absent: frozenset[str]) -> Collapsed:
    """Leave some terms out of a model."""
    return Collapsed.of(model, [term for term in model.terms if term.name not in absent])


def _fit(
    model: LinearModel, absent: frozenset[str], settings: Settings, name: Any, advance: Advance
) -> tuple[dict[str, Any], np.ndarray]:
    effort = Effort(settings.share(1), settings.budget)
    with np.errstate(all="ignore"):
        fit, points = conjugate_fit(
            collapsed(model, absent), effort, partial(settings.stream, *name)
        )
    advance(1)
    return vars(fit.held_to(effort.tolerance)), points
