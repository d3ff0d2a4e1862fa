"""Fit a run whose units share some variables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from pymc_theories.comparison.coupling import joint_prior, passes, prefixes, refits
from pymc_theories.comparison.coupling.coupled_model import CoupledModel
from pymc_theories.comparison.coupling.joint import JointModel
from pymc_theories.comparison.coupling.tying import Tied
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fits import Rounds, RunFits, Settings, Unit
from pymc_theories.comparison.workers import Advance, Task
from pymc_theories.density.forward import Values
from pymc_theories.engine.fit import Fit
from pymc_theories.errors import quoted
from pymc_theories.estimators.base import NoEstimateError


@dataclass(frozen=True, eq=False)
class Coupled(CoupledModel):
    """A coupled run, with the method that is to fit it."""

    method: str = "auto"

    @classmethod
    def of(cls, run: Run, tied: Sequence[Tied], settings: Settings) -> Self:
        """Prepare a run, and check that its method can fit it."""
        method, *others = methods = sorted({settings.method_in(study) for study in run.studies})
        if others:
            raise ValueError(
                "Studies that share an effect are fitted as one, so give them one method, not "
                f"{quoted(methods)}."
            )
        prepared = replace(cls.prepare(run, tied), method=method)
        if method != "auto":
            if len(prepared.order) > prefixes.MOST_UNITS:
                raise ValueError(
                    f"method={method!r} fits coupled units as one model, which allows "
                    f"{prefixes.MOST_UNITS} units. Use method='auto', or PEB for a Gaussian "
                    "approximation."
                )
            JointModel.of(tied).problem().check_method(method)
        return prepared

    def execute(self, settings: Settings) -> Rounds[RunFits]:
        """Fit all the units, in one task."""
        order = self.order
        name = self.run.stream(), [(study.name, label) for study, label in order]
        [(fits, errors, left_out)] = yield [Task(self, (settings,), name)]
        shared = list(dict.fromkeys(name for part in self.tied for name in part.keys))
        fitted = {unit: Fit(**fit) for unit, fit in zip(order, fits, strict=True)}
        return RunFits(fitted, errors, left_out, shared)

    def __call__(self, settings: Settings, advance: Advance) -> tuple[Any, np.ndarray, np.ndarray]:
        """Do that task."""
        order = self.order
        try:
            with np.errstate(all="ignore"):
                if self.method == "auto":
                    fits, errors, left_out = passes.two_passes(self, settings, advance)
                    scores = RunFits(fits, errors, left_out)
                    left_out = self.left_out(settings, scores, refits.MOST_AT_ONCE)
                else:
                    fits, errors, left_out = prefixes.by_prefixes(
                        self, self.method, settings, advance
                    )
        except NoEstimateError as error:
            fits = dict.fromkeys(order, Fit("nested", "estimate", doubt=str(error)))
            errors, left_out = np.full(len(order), np.nan), np.full((len(order), 2), np.nan)
        return [vars(fits[unit]) for unit in order], errors, left_out

    def evidence(self, settings: Settings) -> Callable[[Sequence[Unit]], Fit]:
        """Give the function that estimates the joint evidence of some of the units."""
        if self.method == "auto":
            return partial(passes.evidence_of, self, settings)
        return partial(prefixes.evidence_of, self, self.method, settings)

    def left_out(self, settings: Settings, scores: RunFits, most: int | None = None) -> np.ndarray:
        """Fit the run again without each unit whose part in the evidence is not yet known."""
        if any(fit.doubt for fit in scores.fits.values()):
            return scores.left_out
        evidence = self.evidence(settings)
        with np.errstate(all="ignore"):
            return refits.left_out(evidence, self.order, scores.total, scores.left_out, most)

    def prior_anchors(
        self, size: int, rng: np.random.Generator, alike: bool = False
    ) -> dict[Unit, Values]:
        """Draw for each unit the variables that cannot be drawn forwards."""
        return joint_prior.prior_anchors(self, size, rng)
