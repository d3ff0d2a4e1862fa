"""Fit thousands of variants of one model: together where that is sound, and singly elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import numpy as np

from pymc_theories.density.target import Density
from pymc_theories.engine import normaliser, schedule
from pymc_theories.engine.attempts import Attempt, exact, posterior_points
from pymc_theories.engine.fit import Fit, finished, recorder
from pymc_theories.engine.gaussian_effects import GaussianEffects, alone
from pymc_theories.engine.importance_estimators import Hyperparameters
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.engine.structure import Split, Structure
from pymc_theories.estimators.base import Effort, divided
from pymc_theories.estimators.batched_importance import quick_estimates
from pymc_theories.estimators.hierarchy import batched_hierarchies

MOST_DIMENSIONS = 20
"""Beyond this, a few tempered particles are no guide to a posterior."""
_AUDITED, _AUDITED_HIERARCHIES = 4, 1
"""The units that are also fitted in full. Each hierarchy has a single fit's search of its own."""
_DRAWS = 100
_FEW = 10
"""Up to this many coordinates tempering copes even with a funnel, and needs no gradient."""
_HELD_COORDINATES = 2**13
"""The coordinates of all the hierarchies in a batch, each of which keeps some hundred draws."""
_MOST_ERRORS, _SLACK = 5, 0.05
"""A batched fit agrees with a full one within so many standard errors, plus so many nats."""


def fit_many(
    problem: EvidenceProblem,
    units: Sequence[int],
    rng: np.random.Generator,
    effort: Effort,
    names: Sequence[str] = (),
    in_full: Callable[[Sequence[int]], dict[int, Fit]] | None = None,
) -> list[Fit]:
    """Fit units together, if full fits of the first few agree. Keep draws of `names`.

    `in_full`, if given, makes the full fits in place of the default method.
    """
    job = _BatchFitter(problem, units, rng, effort, names)
    with np.errstate(all="ignore"):
        audited = _AUDITED if job.effects is None else _AUDITED_HIERARCHIES
        in_full = in_full or job.in_full
        fits = in_full(units[:audited])
        quick = job.together() if len(units) > audited else {}
        if not any(
            abs(quick[unit].log_evidence - fit.log_evidence)
            > _MOST_ERRORS * np.hypot(quick[unit].se, fit.se) + _SLACK
            for unit, fit in fits.items()
            if unit in quick and np.isfinite(fit.log_evidence)
        ):
            fits = quick | fits
        fits |= in_full([unit for unit in units if unit not in fits])
    return [fits[unit] for unit in units]


def gaussian_hyperparameters(problem: EvidenceProblem) -> tuple[str, ...] | None:
    """Name the few variables given which the rest are Gaussian, if there are such."""
    with np.errstate(all="ignore"):
        [density, *others] = problem.parts
        effects = None if others else GaussianEffects.of(Structure.of(density))
    return None if effects is None else effects.hyperparameters


