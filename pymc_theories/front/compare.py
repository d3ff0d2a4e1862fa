"""Compare theories over studies."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
from pymc.model.core import BaseModel

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison import record
from pymc_theories.comparison.further_fits import FurtherFits
from pymc_theories.comparison.options import Options, fit_plan
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.pooling import Pooling
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.workers import Workers
from pymc_theories.density.bambi_models import is_bambi
from pymc_theories.engine.methods import Method
from pymc_theories.errors import Unreliable
from pymc_theories.files import PathLike
from pymc_theories.front.comparison import Comparison
from pymc_theories.theory.theory import Theory


def compare(
    theories: Iterable[Theory],
    studies: Study | Iterable[Study] | pm.Model,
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
        A PyMC or a Bambi model by itself is one study, named ``"study"``.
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
    if isinstance(studies, BaseModel) or is_bambi(studies):
        studies = Study("study", studies)
    return compare_plan(Plan(theories, studies, pooling, same_data), options)


def compare_plan(plan: Plan, options: Options) -> Comparison:
    """Fit the theories of a plan, and check the fits."""
    fitter, kept = fit_plan(plan, options)
    # By the time of a further fit, the caller may well have shut the executor down.
    workers = Workers(options.executor, kept, may_be_closed=True)
    further = FurtherFits(fitter, workers, options.progressbar)
    result = Comparison(record.build(fitter), further, options.unreliable)
    result._check(np.flatnonzero([branch.flipped is None for branch in fitter.branches]))
    return result
