"""The fits that a comparison puts off until something asks for them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_theories.comparison.alternative_fits import AlternativeFits
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.comparison.workers import Workers


@dataclass
class FurtherFits:
    """Adds runs to a fitter. Each method works once, and says whether it added anything."""

    fitter: RunFitter
    workers: Workers
    progressbar: bool
    _has_flips: bool = False
    _has_left_out: bool = False

    @cached_property
    def alternatives(self) -> AlternativeFits:
        """The fits under other priors and poolings, which are kept apart from the fitter's own."""
        return AlternativeFits(self.fitter, self.progressbar)

    def fit_flips(self) -> bool:
        """Fit each theory with each commitment flipped. No number that was there changes."""
        if self._has_flips:
            return False
        self.fitter.prepare_flips()
        self.fitter.execute("Claims", self.workers, self.progressbar)
        self._has_flips = True
        return True

    def fit_left_out(self) -> bool:
        """Fit tied units without each one whose part in the evidence is not yet known."""
        if self._has_left_out:
            return False
        fitter = self.fitter
        unknown = [
            (run, prepared)
            for run in dict.fromkeys(x for t in fitter.plan.theories for x in fitter.runs_of(t))
            if isinstance(prepared := fitter.prepared[run], Coupled)
            and np.isnan(fitter.results[run].left_out).any()
        ]
        for run, prepared in unknown:
            left_out = prepared.left_out(fitter.settings, fitter.results[run])
            fitter.results[run] = replace(fitter.results[run], left_out=left_out)
        self._has_left_out = True
        return bool(unknown)