@dataclass(frozen=True, eq=False)
class _BatchFitter:
    """The ways to fit one problem's units."""

    problem: EvidenceProblem
    units: Sequence[int]
    rng: np.random.Generator
    effort: Effort
    names: Sequence[str]

    @cached_property
    def structure(self) -> Structure:
        return Structure.of(self.problem.parts[0])

    @cached_property
    def effects(self) -> GaussianEffects | None:
        """The Gaussian effects, if it pays to integrate them out."""
        [density, *others] = self.problem.parts
        if others or density.dim <= _FEW or len(self.units) <= _AUDITED_HIERARCHIES:
            return None
        found = GaussianEffects.of(self.structure)
        is_minor = found is not None and 2 * found.conditional.dim > density.dim
        return None if is_minor and density.dim <= MOST_DIMENSIONS else found

    @property
    def tolerance(self) -> float:
        """The error that is left beside that of the prior's mass."""
        return self.effort.tolerance * (1 if self.problem.prior is None else np.sqrt(3) / 2)

    @cached_property
    def masses(self) -> dict[int, tuple[float, float]]:
        """The log mass of each unit's prior, and its error, where that is quickly found."""
        prior, effort = self.problem.prior, self.effort
        if prior is None:
            return dict.fromkeys(self.units, (0.0, 0.0))
        if prior.template.varies(prior.terms.factors.values()):
            own = _quick_attempts(prior, self.units, self.rng, effort.tolerance / 2)
            is_small = prior.dim <= MOST_DIMENSIONS
            return {i: (x.estimate.log_evidence, x.estimate.se) for i, x in own} if is_small else {}
        # This one error is common to all the units, so it is made too small to matter.
        strict = Effort(effort.tolerance / 20, effort.budget)
        mass = normaliser.masses(prior.take([0]).unspent(), [self.rng], strict)[0].estimate
        return {} if mass.doubt else dict.fromkeys(self.units, (mass.log_evidence, mass.se))

    def in_full(self, chosen: Sequence[int]) -> dict[int, Fit]:
        """Fit units by the default method."""
        if self.effects is not None:
            found = {unit: self._hierarchy(self.effects, unit) for unit in chosen}
            fits = {unit: fit for unit, fit in found.items() if fit is not None}
            return fits | self._by_default([unit for unit in chosen if unit not in fits])
        return self._by_default(chosen)

    def _by_default(self, chosen: Sequence[int]) -> dict[int, Fit]:
        fits = dict[int, Fit]()
        for batch in self.problem.batches(chosen):
            found = self.problem.fit(
                batch,
                self.rng.spawn(len(batch)),
                "auto",
                self.effort,
                recorder(self.names),
                _DRAWS,
                total_units=len(self.units),
            )
            fits |= dict(zip(batch, (x.held_to(self.effort.tolerance) for x in found), strict=True))
        return fits

    def _hierarchy(self, effects: GaussianEffects, unit: int) -> Fit | None:
        """Give one unit a single fit's hyperparameter proposal, with the split that suits it."""
        if unit not in self.masses:
            return None
        effort, [rng] = Effort(self.tolerance, self.effort.budget), self.rng.spawn(1)
        density = alone(self.problem.parts[0], unit).unspent(effort.limit)
        structure = effects.restated(Structure.of(density))
        estimators = [Hyperparameters(Split.GAUSSIAN)]
        if estimators[0].declines(structure):
            return None
        [outcome] = schedule.outcomes(estimators, structure, [rng], effort, exhaustive=False)
        if outcome.attempt is None or outcome.attempt.rank > (False, effort.tolerance):
            return None
        fit = finished(outcome.attempt, None, rng, recorder(self.names), _DRAWS)
        value, se = divided((fit.log_evidence, fit.se), self.masses[unit])
        fit = Fit(fit.method, fit.kind, value, se, doubt=fit.doubt, draws=fit.draws)
        return fit.held_to(self.effort.tolerance)

    def together(self) -> dict[int, Fit]:
        """Fit the units that are easy, in batches."""
        [density, *others] = self.problem.parts
        if self.effects is not None:
            attempts = self._hierarchies(self.effects)
        elif not others and density.dim <= MOST_DIMENSIONS:
            attempts = iter(
                list(_quick_attempts(density, list(self.masses), self.rng, self.tolerance))
            )
        else:
            return {}
        return {unit: self._fit(unit, attempt) for unit, attempt in attempts}

    def _hierarchies(self, effects: GaussianEffects) -> Iterator[tuple[int, Attempt]]:
        density, search = self.problem.parts[0].non_centred(), effects.search(self.structure)
        for batch in batched(self.masses, _HELD_COORDINATES // density.dim + 1, strict=False):
            some = density.take(list(batch)).unspent()
            found = batched_hierarchies.estimates(
                effects.marginal(some), self.rng, self.tolerance, search
            )
            yield from ((batch[i], Attempt(some.take([i]), x)) for i, x in found.items())

    def _fit(self, unit: int, attempt: Attempt) -> Fit:
        estimate, kept = attempt.estimate, {}
        value, se = divided((estimate.log_evidence, estimate.se), self.masses[unit])
        if self.names:
            x = posterior_points(attempt, self.rng, _DRAWS)
            kept = dict(recorder(self.names)(attempt.density, x, self.rng))
        return Fit(estimate.method, estimate.kind, value, se, draws=kept)


def _quick_attempts(
    density: Density, units: Sequence[int], rng: np.random.Generator, tolerance: float
) -> Iterator[tuple[int, Attempt]]:
    for batch in batched(units, max(2048 // (density.dim + 2) ** 2 * 4, 8), strict=False):
        some = density.take(list(batch)).non_centred()
        if not density.dim:
            yield from zip(batch, exact(some), strict=True)
            continue
        for i, estimate in enumerate(quick_estimates(some, rng, tolerance)):
            if estimate is not None:
                yield batch[i], Attempt(some.take([i]), estimate)
