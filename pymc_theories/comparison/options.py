"""The keywords that control the fits of a comparison."""

from dataclasses import dataclass
from typing import Any

from pymc_theories.checkpoint import Seed, Store, digest, resume
from pymc_theories.comparison import fingerprints
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.run_fits import Settings
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.comparison.workers import Workers
from pymc_theories.engine.methods import Method, check_settings
from pymc_theories.errors import Unreliable, check_choice
from pymc_theories.files import PathLike


@dataclass(frozen=True)
class Options:
    """The keywords of `compare`, for the calls that pass them on."""

    method: Method = "auto"
    tolerance: float = 0.02
    budget: float | None = None
    unreliable: Unreliable = "raise"
    same_data: bool = False
    executor: Any = None
    checkpoint: PathLike | None = None
    random_seed: Seed = None
    progressbar: bool = True

    def __post_init__(self) -> None:
        check_settings(self.method, self.tolerance, self.budget)
        check_choice("unreliable", self.unreliable, ("raise", "mark"))
        Workers(self.executor)


def started(plan: Plan, options: Options) -> tuple[RunFitter, Store]:
    """Fix the seed, and open the checkpoint."""
    effort = options.method, options.tolerance, options.budget
    seed, kept = resume(
        options.checkpoint, lambda: digest(fingerprints.of_plan(plan), effort), options.random_seed
    )
    units = sum(len(study.units) for study in plan.studies)
    return RunFitter(plan, Settings(*effort, seed, units, len(plan.theories))), kept


def fit_plan(plan: Plan, options: Options) -> tuple[RunFitter, Store]:
    """Fit the theories of a plan as they are stated."""
    fitter, kept = started(plan, options)
    fitter.prepare_theories(plan.theories)
    fitter.execute("Evidence", Workers(options.executor, kept), options.progressbar)
    return fitter, kept
