"""Run every method on each theory of a comparison."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling.joint import JointModel
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fits import Settings
from pymc_theories.comparison.run_fitter import RunFitter, drive
from pymc_theories.comparison.workers import Advance, Workers
from pymc_theories.engine.fit import Fit
from pymc_theories.engine.method_rows import KINDS, METHODS, Row, by_method, timed_row
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.errors import InvalidModelError
from pymc_theories.estimators.base import Effort
from pymc_theories.theory.theory import Theory


def theory_rows(
    fitter: RunFitter, theory: Theory, settings: Settings, workers: Workers, advance: Advance
) -> dict[str, Row]:
    """Give a row for each method. Coupled units are fitted as one joint model."""
    joint: dict[Run, EvidenceProblem] = {}

    def run_total(run: Run, method: str) -> Fit:
        prepared = fitter.prepared[run]
        try:
            if isinstance(prepared, Coupled):
                if run not in joint:
                    joint[run] = JointModel.of(prepared.tied).problem()
                effort = Effort(settings.share(len(prepared.order)), settings.budget)
                return by_method(joint[run], method, effort, settings.stream(run.stream(), method))
            for problem in prepared.problems:
                problem.check_method(method)
        except InvalidModelError as error:
            return Fit(method, "estimate", doubt=str(error))
        forced = replace(
            settings, method=method, forced=True, seed=int(settings.stream(method).integers(2**63))
        )
        scores = drive({run: prepared.execute(forced)}, workers, lambda steps: None)[run]
        doubt = next((fit.doubt for fit in scores.fits.values() if fit.doubt), None)
        return Fit(method, "estimate", *scores.total, doubt=doubt)

    def total(method: str) -> Fit:
        fits = {run: run_total(run, method) for run in fitter.runs_of(theory)}
        found = fitter.mixture(
            theory, {run: (fit.log_evidence, fit.se) for run, fit in fits.items()}
        )
        advance(1)
        doubt = next((fit.doubt for fit in fits.values() if fit.doubt), None)
        return Fit(method, KINDS[method], *found, doubt=doubt)  # type: ignore[arg-type]

    with np.errstate(invalid="ignore"):
        return {method: timed_row(partial(total, method)) for method in METHODS}
