"""Compare theories over studies."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_theories.api.comparison import Comparison
from pymc_theories.api.evidence import Unreliable
from pymc_theories.checkpoint import Seed, Store, digest, resume
from pymc_theories.comparison import fingerprints, record
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.pooling import Pooling
from pymc_theories.comparison.running import Engine
from pymc_theories.comparison.scores import Settings
from pymc_theories.comparison.study import Study
from pymc_theories.engine.fit import Method, check_settings
from pymc_theories.errors import check_choice
from pymc_theories.files import PathLike
from pymc_theories.theory.theory import Theory
from pymc_theories.workers import Workers


def compare(
    theories: Iterable[Theory],
    studies: Study | Iterable[Study],
    *,
    pooling: Pooling = None,
    method: Method = "auto",
    tolerance: float = 0.02,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Comparison:
    """Give each theory its log evidence, added up over units and studies.

    Parameters
    ----------
    theories : list of Theory
    studies : Study or list of Study
    pooling : "independent", Shared, Varying or a list of them
        How studies are tied. Required when a predicted effect occurs in several.
    method : str
        As for `evidence`. A study's own method takes its place.
    tolerance : float
        The standard error to reach for each theory's total, in nats.
    budget : float, optional
        The number of density evaluations for one unit after which no new attempt starts. By
        default it follows the cost of an evaluation.
    unreliable : {"raise", "mark"}
        Whether fits that fail their checks are raised, or marked in every total that holds them.
    same_data : bool
        Vouches that mechanisms whose likelihood is in a Potential explain the same observations.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where to fit. The numbers are the same as without one.
    checkpoint : str or Path, optional
        A folder that keeps finished fits, so that the same call resumes where it was stopped.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same numbers, whatever the order of theories and units.
    progressbar : bool

    Returns
    -------
    Comparison

    Raises
    ------
    ValueError
        For bad input, before any sampling starts.
    UnreliableEvidenceError
        If a fit is unsound. Its ``result`` is the whole comparison, with that fit marked.

    Examples
    --------
    >>> import pymc as pm, pymc_theories as pmt
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=9)
    >>> theories = [pmt.Theory("fair", {"p": pmt.Exactly(0.5)}), pmt.Theory("bent")]
    >>> result = pmt.compare(theories, pmt.Study("tosses", coin), progressbar=False)
    >>> result.table["probability"].round(2).to_dict()
    {'bent': 0.9, 'fair': 0.1}
    """
    options = Options(
        method,
        tolerance,
        budget,
        unreliable,
        same_data,
        executor,
        checkpoint,
        random_seed,
        progressbar,
    )
    return carry_out(Plan(theories, studies, pooling, same_data), options)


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


def started(plan: Plan, options: Options) -> tuple[Engine, Store]:
    """Fix the seed, and open the checkpoint."""
    effort = options.method, options.tolerance, options.budget
    seed, kept = resume(
        options.checkpoint, lambda: digest(fingerprints.of_plan(plan), effort), options.random_seed
    )
    units = sum(len(study.units) for study in plan.studies)
    return Engine(plan, Settings(*effort, seed, units)), kept


def carry_out(plan: Plan, options: Options) -> Comparison:
    """Fit the theories of a plan."""
    (engine, kept), executor = started(plan, options), options.executor
    engine.prepare_theories(plan.theories)
    engine.execute("Evidence", Workers(executor, kept), options.progressbar)

    def finish(engine: Engine) -> None:
        engine.prepare_flips()
        # By now the caller may well have shut the executor down.
        engine.execute("Claims", Workers(executor, kept, may_be_closed=True), options.progressbar)

    result = Comparison(record.build(engine), engine, finish, options.unreliable == "raise")
    result._check(np.flatnonzero([branch.flipped is None for branch in engine.branches]))
    return result
