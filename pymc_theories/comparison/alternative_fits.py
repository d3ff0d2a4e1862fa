"""Fit a comparison's alternatives, as far as a bound on counted work allows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_theories.comparison.altered_plans import AlteredPlan, Change
from pymc_theories.comparison.alternatives import (
    ALTERNATIVES,
    TOO_COSTLY,
    Alternative,
    Checks,
    Refit,
)
from pymc_theories.comparison.conjugate_runs import Conjugate, collapsed
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.disputes import disputed
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fitter import RunFitter, drive
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.workers import Workers
from pymc_theories.engine.fit import Fit
from pymc_theories.errors import from_user
from pymc_theories.estimators.base import Cost
from pymc_theories.progress import progress_bar
from pymc_theories.theory.predictions import Absent, Exactly

TOLERANCE = 0.1
MOST_WORK = 10.0
"""The nominal seconds, counted from graphs and evaluations, that all the alternatives may take."""
_RUN_WORK, _UNIT_WORK, _TIED_UNIT_WORK = 0.05, 0.01, 0.05
"""What it takes to prepare a run, and to handle a unit, however cheap its density is."""
_CALLS = 100
"""The batches in which a fit evaluates a density."""
_TIED_EVALUATIONS = 50_000
"""The least that a unit is expected to take once it is tied to others."""


class AlternativeFits:
    """Fits each alternative of a fitted comparison once. No number that was there changes."""

    def __init__(self, fitter: RunFitter, progressbar: bool) -> None:
        self._fitter, self._progressbar = fitter, progressbar
        self._refits: dict[str, Refit] = {}
        self._is_lifted = False

    @cached_property
    def _disputed(self) -> dict[Study, list[str]]:
        return {study: disputed(self._fitter.plan, study) for study in self._fitter.plan.studies}

    @cached_property
    def _changes(self) -> dict[Alternative, Change]:
        found = {x: Change.of(x, self._fitter.plan, self._disputed) for x in ALTERNATIVES}
        return {alternative: x for alternative, x in found.items() if x.studies}

    @cached_property
    def _stated(self) -> list[int]:
        return [i for i, branch in enumerate(self._fitter.branches) if branch.flipped is None]

    def checks(self, unbounded: bool = False) -> Checks:
        """Give what is known, after fitting whatever the bound allows."""
        if len(self._refits) < len(self._changes) or unbounded > self._is_lifted:
            self._fit_all(unbounded)
            self._is_lifted |= unbounded
        return Checks({x.name: names for x, names in self._disputed.items()}, dict(self._refits))

    def _fit_all(self, unbounded: bool) -> None:
        left = MOST_WORK
        with progress_bar("Robustness", len(self._changes), self._progressbar) as advance:
            for alternative, change in self._changes.items():
                name, studies = alternative.name, [study.name for study in change.studies]
                work, budget = self._forecast(change, left)
                if name not in self._refits:
                    self._refits[name] = (
                        self._refit(name, change, budget)
                        if work <= left
                        else Refit(studies, reason=TOO_COSTLY)
                    )
                left -= work if work <= left else 0
                # A fit within the bound may have failed for want of evaluations.
                if unbounded and self._refits[name].reason:
                    self._refits[name] = self._refit(name, change, self._fitter.settings.budget)
                advance(1)

    def _runs(self, change: Change) -> list[Run]:
        """List the comparison's own runs in the studies that a change bears on."""
        runs = dict.fromkeys(run for i in self._stated for run in self._fitter.uses[i])
        return [run for run in runs if run.studies[0] in change.studies]

    def _forecast(self, change: Change, most: float) -> tuple[float, float]:
        """Count the work of a change, up to the `most` that matters, from the fits as stated.

        Also give the evaluations after which a unit's fit is to give up.
        """
        ways = [*change.across.values(), *(x for y in change.within.values() for x in y.values())]
        work, point = 0.0, 0.0
        for run in (x for x in self._runs(change) if not _is_unchanged(x, change.widths)):
            scores = self._fitter.results[run]
            is_tied = bool(scores.shared or set(ways) - {"independent"})
            work += _RUN_WORK
            for cost, fits in self._costs(run):
                spent = np.nan_to_num([fit.diagnostics.get("evaluations", 0) for fit in fits])
                work += cost.of(np.maximum(spent, _TIED_EVALUATIONS * is_tied).sum(), _CALLS)
                work += len(fits) * (_TIED_UNIT_WORK if is_tied else _UNIT_WORK)
                point += len(fits) * cost.point
            if work > most:
                break
        budget = self._fitter.settings.budget or np.inf
        return work, min(budget, MOST_WORK / point) if point else budget

    def _costs(self, run: Run) -> Iterator[tuple[Cost, list[Fit]]]:
        """Give the cost of an evaluation, with the fits of the units that have it."""
        prepared, fits = self._fitter.prepared[run], self._fitter.results[run].fits
        if isinstance(prepared, Conjugate):
            model = next(iter(prepared.models.values()))
            yield collapsed(model, prepared.absent).cost, list(fits.values())
            return
        for group, problem in zip(prepared.groups, prepared.problems, strict=True):
            yield problem.density.unspent().cost, [fits[group.study, x] for x in group.labels]

    def _refit(self, name: str, change: Change, budget: float | None) -> Refit:
        refit = Refit([study.name for study in change.studies])
        results = self._fitter.results
        if any(fit.doubt for run in self._runs(change) for fit in results[run].fits.values()):
            return replace(refit, reason="the comparison failed its own checks")
        try:
            plan = AlteredPlan(self._fitter.plan, change)
            refit = replace(refit, change=plan.description())
            return replace(refit, **self._evidence(name, plan, change, budget))
        except (ValueError, NotImplementedError) as error:
            if from_user(error):
                error.add_note(f"This happened while checking the verdict with {name}.")
                raise
            return replace(refit, reason=f"it cannot be formed: {error}")

    def _evidence(
        self, name: str, plan: AlteredPlan, change: Change, budget: float | None
    ) -> dict[str, Any]:
        """Fit the runs that a change alters, and give the fields of its `Refit`."""
        own = self._fitter.settings
        seed, tolerance = int(own.stream(name).integers(2**63)), max(own.tolerance, TOLERANCE)
        fitter = RunFitter(plan, replace(own, seed=seed, tolerance=tolerance, budget=budget))
        uses = [
            [run for run in plan.runs(branch) if plan.originals[run.studies[0]] in change.studies]
            for branch in fitter.branches
        ]
        runs = dict.fromkeys(run for some in uses for run in some)
        totals = {}
        for run in runs:
            stated = replace(run, studies=tuple(plan.originals[x] for x in run.studies))
            if _is_unchanged(stated, change.widths):
                totals[run] = self._fitter.results[stated].total
        for run in [fitter.prepare(run) for run in runs if run not in totals]:
            fit = _total(fitter, run)
            if fit.doubt is not None:
                return {"reason": f"the fit of {run.theory.name!r} failed its checks: {fit.doubt}"}
            totals[run] = fit.log_evidence, fit.se
        numbers = {run: i for i, run in enumerate(runs)}
        return {
            "runs": [[*map(float, totals[run])] for run in runs],
            "uses": [[numbers[run] for run in some] for some in uses],
        }


def _is_unchanged(run: Run, widths: Mapping[Study, Sequence[str]]) -> bool:
    """Tell whether only widths change, and a run fixes every effect that has one."""
    for study in run.studies:
        stated = run.predictions(study)
        fixed = {key for key, x in stated.items() if isinstance(x, Absent | Exactly)}
        # The narrower key wins, so an element may be free again.
        fixed -= {key.partition("[")[0].strip() for key in stated.keys() - fixed}
        if not fixed.issuperset(widths.get(study, ())):
            return False
    return bool(widths)


def _total(fitter: RunFitter, run: Run) -> Fit:
    """Fit a run's total alone, which for tied units is far less work than each one's part."""
    prepared, settings = fitter.prepared[run], fitter.settings
    if isinstance(prepared, Coupled):
        with np.errstate(all="ignore"):
            fit = prepared.evidence(settings)(prepared.order)
        return fit.held_to(settings.tolerance)
    scores = drive({run: prepared.execute(settings)}, Workers(), lambda steps: None)[run]
    doubt = next((fit.doubt for fit in scores.fits.values() if fit.doubt), None)
    return Fit("sum", "estimate", *scores.total, doubt=doubt)
